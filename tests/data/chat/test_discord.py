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

ANA = {"id": "11", "name": "alima", "nickname": "Queen of Bugs", "isBot": False}
BODO = {"id": "12", "name": "bkurz", "nickname": "Bodo", "isBot": False}
CSV_HEADER = "AuthorID,Author,Date,Content,Attachments,Reactions\n"


def build_message(number, author, content, **fields):
    return {
        "id": str(number),
        "type": "Default",
        "timestamp": f"2024-01-01T10:{number:02}:00.123+00:00",
        "author": author,
        "content": content,
    } | fields


def write_channel(directory, messages, name="general", channel_id="900", type="GuildTextChat"):
    channel = {"id": channel_id, "type": type, "category": "support", "name": name}
    export = {"guild": {"id": "1"}, "channel": channel, "messages": messages}
    return write_file(directory / f"{name}.json", export)


def test_replies_threads_and_direct_messages(tmp_path):
    reply_fields = {"type": "Reply", "reference": {"messageId": "2"}, "mentions": [ANA]}
    general = [
        build_message(1, BODO, "Joined the server.", type="GuildMemberJoin"),
        build_message(2, ANA, "It crashes <:sad:123>"),
        build_message(3, {"id": "13", "name": "MEE6", "isBot": True}, "Level up!"),
        build_message(4, ANA, "On start"),
        build_message(5, BODO, "@Queen of Bugs logs?", **reply_fields),
        build_message(6, BODO, "Release plan"),
    ]
    thread = [build_message(7, ANA, "Friday, <@!12>?"), build_message(8, BODO, "Yes")]
    direct = [build_message(9, ANA, "secret"), build_message(10, BODO, "plan")]
    write_channel(tmp_path, general)
    write_channel(tmp_path, thread, "plan", "6", "GuildPublicThread")
    write_channel(tmp_path, direct, "dm", "901", "DirectTextChat")
    threads, report = prepare_threads(tmp_path)
    assert threads == {
        "900-2": [
            ("user1", "It crashes :sad:", None),
            ("user1", "On start", 0),
            ("user2", "@user1 logs?", 0),
        ],
        "6": [
            ("user1", "Release plan", None),
            ("user2", "Friday, @user1?", 0),
            ("user1", "Yes", 1),
        ],
    }
    assert count_dropped(report, "private", "bot", "system") == [2, 1, 1]


def test_forum_title_is_kept():
    rows, _ = read_rows(CASES / "discord-forum-title/t.json", "discord")
    assert (rows[0].title, rows[0].text) == (
        "Screen flickers after resume",
        "any ideas? log attached",
    )
    assert rows[0].url == "https://discord.com/channels/1/10/100"


def test_title_is_the_text_of_a_post_with_only_a_screenshot(tmp_path):
    post = build_message(1, ANA, "", attachments=[{"fileName": "a.png"}])
    path = write_channel(tmp_path, [post], "Why is it red", "1", "GuildPublicThread")
    (row,), _ = read_rows(path, "discord")
    assert (row.text, row.channel) == ("Why is it red", "support")


def test_deleted_accounts_are_separate_speakers():
    (thread,) = prepare_threads(CASES / "discord-deleted-user/c.json")[0].values()
    assert [speaker for speaker, _, _ in thread] == ["user1", "user2", "user3"]


def test_data_package_is_rejected():
    with pytest.raises(MpcError, match="holds one person's messages only"):
        prepare_threads(CASES / "discord-package/package")


def test_text_export_is_rejected(tmp_path):
    text = "=" * 62 + "\nGuild: G\nChannel: help\n\n[02/01/2024 10:00] ana\nnote: hello\n"
    with pytest.raises(MpcError, match="plain text export of DiscordChatExporter"):
        prepare_threads(write_file(tmp_path / "help.txt", text))


def test_forward_is_kept_and_is_not_a_reply(tmp_path):
    fields = {"forwardedMessage": {"content": "use v2"}, "reference": {"messageId": "77"}}
    (row,), _ = read_rows(write_channel(tmp_path, [build_message(1, ANA, "", **fields)]), "discord")
    assert (row.text, row.parent) == ("use v2", None)


def test_markup_role_and_score(tmp_path):
    text = "<t:1704189600:R> <t:1704189600:d> </ticket open:55> <#900> <@&5> <@404>"
    moderator = BODO | {"roles": [{"name": "Modder"}, {"name": "🛡 Moderators"}]}
    message = build_message(1, moderator, text, reactions=[{"count": 2}])
    (row,), _ = read_rows(write_channel(tmp_path, [message]), "discord")
    assert row.text == "2024-01-02 10:00 UTC 2024-01-02 /ticket open #general @role @someone"
    assert (row.role, row.score, row.channel) == ("moderator", 2, "general")


def test_nickname_does_not_split_a_longer_name(tmp_path):
    sam = {"id": "14", "name": "sam_k", "nickname": "Sam"}
    message = build_message(1, ANA, "@Sam Roberts and @Sam Try it, try again", mentions=[sam])
    rows, context = read_rows(write_channel(tmp_path, [message]), "discord")
    assert get_texts(rows) == ["@Sam Roberts and @sam_k Try it, try again"]
    assert ("Sam", "sam_k") in context.aliases


def test_webhook_names_are_separate_speakers(tmp_path):
    messages = [
        build_message(number, {"id": "7", "name": name, "isBot": True}, "it is up")
        for number, name in enumerate(["Oda", "Timo"])
    ]
    path = write_channel(tmp_path, messages)
    rows, _ = read_rows(path, "discord", include_bots=True)
    assert [row.speaker for row in rows] == ["Oda", "Timo"]
    rows, context = read_rows(path, "discord")
    assert (rows, context.speakers) == ([], {"Oda", "Timo"})


def write_csv(path, *rows):
    lines = [",".join(f'"{cell}"' for cell in row) + "\n" for row in rows]
    return write_file(path, CSV_HEADER + "".join(lines))


def test_csv_drops_direct_and_system_messages(tmp_path):
    date = "2024-03-01T10:0{}:00.1230000+01:00".format
    write_csv(
        tmp_path / "G - Text - help [1].csv",
        (1, "zorvik", date(0), "how do I\nmount it?", "", "👍 (2),:x: (1)"),
        (2, "quenby", date(1), "Pinned a message.", "", ""),
        (2, "quenby", date(2), "", "https://example.org/a.png", ""),
    )
    write_csv(
        tmp_path / "G - Text - help [1] [part 2].csv", (2, "quenby", date(3), "<@1> so", "", "")
    )
    write_csv(tmp_path / "Direct Messages - talmor [2].csv", (3, "talmor", date(4), "pay", "", ""))
    rows, context = read_rows(tmp_path, "discord")
    rows.sort(key=lambda row: row.time)
    assert get_messages(rows) == [("zorvik", "how do I\nmount it?"), ("quenby", "@zorvik so")]
    assert [(row.thread, row.channel, row.score) for row in rows] == [
        ("1", "help", 3),
        ("1", "help", None),
    ]
    assert format_times(rows) == ["2024-03-01 09:00", "2024-03-01 09:03"]
    assert count_dropped(context.report, "private", "system", "attachment") == [1, 1, 1]
    rows, _ = read_rows(tmp_path, "discord", include_private=True)
    assert [row.channel for row in rows if row.text == "pay"] == [None]


def test_csv_mentions_of_authors_with_discriminators(tmp_path):
    path = write_csv(
        tmp_path / "help.csv",
        (1, "Odalys#1234", "05-Jun-19 08:21 AM", "my wallet does not sync?", "", ""),
        (2, "tfalk#9876", "05-Jun-19 08:22 AM", "@Odalys which version?", "", ""),
        (1, "Odalys#1234", "05-Jun-19 08:23 AM", "@tfalk the newest", "", ""),
    )
    (thread,) = prepare_threads(path, find_threads=True)[0].values()
    assert thread[1:] == [("user2", "@user1 which version?", 0), ("user1", "@user2 the newest", 1)]


def test_csv_is_a_table_only_with_an_added_thread_column(tmp_path):
    rows = "".join(f"1,ana,2024-01-02,{text},,,7\n" for text in ("a", "b"))
    path = write_file(tmp_path / "help.csv", CSV_HEADER.replace("\n", ",thread_id\n") + rows)
    assert prepare_threads(path)[1].format == "table"
    write_file(path, CSV_HEADER.replace("\n", ",Notes\n") + rows)
    assert get_texts(read_rows(path, "discord")[0]) == ["a", "b"]
