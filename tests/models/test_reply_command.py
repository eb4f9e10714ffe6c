"""`hf-mpc reply` and its thread file."""

import io
import json
import subprocess
import sys

import pytest

from hf_mpc import MpcError, reply
from hf_mpc.cli.main import main
from hf_mpc.generation.options import Decoding
from hf_mpc.models.reply import read_thread
from tests.tiny import THREAD


def test_help_shows_the_defaults_without_torch():
    code = "import sys; sys.modules['torch'] = None; import hf_mpc.cli.main as m; m.main()"
    done = subprocess.run(
        [sys.executable, "-c", code, "reply", "-h"], capture_output=True, text=True
    )
    assert f"of sampling (default: {Decoding().temperature})" in " ".join(done.stdout.split())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_pandas_or_windows_is_the_same_thread(tmp_path, encoding):
    text = json.dumps(THREAD, indent=2).replace('"reply_to": 0', '"reply_to": 0.0')
    (tmp_path / "thread.json").write_text(text, encoding, newline="\r\n")
    assert read_thread(tmp_path / "thread.json") == THREAD


def test_a_bad_option_is_rejected_before_the_model_is_sought():
    with pytest.raises(MpcError, match="option 'min_p' is unknown"):
        reply("no-such-model", THREAD, n=2, min_p=0.9)


def test_a_terminal_without_emoji_still_gets_the_reply(runs, tmp_path, monkeypatch):
    (tmp_path / "thread.json").write_text(json.dumps(THREAD))
    command = ["reply", str(runs("bart")), str(tmp_path / "thread.json"), "--speaker", "zoë🙂"]
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert main(command) == 0
    assert sys.stdout.buffer.getvalue().startswith(b"zo?? (to ")
