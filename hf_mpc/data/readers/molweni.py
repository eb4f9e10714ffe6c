"""Molweni: a JSON list of dialogues, each with `edus` and the `relations` between them."""

from collections.abc import Iterator

import pyarrow as pa

from hf_mpc.data.overlap import group_by_shared_keys
from hf_mpc.data.readers.base import Reader, ReaderContext, select_files, wrap_parse_errors
from hf_mpc.data.readers.cells import SpellingTable
from hf_mpc.data.rows import Row, batch_rows
from hf_mpc.data.sources import SourceFile
from hf_mpc.data.splits import infer_split_from_path


def _detect_format(file: SourceFile) -> bool:
    return file.suffix == ".json" and '"edus":' in file.head.replace('" :', '":')


def _read_files(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    for file in select_files(files, _detect_format, context):
        rows = list(_read_rows(file, context))
        # Dialogues are windows on a log, and most messages are in several of them.
        context.split_groups |= group_by_shared_keys(
            (row.thread, (row.speaker, row.text)) for row in rows
        )
        yield from batch_rows(rows, f"{file}, dialogue")


def _read_rows(file: SourceFile, context: ReaderContext) -> Iterator[Row]:
    split, acts = infer_split_from_path(file.path), SpellingTable()
    with wrap_parse_errors(str(file), "a list of dialogues"):
        dialogues = list(file.read_json())
    for position, dialogue in enumerate(dialogues, 1):
        with wrap_parse_errors(f"{file}, dialogue {position}", "a Molweni dialogue"):
            thread = f"{file.stem}-{dialogue.get('id', position)}"
            links = {}
            for relation in sorted(dialogue["relations"], key=lambda link: int(link["x"])):
                reply = int(relation["y"])
                context.report.repaired["several parents: answers the latest"] += reply in links
                links[reply] = (
                    str(int(relation["x"])),
                    acts.canonicalize(relation["type"].strip()),
                )
            for index, unit in enumerate(dialogue["edus"]):
                parent, act = links.get(index, (None, None))
                speaker, text = unit["speaker"].strip(), unit["text"].strip()
                yield Row(position, thread, speaker, text, str(index), parent, act=act, split=split)


READER = Reader(_detect_format, _read_files, may_overlap=False)
