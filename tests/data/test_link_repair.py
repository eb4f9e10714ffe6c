from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_mpc.data import spool
from hf_mpc.errors import MpcError
from hf_mpc.schema import check_thread
from tests.data.helpers import prepare_splits, prepare_threads, sum_counts, write_file


def write_thread(path, rows):
    """Rows are (id, reply_to, time, text)."""
    fields = ("id", "reply_to", "time", "text")
    return write_file(
        path,
        [
            {"thread_id": "t", "speaker": "ana", **dict(zip(fields, row, strict=True))}
            for row in rows
        ],
    )


@pytest.mark.parametrize(
    ("rows", "expected", "repair"),
    [
        ([(1, None, 1, "a"), (2, 9, 2, "b")], [("a", None), ("b", None)], "missing"),
        ([(1, None, 1, "a"), (2, 1, 2, ""), (3, 2, 3, "c")], [("a", None), ("c", 0)], "dropped"),
        ([(1, 2, 1, "a"), (2, 1, 2, "b")], [("a", None), ("b", 0)], "cycle"),
        ([(1, 1, 1, "a"), (2, 1, 2, "b")], [("a", None), ("b", 0)], "cycle"),
        ([(1, None, 5, "a"), (2, 1, 2, "b")], [("a", None), ("b", 0)], "before its parent"),
        (
            [(1, None, 1, "a"), (1, None, 2, "b"), (2, 1, 3, "c")],
            [("a", None), ("b", None), ("c", 0)],
            "twice",
        ),
    ],
)
def test_broken_links_are_repaired(tmp_path, rows, expected, repair):
    threads, report = prepare_threads(write_thread(tmp_path / "t.jsonl", rows))
    assert [message[1:] for message in threads["t"]] == expected
    assert sum_counts(report.repaired, repair) == report.repaired.total() == 1


def test_duplicate_row_is_dropped(tmp_path):
    rows = [(1, None, 1, "a"), (2, 1, 2, "b"), (2, 1, 2, "b")]
    threads, report = prepare_threads(write_thread(tmp_path / "t.jsonl", rows))
    assert len(threads["t"]) == 2
    assert sum_counts(report.dropped, "duplicate") == 1


IDS = st.integers(0, 14)
ROWS = st.tuples(st.sampled_from("ab"), IDS, st.none() | IDS, st.none() | IDS, st.integers(0, 5))


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(ROWS, min_size=1, max_size=40), st.sampled_from([0, 4, 6]))
def test_any_reply_graph_gives_valid_threads(tmp_path_factory, graph, size):
    rows = [
        {"thread_id": t, "id": message_id, "reply_to": parent, "time": time, "speaker": "x"}
        | {"text": f"m{index}" if has_text else ""}
        for index, (t, message_id, parent, time, has_text) in enumerate(graph)
    ]
    source = write_file(tmp_path_factory.getbasetemp() / "graph.jsonl", rows)
    sizes = Counter(row["thread_id"] for row in rows if row["text"])
    expected = {row["text"] for row in rows if row["text"] and sizes[row["thread_id"]] > 1}
    if not expected:
        with pytest.raises(MpcError, match="no thread"):
            prepare_threads(source)
        return

    def get_links(splits):
        threads = [messages for split in splits.values() for messages in split.values()]
        assert all(len(check_thread(messages)) > 1 for messages in threads)
        return {
            (m["text"], None if m["reply_to"] is None else messages[m["reply_to"]]["text"])
            for messages in threads
            for m in messages
        }

    splits, report = prepare_splits(source, subthread_size=size)
    assert {text for text, _ in get_links(splits)} == expected
    assert get_links(splits) == get_links(prepare_splits(source)[0])  # cutting changes no link
    assert (
        sum(split["messages"] for split in report.splits.values()) == report.kept + report.repeated
    )
    thread_ids = [{name.split("#")[0] for name in split} for split in splits.values()]
    assert sum(map(len, thread_ids)) == len(set().union(*thread_ids))


def test_subthreads_of_deep_chain_repeat_few_messages(tmp_path):
    rows = [(n, n - 2 + n % 2 if n else None, n, f"m{n}") for n in range(2000)]
    _, report = prepare_threads(write_thread(tmp_path / "t.jsonl", rows), subthread_size=10)
    assert report.repeated < report.kept == 2000


def test_spilled_and_in_memory_results_are_equal(tmp_path, monkeypatch):
    rows = [
        {"thread_id": 2 + n % 90, "speaker": f"p{n % 7}", "text": f"p3: m{n}"} for n in range(900)
    ]
    sources = [write_file(tmp_path / f"{n}.jsonl", rows[n * 300 :][:300]) for n in range(3)]
    in_memory = prepare_splits(sources)
    monkeypatch.setattr(spool, "_BUFFER_BYTES", 1)
    monkeypatch.setattr(spool, "SHARD_BYTES", 40_000)
    assert repr(prepare_splits(sources)[0]) == repr(in_memory[0])
