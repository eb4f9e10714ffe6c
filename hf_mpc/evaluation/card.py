"""Put a model's scores on its card. No text of the data goes with them."""

import hashlib
import os
import stat
from pathlib import Path
from typing import Any

from hf_mpc.errors import MpcError
from hf_mpc.evaluation.metrics import METRICS
from hf_mpc.evaluation.options import HUMAN
from hf_mpc.evaluation.results import Results
from hf_mpc.hub.evaluations import save_evaluation
from hf_mpc.hub.model_card import write_card
from hf_mpc.utils.formats import RUN_METADATA_FILE, read_json, wrap_field_errors

_MIN_REPLY_COUNT, _MIN_THREAD_COUNT = 5, 2
_BASE = "untuned_base"


def update_card(source: str, name: str, results: Results) -> str | None:
    """Update the card of a directory that `train` wrote, and return a sentence on the outcome.

    A card's scores on a split are replaced only by an evaluation with at least the same metrics
    on at least as many replies.

    Args:
        source: The model's directory. Any other source is left alone, and the result is None.
        name: The model's name in `results`.
        results: The evaluation.
    """
    directory, cases = Path(source).expanduser(), results.cases
    if not (directory / RUN_METADATA_FILE).is_file() or cases.split == "train":
        return None
    unchanged = f"The card of {source} is unchanged"
    if not (os.access(directory, os.W_OK) and directory.stat().st_mode & stat.S_IWUSR):
        return f"{unchanged}: the directory is read-only"
    if len(cases) < _MIN_REPLY_COUNT or results.thread_count < _MIN_THREAD_COUNT:
        return f"{unchanged}: it needs {_MIN_REPLY_COUNT} replies in {_MIN_THREAD_COUNT} threads"
    case_ids = "\n".join([cases.name, *sorted(cases.source.list_case_ids())])
    key = f"{cases.split}-{hashlib.sha256(case_ids.encode()).hexdigest()[:12]}"
    evaluation = _describe_evaluation(name, results)
    try:
        path = directory / "evaluations" / f"{key}.json"
        previous = read_json(path, {"metrics": dict})["metrics"] if path.exists() else {}
        with wrap_field_errors(path):
            missing = _list_missing_scores(previous, evaluation["metrics"])
        if missing:
            return f"{unchanged}: it has scores that this run lacks, such as {missing[0]}"
        if not save_evaluation(directory, key, evaluation):
            return f"{unchanged}: its scores are from a larger sample, or were edited"
        if not write_card(directory):
            return f"{directory / 'README.md'} was edited; delete it for a card with the new scores"
    except (MpcError, OSError) as error:  # a failure here must not lose the scores
        return f"{unchanged}: {error}"
    return f"Updated {directory / 'README.md'}"


def _list_missing_scores(previous: dict[str, Any], current: dict[str, Any]) -> list[str]:
    return [
        metric
        for metric, row in previous.items()
        if metric not in current or (_BASE in row["beside"].keys() - current[metric]["beside"])
    ]


def _describe_evaluation(name: str, results: Results) -> dict[str, Any]:
    cases, about = results.cases, results.systems[name][0].about

    def get_reference_values(metric: str) -> dict[str, float]:
        names = {other: other for other in (results.get_best_baseline(metric), HUMAN) if other}
        base_name = results.base_names.get(name)
        if base_name and results.get_difference(name, base_name, metric):
            names[_BASE] = base_name  # its name may be a local path
        return {
            label: results.get_value(other, metric)
            for label, other in names.items()
            if metric in results.scores[other]
        }

    return {
        "data": cases.name,
        "hub_id": cases.corpus.hub_id,
        "title": (cases.corpus.metadata.get("corpus") or {}).get("title"),
        "fingerprint": cases.corpus.fingerprint,
        "excluded_threads": results.excluded_thread_count,
        "split": cases.split,
        "replies": len(cases),
        "threads": results.thread_count,
        "decoding": {k: v for k, v in about.get("decoding", {}).items() if v is not None},
        "parser": about.get("parser"),
        "metrics": {
            metric: {
                "label": METRICS[metric].label,
                "format": METRICS[metric].format,
                "variant": results.describe_metric(metric),
                **score,
                "beside": get_reference_values(metric),
            }
            for metric, score in results.scores[name].items()
        },
    }
