"""A run's adapter/ loads by the ordinary peft and transformers calls, and applies exactly once."""

import json
import shutil

import peft
import pytest
import torch
import transformers
from safetensors.torch import save_file

from hf_mpc import load_model, train
from hf_mpc.training import run
from tests import tiny
from tests.hub.isolated_client import compute_logits
from tests.training.helpers import SHORT_RUN, load_weights

TASKS = {"bart": "Seq2SeqLM", "t5": "Seq2SeqLM", "gpt2": "CausalLM", "causal": "CausalLM"}


pytestmark = pytest.mark.usefixtures("isolate_remote_code")


def get_auto_class(family):
    return getattr(transformers, f"AutoModelFor{TASKS[family]}")


def load_with_auto_peft(family, directory):
    auto_class = getattr(peft, f"AutoPeftModelFor{TASKS[family]}")
    return auto_class.from_pretrained(str(directory), trust_remote_code=True)


def load_with_transformers(family, directory):
    return get_auto_class(family).from_pretrained(str(directory), trust_remote_code=True)


def load_on_recorded_base(family, directory):
    base = peft.PeftConfig.from_pretrained(directory).base_model_name_or_path
    return peft.PeftModel.from_pretrained(load_with_transformers(family, base), directory)


def assert_same_logits(model, run_directory):
    expected = compute_logits(load_model(run_directory, device="cpu")[0])
    torch.testing.assert_close(compute_logits(model.cpu()), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize(
    "load", [load_with_auto_peft, load_with_transformers, load_on_recorded_base]
)
def test_adapter_loads_before_and_after_save_pretrained(runs, tmp_path, family, load):
    run_directory = runs(family, lora=True)
    model = load(family, run_directory / "adapter")
    assert_same_logits(model, run_directory)
    model.save_pretrained(tmp_path)
    assert_same_logits(load(family, tmp_path), run_directory)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_load_model_opens_adapter(runs, family):
    run_directory = runs(family, lora=True)
    assert_same_logits(load_model(run_directory / "adapter")[0], run_directory)


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("attach", [peft.PeftModel.from_pretrained, lambda m, p: m.load_adapter(p)])
def test_merged_model_rejects_its_adapter(runs, family, attach):
    run_directory = runs(family, lora=True)
    model = load_model(run_directory)[0]
    with pytest.raises(ValueError, match="already merged"):
        attach(model, str(run_directory / "adapter"))
    assert_same_logits(model, run_directory)


def test_run_on_merged_base_has_loadable_adapter(runs, data, tmp_path):
    base, settings = runs("bart", lora=True), SHORT_RUN | {"max_steps": 2}
    train(data, tmp_path / "second", base=base, lora=True, **settings)
    model = load_with_auto_peft("bart", tmp_path / "second" / "adapter")
    assert_same_logits(model, tmp_path / "second")
    with pytest.raises(ValueError, match="already merged"):
        peft.PeftModel.from_pretrained(load_model(tmp_path / "second")[0], base / "adapter")


@pytest.mark.parametrize("qlora", [False, True])
def test_causal_run_keeps_bf16_and_names_relative_base_absolutely(
    bases, data, tmp_path, monkeypatch, qlora
):
    if qlora:
        pytest.importorskip("bitsandbytes")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(bases["causal"], "base")
    transformers.AutoModelForCausalLM.from_pretrained(bases["causal"]).bfloat16().save_pretrained(
        "base"
    )
    train(
        data, "run", base="base", qlora=qlora, **SHORT_RUN | {"max_steps": 2, "precision": "bf16"}
    )
    assert {tensor.dtype for tensor in load_weights(tmp_path / "run").values()} == {torch.bfloat16}
    adapter_config = json.loads((tmp_path / "run/adapter/adapter_config.json").read_text())
    assert adapter_config["base_model_name_or_path"] == str(tmp_path.resolve() / "base")
    assert "quantization_config" not in (tmp_path / "run/config.json").read_text()


@pytest.mark.parametrize(
    ("model_type", "options", "qlora"),
    [
        ("gemma2", {"head_dim": 16}, False),
        ("mixtral", {"num_local_experts": 2, "num_experts_per_tok": 1}, False),
        ("mixtral", {"num_local_experts": 2, "num_experts_per_tok": 1}, True),
    ],
)
def test_other_architecture_saves_trained_model(
    data, tmp_path, monkeypatch, model_type, options, qlora
):
    if qlora:
        pytest.importorskip("bitsandbytes")
    tokenizer, trained_logits, merge_adapter = tiny.make_tokenizer("causal"), [], run.merge_adapter
    tiny.build_causal_model(model_type, len(tokenizer), **options).save_pretrained(
        tmp_path / "base"
    )
    tokenizer.save_pretrained(tmp_path / "base")

    def record_logits_and_merge(model, dtype):
        trained_logits.append(compute_logits(model))
        return merge_adapter(model, dtype)

    monkeypatch.setattr(run, "merge_adapter", record_logits_and_merge)
    settings = SHORT_RUN | {"max_steps": 2, "validations": 1, "learning_rate": 1e-2}
    train(data, tmp_path / "run", base=tmp_path / "base", qlora=qlora, **settings)
    saved_logits = compute_logits(load_model(tmp_path / "run")[0])
    torch.testing.assert_close(saved_logits, trained_logits[0], atol=1e-3, rtol=1e-3)
    if not qlora:  # a QLoRA adapter was trained on the rounded base
        adapter = load_with_auto_peft("causal", tmp_path / "run" / "adapter")
        assert_same_logits(adapter, tmp_path / "run")


@pytest.mark.parametrize("qlora", [False, True])
def test_adapter_of_untied_t5_loads(bases, data, tmp_path, qlora):
    if qlora:
        pytest.importorskip("bitsandbytes")
    base = shutil.copytree(bases["t5"], tmp_path / "base")
    weights = load_weights(base)
    weights["lm_head.weight"] = torch.randn_like(weights["shared.weight"])
    save_file(weights, base / "model.safetensors", {"format": "pt"})
    settings = SHORT_RUN | {"max_steps": 2, "validations": 1, "lora": True, "qlora": qlora}
    train(data, tmp_path / "run", base=base, **settings)
    assert_same_logits(load_with_auto_peft("t5", tmp_path / "run" / "adapter"), tmp_path / "run")
    saved_head = load_weights(tmp_path / "run")["lm_head.weight"]
    torch.testing.assert_close(saved_head[:50], weights["lm_head.weight"][:50])
