"""Feature vectors of the candidates for the next speaker and for the addressee.

Saved rankers depend on the order and the definition of every feature.
"""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from math import log1p
from typing import NamedTuple

from hf_mpc.annotators.questions.classifier import is_question_by_rules
from hf_mpc.schema import Message
from hf_mpc.utils.resources import read_resource
from hf_mpc.utils.stopwords import is_content_word
from hf_mpc.utils.words import NAME_TOKEN, parse_word_lists, split_words, truncate_middle

_HISTORY_LENGTH = 48  # the latest messages that are used, in addition to the first
_RECENT_CANDIDATE_COUNT = 12
_NAME_CANDIDATE_PATTERN = re.compile(r"[\w-]+")
_TURN_CUE_LISTS = parse_word_lists(read_resource("annotators/lists/turn_taking_cues.txt"))
_CUE_WORDS, _SUBJECT_WORDS, _FIRST_WORDS = (
    [words for name, words in _TURN_CUE_LISTS.items() if name.startswith(prefix)]
    for prefix in ("cue_", "subject_", "first_")
)


class _TextFeatures(NamedTuple):
    general: tuple[float, ...]  # inputs of both rankers; the first is "is a question"
    lexical: tuple[float, ...]  # further inputs for an addressee candidate
    possible_names: frozenset[str]
    content_words: frozenset[str]
    length: int
    has_question_mark: bool
    is_command: bool
    starts_with_name: bool


@lru_cache(maxsize=4096)
def _compute_text_features(text: str) -> _TextFeatures:
    words = split_words(text)
    is_command, starts_with_name = words[:1] == ("!",), words[:1] == (NAME_TOKEN,)
    stripped = text.rstrip()
    general = (
        is_question_by_rules(text),
        log1p(len(words)) / 3,
        len(words) <= 3,
        is_command,
        starts_with_name,
        *map(stripped.endswith, ("?", ".", "..", ":", "*")),
        stripped.endswith((")", "D", "P")),  # an emoticon
        *(not cues.isdisjoint(words) for cues in _CUE_WORDS),
    )
    first_word = next((word for word in words if word not in (NAME_TOKEN, ":", ",")), "")
    lexical = (
        *(not cues.isdisjoint(words) for cues in _SUBJECT_WORDS),
        *(first_word in cues for cues in _FIRST_WORDS),
    )
    return _TextFeatures(
        general,
        lexical,
        frozenset(_NAME_CANDIDATE_PATTERN.findall(truncate_middle(text).lower())),
        frozenset(filter(is_content_word, words)),
        len(text),
        "?" in words,
        is_command,
        starts_with_name,
    )


class ThreadState:
    """The statistics of the thread `messages` that predict its next turn."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._messages = messages
        self._last = len(messages) - 1
        self._indices = sorted({0, *range(max(0, len(messages) - _HISTORY_LENGTH), len(messages))})
        self._texts = {i: _compute_text_features(messages[i]["text"]) for i in self._indices}
        self._authors = {i: messages[i]["speaker"] for i in self._indices}
        self._recipients: dict[int, str | None] = {}  # the author of each message's parent
        self._repliers: dict[int, list[str]] = {i: [] for i in self._indices}
        self._last_sent: dict[str, int] = {}  # each speaker's latest message
        self._last_received: dict[str | None, int] = {}  # the latest reply to them by another
        for i in self._indices:
            speaker, parent = self._authors[i], messages[i]["reply_to"]
            self._recipients[i] = None if parent is None else messages[parent]["speaker"]
            if parent in self._repliers:
                self._repliers[parent].append(speaker)
            self._last_sent[speaker] = i
            if self._recipients[i] != speaker:
                self._last_received[self._recipients[i]] = i
        self._turn_counts = Counter(self._authors.values())
        self._reply_counts = Counter((self._authors[i], self._recipients[i]) for i in self._indices)

    def compute_speaker_features(self) -> dict[str | None, list[float]]:
        """Return the features of the recent speakers, the first speaker and None (a newcomer)."""
        first_speaker, last_speaker = self._authors[0], self._authors[self._last]
        by_recency = sorted(self._last_sent, key=lambda name: -self._last_sent[name])
        candidates = dict.fromkeys([*by_recency[:_RECENT_CANDIDATE_COUNT], first_speaker])
        thread_features = self._compute_thread_features()
        features: dict[str | None, list[float]] = {}
        for rank, name in enumerate(candidates):
            features[name] = [
                *(rank == n for n in range(3)),
                self._turn_counts[name] / len(self._indices),
                log1p(self._reply_counts[name, last_speaker]),
                log1p(self._reply_counts[last_speaker, name]),
                self._reply_counts[name, name] / self._turn_counts[name],
                *self._compute_participation_features(name),
                *self._texts[self._last_sent[name]].general,
                *thread_features,
            ]
        padding = [0.0] * (len(features[first_speaker]) - len(thread_features))
        features[None] = padding + thread_features
        return features

    def compute_addressee_features(self, speaker: str) -> dict[int, list[float]]:
        """Return a feature vector for each index of a message that `speaker` may reply to."""
        sent, received = self._last_sent.get(speaker, -1), self._last_received.get(speaker, -1)
        partner, sent_text = self._recipients.get(sent), self._get_text_features(sent)
        sent_parent = self._messages[sent]["reply_to"] if sent >= 0 else None
        common_features = [
            *self._compute_participation_features(speaker),
            *self._compute_reply_rates(speaker),
            *sent_text.general,
            *self._compute_thread_features(),
        ]
        candidates = sorted({0, sent, received, *self._indices[-_RECENT_CANDIDATE_COUNT:]} - {-1})
        features = self._compare_candidates(candidates, speaker)
        for i in candidates:
            author, recipient, text = self._authors[i], self._recipients[i], self._texts[i]
            distance = self._last - i
            features[i] += [
                distance == 0,
                distance == 1,
                distance == 2,
                log1p(distance),
                i == 0,
                i == sent,
                i > sent,
                i == sent + 1,
                i == received,
                i == sent_parent,
                i == self._last_sent[author],
                i == self._last_received.get(recipient),
                author == speaker,
                author == partner,
                author == self._authors[0],
                author == self._authors[self._last],
                author == self._authors.get(i - 1),
                author == self._authors.get(i + 1),
                recipient == speaker,
                recipient == author,
                recipient == self._authors[0],
                self._messages[i]["reply_to"] == sent,
                speaker.lower() in text.possible_names,
                author.lower() in sent_text.possible_names,
                log1p(len(self._repliers[i])),
                speaker in self._repliers[i],
                author in self._repliers[i],
                log1p(self._reply_counts[speaker, author]),
                log1p(self._reply_counts[author, speaker]),
                log1p(self._turn_counts[author]),
                0 if i == sent else log1p(len(text.content_words & sent_text.content_words)),
                *self._compute_context_features(i, speaker),
                *text.general,
                *text.lexical,
                *self._get_text_features(i + 1).general,
                *common_features,
            ]
        return features

    def _get_text_features(self, index: int) -> _TextFeatures:
        """Return the features of message `index`, or of an empty text outside the history."""
        return self._texts.get(index) or _compute_text_features("")

    def _compare_candidates(self, candidates: list[int], speaker: str) -> dict[int, list[float]]:
        """Return features that rank each candidate among those since `speaker` last wrote."""
        sent, last, texts = self._last_sent.get(speaker, -1), self._last, self._texts
        speaker_words = frozenset().union(
            *(texts[i].content_words for i in self._indices if self._authors[i] == speaker)
        )
        other_names = {name.lower() for name in self._last_sent if name != speaker}
        unread = [i for i in candidates if i > sent]
        addressed = [
            i
            for i in unread
            if self._recipients[i] == speaker or speaker.lower() in texts[i].possible_names
        ]
        questions = [i for i in unread if texts[i].general[0]]
        longest = max(unread, key=lambda i: texts[i].length, default=-1)
        common_features = [
            log1p(len(addressed)),
            log1p(len(questions)),
            len({self._authors[i] for i in unread}) > 1,
        ]
        features: dict[int, list[float]] = {}
        for i in candidates:
            author, text = self._authors[i], texts[i]
            by_same_author = [j for j in candidates if self._authors[j] == author]
            overlap = len(text.content_words & speaker_words)
            features[i] = [
                i == longest,
                i in questions[:1],
                i in questions[-1:],
                i in addressed[:1],
                i in addressed[-1:],
                log1p(len([j for j in addressed if j > i])),
                log1p(len([j for j in by_same_author if j > i])),
                log1p(len([j for j in by_same_author if sent < j < i])),
                0 if author == speaker else log1p(overlap),
                (len(text.content_words) - overlap) / (len(text.content_words) + 1),
                0 if i == last else log1p(len(text.content_words & texts[last].content_words)),
                (log1p(text.length) - log1p(texts[last].length)) / 4,
                not other_names.isdisjoint(text.possible_names),
                self._recipients[last] == author,
                self._recipients.get(i + 1) == speaker,
                not {author, speaker}.issuperset(self._repliers[i]),
                *common_features,
            ]
        return features

    def _compute_context_features(self, index: int, speaker: str) -> list[float]:
        text, parent = self._texts[index], self._messages[index]["reply_to"]
        previous = self._get_text_features(index - 1)
        later = [self._texts[i] for i in self._indices[-_RECENT_CANDIDATE_COUNT:] if i > index]
        return [
            parent == index - 1,
            log1p(index - (parent or 0)),
            self._messages[-1]["reply_to"] == index,
            previous.is_command,
            previous.has_question_mark,
            bool(later) and later[0].has_question_mark,
            any(other.has_question_mark for other in later),
            any(other.length > text.length for other in later),
            any(speaker.lower() in other.possible_names for other in later),
            log1p(len(text.content_words)),
            log1p(len(text.content_words & self._texts[0].content_words)),
        ]

    def _compute_reply_rates(self, speaker: str) -> list[float]:
        """Return smoothed rates of replying to the previous message, to oneself, and by name."""
        indices = [i for i in self._indices if i and self._authors[i] == speaker][-8:]
        counts = (
            0.7 + sum(self._messages[i]["reply_to"] == i - 1 for i in indices),
            0.2 + sum(self._recipients[i] == speaker for i in indices),
            0.5 + sum(self._texts[i].starts_with_name for i in indices),
        )
        return [count / (len(indices) + 1) for count in counts]

    def _compute_participation_features(self, speaker: str) -> list[float]:
        last, sent = self._last, self._last_sent.get(speaker, -1)
        return [
            sent >= 0,
            sent == last,
            log1p(last - sent),
            log1p(self._turn_counts[speaker]),
            speaker == self._authors[0],
            speaker == self._recipients[last],
            speaker == self._recipients.get(sent),
            speaker.lower() in self._texts[last].possible_names,
            self._last_received.get(speaker, -1) > sent,
            bool(self._repliers.get(sent)),
        ]

    def _compute_thread_features(self) -> list[float]:
        last, last_speaker = self._last, self._authors[self._last]
        last_by_other = max(
            (i for i in self._indices if self._authors[i] != last_speaker), default=-1
        )
        return [
            log1p(last) / 2,
            log1p(last - last_by_other),
            log1p(len(self._last_sent) - 1),
            last_speaker == self._authors[0],
            last_speaker == self._recipients[last],
            self._messages[last]["reply_to"] == last - 1,
            *self._texts[last].general,
        ]
