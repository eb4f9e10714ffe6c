"""What the parsers of pasted text share: their result, and the test for a speaker's name."""

import re
from dataclasses import dataclass, field
from typing import Any

from hf_mpc.utils.resources import read_resource
from hf_mpc.utils.stopwords import STOPWORDS
from hf_mpc.utils.words import parse_word_lists

CLOCK = r"\d\d?:\d\d(?::\d\d)?(?:\s?[AaPp]\.?[Mm]\.?)?"

_TEXT_LABELS = frozenset().union(
    *parse_word_lists(read_resource("ui/pasting/text_labels.txt")).values()
)
_DIAGNOSTIC_LABEL = re.compile(r"[\w.]+(?:Error|Exception|Warning)|step \d+|Step \d+")
_NAME = re.compile(r"""(?![-*#>\[(/$])[^:：;!?="<>{}/\\]{1,60}""")
_NAME_PARTICLES = {"de", "del", "da", "do", "van", "von", "al"}
_MAX_NAME_WORDS = 5


@dataclass
class PastedThread:
    """Messages as `check_thread` takes them, with `notes` on text that became no message."""

    messages: list[Any] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def is_text_label(label: str) -> bool:
    """Return whether `label`, the text before a colon, is one like `Error` or `Expected output`."""
    words = re.findall(r"[^\W\d_]+", label.casefold())
    is_listed = bool(words) and all(word in _TEXT_LABELS for word in words)
    return (is_listed and not label[-1].isdigit()) or bool(_DIAGNOSTIC_LABEL.fullmatch(label))


def is_plausible_name(label: str) -> bool:
    """Return whether `label` can be a speaker's name, as opposed to the start of a sentence."""
    words = label.split()
    if not _NAME.fullmatch(label) or not 1 <= len(words) <= _MAX_NAME_WORDS:
        return False
    return len(words) == 1 or not any(w in STOPWORDS and w not in _NAME_PARTICLES for w in words)
