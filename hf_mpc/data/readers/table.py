"""The reader of tables with a row per message."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from hf_mpc.data.readers import table_inference, table_merging
from hf_mpc.data.readers.base import (
    Reader,
    ReaderContext,
    build_unique_names,
    name_unknown_speaker,
    select_files,
)
from hf_mpc.data.readers.cells import (
    SpellingTable,
    is_null,
    parse_boolean,
    parse_integer,
    parse_split,
)
from hf_mpc.data.readers.columns import check_overrides, find_candidate_columns, match_columns
from hf_mpc.data.readers.delimited import find_header
from hf_mpc.data.readers.message_table import MessageTable, TableRow
from hf_mpc.data.readers.table_files import is_json, open_tables
from hf_mpc.data.readers.times import TimeParser, infer_time_formats, report_uncertain_date
from hf_mpc.data.readers.workbooks import WORKBOOK_SUFFIXES
from hf_mpc.data.rows import PREVIOUS, UNLINKED_CHANNEL, Row, batch_rows
from hf_mpc.data.sources import SourceFile
from hf_mpc.data.splits import infer_split_from_path
from hf_mpc.errors import MpcError

_TEXT_SUFFIXES = (".csv", ".tsv", ".tab", ".jsonl", ".ndjson", ".json")


def detect_table(file: SourceFile, overrides: dict[str, str] | None = None) -> bool:
    """Return whether `file` is a table, given the `--columns` mapping `overrides`.

    An explicit file with a table's suffix always is one, so that its error names the columns.
    """
    has_table_suffix = file.suffix in (*_TEXT_SUFFIXES, *WORKBOOK_SUFFIXES)
    if file.suffix == ".parquet" or (file.is_explicit and has_table_suffix):
        return True
    if not file.is_explicit and not has_table_suffix:
        return False

    def is_header(names: list[str]) -> bool:
        return all(find_candidate_columns(f, names, overrides or {}) for f in ("speaker", "text"))

    if file.suffix in WORKBOOK_SUFFIXES:
        try:
            return any(is_header(table.names) for table in open_tables(file, overrides or {}))
        except MpcError:
            return False
    if is_json(file):
        return is_header(re.findall(r'"([^"\\\n]{1,80})"\s*[:,\]]', file.head))
    return find_header(file, is_header) is not None


def _read_tables(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    check_overrides(context.columns)
    files = select_files(files, lambda file: detect_table(file, dict(context.columns)), context)
    tables = table_merging.sort_tables(list(_open_message_tables(files, context)))
    for table in tables:
        table_inference.remove_unusable_columns(table, context)
    table_inference.resolve_id_columns(tables, context)
    _infer_times(tables, context)
    if context.find_threads:
        table_merging.assign_default_channels(tables)
    namespaces, shared_threads = table_merging.find_id_namespaces(tables)

    builder = _RowBuilder(context, shared_threads)
    for table, first_index in zip(tables, namespaces, strict=True):
        _report_assumptions(table, context)
        namespace = tables[first_index].name if first_index else None
        yield from batch_rows(builder.build_rows(table, namespace), table.table.location)
    if any(namespaces) and not context.find_threads:
        context.report.add_note(
            f"{tables[max(namespaces)].file.name} reuses the thread ids of another file, so its "
            "threads were kept separate; if the files are parts of one table, concatenate them"
        )


def _open_message_tables(files: list[SourceFile], context: ReaderContext) -> Iterator[MessageTable]:
    required_fields = ["speaker", "text"] + ([] if context.find_threads else ["thread_id"])
    for file, file_name in zip(files, build_unique_names(files), strict=True):
        for table in open_tables(file, context.columns):
            label = f"{file}, sheet {table.sheet!r}" if table.sheet else str(file)
            columns = match_columns(table.names, context.columns, required_fields, label)
            name = f"{file_name}-{table.sheet}" if table.sheet else file_name
            yield MessageTable(file, table, name, columns, context.find_threads)


def _infer_times(tables: list[MessageTable], context: ReaderContext) -> None:
    time_formats = infer_time_formats([table.read_times() for table in tables], context.date_order)
    for table, time_format in zip(tables, time_formats, strict=True):
        table.time_format = time_format
        table.newest_first = table_inference.detect_newest_first(table)
        report_uncertain_date(time_format, context)


def _report_assumptions(table: MessageTable, context: ReaderContext) -> None:
    """Add a note on each inference, so that the user notices a misread column."""
    add_note = context.report.add_note
    for field, name in table.columns.items():
        if field not in context.columns and not find_candidate_columns(
            field, [name], {field: field}
        ):
            add_note(f"the column {name!r} was read as {field}")
    if unread := [n for n in table.table.names if n and n not in table.columns.values()]:
        add_note(f"columns not read: {', '.join(unread)[:200]}")
    if table.newest_first:
        add_note(f"{table.file.name} lists the newest message first, so it was read in reverse")
    if "reply_to" not in table.columns and not table.is_unlinked:
        add_note(f"{table.file.name} has no reply_to, so each message answers the one before")


class _RowBuilder:
    """Converts table rows to `Row`, with the state that the tables of a source share."""

    def __init__(self, context: ReaderContext, shared_threads: set[str]) -> None:
        self._context = context
        self._shared_threads = shared_threads
        self._speakers, self._acts = SpellingTable(), SpellingTable()
        self._previous_times: dict[str, float] = {}
        self._thread_splits: dict[str, tuple[str | None, MessageTable]] = {}
        self._row_count = 0

    def build_rows(self, table: MessageTable, namespace: str | None) -> Iterator[Row]:
        """Yield the rows of `table`. `namespace` qualifies ids that other tables also use."""
        parser = TimeParser(table.time_format, table.newest_first, self._previous_times)
        default_split = infer_split_from_path(table.file.path)
        if "split" in table.columns:
            default_split = default_split or "train"
        occurrences: Counter[tuple[str, str, str]] = Counter()
        for table_row in table.read_rows():
            if not table_row.thread:
                self._skip_row_without_thread(table_row, table)
                continue
            row = self._build_row(table_row, table, parser, default_split)
            is_shared = row.thread in self._shared_threads
            if table.is_unlinked:
                if namespace:
                    row = row._replace(
                        id=row.id and f"{namespace}-{row.id}",
                        parent=row.parent and f"{namespace}-{row.parent}",
                    )
                yield row
                continue
            if is_shared and row.id is None:
                # Copies in overlapping exports get the same id, by which they are dropped.
                key = (
                    (row.thread, row.speaker, row.text or "") if row.time else (row.thread, "", "")
                )
                occurrences[key] += 1
                row = row._replace(
                    id=f"\0{hash((row.speaker, row.text, row.time, occurrences[key]))}"
                )
            if is_shared and namespace:
                row = row._replace(thread=f"{row.thread}-{namespace}")
            yield self._check_split(row, table)

    def _skip_row_without_thread(self, row: TableRow, table: MessageTable) -> None:
        if row.cells["speaker"] or row.cells["text"]:
            raise MpcError(
                f"{row.location}: {table.columns['thread_id']!r} is empty; fill it in on every row"
            )
        self._context.skip_messages("row without thread, speaker and text")

    def _build_row(
        self, row: TableRow, table: MessageTable, parser: TimeParser, default_split: str | None
    ) -> Row:
        cells = row.cells
        self._row_count += 1
        message_id = row.parse_id("id")
        speaker = self._speakers.canonicalize(cells["speaker"])
        if not speaker:
            self._context.report.repaired["no speaker: counts as a new one"] += bool(cells["text"])
            speaker = name_unknown_speaker(message_id or self._row_count)
        is_sequential = not table.is_unlinked and "reply_to" not in table.columns
        if message_id and message_id.isdecimal() and len(message_id) < 20:
            rank: int | None = min(int(message_id), 2**63 - 1)
        else:
            rank = -self._row_count if table.newest_first else None
        act, role, title, channel, url = (
            None if is_null(text := cells.get(field, "")) else text
            for field in ("act", "role", "title", "channel", "url")
        )
        return Row(
            row.position,
            row.thread,
            speaker,
            cells["text"],
            message_id,
            PREVIOUS if is_sequential else row.parse_id("reply_to"),
            act=act and self._acts.canonicalize(act),
            time=parser.parse_seconds(row.time, row.thread, row.location) if row.time else None,
            rank=rank,
            split=parse_split(cells.get("split", ""), row.location) or default_split,
            role=role,
            score=_parse_field(row, "score", parse_integer),
            accepted=_parse_field(row, "accepted", parse_boolean),
            title=title,
            channel=channel,
            url=url,
            unlinked=UNLINKED_CHANNEL if table.is_unlinked else None,
        )

    def _check_split(self, row: Row, table: MessageTable) -> Row:
        """Keep each thread in one split."""
        split, first_table = self._thread_splits.setdefault(row.thread, (row.split, table))
        if split == row.split:
            return row
        if first_table is table:
            raise MpcError(
                f"{table.table.location} {row.position}: thread {row.thread!r} is in the splits "
                f"{split} and {row.split}; give all its rows one split, or pass --columns split= "
                "to ignore the column"
            )
        self._context.report.repaired["thread id also in another split: a separate thread"] += 1
        return row._replace(thread=f"{row.thread}-{row.split or table.name}")


def _parse_field(row: TableRow, field: str, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(row.cells[field]) if field in row.cells else None
    except ValueError as error:
        raise MpcError(
            f"{row.location}: the {field} {error}; correct it, or pass --columns {field}= to "
            "ignore the column"
        ) from None


READER = Reader(detect_table, _read_tables)
