"""Compute a metric from sums of its per-case statistics, for many resamples at once."""

from collections.abc import Callable

import numpy as np

# Takes the sums of each resample, of shape (resamples, statistics), and those of the original
# sample, of shape (statistics,). Returns the metric, of shape (resamples,).
Formula = Callable[[np.ndarray, np.ndarray], np.ndarray]


def compute_ratio(sums: np.ndarray, _: np.ndarray) -> np.ndarray:
    """The statistics are a numerator and a denominator."""
    return sums[:, 0] / sums[:, 1]


def compute_perplexity(sums: np.ndarray, sample_sums: np.ndarray) -> np.ndarray:
    """The statistics are a loss in nats and a token count."""
    return np.exp(np.minimum(compute_ratio(sums, sample_sums), 200))


def compute_bleu(sums: np.ndarray, _: np.ndarray) -> np.ndarray:
    """sacreBLEU's corpus score with its default smoothing.

    The statistics are both lengths, then the matching and the total n-grams of each order.
    """
    length, reference_length, matches, totals = sums[:, 0], sums[:, 1], sums[:, 2::2], sums[:, 3::2]
    smoothed = np.where(matches > 0, matches, 0.5 ** np.cumsum(matches == 0, axis=1))
    log_bleu = np.log(smoothed / totals).mean(1) + np.minimum(1 - reference_length / length, 0)
    return np.where(matches.any(1) & totals.all(1), 100 * np.exp(log_bleu), 0)


def compute_distinct(sums: np.ndarray, sample_sums: np.ndarray) -> np.ndarray:
    """The statistics are those of `count_distinct_ngrams`, for one order or more.

    A thread that is resampled twice adds no new n-gram, so recounting in each resample would be
    biased low. Instead each resampled thread adds the n-grams that only it contains, which is
    its jackknife influence.
    """
    distinct_counts = sample_sums[0::3] + sums[:, 1::3] - sample_sums[1::3]
    return (distinct_counts / np.maximum(sums[:, 2::3], 1)).mean(1)


def compute_macro_f1(sums: np.ndarray, sample_sums: np.ndarray) -> np.ndarray:
    """The statistics are the correct, the true and the predicted count of each class.

    A class that a resample lacks keeps its F1, as omitting rare classes would raise the mean.
    """
    correct, true, predicted = np.split(np.vstack([sample_sums, sums]), 3, axis=1)
    scores = 2 * correct / np.maximum(true + predicted, 1)
    return np.where(true[1:] > 0, scores[1:], scores[0]).mean(1)


def compute_auroc(sums: np.ndarray, _: np.ndarray) -> np.ndarray:
    """The statistics are histograms of the positives and of the negatives, by rising score."""
    positives, negatives = np.split(sums, 2, axis=1)
    pair_count = (positives * (negatives.cumsum(1) - negatives / 2)).sum(1)
    return pair_count / (positives.sum(1) * negatives.sum(1))


def compute_calibration_error(sums: np.ndarray, _: np.ndarray) -> np.ndarray:
    """The statistics are each bin's sum of outcome minus probability, then each bin's count."""
    residuals, counts = np.split(sums, 2, axis=1)
    return np.abs(residuals).sum(1) / counts.sum(1)
