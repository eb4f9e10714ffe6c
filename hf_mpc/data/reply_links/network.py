"""The two networks that rank candidate parents, and their weights.

`encode_messages` and `score_candidates` use only operations that NumPy and PyTorch share, so the
training script differentiates the same code that runs here without PyTorch.
"""

import json
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hf_mpc.data.reply_links.features import MessageWindow
from hf_mpc.utils.resources import read_resource

MODEL_FORMAT_VERSION = 1
WEIGHT_SCALE = 1000  # the file stores each weight times this factor, as an integer
_MIN_PROBABILITY = 1e-6

type Array = Any  # a NumPy array or a PyTorch tensor
type Weights = Mapping[str, Array]


class LinkModel(NamedTuple):
    """The cue list, and the weights of the first (ranking) and second (reranking) stage."""

    cues: list[str]
    ranker: Weights
    reranker: Weights


def parse_link_model(text: str) -> LinkModel:
    """Return the model in `text`, the JSON that the training script writes."""
    saved = json.loads(text)
    ranker, reranker = (
        {name: np.array(values, np.float32) / WEIGHT_SCALE for name, values in saved[stage].items()}
        for stage in ("ranker", "reranker")
    )
    return LinkModel(saved["cues"], ranker, reranker)


@cache
def load_link_model() -> LinkModel:
    """Return the model that ships with the package."""
    return parse_link_model(read_resource("data/reply_links/model.json"))


def encode_messages(weights: Weights, message_features: Array) -> Array:
    """Return an embedding for each row of `message_features`."""
    return (message_features @ weights["message"] + weights["message_bias"]).clip(min=0)


def score_candidates(
    weights: Weights, pair_features: Array, embeddings: Array, is_valid: Array
) -> Array:
    """Return (queries, C) scores. Those of padding candidates are meaningless.

    Args:
        weights: The weights of one stage.
        pair_features: (queries, C, features).
        embeddings: (queries, C, size) candidate embeddings, of which the first is the query's.
        is_valid: (queries, C), false for padding.
    """
    hidden = _project(pair_features, weights["pair"]) + _project(embeddings, weights["candidate"])
    hidden += (embeddings[:, 0] @ weights["query"] + weights["pair_bias"])[:, None]
    hidden = hidden.clip(min=0) * is_valid[:, :, None]
    context = hidden.mean(axis=1) @ weights["context"] + weights["hidden_bias"]
    return (_project(hidden, weights["hidden"]) + context[:, None]).clip(min=0) @ weights["output"]


def _project(inputs: Array, matrix: Array) -> Array:
    """Return `inputs @ matrix` as one 2-D product, which NumPy computes faster than a 3-D one."""
    return (inputs.reshape(-1, inputs.shape[-1]) @ matrix).reshape(*inputs.shape[:-1], -1)


def compute_link_probabilities(
    weights: Weights,
    window: MessageWindow,
    candidates: np.ndarray,
    pair_features: np.ndarray,
    *,
    one_thread: bool = False,
) -> np.ndarray:
    """Return each message's distribution (M, C) over its `candidates` in `window`.

    With `one_thread`, only a message without an earlier candidate can start a conversation.
    """
    is_valid = candidates > 0
    embeddings = encode_messages(weights, window.message_features)[candidates]
    scores = score_candidates(weights, pair_features, embeddings, is_valid)
    is_valid[:, 0] = ~is_valid[:, 1:].any(axis=1) if one_thread else True
    scores[~is_valid] = -np.inf
    exponentials = np.exp(scores - scores.max(axis=1, keepdims=True))
    exponentials[exponentials < _MIN_PROBABILITY] = 0
    return exponentials / exponentials.sum(axis=1, keepdims=True)
