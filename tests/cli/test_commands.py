"""The commands, as a user runs them."""

import json
import subprocess
import sys

import pytest

from hf_mpc import MpcError, load_model, train
from hf_mpc.cli.main import COMMANDS, main
from hf_mpc.schema import check_thread
from hf_mpc.training.config import make_config
from tests.tiny import THREAD


def test_help_needs_no_torch():
    script = f"""
import contextlib, sys
from hf_mpc.cli.main import main
for command in {[[], *([name] for name in COMMANDS)]}:
    with contextlib.suppress(SystemExit):
        main([*command, "--help"])
assert "torch" not in sys.modules
"""
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert process.stdout.count("usage: hf-mpc") == len(COMMANDS) + 1


def test_train_on_a_table_without_acts_and_reply_as_json(bases, tmp_path, capsys):
    rows = [f't{t},{m["speaker"]},"{m["text"]}"' for t in range(3) for m in THREAD]
    (tmp_path / "chat.csv").write_text("\n".join(["thread_id,speaker,text", *rows]))
    (tmp_path / "thread.json").write_text(json.dumps(THREAD), encoding="utf-8-sig")
    command = ["train", f"{tmp_path}/chat.csv", "--out", f"{tmp_path}/model", "--max-steps", "2"]
    command += ["--model", "gpt2", "--base", str(bases["gpt2"]), "--lora"]
    assert main(command) == 0
    assert main(["reply", f"{tmp_path}/model", f"{tmp_path}/thread.json", "-n", "2", "--json"]) == 0
    replies = json.loads(capsys.readouterr().out)
    assert [reply["act"] for reply in replies] == [None, None]
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err


def test_flags_override_the_recipe(tmp_path):
    (tmp_path / "recipe.yaml").write_text("model: t5\nlearning-rate: 3e-4\nepochs: 9\n")
    config = make_config(tmp_path / "recipe.yaml", epochs=2)
    assert (config.base, config.learning_rate, config.epochs) == ("google-t5/t5-base", 3e-4, 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epoch": 2}, "did you mean 'epochs'"),
        ({"label_smoothing_factor": 0.1}, "did you mean 'label_smoothing'"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"model": "gpt2"}, "is a bart model"),
        ({"max_source_length": 2000}, "1024 positions"),
        ({"base": "/no/such/directory"}, "/no/such/directory"),
        ({"learning_rate": 1e30, "max_steps": 9}, "not finite"),
    ],
)
def test_invalid_settings_are_rejected_and_leave_no_output(
    bases, data, tmp_path, settings, message
):
    with pytest.raises(MpcError, match=message):
        train(data, tmp_path / "model", **{"base": bases["bart"], **settings})
    assert not list(tmp_path.iterdir())


def test_overwrite_keeps_an_unrelated_directory(data, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(MpcError, match="not an earlier output"):
        train(data, tmp_path, overwrite=True)
    assert (tmp_path / "thesis.txt").read_text() == "mine"


def test_trained_model_can_be_a_base(runs, data, tmp_path):
    train(data, tmp_path / "more", base=runs("bart"), max_steps=1, learning_rate=1e-9)
    (old, tokenizer), (new, _) = load_model(runs("bart")), load_model(tmp_path / "more")
    base_token_ids = slice(len(tokenizer))
    difference = (
        old.get_input_embeddings().weight[base_token_ids]
        - new.get_input_embeddings().weight[base_token_ids]
    )
    assert difference.abs().max() < 1e-6


def test_turns_continue_a_thread_and_print_it_as_a_tree(runs, tmp_path, capsys):
    (tmp_path / "thread.json").write_text(json.dumps(THREAD))
    command = ["reply", str(runs("bart")), str(tmp_path / "thread.json"), "--turns", "5"]
    command += ["--speaker", "lee", "--to", "1", "--act", "thanks"]
    assert main([*command, "--json"]) == 0
    added = json.loads(capsys.readouterr().out)
    assert len(check_thread([*THREAD, *added])) == 9
    assert main(command) == 0
    tree = capsys.readouterr().out
    assert tree.startswith("  0. ana [question]: how do I mount the disk?\n    1. raj [answer]")
    assert tree.index("      3. ana") < tree.index("*     4. lee [thanks]") < tree.index(" 2. kim")


def test_scoring_can_take_a_sample_of_the_replies(bases, data, tmp_path):
    settings = {"max_steps": 1, "validation_replies": 3, "test_replies": 5}
    scores = train(data, tmp_path / "model", base=bases["bart"], **settings)["scores"]
    assert (scores["validation"]["replies"], scores["test"]["replies"]) == (3, 5)
