"""Cases, negatives, baselines, and the likelihoods of trained models."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from hf_mpc.evaluation import likelihood
from hf_mpc.evaluation.cases import Case, load_cases
from hf_mpc.evaluation.encoder_cache import cache_encoder_states
from hf_mpc.evaluation.floors import floors
from hf_mpc.evaluation.intervals import summarise
from hf_mpc.evaluation.measure import measure
from hf_mpc.evaluation.metrics.selection import get_negatives
from hf_mpc.evaluation.slices import split_into_slices
from hf_mpc.evaluation.systems.trained import TrainedModel
from hf_mpc.models.loading import load_model
from hf_mpc.prompts.base import PromptFormat
from hf_mpc.scoring.likelihood import score_continuations
from tests import tiny

TEXTS = [text for texts in tiny.TEXTS_BY_ACT.values() for text in texts]


def test_sample_is_fixed_and_nested(corpus):
    small, large, whole = (load_cases(corpus, limit=limit).items for limit in (5, 9, None))
    assert (len(small), len(whole)) == (5, 24)
    assert all(case in large for case in small)
    for case in whole:
        assert len(set(case.distractors)) == 9
        assert not set(case.distractors) & {message["text"] for message in case.thread}


def test_hard_negatives_are_later_messages_and_nearest_replies(corpus):
    cases = load_cases(corpus)
    thread = [
        {"speaker": "a", "text": "is wifi7 or wifi3 down?", "reply_to": None},
        {"speaker": "b", "text": "Zebra!", "reply_to": 0},
        {"speaker": "c", "text": "an equally correct answer", "reply_to": 0},
        {"speaker": "a", "text": "a later message", "reply_to": 1},
    ]
    negatives = get_negatives(replace(cases, items=[Case("t", thread, 1, ("x",) * 9)]), skip=())
    (texts,) = negatives["hard_pick_accuracy"]
    assert texts == ("a later message", "wifi3 zebra", "wifi7 zebra", "wifi0 zebra")
    assert list(get_negatives(cases, ["hard_ranking"])) == ["pick_accuracy"]


def test_baselines_are_fitted_on_the_train_split_alone(corpus):
    baselines = floors(load_cases(corpus), bertscore_model=None)
    assert set(baselines["fixed_sentence"].replies) == {"try the cable"}
    assert baselines["nearest_reply"].replies[0] == "try alsa now"
    assert baselines["copy_addressee"].replies[:2] == ["my wifi0 sound", "wifi0 zebra"]
    assert baselines["commonest_act"].acts == ["answer"] * 24
    assert baselines["turn_rule"].values["addressee_accuracy"] == [1] * 24
    assert baselines["turn_rule"].values["speaker_accuracy"] == [1] * 24
    assert set(baselines["random_choice"].values["hard_pick_accuracy"]) == {0.2}
    human = summarise(baselines["human"])
    assert human["length"]["value"] == 1.5
    assert "rougeL" not in human


def test_slices_partition_the_cases():
    thread = [
        {"speaker": f"s{i % 3}", "role": "helper" if i % 2 else None, "link_origin": origin}
        for i, origin in enumerate(["source"] * 10 + ["predicted"] * 2)
    ]
    slices = split_into_slices([Case("t", thread, index) for index in range(1, 12)])
    assert slices["thread_length"] == {
        "1": [0],
        "2 to 4": [1, 2, 3],
        "5 to 9": [4, 5, 6, 7, 8],
        "10 or more": [9, 10],
    }
    assert list(slices["speaker_count"]) == ["1", "2", "3 to 4"]
    assert slices["role"]["helper"] == [0, 2, 4, 6, 8, 10]
    assert slices["link_origin"]["predicted"] == [9, 10]
    assert "act" not in slices


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_likelihoods_equal_the_plain_forward_pass(untrained, corpus, family, monkeypatch):
    monkeypatch.setattr(likelihood, "supports_bf16", lambda _: False)
    model, layout, _ = untrained(family)
    items = [
        Case("t", [*tiny.THREAD[:3], {**tiny.THREAD[3], "text": text}], 3, tuple({*TEXTS} - {text}))
        for text in TEXTS
    ]
    monkeypatch.setattr("hf_mpc.evaluation.cases.DISTRACTOR_COUNT", len(TEXTS) - 1)
    cases = replace(load_cases(corpus), items=items)
    result = measure((model, layout.tokenizer), cases, skip=["replies", "hard_ranking"])
    values, acts = result.values, list(layout.spec.acts)
    prompt = layout.prompt(tiny.THREAD[:3], "ana", 1)

    @torch.no_grad()
    def compute_log_probs(act, text):
        """Return the log-probability of the act, of the text and of the end."""
        prefix = layout.encode_target_prefix(act)[0]
        target = [*prefix, *layout.encode(text, 99), layout.end]
        if layout.causal:
            logits = model(torch.tensor([prompt + target])).logits[0, len(prompt) - 1 : -1]
        else:
            decoder_ids = torch.tensor(
                [[model.generation_config.decoder_start_token_id, *target[:-1]]]
            )
            logits = model(input_ids=torch.tensor([prompt]), decoder_input_ids=decoder_ids).logits[
                0
            ]
        log_probs = logits.log_softmax(1)[range(len(target)), target]
        return [log_probs[: len(prefix)].sum(), log_probs[len(prefix) : -1].sum(), log_probs[-1]]

    per_token = []
    for index, text in enumerate(TEXTS):
        act_scores, text_scores, end_scores = torch.tensor(
            [compute_log_probs(a, text) for a in acts]
        ).T
        prior, token_count = act_scores.log_softmax(0), len(layout.encode(text, 99))
        loss = -text_scores[acts.index("thanks")].item()
        marginal_loss = -(prior + text_scores).logsumexp(0).item()
        total_loss = -(prior + text_scores + end_scores).logsumexp(0).item()
        expected = {
            "perplexity": [loss, token_count],
            "perplexity_marginal": [marginal_loss, token_count],
            "bits_per_byte": [total_loss / math.log(2), len(text)],
        }
        for metric, statistics in expected.items():
            assert values[metric][index] == pytest.approx(statistics, abs=1e-3)
        assert result.acts[index] == acts[prior.argmax()]
        per_token.append(-total_loss / (token_count + 1))
    assert values["pick_accuracy"] == list(np.arange(len(TEXTS)) == np.argmax(per_token))


@pytest.mark.parametrize("family", ["bart", "t5"])
def test_cached_encoder_states_change_nothing(untrained, family):
    model, layout, _ = untrained(family)
    threads = [tiny.THREAD[:length] for length in (1, 2, 3)]
    prompts = [layout.prompt(thread, "kim", 0) for thread in threads]
    queries = [(prompt, [layout.encode_target("answer", TEXTS[0])[0]]) for prompt in prompts]

    def run_model():
        replies = model.reply(layout.tokenizer, threads, speaker="kim", to=0, max_tokens=4)
        return replies, pytest.approx(np.array(score_continuations(model, queries)), abs=1e-4)

    expected_replies, expected_scores = run_model()
    layer_calls = []
    first_linear = next(m for m in model.get_encoder().modules() if isinstance(m, torch.nn.Linear))
    first_linear.register_forward_hook(lambda *_: layer_calls.append(1))
    key_name = {"bart": "layers.0.encoder_attn.k_proj", "t5": "block.0.layer.1.EncDecAttention.k"}
    key_projection = model.get_decoder().get_submodule(key_name[family])
    for cached_prompts, is_complete in (prompts, True), (prompts[:2], False):
        with cache_encoder_states(model, cached_prompts):
            layer_calls.clear()
            if is_complete:  # the cached keys are used, so the weights no longer matter
                key_projection.weight.data.neg_()
            replies, scores = run_model()
        if is_complete:
            key_projection.weight.data.neg_()
        assert replies == expected_replies and scores.expected == expected_scores
        assert bool(layer_calls) != is_complete


@pytest.mark.parametrize("family", ["bart", "causal"])
def test_scoring_uses_the_prompt_of_generation(untrained, family, monkeypatch):
    model, layout, _ = untrained(family, roles=["helper"] * (family == "causal"))
    messages = [{**m, "text": f"raj, kim: {m['text']} ana@example.org"} for m in tiny.THREAD]
    messages[2]["role"], messages[1]["role"] = "Helper", "unknown role"
    prompts, build_prompt = [], PromptFormat.prompt
    monkeypatch.setattr(
        PromptFormat, "prompt", lambda *args: prompts.append(build_prompt(*args)) or prompts[-1]
    )
    system, case = TrainedModel.from_loaded(model, layout.tokenizer), Case("t", messages, 2)
    for model.config.pseudonyms in True, False:
        system._generate_texts(layout, [case], {"max_tokens": 2})
        assert system._encode_case(layout, case, {}).prompt == prompts[-1]
    assert prompts[0] != prompts[-1]


def test_true_reply_affects_neither_text_nor_plan(untrained, corpus):
    model, layout, _ = untrained("gpt2")
    cases = load_cases(corpus, limit=3)
    changed_items = [
        replace(c, thread=[*c.history, {**c.reply, "text": "secret", "act": "unheard of"}])
        for c in cases.items
    ]
    a, b = (
        measure((model, layout.tokenizer), variant, bertscore_model=None, skip=["ranking"])
        for variant in (cases, replace(cases, items=changed_items))
    )
    assert a.replies == b.replies
    assert a.values["perplexity"] != b.values["perplexity"]
    assert a.values["perplexity_marginal"] != a.values["perplexity"]
    assert "pick_accuracy" not in a.values


@pytest.mark.parametrize("family", ["bart", "causal"])
def test_turn_taking_accuracy_follows_the_plan(runs, data, family):
    model, tokenizer = load_model(runs(family))
    cases = load_cases(data)
    values = measure((model, tokenizer), cases, skip=["replies", "marginal"]).values
    for index, case in enumerate(cases.items):
        speakers = {message["speaker"] for message in case.history}
        names = model.plan(tokenizer, case.history)["speaker"], case.reply["speaker"]
        assert values["speaker_accuracy"][index] == (
            names[0] == names[1] or not speakers & {*names}
        )
        addressee = model.plan(tokenizer, case.history, speaker=names[1])["reply_to"]
        assert values["addressee_accuracy"][index] == (addressee == case.reply["reply_to"])
