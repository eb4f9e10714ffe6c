"""Detection of the speakers that a chat message mentions by name."""

import re
from collections import OrderedDict
from functools import lru_cache
from typing import NamedTuple

from hf_mpc.utils.stopwords import STOPWORDS

# Mention levels.
MENTIONED = 1  # the name is inside a sentence
ADDRESSED = 2  # the name starts or ends the message, or follows "@"

_MAX_ALIASES = 20_000
_MAX_NAME_WORDS = 3
_MIN_PREFIX_LENGTH, _MAX_PREFIX_LENGTH = 3, 12
_MISSPELLED_PREFIX_LENGTH = 4
_NAME_PATTERN = re.compile(r"(@?)([\w\[\]\\`^{}|-]+(?:\.\w+)*)(\s?[:,;>])?")
_NON_ALPHANUMERIC_PATTERN = re.compile(r"[\W_]+")


class Mention(NamedTuple):
    """A reference to `speaker` at the characters `start:end` of a message."""

    speaker: str
    level: int
    start: int
    end: int


class SpeakerAliases:
    """The names by which a channel's recent speakers can be mentioned, in bounded memory.

    An alias that several speakers share refers to the one who wrote last.
    """

    def __init__(self) -> None:
        self._names: OrderedDict[str, str] = OrderedDict()
        self._prefixes: OrderedDict[str, str] = OrderedDict()

    def add_speaker(self, speaker: str) -> None:
        """Record that `speaker` wrote a message."""
        name, short_names, prefixes = _derive_aliases(speaker)
        for alias in short_names:
            # A short form never replaces another speaker's full name.
            if _normalize_name(self._names.get(alias, "")) != alias:
                _store_alias(self._names, alias, speaker)
        if name:
            _store_alias(self._names, name, speaker)
        for prefix in prefixes:
            _store_alias(self._prefixes, prefix, speaker)

    def find_mentions(self, text: str, author: str) -> list[Mention]:
        """Return the mentions in `text` of speakers other than `author`, in text order."""
        matches = list(_NAME_PATTERN.finditer(text))
        words = [_normalize_name(match[2]) for match in matches]
        mentions: list[Mention] = []
        for index, (match, word) in enumerate(zip(matches, words, strict=True)):
            is_marked = bool(match[1] or (index == 0 and match[3]))
            speaker, last_index = self._names.get(word), index
            if index and not speaker and not is_marked:
                continue
            for end in range(index + 1, min(index + _MAX_NAME_WORDS, len(words))):
                if full_match := self._names.get("".join(words[index : end + 1])):
                    speaker, last_index = full_match, end
            is_ordinary = word in STOPWORDS or len(word) < 2 or word.isdigit()
            if not speaker and not is_ordinary:
                speaker = self._prefixes.get(word)
                if not speaker and is_marked and not word[-1].isdigit():
                    speaker = self._prefixes.get(word[:_MISSPELLED_PREFIX_LENGTH])
            if not speaker or speaker == author or (mentions and mentions[-1].end > match.start()):
                continue
            if is_ordinary and last_index == index and not is_marked:
                continue
            is_addressed = is_marked or index == 0 or last_index == len(words) - 1
            level = ADDRESSED if is_addressed else MENTIONED
            mentions.append(Mention(speaker, level, match.start(), matches[last_index].end()))
        return mentions


def remove_mentions(text: str, mentions: list[Mention]) -> str:
    """Return `text` without the spans of `mentions`, which are in text order."""
    for mention in reversed(mentions):
        text = text[: mention.start] + text[mention.end :]
    return text.strip()


@lru_cache(maxsize=4096)
def _derive_aliases(speaker: str) -> tuple[str, list[str], list[str]]:
    """Return the normalized name of `speaker`, its short forms and its prefixes."""
    name = _normalize_name(speaker)
    first_word = _normalize_name(re.split(r"[\s|@:(]", speaker.lstrip("@"), maxsplit=1)[0])
    short_names = [first_word, name.rstrip("0123456789")]
    lengths = range(_MIN_PREFIX_LENGTH, min(len(name), _MAX_PREFIX_LENGTH) + 1)
    prefixes = [name[:length] for length in lengths]
    return name, [alias for alias in short_names if len(alias) > 1 and alias != name], prefixes


def _normalize_name(name: str) -> str:
    return (name if name.isalnum() else _NON_ALPHANUMERIC_PATTERN.sub("", name)).casefold()


def _store_alias(aliases: OrderedDict[str, str], alias: str, speaker: str) -> None:
    aliases[alias] = speaker
    aliases.move_to_end(alias)
    if len(aliases) > _MAX_ALIASES:
        aliases.popitem(last=False)
