"""CamRest676: a JSON list of dialogues between a customer and a restaurant guide."""

from collections.abc import Iterator

import pyarrow as pa

from hf_mpc.data.readers.base import Reader, ReaderContext, select_files, wrap_parse_errors
from hf_mpc.data.rows import PREVIOUS, Row, batch_rows
from hf_mpc.data.sources import SourceFile
from hf_mpc.data.splits import infer_split_from_path


def _detect_format(file: SourceFile) -> bool:
    return file.suffix == ".json" and '"dial"' in file.head and '"usr"' in file.head


def _read_files(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    for file in select_files(files, _detect_format, context):
        yield from batch_rows(_read_rows(file), f"{file}, dialogue")


def _read_rows(file: SourceFile) -> Iterator[Row]:
    with wrap_parse_errors(str(file), "a list of dialogues"):
        # The original file starts with a copyright notice.
        dialogues = list(file.read_json(comment_prefix="#"))
    # The standard split is 406, 135 and 135 dialogues, in file order.
    held_out_count = len(dialogues) // 5
    standard_splits = ["train"] * (len(dialogues) - 2 * held_out_count)
    standard_splits += ["validation"] * held_out_count + ["test"] * held_out_count
    for position, dialogue in enumerate(dialogues, 1):
        split = infer_split_from_path(file.path) or standard_splits[position - 1]
        with wrap_parse_errors(f"{file}, dialogue {position}", "a CamRest dialogue"):
            thread = f"{file.stem}-{dialogue.get('dialogue_id', position - 1)}"
            for turn in dialogue["dial"]:
                texts = {"user": turn["usr"]["transcript"], "system": turn["sys"]["sent"]}
                for speaker, text in texts.items():
                    yield Row(position, thread, speaker, text.strip(), parent=PREVIOUS, split=split)


READER = Reader(_detect_format, _read_files)
