"""Read chat exports, as rows before linking or as finished threads."""

from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

from hf_mpc.data.readers import load_reader
from hf_mpc.data.readers.base import ReaderContext
from hf_mpc.data.readers.detection import detect_format
from hf_mpc.data.rows import Row
from hf_mpc.data.sources import list_files

CASES = Path(__file__).with_name("cases")  # model-written exports, with invented names


def read_rows(source, expected_format, **options):
    """Return the reader's kept rows and its context. The report also counts dropped rows."""
    context = ReaderContext(**options)
    with ExitStack() as stack:
        files = list_files(source, "utf-8", stack)
        assert detect_format({str(source): files}, {}) == expected_format
        tables = list(load_reader(expected_format).read(files, context))
    rows = [Row(**fields) for table in tables for fields in table.to_pylist()]
    context.report.dropped.update(row.drop_reason for row in rows if row.drop_reason)
    return [row for row in rows if not row.drop_reason], context


def get_texts(rows):
    return [row.text for row in rows]


def get_messages(rows):
    return [(row.speaker, row.text) for row in rows]


def format_times(rows):
    return [datetime.fromtimestamp(row.time, UTC).strftime("%Y-%m-%d %H:%M") for row in rows]


def count_dropped(report, *keywords):
    """Return, for each keyword, the number of messages whose drop reason contains it."""
    return [
        sum(count for reason, count in report.dropped.items() if keyword in reason)
        for keyword in keywords
    ]
