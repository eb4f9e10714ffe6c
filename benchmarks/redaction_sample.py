"""Print a random sample of the replacements that `prepare` makes in a source, for labelling.

    python benchmarks/redaction_sample.py SOURCE --messages 150

Each line is one replacement in its context, as `⟦original→replacement⟧`. Threads are divided in two
by a checksum of their first message: develop rules on `--half 0` and measure them on `--half 1`.
"""

import argparse
import random
import re
import tempfile
import zlib
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path

import pyarrow.parquet as pq

from hf_mpc import prepare

CONTEXT_TOKENS = 14


def read_threads(source: Path, anonymize: bool) -> list[list[str]]:
    """Prepare `source` and return the texts of each thread."""
    with tempfile.TemporaryDirectory() as directory:
        prepare(source, Path(directory, "dataset"), anonymize=anonymize)
        tables = [pq.read_table(path) for path in sorted(Path(directory).rglob("*.parquet"))]
    threads = (thread for table in tables for thread in table["messages"].to_pylist())
    return [[message["text"] for message in thread] for thread in threads]


def format_replacements(original: str, redacted: str) -> Iterator[str]:
    """Yield each difference between `original` and `redacted` with the text around it."""
    old, new = (re.findall(r"\[\w+\]|\w+|\W", text) for text in (original, redacted))
    for tag, old_start, old_end, new_start, new_end in SequenceMatcher(
        None, old, new
    ).get_opcodes():
        if tag != "equal":
            before = "".join(old[max(0, old_start - CONTEXT_TOKENS) : old_start])
            change = f"{''.join(old[old_start:old_end])}→{''.join(new[new_start:new_end])}"
            after = "".join(old[old_end : old_end + CONTEXT_TOKENS])
            yield " ".join(f"{before}⟦{change}⟧{after}".split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("--messages", type=int, default=150)
    parser.add_argument("--half", type=int, choices=(0, 1), default=1)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    threads = zip(read_threads(args.source, False), read_threads(args.source, True), strict=True)
    changed = [
        pair
        for originals, redacted in threads
        if zlib.crc32(originals[0].encode()) % 2 == args.half
        for pair in zip(originals, redacted, strict=True)
        if pair[0] != pair[1]
    ]
    print(f"{len(changed):,} changed messages")
    sample = random.Random(args.seed).sample(changed, min(args.messages, len(changed)))
    for index, pair in enumerate(sample, 1):
        for line in format_replacements(*pair):
            print(index, line)


if __name__ == "__main__":
    main()
