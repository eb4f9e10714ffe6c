"""Extraction of domain phrases, such as `ntfs partition`, `/etc/fstab` and `ubuntu 13.04`."""

import re
from collections.abc import Iterable, Sequence
from typing import TypedDict

from hf_mpc.utils.stopwords import DETERMINERS, is_content_word
from hf_mpc.utils.words import split_words

_MAX_ENTITY_WORDS = 4
_VERSION_PATTERN = re.compile(r"\d{1,4}(?:\.\d{1,3}){1,2}(?:-\d+)?")
_TECHNICAL_WORD_PATTERN = re.compile(
    r"""
    (?:~|\.{1,2})?/.*                     # a path
    | \w.*/.*/.* | \w+_\w.* | \w+\+\+     # etc/apt/sources.list, snd_hda, c++
    | .*\w\.(?:conf|cfg|list|lst|log|txt|sh|py|js|json|ya?ml|deb|iso|gz|zip|exe|so|pdf|html?)
    | [a-z]{2,}[-.]?\d.*                  # ext4, gcc-3.4
    """,
    re.VERBOSE,
)


class Lexicon(TypedDict):
    """Single-word `terms`, which combine into entities freely, and fixed multi-word `phrases`."""

    terms: list[str]
    phrases: list[str]


class EntityExtractor:
    """Finds spans of `lexicon` entries, technical words, and words that follow a determiner."""

    def __init__(self, lexicon: Lexicon | None) -> None:
        self._terms = frozenset(lexicon["terms"] if lexicon else ())
        # Indexed by the first two words, with the longest phrase first.
        self._phrases: dict[tuple[str, ...], list[tuple[str, ...]]] = {}
        for phrase in sorted(map(str.split, lexicon["phrases"] if lexicon else ()), key=len)[::-1]:
            self._phrases.setdefault(tuple(phrase[:2]), []).append(tuple(phrase))
        # Without terms, a determiner is the only evidence of a noun phrase, so it covers two words.
        self._determiner_scope = 1 if self._terms else 2

    def extract_phrases(self, text: str) -> tuple[str, ...]:
        """Return the entities of the message `text`, in order."""
        return tuple(" ".join(span) for span in self._find_spans(split_words(text)) if span)

    def _find_spans(self, words: tuple[str, ...]) -> Iterable[Sequence[str]]:
        span: list[str] = []
        phrase_end, noun_end = 0, 0
        for index, word in enumerate(words):
            for phrase in self._phrases.get(words[index : index + 2], ()):
                if words[index : index + len(phrase)] == phrase:
                    if index >= phrase_end and len(span) + len(phrase) > _MAX_ENTITY_WORDS:
                        yield span
                        span = []
                    phrase_end = max(phrase_end, index + len(phrase))
                    break
            if index < phrase_end:
                span.append(word)
                continue
            if len(span) >= _MAX_ENTITY_WORDS:
                yield span
                span = []
            is_noun = index < noun_end and word.isalpha() and is_content_word(word)
            if is_noun or word in self._terms:
                span.append(word)
            elif _is_technical_word(word):
                if "/" in word:
                    yield from (span, [word])
                    span = []
                else:
                    span.append(word)
            elif _VERSION_PATTERN.fullmatch(word):
                if not span and index and words[index - 1].isalpha() and not self._terms:
                    span = [words[index - 1]] if is_content_word(words[index - 1]) else []
                yield [*span, word]
                span = []
            else:
                if span:
                    yield span
                    span = []
                noun_end = index + 1 + self._determiner_scope if word in DETERMINERS else 0
        yield span


def _is_technical_word(word: str) -> bool:
    """Return whether the form of `word` alone makes it an entity."""
    if word.isalpha() or not is_content_word(word):
        return False
    return bool(_TECHNICAL_WORD_PATTERN.fullmatch(word))
