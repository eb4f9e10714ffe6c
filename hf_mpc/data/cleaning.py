"""The cleaning rules of the two papers. By default a text is only stripped of white space."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hf_mpc.data.arrays import encode_categories, find_runs, match_pattern, to_numpy
from hf_mpc.data.report import Report
from hf_mpc.data.rows import mark_dropped, replace_column
from hf_mpc.errors import MpcError
from hf_mpc.privacy.masking import mask_secrets
from hf_mpc.privacy.name_table import NameTable
from hf_mpc.privacy.names import MentionFinder
from hf_mpc.privacy.spans import replace_spans
from hf_mpc.utils.resources import read_resource


def _read_alternatives(name: str) -> str:
    """Return a word list, which has one regular expression per line, as an alternation."""
    return "|".join(read_resource(f"data/lists/{name}.txt").splitlines())


_BAD_WORDS = rf"(?i) ?\b(?:{_read_alternatives('bad_words')})\b"
_TIMESTAMP = r"[\[(](?:\d{4}-\d\d-\d\d[ T])?\d\d?:\d\d(?::\d\d)?(?i: ?[ap]m)?[\])] ?"
_MARKED_NAME = re.compile(
    r"<\0> ?|(?:^\s*|\s*[,|>]\s*(?=@?\0\W*$))@?\0(?: ?[:,;])?| ?(?:@|/?u/)?\0(?:['’]s\b)?"
)

# Function words of Spanish, Portuguese, French, German, Italian and Dutch that English lacks.
_FOREIGN_WORDS = rf"(?i)(?:^|\s)(?:{_read_alternatives('foreign_words')})\b"
_ENGLISH_WORDS = rf"(?i)\b(?:{_read_alternatives('english_words')})\b"
_COMMAND = (
    rf"^(?:[!/~$-]\S+|\S+(?:/|-get|ctl|conf|config)\S*|(?i:{_read_alternatives('commands')}))$"
)


def _remove_pattern(pattern: str, description: str, rows: pa.Table, report: Report) -> pa.Table:
    texts = pc.replace_substring_regex(rows["text"], pattern, "")
    return _replace_texts(rows, texts, description, report)


def _replace_texts(rows: pa.Table, texts: pa.Array, description: str, report: Report) -> pa.Table:
    """Set the `texts` from which `description` was removed, and drop those that became empty."""
    texts = pc.utf8_trim_whitespace(texts)
    is_changed = pc.and_(pc.not_equal(texts, rows["text"]), pc.is_null(rows["drop_reason"]))
    report.changed[f"{description} removed"] += int(to_numpy(is_changed).sum())
    rows = replace_column(rows, "text", texts)
    return mark_dropped(rows, pc.equal(texts, ""), f"nothing but {description}")


def _remove_usernames(rows: pa.Table, report: Report) -> pa.Table:
    bounds, _ = find_runs(to_numpy(rows["thread_hash"]))
    speakers, texts = rows["speaker"].to_pylist(), rows["text"].to_pylist()
    for start, end in pairwise(bounds):
        markers = dict.fromkeys(speakers[start:end], "\0")
        finder = MentionFinder(NameTable((speaker, speaker) for speaker in markers), markers)
        for index in range(start, end):
            # Mask first: an email address without its name would not be recognized later.
            masked = mask_secrets(texts[index])
            if "\0" in (marked := replace_spans(masked, finder.find_mentions(masked))):
                texts[index] = _MARKED_NAME.sub("", marked)
    return _replace_texts(rows, pa.array(texts, pa.string()), "usernames", report)


def _drop_non_english(rows: pa.Table, report: Report) -> pa.Table:
    def count_matches(pattern: str) -> np.ndarray:
        return to_numpy(pc.count_substring_regex(rows["text"], pattern))

    is_other_script = count_matches(r"[^\P{L}\p{Latin}]") > count_matches(r"\p{Latin}")
    threshold = np.maximum(count_matches(_ENGLISH_WORDS), count_matches(r"\S+") > 2)
    is_foreign = count_matches(_FOREIGN_WORDS) > threshold
    return mark_dropped(rows, pa.array(is_other_script | is_foreign), "not English")


def _drop_repetitions(rows: pa.Table, report: Report) -> pa.Table:
    keys = pc.binary_join_element_wise(
        rows["thread_hash"].cast(pa.string()),
        rows["speaker"],
        pc.utf8_lower(rows["text"]),
        pc.fill_null(rows["drop_reason"], ""),
        "\0",
    )
    is_repeat = np.ones(len(rows), bool)
    is_repeat[np.unique(encode_categories(keys)[0], return_index=True)[1]] = False
    return mark_dropped(rows, pa.array(is_repeat), "repeats what its speaker said before")


def _drop_single_words(rows: pa.Table, report: Report) -> pa.Table:
    is_kept = match_pattern(rows["text"], rf"\s|\?|{_COMMAND}")
    return mark_dropped(rows, pa.array(~is_kept), "one word, and neither a question nor a command")


# In order of execution. The IRC reader implements the meta-context paper's first rule, which cuts
# a log into its annotated conversations.
RULES: dict[str, Callable[[pa.Table, Report], pa.Table]] = {
    "timestamps": partial(_remove_pattern, _TIMESTAMP, "timestamps"),
    "usernames": _remove_usernames,
    "bad-words": partial(_remove_pattern, _BAD_WORDS, "bad words"),
    "non-english": _drop_non_english,
    "ascii": partial(_remove_pattern, r"[^\x00-\x7f]", "non-ASCII characters"),
    "repetitions": _drop_repetitions,
    "one-word": _drop_single_words,
}
PRESETS = {
    "none": [],
    "meta-context": [name for name in RULES if name != "ascii"],
    "discourse": ["ascii"],
}


def resolve_rules(names: Sequence[str]) -> list[str]:
    """Return the keys of `RULES` that `names`, of presets or rules, select, in execution order."""
    for name in names:
        if name not in PRESETS and name not in RULES:
            raise MpcError(f"unknown cleaning {name!r}; use {', '.join([*PRESETS, *RULES])}")
    selected_rules = {rule for name in names for rule in PRESETS.get(name, [name])}
    return [rule for rule in RULES if rule in selected_rules]


def clean_texts(rows: pa.Table, rules: list[str], report: Report) -> pa.Table:
    """Apply `rules` to the sorted shard `rows`: edit texts, mark drops, count in `report`."""
    texts = pc.utf8_trim_whitespace(pc.fill_null(rows["text"], ""))
    rows = mark_dropped(replace_column(rows, "text", texts), pc.equal(texts, ""), "no text")
    for rule in rules:
        rows = RULES[rule](rows, report)
    return rows
