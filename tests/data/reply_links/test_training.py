"""The scripts that train and score the reply-link model."""

import pytest
import torch

from benchmarks.reply_links import train
from benchmarks.reply_links.channels import Channel, find_conversations, read_irc_logs
from benchmarks.reply_links.metrics import score_linker
from hf_mpc.data.reply_links.linker import link_messages
from hf_mpc.data.reply_links.network import parse_link_model
from hf_mpc.data.rows import Row
from tests.shared_data import require_corpus


def test_scores_count_starts_as_links_and_ignore_single_messages():
    true_links = {
        ("0", "0"),
        ("1", "0"),
        ("2", "2"),
        ("3", "2"),
        ("4", "3"),
        ("4", "2"),
        ("5", "5"),
    }
    parents = [None, "0", None, "2", None, None]
    rows = [Row(i, "general", "ana", "text", str(i), parent) for i, parent in enumerate(parents)]
    scores = score_linker(lambda rows: rows, [Channel(rows, true_links)])
    assert scores == pytest.approx({"link": 200 * 5 / (6 + 7), "conversation": 200 * 1 / (2 + 2)})


def test_conversation_count_matches_the_published_dev_clusters():
    logs = read_irc_logs(require_corpus("ubuntu-irc") / "dev")
    assert sum(len(find_conversations(log.links)) for log in logs) == 494


def test_training_writes_a_model_that_links_mentions(tmp_path):
    lines, links = [], []
    for index in range(0, 120, 4):
        first, second = f"asker{index}", f"asker{index + 1}"
        texts = [(first, "how?"), (second, "why?"), ("bo", f"{first}: so"), ("cy", f"{second}: so")]
        lines += [f"[10:{index // 4:02}] <{speaker}> {text}" for speaker, text in texts]
        links += [f"{index + offset % 2} {index + offset} -" for offset in range(4)]
    (tmp_path / "log.raw.txt").write_text("\n".join(lines) + "\n")
    (tmp_path / "log.annotation.txt").write_text("\n".join(links) + "\n")
    logs = read_irc_logs(tmp_path)

    torch.manual_seed(0)
    settings = train.StageSettings(4, 16, 8, step_count=60, learning_rate=0.05)
    model = parse_link_model(train.train_model(logs, 0, settings, settings))
    assert score_linker(lambda rows: link_messages(rows, model=model), logs)["link"] > 90
