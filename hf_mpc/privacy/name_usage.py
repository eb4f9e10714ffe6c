"""Classify how a word is used at one position of a text: as a name, a noun or code."""

import re
from enum import Enum, auto

from hf_mpc.privacy.lexicon import CONTEXT_WORDS, build_alternation
from hf_mpc.privacy.spans import get_line_prefix


class Usage(Enum):
    """What the text around a word shows."""

    CONTRACTION = auto()  # I'll, aren't
    TAGGED = auto()  # @ana, u/ana
    ACCOUNT = auto()  # /home/ana, ana@laptop, github.com/ana
    ADDRESSED = auto()  # "ana: ..."
    NAMED = auto()  # thanks ana, ana said, Dr Lima
    CODE = auto()  # import ana, ana.login(), --ana
    COMPOUND = auto()  # ana-laptop, backup_ana
    NOUN = auto()  # the ana, in ana
    NEUTRAL = auto()


NAME_USAGES = frozenset({Usage.TAGGED, Usage.ADDRESSED, Usage.NAMED})
TERM_USAGES = frozenset({Usage.CODE, Usage.NOUN})


def _build_cue(*sections: str) -> str:
    return build_alternation(word for section in sections for word in CONTEXT_WORDS[section])


GREETING_BEFORE = re.compile(rf"(?i)\b{_build_cue('greetings')},? $")
REFERENCE_BEFORE = re.compile(
    rf"(?i)\b(?:{_build_cue('referring_words')}|{_build_cue('titles')}\.?) $"
)
BOT_COMMAND_BEFORE = re.compile(r"^!\w[\w. -]*[|>] ?$")  # `!grub | ana` sends ana the text on grub
SPEECH_AFTER = re.compile(rf" {_build_cue('speech_verbs')}\b")
HONORIFIC_AFTER = re.compile(rf" ?{_build_cue('honorifics')}|-(?:san|sama|kun|ji)\b")
ADDRESS_AFTER = re.compile(r" ?(?P<sign>[:,，：])(?![/:\\0-9])")

_CONTRACTION = re.compile(r"(?i)(?<=\w['’])(?:ll|ve|re|d|s|t|m)\b|\w+n['’]t\b")
_TAG_BEFORE = re.compile(r"(?:(?<![A-Za-z0-9_@])@|\bu\\?/)$")
_ACCOUNT_BEFORE = re.compile(
    r"(?i)(?:[/\\](?:home|users?|u|people|profile)[/\\]+|~|/@|/run/media/|linkedin\.com/in/|\bt\.me/"
    r"|\b(?:git(?:hub|lab)|twitter|x|facebook|instagram|huggingface|bitbucket|codeberg)\.\w+[/:])$"
)
_ACCOUNT_AFTER = re.compile(r"@\w|\.(?:github\.io|wordpress\.com|blogspot\.com|substack\.com)")
_CODE_BEFORE = re.compile(
    rf"(?i)(?:\b{_build_cue('software_verbs')} |\w\.(?<!\w\w\w\.)|::|(?<!\w)(?:--?|[#$])|\$\{{)$"
)
_CODE_AFTER = re.compile(
    r"\.[A-Za-z_]+[(.]|\.[a-z]\w+\b(?![ '’][a-z])|[(=]|::|\[\w|://| import | v?[0-9]+\.[0-9]"
    rf"| (?i:{_build_cue('software_nouns')})\b"
)
_COMPOUND_BEFORE = re.compile(r"[\w*][-_.]$|(?:^|[\s\"'(=:])[~.]*/(?:\S*/)?$")
_COMPOUND_AFTER = re.compile(r"[-_]\w|\.[a-z0-9]")
_DETERMINER_BEFORE = re.compile(rf"(?i)\b{_build_cue('determiners')} $")


def classify_usage(text: str, start: int, end: int) -> Usage:
    """Return how `text[start:end]` is used, judged by the characters and words beside it."""
    before = get_line_prefix(text, start, 32)
    if not before.strip() and ADDRESS_AFTER.match(text, end):
        return Usage.ADDRESSED
    if _TAG_BEFORE.search(before):
        return Usage.TAGGED
    if _CONTRACTION.match(text, start):
        return Usage.CONTRACTION
    is_pasted_line = before.endswith("<") and text.startswith("> ", end)
    if is_pasted_line or _ACCOUNT_AFTER.match(text, end) or _ACCOUNT_BEFORE.search(before):
        return Usage.ACCOUNT
    is_greeted = GREETING_BEFORE.search(before)
    if _CODE_BEFORE.search(before) or (not is_greeted and _CODE_AFTER.match(text, end)):
        return Usage.CODE
    if HONORIFIC_AFTER.match(text, end):
        return Usage.NAMED
    if _COMPOUND_BEFORE.search(before) or _COMPOUND_AFTER.match(text, end):
        return Usage.COMPOUND
    if _DETERMINER_BEFORE.search(before):
        return Usage.NOUN
    is_referred_to = REFERENCE_BEFORE.search(before) or BOT_COMMAND_BEFORE.search(before)
    if is_greeted or is_referred_to or SPEECH_AFTER.match(text, end):
        return Usage.NAMED
    return Usage.NEUTRAL
