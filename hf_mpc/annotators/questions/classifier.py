"""Question detection by lexical rules, or by a linear SVM whose features include those rules."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import pairwise
from math import fsum
from typing import Any

from hf_mpc.utils.resources import read_resource
from hf_mpc.utils.words import parse_word_lists, split_words

_MAX_NGRAM_WORD_LENGTH = 20
# A message's class sequence has one of these codes per word, and "x" for any other word.
_WORD_CLASS_CODES = {
    "wh_words": "W",
    "auxiliaries": "A",
    "second_person": "Y",
    "first_person": "I",
    "third_person": "P",
    "indefinites": "S",
    "determiners": "D",
    "request_verbs": "V",
    "indirect_question_verbs": "Q",
    "fillers": "F",
    "names": "N",
    "punctuation": ",",
    "question_marks": "?",
}
_WORD_CLASSES = parse_word_lists(read_resource("annotators/lists/question_word_classes.txt"))
_CLASS_CODE_BY_WORD = {
    word: _WORD_CLASS_CODES[name] for name, words in _WORD_CLASSES.items() for word in words
}

# Patterns over the class sequence. A rule decides by itself; a hint is only a feature of the SVM.
_CLAUSE_START = r"(?:^|,)[FN,]*"
_QUESTION_RULES = {
    "mark": re.compile(r"\?"),
    "wh": re.compile(_CLAUSE_START + r"W(?![IYP,]|$)"),
    "inverted": re.compile(_CLAUSE_START + r"A[YIS]"),
    "anyone": re.compile(_CLAUSE_START + r"S(?:x{0,2}[VA])"),
    "wondering": re.compile(r"Q"),
}
_QUESTION_HINTS = {
    "inverted-it": re.compile(_CLAUSE_START + r"A[PDN]"),
    "wh-verb": re.compile(r"Wx?A[YIPDS]"),
    "wh-you": re.compile(r"WY"),
    "verb-you": re.compile(r"(?<![IYPW])AY"),
    "any-want": re.compile(r"S[^,]*V"),
    "you-want": re.compile(_CLAUSE_START + r"Y?V"),
    "ends-mark": re.compile(r"\?[FN,]*$"),
    "only-mark": re.compile(r"^[N,?]*\?[N,]*$"),
}
_QUESTION_PATTERNS = _QUESTION_RULES | _QUESTION_HINTS


def is_question_by_rules(text: str) -> bool:
    """Return whether `text` has a question mark or a clause that starts like a question."""
    classes = _encode_word_classes(split_words(text))
    return any(rule.search(classes) for rule in _QUESTION_RULES.values())


def extract_question_features(text: str) -> set[str]:
    """Return the names of the SVM's binary features for `text`: all but the character n-grams."""
    words = split_words(text)
    classes = _encode_word_classes(words)
    word_features = (name for word in words for name in _name_word_features(word, "?" in classes))
    return _extract_sentence_features(words, classes).union(word_features)


def extract_character_ngrams(word: str) -> list[str]:
    """Return the feature names of the 2- to 4-grams of `word`, which tolerate misspellings."""
    padded = f" {word[:_MAX_NGRAM_WORD_LENGTH]} "
    return [f"g {padded[i : i + n]} g" for n in (2, 3, 4) for i in range(len(padded) - n + 1)]


def compute_ngram_value(ngram_count: float) -> float:
    """Return the feature value of each of a message's `ngram_count` character n-grams."""
    return 3 / max(ngram_count, 1) ** 0.5


class QuestionSvm:
    """A linear question classifier. `saved` has the `weights` by feature name, and the `bias`."""

    def __init__(self, saved: Mapping[str, Any]) -> None:
        self._weights, self._bias = saved["weights"], saved["bias"]
        self._get_word_scores = lru_cache(maxsize=50_000)(self._compute_word_scores)

    def is_question(self, text: str) -> bool:
        """Return whether `text` is a question."""
        words = split_words(text)
        classes = _encode_word_classes(words)
        word_scores = zip((0, 0, 0, 0), *map(self._get_word_scores, set(words)), strict=True)
        unmarked_score, marked_score, ngram_score, ngram_count = map(fsum, word_scores)
        score = self._sum_weights(_extract_sentence_features(words, classes))
        score += ngram_score * compute_ngram_value(ngram_count)
        return self._bias + score + (marked_score if "?" in classes else unmarked_score) > 0

    def _sum_weights(self, features: Iterable[str]) -> float:
        # fsum is independent of the iteration order of a set, which differs between processes.
        return fsum(filter(None, map(self._weights.get, features)))

    def _compute_word_scores(self, word: str) -> tuple[float, float, float, int]:
        """Return the score without and with a question mark, and the n-grams' score and count."""
        unmarked_score, marked_score = (
            self._sum_weights(_name_word_features(word, has_mark)) for has_mark in (False, True)
        )
        ngrams = extract_character_ngrams(word)
        return unmarked_score, marked_score, self._sum_weights(ngrams), len(ngrams)


def _name_word_features(word: str, has_mark: bool) -> tuple[str, str]:
    """Return the word itself, and the word conjoined with the presence of a question mark."""
    return word, f"w{has_mark:d} {word} w"


def _extract_sentence_features(words: tuple[str, ...], classes: str) -> set[str]:
    """Return the features of the word sequence. Those of `classes` transfer across vocabularies."""
    start, mark = len(classes) - len(classes.lstrip("FN,")), "1" if "?" in classes else "0"
    matches = [name for name, pattern in _QUESTION_PATTERNS.items() if pattern.search(classes)]
    opening = " ".join(words[start : start + 2])
    features = {
        *[f"r {name}" for name in matches],
        *map(" ".join, pairwise(words)),
        *[f"s{mark} {classes[start : start + n]}" for n in (1, 2, 3)],
        f"^ {''.join(words[start : start + 1])} ^",
        f"^ {opening} ^",
        *[f"< {opening[:n]} <" for n in range(1, 7)],
        f"$ {classes[-2:]} $",
        *[f"c{mark} {classes[i : i + 3]} c" for i in range(len(classes))],
        f"n{mark} {min(len(words), 20) // 3} n",
    }
    if matches and matches[0] in _QUESTION_RULES:
        features.add("r any")
    return features


def _encode_word_classes(words: tuple[str, ...]) -> str:
    return "".join([_CLASS_CODE_BY_WORD.get(word, "x") for word in words])
