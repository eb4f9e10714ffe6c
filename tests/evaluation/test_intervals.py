"""Intervals cover the true value about 95 times in 100, on synthetic data."""

import numpy as np
import pytest

from hf_mpc.errors import MpcError
from hf_mpc.evaluation import bootstrap
from hf_mpc.evaluation.intervals import compare, summarise
from hf_mpc.evaluation.measured import Measured
from hf_mpc.evaluation.metrics.diversity import count_distinct_ngrams

THREAD_COUNT, REPLIES_PER_THREAD, TRIAL_COUNT = 40, 4, 200
THREAD_IDS = [str(i // REPLIES_PER_THREAD) for i in range(THREAD_COUNT * REPLIES_PER_THREAD)]


@pytest.fixture(autouse=True)
def reduce_resample_count(monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLE_COUNT", 500)


def make_run(values, metric="length", **about):
    ids = [str(i) for i in range(len(values))]
    threads = THREAD_IDS[: len(ids)]
    return Measured("m", ids, threads, [None] * len(ids), {metric: list(values)}, about=about)


def sample_clustered_values(rng):
    return (
        20
        + np.repeat(rng.normal(0, 2, THREAD_COUNT), REPLIES_PER_THREAD)
        + rng.normal(0, 0.5, THREAD_COUNT * REPLIES_PER_THREAD)
    )


def compute_coverage(scores, truth):
    return np.mean([score["low"] <= truth <= score["high"] for score in scores])


def test_threads_are_the_resampling_unit():
    rng = np.random.default_rng(0)
    scores = [
        summarise(make_run(sample_clustered_values(rng)))["length"] for _ in range(TRIAL_COUNT)
    ]
    assert 0.91 <= compute_coverage(scores, 20) <= 0.99  # resampling replies would give 0.68


def test_pairing_detects_a_difference_between_overlapping_intervals():
    rng, scores = np.random.default_rng(1), []
    for _ in range(TRIAL_COUNT):
        shared = sample_clustered_values(rng)
        a, b = make_run(shared + rng.normal(0.2, 0.3, len(shared))), make_run(shared)
        scores.append(compare(a, b)["length"])
    assert 0.91 <= compute_coverage(scores, 0.2) <= 0.99
    assert all(score["low"] > 0 for score in scores)
    assert summarise(a)["length"]["low"] < summarise(b)["length"]["high"]


def test_three_seeds_are_resampled_too():
    rng, scores, differences = np.random.default_rng(2), [], []
    for _ in range(TRIAL_COUNT):
        shared = sample_clustered_values(rng)
        a, b = ([make_run(shared + rng.normal(0, 2)) for _ in range(3)] for _ in "ab")
        scores.append(summarise(a)["length"])
        differences.append(compare(a, b)["length"])
    assert 0.88 <= compute_coverage(scores, 20) <= 0.99
    assert 0.91 <= compute_coverage(differences, 0) <= 0.995


def test_distinct_covers_its_mean_at_the_same_size():
    rng, scores = np.random.default_rng(3), []
    for _ in range(TRIAL_COUNT):
        replies = [" ".join(map(str, rng.zipf(1.3, rng.integers(2, 12)))) for _ in THREAD_IDS]
        counts = count_distinct_ngrams(replies, THREAD_IDS, 1)
        scores.append(summarise(make_run(counts, "distinct1"))["distinct1"])
    assert 0.91 <= compute_coverage(scores, np.mean([score["value"] for score in scores])) <= 0.995


def test_rare_acts_do_not_shift_macro_f1():
    true = [*"ab" * 20, *"cdefghij"]
    ids = [str(i) for i in range(len(true))]
    score = summarise(Measured("m", ids, ids, true, acts=[*"ab" * 24]))["act_f1"]
    assert score["value"] == pytest.approx(2 / 11)
    assert 0.16 < score["low"] < score["value"] < score["high"] < 0.2


def test_small_samples_get_no_degenerate_interval():
    assert summarise(make_run([1, 2]))["length"] == {"value": 1.5, "low": None, "high": None}
    zero_rate = summarise(make_run([0] * 40, "echo_rate"))["echo_rate"]
    assert (zero_rate["low"], zero_rate["high"]) == pytest.approx(
        (0, 0.3085), abs=1e-4
    )  # 10 threads


def test_comparison_needs_equal_cases_and_tokenizers():
    with pytest.raises(MpcError, match="different cases"):
        compare(make_run([1] * 8), make_run([1] * 12))
    a, b = (make_run([[2.0, 1]] * 8, "perplexity", tokenizer=name) for name in "ab")
    assert compare(a, b) == {}
    assert compare(a, a) == {"perplexity": {"value": 0, "low": 0, "high": 0}}


def test_saved_values_give_the_same_scores(tmp_path):
    measured = make_run([None, *sample_clustered_values(np.random.default_rng(0))[1:].tolist()])
    measured.save(tmp_path / "new" / "m.json")
    assert summarise(Measured.load(tmp_path / "new" / "m.json")) == summarise(measured)
