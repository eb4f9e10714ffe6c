"""The verdict claims only what the paired intervals show."""

from dataclasses import replace

import numpy as np
import pytest

from hf_mpc.evaluation.cases import Case, load_cases
from hf_mpc.evaluation.measured import Measured
from hf_mpc.evaluation.results import Results
from hf_mpc.evaluation.verdict import write_verdict


@pytest.fixture
def get_verdict(corpus):
    def build(systems, thread_count=40, base_names=None):
        """Each system maps metrics to their means; noise of the same size is added to each."""
        ids, rng = list(map(str, range(thread_count))), np.random.default_rng(0)
        cases = load_cases(corpus)
        cases = replace(cases, items=[Case(name, cases.items[0].thread, 1) for name in ids])

        def make_run(name, means):
            noise = rng.normal(0, 0.03, thread_count)
            values = {metric: list(mean + noise - noise.mean()) for metric, mean in means.items()}
            if "bits_per_byte" in values:
                values["perplexity"] = values["bits_per_byte"]
            return Measured(name, ids, ids, [None] * thread_count, values)

        baselines = {
            "byte_ngram": make_run("", {"bits_per_byte": 2.0}),
            "turn_rule": make_run("", {"speaker_accuracy": 0.6, "addressee_accuracy": 0.7}),
            "fixed_sentence": make_run("", {"rougeL": 12}),
            "human": make_run("", {"memorization_rate": 0.1}),
        }
        runs = {name: [make_run(name, means)] for name, means in systems.items()}
        return write_verdict(Results(cases, runs, baselines, base_names or {}))

    return build


def test_verdict_names_the_best_system_and_the_baselines_it_fails(get_verdict):
    tuned = {"bits_per_byte": 1.2, "speaker_accuracy": 0.5, "addressee_accuracy": 0.7}
    systems = {
        "runs/bart": {"bits_per_byte": 1.5, "speaker_accuracy": 0.7, "memorization_rate": 0.3},
        "runs/tuned": tuned,
        "base:org/tiny": {"bits_per_byte": 1.6},
    }
    verdict = get_verdict(systems, base_names={"runs/tuned": "base:org/tiny"})
    assert verdict[0].startswith("tuned predicts the true replies best: 1.200 bits per byte, 20.0%")
    assert "than bart, the next best (difference -0.300, 95% interval -0.3" in verdict[0]
    assert verdict[1] == "However, bart beats tuned on speaker accuracy."
    assert verdict[2].startswith("Fine-tuning beat prompting the base: tuned needs 25.0% fewer")
    assert verdict[3] == (
        'tuned beats every baseline on bits per byte; it loses to the baseline "turn rule" on '
        "speaker accuracy (0.500 against 0.600); it is not clearly better than the best baseline "
        "on addressee accuracy."
    )
    assert verdict[-1] == "bart copies the training data in 30% of its replies (people: 10%)."


def test_verdict_admits_a_tie_and_a_small_sample(get_verdict):
    systems = {"a": {"bits_per_byte": 1.201}, "b": {"bits_per_byte": 1.2}}
    assert get_verdict(systems)[0].startswith("The sample is too small to say whether b, at 1.200")
    assert "intervals are rough" in get_verdict(systems, thread_count=12)[-1]
    (statement,) = get_verdict(systems | {"c": {"bits_per_byte": 0.1}}, thread_count=3)
    assert "too small to say which system is best" in statement


def test_verdict_compares_text_when_a_system_has_no_likelihoods(get_verdict):
    systems = {
        "model": {"bits_per_byte": 1.2, "rougeL": 8},
        "gpt@http://127.0.0.1/v1": {"rougeL": 9},
    }
    verdict = " ".join(get_verdict(systems))
    assert "By ROUGE-L, which is weak evidence, gpt leads, ahead of model" in verdict
    assert 'gpt loses to the baseline "fixed sentence" on ROUGE-L (9.00 against 12.00)' in verdict
