"""Splits, the output directory, the command, and loading the result."""

import json
import logging
import os
import subprocess
import sys
import zipfile

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_mpc.cli.main import main
from hf_mpc.data import limits
from hf_mpc.data.corpus import load_corpus, write_corpus
from hf_mpc.data.pipeline import prepare
from hf_mpc.errors import MpcError
from tests.data.helpers import prepare_records, prepare_splits, write_chat_table, write_file


@pytest.fixture(autouse=True)
def isolated_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


def write_source(path, thread_count, first=0, text="hi"):
    chat = [("zorblat", text), ("bo7", "zorblat: yes")]
    return write_chat_table(path, {f"t{first + n}": chat for n in range(thread_count)})


def count_threads(splits):
    return {name: len(threads) for name, threads in splits.items()}


def test_threads_keep_their_split_as_the_source_grows(tmp_path):
    small, _ = prepare_splits(write_source(tmp_path / "a.jsonl", 200))
    large, _ = prepare_splits(write_source(tmp_path / "b.jsonl", 1000))
    assert all(small[name].keys() <= large[name].keys() for name in large)
    assert 70 < len(large["validation"]) < 130
    assert 70 < len(large["test"]) < 130


@pytest.mark.parametrize("first", range(0, 40, 4))
def test_tiny_source_fills_splits_in_order(tmp_path, first):
    assert count_threads(prepare_splits(write_source(tmp_path / "a.jsonl", 1, first))[0]) == {
        "train": 1
    }
    three = prepare_splits(write_source(tmp_path / "a.jsonl", 3, first))[0]
    assert count_threads(three) == {"train": 1, "validation": 1, "test": 1}


def test_source_splits_are_kept_when_ids_restart(tmp_path):
    for name, threads in (("train", 5), ("dev", 3), ("chat_test", 2)):
        write_source(tmp_path / f"{name}.jsonl", threads)
    assert count_threads(prepare_splits(tmp_path)[0]) == {"train": 5, "validation": 3, "test": 2}


def test_overwritten_dataset_is_not_loaded_from_cache(tmp_path):
    out, fingerprints = tmp_path / "out", set()
    for text in ("old", "new"):
        prepare(write_source(tmp_path / "a.jsonl", 20, text=text), out, overwrite=True)
        loaded = datasets.load_dataset(str(out))
        assert list(loaded) == ["train", "validation", "test"]
        assert loaded["train"][0]["messages"][0]["text"] == text
        assert load_corpus(out).splits["train"].to_list() == loaded["train"].to_list()
        fingerprints.add(load_corpus(out).fingerprint)
    assert len(fingerprints) == 2
    for name in ("dataset.json", "README.md"):
        assert "zorblat" not in (out / name).read_text()
        assert tmp_path.name not in (out / name).read_text()


def test_table_loads_like_its_prepared_dataset(tmp_path):
    table = write_source(tmp_path / "a.jsonl", 9)
    prepare(table, tmp_path / "out")
    corpus = load_corpus(table)
    assert corpus.pseudonyms
    assert corpus.splits["train"][0]["messages"][1]["text"] == "user1: yes"
    assert corpus.fingerprint == load_corpus(tmp_path / "out").fingerprint


def test_extra_columns_are_saved_and_keep_the_fingerprint(tmp_path):
    corpus = load_corpus(write_source(tmp_path / "a.jsonl", 9))
    splits = {
        name: [{**thread, "topics": [["wifi"]] if name == "train" else [[]]} for thread in threads]
        for name, threads in corpus.splits.items()
    }
    write_corpus(tmp_path / "out", splits, corpus.metadata)
    reloaded = load_corpus(tmp_path / "out")
    assert reloaded.fingerprint == corpus.fingerprint
    assert datasets.load_dataset(str(tmp_path / "out"))["train"][0]["topics"] == [["wifi"]]


def test_newer_format_and_missing_file_are_rejected(tmp_path):
    write_file(tmp_path / "out/dataset.json", {"format_version": 3})
    with pytest.raises(MpcError, match="upgrade"):
        load_corpus(tmp_path / "out")
    with pytest.raises(MpcError, match="does not exist"):
        load_corpus("missing.csv")


def test_failure_keeps_the_earlier_output(tmp_path):
    valid_source, out = write_source(tmp_path / "a.jsonl", 5), tmp_path / "sets/out"
    prepare(valid_source, out)
    before = load_corpus(out).fingerprint
    with pytest.raises(MpcError, match="--overwrite"):
        prepare(valid_source, out)
    with pytest.raises(MpcError, match="line 11"):
        prepare(
            write_file(tmp_path / "b.jsonl", valid_source.read_text() + "{"), out, overwrite=True
        )
    with pytest.raises(MpcError, match="contains the input"):
        prepare(write_source(out / "c.jsonl", 5), out, overwrite=True)
    assert load_corpus(out).fingerprint == before
    assert list(out.parent.iterdir()) == [out]


def test_oversized_input_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ARCHIVE_RATIO_FROM", 1000)
    monkeypatch.setattr(limits, "THREAD_MESSAGES", 1)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("utterances.jsonl", " " * 2**20)
    with pytest.raises(MpcError, match="unpacks to"):
        prepare_splits(tmp_path / "a.zip")
    with pytest.raises(MpcError, match="thread 't0' has 2 messages"):
        prepare_splits(write_source(tmp_path / "a.jsonl", 1))


def test_command_reports_errors_and_json_counts(tmp_path, capsys):
    table = write_file(tmp_path / "t.csv", "Topic,Who,text\n1,a,b\n1,c,d\n2,e,f\n")
    command = ["prepare", str(table), "--out", str(tmp_path / "out")]
    assert main(command) == 1
    assert "--columns thread_id=NAME" in capsys.readouterr().err
    assert main([*command, "--columns", "thread_id=Topic,speaker=Who", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["dropped"] == {"alone in its thread": 1}


def test_loading_a_table_logs_the_report(tmp_path, caplog):
    table = write_file(tmp_path / "t.csv", "thread_id,speaker,text\n1,a,b\n1,c,d\n2,e,f\n")
    caplog.set_level(logging.INFO, "hf_mpc")
    load_corpus(table)
    assert str(prepare(table, tmp_path / "out")) in caplog.text
    assert "1  alone in its thread" in caplog.text


def test_loading_a_dataset_imports_no_reader(tmp_path):
    prepare(write_source(tmp_path / "a.jsonl", 3), tmp_path / "out")
    script = (
        "import sys; from hf_mpc.data.corpus import load_corpus; load_corpus(sys.argv[1])\n"
        "prefixes = ('hf_mpc.data.readers', 'hf_mpc.data.sources', 'hf_mpc.privacy')\n"
        "print([name for name in sys.modules if name.startswith(prefixes)])"
    )
    environment = os.environ | {"HF_DATASETS_CACHE": str(tmp_path / "cache")}
    command = [sys.executable, "-c", script, tmp_path / "out"]
    assert subprocess.check_output(command, text=True, env=environment) == "[]\n"


def test_format_1_dataset_opens_and_converts_with_the_same_fingerprint(tmp_path):
    messages = [
        {"speaker": "user1", "text": "a", "reply_to": None, "act": "question"},
        {"speaker": "user2", "text": "b", "reply_to": 0, "act": None},
    ]
    write_file(tmp_path / "old/dataset.json", {"format_version": 1, "pseudonyms": True})
    (tmp_path / "old/threads").mkdir()
    threads = pa.table({"thread_id": ["t"], "messages": [messages]})
    pq.write_table(threads, tmp_path / "old/threads/train.parquet")
    old = load_corpus(tmp_path / "old")
    assert old.splits["train"][0]["messages"] == messages
    write_corpus(tmp_path / "new", old.splits, old.metadata)
    new = load_corpus(tmp_path / "new")
    assert new.metadata["format_version"] == 2
    assert new.splits["train"][0]["messages"][1]["role"] is None
    assert new.fingerprint == old.fingerprint


def test_prepared_threads_can_be_prepared_again(tmp_path):
    text = "thread_id,speaker,text,time,role,title\n1,ana,a,2024-03-01,,Why\n"
    text += "1,bo7,b,2024-03-02,staff,\n"
    prepare(write_file(tmp_path / "t.csv", text), tmp_path / "out")
    [record], _ = prepare_records(tmp_path / "out/threads/train.parquet")
    assert record["title"] == "Why"
    assert (record["messages"][1]["role"], record["messages"][1]["time"]) == ("staff", 1709337600)


def test_output_inside_the_source_is_not_read_as_input(tmp_path):
    write_source(tmp_path / "a.jsonl", 5)
    reports = [prepare(tmp_path, tmp_path / "out", overwrite=True) for _ in range(2)]
    assert [report.read for report in reports] == [10, 10]


def test_author_list_is_applied_and_protected_from_overwrite(tmp_path):
    chat = [("ana", "a"), ("zorblat", "private"), ("bo7", "c")]
    table, out = write_chat_table(tmp_path / "t.jsonl", {"t": chat}), tmp_path / "out"
    prepare(table, out, exclude_authors=write_file(tmp_path / "authors.txt", "Zorblat\n"))
    assert [m["text"] for m in load_corpus(out).splits["train"][0]["messages"]] == ["a", "c"]
    with pytest.raises(MpcError, match="contains the input"):
        prepare(table, out, exclude_authors=write_file(out / "a.txt", "ana"), overwrite=True)


@pytest.mark.parametrize("options", [[], ["--find-threads"], ["--helpers", "top:1"]], ids=str)
def test_lone_surrogates_are_replaced_in_every_field(tmp_path, capsys, options):
    fields = dict.fromkeys(["thread_id", "act", "role", "title", "url", "extra\ud83d"], "x\ud83d")
    rows = [
        {**fields, "speaker": "ana\ud83d", "text": "why \udc00"},
        {**fields, "speaker": "bo7", "text": "because"},
    ]
    source = write_file(tmp_path / "t\udcff.jsonl", rows)
    assert main(["prepare", str(source), "--out", str(tmp_path / "out"), *options]) == 0
    assert "kept 2" in capsys.readouterr().out
    assert load_corpus(tmp_path / "out").splits["train"][0]["messages"][0]["text"] == "why ?"
