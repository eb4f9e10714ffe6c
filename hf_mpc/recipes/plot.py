"""Plot a sweep, like Figure 4 of the discourse paper."""

from pathlib import Path
from typing import Any

from hf_mpc.evaluation.metrics import METRICS
from hf_mpc.utils.import_utils import require_extra

_MAX_PANEL_COUNT = 3


def plot_sweep(results: dict[str, Any], path: Path) -> None:
    """Plot the first measured metrics in `results` against the swept setting, into `path`."""
    require_extra("matplotlib", "evaluate")
    from matplotlib.figure import Figure

    recipe, samples = results["recipe"], results["samples"]
    x_by_row = {name: row["train"][recipe["sweep"]] for name, row in recipe["rows"].items()}
    measured = {m for s in samples.values() for row in s["rows"].values() for m in row["scores"]}
    metrics = [metric for metric in recipe["metrics"] if metric in measured] or recipe["metrics"]
    metrics = metrics[:_MAX_PANEL_COUNT]
    figure = Figure(figsize=(4 * len(metrics), 3.6), layout="constrained")
    figure.suptitle(recipe["title"], parse_math=False)
    lines: dict[str, Any] = {}
    panels = figure.subplots(1, len(metrics), squeeze=False)[0]
    for axes, metric in zip(panels, metrics, strict=True):
        lines |= _plot_metric(axes, metric, samples, x_by_row)
        if min(x_by_row.values()) > 0:
            axes.set_xscale("log")
        axes.minorticks_off()
        axes.set_xticks(list(x_by_row.values()), [f"{x:g}" for x in x_by_row.values()])
        axes.set(xlabel=recipe["sweep"].replace("_", " "), ylabel=METRICS[metric].label)
        axes.spines[["top", "right"]].set_visible(False)
    if lines:
        options: dict[str, Any] = {"loc": "outside lower center", "ncols": 4, "frameon": False}
        figure.legend(lines.values(), lines, **options)
    figure.savefig(path, dpi=130)


def _plot_metric(
    axes: Any, metric: str, samples: dict[str, Any], x_by_row: dict[str, float]
) -> dict[str, Any]:
    """Draw each sample's scores and intervals, and the best baseline; return the lines by label."""
    lines: dict[str, Any] = {}
    for index, (name, sample) in enumerate(samples.items()):
        rows = [row for row, result in sample["rows"].items() if metric in result["scores"]]
        rows.sort(key=x_by_row.__getitem__)
        scores = [sample["rows"][row]["scores"][metric] for row in rows]
        x_values, color = [x_by_row[row] for row in rows], f"C{index}"
        if scores:
            (lines[name],) = axes.plot(x_values, [s["value"] for s in scores], "o-", color=color)
        if scores and scores[0]["low"] is not None:
            low, high = ([score[bound] for score in scores] for bound in ("low", "high"))
            axes.fill_between(x_values, low, high, color=color, alpha=0.15, linewidth=0)
    baselines = samples.get("test", {}).get("floors", {}).values()
    values = [scores[metric]["value"] for scores in baselines if metric in scores]
    if values and METRICS[metric].better > 0:
        lines["best baseline on test"] = axes.axhline(max(values), color="0.4", linestyle=":")
    return lines
