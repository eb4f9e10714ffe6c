"""Search results, and the signals that order them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from hf_mpc import MpcError, load_index
from hf_mpc.retrieval.encoders import SentenceEncoder
from hf_mpc.retrieval.ranker import DEFAULT_WEIGHTS
from tests.retrieval.helpers import (
    START_TIME,
    WORDS,
    build_test_index,
    list_ids,
    make_forum,
    make_thread,
)

WIFI = make_thread(
    "wifi",
    "My connection drops every few minutes",
    "Turn off power saving",
    day=0,
    title="Unstable wireless",
    url="https://forum.example/t/7",
)
THREADS = [
    WIFI,
    make_thread("printer", "The printer prints blank pages", "Replace the cartridge", day=1),
    make_thread("chinese", "打印机无法连接网络", "重新安装驱动程序", day=2),
    make_thread("russian", "Не работает принтер", "Замените картридж", day=3),
]


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    directory = tmp_path_factory.mktemp("search")
    build_test_index(directory, THREADS)
    return load_index(directory / "index")


def test_result_describes_the_thread_and_its_answer(index):
    (result,) = index.search([{"speaker": "ana", "text": "Why are my connections dropping?"}])
    assert 0 < result.pop("similarity") < 1
    assert isinstance(result.pop("score"), float)
    assert result == {
        "thread_id": "wifi",
        "title": "Unstable wireless",
        "url": "https://forum.example/t/7",
        "time": START_TIME,
        "question": "My connection drops every few minutes",
        "answer": "Turn off power saving",
        "answer_index": 1,
    }


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("UNSTABLE", ["wifi"]),
        ("cartridges", ["printer"]),
        ("我的打印机坏了", ["chinese"]),
        ("Принтер сломался", ["russian"]),
        ("ｐｒｉｎｔｅｒ \ud800", ["printer"]),
        ({"title": "printer", "messages": [{"speaker": "ana", "text": "Help"}]}, ["printer"]),
        ([{"speaker": "ana", "text": "Hi"}, {"speaker": "ana", "text": "printer"}], ["printer"]),
        ("zebra", []),
        ("the user1", []),
        ("", []),
    ],
)
def test_query_forms_and_scripts(index, query, expected):
    assert list_ids(index.search(query)) == expected


def test_results_are_sorted_and_limited(index):
    query = "blank printer pages, wireless"
    assert list_ids(index.search(query, top_k=1000)) == ["printer", "wifi"]
    assert list_ids(index.search(query, top_k=1)) == ["printer"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top_k": 0}, "top_k is 0"),
        ({"top_k": 2.5}, "top_k is 2.5"),
        ({"before": "last week"}, "before is 'last week'"),
        ({"before": float("nan")}, "before is nan"),
        ({"title": 3}, "title is 3"),
        ({"messages": []}, "one or more messages"),
        ({"messages": [{"speaker": "ana"}]}, 'message 0 needs "text"'),
    ],
)
def test_invalid_arguments_are_rejected(index, options, message):
    with pytest.raises(MpcError, match=message):
        index.search(**{"messages": "printer"} | options)


@pytest.mark.parametrize(
    ("answer_fields", "last_text", "day"),
    [
        ({"accepted": True}, "Hmm", 0),
        ({"score": 5}, "Hmm", 0),
        ({"role": "helper"}, "Hmm", 0),
        ({}, "Thanks!", 0),
        ({}, "Hmm", 400),
    ],
)
def test_archive_signal_breaks_a_tie(tmp_path, answer_fields, last_text, day):
    threads = [
        make_thread("a", "Printer fails", "Reboot", "Thanks, but still not", day=0),
        make_thread("b", "Printer fails", {"text": "Reboot"} | answer_fields, last_text, day=day),
    ]
    first, second = build_test_index(tmp_path, threads).search("printer")
    assert first["thread_id"] == "b"
    assert first["score"] > second["score"]


def test_linked_thread_is_found_by_the_question_that_it_answered(tmp_path):
    threads = [WIFI, make_thread("later", "Zoom freezes", f"See {WIFI['url']}.", day=5)]
    assert "wifi" in list_ids(build_test_index(tmp_path, threads).search("zoom freezing"))


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        (["Which version?", "The latest", "Clean the printer nozzle"], 3),
        (["Reboot", "No luck", "Reinstall", "Thank you, that worked"], 3),
        (["Reboot", "No luck", {"text": "Reinstall", "score": 12}], 3),
        (["Clean the printer nozzle", {"text": "It was the cable", "accepted": True}], 2),
        (["Reboot", "My printer nozzle is clogged"], 1),
        ([{"text": "It was the cable", "speaker": "user1"}], 1),
        (["Is my printer nozzle clogged too?", "Maybe", "Clean the nozzle of the printer"], 3),
        ([], None),
    ],
)
def test_answer_selection(tmp_path, messages, expected):
    index = build_test_index(tmp_path, [make_thread("a", "Printer fails", *messages)])
    assert index.search("printer nozzle")[0]["answer_index"] == expected


def test_ranker_learns_which_threads_the_members_link(tmp_path):
    threads = []
    for number in range(60):
        subject, url = f"device{number}x", f"https://forum.example/t/{number}"
        guide = {"text": f"Setup of {subject}, with many other details", "role": "helper"}
        threads += [
            make_thread(f"guide{number}", guide, "Useful", day=number, url=url),
            make_thread(f"chat{number}", f"{subject} fails", f"My {subject} too", day=number),
            make_thread(f"ask{number}", f"Configure {subject}", url, day=number + 0.5),
        ]
    index = build_test_index(tmp_path, [t for t in threads if t["thread_id"] != "ask59"])
    assert list_ids(index.search("device59x", top_k=1)) == ["guide59"]
    assert list(index.data.checkpoints[-1]["weights"]) == list(DEFAULT_WEIGHTS)
    index.data.checkpoints = []
    assert list_ids(index.search("device59x", top_k=1)) == ["chat59"]


def test_encoder_matches_without_a_common_term(tmp_path, encoder):
    index = build_test_index(tmp_path, THREADS, encoder)
    assert len(index.search("zebra")) == len(THREADS)
    assert index.search(" ") == []
    best = index.search(WIFI["messages"][:1], title=WIFI["title"])[0]
    assert (best["thread_id"], best["similarity"]) == ("wifi", pytest.approx(1, abs=0.01))


def test_cross_encoder_reorders_only_the_first_results(tmp_path, encoder):
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(encoder, num_labels=1, initializer_range=2.0)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(tmp_path / "model")
    AutoTokenizer.from_pretrained(encoder).save_pretrained(tmp_path / "model")
    query = " ".join(WORDS[:9])
    plain_ids = list_ids(build_test_index(tmp_path, make_forum(40)).search(query, top_k=30))
    index = load_index(tmp_path / "index", cross_encoder=tmp_path / "model")
    reranked_ids = list_ids(index.search(query, top_k=30))
    assert reranked_ids != plain_ids
    assert reranked_ids[20:] == plain_ids[20:] != []
    assert list_ids(index.search(query, top_k=3)) == reranked_ids[:3]
    assert index.search("zebra") == []
    with pytest.raises(MpcError, match="lacks the weights"):
        load_index(tmp_path / "index", cross_encoder=encoder).search(query)


def test_embedding_is_independent_of_the_batch(encoder):
    model = SentenceEncoder(str(encoder), "cpu")
    texts = ["a much longer question about the printer " * 30, "wifi", "reboot the router"]
    for text, embedding in zip(texts, model.encode(texts), strict=True):
        assert embedding == pytest.approx(model.encode([text])[0], abs=2e-3)


def test_concurrent_searches_equal_sequential_ones(tmp_path, encoder):
    index = build_test_index(tmp_path, THREADS, encoder)
    queries = ["printer", "wireless drops", "cartridge"] * 4
    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(index.search, queries)) == list(map(index.search, queries))
