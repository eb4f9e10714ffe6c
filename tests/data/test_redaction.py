import base64
import random

import pyarrow.parquet as pq
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_mpc import prepare
from hf_mpc.data import name_search
from hf_mpc.privacy import name_misspellings
from hf_mpc.privacy.pseudonyms import pseudonymize_thread
from tests.data.helpers import prepare_threads, write_chat_table, write_file
from tests.privacy.probe_sets import build_thread, load_probes

NAMES = ["zed", "Zed_", "will", "Ana Lima", "ana", "user2", "the-cat", "田中", "José", "x", "Иван"]
FRAGMENTS = [*NAMES, "user1", "someone", "@", "u/", ": ", ", ", " ", " ", "thanks ", "a@b.org"]
FRAGMENTS += ["415-555-0132", "token=", "ab12", "-", "\n", "Will", "LIMA", "."]
FRAGMENTS += ["Ивана", "Jose", "/home/", "`", "alima", "import ", "Zofia", "8.8.4.4:53", "_", "'"]
MESSAGES = st.tuples(st.sampled_from(NAMES), st.lists(st.sampled_from(FRAGMENTS), max_size=7))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(MESSAGES, min_size=2, max_size=6))
def test_prepare_and_reply_agree(tmp_path_factory, messages):
    pairs = [(speaker, "".join(fragments).strip() or "hi") for speaker, fragments in messages]
    source = write_chat_table(tmp_path_factory.getbasetemp() / "agree.jsonl", {"t": pairs})
    (result,) = prepare_threads(source)[0].values()
    redacted, _ = pseudonymize_thread(build_thread(*pairs))
    assert [(m["speaker"], m["text"], m["reply_to"]) for m in redacted] == result
    for end in range(1, len(redacted) + 1):
        assert pseudonymize_thread(redacted[:end])[0] == redacted[:end]


def prepare_both_ways(tmp_path, messages):
    """Return the texts of the thread `messages`, after checking that both paths give the same."""
    threads, _ = prepare_threads(write_chat_table(tmp_path / "t.jsonl", {"t": messages}))
    texts = [text for _, text, _ in threads["t"]]
    assert texts == [message["text"] for message in pseudonymize_thread(build_thread(*messages))[0]]
    return texts


def test_prepare_and_reply_agree_on_probes(tmp_path):
    probes = load_probes("development_secrets") + load_probes("development_harmless")
    texts = [probe.replace("⟦", "").replace("⟧", "") for probe in probes]
    assert len(prepare_both_ways(tmp_path, [("jsmith", text) for text in texts])) == len(texts)


def test_private_key_is_masked_across_messages(tmp_path):
    lines = base64.encodebytes(random.Random(0).randbytes(117)).decode().split()
    begin, end = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))
    messages = [("zorvik", text) for text in (begin, *lines, end, "oops")]
    messages.insert(2, ("quenby", "stop"))
    expected = ["[token]", "[token]", "stop", "[token]", "[token]", "[token]", "oops"]
    assert prepare_both_ways(tmp_path, messages) == expected


def test_misspellings_are_indexed_once_per_speaker(tmp_path, monkeypatch):
    calls = []
    is_ordinary_word = name_misspellings.is_ordinary_word
    monkeypatch.setattr(
        name_misspellings, "is_ordinary_word", lambda n: calls.append(n) or is_ordinary_word(n)
    )
    messages = [(f"Valeria Q{index}", "ValueError: thanks Valeria") for index in range(200)]
    assert set(prepare_both_ways(tmp_path, messages)) == {"ValueError: thanks someone"}
    assert len(calls) <= 2 * len(messages)


def test_handle_that_other_threads_use_as_a_product_stays(tmp_path):
    threads = {
        "a": [("ana", "pip install zorbapi"), ("bo7", "zorbapi is slow, says quenby")],
        "b": [("zorbapi", "hi"), ("quenby", "zorbapi: is zorbapi down?")],
    }
    result, _ = prepare_threads(write_chat_table(tmp_path / "t.jsonl", threads))
    assert result["a"][1][1] == "zorbapi is slow, says someone"
    assert result["b"][1][1] == "user1: is zorbapi down?"


def test_often_mentioned_person_is_not_taken_for_a_word(tmp_path, monkeypatch):
    monkeypatch.setattr(name_search, "LARGE_SOURCE_SPEAKERS", 2)
    threads = {f"t{n}": [("ana", "it was vexley"), ("bo7", "ask vexley")] for n in range(9)}
    threads["own"] = [("vexley", "hi"), ("ana", "hi")]
    result, _ = prepare_threads(write_chat_table(tmp_path / "t.jsonl", threads))
    assert "vexley" not in str(result)


def test_thread_fields_are_redacted_and_review_is_not_stored(tmp_path):
    fields = {
        "title": "Ask Zorblat at a@b.org",
        "channel": "dm-zorblat--quenby",
        "url": "https://example.org/t/help-for-zorblat/7",
    }
    rows = [
        {"thread_id": "t", "speaker": "zorblat", "text": "hi", **fields},
        {"thread_id": "t", "speaker": "quenby", "text": "zorblat: hi"},
    ]
    report = prepare(write_file(tmp_path / "t.jsonl", rows), tmp_path / "out")
    [thread] = pq.read_table(next((tmp_path / "out").rglob("*.parquet"))).to_pylist()
    assert {name: thread[name] for name in fields} == {
        "title": "Ask user1 at [email]",
        "channel": "dm-user1--user2",
        "url": "https://example.org/t/help-for-user1/7",
    }
    assert report.redacted == {"name": 5, "email address": 1}
    assert "zorblat 4" in report.format_review()
    files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not any(b"zorblat" in path.read_bytes().lower() for path in files)


def test_people_outside_the_thread_do_not_leak(tmp_path):
    threads = {
        "help-for-zorblat": [("ana", "Ask Zorblat or @will, it will do"), ("bo7", "Mark knows")],
        "ana@example.com": [("Mark Twist", "hi"), ("will", "hi")],
        "dm-Mark": [("ana", "a"), ("bo7", "b")],
        "plain-1": [("ana", "a"), ("bo7", "b")],
        "lonely": [("zorblat", "only I")],
    }
    result, _ = prepare_threads(write_chat_table(tmp_path / "t.jsonl", threads))
    assert "plain-1" in result
    assert "Ask someone or @someone, it will do" in str(result)
    for secret in ("zorblat", "ana@", "mark"):
        assert secret not in str(result).lower()


def test_large_source_keeps_its_vocabulary(tmp_path, monkeypatch):
    monkeypatch.setattr(name_search, "LARGE_SOURCE_SPEAKERS", 3)
    threads = {f"t{n}": [("ana", "my radeon is hot"), ("bo7", "ask zorblat")] for n in range(1)}
    threads |= {f"u{n}": [("ana", "a radeon card"), ("bo7", "ok")] for n in range(6)}
    threads["home"] = [("radeon", "hi"), ("zorblat", "radeon: which radeon? @ana")]
    result, _ = prepare_threads(write_chat_table(tmp_path / "t.jsonl", threads))
    assert [text for _, text, _ in result["t0"]] == ["my radeon is hot", "ask someone"]
    assert result["home"][1][1] == "user1: which radeon? @someone"


def test_large_source_keeps_its_abbreviations(tmp_path, monkeypatch):
    monkeypatch.setattr(name_search, "LARGE_SOURCE_SPEAKERS", 3)
    threads = {
        "home": [("hw", "hi"), ("ng", "hi"), ("hw", "so"), ("bob", "hi")],
        "away": [("ana", "is aircrack-ng a hw thing? bob knows"), ("bo7", "ok")],
    }
    result, _ = prepare_threads(write_chat_table(tmp_path / "t.jsonl", threads))
    texts = [text for _, text, _ in result["away"]]
    assert texts[0] == "is aircrack-ng a hw thing? someone knows"


def test_keep_words_and_no_anonymize(tmp_path):
    source = write_chat_table(
        tmp_path / "t.jsonl", {"t": [("zigbee", "a@b.org"), ("bo7", "use zigbee")]}
    )
    assert prepare_threads(source, keep_words="zigbee")[0]["t"][1][1] == "use zigbee"
    assert prepare_threads(source, anonymize=False)[0]["t"][0] == ("zigbee", "a@b.org", None)
