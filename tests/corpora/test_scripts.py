"""The scripts of dataset_scripts/, with small sources and tiny tokenizers."""

import hashlib
import io
import json
import shutil
import zipfile
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
from huggingface_hub import DatasetCard
from transformers import AutoTokenizer

from hf_mpc.annotators.acts.training import train_parser
from hf_mpc.corpora.downloads import Download
from hf_mpc.corpora.pairs import VARIANTS
from hf_mpc.corpora.script import main
from hf_mpc.errors import MpcError
from hf_mpc.hub.push import push
from hf_mpc.training import run
from tests import tiny
from tests.corpora.scripts import load_script_corpus
from tests.shared_data import require_corpus

DISCOURSE_CONFIGS, META_CONTEXT_CONFIGS = ["D", "D1", "D2"], ["qstn", "qstn_top", "qstn_ent"]


def serve_archive(hub, download, files):
    """Return `download`, pointed at a zip of `files` on the loopback server."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    hub.downloads["corpus.zip"] = content.getvalue()
    return replace(download, url=f"{hub.url}/downloads/corpus.zip")


def iter_posts():
    """Yield Reddit posts as (id, parent, thread, message)."""
    for t in range(12):
        for i, message in enumerate(tiny.THREAD):
            to = message["reply_to"]
            yield f"p{t}x{i}", None if to is None else f"p{t}x{to}", f"p{t}x0", message


def format_json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def publish_corpus(hub, public_corpus, base, out, *options):
    argv = ["--out", out, "--tokenizer", base, "--push", "ana/set", *options]
    assert main(public_corpus, None, list(map(str, argv))) == 0
    repo = hub.repos["dataset", "ana/set"]
    card = DatasetCard(repo.files["README.md"].decode())
    assert (repo.private, repo.commits) == (True, 1)
    assert card.data.license == public_corpus.license
    assert public_corpus.citation in card.text
    for config in card.data.configs:
        for split in config["data_files"]:
            assert pq.read_metadata(io.BytesIO(repo.files[split["path"]])).num_rows
    return [config["config_name"] for config in card.data.configs], card.text


@pytest.mark.parametrize(
    ("name", "directory", "configs"),
    [
        ("molweni", "molweni", DISCOURSE_CONFIGS),
        ("camrest676", "camrest676", META_CONTEXT_CONFIGS),
        ("ubuntu_v2", "ubuntu-v2", META_CONTEXT_CONFIGS),
        ("ubuntu_irc", "ubuntu-irc", META_CONTEXT_CONFIGS),
    ],
)
def test_sample_of_the_real_corpus_is_published(hub, bases, tmp_path, name, directory, configs):
    source = tmp_path / "source"
    source.mkdir()
    for path in require_corpus(directory).glob("*.json"):
        (source / path.name).write_text(json.dumps(json.loads(path.read_bytes())[:20]))
    for path in [
        *require_corpus(directory).glob("*.csv"),
        *require_corpus(directory).glob("dev/2004*"),
    ]:
        shutil.copy(path, source)
    actual_configs, _ = publish_corpus(
        hub, load_script_corpus(name), bases["gpt2"], tmp_path / "out", "--source", source
    )
    assert actual_configs == ["threads", *configs]


def test_cdsc_is_downloaded_and_published(hub, bases, tmp_path):
    utterances = format_json_lines(
        {"id": post_id, "root": thread, "reply-to": to, "user": m["speaker"], "text": m["text"]}
        | {"timestamp": None, "meta": {"majority_type": m["act"]}}
        for post_id, to, thread, m in iter_posts()
    )
    cdsc = load_script_corpus("cdsc")
    cdsc = replace(
        cdsc, official=serve_archive(hub, cdsc.official, {"c/utterances.jsonl": utterances})
    )
    configs, text = publish_corpus(hub, cdsc, bases["bart"], tmp_path / "out")
    assert configs == ["threads", *DISCOURSE_CONFIGS]
    assert "Acts: answer, question, thanks." in text


def test_movie_reddit_is_filtered_and_labelled(hub, bases, data, tmp_path):
    train_parser(data, tmp_path / "parser", base=str(bases["bart"]), epochs=0.2)
    comments = format_json_lines(
        {
            "id": post_id,
            "link_id": f"t3_{thread}s",
            "parent_id": f"t1_{to}" if to else f"t3_{thread}s",
        }
        | {"author": m["speaker"], "body": m["text"], "created_utc": time}
        | {"subreddit": "cooking" if thread == "p0x0" else "movies"}
        for time, (post_id, to, thread, m) in enumerate(iter_posts())
    )
    (tmp_path / "RC_2020-01.ndjson").write_text(comments)
    options = ["--source", tmp_path / "RC_2020-01.ndjson", "--parser", tmp_path / "parser"]
    configs, text = publish_corpus(
        hub, load_script_corpus("movie_reddit"), bases["bart"], tmp_path / "out", *options
    )
    assert configs == ["threads", *DISCOURSE_CONFIGS]
    assert "Kept 44 of 48 messages" in text
    assert "are model-labelled, by a local act parser" in text

    push(tmp_path / "parser", "ana/parser")
    files = hub.repos["model", "ana/parser"].files
    assert {"parser.json", "model.safetensors", "README.md"} < set(files)
    assert not any(bytes(tmp_path.parent) in content for content in files.values())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("ubuntu_v2", [], "needs --source"),
        ("movie_reddit", ["--source", "dumps"], "pass --parser"),
        ("ubuntu_v2", ["--push", "ana/a b"], "is not a repo id"),
    ],
)
def test_invalid_arguments_are_reported_before_the_build(
    hub, tmp_path, capsys, name, options, message
):
    assert main(load_script_corpus(name), None, ["--out", str(tmp_path / "out"), *options]) == 1
    assert message in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "directory", "archive_directory"),
    [("molweni", "molweni", "DP"), ("ubuntu_irc", "ubuntu-irc", "data")],
)
def test_pinned_checksums_match_the_corpus(hub, tmp_path, name, directory, archive_directory):
    root = require_corpus(directory)
    files = {
        f"repo/{archive_directory}/{path.relative_to(root).as_posix()}": path.read_bytes()
        for path in root.rglob("*.*")
    }
    serve_archive(hub, load_script_corpus(name).official, files).fetch(tmp_path / "source")
    assert len(list(tmp_path.rglob("*.*"))) == sum("LICENSE" not in path for path in files)


def test_changed_or_missing_download_is_rejected(hub, tmp_path):
    pinned = Download("", {"a.json": hashlib.sha256(b"[]").hexdigest()})
    with pytest.raises(MpcError, match="not the pinned"):
        serve_archive(hub, pinned, {"a.json": b"[1]"}).fetch(tmp_path / "changed")
    with pytest.raises(MpcError, match=r"holds no a\.json"):
        serve_archive(hub, Download("", {"a.json": None}), {"b.json": b""}).fetch(
            tmp_path / "other"
        )
    with pytest.raises(MpcError, match=r"404.*--source"):
        replace(pinned, url=f"{hub.url}/downloads/gone.zip").fetch(tmp_path / "gone")


@pytest.mark.parametrize(
    ("family", "configs"), [("bart", DISCOURSE_CONFIGS), ("gpt2", META_CONTEXT_CONFIGS)]
)
def test_pairs_equal_the_training_examples(bases, tmp_path, monkeypatch, family, configs):
    table, out = tiny.write_table(tmp_path / "table.jsonl"), tmp_path / "out"
    quoting = {"speaker": "nick0", "text": "type [eos] or </s> there"}
    with table.open("a") as file:
        file.write(format_json_lines([{"thread_id": "t1", "id": 9, "reply_to": 0, **quoting}]))
    corpus = replace(load_script_corpus("molweni"), reading={}, configs=configs)
    corpus.build(out, sources=[table], tokenizer=str(bases[family]))

    def capture_examples(model, prompt_format, config, groups, *rest):
        raise StopIteration(groups.to_list())

    monkeypatch.setattr(run, "ThreadTrainer", capture_examples)
    for name in configs:
        with pytest.raises(StopIteration) as stop:
            settings = {**VARIANTS[name].settings, "base": bases[family], "share_threads": False}
            run.train(out, tmp_path / "run", **settings)
        training_ids = [
            [row["prefix"] + row["generation_prompts"][0], row["targets"][0]]
            for row in stop.value.value
        ]
        pairs = pq.read_table(out / name / "train.parquet").to_pylist()
        assert [[pair["source_ids"], pair["target_ids"]] for pair in pairs] == training_ids
        tokenizer = AutoTokenizer.from_pretrained(out / name / "tokenizer")
        for pair, ids in zip(pairs, training_ids, strict=True):
            texts = [pair["source"], pair["target"]]
            assert pair["exact"] == (tokenizer(texts, add_special_tokens=False).input_ids == ids)
        assert [pair["thread_id"] for pair in pairs if not pair["exact"]] == ["t1"]
