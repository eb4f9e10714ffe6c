"""The comment at the end of a generated card, by which later edits are detected."""

import hashlib

_PREFIX = "\n<!-- hf-mpc rewrites this file until you edit it: "


def sign_card(text: str) -> str:
    """Return the card `text` with a comment that holds its checksum."""
    return f"{text}{_PREFIX}{hashlib.sha256(text.encode()).hexdigest()[:12]} -->\n"


def is_signed_card(text: str) -> bool:
    """Return whether `text` has a signature, valid or not."""
    return _PREFIX in text


def has_valid_signature(text: str) -> bool:
    """Return whether `text` is an unedited result of `sign_card`, line endings aside."""
    text = text.replace("\r\n", "\n")
    return text == sign_card(text.rpartition(_PREFIX)[0])
