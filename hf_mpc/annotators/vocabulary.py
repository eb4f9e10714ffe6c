"""Select the words of the training text that annotators.json, a published file, may contain.

A word or phrase qualifies if it occurs in at least `MIN_THREAD_COUNT` threads outside identifiers
(see `identifiers.py`), and is not the name of a speaker, an account or a machine.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from typing import Any

from hf_mpc.annotators.identifiers import (
    MASK_TOKEN,
    find_account_names,
    is_identifier,
    mask_identifiers,
)
from hf_mpc.annotators.sampling import Thread
from hf_mpc.schema import Message
from hf_mpc.utils.stopwords import is_content_word
from hf_mpc.utils.words import NAME_TOKEN, split_words

MIN_THREAD_COUNT = 5
LOCAL_SOURCE_NAME = "other local data"  # replaces a directory's name, which can be private
_FILTERED_KEY = "identifiers_removed"
# A word is a name if it is one in at least this fraction of the threads that contain it. A domain
# term such as "ubuntu" is a user or host name too, but in a far smaller fraction.
_MIN_NAME_FRACTION = 0.1
_WORD_PATTERN = re.compile(r"\w+")
_SVM_FEATURE_PREFIX_PATTERN = re.compile(r"^(?:[wscn][01]|r \S+$)")

type Document = list[tuple[str, ...]]  # the words of each message of a thread


def mask_threads(threads: list[Thread]) -> list[list[tuple[Message, str]]]:
    """Return the messages of each thread with their text, in which private tokens are masked.

    A message whose words occurred before is omitted, so that pasted text counts once.
    """
    corpus_names = _find_names(threads)
    seen: set[tuple[str, ...]] = set()
    masked_threads = []
    for thread in threads:
        speaker_words = _list_speaker_words(thread)
        masked_thread = []
        for message in thread:
            if (words := split_words(message["text"])) not in seen:
                seen.add(words)
                text = mask_identifiers(message["text"])
                masked_thread.append((message, _mask_names(text, corpus_names, speaker_words)))
        masked_threads.append(masked_thread)
    return masked_threads


def build_documents(threads: list[Thread]) -> list[Document]:
    """Return the masked words of the distinct messages of each of `threads`."""
    return [[split_words(text) for _, text in thread] for thread in mask_threads(threads)]


def count_frequent_items[Element, Item: Hashable](
    threads: Iterable[Iterable[Element]], extract_items: Callable[[Element], Iterable[Item]]
) -> dict[Item, int]:
    """Return the thread count of each item that occurs in at least `MIN_THREAD_COUNT` threads.

    `extract_items` returns the items of one element of a thread, such as the words of a message.
    """
    counts: Counter[Item] = Counter()
    for thread in threads:
        counts.update({item for element in thread for item in extract_items(element)})
    return {item: count for item, count in counts.items() if count >= MIN_THREAD_COUNT}


def mark_as_filtered(components: Mapping[str, Any]) -> dict[str, Any]:
    """Return `components`, which were fitted on masked text, marked for `remove_identifiers`."""
    return {
        name: {**part, _FILTERED_KEY: True} if part and name in _COMPONENT_FILTERS else part
        for name, part in components.items()
    }


def remove_identifiers(components: Mapping[str, Any]) -> dict[str, Any]:
    """Return `components`, the content of annotators.json, without identifier-shaped entries.

    Only unmarked components change: those that an earlier release fitted on unmasked text.
    """
    filtered = dict(components)
    for name, filter_component in _COMPONENT_FILTERS.items():
        if (component := components.get(name)) and not component.get(_FILTERED_KEY):
            filtered[name] = filter_component(component)
    return mark_as_filtered(filtered)


def _filter_questions(svm: Mapping[str, Any]) -> dict[str, Any]:
    weights = {
        feature: weight
        for feature, weight in svm["weights"].items()
        if _is_public_phrase(_SVM_FEATURE_PREFIX_PATTERN.sub("", feature))
    }
    filtered = {**svm, "weights": weights}
    if not re.search("/|^NPS Chat", svm.get("source", "/")):  # neither a Hub id nor NPS Chat
        filtered["source"] = LOCAL_SOURCE_NAME
    return filtered


def _filter_topics(model: Mapping[str, Any]) -> dict[str, Any]:
    stems = [[list(filter(_is_public_phrase, forms)), topics] for forms, topics in model["stems"]]
    return {
        "words": [list(filter(_is_public_phrase, words)) for words in model["words"]],
        "stems": [stem for stem in stems if stem[0]],
    }


def _filter_entities(lexicon: Mapping[str, Any]) -> dict[str, Any]:
    return {key: list(filter(_is_public_phrase, lexicon[key])) for key in ("terms", "phrases")}


_COMPONENT_FILTERS = {
    "questions": _filter_questions,
    "topics": _filter_topics,
    "entities": _filter_entities,
}


def _is_public_phrase(phrase: str) -> bool:
    return not any(map(is_identifier, phrase.split()))


def _find_names(threads: list[Thread]) -> set[str]:
    """Return the words that often name a speaker, an account or a machine in `threads`."""
    name_counts: Counter[str] = Counter()
    word_counts: Counter[str] = Counter()
    for thread in threads:
        texts = [message["text"] for message in thread]
        names = _list_speaker_words(thread).union(*map(find_account_names, texts))
        name_counts.update(names)
        word_counts.update(names.union(*map(split_words, texts)))
    return {
        name
        for name, count in name_counts.items()
        if name.isalpha()
        and is_content_word(name)
        and count >= _MIN_NAME_FRACTION * word_counts[name]
    }


def _list_speaker_words(thread: Thread) -> set[str]:
    speakers = {message["speaker"] for message in thread}
    return {word for speaker in speakers for word in split_words(speaker)} - {NAME_TOKEN}


def _mask_names(text: str, corpus_names: Set[str], speaker_words: Set[str]) -> str:
    def mask_word(match: re.Match[str]) -> str:
        word = match[0].lower()
        return NAME_TOKEN if word in corpus_names or word in speaker_words else match[0]

    segments = text.split(MASK_TOKEN)
    return MASK_TOKEN.join(_WORD_PATTERN.sub(mask_word, segment) for segment in segments)
