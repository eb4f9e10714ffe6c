"""List and read the files of a source, which is a file, a directory or a zip archive."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from compression import zstd

from hf_mpc.data import limits
from hf_mpc.errors import MpcError

_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    # Reddit dumps use a 2 GiB window, which the default decoder rejects.
    ".zst": partial(zstd.open, options={zstd.DecompressionParameter.window_log_max: 31}),
}
_CORRUPTION_ERRORS = (
    EOFError,
    OSError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    zipfile.BadZipFile,
)
# Dot files, macOS resource forks and Microsoft Office lock files. zulip-archive escapes a topic's
# first character as in ".E2.9C.94.20title.json", which is not a hidden file.
_HIDDEN_NAME = re.compile(r"\.(?![0-9A-F]{2}.*\.json$)|__MACOSX|~\$")
_HEAD_BYTES = 2**16
_BLOCK_BYTES = 2 * 2**20
_ZIP_ENCRYPTED_FLAG = 0x1
_ZIP_UTF8_FLAG = 0x800


@dataclass
class SourceFile:
    """A file on disk or in a zip archive, possibly compressed.

    Attributes:
        path: Path that starts with the name of the source that contains the file.
        label: Full path, for error messages. `str(file)` returns it.
        size: Size in bytes, before decompression.
        opener: Opens the stored bytes, without decompression.
        encoding: Text encoding.
        is_explicit: Whether the user named this file, as opposed to its directory or archive.
        bytes_read: Stored bytes read so far, for progress reports.
    """

    path: PurePosixPath
    label: str
    size: int
    opener: Callable[[], IO[bytes]]
    encoding: str
    is_explicit: bool = False
    bytes_read: int = 0

    def __str__(self) -> str:
        return self.label

    @property
    def name(self) -> str:
        """The file name, with a lower-case suffix and without the compression suffix."""
        path = PurePosixPath(self.path.stem) if self._decompressor else self.path
        return path.stem + path.suffix.lower()

    @property
    def stem(self) -> str:
        """`name` without its suffix."""
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        """The suffix of `name`, such as ".csv"."""
        return PurePosixPath(self.name).suffix

    @cached_property
    def head(self) -> str:
        """The first 64 KiB as text, for format detection. Undecodable bytes become U+FFFD."""
        with self._open_streams() as (stream, _):
            return stream.read(_HEAD_BYTES).decode(self.encoding, "replace").removeprefix("\ufeff")

    def check_encoding(self) -> None:
        """Raise `MpcError` if the file is UTF-16 or UTF-32 and `encoding` is another one."""
        if codecs.lookup(self.encoding).name.startswith(("utf-16", "utf-32")):
            return
        with self._open_streams() as (stream, _):
            start = stream.read(32)
        if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
            actual = "utf-32"
        elif start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            actual = "utf-16"
        elif match := re.fullmatch(rb"((?:[\t-~]\0){16})|(?:\0[\t-~]){16}", start):
            actual = "utf-16-le" if match[1] else "utf-16-be"
        else:
            return
        raise MpcError(
            f"{self} is {actual[:6].upper()} text, not {self.encoding}; pass --encoding {actual}, "
            "or save it as UTF-8"
        )

    @contextmanager
    def open_binary(self) -> Iterator[IO[bytes]]:
        """Open the decompressed bytes. A decompression error becomes an `MpcError`."""
        with self._open_streams() as (stream, _):
            yield stream
        self.bytes_read = self.size

    def read_blocks(self, errors: str = "strict") -> Iterator[tuple[int, str]]:
        """Yield (number of the first line, text) for blocks of whole lines.

        Args:
            errors: The handler for decoding errors, as in `bytes.decode`.
        """
        line_number = 1
        with self._open_streams() as (stream, raw_stream):
            text_stream = io.TextIOWrapper(stream, self.encoding, errors)
            try:
                while block := text_stream.read(_BLOCK_BYTES):
                    line_end = text_stream.readline(limits.LINE_BYTES)
                    if len(line_end) == limits.LINE_BYTES:
                        raise MpcError(
                            f"{self}, line {line_number + block.count('\n')}: the line is over "
                            f"the limit of {limits.LINE_BYTES >> 20} MiB; shorten or remove it"
                        )
                    block += line_end
                    self.bytes_read = raw_stream.tell()
                    yield line_number, block.removeprefix("\ufeff")
                    line_number += block.count("\n")
            except UnicodeError as error:
                raise self._build_decoding_error(error, line_number) from None

    def read_lines(self, errors: str = "strict") -> Iterator[str]:
        """Yield each line with its newline. `errors` is as in `read_blocks`."""
        for _, block in self.read_blocks(errors):
            yield from io.StringIO(block)

    def read_bytes(self) -> bytes:
        """Return the decompressed content, which must not exceed `limits.DOCUMENT_BYTES`."""
        with self.open_binary() as stream:
            content = stream.read(limits.DOCUMENT_BYTES + 1)
        if len(content) > limits.DOCUMENT_BYTES:
            raise MpcError(
                f"{self} is over the limit of {limits.DOCUMENT_BYTES >> 30} GiB for a file that "
                "is parsed whole; split it, or save it as JSON Lines"
            )
        return content

    def read_text(self) -> str:
        """Return `read_bytes()` decoded, without a byte order mark. Newlines are unchanged."""
        try:
            return self.read_bytes().decode(self.encoding).removeprefix("\ufeff")
        except UnicodeError as error:
            raise self._build_decoding_error(error, 1) from None

    def read_json(self, comment_prefix: str = "") -> Any:
        """Parse the file as one JSON document, after leading lines with `comment_prefix`."""
        text = self.read_text()
        comments = re.match(rf"(?:{comment_prefix}.*\s*)*" if comment_prefix else "", text)
        assert comments
        return parse_json(text[comments.end() :], self, 1 + comments[0].count("\n"))

    def read_json_lines(self) -> Iterator[tuple[int, Any]]:
        """Yield (line number, parsed value) for each non-blank line."""
        for line_number, line in enumerate(self.read_lines(), 1):
            if not line.isspace():
                yield line_number, parse_json(line.rstrip(), self, line_number)

    def find_sibling(self, name: str, files: list["SourceFile"]) -> "SourceFile | None":
        """Return the file called `name` in this file's directory, from disk or from `files`."""
        path = Path(self.label).with_name(name)
        if path.is_file():
            return _build_disk_file(path, self.path.with_name(name), self.encoding)
        return next((file for file in files if file.label == str(path)), None)

    @property
    def _decompressor(self) -> Callable[[IO[bytes]], Any] | None:
        return _DECOMPRESSORS.get(self.path.suffix.lower())

    @contextmanager
    def _open_streams(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Yield the decompressed stream and the stored stream below it."""
        with self.opener() as raw:
            try:
                yield (self._decompressor(raw) if self._decompressor else raw), raw
            except _CORRUPTION_ERRORS as error:
                raise MpcError(
                    f"{self} is corrupt or truncated ({error}); get a new copy"
                ) from None

    def _build_decoding_error(self, error: UnicodeError, line_number: int) -> MpcError:
        self.check_encoding()
        if isinstance(error, UnicodeDecodeError):
            line_number += error.object.count(b"\n", 0, error.start)
        return MpcError(
            f"{self}, line {line_number}: not {self.encoding} text; save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252 or --encoding utf-16"
        )


def list_files(source: Path, encoding: str, stack: ExitStack) -> list[SourceFile]:
    """Return the files of `source`, sorted by path, without hidden files.

    Args:
        source: A file, a directory or a zip archive.
        encoding: Text encoding of the files.
        stack: Closes the archive, if there is one.
    """
    if not source.exists():
        raise MpcError(f"{source} does not exist")
    root = PurePosixPath(source.resolve().name if source.is_dir() else source.name)
    if source.is_dir():
        files = [
            _build_disk_file(path, root / path.relative_to(source).as_posix(), encoding)
            for path in source.rglob("*")
            if path.is_file()
        ]
    elif source.suffix.lower() == ".zip":
        files = _list_archive_files(source, encoding, stack)
    else:
        file = _build_disk_file(source, root, encoding, is_explicit=True)
        file.check_encoding()
        return [file]
    files = [file for file in files if not _is_hidden(file)]
    if source.is_dir() and [file.path.suffix.lower() for file in files] == [".zip"]:
        return list_files(Path(files[0].label), encoding, stack)
    return sorted(files, key=lambda file: file.path)


def parse_json(text: str, file: SourceFile, line_number: int) -> Any:
    """Parse `text`, which starts at `line_number` of `file`, or raise `MpcError`."""
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        raise MpcError(
            f"{file}, line {line_number + error.lineno - 1}: not valid JSON ({error.msg}, column "
            f"{error.colno}); correct or remove that line"
        ) from None
    except (RecursionError, ValueError) as error:
        raise MpcError(
            f"{file}, line {line_number}: unreadable JSON ({error}); remove it"
        ) from None


def _is_hidden(file: SourceFile) -> bool:
    return any(map(_HIDDEN_NAME.match, file.path.parts[1:]))


def _build_disk_file(
    path: Path, relative_path: PurePosixPath, encoding: str, is_explicit: bool = False
) -> SourceFile:
    return SourceFile(
        relative_path,
        str(path),
        path.stat().st_size,
        lambda: path.open("rb"),
        encoding,
        is_explicit,
    )


def _list_archive_files(path: Path, encoding: str, stack: ExitStack) -> list[SourceFile]:
    try:
        archive = stack.enter_context(zipfile.ZipFile(path))
    except zipfile.BadZipFile:
        raise MpcError(f"{path} is not a zip file, or is truncated; get a new copy") from None
    members = [member for member in archive.infolist() if not member.is_dir()]
    if any(member.flag_bits & _ZIP_ENCRYPTED_FLAG for member in members):
        raise MpcError(f"{path} has a password; unpack it and pass the directory")
    unpacked_size = sum(member.file_size for member in members)
    ratio_limit = max(limits.ARCHIVE_RATIO_FROM, limits.ARCHIVE_RATIO * path.stat().st_size)
    if unpacked_size > (limit := min(limits.ARCHIVE_BYTES, ratio_limit)):
        raise MpcError(
            f"{path} unpacks to {unpacked_size >> 20:,} MiB, over the limit of {limit >> 20:,} MiB "
            "for a zip of its size; if you trust it, unpack it and pass the directory"
        )
    return [
        SourceFile(
            PurePosixPath(path.stem, name),
            f"{path}/{name}",
            member.file_size,
            partial(archive.open, member),
            encoding,
        )
        for member, name in zip(members, map(_get_member_name, members), strict=True)
    ]


def _get_member_name(member: zipfile.ZipInfo) -> str:
    """Return a member's POSIX path. Slack and macOS write UTF-8 names without the UTF-8 flag."""
    name = member.filename
    if not member.flag_bits & _ZIP_UTF8_FLAG:
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/").lstrip("/")
