"""The int8 backend follows the torch model, under the same rules."""

import json
import shutil

import pytest
import torch

from hf_mpc import MpcError, load_model
from hf_mpc.cli.main import main
from hf_mpc.generation.backends.base import Request, get_text_offset
from hf_mpc.generation.decoding import generate_candidates, is_degenerate
from hf_mpc.generation.options import Decoding
from tests.tiny import FAMILIES, TEXTS_BY_ACT, THREAD

pytest.importorskip("ctranslate2")
# Without VNNI instructions, int8 products saturate, and the error is about twice as large.
LOG_PROB_TOLERANCE = 0.1 if torch.cpu._is_vnni_supported() else 0.25
THREADS = [THREAD, THREAD[:1], THREAD[:3]]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    directory = tmp_path / "cache"
    directory.mkdir()
    monkeypatch.setattr("hf_mpc.models.int8.conversion.cached_assets_path", lambda *_: directory)
    return directory


@pytest.mark.parametrize("family", FAMILIES)
def test_int8_scores_plans_and_writes_as_torch_does(runs, family):
    (exact, tokenizer), (fast, _) = (load_model(runs(family), b) for b in ("torch", "int8"))
    *_, example = exact.layout(tokenizer).examples(THREAD)
    case = tuple(example.prompt), [tuple(example.target), tuple(example.target[:3])]
    with exact.open_backend(tokenizer) as one, fast.open_backend(tokenizer) as other:
        for expected, actual in zip(one.score([case])[0], other.score([case])[0], strict=True):
            assert actual == pytest.approx(expected, abs=LOG_PROB_TOLERANCE)
    plan = exact.plan(tokenizer, THREAD)
    assert fast.plan(tokenizer, THREAD) == {
        **plan,
        "acts": pytest.approx(plan["acts"], abs=LOG_PROB_TOLERANCE / 5),
    }
    options = {"method": "greedy", "act": list(TEXTS_BY_ACT), "rewrite": False, "max_tokens": 1}
    assert fast.reply(tokenizer, THREADS, **options) == exact.reply(tokenizer, THREADS, **options)


@pytest.mark.parametrize("family", FAMILIES)
def test_int8_takes_every_method_and_leads_with_the_most_probable_act(runs, family):
    model, tokenizer = load_model(runs(family), "int8")
    best_acts = [next(iter(model.plan(tokenizer, thread)["acts"])) for thread in THREADS]
    hot = {"method": "sample", "temperature": 2.0}
    for seed, count in enumerate((1, 1, 1, 3, 3)):
        replies = model.reply(tokenizer, THREADS[:count], n=3, seed=seed, **hot)
        assert [actual[0]["act"] for actual in replies] == best_acts[:count]
    first, same, other, fresh, fresher = (
        model.reply(tokenizer, THREADS, n=2, seed=seed, **hot) for seed in (1, 1, 2, None, None)
    )
    assert first == same != other != fresh != fresher
    for method in ("sample", "beam", "mbr", "mmi"):
        forced, free = model.reply(tokenizer, THREADS[:2], act=["thanks", None], method=method, n=2)
        assert [reply["act"] for reply in forced] == ["thanks"] * 2
        assert len(free) == 2
        assert all(reply["act"] in TEXTS_BY_ACT and reply["text"] != "…" for reply in forced + free)


@pytest.mark.parametrize("acts", [tuple(TEXTS_BY_ACT), ()])
@pytest.mark.parametrize("family", FAMILIES)
def test_random_weights_obey_the_rules_and_the_lengths(untrained, family, acts, tmp_path):
    model, prompt_format, _ = untrained(family, acts=acts)
    model.save_pretrained(tmp_path / "model")
    prompt_format.tokenizer.save_pretrained(tmp_path / "model")
    model, tokenizer = load_model(tmp_path / "model", "int8")
    prompt, first = tuple(prompt_format.prompt(THREAD, "ana", 1)), get_text_offset(prompt_format)
    for method, n in (("greedy", 1), ("sample", 3), ("beam", 2)):
        decoding = Decoding(method=method, min_tokens=5, max_tokens=5)
        with model.open_backend(tokenizer) as backend:
            targets = backend.generate([Request(prompt, "", None, i) for i in range(n)], decoding)
        for target in targets:
            assert target[: len(prompt_format.start)] == prompt_format.start
            act_ids = prompt_format.planned_act_ids.values()
            assert not act_ids or target[first - 1] in act_ids
            assert len(target[first:]) == 5
            assert prompt_format.control_ids.isdisjoint(target[first:])


@pytest.mark.parametrize("family", FAMILIES)
def test_an_int8_echo_is_regenerated(runs, family):
    model, tokenizer = load_model(runs(family), "int8")
    with model.open_backend(tokenizer) as backend:
        prompt = tuple(backend.prompt_format.prompt(THREAD, "ana", 1))
        plain, usual = Decoding(method="greedy", rewrite=False), Decoding(method="greedy")
        [candidate] = generate_candidates(backend, [Request(prompt, "", None)], plain)
        [retry] = generate_candidates(backend, [Request(prompt, candidate.text, None)], usual)
    assert is_degenerate(candidate.text, candidate.text)
    assert (retry.act, retry.text != candidate.text) == (candidate.act, True)


def test_weights_are_converted_once_and_whole(runs, cache, tmp_path, monkeypatch):
    def list_directories():
        return [path for path in cache.iterdir() if path.is_dir()]

    def fail_conversion(model, family, directory):
        (directory / "model.bin").write_text("half")
        raise OSError("No space left on device")

    copy = shutil.copytree(runs("gpt2"), tmp_path / "copy")
    load_model(runs("gpt2"), "int8")
    with monkeypatch.context() as patch:
        patch.setattr("hf_mpc.models.int8.conversion._convert_model", fail_conversion)
        load_model(copy, "int8")
        model, _ = load_model(runs("gpt2"))
        with torch.no_grad():
            model.transformer.ln_f.bias.add_(1)
        model.save_pretrained(copy)
        with pytest.raises(OSError, match="No space"):
            load_model(copy, "int8")
    assert len(list_directories()) == 1
    load_model(copy, "int8")
    assert len(list_directories()) == 2


@pytest.mark.parametrize("backend", ["torch", "int8"])
def test_the_command_prints_replies_and_nothing_else(runs, tmp_path, capfd, backend):
    (tmp_path / "thread.json").write_text(json.dumps(THREAD))
    command = ["reply", str(runs("bart")), str(tmp_path / "thread.json"), "--json", "-n", "2"]
    capfd.readouterr()
    assert main([*command, "--backend", backend, "--method", "mbr", "--no-rewrite"]) == 0
    out, err = capfd.readouterr()
    assert (len(json.loads(out)), err) == (2, "")


def test_an_unknown_backend_is_rejected():
    with pytest.raises(MpcError, match="choose from torch, int8"):
        load_model("anything", "onnx")


def test_gpt2_keeps_its_scores_despite_a_huge_feature(runs, tmp_path):
    copy = shutil.copytree(runs("gpt2"), tmp_path / "copy")
    model, tokenizer = load_model(copy)
    with torch.no_grad():  # as in the pretrained model
        model.transformer.ln_f.bias[0] = 200
        model.transformer.wte.weight[:, 0] = -0.1
    model.save_pretrained(copy)
    *_, example = model.layout(tokenizer).examples(THREAD)
    case = tuple(example.prompt), [tuple(example.target)]
    with (
        model.open_backend(tokenizer) as exact,
        load_model(copy, "int8")[0].open_backend(tokenizer) as fast,
    ):
        assert fast.score([case])[0][0] == pytest.approx(exact.score([case])[0][0], abs=0.1)


@pytest.mark.parametrize("family", FAMILIES)
def test_min_tokens_above_the_models_limit_fills_the_limit(runs, family):
    for backend in ("torch", "int8"):
        model, tokenizer = load_model(runs(family), backend)
        assert model.reply(tokenizer, THREAD, min_tokens=500)[0]["truncated"]


@pytest.mark.parametrize("family", ["bart", "causal"])
def test_an_adapter_replies_as_its_merged_model_does(runs, family):
    run, options = runs(family, lora=True), {"method": "greedy", "max_tokens": 3}
    model, tokenizer = load_model(run)
    expected = model.plan(tokenizer, THREAD)["acts"]
    for backend in ("torch", "int8"):
        model, tokenizer = load_model(run / "adapter", backend)
        assert model.plan(tokenizer, THREAD)["acts"] == pytest.approx(
            expected, abs=LOG_PROB_TOLERANCE / 5
        )
        assert model.reply(tokenizer, THREAD, **options)[0]["text"]
