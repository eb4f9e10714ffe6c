"""An interrupted run resumes, and only with the same settings and data."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from hf_mpc import MpcError, prepare, train
from hf_mpc.training.checkpoints import Checkpoint
from hf_mpc.training.trainer import ThreadTrainer
from tests import tiny
from tests.training.helpers import SHORT_RUN, format_flags, load_weights, read_metadata

CPU_RUN = {**SHORT_RUN, "device": "cpu"}  # a GPU's sums have no fixed order


@pytest.fixture
def interrupt_run(bases, data, tmp_path):
    """`interrupt_run(family, step, **settings)` stops a run in `out`, and returns its settings."""
    compute_gradient = ThreadTrainer.compute_step_gradient

    def run(family="bart", step=25, **settings):
        def compute_gradient_or_interrupt(trainer):
            if trainer.state.global_step == step:
                raise KeyboardInterrupt
            return compute_gradient(trainer)

        settings = {**CPU_RUN, "model": family, "base": bases[family], **settings}
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Checkpoint, "is_due", lambda *_: True)
            patch.setattr(ThreadTrainer, "compute_step_gradient", compute_gradient_or_interrupt)
            train(data, tmp_path / "out", **settings)
        return settings

    return run


def assert_same_run(actual, expected):
    torch.testing.assert_close(load_weights(actual), load_weights(expected), atol=0, rtol=0)
    for name in ("history", "scores", "steps", "best_step"):
        assert read_metadata(actual)[name] == read_metadata(expected)[name]


@pytest.mark.skipif(torch.cuda.is_available(), reason="forks")
def test_repeatedly_killed_run_equals_uninterrupted_run(bases, data, tmp_path):
    output, settings = tmp_path / "out", {**CPU_RUN, "base": bases["bart"]}
    command = [sys.executable, Path(__file__).with_name("kill_run.py"), "3,14,checkpoint,27,model"]
    command += ["train", data, "--out", output, *format_flags(settings)]
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stderr
    resume_lines = [line for line in process.stderr.splitlines() if line.startswith("Continuing")]
    assert [line.split()[-1] for line in resume_lines] == ["10", "10", "20"]
    assert not output.exists()

    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        train(data, output, **settings)
        train(data, tmp_path / "uninterrupted", **settings)
    finally:
        torch.set_num_threads(thread_count)
    assert_same_run(output, tmp_path / "uninterrupted")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "uninterrupted"]


@pytest.mark.parametrize(("family", "lora"), [("t5", False), ("gpt2", True)])
def test_best_weights_survive_interruption(
    interrupt_run, data, tmp_path, monkeypatch, family, lora
):
    score = ThreadTrainer.score

    def score_with_rising_validation_loss(trainer, groups):
        is_validation = groups is trainer.validation_groups
        return score(trainer, groups) | (
            {"loss": trainer.state.global_step} if is_validation else {}
        )

    monkeypatch.setattr(ThreadTrainer, "score", score_with_rising_validation_loss)
    settings = interrupt_run(family, lora=lora)
    assert train(data, tmp_path / "out", **settings)["best_step"] == 10
    scores = train(data, tmp_path / "uninterrupted", **settings)["scores"]
    assert_same_run(tmp_path / "out", tmp_path / "uninterrupted")
    history = read_metadata(tmp_path / "out")["history"]
    first_validation = next(entry for entry in history if "eval_loss" in entry)
    assert scores["validation"]["perplexity"] == first_validation["eval_perplexity"]


@pytest.mark.parametrize("method", [{"lora": False}, {"lora": True}, {"qlora": True}], ids=str)
def test_resumed_causal_run_equals_uninterrupted_run(
    interrupt_run, data, tmp_path, info_log, method
):
    if method.get("qlora"):
        pytest.importorskip("bitsandbytes")
    settings = interrupt_run("causal", step=5, max_steps=9, **method)
    train(data, tmp_path / "out", **settings)
    assert "Continuing after step 3" in info_log.text
    train(data, tmp_path / "uninterrupted", **settings)
    assert_same_run(tmp_path / "out", tmp_path / "uninterrupted")


def test_changed_settings_or_data_need_overwrite(interrupt_run, data, tmp_path):
    settings, output = interrupt_run(step=11), tmp_path / "out"
    with pytest.raises(MpcError, match=r"differs in learning_rate;.*--overwrite"):
        train(data, output, **settings, learning_rate=0.01)
    prepare(tiny.write_table(tmp_path / "more.jsonl", 70), tmp_path / "more")
    with pytest.raises(MpcError, match="differs in the data"):
        train(tmp_path / "more", output, **settings)
    [checkpoint] = (tmp_path / ".out.unfinished").glob("*.safetensors")
    checkpoint.write_bytes(checkpoint.read_bytes()[:1000])
    with pytest.raises(MpcError, match="corrupt"):
        train(data, output, **settings)
    assert train(data, output, **{**settings, "max_steps": 2}, overwrite=True)["steps"] == 2
    finished_weights = (output / "model.safetensors").read_bytes()
    with pytest.raises(MpcError, match="already exists"):
        train(data, output, **settings)
    interrupt_run(step=1, overwrite=True)
    assert (output / "model.safetensors").read_bytes() == finished_weights


def test_second_run_cannot_write_same_directory(bases, data, tmp_path, monkeypatch):
    settings = {**SHORT_RUN, "base": bases["bart"]}
    monkeypatch.setattr(ThreadTrainer, "fit", lambda *_: train(data, tmp_path / "out", **settings))
    with pytest.raises(MpcError, match="another run is writing"):
        train(data, tmp_path / "out", **settings)
