"""Fit the rankers of the next speaker and of the addressee."""

import random
from array import array
from collections.abc import Mapping
from typing import Any

import torch

from hf_mpc.annotators.sampling import Thread
from hf_mpc.annotators.turn_taking.features import ThreadState
from hf_mpc.annotators.turn_taking.ranker import RankerWeights, compute_ranker_scores

_MIN_TURN_COUNT = 500  # with fewer, the rules are as accurate
_MAX_TURN_COUNT = 50_000
_HIDDEN_SIZE = 64
_ENSEMBLE_SIZES = {"speaker": 1, "addressee": 3}
_MAX_STEPS = 1200
_BATCH_SIZE = 256
_WEIGHT_DECAY = 0.3


class _RankingExamples:
    """The candidates' features for many turns, in one flat array."""

    def __init__(self) -> None:
        self.features = array("f")
        self.candidate_counts: list[int] = []
        self.target_indices: list[int] = []

    def add_turn(self, candidates: Mapping[Any, list[float]], target: Any) -> None:
        """Add a turn, unless `target` is the only one of `candidates` or is not among them."""
        if target in candidates and len(candidates) > 1:
            for features in candidates.values():
                self.features.fromlist(features)
            self.candidate_counts.append(len(candidates))
            self.target_indices.append(list(candidates).index(target))


def fit_turn_taking(threads: list[Thread], seed: int = 0) -> dict[str, RankerWeights]:
    """Return the "speaker" and "addressee" rankers, each if `threads` has enough turns for it."""
    turns = [(thread, index) for thread in threads for index in range(1, len(thread))]
    if len(turns) < _MIN_TURN_COUNT:
        return {}
    sample = random.Random(seed).sample(range(len(turns)), min(len(turns), _MAX_TURN_COUNT))
    speakers, addressees = _RankingExamples(), _RankingExamples()
    for thread, index in map(turns.__getitem__, sorted(sample)):
        history, speaker = thread[:index], thread[index]["speaker"]
        state = ThreadState(history)
        is_newcomer = all(message["speaker"] != speaker for message in history)
        speakers.add_turn(state.compute_speaker_features(), None if is_newcomer else speaker)
        addressees.add_turn(state.compute_addressee_features(speaker), thread[index]["reply_to"])
    return {
        name: _merge_rankers(
            [_fit_ranker(examples, seed + i) for i in range(_ENSEMBLE_SIZES[name])]
        )
        for name, examples in (("speaker", speakers), ("addressee", addressees))
        if len(examples.candidate_counts) >= _MIN_TURN_COUNT
    }


def _merge_rankers(rankers: list[RankerWeights]) -> RankerWeights:
    """Concatenate the hidden layers into one network whose score is the mean of `rankers`."""
    return RankerWeights(
        hidden=[row for ranker in rankers for row in ranker["hidden"]],
        output=[round(w / len(rankers), 4) for ranker in rankers for w in ranker["output"]],
    )


@torch.enable_grad()
def _fit_ranker(examples: _RankingExamples, seed: int) -> RankerWeights:
    """Minimize the cross-entropy of the target among the candidates of its turn."""
    counts, targets = torch.tensor(examples.candidate_counts), torch.tensor(examples.target_indices)
    features = torch.frombuffer(examples.features, dtype=torch.float32).view(int(counts.sum()), -1)
    offsets, positions = counts.cumsum(0) - counts, torch.arange(int(counts.max()))
    generator = torch.Generator().manual_seed(seed)
    hidden = 0.1 * torch.randn(_HIDDEN_SIZE, features.shape[1] + 1, generator=generator)
    output = 0.1 * torch.randn(_HIDDEN_SIZE, generator=generator)
    parameters = [hidden.requires_grad_(), output.requires_grad_()]
    optimizer = torch.optim.AdamW(parameters, weight_decay=_WEIGHT_DECAY, fused=True)
    step_count = min(_MAX_STEPS, 8 * len(counts) // _BATCH_SIZE + 20)
    for step in range(step_count):
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / step_count)
        batch = torch.randint(len(counts), (_BATCH_SIZE,), generator=generator)
        is_candidate = positions < counts[batch, None]  # (turns, max candidates)
        candidates = features.index_select(0, (offsets[batch, None] + positions)[is_candidate])
        scores = compute_ranker_scores(candidates, hidden, output)
        logits = torch.full(is_candidate.shape, -torch.inf).masked_scatter(is_candidate, scores)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, targets[batch]).backward()
        optimizer.step()
    return RankerWeights(
        hidden=hidden.double().round(decimals=3).tolist(),
        output=output.double().round(decimals=3).tolist(),
    )
