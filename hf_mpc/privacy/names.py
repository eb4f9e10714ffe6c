"""Find the mentions of people in the texts of a thread."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from hf_mpc.privacy.lexicon import CONTEXT_WORDS, DICTIONARY, NAME_WORDS, PERSONAL_NAMES
from hf_mpc.privacy.name_evidence import Occurrence, is_mention
from hf_mpc.privacy.name_misspellings import ADDRESS_HINT, MisspellingIndex
from hf_mpc.privacy.name_table import WORD_CHARACTER, NameTable
from hf_mpc.privacy.name_tags import find_tagged_names
from hf_mpc.privacy.name_usage import Usage, classify_usage
from hf_mpc.privacy.name_variants import VariantType, fold_text
from hf_mpc.privacy.spans import CODE_PATTERN, SOMEONE, Regions, Span, find_url_prefix

_ADDRESS = re.compile(ADDRESS_HINT)
_NEXT_WORD = re.compile(rf" ({WORD_CHARACTER}++(?:-{WORD_CHARACTER}++)?)(?!['’][^s])")
_TRAILING_UNDERSCORES = re.compile(r"_{1,4}(?!\w)")  # a reconnected IRC client's `ana__`


class _Rank(NamedTuple):
    """Of several spellings that match at one position, the highest is meant."""

    length: int
    is_speaker: bool
    is_strong: bool
    is_exact: bool
    variant_type: VariantType


class MentionFinder:
    """Finds the names of `table` in the texts of one thread.

    Each name is resolved once per thread, so the time per text does not depend on the number of
    speakers.

    Args:
        table: The names to look for.
        pseudonyms: The replacement for each speaker of the thread.
        finds_misspellings: Whether a text's opening "name:" may be a misspelling of a speaker.
    """

    def __init__(
        self, table: NameTable, pseudonyms: Mapping[str, str], finds_misspellings: bool = True
    ) -> None:
        self._table, self._pseudonyms = table, pseudonyms
        self._finds_misspellings = finds_misspellings
        self._resolved: dict[str, tuple[VariantType, str | None]] = {}

    @cached_property
    def _misspellings(self) -> MisspellingIndex:
        return MisspellingIndex(self._pseudonyms)

    def find_mentions(self, text: str) -> list[Span]:
        """Return the spans of `text` that refer to a person."""
        code = Regions(CODE_PATTERN, text)
        spans = {span.start: span for span in self._find_known_names(text, code)}
        for start, end in find_tagged_names(text, code, self._table.terms):
            known = spans.get(start)
            if not known or (known.end < end and text[known.end] == "_"):  # `@ana_b` is not ana
                span = Span(start, end, SOMEONE, "name")
                spans[start] = self._extend_to_family_name(text, span, accepts_unknown=True)
            elif known.end < end and text[known.end] in "#:":  # `@ana#1234`
                spans[start] = known._replace(end=end)
        address = _ADDRESS.match(text) if self._finds_misspellings and 0 not in spans else None
        word = address["name"].lower() if address else ""
        is_unknown = word and word not in self._table.terms
        if is_unknown and (replacement := self._misspellings.find_replacement(word)):
            spans[0] = Span(0, len(word), replacement, "name")
        return list(spans.values())

    def _find_known_names(self, text: str, code: Regions) -> Iterator[Span]:
        end = 0
        for position, key in self._table.find_keys(text, self._pseudonyms.keys()):
            if position >= end and (span := self._judge_match(text, position, key, code)):
                end = span.end
                yield span

    def _resolve_spelling(self, spelling: str) -> tuple[VariantType, str | None]:
        """Return the type of `spelling` and its replacement, or None if no speaker has it."""
        if spelling not in self._resolved:
            types = self._table.people[spelling]
            smaller, larger = sorted((types, self._pseudonyms), key=len)
            speakers = [person for person in smaller if person in larger]
            best_type = max(
                map(types.__getitem__, speakers), default=self._table.best_types[spelling]
            )
            best = {self._pseudonyms[person] for person in speakers if types[person] == best_type}
            self._resolved[spelling] = (
                best_type,
                SOMEONE if len(best) > 1 else min(best, default=None),
            )
        return self._resolved[spelling]

    def _rank_spelling(
        self, text: str, position: int, key: str, spelling: str
    ) -> tuple[_Rank, Span]:
        """Return how well `spelling` fits at `position`, and its span with outer punctuation."""
        folded = fold_text(spelling)
        start = max(0, position - folded.index(key))  # `[away]ana` starts before its key
        end = start + len(spelling)
        continues = spelling.endswith("_") and text[end : end + 1].isalnum()  # `user_name`
        if continues or fold_text(text[start:end]) != folded:
            start, end = position, position + len(key)
        variant_type, replacement = self._resolve_spelling(spelling)
        is_strong, is_exact = variant_type >= VariantType.GIVEN, text[start:end] == spelling
        rank = _Rank(end - start, replacement is not None, is_strong, is_exact, variant_type)
        return rank, Span(start, end, replacement or SOMEONE, "name")

    def _judge_match(self, text: str, position: int, key: str, code: Regions) -> Span | None:
        """Return the span of the mention, if `key` at `position` is one."""
        candidates = [
            self._rank_spelling(text, position, key, s) for s in self._table.spellings[key]
        ]
        rank, span = max(candidates)
        if len({other.replacement for other_rank, other in candidates if other_rank == rank}) > 1:
            span = span._replace(replacement=SOMEONE)  # two speakers share the name
        start, end, replacement, _ = span
        if text[start:end] == replacement:
            return None
        usage = classify_usage(text, start, end)
        occurrence = Occurrence(
            text, start, end, key, rank.variant_type, rank.is_speaker, rank.is_exact, usage,
            is_in_code=code.find_match(start) is not None,
            url_prefix=find_url_prefix(text, start),
        )  # fmt: skip
        if not is_mention(occurrence, self._table.terms, self._table.is_large_source):
            return None
        if text[start - 1 : start] != "_" and (suffix := _TRAILING_UNDERSCORES.match(text, end)):
            return span._replace(end=suffix.end())
        if rank.variant_type in (VariantType.FULL, VariantType.FAMILY) or " " in key:
            return span
        is_nickname = rank.variant_type is VariantType.EXACT and key in PERSONAL_NAMES
        return self._extend_to_family_name(text, span, is_nickname and usage is Usage.TAGGED)

    def _extend_to_family_name(self, text: str, span: Span, accepts_unknown: bool) -> Span:
        """Return `span`, a given name, extended over the family name that follows it.

        With `accepts_unknown`, a capitalized word that is not in the table counts as one.
        """
        word = _NEXT_WORD.match(text, span.end)
        if not word or not text[span.start].isupper() or not word[1][0].isupper():
            return span
        key = fold_text(word[1])
        resolved = map(self._resolve_spelling, self._table.spellings.get(key, ()))
        owners = {
            owner or SOMEONE
            for variant_type, owner in resolved
            if variant_type in (VariantType.FAMILY, VariantType.INFLECTED)
        }
        extended = span._replace(end=word.end())
        if span.replacement in owners:
            return extended
        is_word = key in self._table.terms or (key in DICTIONARY and key not in NAME_WORDS)
        if is_word or key in CONTEXT_WORDS["function_words"] or word[1].isupper():
            return span
        if owners:  # one person's given name and another's family name make a third person
            return extended._replace(replacement=SOMEONE)
        is_unknown = key not in self._table.spellings and key.replace("-", "").isalpha()
        return extended if accepts_unknown and is_unknown else span
