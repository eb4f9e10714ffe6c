"""Inference of the dominant LDA topic of some messages."""

from collections.abc import Iterable
from typing import TypedDict

from hf_mpc.utils.words import split_words


class TopicTable(TypedDict):
    """A saved topic model.

    Attributes:
        words: The top words of each topic.
        stems: For each stem, its word forms and its (topic index, percentage) pairs.
    """

    words: list[list[str]]
    stems: list[tuple[list[str], list[tuple[int, int]]]]


class TopicModel:
    """The topic model in `table`. The table lists each stem's forms, so no stemmer is needed."""

    def __init__(self, table: TopicTable) -> None:
        self._topic_words = table["words"]
        self._word_topics = {form: topics for forms, topics in table["stems"] for form in forms}

    def get_dominant_words(self, texts: Iterable[str]) -> list[str]:
        """Return the top words of the most probable topic of `texts`; none if no word is known."""
        words = (word for text in texts for word in split_words(text))
        distributions = list(filter(None, map(self._word_topics.get, words)))
        prior: dict[int, int] = {}
        for distribution in distributions:
            for topic, percentage in distribution:
                prior[topic] = prior.get(topic, 0) + percentage
        # One EM step, which assigns an ambiguous word to the topic that the other words support.
        posterior = dict.fromkeys(prior, 0.0)
        for distribution in distributions:
            total = 0
            for topic, percentage in distribution:
                total += percentage * prior[topic]
            for topic, percentage in distribution:
                posterior[topic] += percentage * prior[topic] / total
        if not posterior:
            return []
        return list(self._topic_words[max(posterior, key=posterior.__getitem__)])
