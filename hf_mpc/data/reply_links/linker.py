"""Prediction of the reply links of a channel, streamed in bounded memory."""

import sqlite3
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import batched, chain, pairwise
from typing import NamedTuple

import numpy as np

from hf_mpc.data.reply_links.features import LOOKAHEAD_COUNT, MAX_DISTANCE, MessageWindow
from hf_mpc.data.reply_links.mentions import ADDRESSED
from hf_mpc.data.reply_links.messages import MessageParser, ParsedMessage
from hf_mpc.data.reply_links.network import LinkModel, compute_link_probabilities, load_link_model
from hf_mpc.data.reply_links.structure import build_shortlist
from hf_mpc.data.rows import Row

_BLOCK_ROWS = 256  # rows that are linked together
_MAX_CACHED_IDS = 20_000
# In #ubuntu a new question usually starts a conversation; among a few people it usually continues
# one. The factor scales the probability of a start in such an exchange, and is tuned on dev data.
_QUIET_START_FACTOR = 0.1
_QUIET_SPEAKERS, _QUIET_SECONDS, _QUIET_MESSAGES = 3, 600, 30


class Entry(NamedTuple):
    """A row, and its parsed message unless the row is excluded from prediction."""

    row: Row
    message: ParsedMessage | None


class Block(NamedTuple):
    """Consecutive `entries`, and the `window` of entries with a message that surrounds them.

    The first message of `entries` is `window[context_count]`.
    """

    entries: Sequence[Entry]
    window: list[Entry]
    context_count: int


def link_messages(
    rows: Iterable[Row],
    *,
    one_thread: bool = False,
    model: LinkModel | None = None,
) -> Iterator[Row]:
    """Yield `rows` in the same order, with `parent` and `thread` set.

    Args:
        rows: The rows of one channel in time order, each with an `id` and with the channel's name
            as its `thread`. A row that has a `parent` keeps it and joins the parent's thread.
        one_thread: Whether the rows are known to be one conversation. If so, `thread` is unchanged
            and every message but the first gets a parent, whatever the time gaps.
        model: The model to use instead of the one that ships with the package.
    """
    model = model or load_link_model()
    with closing(_ThreadIndex()) as thread_index:
        for block in split_into_blocks(rows, model.cues, use_times=not one_thread):
            predicted_parents = iter(_predict_parents(block, model, one_thread))
            for row, message in block.entries:
                predicted_parent = next(predicted_parents) if message else None
                if one_thread:
                    yield row._replace(parent=row.parent or predicted_parent)
                else:
                    yield thread_index.assign_thread(row, predicted_parent)


def split_into_blocks(
    rows: Iterable[Row], cues: Sequence[str], *, use_times: bool = True
) -> Iterator[Block]:
    """Parse `rows` with the cue list `cues`, with or without their times, and yield blocks."""
    context: deque[Entry] = deque(maxlen=MAX_DISTANCE)
    batches = batched(_parse_rows(rows, cues, use_times), _BLOCK_ROWS)
    for entries, following in pairwise(chain(batches, [()])):
        current = [entry for entry in entries if entry.message]
        lookahead = [entry for entry in following if entry.message][:LOOKAHEAD_COUNT]
        yield Block(entries, [*context, *current, *lookahead], len(context))
        context.extend(current)


def build_window(block: Block, cue_count: int) -> MessageWindow:
    """Return the features of `block.window` for a model with `cue_count` cues."""
    return MessageWindow([message for _, message in block.window if message], cue_count)


def _parse_rows(rows: Iterable[Row], cues: Sequence[str], use_times: bool) -> Iterator[Entry]:
    parser = MessageParser(cues)
    recent_rows: dict[str | None, Row] = {}
    for row in rows:
        # Overlapping exports repeat messages. Only the first row with an id takes part.
        if row.drop_reason or not row.text or row.id in recent_rows:
            yield Entry(row, None)
            continue
        message = parser.parse_message(row.speaker, row.text, row.time if use_times else None)
        parent = recent_rows.get(row.parent) if row.parent else None
        if parent and parent.speaker != row.speaker:
            message.mentions[parent.speaker] = ADDRESSED  # a source's link addresses its author
        recent_rows[row.id] = row
        if len(recent_rows) > MAX_DISTANCE:
            del recent_rows[next(iter(recent_rows))]
        yield Entry(row, message)


def _predict_parents(block: Block, model: LinkModel, one_thread: bool) -> list[str | None]:
    """Return the id of the predicted parent, or None, for each message of `block.entries`."""
    rows = [entry.row for entry in block.window]
    count = sum(entry.message is not None for entry in block.entries)
    start = block.context_count
    if len(rows) < 2 or all(row.parent for row in rows[start : start + count]):
        return [None] * count
    if one_thread and len(rows) == 2:
        return [None, rows[0].id][start : start + count]
    window = build_window(block, len(model.cues))
    probabilities = compute_link_probabilities(
        model.ranker, window, window.candidates, window.pair_features, one_thread=one_thread
    )
    _apply_source_links(rows, window.candidates, probabilities)
    candidates, pair_features = build_shortlist(window, probabilities)
    probabilities = compute_link_probabilities(
        model.reranker, window, candidates, pair_features, one_thread=one_thread
    )
    probabilities[1:, 0] *= np.where(_find_quiet_messages(rows), _QUIET_START_FACTOR, 1)
    columns = probabilities.argmax(axis=1)
    return [
        rows[candidates[index, columns[index]] - 1].id if columns[index] else None
        for index in range(start + 1, start + count + 1)
    ]


def _find_quiet_messages(rows: list[Row]) -> list[bool]:
    """Return whether each of `rows` continues a recent exchange among only a few speakers."""
    flags = []
    for index, row in enumerate(rows):
        speakers, recent_count = {row.speaker}, 0
        for earlier in reversed(rows[max(0, index - _QUIET_MESSAGES) : index]):
            gap = 0 if row.time is None or earlier.time is None else row.time - earlier.time
            if gap > _QUIET_SECONDS or len(speakers) > _QUIET_SPEAKERS:
                break
            speakers.add(earlier.speaker)
            recent_count += 1
        flags.append(recent_count > 0 and len(speakers) <= _QUIET_SPEAKERS)
    return flags


def _apply_source_links(rows: list[Row], candidates: np.ndarray, probabilities: np.ndarray) -> None:
    """Replace, in place, the predicted `probabilities` of the rows whose parent is given."""
    indices = {row.id: index for index, row in enumerate(rows, 1)}
    for index, row in enumerate(rows, 1):
        if row.parent:
            probabilities[index] = candidates[index] == indices.get(row.parent, -1)


class _ThreadIndex:
    """The thread of every message id so far.

    A source's link can point arbitrarily far back, so older ids move to a temporary SQLite file.
    """

    def __init__(self) -> None:
        self._cached: dict[str | None, str] = {}
        self._database: sqlite3.Connection | None = None

    def assign_thread(self, row: Row, predicted_parent: str | None) -> Row:
        """Return `row` with its parent and thread. Without a parent it starts a new thread."""
        parent = row.parent
        # The id is known if it is a duplicate, or if an earlier row named it as its parent.
        if not (thread := self._find_thread(row.id)):
            parent = parent or predicted_parent
            if not (thread := parent and self._find_thread(parent)):
                thread = f"{row.thread}-{row.id}"
                if parent:
                    self._cached[parent] = thread
            self._cached[row.id] = thread
        if len(self._cached) >= _MAX_CACHED_IDS:
            self._flush_cache()
        return row._replace(thread=thread, parent=parent)

    def close(self) -> None:
        """Delete the temporary file."""
        if self._database:
            self._database.close()

    def _find_thread(self, message_id: str | None) -> str | None:
        if message_id in self._cached or not self._database:
            return self._cached.get(message_id)
        query = "SELECT thread FROM threads WHERE id = ?"
        match = self._database.execute(query, (message_id,)).fetchone()
        return match[0] if match else None

    def _flush_cache(self) -> None:
        if not self._database:
            self._database = sqlite3.connect("")  # an empty name opens a temporary file
            self._database.execute("CREATE TABLE threads (id TEXT PRIMARY KEY, thread TEXT)")
        with self._database:
            self._database.executemany("INSERT INTO threads VALUES (?, ?)", self._cached.items())
        self._cached.clear()
