import pytest

from tests.data.chat.helpers import CASES, count_dropped, get_messages, get_texts, read_rows
from tests.data.helpers import prepare_threads, write_file


def build_event(number, name, content, event_type="m.room.message", **fields):
    return {
        "type": event_type,
        "event_id": f"${number}",
        "room_id": "!room:example.org",
        "sender": f"@{name}:example.org",
        "origin_server_ts": 1704189600000 + 1000 * number,
        "content": content,
    } | fields


def build_text(body, relation=None, **fields):
    return {"msgtype": "m.text", "body": body, "m.relates_to": relation, **fields}


def read_room(directory, events, name="Help", **options):
    path = write_file(directory / "export.json", {"room_name": name, "messages": events})
    return read_rows(path, "matrix", **options)


def test_element_export():
    threads, report = prepare_threads(CASES / "matrix-element/r.json")
    assert list(threads.values()) == [[("user1", "how?", None), ("user2", "so", 0)]]
    assert report.format == "matrix"


def test_replies_mentions_and_context(tmp_path):
    reply = build_text(
        "> <@oda:example.org> how?\n> really\n\nOda B: ask @kira:example.org.",
        {"m.in_reply_to": {"event_id": "$2"}},
        formatted_body='<mx-reply><a href="https://matrix.to/#/@oda:example.org">x</a></mx-reply>'
        '<a href="https://matrix.to/#/%40oda%3Aexample.org">Oda B</a>: ask',
    )
    reaction = {"m.relates_to": {"rel_type": "m.annotation", "event_id": "$3", "key": "👍"}}
    events = [
        build_event(0, "timo", {"users": {"@timo:example.org": 50}}, "m.room.power_levels"),
        build_event(1, "oda", {"displayname": "Oda Brandt"}, "m.room.member"),
        build_event(2, "oda", build_text("how?\nreally")),
        build_event(3, "timo", reply),
        build_event(4, "oda", reaction, "m.reaction"),
    ]
    (question, answer), context = read_room(tmp_path, events)
    assert (answer.text, answer.parent) == ("@oda: ask @kira.", "$2")
    assert (question.role, answer.role, answer.score) == (None, "moderator", 1)
    assert (question.channel, question.url) == ("Help", "https://matrix.to/#/!room:example.org/$2")
    assert ("Oda Brandt", "oda") in context.aliases


def test_thread_includes_its_root_and_ignores_fallback_links(tmp_path):
    thread = {"rel_type": "m.thread", "event_id": "$1", "m.in_reply_to": {"event_id": "$1"}}
    events = [
        build_event(1, "oda", build_text("root")),
        build_event(2, "kira", build_text("unrelated")),
        build_event(3, "timo", build_text("first", thread | {"is_falling_back": True})),
        build_event(4, "kira", build_text("second", thread)),
    ]
    rows, _ = read_room(tmp_path, events)
    assert [(row.thread == rows[0].thread, row.parent) for row in rows] == [
        *((True, None), (False, None), (True, None), (True, "$1"))
    ]


def test_edits_redactions_and_other_events(tmp_path):
    def build_edit(number, name, target, body):
        relation = {"rel_type": "m.replace", "event_id": target}
        content = build_text(f"* {body}", relation) | {"m.new_content": build_text(body)}
        return build_event(number, name, content)

    bundle = {"m.relations": {"m.replace": build_edit(20, "oda", "$4", "bundled")}}
    events = [
        build_event(1, "oda", build_text("tpyo")),
        build_edit(2, "oda", "$1", "typo"),
        build_edit(3, "timo", "$1", "not the sender's edit"),
        build_event(4, "oda", build_text("old"), unsigned=bundle),
        build_event(5, "timo", build_text("regret")),
        build_event(6, "timo", {}, "m.room.redaction", redacts="$5"),
        build_event(7, "timo", {}),
        build_event(8, "ci", {"msgtype": "m.notice", "body": "build failed"}),
        build_event(9, "oda", {"msgtype": "m.image", "body": "a.png"}),
        build_event(10, "oda", {"msgtype": "m.image", "body": "caption", "filename": "a.png"}),
        build_event(11, "oda", {"ciphertext": "x"}, "m.room.encrypted"),
        build_event(12, "kira", {"msgtype": "m.emote", "body": "waves"}),
    ]
    rows, context = read_room(tmp_path, events)
    assert get_texts(rows) == ["typo", "bundled", "caption", "/me waves"]
    keywords = ("edit", "deleted", "bot", "attachment", "encrypted", "system")
    assert count_dropped(context.report, *keywords) == [2, 2, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("name", "state_events"),
    [
        ("Timo", []),
        ("Help", [build_event(0, "oda", {"is_direct": True}, "m.room.member")]),
        ("Help", [build_event(0, "oda", {"join_rule": "invite"}, "m.room.join_rules")]),
    ],
)
def test_direct_and_invite_only_rooms_are_private(tmp_path, name, state_events):
    events = [build_event(1, "oda", build_text("a")), build_event(2, "timo", build_text("b"))]
    assert read_room(tmp_path, state_events + events, name)[0] == []
    rows, _ = read_room(tmp_path, state_events + events, name, include_private=True)
    assert [(row.text, row.channel, row.url) for row in rows] == [
        ("a", None, None),
        ("b", None, None),
    ]


@pytest.mark.parametrize("name", ["list.json", "lines.jsonl", "response.json"])
def test_raw_events_newest_first(tmp_path, name):
    events = [build_event(2, "timo", build_text("b")), build_event(1, "oda", build_text("a"))]
    path = write_file(tmp_path / name, {"chunk": events} if name == "response.json" else events)
    assert get_messages(read_rows(path, "matrix")[0]) == [("oda", "a"), ("timo", "b")]


def test_rooms_of_a_sync_response_stay_apart(tmp_path):
    rooms = {}
    for number, join_rule in enumerate(["public", "invite"]):
        state = build_event(number, "oda", {"join_rule": join_rule}, "m.room.join_rules")
        message = build_event(number + 2, "oda", build_text(join_rule))
        del state["room_id"], message["room_id"]
        rooms[f"!{number}:a.org"] = {
            "state": {"events": [state]},
            "timeline": {"events": [message]},
        }
    path = write_file(tmp_path / "sync.json", {"rooms": {"join": rooms}})
    assert get_texts(read_rows(path, "matrix")[0]) == ["public"]
