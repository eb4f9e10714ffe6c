"""Domain pre-training, and fine-tuning from its result."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from hf_mpc import MpcError, pretrain, train
from hf_mpc.cli.main import main
from hf_mpc.training.trainer import ThreadTrainer
from tests.training.helpers import SHORT_RUN, format_flags


def write_table(path, *texts):
    rows = (f'1,nick{i},"{text}"' for i, text in enumerate(texts))
    path.write_text("\n".join(["thread_id,speaker,text", *rows]))
    return path


def test_result_is_stock_gpt2_that_learned_text_and_can_be_tuned(bases, data, tmp_path):
    output = tmp_path / "domain"
    settings = {"base": bases["gpt2"], "max_steps": 30, "batch_size": 8, "learning_rate": 3e-3}
    assert main(["pretrain", str(data), "--out", str(output), *format_flags(settings)]) == 0
    tokenizer = AutoTokenizer.from_pretrained(output)
    ids = tokenizer(" run sudo apt-get update first", return_tensors="pt").input_ids
    before, after = map(AutoModelForCausalLM.from_pretrained, (bases["gpt2"], output))
    assert type(after) is type(before)
    with torch.no_grad():
        assert after(ids, labels=ids).loss < before(ids, labels=ids).loss / 2
    metadata = json.loads((output / "pretraining.json").read_text())
    assert metadata["scores"]["validation"]["perplexity"]
    settings = SHORT_RUN | {"model": "gpt2", "base": output, "max_steps": 2}
    assert train(data, tmp_path / "tuned", **settings)["base"]["id"] == str(output)


def test_excluded_messages_are_omitted_in_any_spelling(bases, data, tmp_path, monkeypatch):
    other = write_table(
        tmp_path / "other.csv", "Which kernel is that ?", "edit FILEPATH and reboot"
    )
    targets, pack_step = [], ThreadTrainer.pack_step

    def record_targets(trainer, step):
        targets.extend(group["targets"][0] for group in trainer.batches[step])
        return pack_step(trainer, step)

    monkeypatch.setattr(ThreadTrainer, "pack_step", record_targets)
    settings = {"base": bases["gpt2"], "epochs": 1, "lora": True}
    counts = pretrain(data, tmp_path / "out", exclude=[other], **settings)["messages"]
    text = "".join(AutoTokenizer.from_pretrained(tmp_path / "out").batch_decode(targets))
    assert "kernel" not in text
    assert "fstab" not in text
    assert counts["kept"] == text.count("[eos]") > counts["excluded"] > 0
    with pytest.raises(MpcError, match="no training text that is not excluded"):
        pretrain(data, tmp_path / "none", exclude=data, **settings)
