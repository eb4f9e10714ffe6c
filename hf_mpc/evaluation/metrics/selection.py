"""Response selection: the negatives of each case, and the credit for ranking the true reply."""

from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np

from hf_mpc.evaluation.cases import Case, Cases
from hf_mpc.evaluation.metrics.words import split_words
from hf_mpc.evaluation.tfidf import TfidfIndex

HARD_NEGATIVE_COUNT = 4
_MAX_SAME_THREAD_NEGATIVES = 2
Negatives = dict[str, list[tuple[str, ...]]]  # by metric, the negatives of each case


def get_negatives(cases: Cases, skip: Collection[str]) -> Negatives:
    """Return the negatives of the selection metrics that `cases` support and `skip` allows."""
    if "ranking" in skip or not cases.has_distractors:
        return {}
    negatives = {"pick_accuracy": [case.distractors for case in cases.items]}
    if "hard_ranking" not in skip and (hard_negatives := _find_hard_negatives(cases)):
        negatives["hard_pick_accuracy"] = hard_negatives
    return negatives


def compute_selection_credit(scores: Sequence[float] | np.ndarray) -> float:
    """Return the probability that `scores[0]` is selected as the maximum, ties broken at random."""
    is_maximum = np.asarray(scores) == np.max(scores)
    return float(is_maximum[0] / max(is_maximum.sum(), 1))


@lru_cache(maxsize=1)
def _find_hard_negatives(cases: Cases) -> list[tuple[str, ...]] | None:
    """Return `HARD_NEGATIVE_COUNT` texts for each case, or None if some case has too few."""
    pool = cases.distractor_pool
    queries = [f"{case.thread[0]['text']} {case.addressee['text']}" for case in cases.items]
    similarities = TfidfIndex(pool).iterate_similarities(queries)
    negatives = [
        _select_hard_negatives(case, pool, np.argsort(-row, kind="stable"))
        for case, row in zip(cases.items, similarities, strict=True)
    ]
    return negatives if all(len(texts) == HARD_NEGATIVE_COUNT for texts in negatives) else None


def _select_hard_negatives(case: Case, pool: list[str], ranking: np.ndarray) -> tuple[str, ...]:
    """Take the next messages of the thread, then the `pool` texts in the order of `ranking`.

    Earlier messages of the thread are in the prompt, so they would test copying. Other replies to
    the same message are as correct as the true one. Neither is a negative.
    """
    used = {split_words(message["text"]) for message in case.thread[: case.index + 1]}
    negatives: list[str] = []

    def add_negative(text: str) -> None:
        if (words := split_words(text)) not in used:
            used.add(words)
            negatives.append(text)

    later_messages = case.thread[case.index + 1 :]
    for message in later_messages:
        if len(negatives) == _MAX_SAME_THREAD_NEGATIVES:
            break
        if message["reply_to"] != case.addressee_index:
            add_negative(message["text"])
    later_texts = {message["text"] for message in later_messages}
    for pool_index in ranking:
        if len(negatives) == HARD_NEGATIVE_COUNT:
            break
        if pool[pool_index] not in later_texts:
            add_negative(pool[pool_index])
    return tuple(negatives)
