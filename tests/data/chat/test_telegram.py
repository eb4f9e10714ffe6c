import pytest

from hf_mpc.errors import MpcError
from tests.data.chat.helpers import (
    CASES,
    count_dropped,
    format_times,
    get_messages,
    get_texts,
    read_rows,
)
from tests.data.helpers import prepare_threads, write_file


def build_message(number, user_id, text, **fields):
    return {
        "id": number,
        "type": "message",
        "date": "2024-01-02T11:00:00",
        "date_unixtime": str(1704189600 + number),
        "from": {1: "Oda", 2: "Timo", 3: "Oda"}.get(user_id),
        "from_id": f"user{user_id}",
        "text": text,
    } | fields


def build_chat(messages, chat_type="public_supergroup", chat_id=5):
    return {"name": "Help", "type": chat_type, "id": chat_id, "messages": messages}


def read_chat(directory, messages, **options):
    path = write_file(directory / "result.json", build_chat(messages))
    return read_rows(path, "telegram", **options)


def test_reply_link_is_kept():
    threads, _ = prepare_threads(CASES / "telegram-replies-ignored/result.json")
    (thread,) = [thread for thread in threads.values() if thread[-1][1] == "File, then Export"]
    assert thread[thread[-1][2]][1] == "how do I export?"


def test_text_with_entities_is_joined():
    rows, _ = read_rows(CASES / "telegram-entities/result.json", "telegram")
    assert get_messages(rows) == [("Oda", "how do I export?"), ("Timo", "see example.com")]


def test_code_links_mentions_and_context(tmp_path):
    text = [
        {"type": "mention_name", "text": "T", "user_id": 2},
        " run ",
        {"type": "code", "text": "ls"},
        {"type": "pre", "text": "x = 1", "language": "python"},
        {"type": "text_link", "text": "docs", "href": "https://a.org/b"},
    ]
    messages = [build_message(1, 2, "hi"), build_message(2, 1, text, reactions=[{"count": 3}])]
    rows, context = read_chat(tmp_path, messages)
    assert rows[1].text == "@Timo run `ls`\n```python\nx = 1\n```\ndocs (https://a.org/b)"
    assert (rows[1].channel, rows[1].url, rows[1].score) == ("Help", "https://t.me/c/5/2", 3)
    assert format_times(rows)[0] == "2024-01-02 10:00"
    assert ("T", "Timo") in context.aliases


def test_accounts_with_one_name_or_none_are_separate_speakers(tmp_path):
    messages = [
        build_message(number, user_id, "a") for number, user_id in enumerate([1, 3, 8, 9, 8])
    ]
    speakers = [row.speaker for row in read_chat(tmp_path, messages)[0]]
    assert list(map(speakers.index, speakers)) == [0, 1, 2, 3, 2]


def test_service_messages_bots_media_and_forwards(tmp_path):
    messages = [
        build_message(1, 1, "", type="service", actor="Oda", members=["Zofia Wrobel", None]),
        build_message(2, 1, "", photo="photos/a.jpg"),
        build_message(3, 7, "Welcome!"),
        build_message(4, 7, "Press to verify", inline_bot_buttons=[[{"text": "ok"}]]),
        build_message(5, 1, "use v2", forwarded_from="Timo", forwarded_from_id="user2"),
    ]
    rows, context = read_chat(tmp_path, messages)
    assert get_texts(rows) == ["@Timo wrote:\n> use v2"]
    assert count_dropped(context.report, "system", "attachment", "bot") == [1, 1, 2]
    assert "Zofia Wrobel" in context.speakers


def test_forum_topics_are_channels(tmp_path):
    messages = [
        build_message(1, 1, "", type="service", action="topic_created", title="Billing"),
        build_message(2, 1, "refund?", reply_to_message_id=1),
        build_message(3, 2, "elsewhere", reply_to_message_id=2, reply_to_peer_id="channel9"),
        build_message(4, 2, "yes", reply_to_message_id=2),
    ]
    rows, _ = read_chat(tmp_path, messages)
    assert [(row.channel, row.parent) for row in rows] == [
        *(("Help / Billing", None), ("Help", None), ("Help / Billing", "2"))
    ]
    assert rows[0].thread == rows[2].thread != rows[1].thread


def test_account_export_keeps_only_public_chats(tmp_path):
    chat_types = ["personal_chat", "saved_messages", "private_supergroup", "public_supergroup"]
    chats = [
        build_chat([build_message(1, 1, chat_type)], chat_type, chat_id)
        for chat_id, chat_type in enumerate(chat_types, 1)
    ]
    path = write_file(tmp_path / "result.json", {"about": "", "chats": {"list": chats}})
    rows, context = read_rows(path, "telegram")
    assert (get_texts(rows), count_dropped(context.report, "private")) == (chat_types[3:], [3])
    rows, _ = read_rows(path, "telegram", include_private=True)
    assert [row.channel for row in rows] == [None, None, "Help", "Help"]


def test_errors_name_the_file_and_the_fix(tmp_path):
    with pytest.raises(MpcError, match=r"result\.json, chat 5, message 2: .*'id'"):
        read_chat(tmp_path, [build_message(1, 1, "a"), {"text": "b"}])
    page = write_file(tmp_path / "messages.html", "<html><title>Exported Data</title></html>")
    with pytest.raises(MpcError, match="Machine-readable JSON"):
        prepare_threads(page)
