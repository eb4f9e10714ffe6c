"""NPS Chat: an XML file per room, whose posts have an act but neither a link nor a time."""

from collections.abc import Iterator
from xml.etree import ElementTree

import pyarrow as pa

from hf_mpc.data.readers.base import SYSTEM, Reader, ReaderContext, build_unique_names, select_files
from hf_mpc.data.rows import UNLINKED_CHANNEL, Row, batch_rows
from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError


def read_posts(file: SourceFile, room: str) -> Iterator[Row]:
    """Yield the posts of `file` as the unlinked channel `room`, with system posts marked."""
    try:
        session = ElementTree.fromstring(file.read_text())
    except ElementTree.ParseError as error:
        raise MpcError(f"{file} cannot be read as NPS Chat ({error}); get a new copy") from None
    for position, post in enumerate(session.iter("Post"), 1):
        act = post.get("class")
        yield Row(
            position,
            room,
            post.get("user", ""),
            post.text,
            str(position),
            act=act,
            drop_reason=SYSTEM if act == "System" else None,
            unlinked=UNLINKED_CHANNEL,
        )


def _detect_format(file: SourceFile) -> bool:
    return file.suffix == ".xml" and "<Post " in file.head


def _read_files(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    files = select_files(files, _detect_format, context)
    for file, room in zip(files, build_unique_names(files), strict=True):
        yield from batch_rows(read_posts(file, room), f"{file}, post")


READER = Reader(_detect_format, _read_files)
