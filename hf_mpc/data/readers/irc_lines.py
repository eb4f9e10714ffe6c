"""Parse the lines of an IRC log, in the styles of the common clients and loggers."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hf_mpc.data.readers.irc_times import PREFIX, LogClock

SERVICE_NAME = re.compile(r"(?:nick|chan|memo|host|oper|bot|auth|sasl)serv|\*.*", re.IGNORECASE)

_FORMATTING_CODE = re.compile(
    r"\x1b\[[\d;]*m|\x03(?:\d\d?(?:,\d\d?)?)?|[\x02\x0f\x11\x16\x1d-\x1f]"
)
_MODE = r"(?P<mode>[ @+%~&])?"
_BARE_NICK = r"[^\s<>:,;*=!-][^\s<>:,;]*"
_NICK = rf"(?P<nick>{_BARE_NICK})"
_BRACKETED_MESSAGE = re.compile(
    rf"<{_MODE}(?P<nick>(?!--)[^\s<>](?:[^\s<>]|(?<=\]) )*?)(?::#\S+)? ?>:?(?:\s(?P<text>.*)|$)"
)
# The next two styles are recognized only after a time.
_COLUMN_MESSAGE = re.compile(rf"{_MODE}{_NICK}(?:\t| +\| )(?P<text>.*)")
_COLON_MESSAGE = re.compile(rf"{_MODE}(?P<nick>{_BARE_NICK}(?: [^\s<>:()#]+){{0,2}}): (?P<text>.*)")
_ACTION = re.compile(rf"\*\s+{_MODE}{_NICK}\s?(?P<text>.*)")
# HexChat and mIRC start their own notices with "*", like actions. These follow a nick.
_EVENT_TEXT = re.compile(
    r"[(\[][^\s@]*@\S+[)\]]|has (?:joined|left|quit|kicked|changed)|(?:is|are) now known as"
    r"|was kicked|(?:sets|removes|gives) (?:modes?|ban|quiet|exempt|invite|channel|voice"
    r"|user limit)\b|changes topic to|invites you to|.*\*!\S+@|talking on|for #"
)
# Those that do not follow a nick start with a capitalized word, a channel or "[nick]".
_EVENT_SUBJECT = re.compile(r"[^\W\d_a-z][^\W\d_]*[.,!]*|\[.*\]|#.*|.*\..*")
_EVENT_NICKS = re.compile(
    r"(?:Joins|Parts|Quits): (\S+)|^\W+\s([^\s\[(]\S*) +[\[(][^\s@]*@\S+[\])]"
    r"|(?<!\S)([^\s\[(]\S*) +(?:[\[(]\S+[\])] +)?(?:has joined|entered the room)"
    r"|is now known as (\S+)"
)
_MAX_EVENT_LENGTH = 300


class Line(NamedTuple):
    """One line of a log.

    Attributes:
        speaker: The nick, or None for a join, a notice or any other line that is not chat.
        text: The message, or the whole line if `speaker` is None.
        time: Seconds, or None for a line without a timestamp.
        channel: The channel that the line itself names, or "".
        is_dated: Whether `time` is Unix time. Otherwise it counts from an arbitrary day.
        is_operator: Whether the nick has a channel operator's prefix.
        event_nick: The nick that joins, leaves or is adopted in this line.
    """

    speaker: str | None
    text: str
    time: float | None
    channel: str
    is_dated: bool = False
    is_operator: bool = False
    event_nick: str | None = None


def parse_lines(
    lines: Iterable[str], first_day: int | None = None, date_order: str = "dmy"
) -> Iterator[Line]:
    """Yield one `Line` for each of `lines`.

    Args:
        lines: The lines of one log.
        first_day: The date of the first line in days since 1970, if the log's name has one.
        date_order: The field order of numeric dates that do not start with a four-digit year.
    """
    clock = LogClock(first_day, date_order)
    parser = _MessageParser()
    for line in lines:
        line = _FORMATTING_CODE.sub("", line).strip()
        if "\xa0" in line.partition(">")[0]:  # a log that was copied from a web page
            line = line.replace("\xa0", " ")
        prefix = PREFIX.match(line)
        assert prefix  # all its parts are optional
        time, channel = clock.parse_time(prefix), prefix["channel"] or prefix["bare_channel"] or ""
        body = line[prefix.end() :]
        if message := parser.parse_message(prefix[0], body, has_time=time is not None):
            nick, text, mode = message
            yield Line(nick, text, time, channel, clock.is_dated, mode in ("@", "%", "~", "&"))
        else:
            clock.apply_day_marker(body)
            yield Line(None, line, time, channel, clock.is_dated, False, parser.parse_event(body))


class _MessageParser:
    """Separates chat from events, using the styles and nicks of the preceding lines."""

    def __init__(self) -> None:
        self._nicks: set[str] = set()
        self._style_counts = dict.fromkeys([_BRACKETED_MESSAGE, _COLUMN_MESSAGE, _COLON_MESSAGE], 0)
        self._has_translated_events = False

    def parse_message(self, prefix: str, body: str, has_time: bool) -> tuple[str, str, str] | None:
        """Return (nick, text, mode prefix) if `body` is chat. `prefix` is the text before it."""
        for style in self._style_counts if has_time else [_BRACKETED_MESSAGE]:
            if not (match := style.match(body)):
                continue
            # In a log of another style, "Topic: ..." is an event.
            is_usual_style = self._style_counts[style] == max(self._style_counts.values())
            if SERVICE_NAME.fullmatch(match["nick"]) or (
                style is _COLON_MESSAGE and not is_usual_style
            ):
                return None
            self._style_counts[style] += 1
            self._nicks.add(match["nick"])
            return match["nick"], match["text"] or "", match["mode"]
        if (action := _ACTION.match(body)) and self._is_action(prefix, action):
            return action["nick"], f"/me {action['text']}", action["mode"]
        return None

    def parse_event(self, body: str) -> str | None:
        """Return the nick that the event `body` introduces, if any."""
        if body.startswith("**** ") and "LOGGING" not in body:
            self._has_translated_events = True
        match = _EVENT_NICKS.search(body[:_MAX_EVENT_LENGTH])
        nick = match[match.lastindex or 0] if match else None
        if not nick or SERVICE_NAME.fullmatch(nick):
            return None
        self._nicks.add(nick)
        return nick

    def _is_action(self, prefix: str, action: re.Match[str]) -> bool:
        nick = action["nick"]
        if _EVENT_TEXT.match(action["text"][:_MAX_EVENT_LENGTH]) or SERVICE_NAME.fullmatch(nick):
            return False
        if prefix.endswith(("  ", "\t ")):  # irssi and WeeChat indent actions, and only actions
            return True
        # Translated events cannot be told from actions, and can contain a channel's key.
        if self._has_translated_events or action["text"].startswith(":"):
            return False
        return nick in self._nicks or not _EVENT_SUBJECT.fullmatch(nick)
