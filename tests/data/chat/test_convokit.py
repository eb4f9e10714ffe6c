import shutil

import pytest

from tests.data.chat.helpers import get_texts, read_rows
from tests.data.helpers import prepare_splits, write_file


@pytest.mark.parametrize(
    "keys", [("user", "root", "reply-to"), ("speaker", "conversation_id", "reply_to")]
)
def test_old_and_new_key_names(tmp_path, keys):
    posts = [("a", None, "", "question"), ("b", "a", None, "answer"), ("c", "b", "C", None)]
    posts += [("d", "gone", "D", "humor")]
    utterances = [
        {"id": post_id, "text": text, "timestamp": None, "meta": {"majority_type": act}}
        | dict(zip(keys, (f"by_{post_id}", "a", parent_id), strict=True))
        for post_id, parent_id, text, act in posts
    ]
    write_file(tmp_path / "in/corpus/utterances.jsonl", utterances)
    write_file(tmp_path / "in/corpus/conversations.json", {"a": {"meta": {"title": "Why?"}}})
    splits, report = prepare_splits(shutil.make_archive(tmp_path / "c", "zip", tmp_path / "in"))
    assert [(m["text"], m["reply_to"], m["act"]) for m in splits["train"]["a"]] == [
        ("Why?", None, "question"),
        ("C", 0, None),
        ("D", None, "humor"),
    ]
    assert report.repaired.total() == 2


def test_context_fields_and_automoderator(tmp_path):
    metadata = {"score": 7, "permalink": "/r/movies/comments/a/why/"}
    utterances = [
        {"id": "a", "root": "a", "user": "oda", "text": "[removed]", "meta": metadata},
        {"id": "b", "root": "a", "user": "AutoModerator", "text": "Rules", "reply_to": "a"},
    ]
    write_file(tmp_path / "utterances.jsonl", utterances)
    write_file(tmp_path / "conversations.json", {"a": {"title": "Why?", "subreddit": "movies"}})
    (row,), _ = read_rows(tmp_path, "convokit")
    assert (row.text, row.title, row.channel, row.score) == ("Why?", "Why?", "movies", 7)
    assert row.url == "https://www.reddit.com/r/movies/comments/a/why/"
    assert get_texts(read_rows(tmp_path, "convokit", include_bots=True)[0]) == ["Why?", "Rules"]
