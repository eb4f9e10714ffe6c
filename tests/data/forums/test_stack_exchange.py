from xml.sax.saxutils import quoteattr

import pytest

from hf_mpc.data.readers.base import BOT
from hf_mpc.errors import MpcError
from tests.data.forums.helpers import get_values, prepare_records
from tests.data.helpers import write_file


def write_table(directory, name, rows):
    elements = [" ".join(f"{k}={quoteattr(str(v))}" for k, v in row.items()) for row in rows]
    body = "".join(f"  <row {element} />\r\n" for element in elements)
    root = name.lower()
    content = f'\ufeff<?xml version="1.0" encoding="utf-8"?>\r\n<{root}>\r\n{body}</{root}>'
    return write_file(directory / f"{name}.xml", content)


QUESTION = {"Id": 1, "PostTypeId": 1, "Body": "<p>How?</p>", "OwnerUserId": 3}
ANSWER = {"Id": 2, "PostTypeId": 2, "ParentId": 1, "Body": "<p>So.</p>", "OwnerUserId": 4}


def test_posts_alone(tmp_path):
    [thread], _ = prepare_records(
        write_table(tmp_path, "Posts", [QUESTION, ANSWER]), "stackexchange"
    )
    assert get_values(thread, "text") == ["How?", "So."]
    assert get_values(thread, "reply_to") == [None, 0]
    assert len(set(get_values(thread, "speaker"))) == 2


def test_dump_with_comments_and_users(tmp_path):
    site = tmp_path / "cooking.stackexchange.com"
    posts = [
        {**QUESTION, "Title": "Rice & beans", "AcceptedAnswerId": 3, "Score": 7},
        {**ANSWER, "Score": -1},
        {**ANSWER, "Id": 3, "OwnerUserId": 5, "Body": "<pre><code>a\n  b\n</code></pre>"},
        {"Id": 4, "PostTypeId": 5, "Body": "A tag wiki"},
    ]
    comments = [
        {"Id": 1, "PostId": 2, "Text": "Why?", "UserId": 3},
        {"Id": 2, "PostId": 2, "Text": "Unclear.", "UserDisplayName": "user99"},
        {"Id": 3, "PostId": 2, "Text": "@OdaB because", "UserId": 4},
        {"Id": 4, "PostId": 1, "Text": "Please add details.", "UserId": -1},
        {"Id": 5, "PostId": 77, "Text": "Orphan", "UserId": 3},
    ]
    for index, row in enumerate(posts + comments):
        row["CreationDate"] = f"2024-01-02T10:0{index}:00.000"
    names = {3: "Oda Brandt", 4: "Timo", 5: "Timo"}
    write_table(site, "Posts", posts)
    write_table(site, "Comments", comments)
    write_table(site, "Users", [{"Id": key, "DisplayName": name} for key, name in names.items()])
    write_table(site, "Votes", [{"Id": 1, "PostId": 1}])
    [thread], report = prepare_records(site, "stackexchange")
    assert get_values(thread, "speaker")[:3] == ["Oda Brandt", "Timo", "Timo#5"]
    assert get_values(thread, "reply_to") == [None, 0, 0, 1, 1, 3]
    assert get_values(thread, "accepted")[:3] == [None, False, True]
    assert get_values(thread, "text")[5] == "@Oda Brandt because"
    assert get_values(thread, "score")[:2] == [7, -1]
    assert get_values(thread, "text")[2] == "```\na\n  b\n```"
    assert (thread["title"], thread["channel"]) == ("Rice & beans", site.name)
    assert thread["url"] == "https://cooking.stackexchange.com/q/1"
    assert (report.read, report.dropped[BOT]) == (9, 1)
    threads, _ = prepare_records(site, "stackexchange", anonymize=True)
    assert "Oda" not in str(threads)


def test_sites_with_the_same_ids_stay_separate(tmp_path):
    write_table(tmp_path / "a", "Posts", [QUESTION, ANSWER])
    write_table(tmp_path / "b", "Posts", [{**QUESTION, "Body": "Why?"}, ANSWER])
    threads, _ = prepare_records(tmp_path, "stackexchange")
    assert [get_values(t, "text") for t in threads] == [["How?", "So."], ["Why?", "So."]]


def test_control_character_references_are_ignored(tmp_path):
    path = write_table(tmp_path, "Posts", [QUESTION, ANSWER])
    path.write_bytes(path.read_bytes().replace(b"So.", b"So&#x1B;."))
    [thread], _ = prepare_records(path, "stackexchange")
    assert get_values(thread, "text") == ["How?", "So."]


def test_incomplete_dump_is_rejected(tmp_path):
    write_table(tmp_path, "Comments", [{"Id": 1, "PostId": 1, "Text": "Why?"}])
    with pytest.raises(MpcError, match=r"Posts\.xml is missing"):
        prepare_records(tmp_path, "stackexchange")
    path = write_table(tmp_path, "Posts", [QUESTION, ANSWER])
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(MpcError, match=r"Posts\.xml, line 4: invalid or truncated XML"):
        prepare_records(tmp_path, "stackexchange")


def test_user_ids_are_not_redacted_in_text(tmp_path):
    write_table(tmp_path, "Users", [{"Id": key, "DisplayName": "Odalys"} for key in (3, 4096)])
    texts = ["Is 3 enough, or 4096?", "4096: use that."]
    posts = [{**QUESTION, "Body": texts[0]}, {**ANSWER, "Body": texts[1], "OwnerUserId": 4096}]
    path = write_table(tmp_path, "Posts", posts)
    [thread], _ = prepare_records(path, "stackexchange", anonymize=True)
    assert get_values(thread, "text") == texts
