"""Parse the dates and clock times of chronological text logs, in any locale."""

import re
from collections.abc import Iterator, Sequence
from datetime import date
from functools import cache
from itertools import pairwise
from typing import Any

from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError
from hf_mpc.utils.resources import read_resource

HOUR = 3600
DAY = 24 * HOUR
NUMERIC_DATE = r"\d{1,4}[./-] ?\d\d?[./-] ?\d{1,4}"

_UNIX_EPOCH = date(1970, 1, 1).toordinal()
_ENGLISH_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_HALF_DAYS = {"am": (0, 12), "pm": (12, 24)}


def count_days(year: int, month: int, day: int) -> int:
    """Return the days since 1970-01-01. Raise `ValueError` for a date that does not exist.

    The size of `year` selects the calendar: Gregorian, Buddhist, Solar Hijri or tabular Hijri.
    """
    if 1380 <= year < 1500:
        if not (1 <= month <= 12 and 1 <= day <= 31):
            raise ValueError(f"no day {day} in month {month}")
        if year < 1430:  # the Solar Hijri calendar reaches this year in 2051
            month_start = 30 * (month - 1) + min(month - 1, 6)
            return 365 * (year - 1) + (8 * year + 21) // 33 + month_start + day - 492_269
        return 354 * (year - 1) + (11 * year + 3) // 30 + (59 * month - 58) // 2 + day - 492_149
    if year < 100:  # two digits; 52 to 87 are Buddhist years
        year += 2000 if year < 52 else 2500 if year < 88 else 1900
    return date(year - 543 if year > 2400 else year, month, day).toordinal() - _UNIX_EPOCH


@cache
def parse_numeric_date(text: str, order: str) -> int | None:
    """Return `count_days` for a `NUMERIC_DATE` in the field `order` ("dmy", "mdy" or "ymd").

    Returns None if the date is invalid in that order.
    """
    fields = dict(zip(order, re.findall(r"\d+", text), strict=True))
    if len(fields["y"]) not in (2, 4) or len(fields["d"]) > 2:
        return None
    try:
        return count_days(int(fields["y"]), int(fields["m"]), int(fields["d"]))
    except ValueError:
        return None


def find_date_orders(file: SourceFile, dates: Sequence[str], date_order: str | None) -> list[str]:
    """Return the field orders that fit the `dates` of a log, the most likely first.

    An order fits if all dates are valid in it and they go backwards as rarely as in any order.

    Args:
        file: The log, for error messages.
        dates: Its `NUMERIC_DATE` strings in file order. Consecutive repeats may be omitted.
        date_order: The value of `--date-order`.

    Returns:
        One order, or ["dmy", "mdy"] in either sequence if those give different dates.

    Raises:
        MpcError: No order gives valid dates.
    """
    days = {}
    for order in (date_order, "ymd") if date_order else ("dmy", "mdy", "ymd"):
        parsed = [day for text in dates if (day := parse_numeric_date(text, order)) is not None]
        if len(parsed) == len(dates):
            days[order] = parsed
    if not days:
        invalid = next(
            text for text in dates if parse_numeric_date(text, date_order or "dmy") is None
        )
        advice = (
            "check --date-order" if date_order else "correct it, or separate the two date formats"
        )
        raise MpcError(
            f"{file}: the date {invalid} is invalid in the order of the others; {advice}"
        )
    if date_order in days:
        return [date_order]
    reversal_counts = {order: sum(a > b for a, b in pairwise(days[order])) for order in days}
    orders = [order for order in days if reversal_counts[order] == min(reversal_counts.values())]
    # Locales that use dots put the day before the month, and those that put the year first rarely
    # shorten it.
    if orders[:2] != ["dmy", "mdy"] or days["dmy"] == days["mdy"] or "." in dates[0]:
        return orders[:1]
    return sorted(orders[:2], key=lambda order: max(days[order]) - min(days[order]))


@cache
def find_months(name: str) -> frozenset[int]:
    """Return the numbers of the months that `name` abbreviates, in English or else any language."""
    name = name.casefold().rstrip(".")
    if number := re.fullmatch(r"(\d\d?)[月월]", name):
        return frozenset([int(number[1])]) & frozenset(range(1, 13))
    if name == "mrz":  # German on Windows; not in CLDR
        return frozenset([3])
    months = {number for number, month in enumerate(_ENGLISH_MONTHS, 1) if month.startswith(name)}
    if len(name) >= 3 and months:
        return frozenset(months)
    names = [
        (number, month.casefold().rstrip("."))
        for locale in _load_locales()
        for usage in ("format", "stand-alone")
        for width in ("abbreviated", "wide")
        for number, month in locale.months[usage][width].items()
    ]
    return frozenset(
        {number for number, month in names if month == name}
        or {number for number, month in names if len(name) >= 3 and month.startswith(name)}
    )


def convert_to_24_hours(hour: int, label: str) -> int:
    """Return `hour` on the 24-hour clock.

    Args:
        hour: The hour as written.
        label: The text around the time, which may name a period such as "PM", "nachm." or "下午".
    """
    period = _find_day_period(label) if hour <= 12 else None
    if period is None:
        return hour
    start, end = period
    middle = start + (end - start) % 24 / 2 - 0.5
    return min(hour % 12, hour % 12 + 12, key=lambda option: abs((option - middle + 12) % 24 - 12))


@cache
def _find_day_period(label: str) -> tuple[int, int] | None:
    """Return the (first hour, end hour) of the period that `label` or one of its words names."""
    keys = [key for text in (label, *label.split()) if (key := _normalize_period_name(text))]
    if not keys or keys[0] in _HALF_DAYS:
        return _HALF_DAYS[keys[0]] if keys else None
    return next((hours for key in keys for name, hours in _list_day_periods() if name == key), None)


def _list_day_periods() -> Iterator[tuple[str, tuple[int, int]]]:
    for locale in _load_locales():
        periods = _HALF_DAYS | {
            period: (rule["from"] // HOUR, rule["before"] // HOUR)
            for period, rules in locale.day_period_rules.get(None, {}).items()
            for rule in rules
            if "from" in rule
        }
        for width in ("abbreviated", "wide"):
            for period, name in locale.day_periods["format"][width].items():
                if period in periods:
                    yield _normalize_period_name(name), periods[period]


def _normalize_period_name(name: str) -> str:
    return re.sub(r"[\s.,،]", "", name).casefold()


@cache
def _load_locales() -> list[Any]:
    from babel import Locale  # deferred: English logs do not need it

    return [Locale.parse(code) for code in read_resource("data/readers/lists/locales.txt").split()]
