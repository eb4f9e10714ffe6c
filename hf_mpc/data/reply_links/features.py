"""Candidate parents and their features, computed for a window of messages at once.

A *query* is a message whose parent is predicted, and a *candidate* is a possible parent. In array
shapes, M is the number of messages plus one and C the number of candidates per query. Index 0 is a
padding message that stands for "none". A query's first candidate is the query itself, which means
that it starts a conversation.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import chain

import numpy as np

from hf_mpc.data.reply_links.mentions import ADDRESSED
from hf_mpc.data.reply_links.messages import ParsedMessage

MAX_DISTANCE = 100  # messages between a query and a candidate
LOOKAHEAD_COUNT = 32  # later messages that a query's features depend on
CANDIDATE_COUNT = 18
_MAX_GAP_MINUTES = 3 * 24 * 60
_RECENT_COUNT = 20  # messages over which the channel's activity is measured


class MessageWindow:
    """Consecutive messages of a channel, with their pairwise relations and features.

    Attributes:
        indices: (M, 1) message indices.
        is_earlier: (M, M) whether message j is one of the `MAX_DISTANCE` before message i.
        same_speaker: (M, M) whether two messages have the same author.
        mentions: (M, M) whether message i mentions the author of message j.
        similarity: (M, M) cosine similarity of the content words.
        previous_own, next_own: (M, 1) the author's previous and next message.
        candidates: (M, C) message indices, padded with 0.
        message_features: (M, features) inputs of the message encoder.
        pair_features: (M, C, features) features of each query and candidate.
    """

    def __init__(self, messages: Sequence[ParsedMessage], cue_count: int) -> None:
        """Compute the features of `messages` for a model with `cue_count` cues."""
        positions = np.arange(len(messages) + 1, dtype=np.int16)
        self.indices = positions[:, None].astype(np.intp)
        self._distances = positions[:, None] - positions
        self.is_earlier = (self._distances > 0) & (self._distances <= MAX_DISTANCE)
        self.is_earlier[:, 0] = False
        self._set_speaker_relations(messages)
        self._set_word_relations(messages)
        self._set_times(messages)
        self._set_landmarks()
        self.candidates = self._select_candidates()
        self.message_features = self._compute_message_features(messages, cue_count)
        self.pair_features = self._compute_pair_features()

    def _set_speaker_relations(self, messages: Sequence[ParsedMessage]) -> None:
        speaker_ids: dict[str, int] = {}
        for message in messages:
            speaker_ids.setdefault(message.speaker, len(speaker_ids) + 1)
        speakers = np.array([0, *(speaker_ids[message.speaker] for message in messages)])
        levels = np.zeros((len(speakers), len(speaker_ids) + 1), np.int8)
        for index, message in enumerate(messages, 1):
            for speaker, level in message.mentions.items():
                if speaker in speaker_ids:
                    levels[index, speaker_ids[speaker]] = level
        self.same_speaker = speakers[:, None] == speakers
        self.same_speaker[0, 0] = False
        self.mentions = (levels > 0).take(speakers, axis=1)
        self._addresses = (levels == ADDRESSED).take(speakers, axis=1)
        self._mentioned_by = np.ascontiguousarray(self.mentions.T)
        self._has_mention = np.array([False, *(bool(message.mentions) for message in messages)])
        self._main_target = levels.argmax(axis=1)

    def _set_word_relations(self, messages: Sequence[ParsedMessage]) -> None:
        # A stem is weighted by its frequency in the window, so no vocabulary is needed.
        counts = Counter(chain.from_iterable(message.stems for message in messages))
        shared_stems = sorted(stem for stem, count in counts.items() if count > 1)
        columns = {stem: column for column, stem in enumerate(shared_stems)}
        vectors = np.zeros((len(messages) + 1, len(columns)), np.float32)
        for index, message in enumerate(messages, 1):
            vectors[index, [columns[stem] for stem in message.stems if stem in columns]] = 1
        vectors *= (vectors.sum(axis=0) - 1) ** -0.25
        self._overlap = vectors @ vectors.T
        np.fill_diagonal(self._overlap, 0)
        norms = np.sqrt([1, *(len(message.stems) + 1 for message in messages)], dtype=np.float32)
        self.similarity = self._overlap / norms / norms[:, None]
        self._text_hashes = np.array([0, *(message.text_hash for message in messages)])

    def _set_times(self, messages: Sequence[ParsedMessage]) -> None:
        self._minutes = np.array([None, *(message.minute for message in messages)], np.float64)

    def _set_landmarks(self) -> None:
        """Find the messages around each message that indicate whom its author is talking to."""
        own_with_mention = self.same_speaker & self._has_mention
        relations = (self.same_speaker, own_with_mention, self._mentioned_by)
        self._landmarks = []
        for relation in relations:
            self._landmarks += [self._find_previous(relation), self._find_next(relation)]
        self.previous_own, self.next_own = self._landmarks[:2]
        self._landmarks += [np.maximum(self.indices - 1, 0), np.roll(self.indices, -1)]

    def _find_previous(self, relation: np.ndarray) -> np.ndarray:
        positions = np.arange(len(relation), dtype=np.int16)
        return ((relation & self.is_earlier) * positions).max(axis=1, keepdims=True).astype(np.intp)

    def _find_next(self, relation: np.ndarray) -> np.ndarray:
        is_near = (self._distances < 0) & (self._distances >= -LOOKAHEAD_COUNT)
        return (relation & is_near).argmax(axis=1, keepdims=True)

    def _compute_log_gaps(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the scaled log of the minutes between messages, or 0 where a time is missing."""
        gaps = np.abs(self._minutes[first] - self._minutes[second])
        return np.log1p(np.fmin(np.fmax(gaps, 0), _MAX_GAP_MINUTES)) / 3

    def _select_candidates(self) -> np.ndarray:
        """Rank the earlier messages by a heuristic priority, and keep the best for the networks."""
        previous_own_mention, previous_caller = self._landmarks[2], self._landmarks[4]
        is_partner = (
            self.mentions[previous_own_mention[:, 0]] | self.same_speaker[previous_caller[:, 0]]
        )
        priority = -np.log(np.maximum(self._distances, 1), dtype=np.float32)
        for weight, relation in (
            (3.0, self.mentions),
            (1.8, self.same_speaker),
            (1.2, self._mentioned_by),
            (0.7, is_partner),
            (0.7, np.minimum(self._overlap, 2)),
        ):
            priority += np.float32(weight) * relation
        priority[~self.is_earlier] = -np.inf
        np.fill_diagonal(priority, np.inf)
        # Only the band of `MAX_DISTANCE` columns before the diagonal needs sorting.
        band = np.maximum(self.indices - np.arange(MAX_DISTANCE + 1), 0)
        order = np.argsort(-priority[self.indices, band], axis=1, kind="stable")
        return np.take_along_axis(band, order[:, :CANDIDATE_COUNT], axis=1)

    def _compute_message_features(
        self, messages: Sequence[ParsedMessage], cue_count: int
    ) -> np.ndarray:
        recent = np.maximum(self.indices - np.arange(_RECENT_COUNT), 0)  # (M, recent)
        recent_counts = np.maximum((recent > 0).sum(axis=1, keepdims=True), 1)
        is_new_speaker = (self.previous_own[recent, 0] < np.maximum(recent[:, -1:], 1)) & (
            recent > 0
        )
        step_gaps = self._compute_log_gaps(self.indices, self._landmarks[6])[:, 0]
        own_history = self.same_speaker & self.is_earlier
        own_counts = own_history.sum(axis=1, keepdims=True)
        columns = [
            np.isnan(self._minutes[:, None]),
            recent_counts / _RECENT_COUNT,
            np.log1p(is_new_speaker.sum(axis=1, keepdims=True)) / 2,
            self._has_mention[recent].sum(axis=1, keepdims=True) / recent_counts,
            step_gaps[recent].sum(axis=1, keepdims=True) / recent_counts,
            np.log1p(own_counts) / 2,
            (own_history & self._has_mention).sum(axis=1, keepdims=True) / (own_counts + 1),
            np.log1p((self._mentioned_by & self.is_earlier).sum(axis=1, keepdims=True)) / 2,
            self.mentions[self.indices, self._find_previous(self.mentions)],
        ]
        for landmark in self._landmarks:
            exists = landmark > 0
            columns += [
                exists,
                exists * np.log1p(np.abs(self.indices - landmark)) / 3,
                self._compute_log_gaps(self.indices, landmark),
                self.similarity[self.indices, landmark] * 3,
            ]
        traits = np.array([messages[0].traits, *(message.traits for message in messages)])
        cues = np.zeros((len(traits), cue_count), np.float32)
        for index, message in enumerate(messages, 1):
            cues[index, message.cue_indices] = 1
        return np.concatenate([*columns, traits, cues], axis=1, dtype=np.float32)

    def _compute_pair_features(self) -> np.ndarray:
        query, candidate = self.indices, self.candidates
        distances = query - candidate
        log_gaps = self._compute_log_gaps(query, candidate)
        same_speaker = gather_pairs(self.same_speaker, query, candidate)
        mentions_query_author = gather_pairs(self.mentions, candidate, query)
        similarity = gather_pairs(self.similarity, query, candidate)
        own_history = (self.same_speaker & self.is_earlier).astype(np.float32)
        # (M, M): overlap of message j with the earlier messages of the author of message i.
        history_overlap = own_history @ self._overlap
        history_mentions = own_history @ self.mentions.astype(np.float32)
        features = [
            *(distances == distance for distance in range(4)),
            np.log1p(distances) / 2,
            log_gaps,
            log_gaps == 0,
            same_speaker,
            gather_pairs(self.mentions, query, candidate),
            gather_pairs(self._addresses, query, candidate),
            mentions_query_author,
            gather_pairs(self._addresses, candidate, query),
            (self._main_target[query] == self._main_target[candidate])
            & (self._main_target[query] > 0),
            (self._text_hashes[query] == self._text_hashes[candidate]) & (distances > 0),
            np.log1p(gather_pairs(self._overlap, query, candidate)),
            similarity * 3,
            (similarity == similarity.max(axis=1, keepdims=True)) & (similarity > 0),
            np.log1p(gather_pairs(history_overlap, query, candidate)) / 2,
            np.log1p(gather_pairs(history_overlap, candidate, query)) / 2,
            np.log1p(gather_pairs(history_mentions, query, candidate)),
            np.log1p(gather_pairs(history_mentions, candidate, query)),
        ]
        for relation in (self.same_speaker, self._mentioned_by):
            # Related messages between the candidate and the query, from the side of each.
            totals = relation.cumsum(axis=1, dtype=np.int16)
            for side in (query, candidate):
                counts = np.maximum(
                    gather_pairs(totals, side, query - 1) - gather_pairs(totals, side, candidate), 0
                )
                counts = counts * (distances > 0)
                features += [counts == 0, np.log1p(counts) / 2]
        # (M, C, C): whether the second candidate lies between the first and the query.
        first, second = candidate[:, :, None], candidate[:, None, 1:]
        is_between = second > first
        by_same_author = is_between & gather_pairs(self.same_speaker, first, second)
        for is_rival in (
            by_same_author & mentions_query_author[:, None, 1:],
            by_same_author & ~self._has_mention[second],
            is_between & same_speaker[:, None, 1:] & gather_pairs(self.mentions, second, first),
        ):
            features.append(np.log1p(is_rival.sum(axis=2)))
        for landmark in self._landmarks:
            for source, target in ((landmark, candidate), (landmark[candidate, 0], query)):
                features += [
                    source == target,
                    gather_pairs(self.same_speaker, source, target),
                    gather_pairs(self.mentions, source, target),
                ]
            features.append(gather_pairs(self.similarity, landmark, candidate) * 3)
        return np.moveaxis(np.array(features, np.float32), 0, 2)


def gather_pairs(matrix: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return `matrix[rows, columns]` by flat indices, which is several times faster."""
    return matrix.take(rows * matrix.shape[1] + columns)
