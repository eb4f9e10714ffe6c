"""The probability that a thread needs a response, and the threshold for abstaining."""

import base64
import math
import zlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from hf_mpc.annotators.questions.classifier import is_question_by_rules
from hf_mpc.annotators.responding.features import compute_response_features, hash_response_text
from hf_mpc.errors import MpcError
from hf_mpc.schema import Message, Source

DEFAULT_RESPONSE_PRECISION = 0.8
_MIN_DEFAULT_THRESHOLD = 0.5
_UNFITTED_PROBABILITIES = {True: 0.7, False: 0.3}  # by whether the last message is a question


class ResponsePredictor:
    """Predicts whether a responder writes next. Without a fitted `component`, rules do.

    Attributes:
        role: The responders' role. If None, anyone but the last speaker is a responder.
    """

    def __init__(self, component: Mapping[str, Any] | None = None) -> None:
        self._component = component or {}
        self.role: str | None = self._component.get("role")

    def predict(self, messages: Sequence[Message], sources: list[Source] | None = None) -> float:
        """Return the probability of a response to `messages`.

        Args:
            sources: The retrieved threads, or None without an index. The result falls to 0 as
                their similarity falls below that of nearly all answered validation threads.
        """
        calibration, similarity = self._select_calibration(sources), get_best_similarity(sources)
        if not calibration:
            return _UNFITTED_PROBABILITIES[is_question_by_rules(messages[-1]["text"])] * (
                sources != []
            )
        if self.role and messages[-1].get("role") == self.role:
            return self._component["follow_up_rate"] * (sources != [])
        probability = calibrate_score(calibration, self.compute_score(messages), similarity or 0.0)
        return float(probability) * (sources != [])

    def select_threshold(
        self, precision: float | None = None, sources: list[Source] | None = None
    ) -> float:
        """Return the lowest threshold on `predict` that had `precision` on validation data.

        Args:
            precision: By default 0.8; the threshold is then at least 0.5, and is 0.5 if none has
                that precision.
            sources: As for `predict`.

        Raises:
            MpcError: No threshold had the given `precision`.
        """
        check_precision(precision)
        curve = self._select_calibration(sources).get("curve", [])
        target = precision or DEFAULT_RESPONSE_PRECISION
        thresholds = [threshold for threshold, _, reached in curve if reached >= target]
        if precision is None:
            return max(min(thresholds, default=0.0), _MIN_DEFAULT_THRESHOLD)
        if not curve:
            raise MpcError(
                "this model has no validation curve for precision; omit it, or train the model "
                "again on more threads"
            )
        if not thresholds:
            best = math.floor(100 * max(reached for *_, reached in curve)) / 100
            raise MpcError(f"precision is {precision}; this model reaches at most {best:.2f}")
        return min(thresholds)

    def compute_score(self, messages: Sequence[Message]) -> float:
        """Return the uncalibrated score of a response to `messages`."""
        features = np.array(compute_response_features(messages, self.role))
        buckets, linear = hash_response_text(messages), self._component["linear"]
        outputs = self._text_weights[buckets].sum(0) / math.sqrt(len(buckets) or 1)
        outputs = outputs + expand_missing(features) @ np.array(linear["dense"]) + linear["bias"]
        if not self._component["trees"]:
            return float(outputs[0])
        inputs = [*features.tolist(), *outputs.tolist()]
        return sum(_evaluate_tree(tree, inputs) for tree in self._component["trees"])

    def _select_calibration(self, sources: list[Source] | None) -> Mapping[str, Any]:
        has_similarity = get_best_similarity(sources) is not None
        grounded = self._component.get("grounded_calibration") if has_similarity else None
        return grounded or self._component.get("calibration", {})

    @cached_property
    def _text_weights(self) -> np.ndarray:
        linear = self._component["linear"]
        levels = np.frombuffer(zlib.decompress(base64.b64decode(linear["text"])), np.int8)
        return levels.reshape(-1, len(linear["bias"])) * linear["text_scale"]


def check_precision(precision: Any) -> None:
    """Raise `MpcError` unless `precision` is None or a fraction above 0."""
    if precision is not None and not (isinstance(precision, Real) and 0 < float(precision) <= 1):
        raise MpcError(f"precision is {precision!r}; use a number above 0 and up to 1, such as 0.9")


def get_best_similarity(sources: list[Source] | None) -> float | None:
    """Return the highest `similarity` of `sources`, 0 if there are none, or None if unknown."""
    if not sources:
        return None if sources is None else 0.0
    values = (source.get("similarity") for source in sources)
    return max((float(v) for v in values if isinstance(v, Real) and math.isfinite(v)), default=None)


def calibrate_score(calibration: Mapping[str, Any], score: Any, similarity: Any) -> Any:
    """Return the probability for a `score` and a `similarity`, which may be arrays."""
    score_weight, similarity_weight, bias = calibration["weights"]
    logit = score_weight * score + similarity_weight * similarity + bias
    floor = calibration["similarity_floor"]
    support = np.clip(similarity / floor, 0, 1) if floor > 0 else 1.0
    return support * (1 + np.tanh(logit / 2)) / 2


def expand_missing(features: np.ndarray) -> np.ndarray:
    """Return `features` with 0 for NaN, followed by a flag for each NaN."""
    return np.concatenate([np.nan_to_num(features), np.isnan(features)], axis=-1)


def _evaluate_tree(node: Any, inputs: list[float]) -> float:
    """A node is a leaf's value, or `[feature, threshold, whether NaN goes left, left, right]`."""
    while isinstance(node, list):
        feature, threshold, is_missing_left, left, right = node
        value = inputs[feature]
        node = left if (is_missing_left if math.isnan(value) else value <= threshold) else right
    return node
