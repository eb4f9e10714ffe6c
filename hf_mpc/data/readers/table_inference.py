"""Infer from a table's values what its header does not state."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice

from hf_mpc.data.readers.base import ReaderContext
from hf_mpc.data.readers.cells import (
    format_value,
    is_null,
    parse_boolean,
    parse_id,
    parse_integer,
)
from hf_mpc.data.readers.columns import METADATA_FIELDS
from hf_mpc.data.readers.delimited import normalize_heading
from hf_mpc.data.readers.message_table import MessageTable
from hf_mpc.data.readers.times import TimeParser
from hf_mpc.errors import MpcError

_ID_HEADING = re.compile(r".*(?:id|number|num|no|nr|key|index|ts)")
_ROOT_MARKERS = ("0", "-1")  # values of reply_to that many exports write for "no parent"
_REFERENCE_SAMPLE_SIZE = 1000
_MIN_UNRESOLVED_REFERENCES = 20  # fewer could all be replies to deleted messages
_ORDER_SAMPLE_SIZE = 20_000
_ORDER_TOLERANCE = 0.1  # fraction of rows that may contradict an order
_VALUE_PARSERS: dict[str, Callable[[str], object]] = {
    "score": parse_integer,
    "accepted": parse_boolean,
}


def remove_unusable_columns(table: MessageTable, context: ReaderContext) -> None:
    """Unmatch an empty `reply_to` column, and metadata columns with values of another type.

    A column that `--columns` names stays matched, so that its first bad value is an error.
    """
    columns, read_records = table.columns, table.table.read_records
    if (name := columns.get("reply_to")) and all(
        is_null(format_value(record.get(name))) for _, record in read_records()
    ):
        context.report.add_note(
            f"{table.file.name}: the column {name!r} is empty, so it is ignored"
        )
        del columns["reply_to"]

    fields = [f for f in METADATA_FIELDS if f in columns and f not in context.columns]
    for position, record in read_records() if fields else ():
        for field in fields[:]:
            try:
                if isinstance(value := record.get(columns[field]), dict | list):
                    raise ValueError(f"it contains a {type(value).__name__}")
                if field in _VALUE_PARSERS:
                    _VALUE_PARSERS[field](format_value(value))
            except ValueError as error:
                context.report.add_note(
                    f"{table.table.location} {position}: {error}, so the column "
                    f"{columns.pop(field)!r} is not read as {field}"
                )
                fields.remove(field)


def resolve_id_columns(tables: Sequence[MessageTable], context: ReaderContext) -> None:
    """Match `id` to the column that the values of `reply_to` refer to.

    Raises:
        MpcError: A table has reply links, and no column contains the ids that they refer to.
    """
    linked_tables = [table for table in tables if "reply_to" in table.columns]
    references = {reference for table in linked_tables for reference in _sample_references(table)}
    hit_counts: Counter[str] = Counter()
    for table in tables if references else ():
        hit_counts.update(_count_hits(table, references, context))

    for table in tables if linked_tables else ():
        current = table.columns.get("id")
        best = max(_list_id_columns(table, context), key=hit_counts.__getitem__, default=None)
        if best and hit_counts[best] > 2 * hit_counts[current or ""]:
            table.columns["id"] = best
    for table in linked_tables:
        link_column = table.columns["reply_to"]
        advice = (
            "name the column of message ids with --columns id=NAME, or pass --columns reply_to= "
            "to ignore the links"
        )
        if "id" not in table.columns:
            raise MpcError(
                f"{table.file}: {link_column!r} refers to messages, but there is no id column; "
                f"{advice}"
            )
        if references and not hit_counts.total() and _is_foreign_key(table, references):
            raise MpcError(
                f"{table.file}: no value of {link_column!r}, such as {min(references)[1]!r}, is "
                f"in the column {table.columns['id']!r} of its thread; {advice}"
            )


def detect_newest_first(table: MessageTable) -> bool:
    """Return whether the rows of `table` are in reverse chronological order.

    Raises:
        MpcError: Many messages of a thread have equal times, and nothing else orders them.
    """
    if not table.has_times:
        return False
    parser = TimeParser(table.time_format)
    thread_steps: Counter[bool] = Counter()  # whether the time increases within a thread
    file_steps: Counter[bool] = Counter()  # the same, between adjacent rows
    last_times: dict[str, float] = {}
    seen_times: set[tuple[str, float]] = set()
    previous_time, first_tie, tie_count, has_ranks = None, None, 0, True
    for row in islice(table.read_rows(), _ORDER_SAMPLE_SIZE):
        if not row.time:
            continue
        time = parser.parse_seconds(row.time, row.thread, row.location)
        for steps, earlier in (
            (thread_steps, last_times.get(row.thread)),
            (file_steps, previous_time),
        ):
            if earlier is not None and earlier != time:
                steps[time > earlier] += 1
        if (row.thread, time) in seen_times:
            first_tie, tie_count = first_tie or row, tie_count + 1
        seen_times.add((row.thread, time))
        last_times[row.thread] = previous_time = time
        has_ranks &= (row.parse_id("id") or "").isdecimal()

    if thread_steps:
        is_ambiguous = min(thread_steps[True], thread_steps[False]) > (
            _ORDER_TOLERANCE * thread_steps.total()
        )
    else:  # the newest thread may come first whichever way its messages are listed
        is_ambiguous = file_steps[False] > 0 and file_steps[True] == 0
    has_other_order = has_ranks or "reply_to" in table.columns
    has_many_ties = tie_count > _ORDER_TOLERANCE * (len(seen_times) + tie_count)
    if first_tie and has_many_ties and is_ambiguous and not has_other_order:
        raise MpcError(
            f"{first_tie.location}: several messages of thread {first_tie.thread!r} have the time "
            f"{first_tie.time!r}, and the rows are not sorted oldest first, so their order is "
            "ambiguous; add a column of increasing numeric ids, or pass --columns time=,date= to "
            "keep the rows in their order"
        )
    return thread_steps[False] > thread_steps[True] and not is_ambiguous


def _sample_references(table: MessageTable) -> list[tuple[str, str]]:
    """Return the (thread, parent id) pairs of the first rows that have a parent."""
    references = ((row.thread, row.parse_id("reply_to")) for row in table.read_rows())
    valid_references = (
        ("" if table.is_unlinked else thread, parent) for thread, parent in references if parent
    )
    return list(islice(valid_references, _REFERENCE_SAMPLE_SIZE))


def _list_id_columns(table: MessageTable, context: ReaderContext) -> list[str]:
    """Return the columns that may contain message ids, starting with the matched one."""
    matched = [table.columns["id"]] if "id" in table.columns else []
    if "id" in context.columns:
        return matched
    unmatched = (name for name in table.table.names if name not in table.columns.values())
    return matched + [name for name in unmatched if _ID_HEADING.fullmatch(normalize_heading(name))]


def _count_hits(
    table: MessageTable, references: set[tuple[str, str]], context: ReaderContext
) -> Counter[str]:
    """Count for each possible id column how many of `references` it resolves."""
    names = _list_id_columns(table, context)
    hits = set()
    for _, record in table.table.read_records():
        thread = "" if table.is_unlinked else _parse_key(record.get(table.columns["thread_id"]))
        for name in names:
            if (key := (thread, _parse_key(record.get(name)))) in references:
                hits.add((name, key))
        if len(names) == 1 and hits:
            break
    return Counter(name for name, _ in hits)


def _parse_key(value: object) -> str | None:
    try:
        return parse_id(format_value(value), "")
    except MpcError:  # reported with its location if the column is read
        return None


def _is_foreign_key(table: MessageTable, references: set[tuple[str, str]]) -> bool:
    """Return whether unresolved `references` point at something other than deleted messages."""
    parents = {parent for thread, parent in references if parent not in (thread, *_ROOT_MARKERS)}
    rows = list(islice(table.read_rows(), _REFERENCE_SAMPLE_SIZE))
    id_shapes = {_get_shape(row.parse_id("id") or "") for row in rows}
    return bool(parents) and (
        len(parents) >= _MIN_UNRESOLVED_REFERENCES
        or id_shapes.isdisjoint(map(_get_shape, parents))
        or parents <= {row.cells["speaker"] for row in rows}
    )


def _get_shape(message_id: str) -> str:
    """Return the punctuation of an id, which tells "<a@x>" from "m1"."""
    return re.sub(r"[^\W_]", "", message_id)
