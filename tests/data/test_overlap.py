"""Threads that repeat each other's messages are never in different splits."""

import random
from datetime import UTC, datetime

import pytest

from hf_mpc.data import spool
from tests.data.helpers import (
    prepare_records,
    prepare_splits,
    sum_counts,
    write_chat_table,
    write_file,
)


@pytest.mark.parametrize("buffer_bytes", [2**30, 0], ids=["in memory", "spilled"])
def test_paths_of_one_tree_share_a_split(tmp_path, monkeypatch, buffer_bytes):
    monkeypatch.setattr(spool, "_BUFFER_BYTES", buffer_bytes)
    threads = {
        f"{post}-{leaf}": [
            ("ana", f"my printer number {post} will not start"),
            ("bo7", f"have you plugged number {post} in?"),
            ("cy9", f"leaf {leaf}"),
        ]
        for post in range(40)
        for leaf in range(5)
    }
    splits, report = prepare_splits(write_chat_table(tmp_path / "t.jsonl", threads))
    posts = [{name.split("-")[0] for name in split} for split in splits.values()]
    assert len(posts) == 3
    assert sum(map(len, posts)) == 40
    assert "160 threads overlap" in str(report)


def test_boilerplate_does_not_group_threads(tmp_path):
    greeting = [("agent", "Welcome, how can I help you today?"), ("guest", "I have a problem here")]
    plain = {f"t{n}": [("agent", "hi"), ("guest", f"case {n}")] for n in range(50)}
    canned = {name: greeting + messages for name, messages in plain.items()}
    first, second = (
        [
            list(split)
            for split in prepare_splits(write_chat_table(tmp_path / "t.jsonl", t))[0].values()
        ]
        for t in (plain, canned)
    )
    assert first == second


def write_client_log(path, conversations, offset_seconds):
    lines = [
        f"{datetime.fromtimestamp(time + offset_seconds, UTC):%Y-%m-%d %H:%M:%S} <{nick}> {text}\n"
        for conversation in conversations
        for time, nick, text in conversation
    ]
    return write_file(path, "".join(lines))


@pytest.mark.parametrize("split", ["hash", "time"])
def test_overlapping_logs_put_no_held_out_exchange_in_train(tmp_path, split):
    rng = random.Random(0)
    conversations = []
    for n in range(80):
        asker, helper = rng.sample(["zorvik", "quenby", "oda7", "timo9"], 2)
        start = 1.7e9 + n * 6 * 3600
        texts = [(asker, f"why {n}?"), (helper, f"{asker}: try {n}"), (asker, f"{helper}: ty {n}")]
        conversations.append([(start + 40 * i, *message) for i, message in enumerate(texts)])
    write_client_log(tmp_path / "laptop.log", conversations, 0)
    # The second client is in another time zone, and missed the last line of each conversation.
    write_client_log(tmp_path / "phone.log", [c[:2] for c in conversations[20:]], 9 * 3600 + 2)
    records, _ = prepare_records(tmp_path, split=split, anonymize=False)
    splits_by_text = {}
    for record in records:
        for message in record["messages"]:
            splits_by_text.setdefault(message["text"], set()).add(record["split"])
    assert set().union(*splits_by_text.values()) == {"train", "validation", "test"}
    assert max(map(len, splits_by_text.values())) == 1


def test_undated_partial_copies_share_a_split(tmp_path):
    chats = [[("ana", f"q{n}"), ("bo7", f"a{n}"), ("ana", "thanks")] for n in range(40)]
    threads = {f"{size}-{n}": chat[:size] for n, chat in enumerate(chats) for size in (2, 3)}
    splits, _ = prepare_splits(write_chat_table(tmp_path / "t.jsonl", threads))
    assert sum(len({name[2:] for name in split}) for split in splits.values()) == 40


def test_short_duplicate_threads_share_a_split(tmp_path):
    threads = {
        f"{copy}{n}": [("ana", f"q{n}"), ("bo7", f"a{n}")] for n in range(40) for copy in "abc"
    }
    splits, _ = prepare_splits(write_chat_table(tmp_path / "t.jsonl", threads))
    assert len(splits) == 3
    assert sum(len({name[1:] for name in split}) for split in splits.values()) == 40


def test_time_split_drops_a_later_copy_of_a_training_thread(tmp_path):
    threads = [("a", 2022), ("b", 2023), ("a", 2024), ("c", 2024)]
    rows = [
        {"thread_id": f"{topic}{year}", "speaker": speaker, "text": topic, "time": f"{year}-06-01"}
        for topic, year in threads
        for speaker in ("ana", "bo7")
    ]
    source = write_file(tmp_path / "t.jsonl", rows)
    splits, report = prepare_splits(source, split_dates="2023-01-01,2024-01-01")
    assert list(map(list, splits.values())) == [["a2022"], ["b2023"], ["c2024"]]
    assert sum_counts(report.dropped, "repeats") == 2
