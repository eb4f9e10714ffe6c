"""Parse the time column of a table."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import NamedTuple

from dateutil import parser

from hf_mpc.data.readers.base import ReaderContext
from hf_mpc.errors import MpcError

DAY_SECONDS = 86_400
DATE_ORDERS = ("dmy", "mdy", "ymd")

_NUMBER = re.compile(r"-?\d+(?:[.,]\d+)?(?:[eE]\+?\d+)?")
_COMPACT_DATE = re.compile(r"(?:19|20)\d\d[01]\d[0-3]\d(?:[0-2]\d[0-5]\d(?:[0-5]\d)?)?")
_AMBIGUOUS_DATE = re.compile(r"(?<![\d:./-])(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_CLOCK_ONLY = re.compile(r"\d\d?:[\d:.]+\s?(?:[ap]\.?m\.?)?", re.IGNORECASE)
# dateutil reads "GMT+2" as POSIX does, with the opposite sign, and rejects a long zone name.
_ZONE_DECORATION = re.compile(r"(?:GMT|UTC)(?=[+-]\d)|(?<=\d) \([\w ]+\)$")
_ZONE_HOURS = {
    **{"PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CST": -6, "CDT": -5, "EST": -5, "EDT": -4},
    **{"BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "IST": 5.5, "JST": 9, "AEST": 10},
}
_MISSING_YEAR = 1904  # a leap year that is early enough for its times not to be saved
_SERIAL_DAY_RANGE = (30_000, 60_000)  # the years 1982 to 2064 in a spreadsheet's day count
_SERIAL_DAY_OF_EPOCH = 25_569

_DateParts = tuple[str, str, str, str]  # first number, separator, second number, third number


class TimeFormat(NamedTuple):
    """The properties of a time column that a single cell does not show.

    Attributes:
        date_order: The order of the numbers in a date such as 01/02/24.
        is_serial: Whether numbers are a spreadsheet's day counts instead of Unix times.
        uncertain_date: A date that has several possible values, all of which sort alike.
    """

    date_order: str = "dmy"
    is_serial: bool = False
    uncertain_date: str | None = None


class TimeParser:
    """Converts cells to Unix seconds. A time without a zone is UTC.

    A time without a date or a year is placed relative to the previous time of its thread.
    """

    def __init__(
        self,
        time_format: TimeFormat,
        newest_first: bool = False,
        previous_times: dict[str, float] | None = None,
    ) -> None:
        """Pass the same `previous_times` dictionary to the parsers of a table's parts."""
        self._format = time_format
        self._direction = -1 if newest_first else 1
        self._previous_times = {} if previous_times is None else previous_times

    def parse_seconds(self, text: str, thread: str, location: str) -> float:
        """Return the time `text` of a message in `thread`. `location` is for error messages."""
        if _NUMBER.fullmatch(text) and not _COMPACT_DATE.fullmatch(text):
            return self._convert_number(float(text.replace(",", ".")))
        try:
            moment = parse_datetime(text, self._format.date_order)
        except (ValueError, OverflowError):
            raise MpcError(
                f"{location}: cannot read the time {text[:40]!r}; write it as 2024-03-01 14:30, "
                "or pass --columns time=,date= to keep the rows in their order"
            ) from None
        seconds = moment.timestamp()
        if moment.year == _MISSING_YEAR and (previous := self._previous_times.get(thread)):
            seconds = self._place_after(previous, moment, bool(_CLOCK_ONLY.fullmatch(text)))
        self._previous_times[thread] = seconds
        return seconds

    def _convert_number(self, number: float) -> float:
        if self._format.is_serial:
            return round((number - _SERIAL_DAY_OF_EPOCH) * DAY_SECONDS)
        return convert_unix_time(number)

    def _place_after(self, previous: float, moment: datetime, is_clock_only: bool) -> float:
        """Choose the day or year that follows `previous` in the direction of the file.

        A step of up to a quarter of a day or year in the other direction is taken as it is.
        """
        if is_clock_only:
            period = DAY_SECONDS
            step = self._direction * (moment.timestamp() - previous)
            return previous + self._direction * ((step + period / 4) % period - period / 4)
        previous_year = datetime.fromtimestamp(previous, UTC).year
        candidates = []
        for year in range(previous_year - 4, previous_year + 5):
            with suppress(ValueError):  # 29 February
                candidates.append(moment.replace(year=year).timestamp())
        steps = (self._direction * (candidate - previous) for candidate in candidates)
        step = min((step for step in steps if step > -91 * DAY_SECONDS), default=0)
        return previous + self._direction * step


@lru_cache(4096)
def convert_unix_time(number: float) -> float:
    """Return seconds for a Unix time in seconds, milliseconds, microseconds or nanoseconds."""
    while 1e11 < number < 1e20:
        number /= 1000
    return number


def parse_datetime(text: str, date_order: str) -> datetime:
    """Return `text` as an aware datetime, reading a date such as 01/02/24 in `date_order`.

    Raises:
        ValueError: `text` is not a time.
    """
    if match := _AMBIGUOUS_DATE.search(text):
        day = _build_date((match[1], match[2], match[3], match[4]), date_order)
        if day is None:
            raise ValueError(text)
        text = f"{text[: match.start()]}{day}{text[match.end() :]}"
    try:
        if text.isdecimal():
            raise ValueError(text)  # fromisoformat would take the ninth digit for a separator
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = parser.parse(
            _ZONE_DECORATION.sub("", text),
            default=datetime(_MISSING_YEAR, 1, 1),
            tzinfos=_get_zone_offset,
        )
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def infer_time_formats(
    columns: Sequence[Iterable[tuple[str, str]]], date_order: str | None
) -> list[TimeFormat]:
    """Return the format of each of the time `columns` of a source.

    Args:
        columns: For each table, its (location, non-empty time cell) pairs.
        date_order: The value of `--date-order`.

    Raises:
        MpcError: The order of the messages depends on the date order, which is unknown.
    """
    scans = [_scan_column(column) for column in columns]
    all_dates = {parts: location for dates, _ in scans for parts, location in dates.items()}
    if date_order:
        return [TimeFormat(date_order, is_serial) for _, is_serial in scans]
    if _find_valid_orders(all_dates):
        shared_format = _infer_date_order(all_dates)
        return [shared_format._replace(is_serial=is_serial) for _, is_serial in scans]
    return [_infer_date_order(dates)._replace(is_serial=is_serial) for dates, is_serial in scans]


def report_uncertain_date(time_format: TimeFormat, context: ReaderContext) -> None:
    """If the date order of `time_format` is a guess, keep the times from being saved."""
    if time_format.uncertain_date:
        context.has_reliable_dates = False
        context.report.add_note(
            f"the date {time_format.uncertain_date} is ambiguous, so times only order the "
            "messages and are not saved; pass --date-order to save them"
        )


def build_time_parser(column: Iterable[tuple[str, str]], context: ReaderContext) -> TimeParser:
    """Return the parser for one `column` of (location, time cell) pairs, listed oldest first."""
    [time_format] = infer_time_formats([column], context.date_order)
    report_uncertain_date(time_format, context)
    return TimeParser(time_format)


def _scan_column(column: Iterable[tuple[str, str]]) -> tuple[dict[_DateParts, str], bool]:
    """Return the ambiguous dates with their first locations, and `TimeFormat.is_serial`."""
    dates: dict[_DateParts, str] = {}
    is_serial = True
    for location, text in column:
        if _NUMBER.fullmatch(text):
            is_serial &= _SERIAL_DAY_RANGE[0] < float(text.replace(",", ".")) < _SERIAL_DAY_RANGE[1]
        elif match := _AMBIGUOUS_DATE.search(text):
            dates.setdefault((match[1], match[2], match[3], match[4]), location)
    return dates, is_serial


def _find_valid_orders(dates: Iterable[_DateParts]) -> list[str]:
    return [order for order in DATE_ORDERS if all(_build_date(parts, order) for parts in dates)]


def _infer_date_order(dates: dict[_DateParts, str]) -> TimeFormat:
    orders = _find_valid_orders(dates)
    if not orders:  # the parser reports the first date that the best order cannot read
        counts = {o: sum(bool(_build_date(parts, o)) for parts in dates) for o in DATE_ORDERS}
        return TimeFormat(max(counts, key=counts.__getitem__))
    separators = {parts[1] for parts in dates}
    if "ymd" in orders and len(orders) > 1:
        # An archive has fewer distinct years than days of the month.
        first_count, third_count = (len({int(parts[i]) for parts in dates}) for i in (0, 3))
        if first_count > third_count or (first_count == third_count and "-" not in separators):
            orders.remove("ymd")
        elif first_count == 1 < third_count - 1:
            orders = ["ymd"]
    if separators == {"."} and "dmy" in orders and "mdy" in orders:
        orders.remove("mdy")

    readings = {
        order: {parts: _build_date(parts, order) or date.min for parts in dates} for order in orders
    }
    sequences = [sorted(dates, key=reading.__getitem__) for reading in readings.values()]
    flags = " or ".join(f"--date-order {order}" for order in orders)
    for alternatives in zip(*sequences, strict=True):
        if len({readings[orders[0]][parts] for parts in alternatives}) > 1:
            parts = alternatives[-1]
            values = " or ".join(str(reading[parts]) for reading in readings.values())
            raise MpcError(
                f"{dates[parts]}: {_format_date(parts)} may be {values}, and the order of the "
                f"messages depends on it; pass {flags}"
            )
    for parts in dates:
        if len({reading[parts] for reading in readings.values()}) > 1:
            spans = {o: max(days.values()) - min(days.values()) for o, days in readings.items()}
            return TimeFormat(min(spans, key=spans.__getitem__), False, _format_date(parts))
    return TimeFormat(orders[0])


def _build_date(parts: _DateParts, order: str) -> date | None:
    numbers = dict(zip(order, (parts[0], parts[2], parts[3]), strict=True))
    if len(numbers["y"]) == 1 or len(numbers["d"]) == 4:
        return None
    year = int(numbers["y"])
    if year < 100:
        year += 2000 if year < 69 else 1900
    try:
        return date(year, int(numbers["m"]), int(numbers["d"]))
    except ValueError:
        return None


def _format_date(parts: _DateParts) -> str:
    return parts[1].join((parts[0], parts[2], parts[3]))


def _get_zone_offset(name: str | None, offset: int | None) -> int:
    return int(_ZONE_HOURS.get(name or "", 0) * 3600) if offset is None else offset
