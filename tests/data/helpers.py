"""Helpers that write small sources, prepare them and read the result."""

import json
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

from hf_mpc.data.pipeline import prepare
from hf_mpc.data.store import list_split_files


def write_file(path, content):
    """Write text, bytes, JSON or (for a list in a .jsonl or .ndjson file) JSON Lines."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str | bytes):
        lines = path.suffix in (".jsonl", ".ndjson")
        content = format_json_lines(content) if lines else json.dumps(content, indent=1)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def format_json_lines(items):
    return "".join(json.dumps(item) + "\n" for item in items)


def read_splits(directory):
    return {
        name: {row["thread_id"]: row["messages"] for row in pq.read_table(path).to_pylist()}
        for name, path in list_split_files(directory).items()
    }


def prepare_records(source, **options):
    """Return the dataset's rows, each with its `split`, sorted by thread id, and the report."""
    with tempfile.TemporaryDirectory() as scratch:
        report = prepare(source, Path(scratch, "out"), **options)
        assert report.read == report.kept + report.dropped.total()
        records = [
            record | {"split": split}
            for split, path in list_split_files(Path(scratch, "out")).items()
            for record in pq.read_table(path).to_pylist()
        ]
    return sorted(records, key=lambda record: record["thread_id"]), report


def prepare_texts(source, **options):
    """Return the sorted list of each thread's texts."""
    records, _ = prepare_records(source, anonymize=False, **options)
    return sorted([message["text"] for message in record["messages"]] for record in records)


def prepare_splits(source, **options):
    """Return {split: {thread id: messages}} and the report."""
    with tempfile.TemporaryDirectory() as scratch:
        report = prepare(source, Path(scratch, "out"), **options)
        assert report.read == report.kept + report.dropped.total()
        return read_splits(Path(scratch, "out")), report


def prepare_threads(source, **options):
    """Return {thread id: [(speaker, text, reply_to)]} over all splits, and the report."""
    splits, report = prepare_splits(source, **options)
    threads = {
        name: [(m["speaker"], m["text"], m["reply_to"]) for m in messages]
        for split in splits.values()
        for name, messages in split.items()
    }
    return threads, report


def write_chat_table(path, threads):
    """Write {thread id: [(speaker, text)]} as a table."""
    rows = [
        {"thread_id": name, "speaker": speaker, "text": text}
        for name, messages in threads.items()
        for speaker, text in messages
    ]
    return write_file(path, rows)


def sum_counts(reasons, word):
    """Sum the entries of the counter `reasons` whose key contains `word`."""
    return sum(total for reason, total in reasons.items() if word in reason)
