"""Each failure ends with one line that names the fix, and loses no data."""

import io
import os
import resource
import shutil
import socket
import subprocess
import sys

import pytest
import torch

from hf_mpc.cli.main import main
from hf_mpc.training.checkpoints import Checkpoint
from hf_mpc.training.trainer import ThreadTrainer
from tests import tiny
from tests.training.helpers import SHORT_RUN, format_flags, read_metadata

# The Hub client sleeps between retries.
RUN_WITHOUT_SLEEP = (
    "import runpy, time; time.sleep = bool; runpy.run_module('hf_mpc', None, '__main__')"
)


@pytest.fixture
def build_command(bases, data, tmp_path):
    def build(source=data, **settings):
        settings = {**SHORT_RUN, "max_steps": 12, "base": bases["bart"], **settings}
        output = tmp_path / "runs" / "out"
        return ["train", str(source), "--out", str(output), *format_flags(settings)]

    return build


def run_failing_command(capsys, arguments):
    """Return the last line that a command with exit status 1 prints."""
    assert main(arguments) == 1
    lines = capsys.readouterr().err.splitlines()
    assert "Traceback" not in "".join(lines)
    return lines[-1]


@pytest.mark.parametrize("max_file_size", [200, 100_000], ids=["while encoding", "while saving"])
def test_full_disk_keeps_earlier_model(build_command, tmp_path, capsys, max_file_size):
    assert main(build_command(max_steps=1)) == 0
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with capsys.disabled(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stderr", stderr := io.StringIO())
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, original_limits[1]))
        try:
            status = main([*build_command(), "--overwrite"])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert status == 1
    assert "no space is left" in stderr.getvalue().splitlines()[-1]
    assert read_metadata(tmp_path / "runs" / "out")["steps"] == 1
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["out"]


def test_run_resumes_with_fewer_tokens_after_out_of_memory(build_command, capsys, monkeypatch):
    compute_gradient = ThreadTrainer.compute_step_gradient

    def compute_gradient_or_exhaust_memory(trainer):
        if trainer.state.global_step == 11 and trainer.config.max_tokens > 200:
            torch.empty(2**50, device=trainer.device)
        return compute_gradient(trainer)

    monkeypatch.setattr(ThreadTrainer, "compute_step_gradient", compute_gradient_or_exhaust_memory)
    monkeypatch.setattr(Checkpoint, "is_due", lambda *_: True)
    message = run_failing_command(capsys, build_command())
    assert "out of memory; close other programs, or lower --max-tokens" in message
    assert main(build_command(max_tokens=200)) == 0
    assert "Continuing after step 10" in capsys.readouterr().err


def test_non_finite_loss_saves_nothing(build_command, tmp_path, capsys):
    message = run_failing_command(capsys, build_command(learning_rate=1e30, warmup=0))
    assert "lower --learning-rate" in message
    assert not list((tmp_path / "runs").iterdir())


@pytest.mark.parametrize(
    ("family", "lora"), [*((family, False) for family in tiny.FAMILIES), ("bart", True)]
)
def test_diverged_model_is_not_saved(
    build_command, bases, tmp_path, capsys, monkeypatch, family, lora
):
    monkeypatch.setattr(Checkpoint, "is_due", lambda *_: True)
    command = build_command(base=bases[family], lora=lora, learning_rate=10, max_steps=4)
    message = run_failing_command(capsys, command)
    assert "training diverged" in message
    assert "lower --learning-rate" in message
    assert not list((tmp_path / "runs").iterdir())


def test_wrong_base_device_or_data_is_rejected(build_command, bases, tmp_path, capsys):
    message = run_failing_command(capsys, build_command(base=bases["gpt2"], model="bart"))
    assert "is a gpt2 model, but --model is bart" in message
    assert "check the path" in run_failing_command(capsys, build_command(base=tmp_path / "absent"))
    assert "expected auto, cpu" in run_failing_command(capsys, build_command(device="gpu"))
    table = tmp_path / "no_replies.csv"
    table.write_text("thread_id,speaker,text\n1,ana,Anyone here?\n2,raj,Hello all\n")
    assert main(build_command(table)) == 1
    assert "no_replies.csv: found no thread of two" in capsys.readouterr().err
    assert not list((tmp_path / "runs").iterdir())


@pytest.mark.parametrize("input_name", ["source", "base"])
def test_overwrite_keeps_input_inside_output(
    build_command, runs, data, tmp_path, capsys, input_name
):
    output = shutil.copytree(runs("bart"), tmp_path / "runs" / "out")
    inputs = {"source": shutil.copytree(data, output / "data"), "base": output}
    files = sorted(output.rglob("*"))
    command = [*build_command(**{input_name: inputs[input_name]}), "--overwrite"]
    assert f"the input {inputs[input_name]}" in run_failing_command(capsys, command)
    assert sorted(output.rglob("*")) == files


def test_unreachable_hub_is_reported(build_command, tmp_path):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))  # reserved, and not listening
        endpoint = {"HF_ENDPOINT": f"http://127.0.0.1:{closed_socket.getsockname()[1]}"}
        arguments = [sys.executable, "-c", RUN_WITHOUT_SLEEP, *build_command(base="ana/base")]
        environment = {**os.environ, **endpoint, "HF_HOME": str(tmp_path), "NO_PROXY": "127.0.0.1"}
        process = subprocess.run(arguments, capture_output=True, text=True, env=environment)
    assert process.returncode == 1
    assert "Traceback" not in process.stderr
    assert "network" in process.stderr.splitlines()[-1]
