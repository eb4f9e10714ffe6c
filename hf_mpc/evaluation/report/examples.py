"""Select the best and the worst replies of the leading system."""

from dataclasses import dataclass

from hf_mpc.evaluation.metrics import METRICS
from hf_mpc.evaluation.metrics.words import split_words
from hf_mpc.evaluation.results import Results
from hf_mpc.evaluation.verdict import find_leader

_EXAMPLE_COUNT = 3  # at each end
_MIN_REFERENCE_WORDS = 5  # matching "thanks" says little


@dataclass
class Examples:
    """Indices of cases, ranked by the replies of `system` under `criterion`."""

    system: str
    criterion: str
    best: list[int]
    worst: list[int]


def select_examples(results: Results) -> Examples | None:
    """Return cases of distinct threads, or None if no system generated text."""
    system, metric = find_leader(results), results.text_metric
    run, cases = results.systems[system][0], results.cases.items
    if not run.replies or metric is None:
        return None
    replies, values = run.replies, run.values
    preferences = results.judgement.preferences if results.judgement else []
    judge_credits = [
        [0.5 if c is None else c if p.first == system else 1 - c for c in p.credits]
        for p in preferences
        if system in (p.first, p.second)
    ]

    def get_sort_key(index: int) -> tuple[bool, float, float]:
        is_faulty = values["repeat_rate"][index] or values["echo_rate"][index] or not replies[index]
        return not is_faulty, sum(c[index] for c in judge_credits), values[metric][index]

    word_counts = [len(split_words(case.reply["text"])) for case in cases]
    candidates = [i for i, count in enumerate(word_counts) if count >= _MIN_REFERENCE_WORDS]
    if len(candidates) < 2 * _EXAMPLE_COUNT:
        candidates = list(range(len(cases)))
    ranking, middle = sorted(candidates, key=get_sort_key), len(candidates) // 2

    def take_distinct_threads(indices: list[int]) -> list[int]:
        first_by_thread: dict[str, int] = {}
        for index in indices:
            first_by_thread.setdefault(cases[index].thread_id, index)
        return list(first_by_thread.values())[:_EXAMPLE_COUNT]

    criterion = f"{METRICS[metric].label} against the true reply"
    return Examples(
        system,
        f"the model judge, then by {criterion}" if judge_credits else criterion,
        best=take_distinct_threads(ranking[middle:][::-1]),
        worst=take_distinct_threads(ranking[:middle]),
    )
