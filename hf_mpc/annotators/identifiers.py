"""Detection of text that can identify a file, machine, account or place.

The test is an allowlist: a token is kept only if it is an ordinary word, a small number or
punctuation, so that unforeseen kinds of identifier are masked too.
"""

import re

from hf_mpc.utils.words import truncate_middle

MASK_TOKEN = "<masked>"

_PSEUDONYM_PATTERN = re.compile(r"@?\buser\d+\b|^/me\b", re.IGNORECASE)
_IDENTIFIER_PATTERN = re.compile(
    r"""
    \d{3} | \d[^\W\d] | [^\W\d]\d      # a long number, or digits beside letters
    | \w[_@\\/] | [_@\\/~$#%]\w        # part of a path, handle, address or variable
    | \w[-.:=+&|]\w | \w[-:=]{2} | :/  # a compound, host name, URL or assignment
    | (?<![\w.])\.[^\W\d] | \w{25}     # a dotfile, or a run that is too long for a word
    """,
    re.VERBOSE,
)
# Spans of several tokens, of which some look like ordinary words.
_SPAN_PATTERN = re.compile(
    r"""
    ```.*?(?:```|\Z) | `[^`\n]+`                                    # code and logs
    | (?<!\S)\S*\w[/\\]\S+(?:\ \w+){1,4}(?:[/\\]\S|\.\w{2,5}\b)\S*  # a path with spaces
    | \b\d{1,5}[A-Za-z]?,?(?:\ [A-Z]\w+\.?,?){2,5}                  # 42 Elm Street, Leeds
    | (?i:\b\d{1,5}[a-z]?,?(?:\ \w+){1,3}\ (?:street|st|road|rd|avenue|ave|lane|boulevard|blvd)\b)
    | \b\d+(?:\ \d+)+\b                                             # a number in groups
    """,
    re.VERBOSE | re.DOTALL,
)
# Each group is an account or machine name, which can also occur alone as if it were a word.
_ACCOUNT_PATTERN = re.compile(
    r"""
    (?:[/\\](?:home|users)[/\\] | ~ | \\\\ | \b(?:host|user|login)(?:name)?[:=]\ ?)(\w+)
    | \b(?:ssh|ping|scp|telnet)\ (?:(?:in)?to\ )?(\w+)
    | ://(\w+)(?![\w.])
    | \b(\w+)?@(\w+)
    | \b(\w+)(?:\.[\w-]+){0,4}\.(?:local|localdomain|internal|intranet|lan|corp)\b
    | \b(\w+):(?:\d{2,5}\b|[/~]\w)
    """,
    re.VERBOSE,
)
_TOKEN_PATTERN = re.compile(r"\S+")
_MAX_WORD_LENGTH = 24
_MAX_TOKEN_LENGTH = 200
_LONG_TOKEN_PATTERN = re.compile(rf"(?<!\S)(\S{{{_MAX_TOKEN_LENGTH}}})\S+")
_TRAILING_PUNCTUATION = ".,:;!?"


def is_identifier(token: str) -> bool:
    """Return whether `token`, which has no whitespace, is more than a word or small number."""
    if token.isalpha():
        return len(token) > _MAX_WORD_LENGTH
    return bool(_IDENTIFIER_PATTERN.search(_PSEUDONYM_PATTERN.sub("user", token)))


def mask_identifiers(text: str) -> str:
    """Return `text` with each identifier replaced by `MASK_TOKEN`. Pseudonyms are kept."""
    text = _SPAN_PATTERN.sub(f" {MASK_TOKEN} ", _limit_length(text))
    return _TOKEN_PATTERN.sub(_mask_token, text)


def find_account_names(text: str) -> set[str]:
    """Return the lower-case words that `text` uses as user or host names, as in /home/jsmith."""
    matches = _ACCOUNT_PATTERN.findall(_limit_length(text).lower())
    return {name for groups in matches for name in groups if name}


def _mask_token(match: re.Match[str]) -> str:
    token = match[0]
    if not is_identifier(token):
        return token
    return MASK_TOKEN + token[len(token.rstrip(_TRAILING_PUNCTUATION)) :]


def _limit_length(text: str) -> str:
    """Shorten `text` and its tokens, which bounds the backtracking of the patterns."""
    return _LONG_TOKEN_PATTERN.sub(r"\1", truncate_middle(text))
