"""The sample, and a real checkpoint end to end from a built wheel."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

from hf_mpc import prepare
from hf_mpc.data.corpus import load_corpus
from hf_mpc.quickstart.tour import SAMPLE

ROOT = Path(__file__).parents[1]


def test_the_sample_is_varied_and_branches(tmp_path):
    prepare(sorted(SAMPLE.glob("*.jsonl")), tmp_path / "sample")
    splits = load_corpus(tmp_path / "sample").splits
    threads = [row["messages"] for split in splits.values() for row in split]
    assert len(threads) >= 150
    for thread in threads:
        assert len({message["speaker"] for message in thread}) >= 3
        assert max(Counter(message["reply_to"] for message in thread).values()) >= 2
    texts = [message["text"] for thread in threads for message in thread]
    assert len(set(texts)) == len(texts)
    assert len({m["act"] for row in splits["train"] for m in row["messages"]}) == 10


def test_quickstart_runs_from_a_wheel_with_the_default_base(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "hf_mpc", source / "hf_mpc")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    install = ["-m", "pip", "install", "-q", "--no-deps", "--target", site, source]
    subprocess.run([sys.executable, *install], check=True)
    result = subprocess.run(
        [site / "bin" / "hf-mpc", "quickstart", "--max-steps", "1"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(site)},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    assert "With other acts forced" in result.stdout
    assert "[disagreement]: " in result.stdout
    assert (tmp_path / "runs" / "quickstart" / "model.safetensors").exists()
