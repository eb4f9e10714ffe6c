"""Packed and shared batches against the ordinary forward pass."""

import random

import pytest
import torch
from datasets import Dataset

from hf_mpc.scoring.packed_forward import compute_packed_logits
from hf_mpc.scoring.packing import create_packer
from hf_mpc.training.batches import Batches
from hf_mpc.training.encoding import encode_split, iterate_training_groups
from tests.tiny import THREAD, TOKEN_FAMILIES, make_random_thread


def encode_groups(prompt_format, threads, size, directory):
    rows = Dataset.from_list([{"messages": thread} for thread in threads])
    file = directory / f"{len(list(directory.iterdir()))}.arrow"
    return encode_split(
        rows, lambda messages: iterate_training_groups(prompt_format, messages, size), file
    )


@torch.no_grad()
def compute_packed(model, prompt_format, groups):
    sequences = create_packer(model, model.device).pack_groups(groups, 10**6)
    return torch.cat([compute_packed_logits(model, s)[s["targets"][1] != -100] for s in sequences])


@torch.no_grad()
def compute_separately(model, prompt_format, example):
    if prompt_format.causal:
        logits = model(torch.tensor([example.prompt + example.target])).logits[0]
        return logits[-len(example.label_types) - 1 : -1]
    return model(torch.tensor([example.prompt]), labels=torch.tensor([example.target])).logits[0]


@pytest.mark.parametrize("context", ["thread", "turns"])
@pytest.mark.parametrize(
    ("family", "size"),
    [("bart", 1), ("t5", 1), ("gpt2", 1), ("gpt2", 4), ("causal", 1), ("causal", 4)],
)
def test_packed_logits_equal_those_of_separate_examples(untrained, tmp_path, family, size, context):
    model, prompt_format, _ = untrained(family, context=context)
    threads = [THREAD, make_random_thread(random.Random(1), 20)]
    examples = [
        e
        for t in threads
        for group in iterate_training_groups(prompt_format, t, size)
        for e in group
    ]
    expected = torch.cat(
        [compute_separately(model, prompt_format, example) for example in examples]
    )
    actual = compute_packed(
        model, prompt_format, encode_groups(prompt_format, threads, size, tmp_path)
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", TOKEN_FAMILIES)
def test_an_encoder_gets_some_threads_as_ordinary_examples(untrained, family):
    _, prompt_format, _ = untrained(family)
    threads = [[{**THREAD[0], "text": f"problem {i}"}, *THREAD[1:]] for i in range(200)]
    runs = [
        list(iterate_training_groups(prompt_format, thread, 8, unshared=0.25)) for thread in threads
    ]
    unshared = [
        (thread, groups) for thread, groups in zip(threads, runs, strict=True) if len(groups) > 1
    ]
    assert len(unshared) == (0 if prompt_format.causal else pytest.approx(50, abs=15))
    for thread, groups in unshared:
        assert groups == [[example] for example in prompt_format.examples(thread)]


@pytest.mark.parametrize("family", TOKEN_FAMILIES)
@pytest.mark.parametrize("changed", [2, 3])
def test_a_later_message_never_changes_an_earlier_reply(untrained, tmp_path, family, changed):
    model, prompt_format, _ = untrained(family)
    thread = [*THREAD, {**THREAD[1], "reply_to": 3}]
    edited = [{**m, "text": "use the live cd"} if i == changed else m for i, m in enumerate(thread)]
    before, after = (
        compute_packed(model, prompt_format, encode_groups(prompt_format, [t], 8, tmp_path))
        for t in (thread, edited)
    )
    # Up to the changed reply's first word, whose prediction must not see the word itself.
    safe = (
        sum(len(e.target) for e in prompt_format.examples(thread[:changed]))
        + len(prompt_format.start)
        + 2
    )
    torch.testing.assert_close(before[:safe], after[:safe], atol=1e-5, rtol=1e-5)
    assert not torch.allclose(before[-1], after[-1], atol=1e-7, rtol=0)


@pytest.mark.parametrize("seed", range(5))
def test_every_epoch_holds_every_reply_once(untrained, tmp_path, seed):
    _, prompt_format, _ = untrained("bart")
    rng = random.Random(seed)
    threads = [make_random_thread(rng, rng.randint(1, 30), speakers=9) for _ in range(8)]
    expected = sorted(e.target for thread in threads for e in prompt_format.examples(thread))
    batches = Batches(encode_groups(prompt_format, threads, 5, tmp_path), 5, seed)
    sampled = [batches[step] for step in range(2 * batches.per_epoch)]
    assert all(sampled)
    first, second = sampled[: batches.per_epoch], sampled[batches.per_epoch :]
    assert first != second
    for epoch in (first, second):
        assert sorted(t for batch in epoch for w in batch for t in w["targets"]) == expected
