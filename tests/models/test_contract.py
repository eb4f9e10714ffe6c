"""Train, save, load, merge and reply: the same checks for every family."""

import json

import pytest
import torch
from peft import PeftModel
from transformers import set_seed

from hf_mpc.models.loading import load_model
from hf_mpc.training.lora import add_adapter, merge_adapter
from tests.tiny import FAMILIES, TEXTS_BY_ACT, THREAD

pytestmark = pytest.mark.parametrize("family", FAMILIES)


@torch.no_grad()
def compute_logits(model, prompt_format):
    *_, example = prompt_format.examples(THREAD)
    if prompt_format.causal:
        return model(input_ids=torch.tensor([example.prompt + example.target])).logits
    ids, labels = torch.tensor([example.prompt]), torch.tensor([example.target])
    return model(input_ids=ids, labels=labels).logits


@pytest.mark.parametrize("settings", [{}, {"lora": True}], ids=["full", "lora"])
def test_a_run_learns_records_itself_and_replies(runs, untrained, family, settings):
    directory = runs(family, **settings)
    metadata = json.loads((directory / "run.json").read_text())
    validations = [entry["eval_loss"] for entry in metadata["history"] if "eval_loss" in entry]
    assert metadata["scores"]["validation"]["loss"] == min(validations)
    assert metadata["scores"]["test"].keys() == {"loss", "replies", "perplexity", "act_accuracy"}
    assert metadata["settings"]["max_steps"] == metadata["steps"] == 30
    assert len(metadata["data"]["fingerprint"]) == 16
    assert (directory / "adapter" / "adapter_model.safetensors").exists() == bool(settings)

    model, tokenizer = load_model(directory)
    start, prompt_format, _ = untrained(family, acts=sorted(TEXTS_BY_ACT))
    old, new = (m.get_input_embeddings().weight for m in (start, model))
    if family == "causal":
        assert torch.equal(old, new) == bool(settings)
    else:
        acts = list(prompt_format.act_ids.values())
        assert (old[acts] - new[acts]).norm(dim=1).min() > 1e-3
        assert torch.equal(old[50], new[50]) == bool(settings)
        assert torch.pdist(old[acts]).min() > torch.pdist(old[50:60]).mean() / 4
        assert model.get_output_embeddings().weight is new

    [reply] = model.reply(tokenizer, THREAD, speaker="lee", to=2)
    assert (reply["speaker"], reply["reply_to"]) == ("lee", 2)
    assert reply["act"] in TEXTS_BY_ACT
    assert reply["text"]


def test_adapter_merged_and_reloaded_models_agree(untrained, tmp_path, family):
    model, prompt_format, config = untrained(family, lora=True)
    plain = compute_logits(model, prompt_format)
    model = add_adapter(model, prompt_format, config).eval()
    set_seed(1)
    for parameter in model.parameters():
        if parameter.requires_grad:  # a new adapter changes nothing, which would hide a loss
            parameter.data += torch.randn_like(parameter) * 0.05
    expected = compute_logits(model, prompt_format)
    assert not torch.allclose(plain, expected, atol=1e-3)
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    merged = merge_adapter(model)
    merged.save_pretrained(tmp_path / "merged")
    prompt_format.tokenizer.save_pretrained(tmp_path / "merged")
    adapted = PeftModel.from_pretrained(untrained(family)[0], tmp_path / "adapter")
    for other in (merged, load_model(tmp_path / "merged")[0], adapted):
        torch.testing.assert_close(
            compute_logits(other, prompt_format), expected, atol=1e-4, rtol=1e-4
        )


def test_plain_generate_has_no_inherited_settings_and_starts_with_the_act(runs, family):
    model, tokenizer = load_model(runs(family))
    settings = model.generation_config
    assert not settings.no_repeat_ngram_size
    assert settings.forced_bos_token_id == (0 if family == "bart" else None)
    assert (settings.num_beams or 1) == 1
    prompt_format = model.layout(tokenizer)
    prompt = prompt_format.prompt(THREAD, "ana", 2)
    generated = model.generate(torch.tensor([prompt]))[
        0, len(prompt) if prompt_format.causal else 1 :
    ]
    assert generated[: len(prompt_format.start)].tolist() == prompt_format.start
    prefixes = [prompt_format.encode_target_prefix(act)[0] for act in TEXTS_BY_ACT]
    assert any(generated[: len(prefix)].tolist() == prefix for prefix in prefixes)


def test_a_padded_batch_generates_what_single_prompts_do(runs, family):
    model, tokenizer = load_model(runs(family))
    prompt_format = model.layout(tokenizer)
    prompts = [prompt_format.prompt(THREAD[:n], "ana", 0) for n in (1, 4)]
    options = {"max_new_tokens": 1, "output_logits": True, "return_dict_in_generate": True}
    together = model.generate(
        **tokenizer.pad({"input_ids": prompts}, return_tensors="pt"), **options
    )
    for row, prompt in enumerate(prompts):
        single = model.generate(torch.tensor([prompt]), **options)
        torch.testing.assert_close(together.logits[0][row], single.logits[0][0], atol=1e-4, rtol=0)
