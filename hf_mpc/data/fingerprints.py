"""Hashes of a model's training threads, by which `evaluate` recognises them in another dataset.

A fingerprint depends only on the words of the messages: not on thread ids, file names, letter
case, punctuation or the numbering of pseudonyms. Anyone who holds a fingerprint can test a guess
at the text, so the file stays in the run directory and is never uploaded.
"""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from hf_mpc.errors import MpcError
from hf_mpc.schema import Message

FINGERPRINTS_FILE = "fingerprints.safetensors"
_VERSION = "1"
_WORD = re.compile(r"\w+")
_PLACEHOLDER = re.compile(r"\b(?:user\d+|someone)\b|\[\w+\]")
# Shorter texts, such as "thanks", recur by chance.
_MIN_MESSAGE_BYTES, _MIN_TWO_MESSAGE_THREAD_BYTES = 20, 64
_MAX_OCCURRENCES = 5  # a reply that occurs more often in the training split is boilerplate


def compute_fingerprints(threads: Iterable[Sequence[Message]]) -> np.ndarray:
    """Return the sorted fingerprints of `threads`, each of which is a list of messages.

    There is one for each whole thread, and one for each pair of a message and its reply, so that
    a thread is still recognised after it has grown or has been split at other points.
    """
    thread_hashes, pair_hashes, reply_hashes = array("q"), array("q"), array("q")
    for messages in threads:
        texts = _normalize_texts(messages)
        thread_hashes.extend(_hash_thread(texts))
        for parent, reply in _iterate_pairs(messages, texts):
            pair_hashes.append(_hash_texts(parent, reply))
            reply_hashes.append(_hash_texts(reply))
    _, reply_ids, counts = np.unique(reply_hashes, return_inverse=True, return_counts=True)
    distinctive = np.asarray(pair_hashes)[counts[reply_ids] <= _MAX_OCCURRENCES]
    return np.union1d(thread_hashes, distinctive)


def find_overlapping_threads(
    threads: Iterable[Sequence[Message]], fingerprints: np.ndarray
) -> list[int]:
    """Return the indices of the `threads` that have any of `fingerprints`."""
    hashes, thread_indices = array("q"), array("q")
    for thread_index, messages in enumerate(threads):
        texts = _normalize_texts(messages)
        pair_hashes = [_hash_texts(*pair) for pair in _iterate_pairs(messages, texts)]
        for value in (*_hash_thread(texts), *pair_hashes):
            hashes.append(value)
            thread_indices.append(thread_index)
    return np.unique(np.asarray(thread_indices)[np.isin(hashes, fingerprints)]).tolist()


def save_fingerprints(train_split: Any, model_directory: Path) -> None:
    """Write the fingerprints of `train_split`, a `Dataset` of threads, into `model_directory`."""
    tensors = {"fingerprints": compute_fingerprints(iterate_threads(train_split))}
    (model_directory / FINGERPRINTS_FILE).write_bytes(save(tensors, {"format_version": _VERSION}))


def load_fingerprints(model_directory: Path) -> np.ndarray | None:
    """Return the fingerprints in `model_directory`, or None if it has none."""
    path = model_directory / FINGERPRINTS_FILE
    if not path.is_file():
        return None
    try:
        with safe_open(path, "np") as file:
            if (file.metadata() or {}).get("format_version") != _VERSION:
                raise MpcError(f"{path} has an unknown format version; upgrade hf_mpc")
            return file.get_tensor("fingerprints")
    except SafetensorError:
        raise MpcError(f"{path} is corrupt; restore it or delete it") from None


def iterate_threads(split: Any) -> Iterator[list[Message]]:
    """Yield the messages of each thread in `split`, a `Dataset`, reading it in batches."""
    for batch in split.select_columns("messages").with_format("arrow").iter(batch_size=1024):
        yield from batch["messages"].to_pylist()


def _normalize_texts(messages: Sequence[Message]) -> list[bytes]:
    """Return each message's words, without speaker names, pseudonyms and masks."""
    names = {word for message in messages for word in _split_words(message["speaker"])}
    return [
        " ".join(word for word in _split_words(message["text"]) if word not in names).encode()
        for message in messages
    ]


def _split_words(text: str) -> list[str]:
    return _WORD.findall(_PLACEHOLDER.sub(" ", normalize("NFKC", text).casefold()))


def _hash_thread(texts: list[bytes]) -> list[int]:
    """Return the hash of a whole thread, or nothing if the thread is short enough to recur."""
    min_bytes = _MIN_MESSAGE_BYTES if len(texts) > 2 else _MIN_TWO_MESSAGE_THREAD_BYTES
    return [_hash_texts(*texts)] if sum(map(len, texts)) >= min_bytes else []


def _iterate_pairs(
    messages: Sequence[Message], texts: list[bytes]
) -> Iterator[tuple[bytes, bytes]]:
    for message, text in zip(messages, texts, strict=True):
        parent = message["reply_to"]
        if parent is not None and min(len(text), len(texts[parent])) >= _MIN_MESSAGE_BYTES:
            yield texts[parent], text


def _hash_texts(*texts: bytes) -> int:
    return int.from_bytes(blake2b(b"\n".join(texts), digest_size=8).digest(), signed=True)
