"""The annotators that a model applies to raw messages before it generates a reply."""

import copy
import random
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from hf_mpc.annotators.entities.extractor import EntityExtractor
from hf_mpc.annotators.known_links import KnownLinks
from hf_mpc.annotators.questions.classifier import QuestionSvm, is_question_by_rules
from hf_mpc.annotators.responding.predictor import ResponsePredictor
from hf_mpc.annotators.topics.model import TopicModel
from hf_mpc.annotators.turn_taking.ranker import (
    compute_addressee_probabilities,
    compute_speaker_probabilities,
    select_candidate,
)
from hf_mpc.errors import MpcError
from hf_mpc.schema import Message
from hf_mpc.utils.formats import FORMAT_VERSION

MAX_ENTITIES = 10


class Annotators:
    """The question, topic, entity and turn-taking annotators.

    Args:
        parts: The fitted components by name: "questions", "topics", "entities" and "turn_taking".
            Rules replace a missing component, except that there are then no topics.
            Training adds "links", the hashes of its data's links, and "responding".
    """

    def __init__(self, parts: Mapping[str, Any] | None = None) -> None:
        self.parts = {name: part for name, part in (parts or {}).items() if part}
        self._topics = TopicModel(self.parts["topics"]) if "topics" in self.parts else None
        self._turn_taking = self.parts.get("turn_taking", {})
        self.links = KnownLinks(self.parts.get("links"))
        self.responding = ResponsePredictor(self.parts.get("responding"))
        svm = self.parts.get("questions")
        detect_question = QuestionSvm(svm).is_question if svm else is_question_by_rules
        extractor = EntityExtractor(self.parts.get("entities"))
        # Cached, because each message occurs in the contexts of several replies.
        self._detect_question = lru_cache(maxsize=256)(detect_question)
        self._extract_phrases = lru_cache(maxsize=256)(extractor.extract_phrases)

    def is_question(self, text: str) -> bool:
        """Return whether `text` is a question, with or without a question mark."""
        return self._detect_question(text)

    def extract_entities(self, texts: Sequence[str]) -> list[str]:
        """Return the distinct entities of `texts` in order: at most `MAX_ENTITIES`, the latest."""
        entities = [self._extract_phrases(text) for text in texts]
        latest_first = dict.fromkeys(phrase for phrases in reversed(entities) for phrase in phrases)
        selected = set(list(latest_first)[:MAX_ENTITIES])
        return list(dict.fromkeys(p for phrases in entities for p in phrases if p in selected))

    def get_topic_words(self, texts: Sequence[str]) -> list[str]:
        """Return the ten top words of the dominant topic of `texts`, or [] if there is none."""
        return self._topics.get_dominant_words(texts) if self._topics else []

    def get_speaker_probabilities(self, messages: Sequence[Message]) -> dict[str | None, float]:
        """Return the probability that each candidate writes the message after `messages`.

        The candidates are the thread's recent speakers and None, which stands for a newcomer.
        The probabilities sum to 1; a speaker who is not a key has probability 0.
        """
        return compute_speaker_probabilities(messages, self._turn_taking.get("speaker"))

    def get_addressee_probabilities(
        self, messages: Sequence[Message], speaker: str
    ) -> dict[int, float]:
        """Return the probability that `speaker` replies to each candidate index of `messages`.

        The probabilities sum to 1; an index that is not a key has probability 0.
        """
        return compute_addressee_probabilities(
            messages, speaker, self._turn_taking.get("addressee")
        )

    def get_speaker_candidates(self, messages: Sequence[Message]) -> dict[str | None, float]:
        """Return the unnormalized weights from which `predict_speaker` selects after `messages`.

        None, a newcomer, is a key only when no one but the last speaker is a candidate.
        """
        probabilities = self.get_speaker_probabilities(messages)
        if probabilities.keys() - {None, messages[-1]["speaker"]}:
            del probabilities[None]
        return probabilities

    def predict_speaker(
        self, messages: Sequence[Message], rng: random.Random | None = None
    ) -> str | None:
        """Return the most probable of `get_speaker_candidates`, or a sample if `rng` is given."""
        candidates = self.get_speaker_candidates(messages)
        return None if candidates.keys() == {None} else select_candidate(candidates, rng)

    def predict_addressee(
        self, messages: Sequence[Message], speaker: str, rng: random.Random | None = None
    ) -> int:
        """Return the index that `speaker` most probably replies to, or a sample given `rng`."""
        return select_candidate(self.get_addressee_probabilities(messages, speaker), rng)

    def to_dict(self) -> dict[str, Any]:
        """Return the content of annotators.json as JSON-serializable values."""
        return {"format_version": FORMAT_VERSION, **copy.deepcopy(self.parts)}

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Annotators":
        """Return the annotators in `saved`, a result of `to_dict` in this or an earlier format."""
        parts = dict(saved)
        version = parts.pop("format_version", None)
        if type(version) is not int or version < 1:
            raise MpcError(
                f"annotators.json: field `format_version` is {version!r}; "
                "expected a positive integer"
            )
        if version > FORMAT_VERSION:
            raise MpcError(
                f"annotators.json has format version {version}, and this code reads versions up "
                f"to {FORMAT_VERSION}; upgrade hf_mpc"
            )
        return cls(parts)

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        """Omit the caches from copies, including those sent to data loader workers."""
        return type(self), (self.parts,)
