"""Bootstrap over threads, and over seeds where a system has several."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtrit

from hf_mpc.evaluation.measured import Measured
from hf_mpc.evaluation.metrics import METRICS, Score

RESAMPLE_COUNT = 2000
_BATCH_SIZE = 250


@dataclass
class Estimate:
    """One metric of one system.

    Attributes:
        seed_values: The metric of each seed on the original sample.
        resampled_means: Their mean in each resample of the threads.
    """

    seed_values: np.ndarray
    resampled_means: np.ndarray

    def __neg__(self) -> "Estimate":
        return Estimate(-self.seed_values, -self.resampled_means)


def resample_metrics(runs: Sequence[Measured]) -> dict[str, Estimate]:
    """Return an estimate of each finite metric that all `runs`, the seeds of one system, have.

    Every call on the same cases resamples the same threads, which is what pairs two systems.
    """
    thread_ids, thread_indices = np.unique(runs[0].threads, return_inverse=True)
    thread_count, statistics = len(thread_ids), [_collect_statistics(run) for run in runs]
    thread_sums = {}  # by metric, of shape (seeds, threads, statistics)
    for metric in METRICS:
        if all(metric in by_metric for by_metric in statistics):
            by_case = np.stack([by_metric[metric] for by_metric in statistics], axis=1)
            sums = np.zeros((thread_count, *by_case.shape[1:]))
            np.add.at(sums, thread_indices, by_case)
            thread_sums[metric] = sums.swapaxes(0, 1)

    def compute_values(metric: str, weights: np.ndarray) -> np.ndarray:
        formula = METRICS[metric].formula
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.stack([formula(weights @ sums, sums.sum(0)) for sums in thread_sums[metric]])

    rng, row_offsets = np.random.RandomState(0), thread_count * np.arange(_BATCH_SIZE)[:, None]
    batches: dict[str, list[np.ndarray]] = {metric: [] for metric in thread_sums}
    for _ in range(RESAMPLE_COUNT // _BATCH_SIZE):
        sampled = rng.randint(thread_count, size=(_BATCH_SIZE, thread_count)) + row_offsets
        counts = np.bincount(sampled.ravel(), minlength=sampled.size)
        weights = counts.reshape(-1, thread_count).astype(float)
        for metric, means in batches.items():
            means.append(compute_values(metric, weights).mean(0))
    estimates = {
        metric: Estimate(compute_values(metric, np.ones((1, thread_count)))[:, 0], np.hstack(means))
        for metric, means in batches.items()
    }
    return {metric: e for metric, e in estimates.items() if np.isfinite(e.seed_values).all()}


def compute_interval(
    terms: Sequence[Estimate], thread_count: int, bounds: tuple[float, float] = (-np.inf, np.inf)
) -> Score:
    """Return the sum of `terms` with its 95% percentile interval, clipped to `bounds`.

    A bootstrap of few units is too narrow: three seeds would cover about 75%. So each source's
    variance is made unbiased, and the interval is widened by Student's t at the Welch-Satterthwaite
    degrees of freedom. With many threads and one seed the correction is negligible.
    """
    value = float(sum(term.seed_values.mean() for term in terms))
    if thread_count < 2:
        return {"value": value, "low": None, "high": None}
    rng = np.random.RandomState(1)
    sources = [(np.sum([term.resampled_means for term in terms], axis=0) - value, thread_count)]
    for seed_values in (term.seed_values for term in terms if len(term.seed_values) > 1):
        means = rng.choice(seed_values, (RESAMPLE_COUNT, len(seed_values))).mean(1)
        sources.append((means - seed_values.mean(), len(seed_values)))
    deviations = np.array([deviation * np.sqrt(n / (n - 1)) for deviation, n in sources])
    deviations = deviations[:, np.isfinite(deviations).all(0)]  # a resample may have no label
    variances, scale = deviations.var(1), 1.0
    if variances.sum() > 0:
        fractions = variances / variances.sum()
        degrees_of_freedom = 1 / (fractions**2 / [n - 1 for _, n in sources]).sum()
        scale = stdtrit(degrees_of_freedom, 0.975) / ndtri(0.975)
    low, high = np.clip(value + scale * np.quantile(deviations.sum(0), [0.025, 0.975]), *bounds)
    return {"value": value, "low": min(float(low), value), "high": max(float(high), value)}


def resample_mean(values: Sequence[float | None], thread_ids: Sequence[str]) -> Score | None:
    """Return the mean of `values`, which lie in [0, 1], with its interval; None if all are None."""
    metric = "pick_accuracy"  # any metric whose formula is the plain mean
    run = Measured("", [], list(thread_ids), [], {metric: list(values)})
    estimate = resample_metrics([run]).get(metric)
    return compute_rate_interval(estimate, len(set(thread_ids))) if estimate else None


def compute_rate_interval(estimate: Estimate, thread_count: int) -> Score:
    """Return `compute_interval` of a rate. A rate of 0 or 1 gets the exact binomial bound."""
    score = compute_interval([estimate], thread_count, (0, 1))
    if thread_count > 1 and score["value"] in (0, 1):  # every resample would agree
        bound = 0.025 ** (1 / thread_count)
        score |= {"low": bound} if score["value"] else {"high": 1 - bound}
    return score


def _collect_statistics(run: Measured) -> dict[str, np.ndarray]:
    """Return an array of shape (cases, statistics) by metric; a number becomes a sum and count."""
    statistics = {}
    for metric, values in run.values.items():
        table = np.array(values, dtype=float)
        if table.ndim == 1:
            table = np.stack([np.nan_to_num(table), ~np.isnan(table)], axis=1)
        statistics[metric] = table
    if run.acts is not None and (acts := sorted({act for act in run.true_acts if act})):
        true, predicted = (np.array(a, object)[:, None] == acts for a in (run.true_acts, run.acts))
        correct, is_labelled = true & predicted, true.any(1, keepdims=True)
        statistics["act_accuracy"] = np.hstack([correct.any(1, keepdims=True), is_labelled]) * 1.0
        statistics["act_f1"] = np.hstack([correct, true, predicted & is_labelled]) * 1.0
    return statistics
