"""Scores and paired differences with 95% intervals."""

from collections.abc import Sequence

from hf_mpc.errors import MpcError
from hf_mpc.evaluation.bootstrap import compute_interval, compute_rate_interval, resample_metrics
from hf_mpc.evaluation.measured import Measured
from hf_mpc.evaluation.metrics import METRICS, PER_TOKEN_METRICS, Score

Scores = dict[str, Score]
Runs = Measured | Sequence[Measured]


def summarise(measured: Runs) -> Scores:
    """Return `{metric: {value, low, high}}`.

    Args:
        measured: One run, or several seeds of one system, whose mean is reported.

    With a single thread there is no interval: `low` and `high` are None.
    """
    return ResampledSystem(measured).compute_scores()


def compare(a: Runs, b: Runs) -> Scores:
    """Return `a` minus `b`, paired by thread, for each metric that both have.

    Each side is as for `summarise`. Perplexities are left out if the tokenizers differ.
    """
    return ResampledSystem(a).compute_differences(ResampledSystem(b))


def has_one_tokenizer(runs: Sequence[Measured]) -> bool:
    """Return whether the perplexities of `runs` count the same tokens."""
    return len({run.about.get("tokenizer") for run in runs} - {None}) < 2


class ResampledSystem:
    """The bootstrap of one system's `runs`, computed once for any number of comparisons."""

    def __init__(self, runs: Runs) -> None:
        self._runs = [runs] if isinstance(runs, Measured) else list(runs)
        if not self._runs:
            raise MpcError("there are no runs to summarise")
        _require_same_cases(self._runs)
        self._thread_count = len(set(self._runs[0].threads))
        self._estimates = resample_metrics(self._runs)

    def compute_scores(self) -> Scores:
        """Return each metric's value and interval."""
        return {
            metric: compute_rate_interval(estimate, self._thread_count)
            if METRICS[metric].is_rate
            else compute_interval([estimate], self._thread_count, METRICS[metric].bounds)
            for metric, estimate in self._estimates.items()
        }

    def compute_differences(self, other: "ResampledSystem") -> Scores:
        """Return this system minus `other` for each comparable metric."""
        runs = [*self._runs, *other._runs]
        _require_same_cases(runs)
        incomparable = () if has_one_tokenizer(runs) else PER_TOKEN_METRICS
        return {
            metric: compute_interval([estimate, -other._estimates[metric]], self._thread_count)
            for metric, estimate in self._estimates.items()
            if metric in other._estimates and metric not in incomparable
        }


def _require_same_cases(runs: list[Measured]) -> None:
    for run in runs[1:]:
        if (run.case_ids, run.about.get("cases")) != (runs[0].case_ids, runs[0].about.get("cases")):
            raise MpcError(
                f"{runs[0].name} and {run.name} were measured on different cases; use the same "
                "data, split and limit"
            )
