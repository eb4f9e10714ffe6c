"""Parse the cells of a table, as people and spreadsheets write them."""

import re
from decimal import Decimal
from typing import Any
from unicodedata import normalize

from hf_mpc.data.splits import parse_split_name
from hf_mpc.errors import MpcError

_NULLS = {"", "null", "none", "nan", "nat", "na", "n/a", "#n/a", "<na>", "\\n", "-"}
_TRUE_VALUES = {"true", "t", "yes", "y", "1", "x", "✓", "✔", "accepted", "wahr", "vrai"}
_FALSE_VALUES = {"false", "f", "no", "n", "0", "falsch", "faux"}
_INTEGRAL_FLOAT = re.compile(r"(-?\d+)[.,]0+")
_EXPONENT = re.compile(r"\d(?:[.,](\d+))?[eE]\+(\d\d)")
_GROUPED_INTEGER = re.compile(r"[+-]?[1-9]\d{0,2}(?:[, '’]\d{3})+")
_INTEGER = re.compile(r"[+-]?\d{1,18}")
_NEGATIVE = re.compile(r"^\((.+)\)$|^(.+)-$")  # accounting notations


class SpellingTable(dict[str, str]):
    """Maps values that differ only in case, spacing or Unicode form to their first spelling."""

    def canonicalize(self, text: str) -> str:
        """Return the first spelling of `text` that this table was given."""
        text = _strip_zero_fraction(text)
        return self.setdefault(" ".join(normalize("NFKC", text).casefold().split()), text)


def format_value(value: Any) -> str:
    """Return a scalar as stripped text; None and NaN give an empty string."""
    return "" if value is None or value != value else str(value).strip()


def is_null(text: str) -> bool:
    """Return whether `text` is empty or a marker of a missing value, such as "N/A"."""
    return text.lower() in _NULLS


def parse_id(text: str, location: str) -> str | None:
    """Return the id in `text`, with "7.0" and "7E+00" as "7". `location` is for errors."""
    text = normalize("NFKC", text)
    if match := _EXPONENT.fullmatch(text):
        if len(match[1] or "") < int(match[2]) > 10:  # spreadsheets round from 12 digits on
            raise MpcError(
                f"{location}: the id {text} has lost digits; export the id columns as text"
            )
        text = f"{Decimal(text.replace(',', '.')):f}"
    return None if is_null(text) else _strip_zero_fraction(text)


def parse_integer(text: str) -> int | None:
    """Return the integer in `text`, or None for a missing value. Raise `ValueError` otherwise."""
    if is_null(text):
        return None
    digits = _NEGATIVE.sub(r"-\1\2", normalize("NFKC", text).replace("−", "-"))
    if _GROUPED_INTEGER.fullmatch(digits):
        digits = re.sub("[, '’]", "", digits)
    elif _EXPONENT.fullmatch(digits.removeprefix("-")):
        digits = f"{Decimal(digits.replace(',', '.')):f}"
    if not _INTEGER.fullmatch(digits := _strip_zero_fraction(digits)):
        raise ValueError(f"{text[:40]!r} is not an integer")
    return int(digits)


def parse_boolean(text: str) -> bool | None:
    """Return the boolean in `text`, or None for a missing value. Raise `ValueError` otherwise."""
    if is_null(text):
        return None
    value = _strip_zero_fraction(text.lower())
    if value not in _TRUE_VALUES and value not in _FALSE_VALUES:
        raise ValueError(f"{text[:40]!r} is neither true nor false")
    return value in _TRUE_VALUES


def parse_split(text: str, location: str) -> str | None:
    """Return the split in `text`, or None for a missing value. `location` is for errors."""
    if not is_null(text) and not parse_split_name(text):
        raise MpcError(
            f"{location}: the split {text!r} is not train, validation or test; rename it, or pass "
            "--columns split= to ignore the column"
        )
    return parse_split_name(text)


def _strip_zero_fraction(text: str) -> str:
    match = _INTEGRAL_FLOAT.fullmatch(text)
    return match[1] if match else text
