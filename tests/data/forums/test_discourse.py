import json

import pytest

from hf_mpc.data.readers.base import BOT, DELETED, PRIVATE, SYSTEM
from hf_mpc.data.readers.discourse_text import convert_post
from hf_mpc.data.readers.forum_rows import HIDDEN
from hf_mpc.data.rows import DUPLICATE
from hf_mpc.errors import MpcError
from tests.data.forums.helpers import get_values, prepare_records
from tests.data.helpers import write_file


def make_post(number, username, text, **fields):
    return {
        "id": number,
        "topic_id": 5,
        "username": username,
        "post_number": number,
        "reply_to_post_number": None,
        "cooked": f"<p>{text}</p>",
        **fields,
    }


def make_topic(posts, topic_id=5, **fields):
    posts = [{**post, "topic_id": topic_id} for post in posts]
    return {"id": topic_id, "title": "Export", "post_stream": {"posts": posts}, **fields}


EXCHANGE = [make_post(1, "oda", "how?"), make_post(2, "timo", "so")]


def test_minimal_topic(tmp_path):
    [thread], _ = prepare_records(
        write_file(tmp_path / "t.json", make_topic(EXCHANGE)), "discourse"
    )
    assert (thread["thread_id"], thread["title"]) == ("5", "Export")
    assert get_values(thread, "speaker") == ["oda", "timo"]
    assert get_values(thread, "text") == ["how?", "so"]
    assert get_values(thread, "reply_to") == [None, 0]


def test_links_and_fields_across_pages(tmp_path):
    likes = [{"id": 2, "count": 3}, {"id": 4, "count": 1}]
    first_page = [
        make_post(1, "oda", "how?", avatar_template="/user_avatar/forum.example.org/oda/{size}/1"),
        make_post(2, "timo", "so", staff=True, accepted_answer=True, actions_summary=likes),
        make_post(3, "ines", "or so", reply_to_post_number=1),
    ]
    quote = '<aside class="quote" data-username="timo" data-post="2" data-topic="5"></aside>'
    second_page = [
        make_post(3, "ines", "or so, edited", reply_to_post_number=1),
        make_post(4, "oda", "", cooked=f"{quote}<p>thanks</p>"),
        make_post(5, "timo", "welcome"),
    ]
    write_file(tmp_path / "5.json", make_topic(first_page, category_id=2, posts_count=6))
    write_file(tmp_path / "5_page2.json", {"post_stream": {"posts": second_page}})
    categories = [{"id": 2, "name": "Support", "read_restricted": False}]
    write_file(tmp_path / "categories.json", {"category_list": {"categories": categories}})
    [thread], report = prepare_records(tmp_path, "discourse")
    assert get_values(thread, "reply_to") == [None, 0, 0, 1, 3]
    assert [thread["messages"][1][key] for key in ("role", "score", "accepted")] == [
        "staff",
        3,
        True,
    ]
    assert (thread["channel"], thread["url"]) == ("Support", "https://forum.example.org/t/5")
    assert report.dropped[DUPLICATE] == 1
    assert "lack some of their posts" in str(report)


def test_private_hidden_and_automatic_posts_are_dropped(tmp_path):
    posts = [
        *EXCHANGE,
        make_post(3, "timo", "whisper", post_type=4),
        make_post(4, "ines", "flagged", hidden=True),
        make_post(5, "ines", "withdrawn", user_deleted=True),
        make_post(6, "ines", "removed", deleted_at="2024-01-02T10:00:00Z"),
        make_post(7, "timo", "closed", post_type=3),
        make_post(8, "discobot", "beep", user_id=-2),
    ]
    topics = [
        make_topic(posts),
        make_topic(EXCHANGE, 6, archetype="private_message"),
        make_topic(EXCHANGE, 7, visible=False),
        make_topic(EXCHANGE, 8, category_id=3),
    ]
    write_file(tmp_path / "topics.jsonl", topics)
    write_file(tmp_path / "site.json", {"categories": [{"id": 3, "read_restricted": True}]})
    [thread], report = prepare_records(tmp_path, "discourse")
    assert get_values(thread, "text") == ["how?", "so"]
    assert +report.dropped == {PRIVATE: 7, HIDDEN: 1, DELETED: 2, SYSTEM: 1, BOT: 1}
    _, report = prepare_records(tmp_path, "discourse", include_private=True, include_bots=True)
    assert +report.dropped == {HIDDEN: 1, DELETED: 2, SYSTEM: 1}


COLUMNS = "topic_id,post_number,reply_to_post_number,username,raw,created_at,title,archetype"
TABLE_ROWS = [
    [5, 3, 1, "ines", "or so", "2024-01-02 10:03:00 UTC", "Export", "regular"],
    [5, 1, None, "oda", "how?", "2024-01-02 10:01:00 UTC", "Export", "regular"],
    [5, 2, None, "timo", "so", "2024-01-02 10:02:00 UTC", "Export", "regular"],
    [6, 1, None, "oda", "psst", "2024-01-02 10:04:00 UTC", "Secret", "private_message"],
    [6, 2, None, "timo", "yes", "2024-01-02 10:05:00 UTC", "Secret", "private_message"],
]


@pytest.mark.parametrize("suffix", ["csv", "json"])
def test_data_explorer_result(tmp_path, suffix):
    lines = [COLUMNS, *(",".join(str(cell or "") for cell in row) for row in TABLE_ROWS)]
    result = {"success": True, "columns": COLUMNS.split(","), "rows": TABLE_ROWS}
    path = write_file(tmp_path / f"q.{suffix}", "\n".join(lines) if suffix == "csv" else result)
    [thread], report = prepare_records(path, "discourse")
    assert get_values(thread, "text") == ["how?", "so", "or so"]
    assert get_values(thread, "reply_to") == [None, 0, 0]
    assert (thread["title"], report.dropped[PRIVATE]) == ("Export", 2)


def test_separate_tables_are_joined(tmp_path):
    posts = "topic_id,post_number,user_id,raw\n5,1,1,how?\n5,2,2,so\n6,1,1,psst\n6,2,2,yes\n"
    write_file(tmp_path / "posts.csv", posts)
    write_file(tmp_path / "topics.csv", "id,title,archetype\n5,Export,regular\n6,S,private_message")
    write_file(tmp_path / "users.csv", "id,username,admin\n1,oda,false\n2,timo,true\n")
    [thread], _ = prepare_records(tmp_path, "discourse")
    assert get_values(thread, "speaker") == ["oda", "timo"]
    assert get_values(thread, "role") == [None, "staff"]


@pytest.mark.parametrize(
    "post",
    [
        {"raw": '[quote="Timo Falk, post:2, topic:5, username:timo"]\nso\n[/quote]\n\nthanks'},
        {
            "cooked": '<aside class="quote no-group" data-username="timo"><div class="title">'
            '<img class="avatar" src="/timo.png"> Timo Falk:</div>\n'
            "<blockquote><p>so</p></blockquote></aside>\n<p>thanks</p>"
        },
    ],
)
def test_quotation_names_its_author(post):
    assert convert_post(post) == "@timo wrote:\n> so\n\nthanks"


def test_previews_are_reduced_to_their_links():
    cooked = (
        '<p><a class="mention" href="/u/oda">@oda</a></p>'
        '<aside class="onebox" data-onebox-src="https://a.org/x"><h3>Preview</h3></aside>'
        '<a class="lightbox" href="/big.png"><img src="/small.png" alt="plot">'
        '<div class="meta"><span class="informations">800x620</span></div></a>'
    )
    assert convert_post({"cooked": cooked}) == "@oda\n\nhttps://a.org/x\n\n![plot](/small.png)"


def test_full_names_are_redacted(tmp_path):
    posts = [make_post(1, "ob77", "how?", name="Odalys Brandt"), make_post(2, "tf", "Hi Odalys")]
    path = write_file(tmp_path / "t.json", make_topic(posts))
    threads, _ = prepare_records(path, "discourse", anonymize=True)
    assert "Odalys" not in str(threads)


def test_two_forums_with_one_topic_id_are_rejected(tmp_path):
    write_file(tmp_path / "a.json", make_topic(EXCHANGE))
    write_file(tmp_path / "b.json", make_topic([make_post(1, "ines", "other", id=90)]))
    with pytest.raises(MpcError, match="different topics with the id 5"):
        prepare_records(tmp_path, "discourse")


def test_errors_name_the_position(tmp_path):
    topic = make_topic([EXCHANGE[0], make_post("two", "timo", "so")])
    with pytest.raises(MpcError, match=r"t\.json, post 2: not a Discourse"):
        prepare_records(write_file(tmp_path / "t.json", topic), "discourse")
    truncated = json.dumps(make_topic(EXCHANGE), indent=1)[:-20]
    with pytest.raises(MpcError, match=r"t\.json, line \d+: .*JSON"):
        prepare_records(write_file(tmp_path / "t.json", truncated), "discourse")
