"""Steps that the chat readers share: threads within a channel, forwards, and private chats."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from hf_mpc.data.readers.html_markdown import format_quotation
from hf_mpc.data.rows import UNLINKED_THREAD, Row

# In a shorter excerpt, two speakers are as likely to be part of a group as a direct chat.
_MIN_DIRECT_CHAT_MESSAGES = 10


def move_into_threads(rows: Iterable[Row], root_threads: Mapping[str, str]) -> Iterator[Row]:
    """Move the messages that open threads, and the replies below them, into those threads.

    Args:
        rows: The messages of one channel, in any order.
        root_threads: Maps the id of an opening message to its `Row.thread`.

    Yields:
        All of `rows`, in time order.
    """
    message_threads: dict[str | None, str] = {}
    for row in sorted(rows, key=lambda row: row.time or 0):
        if row.unlinked == UNLINKED_THREAD:
            thread: str | None = row.thread
        elif row.id and row.id in root_threads:
            thread, row = root_threads[row.id], row._replace(parent=None)
        else:
            thread = message_threads.get(row.parent)
        if thread:
            message_threads[row.id] = thread
            row = row._replace(thread=thread, unlinked=UNLINKED_THREAD)
        yield row


def append_forwarded_text(text: str, forwarded_text: str, author: str | None = None) -> str:
    """Return `text` followed by `forwarded_text`.

    The forwarded part is a block quote unless it stands alone and its `author` is unknown.
    `--exclude-authors` finds quotations by their attribution line.
    """
    if not forwarded_text.strip() or not (text or author):
        return text or forwarded_text.strip()
    return f"{text}\n\n{format_quotation(forwarded_text, author)}".strip()


def format_link(label: str | None, url: str) -> str:
    """Return a hyperlink as plain text: "label (url)", or one of them if both say the same."""
    if not label or label == url:
        return url
    # Clients turn a bare `example.org` or `setup.py` into a link.
    return label if url.partition("://")[2] in (label, f"{label}/") else f"{label} ({url})"


def is_direct_chat(
    participants: Collection[Collection[str]], chat_names: Iterable[str], message_count: int
) -> bool:
    """Return whether a chat is one-to-one, for exports that do not record the chat's type.

    Args:
        participants: The known names of each person who writes in the chat.
        chat_names: The chat's title, or its file and directory names. Clients name a direct chat
            after the other participant.
        message_count: The number of messages.
    """
    if len(participants) > 2:
        return False
    titles = [_normalize_name(name) for name in chat_names]
    names = [_normalize_name(name) for aliases in participants for name in aliases]
    return message_count >= _MIN_DIRECT_CHAT_MESSAGES or any(
        name in title for name in names for title in titles if name.strip()
    )


def _normalize_name(name: str) -> str:
    """Return the words of `name` in lower case, each with a space before and after it."""
    return " " + " ".join(re.findall(r"[^\W_]+", name.casefold())) + " "
