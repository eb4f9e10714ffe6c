"""On a full disk, `prepare` and `annotate` print one error line and keep the earlier output."""

import resource
import subprocess
import sys

import pytest

from hf_mpc.annotators.dataset import annotate_data
from hf_mpc.data.pipeline import prepare
from tests.annotators.chat import make_help_threads
from tests.data.helpers import write_chat_table


def read_directory(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.mark.parametrize("command", ["prepare", "annotate"])
def test_full_disk_keeps_existing_output(tmp_path, command):
    threads = {
        f"t{n}": [(message["speaker"], message["text"]) for message in thread]
        for n, thread in enumerate(make_help_threads(80))
    }
    source = write_chat_table(tmp_path / "chat.jsonl", threads)
    prepare(source, tmp_path / "prepare")
    if command == "annotate":
        source = tmp_path / "prepare"
        annotate_data(source, tmp_path / "annotate")
    before = read_directory(tmp_path)

    # A limit on file size makes the same writes fail as a full disk does.
    argv = [command, source, "--out", tmp_path / command, "--overwrite"]
    result = subprocess.run(
        [sys.executable, "-B", "-m", "hf_mpc", *argv],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith("error: no space is left")
    assert read_directory(tmp_path) == before
