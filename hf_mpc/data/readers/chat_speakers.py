"""Identify the speakers of a chat export: accounts, their aliases, and names relayed by bridges."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from hf_mpc.data.readers.base import ReaderContext
from hf_mpc.data.readers.forum_rows import register_speaker
from hf_mpc.data.rows import Row

UNKNOWN_MENTION = "@someone"

# "<ana> text", "[discord] <ana> text" and "**<ana>** text".
_RELAY_PREFIX = re.compile(
    r"(?:\[[\w.#/-]{1,20}\] ?)?(?:\*\*|`)?<[@+]?(?P<name>[^\s<>/=][^<>=\n]{0,63})>(?:\*\*|`)?:?\s+"
)
# "[ana] text" and "[T] ana: text". Commit and feed bots use the same forms for other things.
_BRACKETED_RELAY_PREFIX = re.compile(
    r"\[(?:(?:\w|(?i:discord|irc|matrix|slack|telegram|xmpp))\] (?=[^\s:]+: ))?"
    r"(?P<name>[^\s\[\]:][^\[\]:\n]{0,63})[\]:]:?\s+"
)
_BRIDGE_NAME = re.compile(r"bridge|relay|discord|matrix|slack|telegram|gitter|xmpp", re.IGNORECASE)
# Bridges insert these into a name so that it does not notify its owner.
_ZERO_WIDTH = re.compile("[\u200b-\u200d\u2060\ufeff]")
_MIN_RELAYED_FRACTION = 0.8
_LOG_LEVEL = re.compile(r"\b(?:TRACE|DEBUG|INFO|NOTICE|WARN|WARNING|ERROR|CRITICAL|FATAL)\b")


class SpeakerRegistry:
    """Maps account ids to unique speaker names, and reports people's names to the redactor."""

    def __init__(self, context: ReaderContext) -> None:
        self._context = context
        self._speakers: dict[str, str] = {}
        self._used_names: set[str] = set()

    def register(
        self,
        account_id: str,
        name: str | None = None,
        aliases: Iterable[str | None] = (),
        *,
        alternative_id: str | None = None,
        is_person: bool = True,
    ) -> str:
        """Return the speaker name of `account_id`, which the first call for it determines.

        Args:
            account_id: The source's identifier of the account.
            name: The preferred name. The id is appended if another account has that name.
            aliases: Other names of the account. Empty values are ignored.
            alternative_id: A second identifier that `get_speaker` accepts.
            is_person: False for a bot or a channel, whose names are not redacted in text.
        """
        name = (name or "").strip()
        if account_id not in self._speakers:
            is_used = name.casefold() in self._used_names
            self._speakers[account_id] = f"{name}#{account_id}" if is_used else name or account_id
            self._used_names.add(self._speakers[account_id].casefold())
        speaker = self._speakers[account_id]
        if alternative_id:
            self._speakers.setdefault(alternative_id, speaker)
        if is_person:
            register_speaker(self._context, speaker, account_id, alternative_id, name, *aliases)
        return speaker

    def get_speaker(self, account_id: str) -> str | None:
        """Return the speaker name of `account_id`, or None if it is not registered."""
        return self._speakers.get(account_id)


class BridgeDetector:
    """Finds accounts that relay other people's messages, and attributes those to their authors.

    An account is a bridge if nearly all its messages start with a name, and either the names vary
    or the account is named like a bridge. A person who pastes a log line does not meet that test.
    """

    def __init__(self, context: ReaderContext) -> None:
        self._context = context
        self._message_counts: Counter[str] = Counter()
        self._relayed_counts: Counter[str] = Counter()
        self._relayed_names: dict[str, set[str]] = defaultdict(set)

    def observe(self, speaker: str, text: str) -> None:
        """Count one message of `speaker`. Observe all messages before calling `unwrap`."""
        self._message_counts[speaker] += 1
        if relayed := _split_relay_prefix(speaker, text):
            self._relayed_counts[speaker] += 1
            self._relayed_names[speaker].add(relayed[0])

    def unwrap(self, row: Row) -> Row:
        """Return `row`, with the relayed author and text if its speaker is a bridge."""
        if not self._is_bridge(row.speaker):
            return row
        relayed = _split_relay_prefix(row.speaker, row.text or "")
        if not relayed:
            return row
        self._context.speakers.add(relayed[0])
        return row._replace(speaker=relayed[0], text=relayed[1], role=None)

    def _is_bridge(self, speaker: str) -> bool:
        return (
            speaker in self._relayed_names
            and self._relayed_counts[speaker]
            >= _MIN_RELAYED_FRACTION * self._message_counts[speaker]
            and (len(self._relayed_names[speaker]) > 1 or bool(_BRIDGE_NAME.search(speaker)))
        )


def unwrap_bridged_rows(rows: list[Row], context: ReaderContext) -> list[Row]:
    """Return the `rows` of one channel, with bridged messages attributed to their authors."""
    bridges = BridgeDetector(context)
    for row in rows:
        if row.text:
            bridges.observe(row.speaker, row.text)
    return list(map(bridges.unwrap, rows))


def is_log_level(name: str) -> bool:
    """Return whether `name` is the severity in a program's log, whose lines resemble chat."""
    return bool(_LOG_LEVEL.search(name))


def _split_relay_prefix(speaker: str, text: str) -> tuple[str, str] | None:
    """Return (author, remaining text) if `text` starts with an author's name."""
    prefix = _RELAY_PREFIX.match(text)
    if not prefix and text.startswith("[") and _BRIDGE_NAME.search(speaker):
        prefix = _BRACKETED_RELAY_PREFIX.match(text)
    return (_ZERO_WIDTH.sub("", prefix["name"]).strip(), text[prefix.end() :]) if prefix else None
