"""The scores on a model card: its tables and its `model-index` metadata."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult

from hf_mpc.hub.cards import render_hub_template
from hf_mpc.hub.evaluations import load_evaluations
from hf_mpc.utils.formats import RUN_METADATA_FILE, wrap_field_errors

# The label and the number format of each score in run.json.
_RUN_METRICS = {
    "bits_per_byte": ("Bits per byte", ".3f"),
    "perplexity": ("Reply perplexity", ",.1f"),
    "speaker_accuracy": ("Speaker accuracy", ".1%"),
    "addressee_accuracy": ("Addressee accuracy", ".1%"),
    "act_accuracy": ("Act accuracy", ".1%"),
}


@dataclass(frozen=True)
class DatasetLabel:
    """How a card refers to a dataset: never by the name of its local directory or file."""

    name: str
    hub_id: str | None = None

    @property
    def id(self) -> str:
        """The Hub id, or else the name in the syntax of an id, as `model-index` requires."""
        return self.hub_id or re.sub(r"[^a-z0-9]+", "-", self.name.lower()).strip("-") or "dataset"


@dataclass(frozen=True)
class CardScores:
    """The Markdown of a card's Scores and Evaluation sections, and its `model-index` entries."""

    run_section: str
    evaluation_section: str
    eval_results: list[EvalResult]


def label_training_dataset(data: dict[str, Any]) -> DatasetLabel:
    """Return the label of the dataset that the `data` field of run.json describes."""
    title = (data.get("corpus") or {}).get("title")
    return DatasetLabel(data["hub_id"] or title or "Private dataset", data["hub_id"])


def collect_scores(directory: Path, run: dict[str, Any]) -> CardScores:
    """Return the scores of the model in `directory`, whose run.json holds `run`.

    In `model-index`, an evaluation replaces the run's own scores of the same dataset and split.
    """
    sections, results = [], []
    other_labels: dict[str, DatasetLabel] = {}
    for path, evaluation in load_evaluations(directory).items():
        with wrap_field_errors(path):
            label = _label_evaluated_dataset(evaluation, run["data"], other_labels)
            sections.append(_render_evaluation(evaluation, label))
            results += [
                _build_result(label, evaluation["split"], metric, row["label"], row["value"])
                for metric, row in evaluation["metrics"].items()
                if _is_finite(row["value"])
            ]
    evaluated_splits = {(result.dataset_type, result.dataset_split) for result in results}
    with wrap_field_errors(directory / RUN_METADATA_FILE):
        label = label_training_dataset(run["data"])
        results += [
            _build_result(label, split, metric, name, scores[metric])
            for split, scores in run["scores"].items()
            for metric, (name, _) in _RUN_METRICS.items()
            if _is_finite(scores.get(metric)) and (label.id, split) not in evaluated_splits
        ]
        return CardScores(_render_run_scores(run["scores"]), "\n".join(sections), results)


def _label_evaluated_dataset(
    evaluation: dict[str, Any], training_data: dict[str, Any], other_labels: dict[str, DatasetLabel]
) -> DatasetLabel:
    """Label an evaluation's dataset; private ones besides the training data are numbered."""
    if public_name := evaluation["hub_id"] or evaluation.get("title"):
        return DatasetLabel(public_name, evaluation["hub_id"])
    # Evaluations of format 1 have no fingerprint, only the name of the dataset's directory.
    identity = evaluation.get("fingerprint") or evaluation["data"]
    if identity in (training_data["fingerprint"], training_data["name"]):
        return label_training_dataset(training_data)
    new_label = DatasetLabel(f"Private dataset {len(other_labels) + 2}")
    return other_labels.setdefault(identity, new_label)


def _is_finite(value: float | None) -> bool:
    return value is not None and math.isfinite(value)


def _build_result(
    label: DatasetLabel, split: str, metric: str, metric_name: str, value: float
) -> EvalResult:
    return EvalResult(
        task_type="text-generation",
        task_name="Next message of a group conversation",
        dataset_type=label.id,
        dataset_name=label.name,
        dataset_split=split,
        metric_type=metric,
        metric_name=metric_name,
        metric_value=round(value, 4),
    )


def _render_run_scores(scores_by_split: dict[str, dict[str, Any]]) -> str:
    metrics = {
        metric: description
        for metric, description in _RUN_METRICS.items()
        if any(_is_finite(scores.get(metric)) for scores in scores_by_split.values())
    }
    header = ["Split", "Replies", *(name for name, _ in metrics.values())]
    rows = [
        [split, f"{int(scores['replies']):,}"]
        + [_format_score(scores.get(metric), spec) for metric, (_, spec) in metrics.items()]
        for split, scores in scores_by_split.items()
    ]
    return render_hub_template("run_scores.md", header=header, rows=rows, metrics=metrics)


def _render_evaluation(evaluation: dict[str, Any], label: DatasetLabel) -> str:
    rows, labels_by_variant = [], dict[str, list[str]]()
    for row in evaluation["metrics"].values():
        value, low, high = (_format_score(row[k], row["format"]) for k in ("value", "low", "high"))
        references = ", ".join(
            f"{_format_score(score, row['format'])} ({name.replace('_', ' ')})"
            for name, score in row["beside"].items()
        )
        rows.append([row["label"], value, f"{low} to {high}" if low else "", references])
        labels_by_variant.setdefault(row["variant"], []).append(row["label"])
    return render_hub_template(
        "evaluation.md",
        evaluation=evaluation,
        dataset_name=label.name,
        decoding=", ".join(f"{key} {value}" for key, value in evaluation["decoding"].items()),
        parser=evaluation["parser"],
        rows=rows,
        labels_by_variant=labels_by_variant,
    )


def _format_score(value: float | None, spec: str) -> str:
    return format(value, spec) if _is_finite(value) else ""
