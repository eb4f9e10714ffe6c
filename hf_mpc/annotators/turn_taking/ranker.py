"""Probabilities of the next speaker and of the addressee, from a small network or from rules."""

import random
from collections.abc import Mapping, Sequence
from typing import TypedDict

import torch

from hf_mpc.annotators.turn_taking.features import ThreadState
from hf_mpc.schema import Message

# Without a fitted ranker, a candidate's weight decays by these factors with its recency rank.
_SPEAKER_DECAY = 0.4
_ADDRESSEE_DECAY = 0.3
_RULE_ADDRESSEE_COUNT = 4
# The weight of a newcomer under the rules, where the most probable known speaker has weight 1.
_NEWCOMER_WEIGHT = 0.4


class RankerWeights(TypedDict):
    """A network with one hidden layer. The last element of each `hidden` row is its bias."""

    hidden: list[list[float]]
    output: list[float]


def compute_ranker_scores(
    features: torch.Tensor, hidden: torch.Tensor, output: torch.Tensor
) -> torch.Tensor:
    """Return a score per row of `features` (candidates, features), given both layers' weights."""
    return torch.addmm(hidden[:, -1], features, hidden[:, :-1].T).relu() @ output


def compute_speaker_probabilities(
    messages: Sequence[Message], ranker: RankerWeights | None
) -> dict[str | None, float]:
    """Return the distribution of the speaker who follows `messages`; the key None is a newcomer.

    Without a `ranker`, the author of the last message's parent ranks first, then the other
    speakers by recency.
    """
    if ranker:
        return _apply_ranker(ThreadState(messages).compute_speaker_features(), ranker)
    last = messages[-1]
    others = [m["speaker"] for m in reversed(messages) if m["speaker"] != last["speaker"]]
    if last["reply_to"] is not None and messages[last["reply_to"]]["speaker"] in others:
        others.insert(0, messages[last["reply_to"]]["speaker"])
    weights: dict[str | None, float] = {
        speaker: _SPEAKER_DECAY**rank for rank, speaker in enumerate(dict.fromkeys(others))
    }
    return _normalize_weights(weights | {None: _NEWCOMER_WEIGHT})


def compute_addressee_probabilities(
    messages: Sequence[Message], speaker: str, ranker: RankerWeights | None
) -> dict[int, float]:
    """Return the distribution of the index in `messages` that `speaker` replies to.

    Without a `ranker`, the latest messages are ranked by recency.
    """
    if ranker:
        return _apply_ranker(ThreadState(messages).compute_addressee_features(speaker), ranker)
    indices = range(len(messages))[::-1][:_RULE_ADDRESSEE_COUNT]
    return _normalize_weights({index: _ADDRESSEE_DECAY**rank for rank, index in enumerate(indices)})


def select_candidate[Key](weights: Mapping[Key, float], rng: random.Random | None) -> Key:
    """Return the argmax of `weights`, or a key sampled in proportion to them if `rng` is given."""
    if rng is None:
        return max(weights, key=weights.__getitem__)
    return rng.choices(list(weights), list(weights.values()))[0]


def _apply_ranker[Key](
    features: Mapping[Key, list[float]], ranker: RankerWeights
) -> dict[Key, float]:
    # float64 on the CPU, so that the caller's default device and autocast have no effect.
    tensors = (
        torch.tensor(values, dtype=torch.float64, device="cpu")
        for values in (list(features.values()), ranker["hidden"], ranker["output"])
    )
    return dict(zip(features, compute_ranker_scores(*tensors).softmax(0).tolist(), strict=True))


def _normalize_weights[Key](weights: Mapping[Key, float]) -> dict[Key, float]:
    total = sum(weights.values())
    return {candidate: weight / total for candidate, weight in weights.items()}
