"""Train the reply-link model on the Ubuntu IRC training logs.

python -m benchmarks.reply_links.train ubuntu-irc/train hf_mpc/data/reply_links/model.json
"""

import argparse
import json
import random
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.reply_links.channels import Channel, read_irc_logs
from benchmarks.reply_links.simulation import simulate_busy_channel, simulate_quiet_channels
from hf_mpc.data.reply_links.linker import build_window, split_into_blocks
from hf_mpc.data.reply_links.messages import FIRST_WORD_MARKER, list_cues, split_link_words
from hf_mpc.data.reply_links.network import (
    MODEL_FORMAT_VERSION,
    WEIGHT_SCALE,
    Weights,
    compute_link_probabilities,
    encode_messages,
    score_candidates,
)
from hf_mpc.data.reply_links.structure import build_shortlist
from hf_mpc.utils.stopwords import STOPWORDS

CREDIT = (
    "Trained on the training logs of the Ubuntu IRC disentanglement corpus, labelled by the "
    "annotators of Kummerfeld et al. 2019, 'A Large-Scale Corpus for Conversation Disentanglement' "
    "(https://github.com/jkkummerfeld/irc-disentanglement), under CC BY 4.0 "
    "(https://creativecommons.org/licenses/by/4.0/)."
)
WORD_CUE_COUNT, FIRST_WORD_CUE_COUNT = 160, 64
CONTEXT_ROWS = 160  # unannotated rows that are kept before the annotated part of a log
BATCH_SIZE = 256


class StageSettings(NamedTuple):
    """The layer sizes and the optimization settings of one network."""

    embedding_size: int
    pair_size: int
    hidden_size: int
    step_count: int
    learning_rate: float = 4e-3
    weight_decay: float = 0.4


RANKER_SETTINGS = StageSettings(24, 64, 32, step_count=4000)
RERANKER_SETTINGS = StageSettings(32, 96, 48, step_count=7000)


class Examples(NamedTuple):
    """The annotated queries of all windows. `candidates` holds rows of `message_features`."""

    message_features: torch.Tensor  # (messages, features)
    pair_features: torch.Tensor  # (queries, C, features)
    candidates: torch.Tensor  # (queries, C)
    is_valid: torch.Tensor  # (queries, C)
    is_parent: torch.Tensor  # (queries, C)
    sampling_weights: torch.Tensor  # (queries,)


def select_cues(channels: list[Channel]) -> list[str]:
    """Return the most frequent stop words, and first words among them: no domain vocabulary."""
    counts = Counter(
        cue
        for channel in channels
        for row in channel.rows
        if not row.drop_reason
        for cue in list_cues(split_link_words(row.text or ""))
        if cue.removeprefix(FIRST_WORD_MARKER) in STOPWORDS
    )
    cues = [cue for cue, _ in counts.most_common()]
    words = [cue for cue in cues if not cue.startswith(FIRST_WORD_MARKER)]
    first_words = [cue for cue in cues if cue.startswith(FIRST_WORD_MARKER)]
    return sorted(words[:WORD_CUE_COUNT] + first_words[:FIRST_WORD_CUE_COUNT])


def generate_training_channels(logs: list[Channel], seed: int) -> Iterator[tuple[Channel, float]]:
    """Yield each log and its simulated variants, with the sampling weight of their examples."""
    rng = random.Random(seed)
    for log in logs:
        annotated = [int(message_id) for message_id, _ in log.links]
        log = log._replace(
            rows=log.rows[max(0, min(annotated) - CONTEXT_ROWS) : max(annotated) + 1]
        )
        yield log, 2.0
        yield simulate_busy_channel(log, rng), 1.0
        for channel in simulate_quiet_channels(log, rng):
            yield channel, 1.0


def build_examples(
    channels: list[tuple[Channel, float]], cues: list[str], ranker: Weights | None
) -> Examples:
    """Return the first stage's examples, or the second stage's given the first stage's `ranker`."""
    columns, offset = [], 0
    for channel, sampling_weight in channels:
        parents = defaultdict(set)
        for message_id, parent_id in channel.links:
            parents[message_id].add(parent_id)
        for block in split_into_blocks(channel.rows, cues):
            ids = [None, *(entry.row.id for entry in block.window)]
            block_ids = {row.id for row, _ in block.entries if row.id in parents}
            queries = np.flatnonzero([message_id in block_ids for message_id in ids])
            if len(block.window) < 2 or not len(queries):
                continue
            window = build_window(block, len(cues))
            candidates, pair_features = window.candidates, window.pair_features
            if ranker:
                probabilities = compute_link_probabilities(
                    ranker, window, candidates, pair_features
                )
                candidates, pair_features = build_shortlist(window, probabilities)
            is_parent = np.array(
                [[ids[j] in parents[ids[i]] for j in candidates[i]] for i in queries]
            )
            is_reachable = is_parent.any(axis=1)
            queries = queries[is_reachable]
            columns.append(
                (
                    window.message_features.astype(np.float16),
                    pair_features[queries].astype(np.float16),
                    candidates[queries] + offset,
                    candidates[queries] > 0,
                    is_parent[is_reachable],
                    np.full(len(queries), sampling_weight),
                )
            )
            offset += len(ids)
    return Examples(*(torch.from_numpy(np.concatenate(c)) for c in zip(*columns, strict=True)))


def initialize_weights(examples: Examples, settings: StageSettings) -> dict[str, torch.Tensor]:
    """Return random trainable weights for `score_candidates`."""
    embedding, pair, hidden = settings[:3]
    shapes = {
        "message": (examples.message_features.shape[-1], embedding),
        "message_bias": (embedding,),
        "pair": (examples.pair_features.shape[-1], pair),
        "query": (embedding, pair),
        "candidate": (embedding, pair),
        "pair_bias": (pair,),
        "context": (pair, hidden),
        "hidden": (pair, hidden),
        "hidden_bias": (hidden,),
        "output": (hidden,),
    }
    return {
        name: (torch.randn(shape) * 0.5 / shape[0] ** 0.5).requires_grad_()
        for name, shape in shapes.items()
    }


def train_stage(examples: Examples, settings: StageSettings) -> dict[str, np.ndarray]:
    """Maximize the total probability of each query's true parents, and return the weights."""
    weights = initialize_weights(examples, settings)
    optimizer = torch.optim.AdamW(weights.values(), weight_decay=settings.weight_decay, fused=True)
    batches = torch.multinomial(
        examples.sampling_weights, settings.step_count * BATCH_SIZE, replacement=True
    ).view(settings.step_count, BATCH_SIZE)
    for step, batch in enumerate(batches):
        schedule = min((step + 1) / 100, 1 - step / settings.step_count)
        optimizer.param_groups[0]["lr"] = settings.learning_rate * schedule
        candidates, is_valid = examples.candidates[batch], examples.is_valid[batch]
        message_features = examples.message_features.index_select(0, candidates.flatten()).float()
        embeddings = encode_messages(weights, message_features).unflatten(0, candidates.shape)
        pair_features = examples.pair_features.index_select(0, batch).float()
        scores = score_candidates(weights, pair_features, embeddings, is_valid)
        log_probabilities = scores.masked_fill(~is_valid, -30).log_softmax(1)
        is_parent = examples.is_parent[batch]
        loss = -log_probabilities.masked_fill(~is_parent, -60).logsumexp(1).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return {name: weight.detach().numpy() for name, weight in weights.items()}


def format_model(cues: list[str], ranker: Weights, reranker: Weights) -> str:
    """Return the text of model.json, with a line per top-level key."""
    stages = {
        stage: {name: np.rint(w * WEIGHT_SCALE).astype(int).tolist() for name, w in weights.items()}
        for stage, weights in (("ranker", ranker), ("reranker", reranker))
    }
    model = {"format_version": MODEL_FORMAT_VERSION, "credit": CREDIT, "cues": cues, **stages}
    lines = (f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in model.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def train_model(
    logs: list[Channel], seed: int, ranker_settings: StageSettings, reranker_settings: StageSettings
) -> str:
    """Train both stages on `logs` and their variants for `seed`; return the text of model.json."""
    cues = select_cues(logs)
    channels = list(generate_training_channels(logs, seed))
    ranker = train_stage(build_examples(channels, cues, None), ranker_settings)
    # New variants, so that the second stage sees the first stage's errors on unfamiliar channels.
    channels = list(generate_training_channels(logs, seed + 1))
    reranker = train_stage(build_examples(channels, cues, ranker), reranker_settings)
    return format_model(cues, ranker, reranker)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path, help="the directory of annotated training logs")
    parser.add_argument("output_path", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    content = train_model(read_irc_logs(args.logs), args.seed, RANKER_SETTINGS, RERANKER_SETTINGS)
    args.output_path.write_text(content, encoding="utf-8")
    print(f"Wrote {args.output_path} after {time.process_time():.0f} s of CPU time")


if __name__ == "__main__":
    main()
