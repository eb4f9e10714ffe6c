import pytest

from hf_mpc.data.readers.base import BOT, PRIVATE, SYSTEM
from hf_mpc.data.readers.zulip_text import convert_markdown, convert_rendered, find_quoted_message
from hf_mpc.data.rows import DUPLICATE
from hf_mpc.errors import MpcError
from tests.data.forums.helpers import get_values, prepare_records
from tests.data.helpers import write_file


def make_message(number, name, content, **fields):
    time = 1704207200 + 60 * number
    return {"content": content, "id": number, "sender_full_name": name, "timestamp": time, **fields}


EXCHANGE = [
    make_message(1, "Oda Brandt", "<p>Why is <code>a &lt; b</code> false?</p>"),
    make_message(2, "Timo Falk", "<p>It is not <em>strict</em>.</p>"),
]


def test_archive_topic(tmp_path):
    write_file(tmp_path / "z" / "topic.json", EXCHANGE)
    [thread], _ = prepare_records(tmp_path, "zulip")
    assert get_values(thread, "text") == ["Why is `a < b` false?", "It is not *strict*."]
    assert get_values(thread, "reply_to") == [None, 0]


def test_archive_merges_a_topic_with_its_resolved_copy(tmp_path):
    notice = make_message(3, "Notification Bot", "<p>This topic was resolved.</p>")
    write_file(tmp_path / "10-help" / "xr.2Econcat.20fails.json", EXCHANGE[:1])
    write_file(tmp_path / "10-help" / ".E2.9C.94.20xr.2Econcat.20fails.json", [*EXCHANGE, notice])
    write_file(tmp_path / "stream_index.json", {"streams": {}, "time": 0})
    [thread], report = prepare_records(tmp_path, "zulip")
    assert (thread["title"], thread["channel"]) == ("xr.concat fails", "help")
    assert +report.dropped == {DUPLICATE: 1, SYSTEM: 1}


def test_archive_topic_that_starts_with_a_long_message(tmp_path):
    question = make_message(1, "Oda Brandt", "<pre>" + '<span class="n">x</span>' * 3000 + "</pre>")
    write_file(tmp_path / "10-help" / "code.json", [question, EXCHANGE[1]])
    assert prepare_records(tmp_path, "zulip")[1].kept == 2


def test_api_response(tmp_path):
    public = {"type": "stream", "stream_id": 1, "display_recipient": "help", "subject": "Export"}
    quote = "@_**Sam|1** [said](https://z.org/#narrow/near/1):\n```quote\nHow?\n```\nSo."
    messages = [
        make_message(1, "Sam", "How?", sender_id=1, reactions=[{}, {}], **public),
        make_message(2, "Sam", "No idea.", sender_id=2, **public | {"subject": "export"}),
        make_message(3, "CI", "Passed", sender_id=9, sender_email="ci-bot@z.org", **public),
        make_message(4, "Timo", quote, sender_id=3, **public),
        make_message(
            5,
            "Timo",
            "Psst",
            sender_id=3,
            type="private",
            subject="",
            display_recipient=[{"id": 1}],
        ),
        make_message(6, "Timo", "Salary", sender_id=3, **public | {"stream_id": 2}),
    ]
    write_file(tmp_path / "messages.json", {"result": "success", "messages": messages})
    write_file(tmp_path / "streams.json", {"streams": [{"stream_id": 2, "invite_only": True}]})
    [thread], report = prepare_records(tmp_path, "zulip")
    assert get_values(thread, "speaker") == ["Sam", "Sam#2", "Timo"]
    assert (thread["messages"][2]["reply_to"], thread["messages"][0]["score"]) == (0, 2)
    assert +report.dropped == {PRIVATE: 2, BOT: 1}


def write_export(directory):
    realm = {
        "zerver_userprofile": [
            {"id": 1, "full_name": "Odalys Brandt", "is_bot": False, "role": 400},
            {"id": 2, "full_name": "Timo Falk", "is_bot": False, "role": 300},
            {"id": 3, "full_name": "Zofia Wrobel", "is_bot": False, "role": 400},
        ],
        "zerver_stream": [
            {"id": 1, "name": "help", "invite_only": False},
            {"id": 2, "name": "board", "invite_only": True},
        ],
        "zerver_recipient": [
            {"id": 11, "type": 2, "type_id": 1},
            {"id": 12, "type": 2, "type_id": 2},
            {"id": 21, "type": 1, "type_id": 1},
            {"id": 22, "type": 1, "type_id": 2},
        ],
        "zerver_reaction": [{"message": 2, "emoji_name": "+1"}],
    }
    rows = [
        (1, 11, "How?"),
        (2, 11, "Ask @**Zofia Wrobel**."),
        (1, 12, "Budget?"),
        (2, 12, "None."),
        (1, 22, "Psst, are you there?"),
        (2, 21, "@**Odalys Brandt** yes"),
    ]
    messages = [
        {"id": number, "subject": "Export", "date_sent": 1704207200.5 + number}
        | dict(zip(("sender", "recipient", "content"), row, strict=True))
        for number, row in enumerate(rows, 1)
    ]
    write_file(directory / "realm.json", realm)
    write_file(directory / "messages-000001.json", {"zerver_message": messages})


def test_organization_export(tmp_path):
    write_export(tmp_path)
    [thread], report = prepare_records(tmp_path, "zulip", anonymize=True)
    assert get_values(thread, "role") == [None, "moderator"]
    assert get_values(thread, "score") == [0, 1]
    assert "Zofia" not in str(thread)
    assert +report.dropped == {PRIVATE: 4}
    threads, _ = prepare_records(tmp_path, "zulip", include_private=True)
    assert [len(thread["messages"]) for thread in threads] == [2, 2, 2]


def test_export_without_realm_file_is_rejected(tmp_path):
    write_export(tmp_path)
    (tmp_path / "realm.json").unlink()
    with pytest.raises(MpcError, match=r"realm\.json.* is missing"):
        prepare_records(tmp_path, "zulip")


def test_rendered_and_source_forms_give_the_same_text():
    html = (
        '<p><span class="user-mention silent" data-user-id="2">Timo</span> '
        '<a href="#narrow/stream/1-help/topic/x/near/77">said</a>:</p>\n'
        "<blockquote>\n<p>So.</p>\n</blockquote>\n"
        '<p>Thanks <span class="user-mention" data-user-id="2">@Timo</span></p>\n'
        '<div class="codehilite" data-code-language="Python"><pre><span></span><code>'
        '<span class="n">f</span>(@**x**)\n</code></pre></div>'
    )
    code = "```python\nf(@**x**)\n```"
    source = "@_**Timo|2** [said](#narrow/stream/1-help/topic/x/near/77):\n```quote\nSo.\n```\n"
    source += f"Thanks @**Timo|2**\n\n{code}"
    for convert, content in ((convert_rendered, html), (convert_markdown, source)):
        text = convert(content, lambda name, user_id: name + user_id)
        assert text == f"@Timo2 wrote:\n> So.\n\nThanks @Timo2\n\n{code}"
        assert find_quoted_message(content) == "77"
