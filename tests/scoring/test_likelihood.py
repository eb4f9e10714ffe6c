"""Log-probabilities of continuations, with shared prompts and histories."""

import random

import pytest

from hf_mpc.scoring import likelihood
from hf_mpc.scoring.prefix_groups import count_group_tokens
from tests.generation.test_torch_backend import compute_stock_scores
from tests.tiny import FAMILIES, THREAD, make_random_thread


@pytest.mark.parametrize("max_tokens", [2048, 20])
@pytest.mark.parametrize("family", FAMILIES)
def test_queries_in_any_order_get_the_stock_scores(untrained, family, max_tokens, monkeypatch):
    monkeypatch.setattr(likelihood, "_MAX_SUFFIX_TOKENS", max_tokens)
    model, prompt_format, _ = untrained(family)
    examples = list(prompt_format.examples(make_random_thread(random.Random(0), 7)))
    queries = [(e.prompt, [e.target, examples[0].target][: i % 3]) for i, e in enumerate(examples)]
    queries += queries[::-1]
    expected = [
        [pytest.approx(compute_stock_scores(model, prompt, ids), abs=1e-3) for ids in targets]
        for prompt, targets in queries
    ]
    assert likelihood.score_continuations(model, queries) == expected


def test_a_decoder_computes_a_thread_once_for_all_its_replies(untrained, monkeypatch):
    model, prompt_format, _ = untrained("causal")
    examples, groups = list(prompt_format.examples(THREAD)), []
    monkeypatch.setattr(likelihood, "score_groups", lambda _, new: groups.extend(new) or iter(()))
    likelihood.score_continuations(model, [(e.prompt, [e.target]) for e in examples])
    assert sum(map(count_group_tokens, groups)) == len(examples[-1].prompt + examples[-1].target)


def test_unrelated_prompts_do_not_join_one_group(untrained, monkeypatch):
    model, groups = untrained("causal")[0], []
    monkeypatch.setattr(likelihood, "score_groups", lambda _, new: groups.extend(new) or iter(()))
    likelihood.score_continuations(model, [([0, *[i] * 50], [[1]]) for i in range(2, 9)])
    assert len(groups) == 7
