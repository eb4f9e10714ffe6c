"""The features of a thread from which a response is predicted."""

import math
import re
import zlib
from collections.abc import Sequence
from itertools import pairwise

from hf_mpc.annotators.questions.classifier import is_question_by_rules
from hf_mpc.schema import Message

RESPONSE_BUCKET_COUNT = 2**16
_RESPONSE_TOKEN_PATTERN = re.compile(r"https?(?=://)|(?<!@)\w+|[?!@]|```")
_RESPONSE_NOISE_PATTERN = re.compile(r"(?<=://)\S+|\d+")
_RESPONSE_EDGE_CHARACTERS, _RESPONSE_EDGE_TOKENS = 600, 12
_RESPONSE_MAX_MESSAGES = 50


def hash_response_text(messages: Sequence[Message]) -> list[int]:
    """Return the distinct buckets of the n-grams in the last two `messages` and in the title."""
    words = _split_response_words(messages[-1]["text"])
    ngrams = [*words, *map(" ".join, pairwise(words))]
    ngrams += [f"^{word}" for word in words[:_RESPONSE_EDGE_TOKENS]]
    ngrams += [f"${word}" for word in words[-_RESPONSE_EDGE_TOKENS:]]
    ngrams += [f"#{word}" for word in _split_response_words(messages[0].get("title") or "")]
    if len(messages) > 1:
        previous_words = _split_response_words(messages[-2]["text"][-200:])
        ngrams += [f"<{word}" for word in previous_words]
    return sorted({zlib.crc32(ngram.encode()) % RESPONSE_BUCKET_COUNT for ngram in ngrams})


def compute_response_features(messages: Sequence[Message], role: str | None) -> list[float]:
    """Return the position, speaker, form and time features of the last of `messages`.

    Args:
        role: The responders' role, or None if everyone but the opener counts as one.

    Returns:
        The values; those that need a missing time or message are NaN.
    """
    opener, last = messages[0]["speaker"], messages[-1]
    earlier, text = messages[-_RESPONSE_MAX_MESSAGES:-1], last["text"][-8000:]
    is_responder = [m.get("role") == role if role else m["speaker"] != opener for m in earlier]
    is_own = [message["speaker"] == last["speaker"] for message in earlier]
    # How often the responders answered the other messages so far.
    outcomes = [answered for skipped, answered in pairwise(is_responder) if not skipped]
    previous_text = earlier[-1]["text"] if earlier else ""
    mentions = set(re.findall(r"\buser\d+", text))
    responders = {m["speaker"] for m, flag in zip(earlier, is_responder, strict=True) if flag}
    time = last.get("time")
    return [
        math.log(len(messages)),
        last["speaker"] == opener,
        bool(role) and messages[0].get("role") == role,
        math.log1p(sum(is_own)),
        math.log1p(sum(is_responder)),
        math.log1p(len(responders)),
        math.log1p(len({message["speaker"] for message in earlier} - responders - {opener})),
        (sum(outcomes) + 0.5) / (len(outcomes) + 1),
        *(
            flags[-n] if len(flags) >= n else math.nan
            for flags in (is_responder, is_own)
            for n in (1, 2, 3)
        ),
        bool(earlier) and earlier[-1]["speaker"] == opener,
        bool(mentions & responders),
        bool(mentions - responders),
        math.log1p(len(text)),
        math.log1p(text.count("\n")),
        math.log1p(text.count("?")),
        math.log1p(len(text) - text.rfind("?")) if "?" in text else math.nan,
        is_question_by_rules(text[-400:]),
        "![" in text,
        "```" in text,
        "://" in text,
        math.log1p(len(previous_text)),
        "?" in previous_text,
        "://" in previous_text,
        _compute_log_delay(messages[0], last),
        *(
            _compute_log_delay(messages[-n - 1], messages[-n]) if len(messages) > n else math.nan
            for n in (1, 2)
        ),
        math.nan if time is None else time % 86400 / 3600,
        math.nan if time is None else (time / 86400 + 3) % 7,  # 0 is the start of Monday
    ]


def _split_response_words(text: str) -> list[str]:
    if len(text) > 2 * _RESPONSE_EDGE_CHARACTERS:
        text = f"{text[:_RESPONSE_EDGE_CHARACTERS]} {text[-_RESPONSE_EDGE_CHARACTERS:]}"
    return _RESPONSE_TOKEN_PATTERN.findall(_RESPONSE_NOISE_PATTERN.sub("0", text.casefold()))


def _compute_log_delay(earlier: Message, later: Message) -> float:
    if earlier.get("time") is None or later.get("time") is None:
        return math.nan
    return math.log1p(max(later["time"] - earlier["time"], 0))
