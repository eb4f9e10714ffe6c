"""Conversion of a chat message into the values that the link features are computed from."""

import re
from collections.abc import Sequence
from math import isfinite, log1p
from typing import NamedTuple

from hf_mpc.data.reply_links.mentions import ADDRESSED, SpeakerAliases, remove_mentions
from hf_mpc.utils.stopwords import STOPWORDS
from hf_mpc.utils.words import truncate_middle

FIRST_WORD_MARKER = "^"  # the cue "^ok" means that the first word is "ok"
_STEM_LENGTH = 5
# Chinese and Japanese have no spaces, so two characters count as a word.
_WORD_PATTERN = re.compile(r"[\u3040-\u9fff]{1,2}|[^\W_\u3040-\u9fff]+")
_TRAIT_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"[?？؟]",
        r"://",
        r"\w/\w|`| --?\w",  # a path, code or a command-line option
        r"[:;=]-?[()DPp/]|[\U0001f300-\U0001faff]",  # an emoticon or emoji
        r"\d",
        r"[|>]",
        r"\"",
        r"[.?!] \w",  # a second sentence
    )
]
_PREFIXES = ("!", "/me", "*", "(", ".")
_SUFFIXES: tuple[str | tuple[str, ...], ...] = ("?", "??", ".", "..", "!", "*", (":", ","))
_UNKNOWN_ADDRESSEE_PATTERN = re.compile(r"@\w|\S+:\s")


class ParsedMessage(NamedTuple):
    """One message of a channel.

    Attributes:
        speaker: The author.
        minute: Time in whole minutes, the resolution of the training logs, or None if unknown.
        mentions: Mention level by mentioned speaker.
        stems: Prefixes of the content words.
        text_hash: Hash of the words, equal for a repeated message.
        traits: Numeric features of the text.
        cue_indices: Indices of the message's cues in the model's cue list.
    """

    speaker: str
    minute: float | None
    mentions: dict[str, int]
    stems: frozenset[str]
    text_hash: int
    traits: tuple[float, ...]
    cue_indices: list[int]


class MessageParser:
    """Parses the messages of one channel, in time order. `cues` is the model's cue list."""

    def __init__(self, cues: Sequence[str]) -> None:
        self._cue_indices = {cue: index for index, cue in enumerate(cues)}
        self._aliases = SpeakerAliases()

    def parse_message(self, speaker: str, text: str, time: float | None) -> ParsedMessage:
        """Return the parsed form of `text`, which `speaker` wrote at `time` seconds."""
        text = truncate_middle(text)
        mentions = self._aliases.find_mentions(text, speaker)
        self._aliases.add_speaker(speaker)
        levels: dict[str, int] = {}
        for mention in mentions:
            levels[mention.speaker] = max(mention.level, levels.get(mention.speaker, 0))
        body = remove_mentions(text, mentions)
        words = split_link_words(body)
        stems = frozenset(word[:_STEM_LENGTH] for word in words if word not in STOPWORDS)
        traits = (
            log1p(len(words)) / 2,
            log1p(len(stems)) / 2,
            len(words) == 0,
            len(words) == 1,
            len(words) <= 3,
            bool(levels),
            len(levels) > 1,
            ADDRESSED in levels.values(),
            bool(mentions) and mentions[0].start == 0,
            bool(_UNKNOWN_ADDRESSEE_PATTERN.match(body)),
            body[:1].isupper(),
            *map(body.startswith, _PREFIXES),
            *map(body.endswith, _SUFFIXES),
            *[bool(pattern.search(body)) for pattern in _TRAIT_PATTERNS],
        )
        cue_indices = [
            self._cue_indices[cue] for cue in list_cues(words) if cue in self._cue_indices
        ]
        minute = time // 60 if time is not None and isfinite(time) else None
        return ParsedMessage(
            speaker, minute, levels, stems, hash(tuple(words)), traits, cue_indices
        )


def split_link_words(text: str) -> list[str]:
    """Return the lower-case words of `text`. Apostrophes are removed, so "don't" equals "dont"."""
    return _WORD_PATTERN.findall(text.lower().replace("'", "").replace("’", ""))


def list_cues(words: list[str]) -> list[str]:
    """Return the possible cues of a message: its `words`, and its first word with a marker."""
    return [*words, FIRST_WORD_MARKER + words[0]] if words else []
