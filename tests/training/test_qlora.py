"""QLoRA from the first step to the upload, on the GPU if there is one."""

import pytest
import torch

from hf_mpc.hub.push import push
from hf_mpc.models.loading import load_model
from hf_mpc.training import run
from hf_mpc.training.trainer import ThreadTrainer
from tests import tiny
from tests.hub.isolated_client import compute_logits

bitsandbytes = pytest.importorskip("bitsandbytes")


def list_4bit_layers(model):
    return [module for module in model.modules() if isinstance(module, bitsandbytes.nn.Linear4bit)]


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_upload_equals_trained_model(hub, bases, data, tmp_path, monkeypatch, family):
    compute_gradient, merge_adapter = ThreadTrainer.compute_step_gradient, run.merge_adapter
    has_all_gradients, trained_logits = [], []

    def record_gradients(trainer):
        loss = compute_gradient(trainer)
        parameters = (p for p in trainer.model.parameters() if p.requires_grad)
        has_all_gradients.append(all(parameter.grad is not None for parameter in parameters))
        return loss

    def record_logits_and_merge(model, dtype):
        layers = list_4bit_layers(model)
        assert {layer.weight.quant_state.quant_type for layer in layers} == {"nf4"}
        # With it on, evaluation stops training, but only on CPUs that have AVX512-BF16.
        assert not any(getattr(layer, "support_avx512bf16_for_cpu", False) for layer in layers)
        trained_logits.append(compute_logits(model))
        return merge_adapter(model, dtype)

    monkeypatch.setattr(ThreadTrainer, "compute_step_gradient", record_gradients)
    monkeypatch.setattr(run, "merge_adapter", record_logits_and_merge)
    settings = {"max_steps": 4, "validations": 4, "batch_size": 8, "precision": "fp32"}
    settings |= {"model": family, "base": bases[family], "learning_rate": 1e-2, **tiny.SETTINGS}
    run.train(data, tmp_path / "run", qlora=True, **settings)
    assert has_all_gradients == [True] * 4

    push(tmp_path / "run", "ana/m")
    for name, content in hub.repos["model", "ana/m"].files.items():
        (tmp_path / name).write_bytes(content)
    uploaded_logits = compute_logits(load_model(tmp_path)[0])
    torch.testing.assert_close(uploaded_logits, trained_logits[0], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.parametrize("method", [{"lora": False}, {"lora": True}, {"qlora": True}], ids=str)
def test_bf16_loss_matches_fp32(bases, data, tmp_path, family, method):
    settings = {"model": family, "base": bases[family], "max_steps": 2, **tiny.SETTINGS, **method}
    settings |= {"validations": 1, "test_replies": 8}
    bf16, fp32 = (
        run.train(data, tmp_path / precision, precision=precision, **settings)["scores"]["test"]
        for precision in ("bf16", "fp32")
    )
    assert bf16["loss"] == pytest.approx(fp32["loss"], rel=0.05)


@pytest.mark.parametrize(
    ("precision", "dtype"), [("bf16", torch.bfloat16), ("fp32", torch.float32)]
)
def test_4bit_layers_compute_in_run_precision(bases, data, tmp_path, monkeypatch, precision, dtype):
    input_dtypes, matmul_4bit = set(), bitsandbytes.matmul_4bit

    def record_dtype(inputs, *args, **kwargs):
        input_dtypes.add(inputs.dtype)
        return matmul_4bit(inputs, *args, **kwargs)

    monkeypatch.setattr(bitsandbytes, "matmul_4bit", record_dtype)
    settings = {"base": bases["causal"], "max_steps": 1, "precision": precision, **tiny.SETTINGS}
    run.train(data, tmp_path / "run", qlora=True, **settings)
    assert input_dtypes == {dtype}
