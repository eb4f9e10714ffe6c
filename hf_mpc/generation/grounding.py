"""Select the earlier threads that go into a prompt: in training, evaluation and replying alike."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from hf_mpc.errors import MpcError
from hf_mpc.privacy.pseudonyms import pseudonymize_thread, redact_text
from hf_mpc.schema import Message, Source

# A query is the title and the opening post. A bare greeting is extended by the next messages.
_MIN_QUERY_CHARACTERS, _MAX_QUERY_MESSAGES = 16, 3
_RESULTS_PER_SOURCE = 3  # some results have no answer, or are hidden from training
_SOURCE_TEXT_FIELDS = ("title", "question", "answer")


def count_query_messages(messages: Sequence[Message]) -> int:
    """Return how many leading `messages` form the query for the reply that follows them."""
    length = len(messages[0].get("title") or "")
    for count, message in enumerate(messages[:_MAX_QUERY_MESSAGES], 1):
        length += len(re.sub(r"\W|user\d+", "", message["text"][:1000]))
        if length >= _MIN_QUERY_CHARACTERS:
            return count
    return min(len(messages), _MAX_QUERY_MESSAGES)


def retrieve_sources(
    index: Any,
    messages: Sequence[Message],
    count: int,
    before: float | None = None,
    hidden_ids: frozenset[str] = frozenset(),
) -> list[Source]:
    """Return up to `count` answered threads of `index` for the reply that follows `messages`.

    Args:
        index: Has `search(messages, top_k)`, and its keywords `title`, `before` and `exclude` if
            the thread has a title, a time or an id.
        messages: The thread so far. Its own entry in the index is excluded by `archive_id`.
        before: Use only what was written before this Unix time.
        hidden_ids: The ids of further threads to omit.
    """
    if not callable(getattr(index, "search", None)):
        raise MpcError(f"index is {index!r}; pass the result of hf_mpc.load_index")
    own_id = messages[0].get("archive_id")
    options = {"title": messages[0].get("title"), "before": before, "exclude": own_id and [own_id]}
    results = index.search(
        list(messages[: count_query_messages(messages)]),
        top_k=count * _RESULTS_PER_SOURCE,
        **{name: value for name, value in options.items() if value is not None},
    )
    return [
        source
        for source in check_sources(results)
        if source.get("answer", "") is not None and source.get("thread_id") not in hidden_ids
    ][:count]


def check_sources(sources: Any) -> list[Source]:
    """Return a copy of `sources`, after checking that it is a list of search results."""
    if not isinstance(sources, list | tuple) or not all(isinstance(s, Mapping) for s in sources):
        raise MpcError('sources must be a list of objects, such as [{"title": "…", "answer": "…"}]')
    for number, source in enumerate(sources):
        for name in (*_SOURCE_TEXT_FIELDS, "url"):
            if not isinstance(source.get(name), str | None):
                raise MpcError(f'source {number}: "{name}" is {source[name]!r}; use text or null')
    return list(map(dict, sources))


def redact_source(source: Source) -> Source:
    """Return `source` with its secrets masked. A result of an index comes back unchanged."""
    names = (name for name in _SOURCE_TEXT_FIELDS if source.get(name))
    return source | {name: redact_text(source[name], None) for name in names}


def pseudonymize_titled_thread(messages: list[Message]) -> tuple[list[Message], dict[str, str]]:
    """Return the result of `pseudonymize_thread`, with the thread's title redacted too."""
    title = messages[0].get("title")
    if not title:
        return pseudonymize_thread(messages)
    title_message = Message(speaker=messages[0]["speaker"], text=title, reply_to=None, act=None)
    redacted, real_names = pseudonymize_thread([*messages, title_message])
    redacted[0]["title"] = redacted.pop()["text"]
    return redacted, real_names
