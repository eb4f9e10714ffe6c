"""Apply the privacy rules to whole columns.

The rules are those of `hf_mpc.privacy`. This stage adds what only a whole source can tell, the
people outside each thread, and runs the rules on just the messages that they may change.
"""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_mpc.data.arrays import (
    combine_chunks,
    encode_categories,
    find_indices,
    find_runs,
    match_pattern,
    replace_at,
    to_numpy,
)
from hf_mpc.data.name_search import NameSearch, ShardTexts
from hf_mpc.data.report import Report
from hf_mpc.data.rows import replace_column
from hf_mpc.data.spool import hash_thread_id
from hf_mpc.privacy.lexicon import DICTIONARY
from hf_mpc.privacy.masking import MASK_HINTS
from hf_mpc.privacy.name_misspellings import ADDRESS_HINT
from hf_mpc.privacy.name_tags import TAG_HINT
from hf_mpc.privacy.names import MentionFinder
from hf_mpc.privacy.pseudonyms import assign_pseudonyms, format_pseudonym, redact_text
from hf_mpc.privacy.random_tokens import mask_split_keys
from hf_mpc.privacy.spans import replace_spans

# RE2 searches for many patterns in one pass, but the states of word lists and of counted repeats
# multiply, and overflow its cache if both are in one expression. So the first search has two
# passes, and uses a hint only up to its first gap of any characters.
_COUNTED_HINTS = [hint for hint in MASK_HINTS if re.search(r"\{[0-9]+\}", hint)]
_LITERAL_HINTS = [
    hint.partition(".{")[0] for hint in (*MASK_HINTS, TAG_HINT) if hint not in _COUNTED_HINTS
]
_THREAD_FIELDS = ("title", "channel", "url", "thread")
_SLUG_FIELDS = ("channel", "url", "thread")  # their words are joined by punctuation


class Redactor:
    """The redaction stage of `prepare`.

    Args:
        speakers: The people of the source, also those who wrote nothing.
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
        self._search = NameSearch(speakers, aliases, keep_words, tags_mentions)
        self._finds_misspellings = not tags_mentions
        self._dictionary = pa.array(list(DICTIONARY))

    def redact(self, rows: pa.Table, report: Report) -> pa.Table:
        """Return `rows`, which are sorted by thread, with pseudonyms and masks.

        A thread id that holds a name or an address becomes its hash. `report` gets the counts.
        """
        bounds, threads = find_runs(to_numpy(rows["thread_index"]))
        _, posts = find_runs(to_numpy(rows["thread_hash"]))
        speaker_ids, speaker_column = encode_categories(rows["speaker"])
        speakers = speaker_column.to_pylist()

        def get_speakers(thread: int) -> list[str]:
            return [speakers[i] for i in speaker_ids[bounds[thread] : bounds[thread + 1]].tolist()]

        # Search the messages and the thread fields as one column.
        original_texts = combine_chunks(rows["text"])
        columns = {"text": _mask_split_keys(original_texts, bounds, threads, get_speakers, report)}
        field_rows = {"text": np.arange(len(rows))}
        for field in (name for name in _THREAD_FIELDS if name in rows.column_names):
            is_set = to_numpy(rows[field].is_valid())
            field_rows[field] = bounds[:-1] if field == "thread" else np.flatnonzero(is_set)
            columns[field] = combine_chunks(rows[field].take(field_rows[field]))
        all_rows = np.concatenate(list(field_rows.values()))
        texts = pa.concat_arrays(list(columns.values()))
        shard = ShardTexts(texts, threads[all_rows], posts[all_rows], speaker_ids, speaker_column)
        # A second search of the few hits tells a tag from a mask's hint.
        has_hint = match_pattern(texts, "(?i)" + "|".join(_LITERAL_HINTS))
        is_marked = has_hint.copy()
        is_marked[has_hint] = match_pattern(texts.filter(has_hint), TAG_HINT)
        has_hint |= match_pattern(texts, "(?i)" + "|".join(_COUNTED_HINTS))
        if self._finds_misspellings:
            is_marked |= self._match_unknown_addresses(texts)
        has_name, table = self._search.search_shard(shard, is_marked)

        @lru_cache(1)
        def get_finder(thread: int) -> MentionFinder:
            pseudonyms = assign_pseudonyms(get_speakers(thread))
            return MentionFinder(table, pseudonyms, self._finds_misspellings)

        offset = 0
        for field, column in columns.items():
            field_slice = slice(offset, offset := offset + len(column))
            is_selected = (has_name | has_hint)[field_slice]
            name_threads = np.where(has_name, shard.threads, -1)[field_slice][is_selected].tolist()
            finders = (get_finder(thread) if thread >= 0 else None for thread in name_threads)
            log: list[tuple[str, str]] = []
            redacted = _redact_texts(
                column.filter(is_selected), finders, field in _SLUG_FIELDS, log
            )
            new_column = replace_at(column, is_selected, redacted)
            if field == "thread":
                new_column = _hash_changed_ids(column, new_column, posts[bounds[:-1]]).take(threads)
                log.clear()
            elif field == "text":
                change_count = int(to_numpy(pc.not_equal(original_texts, new_column)).sum())
                report.changed["names, addresses or keys in the text replaced"] += change_count
            else:
                new_column = replace_at(rows[field], to_numpy(rows[field].is_valid()), new_column)
            report.redacted.update(category for category, _ in log)
            report.replaced_words.update(
                word.lower() for category, word in log if category == "name"
            )
            rows = replace_column(rows, field, new_column)

        indices, _ = encode_categories(pa.array(threads * len(speakers) + speaker_ids))
        indices -= indices[bounds[threads]]  # of each speaker within the thread
        pseudonyms = pa.array([format_pseudonym(index) for index in range(indices.max() + 1)])
        return replace_column(rows, "speaker", pseudonyms.take(indices))

    def _match_unknown_addresses(self, texts: pa.Array) -> np.ndarray:
        """Return a mask of the `texts` that open with "word: ", for a word in no dictionary."""
        is_match = match_pattern(texts, ADDRESS_HINT)
        words = pc.struct_field(pc.extract_regex(texts.filter(is_match), ADDRESS_HINT), 0)
        is_match[is_match] = find_indices(pc.ascii_lower(words), self._dictionary) < 0
        return is_match


def _redact_texts(
    texts: pa.Array,
    finders: Iterable[MentionFinder | None],
    is_slug: bool,
    log: list[tuple[str, str]],
) -> list[str]:
    """Redact each of `texts` with its finder, and append the replacements to `log`."""
    if not len(texts):
        return []
    hint_flags = zip(
        *(match_pattern(texts, f"(?i){hint}").tolist() for hint in MASK_HINTS), strict=True
    )
    results = []
    unchanged = set()  # a channel's name repeats in every thread
    for text, finder, flags in zip(texts.to_pylist(), finders, hint_flags, strict=True):
        redacted = text
        if finder or (any(flags) and text not in unchanged):
            redacted = redact_text(text, finder, list(compress(MASK_HINTS, flags)), log)
        if is_slug and redacted == text:
            unchanged.add(text)
        results.append(_redact_slug(redacted, finder, log) if is_slug and finder else redacted)
    return results


def _redact_slug(slug: str, finder: MentionFinder, log: list[tuple[str, str]]) -> str:
    """Replace the names among the words of `slug`, such as "dm-Mark" or a URL's path."""
    origin = re.match(r"\w+://[^/]*|", slug)
    path_start = origin.end() if origin else 0
    sentence = "x" * path_start + re.sub("[-_/]", " ", slug[path_start:])
    spans = finder.find_mentions(sentence)
    is_pseudonym = re.compile(r"user[0-9]+").fullmatch
    return replace_spans(
        slug, (span for span in spans if not is_pseudonym(slug[span.start : span.end])), log
    )


def _hash_changed_ids(ids: pa.Array, redacted_ids: pa.Array, posts: np.ndarray) -> pa.Array:
    """Replace the thread `ids` that redaction changes by their hash, in all of a post's threads."""
    is_changed = np.isin(posts, posts[to_numpy(pc.not_equal(ids, redacted_ids))])
    hashes = [
        f"{hash_thread_id(thread_id):016x}" for thread_id in ids.filter(is_changed).to_pylist()
    ]
    return replace_at(ids, is_changed, hashes)


def _mask_split_keys(
    texts: pa.Array,
    bounds: np.ndarray,
    threads: np.ndarray,
    get_speakers: Callable[[int], list[str]],
    report: Report,
) -> pa.Array:
    """Mask the private keys that were pasted over several messages of a thread."""
    key_threads = np.unique(threads[match_pattern(texts, "PRIVATE KEY")])
    is_selected = np.isin(threads, key_threads)
    masked = []
    for thread in key_threads.tolist():
        originals = texts[bounds[thread] : bounds[thread + 1]].to_pylist()
        results = list(mask_split_keys(get_speakers(thread), originals))
        report.redacted["secret"] += sum(
            old != new for old, new in zip(originals, results, strict=True)
        )
        masked += results
    return replace_at(texts, is_selected, masked)
