import shutil
import unicodedata

import pytest

from hf_mpc.errors import MpcError
from tests.data.chat.helpers import CASES, count_dropped, get_messages, get_texts, read_rows
from tests.data.helpers import prepare_threads, write_file

USERS = [
    {"id": "U01", "name": "alima", "profile": {"real_name": "Ana Lima"}},
    {"id": "U02", "name": "bkurz", "profile": {"real_name": "Bodo Kurz"}, "is_admin": True},
    {"id": "U03", "name": "silent", "profile": {"real_name": "Zenobia Quill"}},
    {"id": "U04", "name": "jenkins", "is_bot": True},
]


def build_message(ts, user, text, **fields):
    return {"type": "message", "ts": f"{ts}.000100", "user": user, "text": text, **fields}


def write_channel(directory, messages):
    write_file(directory / "users.json", USERS)
    write_file(directory / "channels.json", [{"id": "C1", "name": "help"}])
    write_file(directory / "groups.json", [{"id": "G1", "name": "board"}])
    write_file(directory / "help/2024-01-01.json", messages)
    return directory


def write_export(directory):
    root = {"thread_ts": "100.000100"}
    question = "Is a &lt; b in <#C1|help>? <https://a.org/?x&amp;y|docs> <!here>"
    first_day = [
        build_message(90, "U02", "<@U02> has joined the channel", subtype="channel_join"),
        build_message(100, "U01", question, **root),
        build_message(110, "U04", "Build failed", **root),
        build_message(120, "U02", "<@U01> ask Zenobia or <@U03> about jenkins", **root),
        build_message(130, "U01", "", files=[{"name": "a.png"}], **root),
        build_message(140, "U02", "Lunch? <mailto:b@a.org|b@a.org>"),
        build_message(150, "U01", "Sure, Bodo"),
    ]
    late_reply = build_message(99999, "U01", "<http://setup.py|setup.py>!", **root)
    write_file(directory / "help/2024-01-02.JSON", [late_reply])
    for name in ("board", "D012AB"):
        messages = [build_message(1, "U01", "secret"), build_message(2, "U02", "plan")]
        write_file(directory / name / "2024-01-01.json", messages)
    return write_channel(directory, first_day)


def test_export_as_zip_or_directory(tmp_path):
    archive = shutil.make_archive(tmp_path / "export", "zip", write_export(tmp_path / "slack"))
    threads, report = prepare_threads(archive)
    assert threads == {
        "help-100.000100": [
            ("user1", "Is a < b in #help? docs (https://a.org/?x&y) @here", None),
            ("user2", "@user1 ask someone or @someone about jenkins", 0),
            ("user1", "setup.py!", 1),
        ],
        "help-140.000100": [("user1", "Lunch? [email]", None), ("user2", "Sure, user1", 0)],
    }
    assert count_dropped(report, "private", "bot", "system", "attachment") == [4, 1, 1, 1]
    assert prepare_threads(tmp_path / "slack")[0] == threads


def test_private_channels_and_bots_are_opt_in(tmp_path):
    threads, _ = prepare_threads(write_export(tmp_path), include_private=True, include_bots=True)
    assert str(threads).count("secret") == 2
    assert "Build failed" in str(threads)
    assert "board" not in str(threads)
    with pytest.raises(MpcError, match="--include-private"):
        prepare_threads(tmp_path / "board")


def test_non_ascii_channel_in_zip_is_public():
    rows, context = read_rows(CASES / "slack-zip-non-ascii-channel/export.zip", "slack")
    assert {row.channel for row in rows} == {"help", "質問"}
    assert not context.report.dropped


def test_decomposed_directory_name_is_public(tmp_path):
    write_file(tmp_path / "channels.json", [{"id": "C1", "name": "café"}])
    day_file = tmp_path / unicodedata.normalize("NFD", "café") / "2024-01-01.json"
    write_file(day_file, [build_message(1, "U01", "hello")])
    assert [row.channel for row in read_rows(tmp_path, "slack")[0]] == ["café"]


def test_grid_workspaces_have_separate_threads():
    threads, _ = prepare_threads(CASES / "slack-grid/export")
    workspaces = [[text.split()[0] for _, text, _ in thread] for thread in threads.values()]
    assert sorted(workspaces) == [["ENG", "ENG"], ["SALES", "SALES"]]


def test_grid_channel_is_private_per_workspace(tmp_path):
    shutil.copytree(CASES / "slack-grid/export", tmp_path, dirs_exist_ok=True)
    (tmp_path / "teams/sales/channels.json").replace(tmp_path / "teams/sales/groups.json")
    rows, context = read_rows(tmp_path, "slack")
    assert [text.split()[0] for text in get_texts(rows)] == ["ENG", "ENG"]
    assert count_dropped(context.report, "private") == [2]


def test_forwarded_text_is_kept():
    rows, _ = read_rows(CASES / "slack-forward/export", "slack")
    assert get_texts(rows)[1] == "Delete the cache folder and restart."


def test_forward_is_attributed_unless_its_origin_is_private(tmp_path):
    share = {"is_share": True, "author_id": "U03", "text": "restart it"}
    messages = [
        build_message(ts, "U01", "see", attachments=[share | {"channel_id": channel_id}])
        for ts, channel_id in enumerate(["C1", "G1", "D1"])
    ]
    rows, _ = read_rows(write_channel(tmp_path, messages), "slack")
    assert get_texts(rows) == ["see\n\n@silent wrote:\n> restart it", "see", "see"]


def test_markup_blocks_and_external_users():
    rows, context = read_rows(CASES / "slack-misc/export", "slack")
    assert get_messages(rows) == [
        ("zorvik", "does a < b && c work? see #general and #general"),
        ("quenby", "ask Zolkiewska, or @oncall @here Nov 14"),
        ("ext.one", "from the partner side @zorvik"),
        ("talmor", "thanks Fenwicke, broadcast"),
        ("brisko", "only in blocks"),
        ("brisko", "mail a@example.org the doc (https://example.org/?a=1&b=2)"),
    ]
    assert {("Renee Zolkiewska", "zorvik"), ("Yarrow Fenwicke", "ext.one")} <= context.aliases


def test_rich_text_keeps_code_lists_and_mentions(tmp_path):
    def build_element(element_type, *elements):
        return {"type": element_type, "elements": list(elements)}

    code = {"type": "text", "text": "a<b>&lt;", "style": {"code": True}}
    plain = {"type": "text", "text": "x = 1"}
    block = build_element(
        "rich_text",
        build_element("rich_text_section", {"type": "user", "user_id": "U02"}, code),
        build_element("rich_text_preformatted", plain),
        build_element("rich_text_list", build_element("rich_text_section", plain)),
    )
    source = write_channel(tmp_path, [build_message(1, "U01", "", blocks=[block])])
    assert get_texts(read_rows(source, "slack")[0]) == [
        "@bkurz`a<b>&lt;`\n```\nx = 1\n```\n- x = 1"
    ]


def test_context_fields_and_null_bot_id(tmp_path):
    reactions = [{"name": "+1", "count": 2}, {"name": "eyes", "count": 1}]
    message = build_message(1704200000, "U02", "done", bot_id=None, reactions=reactions)
    (row,), _ = read_rows(write_channel(tmp_path, [message]), "slack")
    assert (row.channel, row.role, row.score, int(row.time)) == ("help", "staff", 3, 1704200000)


def test_webhook_names_are_separate_speakers(tmp_path):
    messages = [
        build_message(ts, None, "hi", subtype="bot_message", bot_id="B1", username=name)
        for ts, name in enumerate(["Oda", "Timo"])
    ]
    rows, _ = read_rows(write_channel(tmp_path, messages), "slack", include_bots=True)
    assert [row.speaker for row in rows] == ["Oda", "Timo"]


def test_message_deleted_later_is_dropped(tmp_path):
    deletion = build_message(3, "U01", "", subtype="message_deleted", original={"ts": "1.000100"})
    messages = [build_message(1, "U01", "regret"), build_message(2, "U02", "kept"), deletion]
    assert get_texts(read_rows(write_channel(tmp_path, messages), "slack")[0]) == ["kept"]
