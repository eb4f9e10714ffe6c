import bz2
import gzip

import pytest
from compression import zstd

from hf_mpc.errors import MpcError
from tests.data.chat.helpers import CASES, count_dropped, get_texts, read_rows
from tests.data.helpers import format_json_lines, prepare_threads, write_file


def build_comment(comment_id, parent_id, body, time=2, **fields):
    return {
        "author": f"by_{comment_id}",
        "subreddit": "Movies",
        "id": comment_id,
        "link_id": "t3_p",
        "parent_id": parent_id,
        "body": body,
        "created_utc": time,
    } | fields


POST = {"id": "p", "title": "Q&amp;A", "selftext": "[removed]", "author": "op_1", "created_utc": 1}
COMMENTS = [
    build_comment("p", "t3_p", "&gt; quote &amp;lt; u/op_1", "2"),
    build_comment("b", "t1_p", "[deleted]", 3, author="[deleted]"),
    build_comment("c", 11, "half \ud83d", 4.0),
    build_comment("d", "t3_p", "Rules", 5, author="AutoModerator"),
    build_comment("e", "t3_q", "elsewhere", 6, link_id="t3_q", subreddit="cats"),
]


def compress_with_long_window(data):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    return compressor.compress(data) + compressor.flush()


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("", bytes),
        (".gz", gzip.compress),
        (".bz2", bz2.compress),
        (".zst", compress_with_long_window),
    ],
)
def test_dump(tmp_path, suffix, compress):
    submissions = [POST | {"subreddit": "movies"}]
    write_file(tmp_path / f"RC{suffix}", compress(format_json_lines(COMMENTS).encode()))
    write_file(tmp_path / f"RS{suffix}", compress(format_json_lines(submissions).encode()))
    threads, report = prepare_threads(tmp_path, subreddits="movie-reddit")
    assert threads == {
        "p": [("user1", "Q&A", None), ("user2", "> quote &lt; u/user1", 0), ("user3", "half ?", 1)]
    }
    assert count_dropped(report, "subreddit", "deleted", "bot") == [1, 1, 1]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("RC", format_json_lines(COMMENTS[:2]) + "{oops\n", "RC, line 3: not valid JSON"),
        ("RC", format_json_lines([COMMENTS[0], {"id": "z"}]), "RC, line 2: .*link_id"),
        ("RC.gz", gzip.compress(format_json_lines(COMMENTS).encode())[:-9], "truncated"),
        ("RC.zst", zstd.compress(format_json_lines(COMMENTS).encode())[:-9], "truncated"),
    ],
    ids=["json", "field", "gz", "zst"],
)
def test_corrupt_dump(tmp_path, name, content, message):
    with pytest.raises(MpcError, match=message):
        prepare_threads(write_file(tmp_path / name, content), format="reddit")


@pytest.mark.parametrize("body", ["café \U0001f600 &gt; x", "half \ud83d", "half \ude00", "a\0b"])
def test_both_parsers_give_the_same_rows(tmp_path, body):
    regular = [
        build_comment("a", "t3_p", body, score=-2, distinguished="admin"),
        build_comment("b", "t1_a", "yes", 3, author="[deleted]", _meta={"is_edited": True}),
        build_comment("c", "t1_a", "regret", 4, _meta={"was_deleted_later": True}),
    ]
    quoted = [item | {"created_utc": str(item["created_utc"])} for item in regular]
    first, second = (
        read_rows(write_file(tmp_path / "RC.ndjson", items), "reddit")[0]
        for items in (regular, quoted)
    )
    assert first == second
    assert [(row.score, row.role) for row in first] == [(-2, "staff"), (None, None)]


def test_json_list_equals_json_lines(tmp_path):
    as_list, as_lines = (write_file(tmp_path / name, COMMENTS) for name in ("RC.json", "RC.ndjson"))
    assert prepare_threads(as_list)[0] == prepare_threads(as_lines)[0]


@pytest.mark.parametrize("name", ["compact.json", "pretty.json"])
def test_archive_response(name):
    assert prepare_threads(CASES / "reddit-api-envelope" / name)[0] == {
        "p1": [("user1", "which cut is best?", None), ("user2", "the long one", 0)]
    }


def test_api_listing_with_nested_replies(tmp_path):
    def build_listing(*things):
        children = [{"kind": kind, "data": fields} for kind, fields in things]
        return {"kind": "Listing", "data": {"children": children}}

    replies = build_listing(("t1", build_comment("b", "t1_a", "second")), ("more", {"id": "z"}))
    comments = build_listing(("t1", build_comment("a", "t3_p", "first", replies=replies)))
    post = build_listing(("t3", POST | {"subreddit": "movies"}))
    rows, _ = read_rows(write_file(tmp_path / "p.json", [post, comments]), "reddit")
    assert get_texts(rows) == ["Q&A", "first", "second"]
    assert (rows[0].title, rows[0].channel) == ("Q&A", "movies")
    assert rows[0].url == "https://www.reddit.com/comments/p"


def test_placeholder_titles_are_dropped():
    rows, context = read_rows(CASES / "reddit-removed-post/dump", "reddit")
    assert get_texts(rows) == ["the long one", "the short one", "neither"]
    assert count_dropped(context.report, "deleted") == [4]


def test_removed_and_automated_content_is_dropped(tmp_path):
    items = [
        POST | {"_meta": {"was_deleted_later": True}},
        build_comment("a", "t3_p", "[ Removed by moderator ]"),
        build_comment(
            "b", "t3_p", "cat\n\n*This post was mass deleted and anonymized with [Redact]"
        ),
        build_comment("c", "t3_p", "Rule 3", author="movies-ModTeam"),
        build_comment("d", "t3_p", "[removed] is what I see", subreddit="u_oda"),
    ]
    path = write_file(tmp_path / "dump.ndjson", items)
    rows, context = read_rows(path, "reddit")
    assert [(row.text, row.channel) for row in rows] == [("[removed] is what I see", None)]
    assert count_dropped(context.report, "deleted", "bot") == [3, 1]
    assert get_texts(read_rows(path, "reddit", include_bots=True)[0])[0] == "Rule 3"
