"""Reply links from the model that ships with the package."""

import subprocess
import sys
from itertools import count, islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.reply_links import rules
from benchmarks.reply_links.channels import read_irc_logs
from benchmarks.reply_links.metrics import score_linker
from hf_mpc.data.reply_links import linker
from hf_mpc.data.reply_links.linker import link_messages
from hf_mpc.data.rows import Row
from tests.shared_data import require_corpus

DAY = 86_400


def make_rows(messages):
    """Return rows with ids "0", "1"... from (time, speaker, text, optional parent) tuples."""
    return [
        Row(index, "general", speaker, text, str(index), *parent, time=time)
        for index, (time, speaker, text, *parent) in enumerate(messages)
    ]


def predict_parents(messages, **options):
    rows = link_messages(make_rows(messages), **options)
    return [row.parent and int(row.parent) for row in rows]


def test_interleaved_conversations_are_separated():
    messages = [
        (0, "eve", "morning all"),
        (5, "fay", "eve: morning"),
        (9, "gus", "hi eve"),
        (20, "ana", "my wifi drops every few minutes, does anyone know why?"),
        (30, "bo", "how do I resize a partition without losing my files?"),
        (50, "cy", "ana: turn off power saving"),
        (60, "di", "use gparted to resize the partition"),
        (80, "ana", "cy: thanks"),
    ]
    rows = list(link_messages(make_rows(messages)))[3:]
    assert [row.parent for row in rows] == [None, None, "3", "4", "5"]
    assert [row.thread for row in rows] == [f"general-{root}" for root in (3, 4, 3, 4, 3)]


@pytest.mark.parametrize(
    "texts",
    [
        ["How do I export a mesh?", "File, then Export", "Seen my keys?", "On the table"],
        ["Wann treffen wir uns?", "Um acht am Bahnhof", "Wo ist mein Kabel?", "Liegt bei mir"],
        ["明日は何時ですか？", "八時です", "鍵を見ましたか？", "机の上です"],
    ],
)
def test_quiet_channel_is_split_at_long_gaps(texts):
    messages = zip([0, 300, 2 * DAY, 2 * DAY + 400], ["ana", "bo", "bo", "ana"], texts, strict=True)
    assert predict_parents(messages) == [None, 0, None, 2]


def test_slow_answer_is_linked_to_its_question():
    messages = [
        (0, "ana", "How do I export a mesh as STL?"),
        (7200, "bo", "File > Export, then pick STL"),
        (9000, "ana", "thanks, that worked"),
    ]
    assert predict_parents(messages) == [None, 0, 1]


def test_known_thread_links_every_message_whatever_the_gap():
    messages = [
        (0, "ana", "is it fixed?"),
        (60, "bo", "which file?"),
        (99 * DAY, "ana", "setup.py"),
    ]
    assert predict_parents(messages, one_thread=True) == [None, 0, 1]
    assert {row.thread for row in link_messages(make_rows(messages), one_thread=True)} == {
        "general"
    }


def test_source_link_to_a_distant_message_keeps_its_thread(monkeypatch):
    monkeypatch.setattr(linker, "_MAX_CACHED_IDS", 50)
    messages = [(index * DAY, f"speaker{index}", "How do I start?") for index in range(600)]
    rows = list(link_messages(make_rows([*messages, (600 * DAY, "bo", "like this", "1")])))
    assert (rows[-1].parent, rows[-1].thread) == ("1", rows[1].thread)
    assert rows[-2].thread != rows[1].thread


def test_source_link_to_a_later_row_keeps_its_thread():
    messages = [(0, "cy", "hello"), (DAY, "bo", "yes", "2"), (DAY, "ana", "is it on?")]
    _, reply, question = link_messages(make_rows(messages))
    assert (reply.parent, question.parent, reply.thread) == ("2", None, question.thread)


def test_dropped_and_repeated_rows_are_not_candidates():
    question, join, answer = make_rows(
        [(0, "ana", "is it on?"), (5, "cy", "joined"), (9, "bo", "yes")]
    )
    rows = list(link_messages([question, question, join._replace(drop_reason="system"), answer]))
    assert [row.parent for row in rows] == [None, None, None, "0"]
    assert rows[0].thread == rows[1].thread == rows[3].thread


def test_rows_are_streamed():
    positions = count()
    rows = (Row(i, "general", "ab"[i % 2], "hello", str(i), time=60.0 * i) for i in positions)
    assert len(list(islice(link_messages(rows), 300))) == 300
    assert next(positions) < 1000


TIMES = st.none() | st.floats(allow_nan=True, allow_infinity=True)
MESSAGES = st.tuples(TIMES, st.text(max_size=3), st.text(max_size=20))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(MESSAGES, max_size=30), st.booleans())
def test_any_channel_gets_links_to_earlier_messages_of_the_same_thread(messages, one_thread):
    rows = list(link_messages(make_rows(messages), one_thread=one_thread))
    assert [row.position for row in rows] == list(range(len(messages)))
    for row in rows:
        if row.parent:
            assert int(row.parent) < row.position
            assert rows[int(row.parent)].thread == row.thread


def test_linking_does_not_import_torch():
    code = (
        "import sys; from hf_mpc.data.reply_links import linker; linker.load_link_model(); "
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_model_beats_the_rules_on_ubuntu_irc():
    logs = read_irc_logs(require_corpus("ubuntu-irc") / "dev")
    logs = [log._replace(rows=log.rows[800:]) for log in logs]
    scores = score_linker(link_messages, logs)
    assert scores["link"] > max(72, score_linker(rules.link_messages, logs)["link"])
    assert scores["conversation"] > 36
