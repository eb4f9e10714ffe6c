"""Discord: select the reader for DiscordChatExporter's JSON or CSV, and reject other exports."""

import re
from collections.abc import Iterator

import pyarrow as pa

from hf_mpc.data.readers.base import Reader, ReaderContext, select_files
from hf_mpc.data.readers.discord_csv import detect_csv, read_csv_files
from hf_mpc.data.readers.discord_json import detect_json, read_json_files
from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError

_PACKAGE_MESSAGES = re.compile(r'\s*(?:ID,Timestamp,Contents|\[\s*\{\s*"ID":[^{}]*"Contents")')
_TEXT_EXPORT = re.compile(r"={20,}\s+Guild: ")


def _is_readable(file: SourceFile) -> bool:
    return detect_json(file) or detect_csv(file)


def _explain_rejection(file: SourceFile) -> str | None:
    """Return why `file` is a Discord export that cannot be used, or None."""
    if file.stem == "messages" and _PACKAGE_MESSAGES.match(file.head):
        return "part of Discord's data package, which holds one person's messages only"
    if file.suffix == ".html" and ".chatlog" in file.head:
        return "an HTML export of DiscordChatExporter, which is not supported"
    if file.suffix == ".txt" and _TEXT_EXPORT.match(file.head):
        return "a plain text export of DiscordChatExporter, which is not supported"
    return None


def _detect_format(file: SourceFile) -> bool:
    return _is_readable(file) or bool(_explain_rejection(file))


def _read_exports(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    has_readable_file = any(map(_is_readable, files))
    for file in files:
        if (file.is_explicit or not has_readable_file) and (reason := _explain_rejection(file)):
            raise MpcError(
                f"{file} is {reason}; export the channels with DiscordChatExporter as JSON"
            )
    files = select_files(files, _is_readable, context)
    json_files = [file for file in files if not detect_csv(file)]
    yield from read_json_files(json_files, context)
    # A CSV copy of a JSON export has the same messages, without their ids and links.
    json_stems = {file.label.rpartition(".")[0] for file in json_files}
    yield from read_csv_files(
        [file for file in files if file.label.rpartition(".")[0] not in json_stems], context
    )


READER = Reader(_detect_format, _read_exports)
