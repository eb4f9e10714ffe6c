"""The Ubuntu Dialogue Corpus 2.0: CSV rows of a two-person context and a reply to it."""

import re
from collections.abc import Iterator

import pyarrow as pa

from hf_mpc.data.readers.base import (
    Reader,
    ReaderContext,
    build_unique_names,
    select_files,
    wrap_parse_errors,
)
from hf_mpc.data.readers.delimited import find_header, normalize_heading, read_records
from hf_mpc.data.rows import PREVIOUS, Row, batch_rows
from hf_mpc.data.sources import SourceFile
from hf_mpc.data.splits import infer_split_from_path
from hf_mpc.errors import MpcError
from hf_mpc.privacy.name_evidence import is_ordinary_word

_ADDRESSEE = re.compile(r"(?:^|__eou__)\s*([A-Za-z][\w|^`\[\]-]{1,19}): ")


def _is_header(names: list[str]) -> bool:
    headings = set(map(normalize_heading, names))
    return "context" in headings and (
        {"utterance", "label"} <= headings or "groundtruthutterance" in headings
    )


def _detect_format(file: SourceFile) -> bool:
    return "__eou__" in file.head and find_header(file, _is_header) is not None


def _read_files(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    files = select_files(files, _detect_format, context)
    for file, name in zip(files, build_unique_names(files), strict=True):
        yield from batch_rows(_read_rows(file, name), f"{file}, line")


def _read_rows(file: SourceFile, name: str) -> Iterator[Row]:
    header = find_header(file, _is_header)
    if header is None:
        raise MpcError(f"{file} has no header with Context and Utterance; check --format")
    split = infer_split_from_path(file.path)
    for row_number, (line_number, record) in enumerate(read_records(file, header), 1):
        cells = {normalize_heading(column): cell for column, cell in record.items()}
        with wrap_parse_errors(f"{file}, line {line_number}", "an Ubuntu 2.0 row"):
            turns = cells["context"].strip().removesuffix("__eot__").split("__eot__")
            turns.append(cells["utterance" if "utterance" in cells else "groundtruthutterance"])
            is_distractor = float(cells.get("label", "1").replace(",", ".")) == 0
        speakers = _infer_speakers(turns[:-1] if is_distractor else turns)
        for index, turn in enumerate(turns):
            text = " ".join(turn.replace("__eou__", " ").split())
            drop_reason = (
                "wrong reply (Label 0)" if is_distractor and index == len(turns) - 1 else None
            )
            speaker = speakers[index % 2]
            yield Row(
                line_number,
                f"{name}-{row_number}",
                speaker,
                text,
                parent=PREVIOUS,
                split=split,
                drop_reason=drop_reason,
            )


def _infer_speakers(turns: list[str]) -> list[str]:
    """Return the two speakers. The corpus omits names, but a turn may address the other."""
    speakers = ["user1", "user2"]
    for index, turn in enumerate(turns):
        for nickname in _ADDRESSEE.findall(turn):
            if not is_ordinary_word(nickname.lower()) and nickname not in speakers:
                speakers[1 - index % 2] = nickname
    return speakers


READER = Reader(_detect_format, _read_files)
