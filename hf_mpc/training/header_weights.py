"""Fit how far planning trusts a model's own headers beside the turn-taking classifier."""

import math
from collections.abc import Sequence
from itertools import islice
from typing import Any

from datasets import Dataset

from hf_mpc.generation.planning import (
    FieldScores,
    create_turn,
    score_addressees,
    score_speakers,
    set_speaker_context,
)

_MIN_REPLY_COUNT, _MAX_REPLY_COUNT = 100, 500
_WEIGHTS = [step / 10 for step in range(11)]


def fit_header_weights(
    model: Any, tokenizer: Any, threads: Dataset, max_count: int
) -> dict[str, float]:
    """Return the `header_weights` under which the true headers of `threads` are most probable.

    A briefly trained model predicts headers worse than the classifier, so no fixed weight suits
    every run. With too few replies the result is empty, and the classifier decides.

    Args:
        threads: The validation split, from `add_thread_context`. Whole threads are scored, as
            their replies share a history.
        max_count: The maximum number of replies to score.
    """
    pairs = (
        (messages[:index], messages[index])
        for messages in threads["messages"]
        for index in range(1, len(messages))
    )
    cases = list(islice(pairs, min(max_count, _MAX_REPLY_COUNT)))
    if len(cases) < _MIN_REPLY_COUNT:
        return {}
    spec, pseudonyms = model.spec, model.config.pseudonyms
    turns = [
        # The validation split may have acts that the training split lacks.
        create_turn(
            [m | {"act": m["act"] if m["act"] in spec.acts else None} for m in history], spec, {}
        )
        for history, _ in cases
    ]
    with model.open_backend(tokenizer) as backend:
        speaker_scores = score_speakers(backend, turns, pseudonyms, use_model=True)
        for turn, (_, reply) in zip(turns, cases, strict=True):
            turn.speaker, turn.role = reply["speaker"], reply.get("role")
        set_speaker_context(backend, turns, pseudonyms)
        addressee_scores = score_addressees(backend, turns, use_model=True)
    return {
        "speaker": select_weight(speaker_scores, [reply["speaker"] for _, reply in cases]),
        "addressee": select_weight(addressee_scores, [reply["reply_to"] for _, reply in cases]),
    }


def select_weight(all_scores: Sequence[FieldScores], true_values: Sequence[Any]) -> float:
    """Return the weight that maximizes the likelihood of those `true_values` that were scored."""
    scored = [
        (s, value) for s, value in zip(all_scores, true_values, strict=True) if value in s.model
    ]

    def compute_log_likelihood(weight: float) -> float:
        total = 0.0
        for scores, value in scored:
            combined = scores.interpolate(weight)
            total += math.log(combined[value] / sum(combined.values()) + 1e-12)
        return total

    return max(_WEIGHTS, key=compute_log_likelihood)
