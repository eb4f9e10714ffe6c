"""Redact a thread, by the same rules for a dataset and for a thread that a model answers."""

import re
from collections.abc import Iterable, Sequence
from functools import cache

from hf_mpc.privacy.lexicon import CONTEXT_WORDS
from hf_mpc.privacy.masking import find_secrets, match_hints
from hf_mpc.privacy.name_table import NameTable
from hf_mpc.privacy.names import MentionFinder
from hf_mpc.privacy.random_tokens import mask_split_keys
from hf_mpc.privacy.spans import (
    CODE_PATTERN,
    PSEUDONYM,
    SOMEONE,
    Regions,
    find_url_prefix,
    get_line_prefix,
    replace_spans,
)
from hf_mpc.schema import Message

_OPENING_ADDRESS = re.compile(rf"\A\s*(?:@|(?=\w+ ?[:,]))({PSEUDONYM.pattern})(?: ?[:,])?\s+(?=\S)")
# A path, a flag's value, an assignment, an identifier, or a line after a shell prompt.
_TECHNICAL_BEFORE = re.compile(
    r"(?<!\bu)(?<![0-9])[/\\]$|[=~$]$|\w[-_.:@]$|(?<!\S)--?[A-Za-z][\w-]* $|^\s*\$ |^ {4}|^\t"
)
_TECHNICAL_AFTER = re.compile(r"[@_=(\\]|[-.:][a-z0-9]|/(?!user)\w")


def pseudonymize_thread(messages: list[Message]) -> tuple[list[Message], dict[str, str]]:
    """Return `messages` as `prepare` would write them, and the real name of each pseudonym.

    Speakers and mentions of them become `user1`, `user2`, ... in order of first appearance, and
    secrets are masked. Other message keys are kept. A prepared thread comes back unchanged.
    """
    speakers = [message["speaker"] for message in messages]
    pseudonyms = assign_pseudonyms(speakers)
    finder = MentionFinder(NameTable((speaker, speaker) for speaker in pseudonyms), pseudonyms)
    texts = mask_split_keys(speakers, [message["text"] for message in messages])
    redacted: list[Message] = [
        {**message, "speaker": pseudonyms[message["speaker"]], "text": redact_text(text, finder)}
        for message, text in zip(messages, texts, strict=True)
    ]
    return redacted, {pseudonym: speaker for speaker, pseudonym in pseudonyms.items()}


def assign_pseudonyms(speakers: Iterable[str]) -> dict[str, str]:
    """Return the pseudonym of each of `speakers`, numbered in order of first appearance."""
    return {
        speaker: format_pseudonym(index) for index, speaker in enumerate(dict.fromkeys(speakers))
    }


@cache
def format_pseudonym(index: int) -> str:
    """Return the pseudonym of the speaker with the zero-based `index`."""
    return f"user{index + 1}"


def redact_text(
    text: str,
    finder: MentionFinder | None,
    hints: Sequence[str] | None = None,
    log: list[tuple[str, str]] | None = None,
) -> str:
    """Return `text` with its secrets masked and its names replaced.

    Args:
        text: A message or a title.
        finder: Finds the names in the texts of this thread. None if `text` holds no name.
        hints: The result of `match_hints(text)`, if the caller has it.
        log: Receives the category and the original text of each replacement.
    """
    hints = match_hints(text) if hints is None else hints
    # Of two overlapping spans the earlier or longer wins: an address over the name inside it.
    # At equal extent a secret wins over a name, and a speaker's name over a home directory.
    spans = [*find_secrets(text, hints), *(finder.find_mentions(text) if finder else ())]
    spans.sort(key=lambda span: span.replacement == SOMEONE)
    redacted = replace_spans(text, spans, log)
    # A replacement can change the context of the text beside it, unless `@` or a path delimits it.
    is_stable = all(
        span.category == "home directory"
        or (span.category == "name" and text[span.start - 1] == "@")
        for span in spans
    )
    while redacted != text and hints and not is_stable:
        text, hints = redacted, match_hints(redacted)
        spans = [*find_secrets(text, hints), *_NO_NAMES.find_mentions(text)]
        redacted = replace_spans(text, spans, log)
    return redacted


_NO_NAMES = MentionFinder(NameTable(()), {})


def restore_names(text: str, names: dict[str, str]) -> str:
    """Return the reply `text` with real names, given the `names` from `pseudonymize_thread`.

    Code, commands, paths and URLs keep their pseudonyms. A pseudonym that is not in `names` is
    removed where it opens the reply, and becomes "someone" elsewhere.
    """
    address = _OPENING_ADDRESS.match(text)
    if address and address[1] not in names:
        text = text[address.end() :]
    code = Regions(CODE_PATTERN, text)

    def restore_name(match: re.Match[str]) -> str:
        line_prefix = get_line_prefix(text, match.start(), 120)
        is_technical = (
            code.find_match(match.start())
            or find_url_prefix(text, match.start()) is not None
            or _TECHNICAL_BEFORE.search(line_prefix)
            or _TECHNICAL_AFTER.match(text, match.end())
            or _is_command_argument(line_prefix)
        )
        return match[0] if is_technical else names.get(match[0], SOMEONE)

    return PSEUDONYM.sub(restore_name, text)


def _is_command_argument(line_prefix: str) -> bool:
    """Return whether a command precedes the end of `line_prefix`, with no prose in between."""
    for word in reversed(line_prefix.split()):
        if word.endswith((",", ".", "?", "!", ":", "@")) or word in CONTEXT_WORDS["function_words"]:
            return False
        if word.lstrip("\"'(") in CONTEXT_WORDS["commands"] or word == "USER":
            return True
    return False
