"""The scores of several systems on the same cases, and the comparisons between them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, product
from pathlib import PurePath
from typing import Any

from hf_mpc.annotators.sampling import CONFIDENCE
from hf_mpc.evaluation.cases import Cases
from hf_mpc.evaluation.intervals import ResampledSystem, Scores, has_one_tokenizer, summarise
from hf_mpc.evaluation.judge import Judgement
from hf_mpc.evaluation.measured import Measured
from hf_mpc.evaluation.metrics import METRICS, PRIMARY_METRICS, Score
from hf_mpc.evaluation.options import BASE_PREFIX, HUMAN
from hf_mpc.evaluation.slices import split_into_slices
from hf_mpc.evaluation.systems.sources import ENDPOINT_PATTERN

MIN_RELIABLE_THREAD_COUNT = 30


@dataclass
class Results:
    """Everything that one evaluation measured.

    Attributes:
        cases: What was evaluated.
        systems: The runs of each system, one per seed. Untuned bases come last.
        baselines: The result of `floors`, which includes "human".
        base_names: For each fine-tuned causal system, the name of its untuned base in `systems`.
        judgement: The model judge's results, if there was one.
        excluded_thread_count: The split's threads that a model trained on.
        run_notes: Notes that belong to no single system.
    """

    cases: Cases
    systems: dict[str, list[Measured]]
    baselines: dict[str, Measured]
    base_names: dict[str, str] = field(default_factory=dict)
    judgement: Judgement | None = None
    excluded_thread_count: int = 0
    run_notes: list[str] = field(default_factory=list)

    @cached_property
    def runs(self) -> dict[str, list[Measured]]:
        """The runs of the systems, then of the baselines."""
        return self.systems | {name: [run] for name, run in self.baselines.items()}

    @cached_property
    def scores(self) -> dict[str, Scores]:
        return {name: system.compute_scores() for name, system in self._resampled.items()}

    @cached_property
    def metrics(self) -> list[str]:
        """The metrics that at least one system has, in the order of `METRICS`."""
        return [m for m in METRICS if any(m in self.scores[name] for name in self.systems)]

    @cached_property
    def primary_metrics(self) -> list[str]:
        return [metric for metric in self.metrics if metric in PRIMARY_METRICS]

    @cached_property
    def text_metric(self) -> str | None:
        """The metric that compares the systems' generated text with the true replies."""
        return next((m for m in ("bertscore", "rougeL") if m in self.metrics), None)

    @property
    def leading_metrics(self) -> list[str]:
        """The primary metrics, or the text metric if the systems have none of them."""
        return self.primary_metrics or list(filter(None, [self.text_metric]))

    @cached_property
    def thread_count(self) -> int:
        return len({case.thread_id for case in self.cases.items})

    @property
    def title(self) -> str:
        cases = self.cases
        total = "" if len(cases) == len(cases.source) else f" of {len(cases.source):,}"
        sample = f"{len(cases):,}{total} replies in {self.thread_count:,} threads"
        return f"{cases.name}, {cases.split} split: {sample}"

    @cached_property
    def labels(self) -> dict[str, str]:
        """A short name for each system, where that is unambiguous, and for each baseline."""
        labels = {name: _shorten_name(name) for name in self.systems}
        labels |= {name: name.replace("_", " ") for name in self.baselines}
        short_names = list(labels.values())
        return {name: name if short_names.count(x) > 1 else x for name, x in labels.items()}

    @cached_property
    def differences(self) -> dict[str, dict[str, Scores]]:
        """Each system minus each later system, and minus each baseline."""
        differences: dict[str, dict[str, Scores]] = {name: {} for name in self.systems}
        for a, b in (*combinations(self.systems, 2), *product(self.systems, self.baselines)):
            if scores := self._resampled[a].compute_differences(self._resampled[b]):
                differences[a][b] = scores
        return differences

    @cached_property
    def slices(self) -> dict[str, dict[str, dict[str, Any]]]:
        """By dimension and slice: the `replies` count, and the `scores` of the leading metrics."""
        metrics = [*self.primary_metrics, *filter(None, [self.text_metric])]
        names = dict.fromkeys([*self.systems, *filter(None, map(self.get_best_baseline, metrics))])

        def summarise_slice(indices: list[int]) -> dict[str, Any]:
            scores = {
                name: summarise([run.select_cases(indices, metrics) for run in self.runs[name]])
                for name in names
            }
            return {"replies": len(indices), "scores": scores}

        return {
            dimension: {name: summarise_slice(indices) for name, indices in slices.items()}
            for dimension, slices in split_into_slices(self.cases.items).items()
        }

    @cached_property
    def notes(self) -> list[str]:
        notes = [*self.run_notes]
        notes += [note for runs in self.runs.values() for run in runs for note in run.notes]
        notes += self.judgement.notes if self.judgement else []
        if not self.has_one_tokenizer:
            notes.append(
                "These models have different tokenizers, so their perplexities cannot be compared; "
                "their bits per byte can."
            )
        if self.cases.split == "train":
            notes.append("These are training replies, which models and baselines have seen.")
        if not any(self.cases.acts):
            notes.append("Act accuracy and F1 are left out: these replies have no acts.")
        elif CONFIDENCE in self.cases.corpus.splits[self.cases.split].column_names:
            notes.append("The true acts are model-labelled, wholly or in part.")
        if any(case.reply.get("link_origin") == "predicted" for case in self.cases.items):
            notes.append("The true addressees are predicted links, wholly or in part.")
        return list(dict.fromkeys(notes))

    @property
    def has_one_tokenizer(self) -> bool:
        return has_one_tokenizer([run for runs in self.systems.values() for run in runs])

    def get_value(self, name: str, metric: str) -> float:
        return self.scores[name][metric]["value"] or 0.0

    def get_difference(self, a: str, b: str, metric: str) -> Score | None:
        """Return `a` minus `b`, one of which is a system, or None if they are not comparable."""
        if difference := self.differences.get(a, {}).get(b, {}).get(metric):
            return difference
        if reverse := self.differences.get(b, {}).get(a, {}).get(metric):
            value, high, low = (None if x is None else 0 - x for x in reverse.values())
            return {"value": value, "low": low, "high": high}
        return None

    def get_sign(self, a: str, b: str, metric: str) -> int:
        """Return 1 if the paired interval of `a` minus `b` is above zero, -1 if below, else 0."""
        difference = self.get_difference(a, b, metric)
        if not difference or difference["low"] is None or difference["high"] is None:
            return 0
        is_degenerate = difference["high"] - difference["low"] < 1e-9
        if is_degenerate and self.thread_count < MIN_RELIABLE_THREAD_COUNT:
            return 0  # a few threads can all agree by chance
        return (difference["low"] > 0) - (difference["high"] < 0)

    def get_outcome(self, a: str, b: str, metric: str) -> int:
        """Return 1 if `a` is better than `b` by the paired interval, -1 if worse, else 0."""
        return self.get_sign(a, b, metric) * METRICS[metric].better

    def get_baseline_outcome(self, system: str, metric: str) -> int | None:
        """Return 1 if `system` is better than every baseline, -1 if worse than one, else 0.

        Its untuned base counts as a baseline. The result is None if no baseline has the metric.
        """
        names = self.list_baselines(metric, system)
        return min((self.get_outcome(system, name, metric) for name in names), default=None)

    def list_baselines(self, metric: str, system: str | None = None) -> list[str]:
        """Return the baselines that have `metric`, best first, with the base of `system`."""
        if not METRICS[metric].better:
            return []
        names = [name for name in self.baselines if name != HUMAN]
        base_name = self.base_names.get(system or "")
        if system and base_name and self.get_difference(system, base_name, metric):
            names.append(base_name)
        return self.rank_names(names, metric)

    def get_best_baseline(self, metric: str, system: str | None = None) -> str | None:
        """Return the first of `list_baselines`, if there is one."""
        return next(iter(self.list_baselines(metric, system)), None)

    def rank_names(self, names: Iterable[str], metric: str) -> list[str]:
        """Return those of `names` that have `metric`, best first."""
        names = [name for name in names if metric in self.scores[name]]
        return sorted(names, key=lambda n: -METRICS[metric].better * self.get_value(n, metric))

    def describe_metric(self, metric: str) -> str:
        """Return the exact definition of `metric` in this evaluation."""
        model = f"; {self.baselines[HUMAN].about['bertscore']}" if metric == "bertscore" else ""
        return METRICS[metric].variant + model

    @cached_property
    def _resampled(self) -> dict[str, ResampledSystem]:
        return {name: ResampledSystem(runs) for name, runs in self.runs.items()}


def _shorten_name(name: str) -> str:
    if endpoint := ENDPOINT_PATTERN.fullmatch(name):
        return endpoint["model"] or endpoint["url"].split("/")[2]
    short_name = PurePath(name).name or name
    if name.startswith(BASE_PREFIX):
        return f"untuned {short_name.removeprefix(BASE_PREFIX)}"
    return short_name
