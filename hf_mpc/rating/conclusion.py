"""State the result of a rating study in sentences."""

from collections.abc import Iterator
from typing import Any

from hf_mpc.rating.study import SCALES

_SIGNIFICANCE_LEVEL = 0.05
_MIN_DECIDED_ITEMS = 6  # with fewer, the two-sided sign test cannot reach that level
_MIN_SHARED_ITEMS = 20  # with fewer, alpha is too noisy to interpret
_RELIABLE_ALPHA, _TENTATIVE_ALPHA = 0.8, 0.667  # Krippendorff's conventional thresholds


def build_conclusion(summary: dict[str, Any]) -> list[str]:
    """Return the sentences that follow from `summary`, the figures of `summarize_ratings`."""
    sentences = [_describe_preference(summary), *_describe_scales(summary)]
    sentences.append(_describe_agreement(summary))
    if unrated_count := summary["items"] - summary["rated_items"]:
        sentences.append(
            f"The result can still change: {unrated_count} of the {summary['items']} items "
            f"{'has' if unrated_count == 1 else 'have'} no rating."
        )
    return sentences


def _rank_systems(summary: dict[str, Any], key: str) -> list[tuple[str, float]]:
    values = ((name, row[key]) for name, row in summary["models"].items())
    return sorted(values, key=lambda pair: -pair[1])


def _describe_preference(summary: dict[str, Any]) -> str:
    from scipy.stats import binomtest  # slow to import

    (leader, wins), (other, losses) = _rank_systems(summary, "better")
    counts = f"{leader} won {wins}, {other} won {losses} and {summary['equal']} tied"
    if wins + losses < _MIN_DECIDED_ITEMS:
        return f"Too few items have a winner to say which system is better: {counts}."
    low, high = binomtest(int(wins), int(wins + losses)).proportion_ci(1 - _SIGNIFICANCE_LEVEL)
    share = (
        f"{wins / (wins + losses):.0%} of the items that have a winner "
        f"(95% interval: {low:.0%} to {high:.0%})"
    )
    if summary["sign_test_p"] < _SIGNIFICANCE_LEVEL:
        return f"Raters prefer {leader} to {other}: it won {share}."
    return f"Neither system is clearly preferred: {leader} won {share}, which could be chance."


def _describe_scales(summary: dict[str, Any]) -> Iterator[str]:
    unclear_scales = []
    for scale in SCALES:
        (leader, high), (_, low) = _rank_systems(summary, scale)
        test = summary["scale_tests"][scale]
        if test["p"] < _SIGNIFICANCE_LEVEL and test["leader"] == leader:
            yield f"{leader} scores higher on {scale}, {high:.2f} against {low:.2f} out of 2."
        else:
            unclear_scales.append(scale)
    if unclear_scales:
        yield f"The scores for {' and '.join(unclear_scales)} show no clear difference."


def _describe_agreement(summary: dict[str, Any]) -> str:
    shared_count, alpha = summary["shared_items"], summary["agreement"]["preference"]["alpha"]
    if not shared_count:
        return "No item has two raters, so it is unknown whether another rater would agree."
    if shared_count < _MIN_SHARED_ITEMS:
        return f"Too few items have two raters ({shared_count}) to judge their agreement."
    if alpha is None:
        return "Raters always gave the same preference."
    if alpha >= _RELIABLE_ALPHA:
        return f"Raters agree well on which reply is better (alpha {alpha:.2f})."
    if alpha >= _TENTATIVE_ALPHA:
        return f"Raters agree moderately on which reply is better (alpha {alpha:.2f})."
    return (
        f"Agreement beyond chance on which reply is better is low (alpha {alpha:.2f}), so rely on "
        "the totals and not on single items."
    )
