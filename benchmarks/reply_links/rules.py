"""The baseline: reply links from rules over mentions and time gaps."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hf_mpc.data.rows import Row
from hf_mpc.privacy.name_evidence import is_ordinary_word

MENTION_SECONDS = 6 * 3600  # the maximum age of a parent whose author is mentioned
EXCHANGE_SECONDS = 10 * 60  # the maximum age of a parent in a busy channel without a mention
QUIET_SECONDS = 30 * 60  # the maximum age of a parent in a quiet channel
QUIET_SPEAKERS = 3  # a channel is quiet if at most this many wrote in `EXCHANGE_SECONDS`
HISTORY_LENGTH = 200
UNTIMED_SECONDS = 20  # the assumed gap between messages without times
NAME_PATTERN = re.compile(r"[\w\[\]\\`^{}|-]+(?:\.\w+)*")


class Candidate(NamedTuple):
    """An earlier message. `recipient` is the other speaker of its exchange."""

    id: str | None
    speaker: str
    time: float
    recipient: str | None


def link_messages(rows: Iterable[Row], *, one_thread: bool = False) -> Iterator[Row]:
    """Yield `rows`, one channel in time order, with `parent` set. `one_thread` ignores times."""
    history: deque[Candidate] = deque(maxlen=HISTORY_LENGTH)  # newest first
    time = 0.0
    for row in rows:
        time = time + UNTIMED_SECONDS if row.time is None else row.time
        parent = None
        if row.text and not row.drop_reason:
            parent = select_parent(row, time, history, one_thread)
            is_continuation = parent and parent.speaker == row.speaker
            recipient = parent and (parent.recipient if is_continuation else parent.speaker)
            history.appendleft(Candidate(row.id, row.speaker, time, recipient))
        yield row._replace(parent=parent and parent.id)


def select_parent(
    row: Row, time: float, history: deque[Candidate], one_thread: bool
) -> Candidate | None:
    """Return the message of `history` that `row`, written at `time`, replies to."""

    def list_recent(seconds: float) -> list[Candidate]:
        return [message for message in history if one_thread or time - message.time <= seconds]

    exchange, mentionable = list_recent(EXCHANGE_SECONDS), list_recent(MENTION_SECONDS)
    if name := find_mentioned_speaker(row.text, {m.speaker for m in mentionable} - {row.speaker}):
        addressed = (m for m in exchange if m.speaker == name and m.recipient == row.speaker)
        return next(addressed, None) or next(m for m in mentionable if m.speaker == name)
    if one_thread or len({m.speaker for m in exchange} | {row.speaker}) <= QUIET_SPEAKERS:
        return next(iter(list_recent(QUIET_SECONDS)), None)
    for message in exchange:
        if row.speaker in (message.speaker, message.recipient):
            return message
    is_question = "?" in row.text or len(row.text.split()) > 12
    return exchange[0] if not is_question and exchange[0].recipient is None else None


def find_mentioned_speaker(text: str, speakers: set[str]) -> str | None:
    """Return the first of `speakers` that `text` mentions."""
    text = text.lower()
    names = {speaker.lower().strip("_"): speaker for speaker in sorted(speakers)}
    for word in NAME_PATTERN.finditer(text):
        is_tagged = text[word.start() - 1 : word.start()] == "@"
        if is_tagged or not word.start():  # such a name may contain spaces
            rest = text[word.start() :]
            if full_names := [name for name in names if " " in name and rest.startswith(name)]:
                return names[max(full_names, key=len)]
        name = word[0].strip("_")
        is_addressed = not word.start() and text[word.end() : word.end() + 1] in (":", ",")
        if name in names and (is_tagged or is_addressed or not is_ordinary_word(name)):
            return names[name]
    return None
