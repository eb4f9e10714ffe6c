"""The weighted loss, alone and under Trainer."""

import math
from itertools import pairwise
from types import SimpleNamespace

import pytest
import torch
from datasets import Dataset
from torch.nn import functional
from transformers import DataCollatorForSeq2Seq, Trainer, TrainingArguments

from hf_mpc.scoring.loss import compute_weighted_loss
from hf_mpc.scoring.validation import iterate_reply_groups
from hf_mpc.training.gradients import Gradients
from hf_mpc.training.lora import add_adapter
from hf_mpc.training.run import encode_training_groups
from hf_mpc.training.trainer import ThreadTrainer
from tests.tiny import FAMILIES, TEXTS_BY_ACT, THREAD, TOKEN_FAMILIES


def build_rows(prompt_format, thread=THREAD):
    if not prompt_format.causal:
        return [{"input_ids": e.prompt, "labels": e.target} for e in prompt_format.examples(thread)]
    return [
        {"input_ids": e.prompt + e.target, "labels": [-100] * len(e.prompt) + e.target}
        for e in prompt_format.examples(thread)
    ]


def build_collator(prompt_format):
    prompt_format.tokenizer.padding_side = "right"
    return DataCollatorForSeq2Seq(prompt_format.tokenizer)


def test_the_loss_equals_a_value_worked_out_on_paper():
    config = SimpleNamespace(
        act_token_ids=[0], act_weight=10.0, unlabelled_token_id=3, label_smoothing=0.0
    )
    logits = torch.tensor([1 / 2, 1 / 4, 1 / 8, 1 / 8]).log().expand(2, 3, 4)
    labels = torch.tensor([[0, 1, 2], [3, 1, -100]])
    # In units of ln 2: the act 10 x 1, the words 2 + 3 + 2, the missing act 0. Five tokens.
    assert compute_weighted_loss(logits, labels, config).item() == pytest.approx(
        17 * math.log(2) / 5
    )
    assert compute_weighted_loss(logits, labels, config, 34).item() == pytest.approx(
        math.log(2) / 2
    )


@pytest.mark.parametrize("family", TOKEN_FAMILIES)
def test_forward_weights_the_act_and_scores_only_the_reply(untrained, family):
    model, prompt_format, _ = untrained(family, act_weight=7)
    for act, weight in (("answer", 7), (None, 0)):
        [row] = build_rows(prompt_format, [THREAD[0], {**THREAD[1], "act": act}])
        outputs = model(**{name: torch.tensor([ids]) for name, ids in row.items()})
        target = [label for label in row["labels"] if label != -100]
        logits = (
            outputs.logits[0, -len(target) - 1 : -1] if prompt_format.causal else outputs.logits[0]
        )
        losses = -logits.log_softmax(-1)[range(len(target)), target]
        expected = (losses.sum() + (weight - 1) * losses[len(prompt_format.start)]) / len(target)
        torch.testing.assert_close(outputs.loss, expected)
    assert not prompt_format.causal or model.loss_type == "ForCausalLM"


@pytest.mark.parametrize("family", FAMILIES)
def test_accumulated_batches_give_the_update_of_one_batch(untrained, tmp_path, family):
    def step(batch, accumulate):
        model, prompt_format, _ = untrained(family)
        model.train = lambda mode=True: model  # keeps dropout off
        arguments = TrainingArguments(
            tmp_path,
            per_device_train_batch_size=batch,
            gradient_accumulation_steps=accumulate,
            max_steps=1,
            optim="sgd",
            learning_rate=0.1,
            max_grad_norm=0,
            save_strategy="no",
            use_cpu=True,
        )
        rows = build_rows(prompt_format, [*THREAD, {**THREAD[1], "text": "ok"}])
        loss = Trainer(model, arguments, build_collator(prompt_format), rows).train().training_loss
        return loss, model.state_dict()

    torch.testing.assert_close(step(4, 1), step(1, 4), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("family", TOKEN_FAMILIES)
@pytest.mark.parametrize("lora", [False, True])
def test_our_trainer_has_the_gradient_and_scores_of_forward(untrained, tmp_path, family, lora):
    model, prompt_format, config = untrained(family, lora=lora, precision="fp32")
    model = add_adapter(model, prompt_format, config).eval() if lora else model
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    for parameter in trained if lora else ():  # half of a new adapter is zero
        parameter.data += torch.randn_like(parameter) * 0.05
    loss = model(**build_collator(prompt_format)(build_rows(prompt_format))).loss
    expected = torch.autograd.grad(loss, trained)
    config.share_threads, config.max_tokens = False, 100  # several rows
    threads = Dataset.from_list([{"messages": THREAD}])
    groups = encode_training_groups(threads, prompt_format, config, tmp_path / "x.arrow")
    trainer = ThreadTrainer(model, prompt_format, config, groups)
    rows = trainer.pack_step(0)
    assert len(rows) > 1
    actual = Gradients(model, torch.device("cpu"), bf16=False, smoothing=0.0)(rows, seed=0)
    torch.testing.assert_close(actual, loss)
    torch.testing.assert_close([p.grad for p in trained], list(expected), atol=1e-4, rtol=1e-3)
    assert trainer.score(iterate_reply_groups(prompt_format, threads))["loss"] == pytest.approx(
        actual.item(), rel=1e-4
    )


def test_the_causal_loss_is_the_stock_one_with_the_act_weighted(untrained, tmp_path):
    model, prompt_format, config = untrained("causal", act_weight=7, precision="fp32")
    *_, example = prompt_format.examples(THREAD)
    ids = torch.tensor(example.prompt + example.target)
    losses = functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
    tokens = [prompt_format.tokenizer.decode([token]) for token in ids]
    is_act = [a == ":" and b.strip() in TEXTS_BY_ACT for a, b in pairwise(tokens)]
    assert sum(is_act) == len(THREAD)
    expected = (losses * torch.where(torch.tensor(is_act), 7, 1)).mean()
    threads = Dataset.from_list([{"messages": THREAD}])
    groups = encode_training_groups(threads, prompt_format, config, tmp_path / "x.arrow")
    sequences = ThreadTrainer(model, prompt_format, config, groups).pack_step(0)
    actual = Gradients(model, torch.device("cpu"), bf16=False, smoothing=0.0)(sequences, seed=0)
    torch.testing.assert_close(actual, expected)
