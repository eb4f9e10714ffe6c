"""Find phone numbers, payment card numbers and IBANs.

The numbering plans and IBAN lengths are compiled from phonenumbers and python-stdnum by
scripts/build_privacy_lists.py, so that a published model needs neither library.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from hf_mpc.privacy.lexicon import CONTEXT_WORDS, build_alternation, parse_rows, parse_words
from hf_mpc.privacy.spans import (
    CARD,
    IBAN,
    PHONE,
    Span,
    find_url_prefix,
    get_line_prefix,
    split_identifier,
)
from hf_mpc.utils.resources import read_resource

NUMBER_HINT = r"(?:^|[^0-9a-z/])[0-9](?:[^0-9a-z,:]{0,3}[0-9]){6}"
IBAN_HINT = r"(?:^|[^0-9a-z])[a-z][a-z][0-9][0-9][ -]?[a-z0-9]{4}[ -]?[a-z0-9]{4}[ -]?[a-z0-9]{3}"

_MAX_PHONE_GROUPS = 7
_MIN_COMPLETE_LENGTH = 12  # 415-555-0132
_PHONE_PUNCTUATION = re.compile(r"^\(?\+|\)|[0-9]-[0-9]+-")
_DIGIT_GROUP = re.compile(r"\S+")
_NUMBER = re.compile(
    r"(?<![A-Za-z0-9_/#$€£%+\\-])(?<![A-Za-z0-9]\.(?<![Tt]el\.))(?<![0-9]:)\(?\+?[0-9]"
    r"(?:\)?[ \u00a0]?[./\u2010-\u2013-]?[ \u00a0]?\(?[0-9])++(?![A-Za-z_%]|:[0-9]|-[A-Z]\b)"
)
_PHONE_CUE = re.compile(
    rf"(?i)(?<![a-z]){build_alternation(CONTEXT_WORDS['phone_cues'])}(?![a-z])"
    r"(?:[\W_]|(?:me|us|him|her|at|on|is|no|nr|number|my|mich|an|unter|al|au|para|по|мне|номер)(?!\w)"
    r"|[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]){0,12}$"
)
_PHONE_CUE_AFTER = re.compile(r" is (?:my|his|her|our) (?:number|phone|mobile|cell)")
_NOT_PHONE = re.compile(
    r"""(?:19|20)\d\d([-./])\d\d?\1\d\d?\b.* | \d\d?([-./])\d\d?\2(?:19|20)\d\d\b.*  # dates
    | (?:19|20)\d\d[ -]+(?:19|20)\d\d | (?:0[0-7]{3}\ ?){3}         # years, file modes
    | \+?\d{1,3}(?:\.\d{1,3}){3} | \d+\.\d\d?\.\d+\.\d+              # IP addresses, versions
    | (?!\+\d\d?\.\d{9,10}$)[^.]*\.[^.]* | .*\.\d+\W*[ -].*\..*     # decimals""",
    re.VERBOSE,
)
_PHONE_POSITION = re.compile(r"(?i)(?:^|\b(?:at|on|is|to|try|or|me)|[,(]|[^ -~]) ?$")
_UNIT = re.compile(r"(?i) ?(?:[kmg]i?b|bytes?|bits?|ms|ns|seconds|times|rows|items|hz)\b")
# A language's script identifies the plan of a number that is written without separators.
_SCRIPT_CALLING_CODES = {
    "[\u4e00-\u9fff]": "86",
    "[\u3040-\u30ff]": "81",
    "[\uac00-\ud7af]": "82",
    "[а-я]": "7",
}

_CARD = re.compile(
    r"(?<![\w./-])(?<![0-9] )(?=4|5[1-5]|2[2-7]|3[04-8]|6[0245])[0-9]{4}"  # an issuer's prefix
    r"(?:[0-9]{10,12}|([ -])(?:[0-9]{4}\1[0-9]{4}\1[0-9]{4}|[0-9]{6}\1[0-9]{4,5}))"
    r"(?![\w-]|\.[0-9])",
    re.ASCII,
)
_IBAN_START = re.compile(r"(?<![A-Za-z0-9-])([A-Za-z]{2})[0-9]{2}")
_IBAN_LENGTHS = {
    entry[:2]: int(entry[2:])
    for entry in parse_words(read_resource("privacy/lists/iban_lengths.txt"))
}


class _NumberingPlan(NamedTuple):
    calling_code: str
    trunk_prefix: str
    groupings: str
    pattern: str


@cache
def _load_plans(calling_code: str | None = None) -> list[_NumberingPlan]:
    rows = parse_rows(read_resource("privacy/lists/phone_plans.txt"))
    return [_NumberingPlan(*row) for row in rows if calling_code in (None, row[0])]


def _is_valid_number(plan: _NumberingPlan, digits: str) -> bool:
    return any(
        re.fullmatch(plan.pattern, d) for d in {digits, digits.removeprefix(plan.trunk_prefix)}
    )


def find_phone_numbers(text: str) -> Iterator[Span]:
    """Yield the phone numbers in `text`. Bare digits need a cue, as they may be any number."""
    for match in _NUMBER.finditer(text):
        candidates = [
            (start, end)
            for start, end in (_list_candidates(match) if len(match[0]) >= 7 else ())
            if not _NOT_PHONE.fullmatch(text, start, end)
        ]
        if not candidates or _UNIT.match(text, match.end()):
            continue
        if find_url_prefix(text, match.start()) is not None:
            continue
        line_prefix = get_line_prefix(text, match.start())
        has_cue = bool(_PHONE_CUE.search(line_prefix) or _PHONE_CUE_AFTER.match(text, match.end()))
        context = split_identifier(line_prefix)[-2:]
        if not has_cue and not CONTEXT_WORDS["identifier_words"].isdisjoint(context):
            continue
        position = 0
        for start, end in candidates:
            if start >= position and _is_phone(text[start:end], has_cue, line_prefix):
                position = end
                yield Span(start, end, PHONE, "phone number")


def _list_candidates(match: re.Match[str]) -> Iterator[tuple[int, int]]:
    """Yield the spans within `match` that may be a phone number. Other numbers can adjoin one."""
    text = match.string
    if not _PHONE_PUNCTUATION.search(match[0]):
        yield match.start() + match[0].startswith("("), match.end()
        return
    groups = [group.span() for group in _DIGIT_GROUP.finditer(text, *match.span())]
    for index, (start, group_end) in enumerate(groups):
        is_complete = group_end - start >= _MIN_COMPLETE_LENGTH
        for _, end in reversed(groups[index : index + (1 if is_complete else _MAX_PHONE_GROUPS)]):
            number = text[start:end]
            if (start, end) == match.span() or _PHONE_PUNCTUATION.search(number):
                yield start + (number[0] == "(" and ")" not in number), end


def _is_phone(number: str, has_cue: bool, line_prefix: str) -> bool:
    groups = re.findall("[0-9]+", number)
    digits = "".join(groups)
    if not 7 <= len(digits) <= 17 or not number[-1].isdigit():
        return False
    has_exit_code = re.match("00[1-9]", digits) and len(groups) > 2 and len(digits) > 11
    if number.lstrip("(").startswith("+") or has_exit_code:
        digits = digits.removeprefix("00")
        plans = (plan for length in (1, 2, 3) for plan in _load_plans(digits[:length]))
        is_valid = any(_is_valid_number(plan, digits[len(plan.calling_code) :]) for plan in plans)
        is_grouped = len(groups) > 2 and not re.search(r"\.| -", number)
        return len(digits) <= 15 and (has_cue or (len(digits) >= 10 and (is_valid or is_grouped)))
    if has_cue:  # "cell" and "call" also precede other numbers
        is_labelled = re.search(r"(?i)phon|tel|num|me\b|[:：]|[^ -~]", line_prefix[-16:])
        return len(digits) <= 15 and bool(len(groups) > 1 or len(digits) > 9 or is_labelled)
    if len(groups) > 1:
        return 10 <= len(digits) <= 12 and _is_national_number(number, groups, line_prefix)
    return len(digits) == 11 and any(
        _is_valid_number(plan, digits)
        for script, calling_code in _SCRIPT_CALLING_CODES.items()
        if re.search(script, line_prefix)
        for plan in _load_plans(calling_code)
    )


def _is_national_number(number: str, groups: list[str], line_prefix: str) -> bool:
    """Return whether some country writes a valid number with the digit `groups` of `number`."""
    if re.search(r" -\d|\. ", number):
        return False
    if re.match(r"\(?0[1-9]", number) and min(map(len, groups)) >= 2:
        plans = [plan for plan in _load_plans() if plan.trunk_prefix == "0"]
    else:
        # Sizes and counts are grouped like phone numbers, but they are round.
        values = [int(group) for group in groups if len(group) > 1]
        is_round = [value % 50 == 0 or value.bit_count() == 1 for value in values]
        is_measurement = len(groups) < 3 or any(is_round) or not _PHONE_POSITION.search(line_prefix)
        if all(is_round) or (is_measurement and re.fullmatch(r"[\d\s]+", number)):
            return False
        national_groups = groups[1:] if groups[0] == "1" else groups  # North America's prefix
        grouping = "-".join(str(len(group)) for group in national_groups)
        plans = [plan for plan in _load_plans() if grouping in plan.groupings.split(",")]
    return any(_is_valid_number(plan, "".join(groups)) for plan in plans)


def has_luhn_checksum(digits: str) -> bool:
    """Return whether the last of `digits` is their Luhn check digit."""
    products = (int(digit) * (1 + index % 2) for index, digit in enumerate(reversed(digits)))
    return sum(product // 10 + product % 10 for product in products) % 10 == 0


def find_card_numbers(text: str) -> Iterator[Span]:
    """Yield the numbers in `text` that have a card issuer's prefix and a valid checksum."""
    for match in _CARD.finditer(text):
        digits = re.sub("[ -]", "", match[0])
        context = split_identifier(get_line_prefix(text, match.start()))[-2:]
        if (
            has_luhn_checksum(digits)
            and (len(digits) >= 16 or digits[0] == "3")
            and CONTEXT_WORDS["identifier_words"].isdisjoint(context)
            and not _UNIT.match(text, match.end())
            and find_url_prefix(text, match.start()) is None
        ):
            yield Span(*match.span(), CARD, "card number")


def find_ibans(text: str) -> Iterator[Span]:
    """Yield the IBANs in `text` that have their country's length and a valid checksum."""
    for start in _IBAN_START.finditer(text):
        if length := _IBAN_LENGTHS.get(start[1].upper()):
            pattern = re.compile(rf"(?:[ -]?[A-Za-z0-9]){{{length - 4}}}(?![A-Za-z0-9])")
            if account := pattern.match(text, start.end()):
                characters = re.sub("[ -]", "", account[0]) + start[0]
                if int("".join(str(int(character, 36)) for character in characters)) % 97 == 1:
                    yield Span(start.start(), account.end(), IBAN, "IBAN")
