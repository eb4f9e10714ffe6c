"""Summarize a rating study: a conclusion, the discourse paper's Table 3, and agreement."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from hf_mpc.errors import MpcError
from hf_mpc.rating.conclusion import build_conclusion
from hf_mpc.rating.statistics import compute_agreement, compute_sign_test
from hf_mpc.rating.study import SCALES, Rating, Study
from hf_mpc.utils.markdown import render_template


def summarize_ratings(folder: str | Path) -> dict[str, Any]:
    """Return the results of the study in the directory `folder`, as far as it has been rated.

    Every item counts once, however many raters it has: its winner is the system that more raters
    preferred, and its scores are the raters' means.

    Returns:
        `conclusion`, a list of sentences; the counts `items`, `rated_items`, `shared_items`,
        `raters` and `equal`; each system's wins and mean scores in `models`; `sign_test_p` for the
        wins and `scale_tests` for the scores; and `agreement`.
    """
    study = Study(folder)
    records, names = study.read_records(), study.design.models
    ratings_by_item: dict[int, list[Rating]] = {}
    for record in records:
        for index, rating in record.ratings.items():
            ratings_by_item.setdefault(index, []).append(rating)
    if not (items := list(ratings_by_item.values())):
        raise MpcError(
            f"{folder} has no ratings yet; collect some with `hf-mpc rate --out {folder}`"
        )
    wins = Counter(map(_find_winner, items))
    preferences = [[rating.better for rating in item] for item in items]
    agreement = {"preference": compute_agreement(preferences, ordinal=False)}
    models: dict[str, dict[str, float]] = {n: {"better": wins[i]} for i, n in enumerate(names)}
    scale_tests = {}
    for scale in SCALES:
        scores = [[[getattr(r, scale)[side] for r in item] for item in items] for side in (0, 1)]
        agreement[scale] = compute_agreement(scores[0] + scores[1], ordinal=True)
        item_means = [list(map(fmean, system_scores)) for system_scores in scores]
        for name, means in zip(names, item_means, strict=True):
            models[name][scale] = fmean(means)
        scale_tests[scale] = _test_scores(names, *item_means)
    summary = {
        "items": len(study.items),
        "rated_items": len(items),
        "shared_items": sum(len(item) > 1 for item in items),
        "raters": {record.rater: len(record.ratings) for record in records},
        "models": models,
        "equal": wins[None],
        "sign_test_p": compute_sign_test(wins[0], wins[1]),
        "scale_tests": scale_tests,
        "agreement": agreement,
    }
    return {"conclusion": build_conclusion(summary), **summary}


def format_summary(summary: dict[str, Any]) -> str:
    """Return `summary`, the result of `summarize_ratings`, as Markdown."""
    return render_template(Path(__file__).with_name("summary.md.jinja"), **summary).rstrip()


def _find_winner(ratings: Sequence[Rating]) -> int | None:
    votes = Counter(rating.better for rating in ratings)
    return None if votes[0] == votes[1] else int(votes[1] > votes[0])


def _test_scores(names: Sequence[str], first: list[float], second: list[float]) -> dict[str, Any]:
    """Return the system that scores higher on more items, if any, and the sign test's p-value."""
    wins = Counter(int(b > a) for a, b in zip(first, second, strict=True) if a != b)
    leader = None if wins[0] == wins[1] else names[wins[1] > wins[0]]
    return {"leader": leader, "p": compute_sign_test(wins[0], wins[1])}
