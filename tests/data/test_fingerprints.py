"""Training threads are recognised in another dataset, and unrelated threads are not."""

import pytest
from datasets import Dataset

from hf_mpc.data.fingerprints import (
    FINGERPRINTS_FILE,
    compute_fingerprints,
    find_overlapping_threads,
    load_fingerprints,
    save_fingerprints,
)
from hf_mpc.errors import MpcError

QUESTION = "my wifi drops every few minutes"
ANSWER = "turn off power saving for the card"


def make_thread(*texts, speakers=("user1", "user2")):
    return [
        {"speaker": speakers[index % 2], "text": text, "reply_to": index - 1 if index else None}
        for index, text in enumerate(texts)
    ]


def test_overlap_ignores_names_case_and_thread_boundaries():
    short = make_thread("is it up?", "not yet, user1", "and now?")
    fingerprints = compute_fingerprints([make_thread(QUESTION, f"user1: {ANSWER}"), short])
    threads = [
        make_thread("hello", QUESTION.upper(), f"user2, {ANSWER}!", "thanks"),
        make_thread(QUESTION, f"Ana: {ANSWER}", speakers=("ana", "raj")),
        make_thread("is it up?", "not yet, user7", "and now?"),
        make_thread(QUESTION, "which driver does the card use?"),
        make_thread("is it up?", "not yet, user1"),
    ]
    assert find_overlapping_threads(threads, fingerprints) == [0, 1, 2]


def test_boilerplate_and_greetings_are_not_overlap():
    train = [make_thread(f"ticket {number}", QUESTION, ANSWER) for number in range(6)]
    fingerprints = compute_fingerprints([*train, make_thread("hi", "hello")])
    threads = [make_thread("ticket 6", QUESTION, ANSWER), make_thread("hi", "hello"), train[0]]
    assert find_overlapping_threads(threads, fingerprints) == [2]
    assert find_overlapping_threads(threads, compute_fingerprints([])) == []


def test_fingerprints_round_trip(tmp_path):
    assert load_fingerprints(tmp_path) is None
    threads = [make_thread(QUESTION, ANSWER)]
    save_fingerprints(Dataset.from_dict({"messages": threads}), tmp_path)
    assert find_overlapping_threads(threads, load_fingerprints(tmp_path)) == [0]
    (tmp_path / FINGERPRINTS_FILE).write_text("truncated")
    with pytest.raises(MpcError, match="corrupt"):
        load_fingerprints(tmp_path)
