import json

import pytest

from hf_mpc.data.readers.base import BOT, PRIVATE
from hf_mpc.data.readers.forum_rows import HIDDEN
from hf_mpc.errors import MpcError
from tests.data.forums.helpers import get_values, prepare_records
from tests.data.helpers import write_file

API_URL = "https://api.github.com/repos/acme/tool"


def make_rest_message(number, login, body, /, **fields):
    time = f"2024-01-02T10:{number:02}:00Z"
    return {"id": number, "user": {"login": login}, "created_at": time, "body": body, **fields}


def make_node(number, login, body, /, **fields):
    time = f"2024-01-02T10:{number:02}:00Z"
    author = login and {"login": login}
    return {"id": f"N{number}", "author": author, "createdAt": time, "body": body, **fields}


def test_comments_alone(tmp_path):
    comments = [
        make_rest_message(1, "oda", "how?", issue_url="https://example.com/issues/1"),
        make_rest_message(2, "timo", "so", issue_url="https://example.com/issues/1"),
    ]
    [thread], _ = prepare_records(write_file(tmp_path / "c.json", comments), "github")
    assert get_values(thread, "speaker") == ["oda", "timo"]
    assert get_values(thread, "reply_to") == [None, 0]


def test_rest_issues_join_paginated_comments(tmp_path):
    url = f"{API_URL}/issues/7"
    body = "<!-- Describe the bug -->\r\nIt fails.\r\nAlways."
    issue = make_rest_message(1, "oda", body, number=7, title="Crash", url=url, comments=3)
    maintainer = {"author_association": "MEMBER", "reactions": {"+1": 3, "-1": 1}}
    mail = "Thanks\n\nOn Tue, Jan 2, 2024 at 10:02 timo <notifications@github.com> wrote:\n> Fixed."
    pages = [
        [make_rest_message(2, "timo", "Fixed.", issue_url=url, **maintainer)],
        [
            make_rest_message(3, "stale[bot]", "Closing.", issue_url=url),
            make_rest_message(4, "oda", mail, issue_url=url),
        ],
    ]
    write_file(tmp_path / "issues.json", [issue])
    write_file(tmp_path / "comments.json", "".join(map(json.dumps, pages)))
    [thread], report = prepare_records(tmp_path, "github")
    assert get_values(thread, "text") == ["It fails.\nAlways.", "Fixed.", "Thanks"]
    assert get_values(thread, "reply_to") == [None, 0, 1]
    assert get_values(thread, "role") == [None, "maintainer", None]
    assert get_values(thread, "score") == [None, 2, None]
    assert (thread["title"], thread["channel"]) == ("Crash", "acme/tool")
    assert thread["url"] == "https://github.com/acme/tool/issues/7"
    assert "acme" not in thread["thread_id"]
    assert report.dropped[BOT] == 1


def test_wrapper_of_issue_and_comment_lists(tmp_path):
    urls = [f"{API_URL}/issues/{number}" for number in (1, 2)]
    document = {
        "issues": [make_rest_message(1, "oda", f"How? {url}", title="T", url=url) for url in urls],
        "comments": [make_rest_message(2, "timo", "So.", issue_url=url) for url in urls],
    }
    threads, _ = prepare_records(write_file(tmp_path / "backup.json", document), "github")
    assert [get_values(thread, "reply_to") for thread in threads] == [[None, 0], [None, 0]]


def test_review_comments_keep_their_links(tmp_path):
    review = {"pull_request_url": f"{API_URL}/pulls/7", "diff_hunk": "@@"}
    messages = [
        make_rest_message(1, "oda", None, number=7, title="Add X", url=f"{API_URL}/issues/7"),
        make_rest_message(2, "timo", "Unused.", **review),
        make_rest_message(3, "timo", "Typo.", **review),
        make_rest_message(4, "oda", "Removed.", in_reply_to_id=2, **review),
        make_rest_message(5, "timo", "Merged.", id=2, issue_url=f"{API_URL}/issues/7"),
    ]
    [thread], _ = prepare_records(write_file(tmp_path / "all.jsonl", messages), "github")
    assert get_values(thread, "text")[0] == "Add X"
    assert get_values(thread, "reply_to") == [None, 0, 0, 1, 3]


def test_gh_output_without_urls(tmp_path):
    comments = [
        make_node(2, "github-actions", "Welcome!"),
        make_node(3, "spammer", "Buy", isMinimized=True),
        make_node(4, "ghost", "Same here."),
        make_node(5, "ghost", "Here too."),
    ]
    for name in ("a", "b"):
        issue = make_node(1, "oda", f"Crash {name}", number=1, title="Crash", comments=comments)
        write_file(tmp_path / f"{name}.json", [issue])
    threads, report = prepare_records(tmp_path, "github")
    assert [len(set(get_values(thread, "speaker"))) for thread in threads] == [3, 3]
    assert +report.dropped == {BOT: 2, HIDDEN: 2}


def make_discussion_response(**repository_fields):
    replies = {"nodes": [make_node(4, "oda", "Works.")], "totalCount": 2}
    comments = [
        make_node(2, "timo", "Use X.", isAnswer=True, upvoteCount=5, replies=replies),
        make_node(3, None, "Use Y.", isAnswer=False),
    ]
    discussion = make_node(1, "oda", "How?", title="Export", category={"name": "Q&A"})
    discussion["comments"] = {"edges": [{"node": comment} for comment in comments]}
    return {"data": {"repository": {**repository_fields, "discussions": {"nodes": [discussion]}}}}


def test_graphql_discussion(tmp_path):
    path = write_file(tmp_path / "d.json", make_discussion_response())
    [thread], report = prepare_records(path, "github")
    assert get_values(thread, "reply_to") == [None, 0, 0, 1]
    assert get_values(thread, "accepted") == [None, True, False, None]
    assert (thread["channel"], get_values(thread, "score")[1]) == ("Q&A", 5)
    assert "more `replies`" in str(report)


def test_private_repository_needs_include_private(tmp_path):
    write_file(tmp_path / "public.json", make_discussion_response())
    write_file(tmp_path / "private.json", make_discussion_response(isPrivate=True))
    assert +prepare_records(tmp_path, "github")[1].dropped == {PRIVATE: 4}
    assert prepare_records(tmp_path, "github", include_private=True)[1].kept == 8


def test_issues_without_comments_name_the_missing_download(tmp_path):
    issue = make_rest_message(1, "oda", "How?", number=7, title="Export", comments=3)
    with pytest.raises(MpcError, match="issues/comments"):
        prepare_records(write_file(tmp_path / "issues.json", [issue]), "github")
