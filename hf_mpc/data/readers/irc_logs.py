"""The properties of a whole IRC log: its channel, its dates, and whether it is private."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import PurePath

from hf_mpc.data.readers.base import ReaderContext
from hf_mpc.data.readers.chat_speakers import BridgeDetector
from hf_mpc.data.readers.irc_lines import SERVICE_NAME, Line, parse_lines
from hf_mpc.data.readers.irc_times import PATH_DATE, PREFIX, find_path_date
from hf_mpc.data.readers.log_times import find_date_orders, parse_numeric_date
from hf_mpc.data.readers.times import DATE_ORDERS
from hf_mpc.data.sources import SourceFile

_CHANNEL_EVENT = re.compile(r"\bJoins: |(?:has joined|talking (?:on|in)|Topic for) (#[^\s:,]+)")
_QUERY_EVENT = re.compile(r"^(?:Session Ident:|Conversation with) [^#&]|Irssi: Starting query")
_PATH_CHANNEL = re.compile(r"(?:^|(?<=[._@-]))#.+")
# Clients add the network and the date to a log's name: `irc.libera.ana.weechatlog`, `ana.libera`.
_NAME_SEPARATOR = re.compile(r"[.@ ]|[-_](?=\d)")
_MAX_QUERY_NICKS = 4  # two people, each of whom may change their nick once


class Log:
    """An IRC log and its properties.

    Attributes:
        file: The log.
        path_channel: The channel in the name of the file or its directory, if any.
        numeric_dates: The dates on its lines, unless they start with a four-digit year.
        date_orders: The field orders that fit `numeric_dates`, the most likely first.
    """

    def __init__(self, file: SourceFile, context: ReaderContext) -> None:
        self.file = file
        self._path = PurePath(file.label).with_name(file.name)
        stem = file.name if file.suffix.startswith(".#") else file.stem
        self._names = [PATH_DATE.sub("", stem).strip("-_. "), self._path.parent.name]
        channel = next(filter(None, map(_PATH_CHANNEL.search, self._names)), None)
        self.path_channel = channel[0] if channel else None
        self._speakers: set[str] = set()
        self._has_channel_lines = self._has_query_event = False
        self._event_channel: str | None = None
        self.numeric_dates: list[str] = []
        if any(_find_numeric_dates(iter(file.head.splitlines()))):
            dates = _find_numeric_dates(file.read_lines(errors="replace"))
            self.numeric_dates = [date for date, _ in groupby(dates)]
        self.date_orders = find_date_orders(file, self.numeric_dates, context.date_order)

    @property
    def channel(self) -> str | None:
        """The channel's name, from the path or, after `scan`, from a join."""
        return self.path_channel or self._event_channel

    def read_lines(self) -> Iterator[Line]:
        """Yield the parsed lines. Undecodable bytes become U+FFFD."""
        # A log holds the bytes that each client sent, so one encoding may not fit all lines.
        lines = self.file.read_lines(errors="replace")
        return parse_lines(lines, find_path_date(self._path), self.date_orders[0])

    def scan(self, bridges: BridgeDetector) -> None:
        """Collect the evidence that `is_private` needs, and pass each message to `bridges`."""
        for line in self.read_lines():
            self._has_channel_lines |= bool(line.channel)
            if line.speaker:
                self._speakers.add(_normalize_nick(line.speaker))
                bridges.observe(line.speaker, line.text)
            elif event := _CHANNEL_EVENT.search(line.text):
                self._has_channel_lines = True
                self._event_channel = self._event_channel or event[1]
            elif _QUERY_EVENT.search(line.text):
                self._has_query_event = True

    def is_private(self, has_channel_paths: bool) -> bool:
        """Return whether this is the log of a query or a service. Call `scan` first.

        Args:
            has_channel_paths: Whether other logs of the source have a channel in their path. Their
                client then names every channel's log that way.
        """
        if self.path_channel:
            return False
        parts = [part for name in self._names for part in (name, *_NAME_SEPARATOR.split(name))]
        parts += [name.partition("-")[2] for name in self._names]  # XChat: `Network-nick.log`
        if any(map(SERVICE_NAME.fullmatch, parts)):
            return True
        if self._has_channel_lines or self._has_query_event:
            return not self._has_channel_lines
        if self._speakers & set(filter(None, map(_normalize_nick, parts))):
            return len(self._speakers) <= _MAX_QUERY_NICKS
        return has_channel_paths and len(self._speakers) <= 2


def _find_numeric_dates(lines: Iterator[str]) -> Iterator[str]:
    for line in lines:
        prefix = PREFIX.match(line)
        text = prefix and prefix["hour"] and prefix["numeric_date"]
        if not text or text[:4].isdecimal():
            continue
        if any(parse_numeric_date(text, order) for order in DATE_ORDERS):
            yield text


def _normalize_nick(nick: str) -> str:
    """Remove the case and punctuation of `nick`, which clients change in file names."""
    return re.sub(r"[\W_]", "", nick).casefold()
