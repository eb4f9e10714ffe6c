"""Mask the credentials, addresses and account numbers in a text."""

import re
from collections.abc import Callable, Iterable, Iterator

from hf_mpc.privacy.addresses import (
    EMAIL_HINT,
    HOME_DIRECTORY_HINT,
    IP_ADDRESS_HINT,
    find_emails,
    find_home_directories,
    find_ip_addresses,
)
from hf_mpc.privacy.credential_commands import (
    COMMAND_HINT,
    PASSWORD_FORM_HINT,
    SEED_PHRASE_HINT,
    find_command_credentials,
    find_password_forms,
    find_seed_phrases,
)
from hf_mpc.privacy.credential_labels import LABEL_HINT, find_labelled_credentials
from hf_mpc.privacy.numbers import (
    IBAN_HINT,
    NUMBER_HINT,
    find_card_numbers,
    find_ibans,
    find_phone_numbers,
)
from hf_mpc.privacy.random_tokens import (
    PRIVATE_KEY_HINT,
    RANDOM_TOKEN_HINT,
    URL_KEY_HINT,
    find_private_keys,
    find_random_tokens,
    find_url_keys,
)
from hf_mpc.privacy.spans import (
    CARD,
    EMAIL,
    IBAN,
    IP_ADDRESS,
    PHONE,
    TOKEN,
    Span,
    lower_text,
    replace_spans,
)

PLACEHOLDERS = (EMAIL, PHONE, TOKEN, IP_ADDRESS, CARD, IBAN)

# A detector runs only on texts that match its hint, in any letter case. A hint means the same to
# `re` and to RE2, so `prepare` can search a whole column for the messages that need one.
_DETECTORS: dict[str, list[Callable[[str], Iterator[Span]]]] = {
    PRIVATE_KEY_HINT: [find_private_keys],
    RANDOM_TOKEN_HINT: [find_random_tokens],
    URL_KEY_HINT: [find_url_keys],
    COMMAND_HINT: [find_command_credentials],
    LABEL_HINT: [find_labelled_credentials],
    PASSWORD_FORM_HINT: [find_password_forms],
    SEED_PHRASE_HINT: [find_seed_phrases],
    EMAIL_HINT: [find_emails],
    IP_ADDRESS_HINT: [find_ip_addresses],
    IBAN_HINT: [find_ibans],
    NUMBER_HINT: [find_card_numbers, find_phone_numbers],
    HOME_DIRECTORY_HINT: [find_home_directories],
}
MASK_HINTS = tuple(_DETECTORS)


def match_hints(text: str) -> list[str]:
    """Return the patterns of `MASK_HINTS` that occur in `text`."""
    lowered = lower_text(text)
    return [hint for hint in MASK_HINTS if re.search(hint, lowered)]


def find_secrets(text: str, hints: Iterable[str]) -> list[Span]:
    """Return the spans of `text` to mask, as found by the detectors of `hints`."""
    return [span for hint in hints for detector in _DETECTORS[hint] for span in detector(text)]


def mask_secrets(text: str) -> str:
    """Return `text` with a placeholder for each credential, address and account number.

    The account name in a home directory becomes "someone". Masking the result changes nothing.
    """
    while (masked := replace_spans(text, find_secrets(text, match_hints(text)))) != text:
        text = masked  # one placeholder can change the context of the text beside it
    return text
