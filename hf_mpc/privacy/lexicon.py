"""The word lists of the redaction rules, and the character classes that the rules share."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from hf_mpc.utils.resources import read_resource
from hf_mpc.utils.words import parse_word_lists

# Scripts that put no space after a word. The rules treat each of their characters as a word.
UNSPACED_SCRIPTS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"


def parse_rows(text: str) -> list[list[str]]:
    """Return the fields of each line of the list file `text`, without its comment lines."""
    return [line.split() for line in text.splitlines() if line and not line.startswith("#")]


def parse_words(text: str) -> frozenset[str]:
    """Return all the words of the list file `text`."""
    return frozenset(word for row in parse_rows(text) for word in row)


def build_alternation(words: Iterable[str]) -> str:
    """Return a regular expression group that matches any of `words`. `_` stands for a space."""
    endings = defaultdict(list)  # by first letter, since `re` tries every branch in turn
    for word in sorted(words, key=lambda word: (-len(word), word)):
        endings[word[0]].append(word[1:].replace("_", "[ _]"))
    branches = (f"{letter}(?:{'|'.join(endings[letter])})" for letter in sorted(endings))
    return f"(?:{'|'.join(branches)})"


CONTEXT_WORDS = parse_word_lists(read_resource("privacy/lists/context_words.txt"))
NAME_WORDS = parse_words(read_resource("privacy/lists/name_words.txt"))
JARGON_WORDS = parse_words(read_resource("privacy/lists/jargon_words.txt"))
DICTIONARY = NAME_WORDS.union(
    JARGON_WORDS,
    CONTEXT_WORDS["commands"],
    parse_words(read_resource("privacy/lists/english_words.txt")),
)
SHORT_FORMS = {
    name: forms for name, *forms in parse_rows(read_resource("privacy/lists/short_names.txt"))
}
# Given names that are not dictionary words. Those that are belong to NAME_WORDS.
GIVEN_NAMES = (
    parse_words(read_resource("privacy/lists/given_names.txt"))
    | parse_words(read_resource("privacy/lists/short_names.txt"))
) - DICTIONARY
PERSONAL_NAMES = GIVEN_NAMES | NAME_WORDS

_MIN_KNOWN_TRIGRAM_FRACTION = 0.75  # English words score about 1, and random letters 0.2


@cache
def _collect_trigrams() -> frozenset[str]:
    return frozenset(word[i : i + 3] for word in DICTIONARY for i in range(len(word) - 2))


def is_wordlike(letters: str) -> bool:
    """Return whether the lower-case `letters` are spelled like an English word, or several."""
    if len(letters) < 4:
        return len(letters) == 3 and letters in DICTIONARY
    trigrams = _collect_trigrams()
    known_count = sum(letters[i : i + 3] in trigrams for i in range(len(letters) - 2))
    return known_count >= _MIN_KNOWN_TRIGRAM_FRACTION * (len(letters) - 2)
