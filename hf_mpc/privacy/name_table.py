"""An index from every variant of a set of names to the people who have it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Set
from itertools import pairwise

from hf_mpc.privacy.lexicon import DICTIONARY, UNSPACED_SCRIPTS
from hf_mpc.privacy.name_variants import VariantType, derive_variants, fold_text

_COMBINING_MARKS = "\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0970-\u0dff"
WORD_CHARACTER = rf"(?:[^\W_{UNSPACED_SCRIPTS}]|[{_COMBINING_MARKS}])"
_NAME_TOKEN = re.compile(rf"{WORD_CHARACTER}+|[{UNSPACED_SCRIPTS}]")
_ASCII_NAME_TOKEN = re.compile("[a-z0-9]+")
_INSIDE_WORD = re.compile(rf"(?<={WORD_CHARACTER}){WORD_CHARACTER}")


def build_name_key(spelling: str) -> str:
    """Return `spelling` folded and without its outer punctuation, as names are compared."""
    folded = fold_text(spelling)
    words = list(_NAME_TOKEN.finditer(folded))
    return folded[words[0].start() : words[-1].end()] if words else ""


class NameTable:
    """The names to look for.

    Args:
        names: (name, person) pairs. Each name's variants are looked for too.
        terms: Keys to treat as ordinary words.
        is_large_source: Whether there are so many people that most words are a nickname.

    Attributes:
        spellings: The spellings of each key.
        people: For each spelling, its type for each person who has it.
        best_types: The highest of those types.
    """

    def __init__(
        self,
        names: Iterable[tuple[str, str]],
        terms: Set[str] = frozenset(),
        is_large_source: bool = False,
    ) -> None:
        self.terms, self.is_large_source = terms, is_large_source
        self.people: dict[str, dict[str, VariantType]] = {}
        for name, person in names:
            for spelling, variant_type in derive_variants(name).items():
                types = self.people.setdefault(spelling, {})
                types[person] = max(variant_type, types.get(person, variant_type))
        self.best_types = {spelling: max(types.values()) for spelling, types in self.people.items()}

        self.spellings: dict[str, list[str]] = {}
        self._key_lengths: dict[str, set[int]] = defaultdict(set)  # by the key's first word
        self._first_bigrams: set[tuple[str, ...]] = set()
        # In a large source most words are the nickname of somebody outside the thread.
        self._word_owners: dict[str, set[str]] = defaultdict(set)
        for spelling, types in self.people.items():
            if key := build_name_key(spelling):
                words = _NAME_TOKEN.findall(key)
                self.spellings.setdefault(key, []).append(spelling)
                self._key_lengths[words[0]].add(len(key))
                self._first_bigrams.add(tuple(words[:2]))
                if is_large_source and (key in DICTIONARY or key in terms):
                    self._word_owners[key].update(types)

    def find_keys(self, text: str, speakers: Set[str]) -> list[tuple[int, str]]:
        """Return (position, key) for the keys in `text`, in order and the longest first.

        In a large source, an ordinary word needs a tag or a namesake among `speakers`.
        """
        folded = fold_text(text)
        tokenizer = _ASCII_NAME_TOKEN if text.isascii() else _NAME_TOKEN
        words = tokenizer.findall(folded)
        first_words = {bigram[0] for bigram in self._first_bigrams.intersection(pairwise(words))}
        for word in self.spellings.keys() & words:
            owners = self._word_owners.get(word)
            if owners is None or "@" + word in folded or not speakers.isdisjoint(owners):
                first_words.add(word)
        return [
            (match.start(), key)
            for match in (tokenizer.finditer(folded) if first_words else ())
            if match[0] in first_words
            for length in sorted(self._key_lengths[match[0]], reverse=True)
            if (key := folded[match.start() : match.start() + length]) in self.spellings
            and not _INSIDE_WORD.match(text, match.start() + len(key))
        ]
