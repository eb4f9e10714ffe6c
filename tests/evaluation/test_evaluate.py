"""The command, its report, its cache and the model's card."""

import json
import logging
import re
import shutil
import sys
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file, save_file

from hf_mpc.annotators.acts.parser import ActParser
from hf_mpc.cli.main import main
from hf_mpc.data.corpus import load_corpus, write_corpus
from hf_mpc.data.fingerprints import FINGERPRINTS_FILE
from hf_mpc.errors import MpcError
from hf_mpc.evaluation import scorers
from hf_mpc.evaluation.measured import Measured
from hf_mpc.evaluation.metrics import bertscore
from hf_mpc.evaluation.options import BASELINES
from hf_mpc.evaluation.run import evaluate
from hf_mpc.hub.model_card import model_card
from hf_mpc.utils import import_utils
from tests import tiny
from tests.evaluation.helpers import make_thread, write_replies

QUICK = {"skip": ["bertscore", "replies"]}


@pytest.fixture
def model(runs, tmp_path):
    return shutil.copytree(runs("bart"), tmp_path / "bart")


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "hf_mpc")
    return caplog


def read_card_files(model):
    return {path: path.read_text() for path in [model / "README.md", *model.glob("evaluations/*")]}


def edit_weights(model, edit):
    weights = load_file(model / "model.safetensors")
    edit(weights["model.encoder.layers.0.fc1.weight"])
    save_file(weights, model / "model.safetensors", {"format": "pt"})


def test_json_report_and_card(model, data, tmp_path, capsys):
    other = write_replies(tmp_path / "<b>$x$.jsonl", data, "<script>alert(1)</script>")
    command = ["evaluate", model, other, "--data", data, "--out", tmp_path / "out", "--json"]
    capsys.readouterr()
    assert main([*map(str, command), "--skip", "bertscore", "--paper-metrics"]) == 0
    printed = capsys.readouterr()
    scores = json.loads(printed.out)
    baselines = [name for name in BASELINES if name != "random_choice"]  # too few distinct replies
    assert list(scores) == [str(model), str(other), *baselines, "human"]
    assert scores == json.loads((tmp_path / "out/scores.json").read_text())
    assert all(s["low"] <= s["value"] <= s["high"] for row in scores.values() for s in row.values())
    training_scores = json.loads((model / "run.json").read_text())["scores"]["test"]
    for metric in ("perplexity", "act_accuracy"):
        assert scores[str(model)][metric]["value"] == pytest.approx(training_scores[metric], 1e-3)
    assert "need --parser" in printed.err

    metadata = json.loads((tmp_path / "out/evaluation.json").read_text())
    difference = metadata["differences"][str(model)][str(other)]["rougeL"]["value"]
    assert difference == pytest.approx(scores[str(model)]["rougeL"]["value"])
    assert (
        sum(part["replies"] for part in metadata["slices"]["act"].values()) == metadata["replies"]
    )
    replies = Measured.load(tmp_path / "out" / metadata["systems"][str(model)]["file"]).replies

    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;script&gt;" in page and "&lt;b&gt;$x$.jsonl" in page
    assert not re.search(r"<script|<b>\$|https?://", page)
    assert re.findall('id="(.*?)"', page)[:3] == ["verdict", "replies", "scores"]
    assert "True act" in page

    card = model_card(model, "ana/m")
    rouge = scores[str(model)]["rougeL"]
    row = "| ROUGE-L | {value:.2f} | {low:.2f} to {high:.2f} |".format(**rouge)
    assert row in card.text and row in (model / "README.md").read_text()
    card_metrics = [r.metric_type for r in card.data.eval_results if r.dataset_split == "test"]
    assert card_metrics == list(scores[str(model)])
    published = str(card) + next((model / "evaluations").iterdir()).read_text()
    texts = [text for texts in tiny.TEXTS_BY_ACT.values() for text in texts]
    private_texts = [*texts, str(tmp_path), *(reply for reply in replies if len(reply) > 12)]
    assert not any(text in published for text in private_texts)


def test_one_command_compares_every_type_of_system(
    runs, bases, corpus, endpoint, tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setattr("sys.path", list(sys.path))
    (tmp_path / "bot.py").write_text("def answer(case):\n    print('noise')\n    return 'zebra'\n")
    systems = [str(runs("causal")), f"{tmp_path}/bot.py:answer", endpoint.url]
    seeds = [str(runs("bart")), str(runs("gpt2", setting="D2"))]
    command = [
        "evaluate",
        *systems,
        "--seeds",
        "papers",
        *seeds,
        "--data",
        str(corpus),
        "--no-card",
    ]
    command += ["--skip", "bertscore", "--max-tokens", "3", "--out", str(tmp_path / "out")]
    capsys.readouterr()
    assert main(command) == 0
    printed = capsys.readouterr().out
    assert max(map(len, printed.splitlines())) <= 100 and "noise" not in printed
    assert printed.index("prompting the base") < printed.index("best baseline  ")

    scores = json.loads((tmp_path / "out/scores.json").read_text())
    base_name = f"base:{bases['causal']}"
    assert list(scores) == [*systems, "papers", base_name, *BASELINES, "human"]
    for name in systems[0], "papers", base_name:
        assert {"bits_per_byte", "hard_pick_accuracy", "memorization_rate"} <= scores[name].keys()
    metadata = json.loads((tmp_path / "out/evaluation.json").read_text())
    seed_runs = [
        Measured.load(tmp_path / "out" / f) for f in metadata["systems"]["papers"]["seed_files"]
    ]
    mean_length = sum(sum(run.values["length"]) for run in seed_runs) / 48
    assert scores["papers"]["length"]["value"] == pytest.approx(mean_length)
    assert "wifi" not in json.dumps(metadata)
    assert (tmp_path / "out/report.html").read_text().count("The prompt for the first case") == 2


def test_base_is_measured_once_and_may_be_missing(runs, bases, corpus, tmp_path, log):
    model = shutil.copytree(runs("causal"), tmp_path / "causal")
    options = {"limit": 5, "skip": ["replies", "ranking"]}
    assert not any(
        "base:" in name for name in evaluate([model, bases["causal"]], corpus, **options)
    )
    metadata = json.loads((model / "run.json").read_text())
    card_files = read_card_files(model)
    assert "untuned base" in card_files[model / "README.md"]
    tiny.save_base("gpt2", tmp_path / "short_context", positions=32)
    for directory_name, problem in ("deleted", "does not exist"), ("short_context", "too few"):
        metadata["base"]["id"] = str(tmp_path / directory_name)
        (model / "run.json").write_text(json.dumps(metadata))
        assert not any("base:" in name for name in evaluate(model, corpus, **options))
        assert re.search(f"untuned base .*is left out.*{problem}", log.text)
    assert read_card_files(model) == card_files


def test_parser_labels_systems_that_plan_no_acts(runs, data, tmp_path, monkeypatch, capsys, log):
    acts = list(tiny.TEXTS_BY_ACT)

    def compute_logits(pairs):
        return torch.tensor(
            [[p.message in tiny.TEXTS_BY_ACT[a] for a in acts] for p in pairs]
        ).float()

    parser = SimpleNamespace(acts=acts, logits=compute_logits)
    monkeypatch.setattr(ActParser, "load", lambda *_: parser)
    monkeypatch.setenv("COLUMNS", "80")
    names = [runs("bart"), runs("gpt2", setting="D2"), write_replies(tmp_path / "true.jsonl", data)]
    options = {"parser": tmp_path, "bertscore_model": None, "card": False, "show": True}
    capsys.readouterr()
    planner, plain, true, *_ = evaluate(names, data, **options).values()
    assert true["act_accuracy"]["value"] == true["act_f1"]["value"] == 1
    assert true["rougeL"]["value"] == 100
    assert plain["act_accuracy"] == plain["parsed_act_accuracy"]
    assert plain["perplexity"] == plain["perplexity_marginal"]
    assert "forced_act_agreement" in planner.keys() - plain.keys()
    printed = capsys.readouterr().out
    assert "different tokenizers" in log.text
    assert "100.00*" in printed
    assert max(map(len, printed.splitlines())) <= 80 and "…" not in printed


def test_cache_follows_weights_data_and_settings(model, data, tmp_path, log):
    def is_reused(source, **options):
        log.clear()
        scores = evaluate(source, data, **QUICK | {"limit": 3, "card": False} | options)
        return "Reusing" in log.text and scores[str(source)]

    assert not is_reused(model)
    copy = shutil.copytree(model, tmp_path / "copy")
    assert is_reused(copy) == evaluate(model, data, limit=3, cache=False, **QUICK)[str(model)]
    for options in {"limit": 4}, {"seed": 1}, {"skip": ["replies", "marginal"]}, {"cache": False}:
        assert not is_reused(model, **options)
    edit_weights(copy, lambda weight: weight.mul_(2))
    assert not is_reused(copy)


def test_training_threads_are_left_out_under_any_name(model, data, tmp_path, log):
    seen = [t for t in load_corpus(data).splits["train"] if len(t["messages"]) > 2][:4]
    renamed = [{"thread_id": f"old{i}", "messages": t["messages"]} for i, t in enumerate(seen)]
    unseen = [make_thread(f"new{i}", f"question {i}", f"answer {i}") for i in range(5)]
    for name, threads in ("mixed", [*renamed, *unseen]), ("seen", renamed):
        (tmp_path / name).mkdir()
        write_corpus(tmp_path / name, {"test": threads}, {})
    replies = write_replies(tmp_path / "replies.jsonl", tmp_path / "mixed")
    evaluate([model, replies], tmp_path / "mixed", out=tmp_path / "out", **QUICK)
    assert "trained on 4 of the 9 test threads" in log.text
    assert Measured.load(tmp_path / "out/cases/1.json").threads == [t["thread_id"] for t in unseen]
    assert "5 replies in 5 threads" in (model / "README.md").read_text()

    card_files = read_card_files(model)
    with pytest.raises(MpcError, match="no reply is left"):
        evaluate(model, tmp_path / "seen", **QUICK)
    (model / FINGERPRINTS_FILE).unlink()
    evaluate(model, tmp_path / "seen", **QUICK)
    assert "may have seen these threads" in log.text
    assert read_card_files(model) == card_files


def test_card_keeps_the_larger_sample_and_user_edits(model, data):
    card = model / "README.md"
    evaluate(model, data, limit=6, **QUICK)
    evaluate(model, data, limit=8, **QUICK)
    evaluate(model, data, limit=5, **QUICK)
    assert "test split**: 8 replies" in card.read_text()
    card.write_text(edited := card.read_text() + "My own words.")
    evaluate(model, data, split="validation", limit=5, **QUICK)
    assert card.read_text() == edited
    regenerated = model_card(model, "ana/m").text
    assert "test split**: 8 replies" in regenerated
    assert "validation split**: 5 replies" in regenerated


def test_partial_tiny_and_diverged_runs_leave_the_card_unchanged(model, data):
    evaluate(model, data, limit=8, skip=["bertscore"])
    card_files = read_card_files(model)
    evaluate(model, data, **QUICK)
    evaluate(model, data, split="validation", limit=1, skip=["bertscore"])
    for value in 3e38, float("nan"):  # an overflow in the forward pass, then a NaN weight
        edit_weights(model, lambda weight, value=value: weight.fill_(value))
        with pytest.raises(MpcError, match=r"not finite|NaN"):
            evaluate(model, data, skip=["bertscore"])
    assert read_card_files(model) == card_files


def test_read_only_model_is_unchanged(model, data):
    files = set(model.iterdir())
    model.chmod(0o555)
    assert "perplexity" in evaluate(model, data, limit=6, **QUICK)[str(model)]
    assert set(model.iterdir()) == files


def test_output_never_contains_an_input(data, tmp_path):
    replies, out = write_replies(tmp_path / "replies.jsonl", data), tmp_path / "out"
    evaluate(replies, data, out=out, bertscore_model=None)
    with pytest.raises(MpcError, match="contains the input"):
        evaluate(shutil.copy(replies, out), data, out=out, overwrite=True, bertscore_model=None)
    assert (out / replies.name).read_text() == replies.read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 0}, "--limit is 0"),
        ({"split": "dev"}, "no dev split"),
        ({"skip": ["rouge"]}, "any of base, bertscore"),
        ({"method": "best"}, "unknown"),
        ({"models": "missing.csv"}, "does not exist"),
        ({"models": "missing.py:answer"}, "does not exist"),
        ({"models": "json:missing"}, "no callable 'missing'"),
        ({"models": "human"}, "name of a baseline"),
        ({"models": {"seeds": [".", "./"]}}, "lists a model twice"),
        ({"models": len, "skip": ["replies"]}, "gives only replies"),
        ({"ratings": "."}, "add --judge"),
        ({"judge": "some/model"}, "not an endpoint"),
        ({"concurrency": 0}, "--concurrency is 0"),
        ({"out": "."}, "not an earlier output"),
        ({"bertscore_model": "."}, "--skip bertscore"),
    ],
)
def test_bad_options_write_nothing(runs, data, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").touch()
    with pytest.raises(MpcError, match=message):
        evaluate(**{"models": runs("bart"), "data": data, "out": "new", **options})
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]


def test_unreachable_default_bertscore_is_reported(data, tmp_path, monkeypatch, log):
    def raise_os_error(name):
        raise OSError(name)

    monkeypatch.setattr(bertscore, "AutoConfig", SimpleNamespace(from_pretrained=raise_os_error))
    monkeypatch.setattr(scorers, "_load_once", scorers._load_once.__wrapped__)
    replies = write_replies(tmp_path / "true.jsonl", data)
    assert "bertscore" not in evaluate(replies, data)[str(replies)]
    assert "BERTScore is left out" in log.text


def test_missing_extra_is_reported_first(monkeypatch):
    monkeypatch.setattr(import_utils, "find_spec", lambda _: None)
    with pytest.raises(MpcError, match="`evaluate` extra"):
        evaluate("no model", "no data")
