"""The links of the training data, stored as hashes."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from hashlib import blake2b

_LINK_CHARACTER = r"[^\s<>()\[\]\"`|]"
_LINK_TAIL = rf"(?:{_LINK_CHARACTER}|\({_LINK_CHARACTER}*\))+(?<![.,;:!?*_'”’…。，])"
_BARE_HOST = r"(?<![\w@./-])(?:[a-z0-9-]{1,63}\.){1,8}"
# A URL, a host name that chat clients turn into a link, or a relative Markdown target.
LINK_PATTERN = re.compile(
    rf"(?:(?:https?|[a-z][a-z0-9+]{{1,15}})://|\bwww\.|(?<=\]\()/){_LINK_TAIL}"
    rf"|{_BARE_HOST}(?:com|org|net|edu|gov|io|ai|dev|info|co|me|ly|gg|be|de|uk)/{_LINK_TAIL}"
    rf"|{_BARE_HOST}(?:com|org|edu|gov)(?![\w-]|\.\w)",
    re.IGNORECASE,
)
_LINK_HASH_BYTES = 6


def normalize_link(link: str) -> str:
    """Return `link` without its HTTP scheme, `www.` and a final slash."""
    return re.sub(r"(?i)\A(?:https?://)?(?:www\.)?", "", link).rstrip("/")


def list_link_keys(text: str) -> Iterator[str]:
    """Yield each normalized link of `text`, and its host."""
    for link in map(normalize_link, LINK_PATTERN.findall(text)):
        yield link
        yield link.partition("/")[0]


def hash_links(texts: Iterable[str]) -> dict[str, str]:
    """Return the `links` component of annotators.json for the training `texts`."""
    hashes = {_hash_link(key) for text in texts for key in list_link_keys(text)}
    return {"hashes": "".join(sorted(hashes))}


class KnownLinks:
    """The normalized links in `component`, a result of `hash_links`. It supports only `in`."""

    def __init__(self, component: Mapping[str, str] | None = None) -> None:
        self._text = component["hashes"] if component else ""

    def __contains__(self, key: str) -> bool:
        return _hash_link(key) in self._hashes

    @cached_property
    def _hashes(self) -> set[str]:
        width = 2 * _LINK_HASH_BYTES
        return {self._text[start : start + width] for start in range(0, len(self._text), width)}


def _hash_link(key: str) -> str:
    return blake2b(key.encode(errors="replace"), digest_size=_LINK_HASH_BYTES).hexdigest()
