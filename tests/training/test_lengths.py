"""Length limits derived from the data and the base, and text that the tokenizer cannot encode."""

import json
import random

import pytest

from hf_mpc import MpcError, load_model, train
from hf_mpc.training.config import make_config
from hf_mpc.training.lengths import TextStatistics, derive_lengths
from tests import tiny

ONE_STEP = {"max_steps": 1, "batch_size": 2, "validation_replies": 2, "test_replies": 2}
WORDS = ["run", "sudo", "update", "first", "edit", "and", "reboot", "use", "the", "live"]


def write_table(path, create_text):
    rows = [
        {"thread_id": thread, "speaker": f"nick{index}", "text": create_text()}
        for thread in range(40)
        for index in range(3)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@pytest.fixture(scope="module")
def long_posts(tmp_path_factory):
    rng = random.Random(0)
    path = tmp_path_factory.mktemp("long") / "posts.jsonl"
    return write_table(path, lambda: " ".join(rng.choices(WORDS, k=rng.randint(70, 150))))


@pytest.mark.parametrize(
    ("family", "message_length", "position_count", "settings", "expected"),
    [
        ("bart", 20, 1024, {}, (512, 64)),
        ("causal", 20, 8192, {}, (512, 64)),
        ("bart", 400, 1024, {}, (896, 416)),
        ("bart", 5000, 1024, {}, (1024, 1024)),
        ("t5", 5000, None, {}, (1024, 1024)),
        ("gpt2", 400, 1024, {}, (608, 416)),
        ("gpt2", 5000, 1024, {}, (384, 640)),
        ("gpt2", 20, 256, {}, (192, 64)),
        ("gpt2", 400, 1024, {"max_source_length": 800}, (800, 224)),
        ("gpt2", 400, 1024, {"max_target_length": 32}, (992, 32)),
        ("causal", 400, 8192, {}, (1280, 416)),
        ("causal", 5000, 8192, {}, (2048, 1024)),
    ],
)
def test_limits_fit_data_and_base(family, message_length, position_count, settings, expected):
    statistics = TextStatistics([message_length], [message_length], [3], unknown_fraction=0)
    config = derive_lengths(make_config(model=family, **settings), statistics, position_count)
    assert (config.max_source_length, config.max_target_length) == expected


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_default_limits_keep_long_posts(bases, long_posts, tmp_path, info_log, family):
    metadata = train(long_posts, tmp_path / "run", base=bases[family], **ONE_STEP)
    counts = metadata["data"]
    assert counts["truncated_replies"] <= 0.05 * counts["replies"]
    assert f"of which {counts['truncated_replies']} (" in info_log.text
    assert "cuts 0% of the opening posts" in info_log.text
    spec = load_model(tmp_path / "run")[0].config.layout
    assert spec["max_target_length"] == metadata["settings"]["max_target_length"] > 128


def test_explicit_limit_is_kept_and_its_truncation_reported(bases, long_posts, tmp_path, caplog):
    train(long_posts, tmp_path / "run", base=bases["bart"], max_target_length=64, **ONE_STEP)
    assert "(100.0%) are cut at 64 tokens; raise --max-target-length" in caplog.text


def test_text_outside_vocabulary_is_rejected(bases, tmp_path):
    rng = random.Random(0)
    table = write_table(tmp_path / "chat.jsonl", lambda: "".join(rng.choices("硬盘挂载重启", k=12)))
    with pytest.raises(MpcError, match=r"100% of the training text's characters into <unk>"):
        train(table, tmp_path / "run", base=bases["t5"], **ONE_STEP)
    assert not (tmp_path / "run").exists()
    assert train(table, tmp_path / "run", base=bases["causal"], **ONE_STEP)["steps"] == 1


def test_some_unknown_text_is_reported(bases, tmp_path, caplog):
    rng = random.Random(0)
    table = write_table(tmp_path / "chat.jsonl", lambda: " ".join(rng.choices(WORDS, k=5)) + " 盘")
    train(table, tmp_path / "run", base=bases["t5"], **ONE_STEP)
    assert "characters into <unk>" in caplog.text
