"""Format a recipe's results as Markdown."""

from collections.abc import Iterator
from typing import Any

from hf_mpc.evaluation.intervals import Scores
from hf_mpc.evaluation.metrics import METRICS, Metric, Score
from hf_mpc.evaluation.options import HUMAN
from hf_mpc.utils.markdown import escape_markdown, format_table


def format_results(results: dict[str, Any]) -> str:
    """Return one recipe's `results`: what was run, with every override, and then the tables."""
    recipe, samples = results["recipe"], results["samples"]
    blocks = [
        f"## {escape_markdown(recipe['title'])}",
        "\n".join(f"- {sentence}" for sentence in _describe_setup(results)),
    ]
    for name, sample in samples.items():
        size = f"{sample['replies']:,} replies in {sample['threads']:,} threads"
        blocks += [f"### {name.capitalize()}: {size}", *_format_sample(sample, recipe["metrics"])]
    if recipe["paper"] and "test" in samples:
        blocks += ["### Beside the paper", *_format_paper_table(recipe["paper"], samples["test"])]
    if results["choice"]:
        blocks.append(_describe_selection(results["choice"], recipe["choose"]))
    return "\n\n".join(blocks) + "\n"


def _describe_setup(results: dict[str, Any]) -> Iterator[str]:
    recipe, runs = results["recipe"], results["runs"]
    has_several_seeds = len(recipe["seeds"]) > 1
    seeds = f"seed{'s' * has_several_seeds} {', '.join(map(str, recipe['seeds']))}"
    devices = sorted({run["hardware"]["device"] for run in runs if run["hardware"]})
    hardware = f", on {escape_markdown(' and '.join(devices))}" if devices else ""
    yield f"Recipe {escape_markdown(results['name'])}, {seeds}{hardware}."
    if results["changes"]:
        yield f"**Changed from the recipe:** {escape_markdown('; '.join(results['changes']))}."
    if results["unfinished"]:
        names = ", ".join(f"{run['row']} (seed {run['seed']})" for run in results["unfinished"])
        yield f"**Not finished:** {escape_markdown(names)}."
    for role, record in results["shared"].items():
        if counts := record.get("counts", {}).get("splits", {}).get("train"):
            origin = ", given already prepared" if record.get("came_prepared") else ""
            size = f"{counts['replies']:,} training replies in {counts['threads']:,} threads"
            yield f"{escape_markdown(role[0].upper() + role[1:])}: {size}{origin}."
    units = "threads and seeds" if has_several_seeds else "threads, and not over seeds"
    yield f"Brackets hold 95% intervals over {units}. Paired differences that exclude 0 are bold."
    sample_notes = (note for sample in results["samples"].values() for note in sample["notes"])
    yield from map(escape_markdown, dict.fromkeys([*recipe["notes"], *sample_notes]))
    for kept_path in dict.fromkeys(run["kept"] for run in runs if run["kept"]):
        model_runs = [run for run in runs if run["kept"] == kept_path]
        rows, seed = ", ".join(run["row"] for run in model_runs), model_runs[0]["seed"]
        yield f"Weights of {escape_markdown(rows)}, seed {seed}: {escape_markdown(kept_path)}"


def _format_sample(sample: dict[str, Any], requested_metrics: list[str]) -> Iterator[str]:
    rows = {escape_markdown(name): row["scores"] for name, row in sample["rows"].items()}
    metrics = [m for m in requested_metrics if any(m in scores for scores in rows.values())]
    labels = [METRICS[metric].label for metric in metrics]
    yield format_table(["Row", *labels], _format_rows(rows | _label_baselines(sample), metrics))
    differences = {
        f"{escape_markdown(pair['a'])} minus {escape_markdown(pair['b'])}": pair["scores"]
        for pair in sample["differences"]
    }
    if differences:
        yield format_table(["Difference", *labels], _format_rows(differences, metrics, sign="+"))


def _format_paper_table(paper: dict[str, Any], sample: dict[str, Any]) -> Iterator[str]:
    metrics, table_rows = paper["metrics"], []
    for name, figures in paper["figures"].items():
        label, row = escape_markdown(name), sample["rows"].get(name)
        if row:
            table_rows += _format_rows({f"{label}, ours": row["scores"]}, metrics)
        cells = ["" if figure is None else f"{figure:g}" for figure in figures]
        table_rows.append([f"{label}, {'paper' if row else 'quoted'}", *cells])
    table_rows += _format_rows(_label_baselines(sample), metrics)
    yield format_table(["Row", *(METRICS[metric].label for metric in metrics)], table_rows)
    yield f"Published figures: {escape_markdown(paper['source'])}"


def _label_baselines(sample: dict[str, Any]) -> dict[str, Scores]:
    return {
        "Human replies" if name == HUMAN else f"Baseline: {name.replace('_', ' ')}": scores
        for name, scores in sample["floors"].items()
    }


def _format_rows(rows: dict[str, Scores], metrics: list[str], sign: str = "") -> list[list[str]]:
    return [
        [name, *(_format_score(scores.get(metric), METRICS[metric], sign) for metric in metrics)]
        for name, scores in rows.items()
        if any(metric in scores for metric in metrics)
    ]


def _format_score(score: Score | None, metric: Metric, sign: str) -> str:
    """Return "VALUE [LOW, HIGH]". A `sign` of "+" marks a difference, bold if it excludes 0."""
    if score is None:
        return ""
    value, low, high = metric.format_value(score["value"], sign), score["low"], score["high"]
    if low is None or high is None:
        return value
    bold = "**" if sign and (low > 0 or high < 0) else ""
    interval = ", ".join(metric.format_value(bound, sign) for bound in (low, high))
    return f"{bold}{value}{bold} [{interval}]"


def _describe_selection(selection: dict[str, Any], rule: dict[str, Any]) -> str:
    condition = (
        f"Distinct-2 of at least {selection['least_distinct2']:.3f} "
        f"({rule['min_distinct2']:.0%} of the human replies')"
    )
    if selection["row"] is None:
        return f"On validation, no row has a {condition}."
    return (
        f"Chosen on validation: **{escape_markdown(selection['row'])}**, with the best "
        f"{METRICS[rule['best']].label} among the rows with a {condition}: "
        f"{escape_markdown(', '.join(selection['varied_enough']))}."
    )
