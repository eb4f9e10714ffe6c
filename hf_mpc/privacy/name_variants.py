"""Derive the forms by which a text may refer to a person from that person's name."""

import re
import unicodedata
from collections.abc import Iterator
from enum import IntEnum

from hf_mpc.privacy.lexicon import (
    CONTEXT_WORDS,
    DICTIONARY,
    GIVEN_NAMES,
    NAME_WORDS,
    PERSONAL_NAMES,
    SHORT_FORMS,
    UNSPACED_SCRIPTS,
)


class VariantType(IntEnum):
    """How a variant relates to the name. A higher value identifies the person more surely."""

    SHORT_FORM = 0  # Jen; counts only in threads where the person speaks
    INFLECTED = 1  # Kowalskis, Ивана
    FAMILY = 2
    GIVEN = 3
    INITIALS = 4  # jkowalski
    EXACT = 5  # a name or alias from the source
    FULL = 6  # Jennifer Kowalski, jenniferkowalski


# Valid RE2. A name that matches neither pattern has no variants.
COMPOUND_NAME_HINT = r"[ .,@(|#]|[^ -~]"
HANDLE_PREFIX = r"^(?P<prefix>[A-Za-z][a-z]{2,})[_A-Z0-9-]"

_NAME_PART = re.compile(r"[^\W\d_](?:[^\W\d_]|['’\u0300-\u036f\u0900-\u0dff\u0e31-\u0e4e-])*")
_DECORATION = re.compile(r"\([^()]*\)?|\[[^\[\]]*\]?|#[0-9]{1,4}$|\b(?:he|she|they)/\w+")
_NAME_SEPARATOR = re.compile(r"[|@/•·]| [-–—] | (?:from|at) ")
_TRANSLITERATION = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ß": "ss", "ø": "oe", "å": "aa"})
# (the end of a name, what replaces it in the other grammatical cases); the first match applies
_INFLECTIONS = [
    (re.compile(ending + "$"), replacements.split())
    for ending, replacements in (
        ("(?<=[кцн])ий", "ого ому им ом ия ию ием"),
        ("ая", "ой ую"),
        ("а", "ы и е у ой ей ою і"),
        ("я", "и е ю ей ї"),
        ("[йь]", "я ю ем е и"),
        ("(?<=[б-щ])", "а у ом ем е ым ові"),
        ("ς", "υ"),
        ("(?<=[sc]k)i", "is iego iemu im"),
        ("(?<=[sc]k)a", "as iej ą"),
        ("a", "as ę ą y u ie ou"),
        ("(?<=[b-df-hj-np-tv-xz])", "s a em owi ovi"),
        ("(?<=[eiouy])", "s"),
    )
]
_PROCLITICS = {"[\u0621-\u064a]": "ولبف", "[\u05d0-\u05ea]": "ולבשמ"}  # "and", "to", "with"


class _FoldTable(dict[int, str]):
    def __missing__(self, code: int) -> str:
        character = chr(code).lower()[0]
        if code < 0x400 or 0x1E00 <= code < 0x2000:  # Latin and Greek
            character = unicodedata.normalize("NFD", character)[0]
        self[code] = character.translate(str.maketrans("øłđıёς’", "oldiеσ'"))
        return self[code]


_FOLD_TABLE = _FoldTable()


def fold_text(text: str) -> str:
    """Return `text` in lower case and without accents. Every character keeps its index."""
    return text.lower() if text.isascii() else text.translate(_FOLD_TABLE)


def derive_variants(name: str) -> dict[str, VariantType]:
    """Return the type of each spelling that may refer to `name`, which is itself one of them."""
    if name.lower() in CONTEXT_WORDS["role_labels"]:
        return {}
    variants = {name: VariantType.EXACT}
    for spelling, variant_type in _derive_from_name(unicodedata.normalize("NFC", name)):
        forms = [spelling]
        if not spelling.isascii():
            forms += [unicodedata.normalize("NFD", spelling), spelling.translate(_TRANSLITERATION)]
        for form in forms:
            variants[form] = max(variant_type, variants.get(form, variant_type))
    return variants


def _derive_from_name(name: str) -> Iterator[tuple[str, VariantType]]:
    handle = re.match(HANDLE_PREFIX, name)
    if handle and handle[1].lower() in GIVEN_NAMES:
        yield handle[1], VariantType.SHORT_FORM
    if len(name) > 100 or not re.search(COMPOUND_NAME_HINT, name):
        return
    yield name, VariantType.EXACT
    for nickname in re.findall(r"""["“(](\w+)["”)]""", name):  # Xiaoming (Jack) Wang
        if fold_text(nickname) in PERSONAL_NAMES:
            yield nickname, VariantType.GIVEN
    bare_name = _strip_decorations(name)
    if not bare_name:
        return
    yield bare_name, VariantType.EXACT
    parts = [part.strip("-'’") for part in _NAME_PART.findall(bare_name)]
    if any(map(str.isdigit, bare_name)) and " " not in bare_name:
        return
    if "," in bare_name:  # Lima, Ana
        parts = parts[1:] + parts[:1]
    folded_parts = [fold_text(part) for part in parts]
    is_description = all(part in DICTIONARY and part not in NAME_WORDS for part in folded_parts)
    if is_description or not CONTEXT_WORDS["organization_words"].isdisjoint(folded_parts[1:]):
        return  # "Support Agent", "Quillex Team"
    if re.fullmatch(f"[{UNSPACED_SCRIPTS}]+", "".join(parts)):
        yield from _derive_unspaced(parts)
    else:
        yield from _derive_spaced(parts, is_handle=" " not in bare_name)


def _strip_decorations(name: str) -> str:
    """Return the personal name in a display name such as "Timo | Quillex (he/him)"."""
    segments = [part.strip() for part in _NAME_SEPARATOR.split(_DECORATION.sub(" ", name))]
    segments = [" ".join(segment.split()) for segment in segments if _NAME_PART.search(segment)]
    for segment in segments:
        if fold_text(re.split("[ .,]", segment)[0]) in GIVEN_NAMES:
            break
    else:
        segment = segments[0] if segments else ""
    person, _, rest = segment.partition(", ")
    return person if " " in person and rest else segment  # Ana Lima, Acme


def _derive_spaced(parts: list[str], is_handle: bool) -> Iterator[tuple[str, VariantType]]:
    skipped_words = CONTEXT_WORDS["name_particles"] | CONTEXT_WORDS["titles"]
    is_capitalized = any(part.istitle() for part in parts)
    parts = [
        part
        for index, part in enumerate(parts)
        if (fold_text(part) not in skipped_words or (index == 0 and fold_text(part) in GIVEN_NAMES))
        and not (index and is_capitalized and part.islower())
    ]
    for index, part in enumerate(parts):
        folded = fold_text(part)
        is_word = folded in DICTIONARY and folded not in NAME_WORDS
        if len(part) < (3 if is_handle else 2) or (is_word and (is_handle or not part.istitle())):
            continue
        yield part, VariantType.FAMILY if index else VariantType.GIVEN
        if "-" in part and index:
            yield from ((half, VariantType.FAMILY) for half in part.split("-") if len(half) > 3)
        if not is_word:
            yield from ((form, VariantType.INFLECTED) for form in _inflect_name(part))
        if index == 0:
            prefixes = (folded[:length] for length in range(3, len(folded) - 1))
            short_forms = [*SHORT_FORMS.get(folded, ()), *PERSONAL_NAMES.intersection(prefixes)]
            yield from ((form.title(), VariantType.SHORT_FORM) for form in short_forms)
    if len(parts) < 2:
        return
    given, family = parts[0], parts[-1]
    if min(len(given), len(family)) > 1:
        for separator in " ", "", ".", "_", "-":
            yield given + separator + family, VariantType.FULL
        yield from ((family + joiner + given, VariantType.FULL) for joiner in (" ", ", ", "", "."))
    handles = [given[0] + joiner + family for joiner in ("", ".", "_") if len(family) > 3]
    handles += [given + family[0]] * (len(given) > 3 and len(family) > 1)
    for handle in handles:
        if fold_text(handle) not in DICTIONARY and fold_text(handle) not in GIVEN_NAMES:
            yield handle.lower(), VariantType.INITIALS


def _inflect_name(part: str) -> Iterator[str]:
    for script, proclitics in _PROCLITICS.items():
        if re.match(script, part) and len(part) > 3:
            yield from (proclitic + part for proclitic in proclitics)
    for ending, replacements in _INFLECTIONS if len(part) > 3 else ():
        if match := ending.search(part):
            forms = (part[: match.start()] + suffix for suffix in replacements)
            yield from (form for form in forms if fold_text(form) not in GIVEN_NAMES)
            return


def _derive_unspaced(parts: list[str]) -> Iterator[tuple[str, VariantType]]:
    """Split a Chinese, Japanese or Korean name, in which the family name comes first."""
    joined = "".join(parts)
    if len(parts) == 1 and 2 <= len(joined) <= 5 and re.fullmatch("[\u3400-\ud7af]+", joined):
        family_length = 1 if len(joined) < 4 else 2
        parts = [joined[:family_length], joined[family_length:]]
        if len(joined) == 3:
            yield joined[:2], VariantType.SHORT_FORM  # a Japanese family name
    yield joined, VariantType.EXACT
    yield from ((part, VariantType.GIVEN) for part in parts)
