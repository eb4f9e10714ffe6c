"""A caller's query, and its parsed form."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from hf_mpc.errors import MpcError
from hf_mpc.retrieval.text import build_encoder_input, extract_terms, hash_text
from hf_mpc.schema import check_thread, check_title

_MAX_TITLE_LENGTH = 150
_MAX_MESSAGE_COUNT = 8
_MAX_TERM_COUNT = 128


class Query(NamedTuple):
    """One search.

    Attributes:
        messages: The thread so far: a list of messages, a dataset's row, or a question as a string.
        title: The thread's title, if it has one.
        before: A Unix time, a `datetime` or an ISO date, in UTC unless it has a time zone. The
            search uses only the messages that are known to have been written before it.
        exclude: The ids of threads that the search must not use.

    With `before` or `exclude`, duplicates of `messages` and of the excluded threads are excluded.
    """

    messages: Any
    title: str | None = None
    before: float | str | date | None = None
    exclude: Iterable[str] = ()


@dataclass
class ParsedQuery:
    """A validated `Query`.

    Attributes:
        terms: The distinct term hashes, in order of first occurrence.
        counts: The count of each of `terms`.
        is_in_title: Whether each of `terms` is in the title.
        opening_terms: The distinct term hashes of the first message.
        text_hashes: The hash of each message's text.
    """

    terms: np.ndarray
    counts: np.ndarray
    is_in_title: np.ndarray
    opening_terms: np.ndarray
    text_hashes: list[int]
    encoder_input: str
    before: float | None
    exclude: list[str]


def parse_query(query: Query) -> ParsedQuery:
    """Validate `query` and extract its terms. Raise `MpcError` if a field is invalid."""
    is_text = isinstance(query.messages, str)
    messages = check_thread(
        [{"speaker": "", "text": query.messages}] if is_text else query.messages
    )
    title = check_title(query.title) or messages[0].get("title")
    texts = [message["text"] for message in messages]
    text_hashes = list(map(hash_text, texts))
    opening_terms = np.unique(np.array(extract_terms(texts[0]), np.uint32))
    if not title:  # a short first line serves as the title
        first_line, _, remainder = texts[0].strip().partition("\n")
        if len(first_line) <= _MAX_TITLE_LENGTH and extract_terms(first_line):
            title, texts[0] = first_line, remainder.strip()
            text_hashes.append(hash_text(texts[0]))
    texts = [texts[0], *texts[1:][1 - _MAX_MESSAGE_COUNT :]]
    title_terms = extract_terms(title or "")
    counts = Counter(title_terms + _interleave_terms(texts))
    terms = list(counts)[:_MAX_TERM_COUNT]
    exclude = [query.exclude] if isinstance(query.exclude, str | int) else query.exclude or ()
    return ParsedQuery(
        terms=np.array(terms, np.uint32),
        counts=np.array([counts[term] for term in terms]),
        is_in_title=np.isin(terms, title_terms),
        opening_terms=opening_terms,
        text_hashes=text_hashes,
        encoder_input=build_encoder_input(title, texts),
        before=_parse_time(query.before),
        exclude=list(map(str, exclude)),
    )


def _interleave_terms(texts: Sequence[str]) -> list[int]:
    """Order the terms by their position in a message, so that no message uses the whole budget."""
    positioned_terms = [pair for text in texts for pair in enumerate(extract_terms(text))]
    return [term for _, term in sorted(positioned_terms)]


def _parse_time(value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, Real) and not isinstance(value, bool) and not math.isnan(value):
        return float(value)
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        raise MpcError(
            f"before is {value!r}; expected an ISO date such as 2024-01-31, or a float Unix time"
        ) from None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
