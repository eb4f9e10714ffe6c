"""Parse the timestamps of an IRC log, most of which have no date of their own."""

import re
from datetime import date, timedelta
from pathlib import PurePath

from hf_mpc.data.readers.log_times import (
    DAY,
    HOUR,
    NUMERIC_DATE,
    count_days,
    find_months,
    parse_numeric_date,
)

_WORD = r"(?:[^\s\d<>\[\]():*#,=|-]{2,12}|\d\d?[月월])"
_MONTH_FIRST_DATE = rf"(?:{_WORD},?\ +)?{_WORD}\ +\d\d?,?(?:\ \d{{4}},?)?"
_DAY_FIRST_DATE = rf"(?:{_WORD},?\ +)?\d\d?\.?[\ -]{_WORD}(?:[\ -]\d{{4}},?)?"
_FIELD = rf"""(?:
    (?P<channel>\#[^\s<\]]+)
  | (?P<numeric_date>{NUMERIC_DATE.replace(" ", "[ ]")})T?
  | (?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?
    (?:\s?(?P<half_day>[AaPp])[Mm]\b)?(?:Z|\ ?(?P<zone>[+-]\d\d:?\d\d)|\ UTC)?
  | (?P<unix_time>\d{{10}})(?:\.\d+)?
)"""
# The date, time and channel that precede a message, in any order. A channel that does not start
# with "#" must be followed by a date.
PREFIX = re.compile(
    rf"""(?:(?P<bare_channel>[a-z&][\w.-]*)\s+(?=\[?\d{{4}}-))?
    (?:[\[(]?(?P<named_date>{_MONTH_FIRST_DATE}|{_DAY_FIRST_DATE})\]?\ +(?=\[?\d\d?:\d\d))?
    (?:[\[(]?{_FIELD}[\])]?[ \t,|]*){{0,5}}""",
    re.VERBOSE,
)
# The lines with which irssi, HexChat, mIRC, Pidgin and Eggdrop open a log or a day.
_DAY_MARKER = re.compile(
    r"(?:-{3} (?:Day changed|Log opened|(?=\w{3} \w{3} +\d))|\*{4} |Session (?:Start|Time):"
    r"|Conversation with \S+ at)(?P<date>.{0,80})"
)
_DATE_TOKEN = re.compile(rf"\d+:[\d:]+|{_WORD}|\d+")
PATH_DATE = re.compile(
    r"(?<!\d)(?P<year>(?:19|20)\d\d)[-_./]?(?P<month>0[1-9]|1[0-2])[-_./]?(?P<day>[0-3]\d)(?!\d)"
)
_CLOCK_TOLERANCE = 600  # seconds by which lines can be out of order


def find_path_date(path: PurePath) -> int | None:
    """Return the day since 1970 in a path such as `2024-01-02.log` or `2024/01/02/#help.txt`."""
    numeric_directories = [part for part in path.parts[-4:-1] if re.fullmatch(r"[\d-]+", part)]
    match = PATH_DATE.search(path.name) or PATH_DATE.search(
        "/".join([*numeric_directories, path.name])
    )
    return parse_numeric_date("-".join(match.groups()), "ymd") if match else None


class LogClock:
    """Converts consecutive timestamps of one log to seconds.

    Attributes:
        is_dated: Whether the latest time is Unix time. Otherwise it counts from an arbitrary day.
    """

    def __init__(self, first_day: int | None, date_order: str) -> None:
        """The parameters are as in `irc_lines.parse_lines`."""
        self.is_dated = first_day is not None
        self._date_order = date_order
        self._day = first_day or 0
        self._date_text: str | None = None
        self._offset = 0
        self._latest_clock = 0
        self._has_24_hours = False

    def apply_day_marker(self, text: str) -> None:
        """Start a new day if the event `text` announces one."""
        if (marker := _DAY_MARKER.match(text)) and re.search(r"\d{4}", marker["date"]):
            self._apply_named_date(marker["date"])

    def parse_time(self, prefix: re.Match[str]) -> int | None:
        """Return the time in a match of `PREFIX`, or None if it has none."""
        if prefix["unix_time"]:
            self.is_dated = True
            return int(prefix["unix_time"])
        if not prefix["hour"]:
            return None
        date_text = prefix["numeric_date"] or prefix["named_date"]
        if date_text and date_text != self._date_text:
            self._date_text = date_text
            (self._apply_numeric_date if prefix["numeric_date"] else self._apply_named_date)(
                date_text
            )

        hour = int(prefix["hour"])
        if prefix["half_day"]:
            hour = hour % 12 + 12 * (prefix["half_day"] in "Pp")
        self._has_24_hours |= bool(prefix["half_day"] or prefix["zone"]) or not 1 <= hour <= 12
        clock = hour * HOUR + int(prefix["minute"]) * 60 + int(prefix["second"] or 0)
        if zone := prefix["zone"]:
            clock -= int(f"{zone[0]}1") * (int(zone[1:3]) * HOUR + int(zone[-2:]) * 60)
            return self._day * DAY + clock if date_text else self._advance_clock(clock, False)
        return self._advance_clock(clock, has_date=bool(date_text))

    def _advance_clock(self, clock: int, has_date: bool) -> int:
        # A dated log also repeats an hour when daylight saving time ends.
        tolerance = HOUR if self.is_dated and self._has_24_hours else _CLOCK_TOLERANCE
        if has_date and self._has_24_hours and clock < self._latest_clock - tolerance:
            self._offset = self._latest_clock = 0  # concatenated logs of one day
        while clock + self._offset < self._latest_clock - tolerance:
            self._offset += DAY if self._has_24_hours else DAY // 2
        self._latest_clock = max(self._latest_clock, clock + self._offset)
        return self._day * DAY + self._latest_clock

    def _start_day(self, day: int, is_dated: bool) -> None:
        self._day, self.is_dated, self._offset, self._latest_clock = day, is_dated, 0, 0

    def _apply_numeric_date(self, text: str) -> None:
        day = parse_numeric_date(text, "ymd" if text[:4].isdecimal() else self._date_order)
        if day is None:
            self._start_day(self._day + 1, self.is_dated)
        else:
            self._start_day(day, is_dated=True)

    def _apply_named_date(self, text: str) -> None:
        """Start the day of a date with a month name. Without a year, it follows the current day."""
        tokens = [token for token in _DATE_TOKEN.findall(text) if ":" not in token]
        numbers = [token for token in tokens if token.isdecimal()]
        day_text = next((number for number in numbers if len(number) <= 2), "")
        year = next((int(number) for number in numbers if len(number) == 4), None)
        # The month follows the day or else precedes it. Weekdays such as "mar." resemble months.
        index = tokens.index(day_text) if day_text else 0
        names = [token for token in tokens[max(index - 1, 0) : index + 2] if not token.isdecimal()]
        months = next(filter(None, map(find_months, reversed(names))), frozenset())
        current_year = (date(1970, 1, 1) + timedelta(self._day)).year
        days = []
        for candidate_year in [year] if year else range(current_year - 1, current_year + 2):
            for month in months if day_text else ():
                days.append(count_days(candidate_year, month, 1) + int(day_text) - 1)
        if days:  # the nearest day, unless it is long past; bouncers replay recent days
            day = min(days, key=lambda day: (day < self._day - 31, abs(day - self._day)))
            self._start_day(day, self.is_dated or bool(year))
        elif not year:  # an unknown month name; the date has at least changed
            self._start_day(self._day + 1, self.is_dated)
