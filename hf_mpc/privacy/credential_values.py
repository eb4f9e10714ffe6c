"""Rate how much a value looks like a credential, and how little like prose or code."""

import re
from enum import IntEnum

from hf_mpc.privacy.lexicon import CONTEXT_WORDS, DICTIONARY
from hf_mpc.privacy.random_tokens import is_random
from hf_mpc.privacy.spans import PSEUDONYM, split_identifier


class ValueRating(IntEnum):
    """A higher rating needs less evidence from the context."""

    REFERENCE = 0  # `$PASSWORD`, `self.token`, `<your key>`, `required`
    WORDS = 1  # dictionary words
    UNKNOWN = 2  # other letters, or digits alone
    MIXED = 3  # letters with digits or symbols
    RANDOM = 4


REFERENCE_PATTERN = re.compile(
    r"""
      \$(?:[({].*|[A-Z_][A-Z0-9_]*|[A-Za-z_:]+(?:\[.*|->.*)?|[0-9])     # shell and PHP variables
    | %\w+% | %[s(].* | \#?\{.* | [:#][a-z_]+ | !(?:secret|vault|env\w*|Ref|Sub)
                                # template fields
    | <.*> | <[a-z_-]+ | \[.*\].* | [(\[][A-Z]?[a-z]*\)?'?                # placeholders
    | [\W_xX]+ | .{0,12}(?:\*{3}|[xX]{4}|\.{3}|….).* | .{0,12}…         # masked already
    | --?[a-z][a-z=-]* | /?\^.*\$/?                                     # flags, patterns
    | (?:~|\.\.?|/[A-Z]?[a-z.]+|[A-Za-z]:)[/\\].* | /[a-z]+ | [a-z]+://.*
    | \w+\.(?:txt|json|pem|key|ya?ml|py|js|env|conf|gpg|png|jpe?g|csv|log)
    | [a-z_]+(?:\.[A-Za-z_]+)+!? | [a-z_]+(?:\.[A-Za-z_]+){2,}[0-9]     # attributes
    | [A-Za-z_][A-Za-z_.:>-]*(?:64|256|[0-9]{0,3}\.[A-Za-z_.]+)?        # calls and subscripts
      [(\[](?:.*[)\]](?:[.;,)\]}].*|!)?|["'].*|[a-z_.]*)
    | [a-z_]+(?:\.\w+)+[(\[].* | [A-Z][A-Za-z]+(?:<|\[[A-Z\[]).*   # method chains, generics
    | \(\w+[.(][A-Za-z_].* | [?+][a-z]*\}.* | \w+\|[\w{]+                # tuples, unions
    | \[?[0-9]{4}-[0-9]{2}-[0-9]{2}.* | v?[0-9]+(?:[.,:/-][0-9]{1,3})+%?  # dates, versions
    | (?:\w\w:){5,}\w* | [^@\s]+@[a-z0-9.-]+\.[a-z]{2,}                 # fingerprints, addresses
    """,
    re.VERBOSE,
)
# A word that needs only weak context: both letter cases, and digits or symbols among its letters.
PASSWORD_FORM = (
    r"(?=\S{0,64}[A-Z])(?=\S{0,64}(?:[A-Za-z][0-9]{1,4}[a-z]|[0-9][!@#$%*]|[a-z][!@#$%][0-9]))"
    r"(?=\S{0,64}[a-z])([\w!@#$%^&*]{8,64})"
)
_DIGIT_OR_SYMBOL = re.compile(r"\d|[^\w\s'’/.,:!?()-]|^[!/(]|[!?]\w")


def rate_value(value: str) -> ValueRating:
    """Return how unlike prose, code and example text `value` is."""
    if not value or REFERENCE_PATTERN.fullmatch(value) or PSEUDONYM.fullmatch(value):
        return ValueRating.REFERENCE
    words = split_identifier(value)
    if not words:
        return ValueRating.UNKNOWN
    if CONTEXT_WORDS["format_words"].issuperset(words):  # base64, 256-bit
        return ValueRating.REFERENCE
    if len(value) >= 16 and " " not in value and value.isascii() and is_random(value):
        return ValueRating.RANDOM
    if _DIGIT_OR_SYMBOL.search(value):
        is_sentence = " " in value and not CONTEXT_WORDS["function_words"].isdisjoint(words)
        return ValueRating.REFERENCE if is_sentence else ValueRating.MIXED
    if _is_example(value, words) or _is_prose(value, words):
        return ValueRating.REFERENCE
    return ValueRating.WORDS if DICTIONARY.issuperset(words) else ValueRating.UNKNOWN


def _is_example(value: str, words: list[str]) -> bool:
    """Return whether `value` is a placeholder such as `YOUR_API_KEY` or `db_password`."""
    is_label = words[-1] in CONTEXT_WORDS["example_words"] or (
        words[-1] in CONTEXT_WORDS["type_words"] and value[0].isupper()
    )
    return is_label or bool(re.match(r"(?i)your|my.?pass", value))


def _is_prose(value: str, words: list[str]) -> bool:
    """Return whether `value` continues a sentence, as in "password: required"."""
    if words[0] in CONTEXT_WORDS["function_words"]:
        return len(words) == 1 or not value.isalpha()
    is_status = words[0] in CONTEXT_WORDS["status_words"] and len(words) < 4
    return is_status or words[0] in CONTEXT_WORDS["commands"]
