"""Reranking, and what the model plans."""

import pytest
import torch

from hf_mpc import load_model
from hf_mpc.generation.decoding import Candidate, is_degenerate
from hf_mpc.generation.reranking import compute_mbr_scores, compute_mmi_scores
from tests.generation.test_torch_backend import compute_stock_scores
from tests.tiny import FAMILIES, TEXTS_BY_ACT, THREAD


def test_mbr_sums_the_overlap_of_words_and_pairs():
    assert compute_mbr_scores(["a b c", "A b!", "x", "…"]) == pytest.approx(
        [4 / 5 + 2 / 3] * 2 + [0, 0]
    )
    assert compute_mbr_scores(["no no no", "no"]) == [0.5, 0.5]


@pytest.mark.parametrize("method", ["mbr", "mmi"])
@pytest.mark.parametrize("family", FAMILIES)
def test_reranking_gives_the_best_distinct_samples(runs, family, method):
    model, tokenizer = load_model(runs(family))
    samples = model.reply(tokenizer, THREAD, method="sample", n=8)
    best = model.reply(tokenizer, THREAD, method=method, samples=8, n=3)
    assert all(reply in samples for reply in best)
    assert len({reply["text"] for reply in best}) == 3
    assert model.reply(tokenizer, [THREAD[:2], THREAD], method=method, samples=8, n=3)[1] == best
    if method == "mbr":
        scores = compute_mbr_scores([reply["text"] for reply in samples])
        whole = [not (r.get("truncated") or is_degenerate(r["text"], "")) for r in samples]
        assert best[0] == samples[max(range(8), key=lambda i: (whole[i], scores[i]))]


@pytest.mark.parametrize("backend", ["torch", "int8"])
def test_by_default_one_reply_has_the_planned_act_and_many_are_no_error(runs, backend):
    model, tokenizer = load_model(runs("bart"), backend)
    planned = next(iter(model.plan(tokenizer, THREAD)["acts"]))
    hot = [model.reply(tokenizer, THREAD, temperature=50, seed=seed)[0] for seed in range(6)]
    assert {reply["act"] for reply in hot} == {planned}
    many = model.reply(tokenizer, THREAD, temperature=50, n=12)
    assert len(many) == 12
    if backend == "torch":  # int8 regenerates a sample without an act, as most are here
        assert len({reply["act"] for reply in many}) > 1


def test_mmi_is_what_the_thread_adds_to_the_text(runs):
    model, tokenizer = load_model(runs("bart"))
    prompt_format = model.layout(tokenizer)
    *_, example = prompt_format.examples(THREAD)
    empty = prompt_format.prompt(
        [{"speaker": "x", "text": "", "reply_to": None, "act": None}], "y", 0
    )
    conditional, unconditional = (
        compute_stock_scores(model, p, example.target)[2:] for p in (example.prompt, empty)
    )
    candidate = Candidate("thanks", THREAD[-1]["text"], tuple(example.target[2:]), False)
    with model.open_backend(tokenizer) as backend:
        actual = compute_mmi_scores(backend, tuple(example.prompt), [candidate])
    assert actual == pytest.approx([sum(conditional) - sum(unconditional)], abs=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_plan_is_what_reply_follows(runs, family):
    model, tokenizer = load_model(runs(family))
    plan, [reply] = model.plan(tokenizer, THREAD), model.reply(tokenizer, THREAD)
    assert (plan["speaker"], plan["reply_to"]) == (reply["speaker"], reply["reply_to"])
    assert next(iter(plan["acts"])) == reply["act"]
    assert set(plan["acts"]) == set(TEXTS_BY_ACT)
    assert plan["questions"] == [True, False, True, False]
    assert all(isinstance(word, str) for word in plan["topics"] + plan["entities"])


def test_a_plan_holds_the_probabilities_of_the_stock_model(untrained):
    model, prompt_format, _ = untrained("t5")
    prompt = prompt_format.prompt(THREAD, "lee", 1)
    logs = torch.tensor(
        [compute_stock_scores(model, prompt, [i])[0] for i in prompt_format.act_ids.values()]
    )
    expected = dict(zip(prompt_format.act_ids, logs.softmax(0).tolist(), strict=True))
    assert model.plan(prompt_format.tokenizer, THREAD, "lee", 1)["acts"] == pytest.approx(
        expected, 1e-3
    )
    model, prompt_format, _ = untrained("t5", acts=())
    assert model.plan(prompt_format.tokenizer, THREAD)["acts"] == {}
