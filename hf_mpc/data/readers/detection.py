"""Detect the format of the sources, and reject by name what no reader supports."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from hf_mpc.data.readers import READERS, load_reader
from hf_mpc.data.readers.table import detect_table
from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError

_ARCHIVE_SUFFIXES = (".7z", ".tar", ".tgz", ".rar", ".zip")
_MARKUP_ROOT = re.compile(r"\s*(?:<[?!][^>]*>\s*)*<([A-Za-z][\w:.-]*)[\s>]")


def detect_format(
    files_by_source: Mapping[str, list[SourceFile]], column_overrides: Mapping[str, str]
) -> str:
    """Return the key in `READERS` of the format that all sources share.

    Args:
        files_by_source: The files of each source.
        column_overrides: The `--columns` mapping. With one, a file that is a table is read as one.

    Raises:
        MpcError: A source has no known format, or two sources have different formats.
    """
    formats = {
        _detect_source_format(source, files, column_overrides): source
        for source, files in files_by_source.items()
    }
    if len(formats) > 1:
        listing = " and ".join(f"{source} is {name}" for name, source in formats.items())
        raise MpcError(f"{listing}; prepare one format at a time, or name it with --format")
    return next(iter(formats))


def _detect_source_format(
    source: str, files: list[SourceFile], column_overrides: Mapping[str, str]
) -> str:
    if column_overrides and any(detect_table(file, dict(column_overrides)) for file in files):
        return "table"
    for name in READERS:
        if any(map(load_reader(name).detect_format, files)):
            return name
    for file in files:
        file.check_encoding()
    raise MpcError(_describe_unknown_source(source, files))


def _describe_unknown_source(source: str, files: list[SourceFile]) -> str:
    if not files:
        return f"{source} contains no files"
    if archive := next((file for file in files if file.suffix in _ARCHIVE_SUFFIXES), None):
        return f"{archive} is a {archive.suffix} archive; extract it and pass the directory"
    if len(files) > 1 or not files[0].is_explicit:
        names = [PurePosixPath(*file.path.parts[1:]).as_posix() for file in files[:3]]
        content = f"it contains {', '.join(names)}{', ...' if len(files) > 3 else ''}"
    else:
        content = _describe_content(files[0].head)
    return (
        f"{source}: found no chat in a known format ({content}); convert it to a table with "
        f"thread_id, speaker and text, or name its format with --format "
        f"({', '.join(sorted(READERS))})"
    )


def _describe_content(head: str) -> str:
    if not head.strip():
        return "it is empty"
    if head.startswith("%PDF"):
        return "it is a PDF document"
    if "\0" in head:
        return "it is a binary file"
    if (root := _MARKUP_ROOT.match(head)) and (head.lstrip()[1] in "?!" or "</" in head):
        return "it is an HTML page" if root[1].lower() == "html" else f"it is XML: <{root[1]}>"
    return f"its first line is {head.strip().splitlines()[0][:80]!r}"
