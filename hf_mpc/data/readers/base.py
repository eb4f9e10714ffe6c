"""The reader interface, and helpers that readers share."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import pyarrow as pa

from hf_mpc.data.report import Report
from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError

# Values of `Row.drop_reason` that several formats share.
SYSTEM = "system message"
BOT = "written by a bot"
DELETED = "deleted"
ATTACHMENT = "attachment without text"
PRIVATE = "direct message or private channel (see --include-private)"


@dataclass
class ReaderContext:
    """The options of `prepare` that readers use, and their results other than rows.

    Attributes:
        report: Receives notes and counts of repairs.
        speakers: Output. Names of people who must be redacted although they have no row.
        aliases: Output. (alternative name, `Row.speaker`) pairs.
        split_groups: Output. Maps a thread id to the id of a thread whose split it must share.
        has_reliable_dates: Output. If false, times order the messages and are not saved.
    """

    report: Report = field(default_factory=Report)
    columns: Mapping[str, str] = field(default_factory=dict)
    date_order: str | None = None
    find_threads: bool = False
    subreddits: Sequence[str] = ()
    include_private: bool = False
    include_bots: bool = False
    speakers: set[str] = field(default_factory=set)
    aliases: set[tuple[str, str]] = field(default_factory=set)
    split_groups: dict[str, str] = field(default_factory=dict)
    has_reliable_dates: bool = True

    def skip_messages(self, reason: str, count: int = 1) -> None:
        """Count `count` messages as read and dropped for `reason`, without emitting rows.

        Use it only for messages that no kept message can reply to.
        """
        self.report.read += count
        self.report.dropped[reason] += count


@dataclass(frozen=True)
class Reader:
    """One input format.

    Attributes:
        detect_format: Returns whether a file is of this format, from its name and `head`.
        read: Takes all files of all sources, selects the ones it needs, and yields tables with
            `rows.SCHEMA`.
        subthread_size: Default of `--subthread-size`; 0 keeps threads whole.
        tags_mentions: Whether mentions are always tagged, as in `u/name`, so that a bare word
            that equals the name of someone outside the thread is not a mention.
        may_overlap: Whether the pipeline must search for duplicate threads. It need not if
            message ids are globally unique, so that copies merge, or if the reader fills
            `ReaderContext.split_groups` itself.
    """

    detect_format: Callable[[SourceFile], bool]
    read: Callable[[list[SourceFile], ReaderContext], Iterator[pa.Table]]
    subthread_size: int = 0
    tags_mentions: bool = False
    may_overlap: bool = True


def select_files(
    files: list[SourceFile], detect_format: Callable[[SourceFile], bool], context: ReaderContext
) -> list[SourceFile]:
    """Return the explicit files and those that `detect_format` accepts; report the others."""
    selected_files: list[SourceFile] = []
    skipped_files: list[SourceFile] = []
    for file in files:
        (selected_files if file.is_explicit or detect_format(file) else skipped_files).append(file)
    selected_suffixes = {file.suffix for file in selected_files}
    for file in files:
        if file.suffix in selected_suffixes:  # the wrong encoding can hide a file's format
            file.check_encoding()
    if skipped_names := [file.path.name for file in skipped_files]:
        remainder = f" and {len(skipped_names) - 3} more" if len(skipped_names) > 3 else ""
        context.report.add_note(
            f"not read, as they are not of this format: {', '.join(skipped_names[:3])}{remainder}"
        )
    return selected_files


@contextmanager
def wrap_parse_errors(location: str, expected: str) -> Iterator[None]:
    """Convert errors from missing or mistyped fields to `MpcError`.

    Args:
        location: The file and position, such as "general.json, message 3".
        expected: What should be there, such as "a Slack message".
    """
    try:
        yield
    except MpcError:
        raise
    except (KeyError, IndexError, TypeError, AttributeError, ValueError, OverflowError) as error:
        problem = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise MpcError(
            f"{location}: not {expected} ({problem}); correct it, or check --format"
        ) from None


def build_unique_names(files: list[SourceFile]) -> list[str]:
    """Return a thread id prefix for each file: its stem, plus a checksum if stems collide."""
    stems = [file.stem.removesuffix(".raw").removesuffix(".ascii") for file in files]
    stem_counts = Counter(stems)
    names = []
    name_counts: Counter[str] = Counter()
    for stem, file in zip(stems, files, strict=True):
        name = f"{stem}-{zlib.crc32(file.head.encode()):08x}" if stem_counts[stem] > 1 else stem
        name_counts[name] += 1
        names.append(name if name_counts[name] == 1 else f"{name}-{name_counts[name]}")
    return names


def name_unknown_speaker(message_id: object) -> str:
    """Return a speaker name, unique to `message_id`, for a message whose author is unknown."""
    return f"[unknown]:{message_id}"
