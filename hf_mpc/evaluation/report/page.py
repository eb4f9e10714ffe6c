"""The HTML report: one file that loads nothing and runs no script."""

from collections import Counter
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from hf_mpc.evaluation.cases import Case
from hf_mpc.evaluation.measured import Measured
from hf_mpc.evaluation.metrics import METRICS, PER_TOKEN_METRICS
from hf_mpc.evaluation.options import BASELINES, HUMAN
from hf_mpc.evaluation.report.examples import select_examples
from hf_mpc.evaluation.results import Results
from hf_mpc.evaluation.slices import SLICE_LABELS
from hf_mpc.evaluation.verdict import write_verdict

_RECENT_MESSAGE_COUNT = 2


def render_report(results: Results) -> str:
    """Return the report of `results`."""
    environment = Environment(
        loader=PackageLoader("hf_mpc.evaluation.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    leading = results.leading_metrics
    return environment.get_template("report.html.jinja").render(
        results=results,
        labels=results.labels,
        verdict=write_verdict(results),
        examples=select_examples(results),
        leading_metrics=leading,
        other_metrics=[metric for metric in results.metrics if metric not in leading],
        slice_metrics=list(dict.fromkeys(filter(None, [*leading, results.text_metric]))),
        incomparable_metrics=() if results.has_one_tokenizer else PER_TOKEN_METRICS,
        METRICS=METRICS,
        BASELINES=BASELINES,
        HUMAN=HUMAN,
        SLICE_LABELS=SLICE_LABELS,
        compute_plot_rows=_compute_plot_rows,
        count_act_pairs=_count_act_pairs,
        select_context=_select_context,
    )


def _compute_plot_rows(results: Results, metric: str) -> list[dict[str, Any]]:
    """Return the systems and baselines, best first, with their positions on the axis in percent."""
    names = results.rank_names([*results.systems, *results.list_baselines(metric)], metric)
    points = {
        name: {
            key: results.get_value(name, metric) if point is None else point
            for key, point in results.scores[name][metric].items()
        }
        for name in names
    }
    start = min(point["low"] for point in points.values())
    span = max(point["high"] for point in points.values()) - start or 1
    return [
        {"name": name} | {key: round(100 * (x - start) / span, 1) for key, x in point.items()}
        for name, point in points.items()
    ]


def _count_act_pairs(run: Measured) -> dict[str, Counter[str]]:
    """Return the predicted acts' counts for each true act, most frequent true act first."""
    counts: dict[str, Counter[str]] = {}
    for true_act, predicted_act in zip(run.true_acts, run.acts or (), strict=True):
        if true_act:
            counts.setdefault(true_act, Counter())[predicted_act or "none"] += 1
    return dict(sorted(counts.items(), key=lambda item: -item[1].total()))


def _select_context(case: Case) -> list[int]:
    """Return the indices of the opening post, the addressee and the latest messages."""
    recent = range(max(case.index - _RECENT_MESSAGE_COUNT, 0), case.index)
    return sorted({0, case.addressee_index, *recent})
