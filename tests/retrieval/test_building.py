"""Building, updating and loading an index, in Python and on the command line."""

import json

import pyarrow.parquet as pq
import pytest

from hf_mpc import MpcError, build_index, load_index, prepare
from hf_mpc.cli.main import main
from hf_mpc.retrieval.encoders import SentenceEncoder
from tests.retrieval.helpers import (
    build_test_index,
    list_ids,
    make_forum,
    make_thread,
    write_dataset,
)

PRINTER = make_thread("printer", "The printer prints blank pages", "Replace the cartridge")
WIFI = make_thread("wifi", "My wireless drops", "Turn off power saving", title="Unstable link")


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_added_threads_give_the_same_index_as_a_rebuild(tmp_path):
    threads = make_forum(90)
    build_test_index(tmp_path / "full", threads)
    outdated = threads[69] | {"messages": threads[69]["messages"][:1]}
    build_test_index(tmp_path / "grown", [*threads[:69], outdated])
    build_index(write_dataset(tmp_path / "new", threads[69:]), tmp_path / "grown/index", add=True)
    assert read_files(tmp_path / "grown/index") == read_files(tmp_path / "full/index")


@pytest.mark.parametrize(("option", "expected"), [("add", 2), ("overwrite", 1)])
def test_update_embeds_only_new_threads(tmp_path, encoder, monkeypatch, option, expected):
    old_thread = make_thread("old", "Scanner is slow", "Lower the resolution")
    build_test_index(tmp_path, [PRINTER, old_thread], encoder)
    encoded_texts, encode = [], SentenceEncoder.encode
    monkeypatch.setattr(
        SentenceEncoder, "encode", lambda self, t: encoded_texts.extend(t) or encode(self, t)
    )
    data = write_dataset(tmp_path / "new", [PRINTER, WIFI])
    build_index(data, tmp_path / "index", **{option: True})
    assert encoded_texts == ["Unstable link My wireless drops"]
    assert len(load_index(tmp_path / "index")) == 1 + expected


def test_removed_author_leaves_no_trace(tmp_path):
    rows = [
        ("1", "ana", "The printer prints blank pages"),
        ("1", "mallory", "Shake the xylophone"),
        ("1", "raj", "Replace the cartridge"),
        ("2", "mallory", "Where is my xylophone?"),
        ("2", "raj", "Under the desk"),
    ]
    table, authors = tmp_path / "table.csv", tmp_path / "authors.txt"
    table.write_text("\n".join(map(",".join, [("thread_id", "speaker", "text"), *rows])))
    authors.write_text("mallory\n")
    assert len(build_index(table, tmp_path / "index", encoder="none").search("xylophone")) == 2
    prepare(table, tmp_path / "data", exclude_authors=authors)
    index = build_index(tmp_path / "data", tmp_path / "index", overwrite=True)
    assert index.search("xylophone") == []
    build_index(tmp_path / "data", tmp_path / "fresh", encoder="none")
    assert read_files(tmp_path / "index") == read_files(tmp_path / "fresh")


def test_dataset_without_pseudonyms_is_redacted(tmp_path):
    question = {"speaker": "zbigniew", "text": "Printer fails, mail zb@corp-mail.com"}
    answer = {"speaker": "priyanka", "text": "zbigniew: reboot it"}
    thread = make_thread("a", question, answer, title="Question for priyanka")
    (result,) = build_test_index(tmp_path, [thread], pseudonyms=False).search("printer")
    assert (result["title"], result["answer"]) == ("Question for user2", "user1: reboot it")
    stored_text = str(pq.read_table(tmp_path / "index/threads.parquet").to_pylist())
    assert not any(word in stored_text for word in ("zbigniew", "priyanka", "corp-mail"))


def test_failed_update_keeps_the_index(tmp_path):
    build_test_index(tmp_path, [PRINTER])
    files, data = read_files(tmp_path / "index"), write_dataset(tmp_path / "new", [WIFI])
    (tmp_path / "empty").mkdir()
    for options, message in [
        ({}, "already exists"),
        ({"add": True, "overwrite": True}, "pass only one"),
        ({"add": True, "encoder": tmp_path / "empty"}, "cannot load the encoder"),
    ]:
        with pytest.raises(MpcError, match=message):
            build_index(data, tmp_path / "index", **options)
        assert read_files(tmp_path / "index") == files
    with pytest.raises(MpcError, match="does not exist"):
        build_index(data, tmp_path / "absent", add=True)
    with pytest.raises(MpcError, match="is the input"):
        build_index(data, data, overwrite=True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("index.json", '{"format_version": 99}', "newer hf_mpc"),
        ("index.json", '{"format_version": 1}', "`thread_count` is missing"),
        ("index.json", None, "has no index.json"),
        ("threads.parquet", "", "threads.parquet is corrupt"),
        ("arrays.safetensors", "text", "arrays.safetensors is corrupt"),
        ("arrays.safetensors", None, "arrays.safetensors is missing"),
    ],
)
def test_invalid_index_is_rejected(tmp_path, name, content, message):
    build_test_index(tmp_path, [PRINTER])
    (tmp_path / "index" / name).unlink()
    if content is not None:
        (tmp_path / "index" / name).write_text(content)
    with pytest.raises(MpcError, match=message):
        load_index(tmp_path / "index")


def test_archive_without_any_term_is_searchable(tmp_path):
    assert build_test_index(tmp_path, [make_thread("a", "Hi", "?")]).search("printer") == []


def test_commands(tmp_path, capsys):
    escape = make_thread("escape", "Printer \x1b[2J", "Reboot\n 2. Forged result")
    data, index = write_dataset(tmp_path / "data", [PRINTER, WIFI, escape]), str(tmp_path / "index")
    assert main(["index", str(data), "--out", index, "--encoder", "none"]) == 0
    assert "indexed 3 threads" in capsys.readouterr().out

    path = tmp_path / "thread.json"
    path.write_text(json.dumps({"title": "wireless", "messages": [{"speaker": "a", "text": "Hi"}]}))
    assert main(["search", index, str(path), "--top-k", "1", "--json"]) == 0
    assert list_ids(json.loads(capsys.readouterr().out)) == ["wifi"]
    assert main(["search", index, "--query", "printer"]) == 0
    output = capsys.readouterr().out
    assert "    Replace the cartridge\n" in output
    assert "\x1b" not in output and "\n 2. Forged" not in output
    assert main(["search", index, "--query", "zebra"]) == 0
    assert capsys.readouterr().out == "no matching thread\n"
    assert main(["search", str(data), str(path)]) == 1
    assert "has no index.json" in capsys.readouterr().err
