"""Find the texts that may name someone, and the names that a source uses as ordinary words."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_mpc.data.arrays import encode_categories, find_indices, find_runs, match_pattern, to_numpy
from hf_mpc.data.name_index import MultiMap, NameIndex, NameMatches
from hf_mpc.privacy.lexicon import DICTIONARY, GIVEN_NAMES, is_wordlike
from hf_mpc.privacy.name_table import NameTable, build_name_key
from hf_mpc.privacy.name_usage import NAME_USAGES, TERM_USAGES, Usage, classify_usage
from hf_mpc.privacy.name_variants import (
    COMPOUND_NAME_HINT,
    HANDLE_PREFIX,
    VariantType,
    derive_variants,
    fold_text,
)
from hf_mpc.privacy.spans import CODE_PATTERN, Regions, find_url_prefix

LARGE_SOURCE_SPEAKERS = 1000  # above this, a source's own vocabulary is among its nicknames
_MAX_SAMPLES = 40  # messages read per name, and occurrences per message
_MIN_TERM_FRACTION = 0.25  # of a term's occurrences, that are code or follow a determiner
_MIN_WORD_COUNT = 5  # occurrences in other threads, for a nickname to count as a word
_OCCURRENCES_PER_MESSAGE = 3  # a word occurs this much more often than its namesake writes
_PUNCTUATION = "".join(chr(code) for code in range(128) if not chr(code).isalnum())


class ShardTexts(NamedTuple):
    """The messages of a shard, then its titles and other thread fields, as parallel columns."""

    texts: pa.Array
    threads: np.ndarray
    posts: np.ndarray  # the source's threads, before they are cut into subthreads
    speaker_ids: np.ndarray  # of the messages only, as indices into `speakers`
    speakers: pa.Array


class NameSearch:
    """Every variant of every name in a source.

    Args:
        speakers: The people of the source.
        aliases: (name, speaker) pairs.
        keep_words: Names to treat as ordinary words.
        tags_mentions: Whether people write `u/name`, so that a bare name is probably a word.
    """

    def __init__(
        self,
        speakers: pa.Array,
        aliases: Iterable[tuple[str, str]],
        keep_words: Iterable[str],
        tags_mentions: bool,
    ) -> None:
        prefixes = pc.ascii_lower(pc.struct_field(pc.extract_regex(speakers, HANDLE_PREFIX), 0))
        has_variants = match_pattern(speakers, COMPOUND_NAME_HINT)
        has_variants |= find_indices(prefixes, pa.array(list(GIVEN_NAMES))) >= 0
        pairs = [*((name, name) for name in speakers.filter(has_variants).to_pylist()), *aliases]
        variants = [
            (build_name_key(spelling), name, person, variant_type is VariantType.SHORT_FORM)
            for name, person in pairs
            for spelling, variant_type in derive_variants(name).items()
        ]
        plain_names = speakers.filter(~has_variants)
        plain_keys = pc.ascii_lower(pc.utf8_trim(plain_names, _PUNCTUATION))
        # A row per variant: its key, the name that it derives from, and the person.
        keys, self._names, self._people = (
            pa.concat_arrays([plain, pa.array([row[i] for row in variants], pa.string())])
            for i, plain in enumerate((plain_keys, plain_names, plain_names))
        )
        self._key_ids, self._keys = encode_categories(keys)
        self._variants_by_key = MultiMap(self._key_ids)
        self._index = NameIndex(self._keys)

        self._is_large_source = len(speakers) > LARGE_SOURCE_SPEAKERS
        self._tags_mentions = tags_mentions
        self._keep_words = frozenset(map(build_name_key, keep_words))
        is_short_form = np.array([False] * len(plain_names) + [row[3] for row in variants], bool)
        self._is_dictionary_word = find_indices(self._keys, pa.array(list(DICTIONARY))) >= 0
        # Keys that can name a person outside the thread without a tag.
        self._can_name_stranger = np.zeros(len(self._keys), bool)
        self._can_name_stranger[self._key_ids[~is_short_form]] = True
        if self._is_large_source:
            self._can_name_stranger &= ~self._is_dictionary_word

    def search_shard(
        self, shard: ShardTexts, is_marked: np.ndarray
    ) -> tuple[np.ndarray, NameTable]:
        """Return a mask of the texts of `shard` that may hold a name, and a table of their names.

        The mask includes `is_marked`, the texts with a tag such as `@`.
        """
        all_matches = matches = self._index.find_names(shard.texts)

        # Pair each message with those of its speaker's keys that occur in the shard.
        variants, _ = self._variants_by_key.find_indices(np.flatnonzero(np.bincount(matches.names)))
        owners = find_indices(self._people.take(variants), shard.speakers)
        owned = np.unique((owners * len(self._keys) + self._key_ids[variants])[owners >= 0])
        owners, owned_keys = np.divmod(owned, max(1, len(self._keys)))
        indices, message_rows = MultiMap(owners).find_indices(shard.speaker_ids)
        message_keys = owned_keys[indices]
        message_counts = np.bincount(message_keys, minlength=len(self._keys))

        is_relevant = (self._can_name_stranger | (message_counts > 0))[matches.names]
        matches = NameMatches(*(column[is_relevant] for column in matches))

        def is_owner_in(groups: np.ndarray) -> np.ndarray:
            owned_pairs = groups[message_rows] * len(self._keys) + message_keys
            return (
                find_indices(groups[matches.rows] * len(self._keys) + matches.names, owned_pairs)
                >= 0
            )

        is_evidence = ~is_owner_in(shard.posts) & (matches.rows < len(shard.speaker_ids))
        is_evidence &= (self._can_name_stranger & ~self._is_dictionary_word)[matches.names]
        evidence = NameMatches(*(column[is_evidence] for column in matches))
        term_ids = self._find_terms(shard.texts, evidence, message_counts)

        can_name_stranger = self._can_name_stranger.copy()
        can_name_stranger[term_ids] = not self._is_large_source
        is_selected = is_marked.copy()
        is_possible = can_name_stranger[matches.names] | is_owner_in(shard.threads)
        is_selected[matches.rows[is_possible]] = True
        table_keys = [
            all_matches.names[is_marked[all_matches.rows]],
            matches.names[is_selected[matches.rows]],
        ]
        if len(self._index.non_ascii_names):
            is_selected |= ~to_numpy(pc.string_is_ascii(shard.texts))
            table_keys.append(self._index.non_ascii_names)

        variants, _ = self._variants_by_key.find_indices(np.unique(np.concatenate(table_keys)))
        names, people = (
            column.take(variants).to_pylist() for column in (self._names, self._people)
        )
        terms = self._keep_words.union(self._keys.take(term_ids).to_pylist())
        pairs = dict.fromkeys(zip(names, people, strict=True))
        return is_selected, NameTable(pairs, terms, self._is_large_source)

    def _find_terms(
        self, texts: pa.Array, evidence: NameMatches, message_counts: np.ndarray
    ) -> np.ndarray:
        """Return the keys that the source uses as words, such as "nvidia" or its own library.

        `evidence` holds the occurrences in threads where nobody of that name speaks.
        """
        order = np.argsort(evidence.names, kind="stable")
        bounds, groups = find_runs(evidence.names[order])
        key_ids = evidence.names[order[bounds[:-1]]]
        counts = np.bincount(groups, ~evidence.is_first_token[order], len(key_ids))
        is_frequent = counts >= _OCCURRENCES_PER_MESSAGE * message_counts[key_ids]
        keys = self._keys.take(key_ids)
        if self._tags_mentions:
            is_alphabetic = match_pattern(keys, "^[a-z-]+$|^..?$")
            return key_ids[is_frequent & (is_alphabetic | (counts >= _MIN_WORD_COUNT))]
        is_frequent &= (counts >= _MIN_WORD_COUNT) & self._is_large_source
        is_term = np.zeros(len(key_ids), bool)
        for index, key in enumerate(keys.to_pylist()):
            rows = np.unique(evidence.rows[order[bounds[index] : bounds[index + 1]]])
            samples = (texts[row].as_py() for row in rows[:: -(-len(rows) // _MAX_SAMPLES)])
            is_silent = self._is_large_source and not message_counts[key_ids[index]]
            is_probable_word = is_frequent[index] or (
                is_silent and key.isalpha() and is_wordlike(key)
            )
            is_term[index] = _is_term(key, samples, is_probable_word)
        return key_ids[is_term]


def _is_term(key: str, texts: Iterable[str], is_probable_word: bool) -> bool:
    """Return whether `texts` use `key` as a word or in code rather than as a person's name."""
    usages: Counter[Usage] = Counter()
    for text in texts:
        code = Regions(CODE_PATTERN, text)
        for start in islice(_find_word(key, fold_text(text)), _MAX_SAMPLES):
            usage = classify_usage(text, start, start + len(key))
            is_technical = code.find_match(start) or find_url_prefix(text, start) is not None
            usages[Usage.CODE if is_technical and usage is not Usage.ACCOUNT else usage] += 1
    name_count, term_count = (
        sum(usages[usage] for usage in group) for group in (NAME_USAGES, TERM_USAGES)
    )
    if key in GIVEN_NAMES:
        return term_count >= max(_MIN_WORD_COUNT, usages.total() / 2)
    has_term_usage = usages[Usage.CODE] > 0 or term_count > 1
    if (
        has_term_usage
        and term_count > name_count
        and term_count >= _MIN_TERM_FRACTION * usages.total()
    ):
        return True
    return is_probable_word and name_count <= max(term_count, usages.total() / 10)


def _find_word(word: str, text: str) -> Iterable[int]:
    """Yield the positions at which `word` occurs in `text` as a whole word."""
    start = -1
    while (start := text.find(word, start + 1)) >= 0:
        neighbours = text[start - 1 : start] + text[start + len(word) : start + len(word) + 1]
        if not re.search("[a-z0-9]", neighbours):
            yield start
