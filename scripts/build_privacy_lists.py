"""Regenerate the redaction tables that come from phonenumbers, python-stdnum and Faker.

    uv run --with faker python scripts/build_privacy_lists.py

A published model has only torch and transformers, so it cannot import these libraries. Their data
is compiled to text files, which `prepare` and the model both read.
"""

import importlib
import pkgutil
import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import faker.providers.person
import phonenumbers
from phonenumbers import PhoneMetadata, PhoneNumberFormat, PhoneNumberType
from stdnum import numdb

LIST_DIRECTORY = Path(__file__).resolve().parents[1] / "hf_mpc" / "privacy" / "lists"
NUMBER_TYPES = (PhoneNumberType.FIXED_LINE, PhoneNumberType.MOBILE, PhoneNumberType.TOLL_FREE)
# A name from any other locale must occur in two languages, which keeps the list short.
COMPLETE_LOCALES = ("en_US", "en_GB", "en_IN", "pt_BR", "pl_PL")


def build_phone_plans() -> Iterator[str]:
    """Yield a line per region: calling code, trunk prefix, digit groupings and number pattern."""
    yield f"# From phonenumbers {phonenumbers.__version__} (libphonenumber, Apache-2.0)."
    yield "# Calling code, trunk prefix, digit groupings, pattern of the national number."
    for region in sorted(phonenumbers.SUPPORTED_REGIONS):
        metadata = PhoneMetadata.metadata_for_region(region)
        groupings = set()
        for number_type in NUMBER_TYPES:
            if number := phonenumbers.example_number_for_type(region, number_type):
                groups = re.findall(
                    r"\d+", phonenumbers.format_number(number, PhoneNumberFormat.NATIONAL)
                )
                groupings.add("-".join(str(len(group)) for group in groups))
        yield (
            f"{metadata.country_code} {metadata.national_prefix or '-'} "
            f"{','.join(sorted(groupings))} {metadata.general_desc.national_number_pattern}"
        )


def build_iban_lengths() -> Iterator[str]:
    """Yield each country code joined to the length of its IBANs."""
    yield "# Country code and IBAN length, from the SWIFT registry as read by python-stdnum."
    entries = [
        f"{country}{4 + sum(map(int, re.findall(r'[0-9]+', properties['bban'])))}"
        for _, country, _, properties, _ in numdb.get("iban").prefixes
    ]
    yield from textwrap.wrap(" ".join(entries), 100)


def build_given_names() -> Iterator[str]:
    """Yield the common given names of Faker's Latin-script locales, unaccented."""
    yield "# Given names from Faker, Copyright (c) 2012 Daniele Faraglia, MIT licence."
    names_by_language: dict[str, set[str]] = {}
    names = set()
    for module in pkgutil.iter_modules(faker.providers.person.__path__):
        provider = importlib.import_module(f"faker.providers.person.{module.name}").Provider
        if isinstance(provider.first_names, property):
            continue
        unaccented = (
            re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", name)).lower()
            for name in provider.first_names
        )
        locale_names = {name for name in unaccented if re.fullmatch("[a-z]{3,}", name)}
        names_by_language.setdefault(module.name[:2], set()).update(locale_names)
        if module.name in COMPLETE_LOCALES:
            names |= locale_names
    counts = Counter(name for group in names_by_language.values() for name in group)
    names |= {name for name, count in counts.items() if count >= 2 and len(name) > 3}
    yield from textwrap.wrap(" ".join(sorted(names)), 100)


def main() -> None:
    for name, lines in {
        "phone_plans.txt": build_phone_plans(),
        "iban_lengths.txt": build_iban_lengths(),
        "given_names.txt": build_given_names(),
    }.items():
        (LIST_DIRECTORY / name).write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
