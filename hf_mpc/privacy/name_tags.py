"""Find what `@`, `u/` or an introduction marks as a name, whether or not the source knows it."""

import re
from collections.abc import Iterator, Set

from hf_mpc.privacy.lexicon import (
    CONTEXT_WORDS,
    DICTIONARY,
    NAME_WORDS,
    PERSONAL_NAMES,
    UNSPACED_SCRIPTS,
)
from hf_mpc.privacy.name_evidence import is_ordinary_word
from hf_mpc.privacy.name_table import WORD_CHARACTER
from hf_mpc.privacy.name_variants import fold_text
from hf_mpc.privacy.spans import PSEUDONYM, Regions, get_line_prefix, split_identifier

TAG_HINT = r"@|(?:^|[^A-Za-z0-9])[uU](?:ser)?\\?/|[Mm]y name is [A-Z]"  # also valid RE2

_TAG_HINT = re.compile(TAG_HINT)
_PROFILE = re.compile(
    r"(?:(?<![\w/.-])/?[uU]\\?/|reddit\.com/u(?:ser)?/|(?<![\w/.-])/user/(?=\w+\)))"
    r"((?:[\w-]|\\_){3,}+)(?!/(?!comments|submitted|posts|overview|m/)\w)",  # not `/u/app/oracle`
    re.ASCII,
)
_HANDLE_WORD = rf"(?:{WORD_CHARACTER}|_)++"
_HANDLE = re.compile(
    rf"""@(?<![^\s(\[,;:*"'“>\u3000-\u303f\uff00-\uffef{UNSPACED_SCRIPTS}]@)"""
    r"(?![0-9]{1,4}[a-zA-Z]{0,3}\b)"  # a time or a rate: @5pm, @60Hz
    rf"((?:{_HANDLE_WORD}(?:[.-]{_HANDLE_WORD})*+|[{UNSPACED_SCRIPTS}]{{2,6}}(?!\w))"
    r"""(?:#[0-9]{4}|:[a-z0-9-]+\.[a-z.]*[a-z])?)(?![(/={@\["])"""
)
_INTRODUCTION = re.compile(r"[Mm]y name is (?!(?:Dr|Mrs?|Ms)\b)([A-Z][^\W\d_]+)")
_DECORATOR_BEFORE = re.compile(r"(?i)\b(?:the|an?|use|using|add|install|dig) @$|\S {3,}@$")
_DECORATOR_AFTER = re.compile(
    r"\s{1,40}(?:def|class|async|public|private|decorator|annotation)\b|\n *@\w+(?:[(.]|\n)|  # "
    r"|(?: [\w'\"./-]+){1,3}(?:;| \{)(?:\n|$)"
)


def find_tagged_names(text: str, code: Regions, terms: Set[str]) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each tagged name in `text`, outside `code` and not in `terms`."""
    if not _TAG_HINT.search(text):
        return
    for match in _PROFILE.finditer(text):
        if not PSEUDONYM.fullmatch(match[1]) and not code.find_match(match.start()):
            yield match.span(1)
    for match in (*_HANDLE.finditer(text), *_INTRODUCTION.finditer(text)):
        key = fold_text(match[1])
        is_word = is_ordinary_word(key) and not (key in NAME_WORDS and match[1].istitle())
        is_kept = is_word or key in terms or key in CONTEXT_WORDS["mention_keywords"]
        is_code = code.find_match(match.start()) or _is_decorator(match)
        if not (is_kept or is_code or PSEUDONYM.match(key) or key.startswith("someone")):
            yield match.span(1)


def _is_decorator(match: re.Match[str]) -> bool:
    """Return whether the handle is code, such as `@Autowired` or `@app.route`."""
    module, dot, _ = match[1].lower().partition(".")
    words = split_identifier(match[1])
    is_identifier = re.fullmatch(r"[a-z][A-Za-z_.]+", match[1]) and not match[1].endswith("_")
    return bool(
        _DECORATOR_AFTER.match(match.string, match.end())
        or _DECORATOR_BEFORE.search(get_line_prefix(match.string, match.start(1)))
        or (len(words) > 1 and words[-1] in CONTEXT_WORDS["code_words"])
        or (len(words) > 2 and is_identifier and words[0] not in PERSONAL_NAMES)
        or (dot and (module.isdigit() or (module in DICTIONARY and module not in NAME_WORDS)))
    )
