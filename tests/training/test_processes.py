"""Several processes train the same model as one."""

import json
import os
import shutil
import socket
import subprocess
import sys

import pytest
import torch

from hf_mpc import MpcError, train
from hf_mpc.training.batches import select_shard
from tests.training.helpers import SHORT_RUN, format_flags, load_weights, read_metadata

RUN_COMMANDS = """
import json, sys
from hf_mpc.cli.main import main
sys.exit(any(map(main, json.loads(sys.argv[1]))))
"""
SETTINGS = {**SHORT_RUN, "device": "cpu", "batch_size": 5, "max_steps": 12, "max_tokens": 100}


@pytest.fixture(scope="module")
def distributed_runs(bases, data, tmp_path_factory):
    """The settings and output of each case, all from one launch of two processes."""
    directory = tmp_path_factory.mktemp("distributed")
    bart_base = shutil.copytree(bases["bart"], directory / "base")
    config = json.loads((bart_base / "config.json").read_text())
    (bart_base / "config.json").write_text(json.dumps({**config, "dropout": 0.0}))
    causal = {**SETTINGS, "base": bases["causal"]}
    settings_by_case = {
        "bart": {**SETTINGS, "base": bart_base},
        "causal-lora": causal,
        "causal-full": {**causal, "lora": False},
        "time-limit": {**causal, "max_steps": 10**6, "max_minutes": 0.005},
    }
    commands = [
        ["train", str(data), "--out", str(directory / case), *format_flags(settings)]
        for case, settings in settings_by_case.items()
    ]
    with socket.socket() as free_socket:
        free_socket.bind(("127.0.0.1", 0))
        port = free_socket.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    process = subprocess.run(
        [*launcher, sys.executable, "-c", RUN_COMMANDS, json.dumps(commands)],
        capture_output=True,
        text=True,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "ACCELERATE_MIXED_PRECISION": "fp16"},
    )
    assert process.returncode == 0, process.stderr
    return {case: (settings, directory / case) for case, settings in settings_by_case.items()}


@pytest.mark.parametrize("case", ["bart", "causal-lora", "causal-full"])
def test_two_processes_give_update_of_one(distributed_runs, data, tmp_path, monkeypatch, case):
    (settings, distributed_output), reply_counts = distributed_runs[case], []

    def record_shards(batch, *arguments):
        shards = (select_shard(batch, rank, 2) for rank in range(2))
        reply_counts.append([sum(group["replies"] for group in shard) for shard in shards])
        return select_shard(batch, *arguments)

    monkeypatch.setattr("hf_mpc.training.trainer.select_shard", record_shards)
    expected, actual = train(data, tmp_path / "one", **settings), read_metadata(distributed_output)
    assert any(first != second > 0 for first, second in reply_counts)
    assert any(second == 0 for _, second in reply_counts)
    assert actual["hardware"]["processes"] == 2
    # Adam hides the scale of a gradient, so its norm is compared too.
    assert actual["history"] == [pytest.approx(entry, rel=1e-4) for entry in expected["history"]]
    assert actual["scores"]["test"] == pytest.approx(expected["scores"]["test"], rel=1e-4)
    torch.testing.assert_close(
        load_weights(distributed_output), load_weights(tmp_path / "one"), atol=2e-5, rtol=0
    )


def test_processes_stop_together_at_time_limit(distributed_runs):
    assert 0 < read_metadata(distributed_runs["time-limit"][1])["steps"] < 10**6


def test_processes_cannot_share_one_named_device(data, tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    with pytest.raises(MpcError, match="each process needs a device of its own"):
        train(data, tmp_path / "out", device="mps")
