"""A search with `before` or `exclude` must equal a search of an archive without those messages."""

from datetime import UTC, datetime

import pytest

from hf_mpc import Query
from tests.retrieval.helpers import (
    DAY,
    START_TIME,
    build_test_index,
    list_ids,
    make_forum,
    make_thread,
)

QUESTION = "My wireless card drops the connection every few minutes after the kernel upgrade"
QUERIES = ["term1x term2x term3x", "term40x term7x\nterm99x term100x unknown", "term64x"]


def truncate_threads(threads, before):
    truncated = [
        thread | {"messages": [m for m in thread["messages"] if m["time"] < before]}
        for thread in threads
    ]
    return [thread for thread in truncated if thread["messages"]]


@pytest.fixture(scope="module")
def forum_index(tmp_path_factory):
    return build_test_index(tmp_path_factory.mktemp("forum"), make_forum())


@pytest.mark.parametrize("day", [20, 75.01, 110])
def test_later_messages_have_no_effect(forum_index, tmp_path, day):
    before = START_TIME + day * DAY
    past_index = build_test_index(tmp_path, truncate_threads(make_forum(), before))
    assert len(past_index.data.checkpoints) < len(forum_index.data.checkpoints)
    for query in QUERIES:
        expected = past_index.search(query, top_k=20)
        assert len(expected) > 2
        assert forum_index.search(query, top_k=20, before=before) == expected


def test_later_messages_have_no_effect_with_encoder(tmp_path, encoder):
    before, threads = START_TIME + 25 * DAY, make_forum(40)
    index = build_test_index(tmp_path / "all", threads, encoder)
    past_index = build_test_index(tmp_path / "past", truncate_threads(threads, before), encoder)
    actual, expected = index.search(QUERIES[0], before=before), past_index.search(QUERIES[0])
    assert len(expected) == 10
    assert actual == [pytest.approx(result, abs=0.01) for result in expected]


def test_excluded_thread_has_no_effect(tmp_path):
    threads = make_forum(25)
    index = build_test_index(tmp_path / "all", threads)
    reduced_index = build_test_index(tmp_path / "reduced", threads[:12] + threads[13:])
    query = " ".join(threads[12]["title"].split()[:3])
    assert "12" in list_ids(index.search(query))
    assert index.search(query, exclude=["12"]) == reduced_index.search(query)


def test_message_written_at_the_cutoff_is_hidden(tmp_path):
    index = build_test_index(tmp_path, [make_thread("a", QUESTION, "Disable power saving", day=0)])
    assert index.search("wireless", before=START_TIME) == []
    assert index.search("wireless", before=START_TIME + 3600)[0]["answer"] is None
    assert index.search("power saving", before=START_TIME + 3600) == []
    for before in (START_TIME + 3601, "2020-09-14", datetime(2020, 9, 14, tzinfo=UTC)):
        assert index.search("wireless", before=before)[0]["answer"] == "Disable power saving"


def test_votes_and_acceptance_are_ignored_with_before(tmp_path):
    accepted = {"text": "Disable power saving", "accepted": True, "score": 9}
    threads = [make_thread("a", QUESTION, "Reboot it", "No change", accepted, day=0)]
    index = build_test_index(tmp_path, threads)
    (current,), (past,) = index.search("wireless"), index.search("wireless", before="2030-01-01")
    assert (current["answer"], past["answer"]) == ("Disable power saving", "Reboot it")
    assert current["score"] > past["score"]


def test_undated_messages_are_hidden_unless_a_dated_one_follows(tmp_path):
    threads = [
        make_thread("undated", "wireless fails", "Reboot"),
        make_thread("last", "wireless drops", {"text": "Reboot", "time": None}, day=0),
        make_thread("middle", "wireless is slow", {"text": "Reboot", "time": None}, "Ok", day=0),
    ]
    index = build_test_index(tmp_path, threads)
    results = index.search("wireless", before="2030-01-01")
    assert {r["thread_id"]: r["answer"] for r in results} == {"last": None, "middle": "Reboot"}
    assert len(index.search("wireless")) == 3


@pytest.mark.parametrize("restriction", [{"before": "2030-01-01"}, {"exclude": ["own"]}])
def test_own_thread_and_duplicates_are_excluded(tmp_path, restriction):
    threads = [
        make_thread("own", QUESTION, "Disable power saving", day=3),
        make_thread("copy", QUESTION, "Replace the card", day=0),
        make_thread("edited", f"Hi, {QUESTION.upper()} yesterday. Laptop!", "Downgrade", day=1),
        make_thread("quoted", "Printer is offline", QUESTION, day=1),
        make_thread("other", "Which wireless card should I buy?", "An Intel card", day=2),
    ]
    index = build_test_index(tmp_path, threads)
    assert list_ids(index.search(QUESTION, **restriction)) == ["other"]
    assert len(index.search(QUESTION)) == 5


def test_undated_thread_that_overlaps_the_excluded_thread_is_excluded(tmp_path):
    reply = "Disable power saving with iwconfig and reload the wireless driver"
    threads = [
        make_thread("own", QUESTION, reply),
        make_thread("window", reply, "That fixed my wireless"),
        make_thread("other", "Which wireless card should I buy?", "An Intel card"),
    ]
    index = build_test_index(tmp_path, threads)
    assert list_ids(index.search(QUESTION, exclude="own")) == ["other"]


@pytest.mark.parametrize(("subthread_size", "expected"), [(50, []), (0, ["post#2"])])
def test_sibling_subthreads_are_excluded(tmp_path, subthread_size, expected):
    threads = [make_thread("post#1", "wireless", "Ok"), make_thread("post#2", "Why?", "wireless")]
    index = build_test_index(tmp_path, threads, subthread_size=subthread_size)
    assert list_ids(index.search("wireless", exclude=["post#1"])) == expected


def test_batch_equals_single_searches(forum_index):
    queries = [
        Query(text, before=START_TIME + day * DAY, exclude=[str(day - 1)])
        for text in QUERIES
        for day in (5, 90)
    ]
    expected = [forum_index.search(q.messages, before=q.before, exclude=q.exclude) for q in queries]
    assert forum_index.search_batch(queries) == expected
    assert forum_index.search_batch([]) == []
