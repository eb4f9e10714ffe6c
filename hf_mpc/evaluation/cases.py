"""Evaluation cases: the replies of a split that every system is asked for."""

import hashlib
import json
import random
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from datasets import Dataset

from hf_mpc.data.corpus import Corpus, load_corpus
from hf_mpc.errors import MpcError
from hf_mpc.evaluation.options import check_limit
from hf_mpc.schema import Message
from hf_mpc.utils.paths import get_public_name

DISTRACTOR_COUNT = 9
_MAX_POOL_SIZE = 5000


@dataclass(frozen=True)
class Case:
    """One reply to predict.

    Attributes:
        thread_id: The thread's id in the dataset.
        thread: All its messages; the first also has the thread's `title`, if there is one. A
            system may read only those before `index`.
        index: The position of the reply in `thread`.
        distractors: Random replies of other threads, for response selection.
    """

    thread_id: str
    thread: list[Message]
    index: int
    distractors: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return f"{self.thread_id}#{self.index}"

    @property
    def title(self) -> str:
        return str(self.thread[0].get("title") or "")

    @property
    def history(self) -> list[Message]:
        return self.thread[: self.index]

    @property
    def reply(self) -> Message:
        return self.thread[self.index]

    @property
    def addressee_index(self) -> int:
        return self.reply["reply_to"] or 0

    @property
    def addressee(self) -> Message:
        """The message that the reply answers."""
        return self.thread[self.addressee_index]

    def build_request(self) -> dict[str, Any]:
        """Return `{id, history, speaker, reply_to}`, which is all that a system may see."""
        return {
            "id": self.id,
            "history": [dict(message) for message in self.history],
            "speaker": self.reply["speaker"],
            "reply_to": self.addressee_index,
        }

    def matches_speaker(self, predicted_speaker: str | None) -> bool:
        """Return whether the prediction is correct. All newcomers to the thread count as one."""
        speakers = {message["speaker"] for message in self.history}
        if self.reply["speaker"] in speakers:
            return predicted_speaker == self.reply["speaker"]
        return predicted_speaker not in speakers


class ReplyIndex:
    """The messages of a split that answer another, converted from Arrow only on demand.

    Attributes:
        thread_rows: For each reply, the row of its thread in the split.
        message_indices: For each reply, its position in that thread.
    """

    def __init__(self, threads: Dataset) -> None:
        self._table = threads.with_format("arrow")[:]
        column = self._table["messages"]
        self._messages = pc.list_flatten(column)
        lengths = pc.list_value_length(column).to_numpy()
        links = pc.fill_null(pc.struct_field(self._messages, "reply_to"), -1).to_numpy()
        self._flat_indices = np.flatnonzero(links >= 0)
        self.thread_rows = np.repeat(np.arange(len(lengths)), lengths)[self._flat_indices]
        thread_starts = (np.cumsum(lengths) - lengths)[self.thread_rows]
        self.message_indices = self._flat_indices - thread_starts
        self._flat_parent_indices = thread_starts + links[self._flat_indices]

    def __len__(self) -> int:
        return len(self._flat_indices)

    def sample_indices(self, count: int | None) -> np.ndarray:
        """Return `count` sorted reply indices, or all. A larger sample contains every smaller."""
        # RandomState, unlike Generator, guarantees the same stream in every version of numpy.
        return np.sort(np.random.RandomState(0).permutation(len(self))[:count])

    def get_values(self, field: str, indices: np.ndarray, *, of_addressee: bool = False) -> list:
        """Return `field` of the replies at `indices`, or of the messages that they answer."""
        flat_indices = self._flat_parent_indices if of_addressee else self._flat_indices
        return pc.struct_field(self._messages, field).take(flat_indices[indices]).to_pylist()

    def get_cases(self, indices: np.ndarray) -> list[Case]:
        """Return the replies at `indices` as cases without distractors."""
        rows = np.unique(self.thread_rows[indices])
        columns = {"thread_id", "messages", "title"} & set(self._table.column_names)
        table = self._table.select(sorted(columns)).take(rows)
        threads = dict(zip(rows.tolist(), table.to_pylist(), strict=True))
        for thread in threads.values():
            if thread.get("title"):
                thread["messages"][0]["title"] = thread["title"]
        positions = self.thread_rows[indices].tolist(), self.message_indices[indices].tolist()
        return [
            Case(threads[row]["thread_id"], threads[row]["messages"], index)
            for row, index in zip(*positions, strict=True)
        ]

    def get_texts(self) -> pa.ChunkedArray:
        """Return the text of every message, opening posts included."""
        return pc.struct_field(self._messages, "text")

    def list_acts(self) -> list[str]:
        """Return the distinct acts of the split."""
        return pc.struct_field(self._messages, "act").drop_null().unique().to_pylist()

    def list_case_ids(self) -> set[str]:
        """Return the `Case.id` of every reply."""
        thread_ids = self._table["thread_id"].take(pa.array(self.thread_rows)).to_pylist()
        pairs = zip(thread_ids, self.message_indices, strict=True)
        return {f"{thread_id}#{index}" for thread_id, index in pairs}


@dataclass(eq=False)
class Cases:
    """A fixed sample of a split's replies. Load it once and measure every system on it.

    Attributes:
        items: The cases, in the order of the split.
        name: The dataset's name, which is never a path.
        split: The split's name.
        corpus: The whole dataset.
        source: Every reply of the split.
        distractor_pool: The distinct reply texts that negatives are taken from.
    """

    items: list[Case]
    name: str
    split: str
    corpus: Corpus
    source: ReplyIndex
    distractor_pool: list[str]

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def references(self) -> list[str]:
        return [case.reply["text"] for case in self.items]

    @cached_property
    def acts(self) -> list[str | None]:
        return [case.reply["act"] or None for case in self.items]

    @cached_property
    def training_replies(self) -> ReplyIndex | None:
        """The replies of the train split, or None if there are none."""
        threads = self.corpus.splits.get("train")
        return (ReplyIndex(threads) or None) if threads else None

    @cached_property
    def checksum(self) -> str:
        """A hash of the cases and of the dataset that they come from."""
        digest = hashlib.sha256(f"{self.corpus.fingerprint} {self.name} {self.split}".encode())
        digest.update(json.dumps(self.distractor_pool).encode())
        digest.update(json.dumps([case.id for case in self.items]).encode())
        threads = {case.thread_id: case.thread for case in self.items}
        digest.update(json.dumps(threads, default=str).encode())
        return digest.hexdigest()

    @property
    def has_distractors(self) -> bool:
        return all(len(case.distractors) == DISTRACTOR_COUNT for case in self.items)


def load_cases(data: str | Path, split: str = "test", limit: int | None = None) -> Cases:
    """Return the messages of a split that answer another.

    Args:
        data: A prepared directory, a Hub dataset id or a table.
        split: The split's name.
        limit: The size of a fixed sample. The default is every reply.
    """
    check_limit(limit)
    return sample_cases(load_split(data, split), data, split, limit)


def load_split(data: str | Path, split: str) -> Corpus:
    """Return the dataset `data`, after checking that it has the split `split`."""
    corpus = load_corpus(data)
    if split not in corpus.splits:
        raise MpcError(
            f"{data} has no {split} split, only {', '.join(corpus.splits)}; choose one with "
            "--split, or prepare more threads"
        )
    return corpus


def sample_cases(
    corpus: Corpus,
    data: str | Path,
    split: str,
    limit: int | None,
    excluded_rows: Collection[int] = (),
) -> Cases:
    """Return the cases of a loaded dataset; see `load_cases`.

    The threads in `excluded_rows` are removed after sampling, so the result is a subset of the
    cases that `--write-cases` exports for the same `limit`. It may be empty.
    """
    replies = ReplyIndex(corpus.splits[split])
    if not replies:
        raise MpcError(f"no message in the {split} split of {data} answers another")
    is_included = ~np.isin(replies.thread_rows, list(excluded_rows))
    case_indices, pool_indices = (
        indices[is_included[indices]]
        for indices in map(replies.sample_indices, (limit, _MAX_POOL_SIZE))
    )
    pool = list(dict.fromkeys(replies.get_values("text", pool_indices)))
    items = [_add_distractors(case, pool) for case in replies.get_cases(case_indices)]
    return Cases(items, corpus.hub_id or get_public_name(data), split, corpus, replies, pool)


def _add_distractors(case: Case, pool: list[str]) -> Case:
    # Compared by text, so that an overlapping thread cannot supply one of this thread's messages.
    thread_texts = {message["text"] for message in case.thread}
    sample_size = min(len(pool), DISTRACTOR_COUNT + 1 + len(thread_texts))
    sampled = random.Random(f"{case.thread_id} {case.index}").sample(pool, sample_size)
    distractors = [text for text in sampled if text not in thread_texts][:DISTRACTOR_COUNT]
    return Case(case.thread_id, case.thread, case.index, tuple(distractors))
