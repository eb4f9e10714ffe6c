"""Open CSV, TSV, JSON Lines, JSON, Parquet and workbook files as tables of records."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from hf_mpc.data.readers import delimited
from hf_mpc.data.readers.columns import find_candidate_columns
from hf_mpc.data.readers.workbooks import WORKBOOK_SUFFIXES, read_sheets
from hf_mpc.data.rows import THREAD_FIELDS
from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError
from hf_mpc.schema import check_thread

Records = Iterator[tuple[int, dict[str, Any]]]

_HEADER_FIELDS = ("thread_id", "speaker", "text", "id", "time")
_HEADER_ADVICE = (
    "add one, or name its columns, as in --columns thread_id=Topic,speaker=From,text=Body"
)


class Table(NamedTuple):
    """A table that can be read several times.

    Attributes:
        names: The column names.
        read_records: Yields (position, {column name: value}), from the start on each call.
        location: The file and the unit of the positions, such as "chat.csv, line".
        sheet: The sheet name, in a workbook with several tables.
    """

    names: list[str]
    read_records: Callable[[], Records]
    location: str
    sheet: str | None = None


def open_table(file: SourceFile, overrides: Mapping[str, str]) -> Table:
    """Return the only table of `file`. The parameters are as in `open_tables`."""
    table, *other_tables = open_tables(file, overrides)
    if other_tables:
        raise MpcError(
            f"{file} has tables in the sheets {table.sheet!r} and {other_tables[0].sheet!r}; "
            "save one of them as a file of its own"
        )
    return table


def open_tables(file: SourceFile, overrides: Mapping[str, str]) -> list[Table]:
    """Return the tables of `file`: one, except in a workbook with several sheets of messages.

    Args:
        file: A table in any supported file format.
        overrides: The `--columns` mapping from field to column name, to recognize the header.
    """
    if file.suffix == ".parquet":
        return [_open_parquet(file)]
    if file.suffix in WORKBOOK_SUFFIXES:
        return _open_workbook(file, overrides)
    if is_json(file):
        return [_open_json(file)]
    for is_header in _build_header_tests(overrides):
        if header := delimited.find_header(file, is_header):
            read_records = partial(delimited.read_records, file, header)
            return [Table(header.names, read_records, f"{file}, line")]
    first_line = next((line for line in file.read_lines() if line.strip()), "").strip()
    actual = f"its first line is {first_line[:120]!r}" if first_line else "it is empty"
    raise MpcError(
        f"{file} has no header with thread_id, speaker and text ({actual}); {_HEADER_ADVICE}"
    )


def read_parquet_records(file: SourceFile) -> Records:
    """Yield (row number, {column name: value}) for each row of the Parquet file `file`."""
    try:
        with file.open_binary() as stream:
            batches = pq.ParquetFile(stream).iter_batches(4096)
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
    except pa.ArrowInvalid:
        raise MpcError(f"{file} is not a Parquet file, or is truncated; get a new copy") from None


def is_json(file: SourceFile) -> bool:
    """Return whether `file` starts like JSON or JSON Lines."""
    return file.head.lstrip().startswith(("{", "[")) and file.suffix not in (".csv", ".tsv")


def _build_header_tests(overrides: Mapping[str, str]) -> list[Callable[[list[str]], bool]]:
    """Return predicates on a row's cells that require three, two and one known column names."""

    def has_fields(min_count: int, names: list[str]) -> bool:
        matches = (find_candidate_columns(field, names, overrides) for field in _HEADER_FIELDS)
        return sum(map(bool, matches)) >= min_count

    return [partial(has_fields, min_count) for min_count in (3, 2, 1)]


def _open_workbook(file: SourceFile, overrides: Mapping[str, str]) -> list[Table]:
    sheets = dict(read_sheets(file))
    header_tests = _build_header_tests(overrides)
    header_indices = {}
    for name, rows in sheets.items():
        candidates = rows[: delimited.MAX_TITLE_LINES]
        indices = (i for test in header_tests for i, row in enumerate(candidates) if test(row))
        if (index := next(indices, None)) is not None:
            header_indices[name] = index
    if not header_indices:
        raise MpcError(
            f"{file} has no sheet with a header with thread_id, speaker and text; {_HEADER_ADVICE}"
        )
    # Other sheets, such as a list of members, have no text column.
    message_sheets = [
        name
        for name, index in header_indices.items()
        if find_candidate_columns("text", sheets[name][index], overrides)
    ] or list(header_indices)[:1]
    return [
        Table(
            [cell.strip() for cell in sheets[name][header_indices[name]]],
            partial(_read_sheet_records, sheets[name], header_indices[name]),
            f"{file}, sheet {name!r}, row",
            name if len(message_sheets) > 1 else None,
        )
        for name in message_sheets
    ]


def _read_sheet_records(rows: list[list[str]], header_index: int) -> Records:
    names = [cell.strip() for cell in rows[header_index]]
    for row_number, cells in enumerate(rows[header_index + 1 :], header_index + 2):
        if cells != rows[header_index]:
            yield row_number, dict(zip(names, cells, strict=True))


def _open_parquet(file: SourceFile) -> Table:
    read_records = partial(read_parquet_records, file)
    _, first_record = next(read_records(), (0, {}))
    if "messages" in first_record:
        return _build_object_table(read_records, f"{file}, row")
    return Table(list(first_record), read_records, f"{file}, row")


def _open_json(file: SourceFile) -> Table:
    first_line, _, remainder = file.head.lstrip().partition("\n")
    has_object_lines = first_line.rstrip().endswith("}") and remainder.lstrip().startswith("{")
    starts_with_object = first_line.startswith("{") and len(first_line) > 2
    if has_object_lines or (file.suffix != ".json" and starts_with_object):
        return _build_object_table(file.read_json_lines, f"{file}, line")
    items = _extract_items(file.read_json())
    return _build_object_table(lambda: enumerate(items, 1), f"{file}, item")


def _extract_items(document: Any) -> list[Any]:
    """Return the rows of a JSON list, of an object around one, or of pandas' `to_json`."""
    if not isinstance(document, dict):
        return document
    if all(isinstance(document.get(key), list) for key in ("columns", "data")):
        names = list(map(str, document["columns"]))
        return [
            dict(zip(names, row, strict=False)) if isinstance(row, list) else row
            for row in document["data"]
        ]
    values = list(document.values())
    if values and all(isinstance(value, dict) for value in values):
        if not find_candidate_columns("text", document, {}):
            return values
        return [{name: document[name].get(key) for name in document} for key in values[0]]
    lists = [value for value in values if isinstance(value, list)]
    if len(lists) == len(values) > 1 and len(set(map(len, lists))) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*lists, strict=True)]
    if len(lists) == 1 and not find_candidate_columns("thread_id", document, {}):
        return lists[0]
    return [document]


def _build_object_table(
    read_items: Callable[[], Iterable[tuple[int, Any]]], location: str
) -> Table:
    """Return a table of objects. One with `messages` is a whole thread, as in a dataset."""

    def read_records() -> Records:
        for position, item in read_items():
            if not isinstance(item, dict):
                raise MpcError(
                    f"{location} {position}: expected an object with thread_id, speaker and text"
                )
            if isinstance(item.get("messages"), list):
                yield from _flatten_thread(item, position, location)
            else:
                yield position, item

    names = dict.fromkeys(name for _, record in read_records() for name in record)
    return Table(list(names), read_records, location)


def _flatten_thread(thread: dict[str, Any], position: int, location: str) -> Records:
    try:
        messages = check_thread(thread["messages"])
    except MpcError as error:
        raise MpcError(f"{location} {position}: {error}") from None
    id_keys = find_candidate_columns("thread_id", thread, {})
    shared_fields = {key: thread[key] for key in ("split", *THREAD_FIELDS) if key in thread}
    shared_fields["thread_id"] = thread[id_keys[0]] if id_keys else position
    for index, (raw, message) in enumerate(zip(thread["messages"], messages, strict=True)):
        optional_fields = {
            key: raw[key] for key in ("time", "role", "score", "accepted") if key in raw
        }
        yield position, {**shared_fields, **message, **optional_fields, "id": index}
