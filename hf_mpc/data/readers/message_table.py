"""A table whose columns are matched to the fields of a message."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from hf_mpc.data.readers.cells import format_value, is_null, parse_id
from hf_mpc.data.readers.table_files import Table
from hf_mpc.data.readers.times import TimeFormat
from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError

_CLOCK_START = re.compile(r"\d\d?:")


class TableRow(NamedTuple):
    """A non-empty row of a `MessageTable`.

    Attributes:
        position: Line, row or item number.
        location: File and position, for error messages.
        thread: The thread id, or the channel in an unlinked table; empty if the row has none.
        time: The date and time cells as one text; empty if the row has neither.
        cells: {field: text} for the matched columns.
    """

    position: int
    location: str
    thread: str
    time: str
    cells: dict[str, str]

    def parse_id(self, field: str) -> str | None:
        """Return the id in the column of `field`, or None."""
        return parse_id(self.cells.get(field, ""), self.location)


@dataclass(eq=False)
class MessageTable:
    """A table and what has been inferred about it.

    Attributes:
        name: A name that no other table of the source has.
        columns: {field: column name}.
        is_unlinked: Whether the rows are unlinked chat (`--find-threads`).
        default_channel: The channel of unlinked rows that do not name one.
        newest_first: Whether the rows are in reverse chronological order.
    """

    file: SourceFile
    table: Table
    name: str
    columns: dict[str, str]
    is_unlinked: bool
    default_channel: str = ""
    time_format: TimeFormat = field(default_factory=TimeFormat)
    newest_first: bool = False

    def read_rows(self) -> Iterator[TableRow]:
        """Yield the rows that have a value in at least one matched column."""
        for position, record in self.table.read_records():
            location = f"{self.table.location} {position}"
            cells = {}
            for field_name, column in self.columns.items():
                if isinstance(value := record.get(column), dict | list):
                    raise MpcError(
                        f"{location}: {column!r} contains a {type(value).__name__}; expected a "
                        "text or a number"
                    )
                cells[field_name] = format_value(value)
            if not any(cells.values()):
                continue
            if self.is_unlinked:
                thread = cells.get("channel") or cells.get("thread_id") or self.default_channel
            else:
                thread = parse_id(cells["thread_id"], location) or ""
            yield TableRow(position, location, thread, _join_date_and_time(cells), cells)

    def read_times(self) -> Iterator[tuple[str, str]]:
        """Yield (location, time text) for the rows that have a time."""
        if self.has_times:
            yield from ((row.location, row.time) for row in self.read_rows() if row.time)

    @property
    def has_times(self) -> bool:
        """Whether the table has a time or date column."""
        return "time" in self.columns or "date" in self.columns


def _join_date_and_time(cells: dict[str, str]) -> str:
    date, time = ("" if is_null(text := cells.get(key, "")) else text for key in ("date", "time"))
    if date and _CLOCK_START.match(time):
        return f"{date.removesuffix(' 00:00:00')} {time}"
    return time or date
