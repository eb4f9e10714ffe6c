"""Decide whether a word that matches somebody's name refers to that person."""

import re
from collections.abc import Set
from typing import NamedTuple

from hf_mpc.privacy.lexicon import (
    CONTEXT_WORDS,
    DICTIONARY,
    GIVEN_NAMES,
    JARGON_WORDS,
    NAME_WORDS,
    UNSPACED_SCRIPTS,
)
from hf_mpc.privacy.name_usage import (
    ADDRESS_AFTER,
    BOT_COMMAND_BEFORE,
    GREETING_BEFORE,
    NAME_USAGES,
    REFERENCE_BEFORE,
    Usage,
)
from hf_mpc.privacy.name_variants import VariantType
from hf_mpc.privacy.spans import PSEUDONYM, SOMEONE, get_line_prefix

_SENTENCE_START = re.compile(r"(?:^|[.!?:\"“(*>-])\s*$")
_CLAUSE_START = re.compile(r"(?:^|[.!?,;]|\b(?:and|but|if|think|maybe))\s*$")
_CLAUSE_END = re.compile(r" ?(?:$|[,،!?؟;)\n]|[.:](?!\w))")
_OPENING_END = re.compile(r"$|[.!?]*\s(?!(?:is|was|has) (?!it|that|there|this))")
_AUXILIARY_AFTER = re.compile(r"['’]s\b| (?:is|was|has|had|can|will|would|did|does)\b")
_PREDICATE_AFTER = re.compile(rf"{_AUXILIARY_AFTER.pattern}|[!?]|$| (?:and|[a-z]{{3,}}ed)\b")
_DATE_BEFORE = re.compile(r"(?:\d|\b(?:in|of|since|until|last|next|by|early|late)) $")
_PLAIN_SPELLING = re.compile(r"..?|[a-z]+|[A-Z][a-z]+|[A-Z]+|[A-Za-z]+[0-9]")


class Occurrence(NamedTuple):
    """A match of a name in a text, with the evidence about it."""

    text: str
    start: int
    end: int
    key: str  # the folded name without its outer punctuation
    variant_type: VariantType
    is_speaker: bool  # the person speaks in this thread
    is_exact: bool  # the letter case and the punctuation match too
    usage: Usage
    is_in_code: bool
    url_prefix: str | None  # the part of the enclosing URL before the match


def is_ordinary_word(name: str) -> bool:
    """Return whether the lower-case `name` also occurs in texts that are not about a person."""
    if name in DICTIONARY or len(name) == 1:
        return True
    if name.isalnum():
        return name.isdigit() and len(name) < 6
    words = re.findall(r"[^\W_]+", name)
    is_phrase = " " in name and NAME_WORDS.isdisjoint(words) and DICTIONARY.issuperset(words)
    return is_phrase or (len(name) < 9 and "".join(words).isdigit())


def is_mention(occurrence: Occurrence, terms: Set[str], is_large_source: bool) -> bool:
    """Return whether `occurrence` refers to a person.

    Args:
        occurrence: The match to judge.
        terms: Folded names that the source uses as ordinary words.
        is_large_source: Whether the source has so many people that most words are a nickname.
    """
    text, start, end, key, variant_type, is_speaker, is_exact, usage, *_ = occurrence
    if usage is Usage.CONTRACTION or (variant_type is VariantType.SHORT_FORM and not is_speaker):
        return False
    if PSEUDONYM.fullmatch(key):
        return is_speaker or usage in NAME_USAGES
    if key in terms or is_ordinary_word(key):
        if is_speaker and is_exact and end - start > len(key) > 1 and usage is not Usage.CODE:
            return True  # written with the nickname's punctuation, as in `mouse_`
        is_jargon = key in terms or key in JARGON_WORDS
        return _is_word_used_as_name(occurrence, is_jargon, is_large_source)
    if variant_type is VariantType.FULL:
        is_phrase = DICTIONARY.issuperset(re.split(r"\W+|_", key)) and text[start:end].islower()
        return is_speaker or not is_phrase
    if variant_type is VariantType.INFLECTED and text[start].islower() and key.isascii():
        return False
    if usage in (Usage.TAGGED, Usage.ACCOUNT):
        return True
    if occurrence.url_prefix is not None:
        is_in_path = bool(re.search(r"\w/", occurrence.url_prefix))
        return is_in_path and is_speaker and variant_type >= VariantType.INITIALS and len(key) > 4
    return usage in NAME_USAGES or _is_name_without_cue(occurrence, is_large_source)


def _is_name_without_cue(occurrence: Occurrence, is_large_source: bool) -> bool:
    """Judge a name that is no known word, where nothing beside it marks it as a name."""
    text, start, end, key, variant_type, is_speaker, is_exact, usage, is_in_code, _ = occurrence
    written = text[start:end]
    is_handle = variant_type >= VariantType.INITIALS
    is_distinctive = is_exact and is_handle and not _PLAIN_SPELLING.fullmatch(written)  # LjL, k1l
    if usage is Usage.CODE:
        return is_speaker and is_distinctive
    if usage is Usage.COMPOUND:
        return is_speaker and is_handle and (len(key) > 2 or is_distinctive)
    if is_in_code:
        return is_distinctive or (is_handle and (is_speaker or key in GIVEN_NAMES))
    if re.match(f"[{UNSPACED_SCRIPTS}]", key):
        is_abbreviated = len(key) < 3 and not is_speaker and is_large_source
        return variant_type is not VariantType.SHORT_FORM and not is_abbreviated
    if re.fullmatch("[\u05d0-\u064a]{2,3}", key):  # without vowels, short names are also words
        return start == 0 or bool(_CLAUSE_END.match(text, end))
    is_capitalized = not written.islower() and not (written.isupper() and not is_exact)
    if is_speaker:
        return is_capitalized or variant_type is not VariantType.SHORT_FORM
    if usage is Usage.NOUN:
        return is_distinctive or (key in GIVEN_NAMES and is_capitalized)
    if key in GIVEN_NAMES:
        return is_capitalized or not written.isupper()
    if not is_handle:
        return is_capitalized and len(key) > 2 and not is_large_source
    return is_distinctive or len(key) > (3 if is_large_source else 2)


def _is_word_used_as_name(occurrence: Occurrence, is_jargon: bool, is_large_source: bool) -> bool:
    """Judge a name that is also an ordinary word. It needs positive evidence."""
    text, start, end, key, variant_type, is_speaker, _, usage, is_in_code, url_prefix = occurrence
    before = get_line_prefix(text, start)
    if is_in_code or url_prefix is not None:
        return is_speaker and usage is Usage.ACCOUNT and not is_jargon
    if usage is Usage.TAGGED:
        is_keyword = key in CONTEXT_WORDS["mention_keywords"] and not is_speaker
        return not is_keyword and not re.match(r"[(/]|\.\w", text[end : end + 2])
    if key == SOMEONE or key.isdigit() or (is_large_source and not is_speaker):
        return False
    if usage is Usage.ADDRESSED:
        has_colon = (address := ADDRESS_AFTER.match(text, end)) and address["sign"] == ":"
        if len(key) == 1 or key in CONTEXT_WORDS["sentence_openers"]:
            return is_speaker and bool(has_colon) and variant_type is VariantType.EXACT
        return key in NAME_WORDS or (is_speaker and variant_type >= VariantType.GIVEN)
    if len(key) == 1:
        return usage is Usage.NAMED and not key.isascii()  # a family name with an honorific
    if usage is Usage.ACCOUNT:
        return is_speaker and not is_jargon
    if usage not in (Usage.NAMED, Usage.NEUTRAL) or key in CONTEXT_WORDS["sentence_openers"]:
        return False
    if key in NAME_WORDS or (is_speaker and variant_type is VariantType.INFLECTED):
        return _is_name_word_used_as_name(occurrence, before)
    if not is_speaker or variant_type is not VariantType.EXACT:
        return is_speaker and usage is Usage.NAMED and text[start].isupper() and not is_jargon
    is_greeted = GREETING_BEFORE.search(before)
    if BOT_COMMAND_BEFORE.search(before) or (is_greeted and _CLAUSE_END.match(text, end)):
        return True
    opens_message = start == 0 and _OPENING_END.match(text, end)
    is_content_word = not is_jargon and key not in CONTEXT_WORDS["function_words"]
    return is_content_word and bool(opens_message or is_greeted or REFERENCE_BEFORE.search(before))


def _is_name_word_used_as_name(occurrence: Occurrence, before: str) -> bool:
    """Judge a word such as "Mark" or "Brown" by its case and its position in the sentence."""
    text, start, end, key, variant_type, is_speaker, _, usage, *_ = occurrence
    is_capitalized = text[start:end].istitle()
    if usage is Usage.NAMED and variant_type is not VariantType.INFLECTED:
        return (
            is_capitalized
            or not GREETING_BEFORE.search(before)
            or bool(_CLAUSE_END.match(text, end))
        )
    is_given_name = variant_type >= VariantType.GIVEN
    if not is_capitalized:
        is_subject = _CLAUSE_START.search(before) and _AUXILIARY_AFTER.match(text, end)
        return is_speaker and is_given_name and bool(is_subject)
    is_month = key in ("april", "may", "june", "august")
    after = text[end : end + 3]
    if is_month and (_DATE_BEFORE.search(before) or re.match(r" \d", after)):
        return False
    is_in_title = re.match(" [A-Z][a-z]", after) or re.search(r"\w [A-Z][a-z]+ $", before)
    if is_in_title or not (is_speaker or is_given_name):
        return False
    return not _SENTENCE_START.search(before) or (
        is_given_name and bool(_PREDICATE_AFTER.match(text, end))
    )
