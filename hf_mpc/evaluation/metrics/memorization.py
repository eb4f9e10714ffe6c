"""Find the replies that copy a long passage of the training data."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

MIN_COPIED_CHARACTERS = 50
# Every passage of that length contains a block that starts at a multiple of this length.
_BLOCK_LENGTH = MIN_COPIED_CHARACTERS // 2
_MAX_INDEXED_CHARACTERS = 1_000_000  # of replies; bounds the memory of one pass
_BATCH_SIZE = 10_000


def find_memorized_replies(replies: Sequence[str], training_texts: pa.ChunkedArray) -> list[int]:
    """Return 1 for each reply that shares `MIN_COPIED_CHARACTERS` with one training text, else 0.

    A run of whitespace counts as one space, since tokenizers differ in what they preserve.
    """
    texts = list(map(_collapse_whitespace, replies))
    long_texts = [text for text in dict.fromkeys(texts) if len(text) >= MIN_COPIED_CHARACTERS]
    memorized: set[str] = set()
    for batch in _split_by_characters(long_texts):
        passages = _find_shared_passages(batch, training_texts)
        memorized.update(
            text
            for text in batch
            if not passages.isdisjoint(_iterate_substrings(text, MIN_COPIED_CHARACTERS))
        )
    return [int(text in memorized) for text in texts]


def _find_shared_passages(replies: list[str], training_texts: pa.ChunkedArray) -> set[str]:
    """Return the substrings of `replies`, of the minimum length, that occur in a training text."""
    blocks, passages = (
        {substring for reply in replies for substring in _iterate_substrings(reply, length)}
        for length in (_BLOCK_LENGTH, MIN_COPIED_CHARACTERS)
    )
    shared: set[str] = set()
    for offset in range(0, len(training_texts), _BATCH_SIZE):
        for raw_text in training_texts.slice(offset, _BATCH_SIZE).to_pylist():
            text = _collapse_whitespace(raw_text)
            for start in range(0, len(text) - _BLOCK_LENGTH + 1, _BLOCK_LENGTH):
                if text[start : start + _BLOCK_LENGTH] in blocks:
                    window = text[max(start - _BLOCK_LENGTH, 0) : start + MIN_COPIED_CHARACTERS]
                    shared |= passages & set(_iterate_substrings(window, MIN_COPIED_CHARACTERS))
    return shared


def _split_by_characters(texts: list[str]) -> Iterator[list[str]]:
    batch: list[str] = []
    character_count = 0
    for text in texts:
        batch.append(text)
        if (character_count := character_count + len(text)) >= _MAX_INDEXED_CHARACTERS:
            yield batch
            batch, character_count = [], 0
    if batch:
        yield batch


def _iterate_substrings(text: str, length: int) -> Iterator[str]:
    return (text[start : start + length] for start in range(len(text) - length + 1))


def _collapse_whitespace(text: str) -> str:
    return " ".join(text.split())
