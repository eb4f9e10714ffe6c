"""IRC logs, with the link annotations of Kummerfeld et al. (2019) or without links."""

import re
from collections import Counter
from collections.abc import Iterator

import pyarrow as pa

from hf_mpc.data.readers.base import (
    PRIVATE,
    Reader,
    ReaderContext,
    build_unique_names,
    select_files,
)
from hf_mpc.data.readers.chat_speakers import BridgeDetector, is_log_level
from hf_mpc.data.readers.forum_rows import hash_name
from hf_mpc.data.readers.irc_annotations import (
    ANNOTATION_SUFFIX,
    find_conversation_starts,
    read_links,
)
from hf_mpc.data.readers.irc_lines import Line, parse_lines
from hf_mpc.data.readers.irc_logs import Log
from hf_mpc.data.readers.irc_times import PATH_DATE
from hf_mpc.data.readers.times import TimeFormat, report_uncertain_date
from hf_mpc.data.rows import UNLINKED_CHANNEL, Row, batch_rows
from hf_mpc.data.sources import SourceFile
from hf_mpc.data.splits import infer_split_from_path
from hf_mpc.errors import MpcError

_NOT_CHAT = "system message or other line that is not chat"
_OTHER_SUFFIXES = (".csv", ".json", ".jsonl", ".ndjson", ".parquet", ".md", ".html", ".xml")


def _detect_format(file: SourceFile) -> bool:
    if file.name.endswith(ANNOTATION_SUFFIX):
        return True
    if file.suffix in _OTHER_SUFFIXES:
        return False
    lines = list(parse_lines(file.head.splitlines()))
    speakers = [line.speaker for line in lines if line.speaker and line.text]
    # In a quiet channel, joins and quits outnumber messages by far.
    other_count = sum(bool(line.text and not line.event_nick) for line in lines) - len(speakers)
    if not speakers:
        return sum(bool(line.event_nick) for line in lines) > other_count
    return len(speakers) > other_count / 9 and sum(map(is_log_level, speakers)) <= len(speakers) / 2


def _read_logs(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    files = select_files(files, _detect_format, context)
    annotations = {file.label for file in files if file.name.endswith(ANNOTATION_SUFFIX)}
    # The annotated corpus has three copies of each log, of which the raw one has the original text.
    ignored_labels = annotations | {
        file.label.replace(".raw.", f".{copy_type}.")
        for file in files
        if ".raw." in file.label
        for copy_type in ("ascii", "tok")
    }
    logs = [Log(file, context) for file in files if file.label not in ignored_labels]
    _resolve_date_orders(logs, context)
    unlinked_logs = {}
    for log, name in zip(logs, build_unique_names([log.file for log in logs]), strict=True):
        annotation_name = re.sub(r"\.(raw|ascii|tok)$", "", log.file.stem) + ANNOTATION_SUFFIX
        if annotation := log.file.find_sibling(annotation_name, files):
            annotations.discard(annotation.label)
            rows = _read_annotated_log(log, name, annotation, context)
            yield from batch_rows(rows, f"{log.file}, line")
        else:
            unlinked_logs[log] = name
    if annotations:
        raise MpcError(
            f"{min(annotations)} annotates a log that is not among the sources; add its .raw.txt"
        )
    yield from _read_unlinked_logs(unlinked_logs, context)


def _resolve_date_orders(logs: list[Log], context: ReaderContext) -> None:
    """Give logs with ambiguous dates the field order of the other logs, if those agree on one."""
    orders = {log.date_orders[0] for log in logs if _has_decisive_date(log)}
    for log in logs:
        if len(log.date_orders) > 1 and len(orders) == 1 and orders <= set(log.date_orders):
            log.date_orders = list(orders)
        elif len(log.date_orders) > 1:
            report_uncertain_date(TimeFormat(uncertain_date=log.numeric_dates[0]), context)


def _has_decisive_date(log: Log) -> bool:
    fields = (field for date in log.numeric_dates for field in re.findall(r"\d+", date)[:2])
    return any(int(field) > 12 for field in fields)


def _read_annotated_log(
    log: Log, name: str, annotation: SourceFile, context: ReaderContext
) -> Iterator[Row]:
    lines = list(_read_lines(log, context))
    parents = read_links(annotation, len(lines))
    context.skip_messages("outside the annotated lines", len(lines) - len(parents))
    conversation_starts = find_conversation_starts(parents)
    split = infer_split_from_path(log.file.path)
    for index in sorted(parents):
        row = _build_row(index, lines[index], f"{name}-{conversation_starts[index]}", split)
        if parents[index]:
            # A parent that is chat takes precedence over a system message.
            parent = max(parents[index], key=lambda other: (bool(lines[other].speaker), other))
            has_several_parents = len(set(parents[index])) > 1
            context.report.repaired["several parents: linked to the latest"] += has_several_parents
            row = row._replace(parent=str(parent))
        yield row._replace(channel=row.channel or log.channel)


def _read_unlinked_logs(names: dict[Log, str], context: ReaderContext) -> Iterator[pa.Table]:
    """Yield the rows of the logs in `names`, which maps each to a unique thread id prefix."""
    bridges = BridgeDetector(context)
    for log in names:
        log.scan(bridges)
    has_channel_paths = any(log.path_channel for log in names)
    # The daily files of one channel are linked together, since conversations pass midnight.
    series_keys = {log: PATH_DATE.sub("", log.file.label) for log in names}
    series_sizes = Counter(series_keys.values())
    series_names: dict[str, str] = {}
    for log, name in names.items():
        is_private = log.is_private(has_channel_paths)
        if is_private and not context.include_private:
            context.skip_messages(PRIVATE, sum(bool(line.text) for line in log.read_lines()))
            continue
        name = hash_name(name) if is_private else name
        series_name = None
        if series_sizes[series_keys[log]] > 1:
            series_name = series_names.setdefault(series_keys[log], name)
        rows = _read_unlinked_log(log, name, series_name, context)
        yield from batch_rows(map(bridges.unwrap, rows), f"{log.file}, line")


def _read_unlinked_log(
    log: Log, name: str, series_name: str | None, context: ReaderContext
) -> Iterator[Row]:
    split = infer_split_from_path(log.file.path)
    for index, line in enumerate(_read_lines(log, context)):
        if not line.speaker:
            context.skip_messages(_NOT_CHAT, bool(line.text))
            continue
        prefix = series_name if series_name and line.is_dated else name
        row = _build_row(index, line, f"{prefix}{line.channel}", split)
        yield row._replace(
            id=row.id if prefix == name else f"{name}-{index}",
            channel=row.channel or log.channel,
            unlinked=UNLINKED_CHANNEL,
        )


def _read_lines(log: Log, context: ReaderContext) -> Iterator[Line]:
    """Yield the lines of `log`, and report its nicks and decoding errors to `context`."""
    for line in log.read_lines():
        if "\ufffd" in line.text:
            context.report.repaired["undecodable bytes: replaced by \ufffd (see --encoding)"] += 1
        if nick := line.speaker or line.event_nick:
            context.speakers.add(nick)
        yield line


def _build_row(index: int, line: Line, thread: str, split: str | None) -> Row:
    return Row(
        index + 1,
        thread,
        line.speaker or "",
        line.text,
        str(index),
        time=line.time,
        split=split,
        drop_reason=None if line.speaker else _NOT_CHAT,
        role="moderator" if line.is_operator else None,
        channel=line.channel or None,
    )


READER = Reader(_detect_format, _read_logs)
