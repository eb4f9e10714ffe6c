"""The statistics of a rating study: the sign test and inter-rater agreement."""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from math import comb
from statistics import fmean
from typing import Any


def compute_sign_test(wins: int, losses: int) -> float:
    """Return the exact two-sided p-value of `wins` against `losses` for equally good systems."""
    tail_count = sum(comb(wins + losses, k) for k in range(min(wins, losses) + 1))
    return min(1.0, 2 * tail_count / 2 ** (wins + losses))


def compute_krippendorff_alpha(units: Sequence[Sequence[Any]], *, ordinal: bool) -> float | None:
    """Return Krippendorff's alpha, or None if the answers never vary.

    Args:
        units: For each question, the raters' answers.
        ordinal: Use the ordinal distance instead of the nominal one.
    """
    units = [unit for unit in units if len(unit) > 1]
    counts = Counter(answer for unit in units for answer in unit)

    def compute_distance(a: Any, b: Any) -> float:
        if not ordinal:
            return a != b
        between = sum(count for answer, count in counts.items() if min(a, b) <= answer <= max(a, b))
        return (between - (counts[a] + counts[b]) / 2) ** 2

    expected = sum(
        counts[a] * counts[b] * compute_distance(a, b) for a, b in combinations(counts, 2)
    )
    observed = sum(
        compute_distance(a, b) / (len(unit) - 1) for unit in units for a, b in combinations(unit, 2)
    )
    return 1 - (counts.total() - 1) * observed / expected if expected else None


def compute_agreement(units: Sequence[Sequence[Any]], *, ordinal: bool) -> dict[str, float | None]:
    """Return `observed`, the fraction of rater pairs with equal answers, and `alpha`.

    The arguments are those of `compute_krippendorff_alpha`.
    """
    matches = [a == b for unit in units for a, b in combinations(unit, 2)]
    alpha = compute_krippendorff_alpha(units, ordinal=ordinal)
    return {"observed": fmean(matches) if matches else None, "alpha": alpha}
