"""Parse text copied from a chat window, where a line with a name and a time precedes a message."""

import re
from collections.abc import Sequence

from hf_mpc.ui.pasting.base import CLOCK, PastedThread, is_plausible_name

_DATE = r"\d{1,4}[./-]\d\d?[./-]\d{1,4}"
_TIME = rf"(?:(?:[^\s:]{{1,12}}\s){{0,5}}{CLOCK}|{_DATE}|\w{{1,3}} \w{{3,7}} ago|[Jj]ust now)"
_NAME = r"(?P<name>\S[^:]{0,59}?)(?:\s{1,2}:[\w+-]{1,40}:)?(?:\s{1,2}(?:APP|BOT|OP))?"
# The first header of a paste selects one style, so that message text rarely matches.
_HEADER_STYLES = [
    re.compile(pattern)
    for pattern in (
        rf"{_NAME}\s[—–]\s{_TIME}",  # Discord
        rf"{_NAME},?\s{{1,2}}\[{_TIME}\]",  # Telegram, Slack
        rf"{_NAME}(?:\s{{2,4}}|\t){_TIME}",  # Slack
        rf"\[{_TIME}\]\s{_NAME}",  # Teams
        rf"{_NAME}\s{CLOCK}",  # Slack, after spaces were collapsed
    )
]
_TIME_LINE = re.compile(rf"\[?{_TIME}\]?")
_CLOCK_LINE = re.compile(rf"\[?{CLOCK}\]?")
_DAY_OR_DIGIT = re.compile(r"\[?(?:\d|\w+day\b|[A-Z][a-z]{2} \d|Just now)")
_BADGE_LINE = re.compile(r"APP|BOT|OP|:[\w+-]+:")
_INTERFACE_LINE = re.compile(r"\d+ repl(?:y|ies)|Last reply .*|View thread")
_MAX_HEADER_LENGTH = 150


def parse_copied_chat(lines: Sequence[str]) -> PastedThread | None:
    """Return the messages in `lines`, or None if they do not start with a header."""
    lines = _join_split_headers(lines)
    style = next((style for style in _HEADER_STYLES if _parse_header(style, lines[0])), None)
    if style is None or len(lines) < 2:
        return None
    blocks: list[tuple[str, list[str]]] = []
    for line in lines:
        if speaker := _parse_header(style, line):
            blocks.append((speaker, []))
        elif _CLOCK_LINE.fullmatch(line.strip()) and any(blocks[-1][1]):
            blocks.append((blocks[-1][0], []))  # Slack omits the name of a speaker who continues
        elif not _INTERFACE_LINE.fullmatch(line.strip()):
            blocks[-1][1].append(line.rstrip().removesuffix("(edited)").rstrip())
    texts = [(speaker, "\n".join(text_lines).strip()) for speaker, text_lines in blocks]
    thread = PastedThread([{"speaker": speaker, "text": text} for speaker, text in texts if text])
    if empty_count := len(texts) - len(thread.messages):
        thread.notes.append(f"Left out messages without text: {empty_count}.")
    return thread if thread.messages else None


def _parse_header(style: re.Pattern[str], line: str) -> str | None:
    match = len(line) <= _MAX_HEADER_LENGTH and style.fullmatch(line.strip())
    if not match:
        return None
    # In the last two styles, a sentence or a line of an IRC log resembles a header.
    name = match["name"].strip()
    is_sentence = style in _HEADER_STYLES[-2:] and not is_plausible_name(name)
    return None if is_sentence or name.startswith(("<", "*", "-")) else name


def _join_split_headers(lines: Sequence[str]) -> list[str]:
    """Return `lines` from the first non-blank one, with each header on one line.

    Browsers put the name, a badge, Discord's dash and the time on separate lines.
    """
    joined: list[str] = []
    has_unindented_times = False
    for line in lines:
        text = line.strip()
        if not joined:
            joined += [line] if text else []
            continue
        is_time = len(text) <= _MAX_HEADER_LENGTH and _TIME_LINE.fullmatch(text)
        starts_with_dash = text[:2].strip() in ("—", "–") and (is_time or len(text) == 1)
        if starts_with_dash or (is_time and line[0].isspace()):
            while len(joined) > 1 and _BADGE_LINE.fullmatch(joined[-1].strip()):
                joined.pop()
        previous = joined[-1].strip()
        if starts_with_dash or (is_time and previous.endswith((" —", " –"))):
            joined[-1] = f"{previous} {text}"
        elif is_time and len(previous) <= _MAX_HEADER_LENGTH and ":" not in previous:
            has_unindented_times |= len(joined) == 1 and not line[0].isspace()
            # A bare clock after a line of text starts the same speaker's next message.
            follows_name = len(joined) == 1 or not joined[-2].strip() or text[-1] in "Mm"
            is_header = follows_name and is_plausible_name(previous) and _DAY_OR_DIGIT.match(text)
            if line[0].isspace() or (has_unindented_times and is_header):
                joined[-1] = f"{previous}  {text.strip('[]')}"
            else:
                joined.append(line)
        else:
            joined.append(line)
    return joined
