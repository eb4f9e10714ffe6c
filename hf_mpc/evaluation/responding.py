"""How well a model's `respond_probability` predicts that a responder writes next."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hf_mpc.annotators.responding.fitting import (
    compute_precision_curve,
    has_response,
    iterate_response_cases,
)
from hf_mpc.annotators.responding.predictor import ResponsePredictor
from hf_mpc.evaluation.measured import Measured
from hf_mpc.schema import Message, Source

_AUROC_BIN_COUNT, _CALIBRATION_BIN_COUNT = 100, 10


def add_response_results(
    result: Measured,
    predictor: ResponsePredictor,
    threads: dict[str, Sequence[Message]],
    retrieve: Callable[[Sequence[Message], int], list[Source]] | None = None,
) -> None:
    """Add `respond_auroc`, `respond_calibration_error` and the precision curve to `result`.

    Every message of a non-responder counts, whichever of a thread's replies were sampled. A
    thread's statistics go on its first case. Nothing is added unless both outcomes occur.

    Args:
        threads: The messages of each thread id in `result.threads`.
        retrieve: Returns the sources of a thread's reply at an index, if the model has an index.
    """
    first_cases = {thread_id: i for i, thread_id in reversed(list(enumerate(result.threads)))}
    rows: list[Any] = [
        (
            case_index,
            predictor.predict(thread[:length], retrieve(thread, length) if retrieve else None),
            has_response((thread, length), predictor.role),
        )
        for thread_id, case_index in first_cases.items()
        for thread, length in iterate_response_cases([threads[thread_id]], predictor.role)
    ]
    if len({label for *_, label in rows}) < 2:
        return
    indices, probabilities, labels = map(np.array, zip(*rows, strict=True))

    def sum_by_bin(bin_count: int, *values: np.ndarray) -> list[list[float]]:
        bins = np.minimum(probabilities * bin_count, bin_count - 1).astype(int)
        sums = np.zeros((len(result.threads), len(values), bin_count), np.result_type(*values, int))
        np.add.at(sums, (indices, slice(None), bins), np.column_stack(values))
        return sums.reshape(len(sums), -1).tolist()

    result.values["respond_auroc"] = sum_by_bin(_AUROC_BIN_COUNT, labels, ~labels)
    result.values["respond_calibration_error"] = sum_by_bin(
        _CALIBRATION_BIN_COUNT, labels - probabilities, np.ones(len(labels))
    )
    result.about["responding"] = {
        "role": predictor.role,
        "messages": len(labels),
        "curve": compute_precision_curve(probabilities, labels),
    }
