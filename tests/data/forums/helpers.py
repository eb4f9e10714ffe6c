"""Prepare a source and return its threads with every field."""

import tempfile
from pathlib import Path

import pyarrow.parquet as pq

from hf_mpc.data.pipeline import prepare
from hf_mpc.data.store import list_split_files


def prepare_records(source, expected_format, **options):
    """Return the thread records, sorted by their first text, and the report. Names are kept."""
    with tempfile.TemporaryDirectory() as directory:
        output_directory = Path(directory, "dataset")
        report = prepare(source, output_directory, **{"anonymize": False, **options})
        paths = list_split_files(output_directory).values()
        threads = [thread for path in paths for thread in pq.read_table(path).to_pylist()]
    assert report.format == expected_format
    assert report.read == report.kept + report.dropped.total()
    return sorted(threads, key=lambda thread: thread["messages"][0]["text"]), report


def get_values(thread, field):
    return [message[field] for message in thread["messages"]]
