"""The scores that `evaluate` saves in a model directory for the model's card."""

import json
from pathlib import Path
from typing import Any

from hf_mpc.utils.atomic_io import write_recorded_text
from hf_mpc.utils.formats import FORMAT_VERSION, RUN_METADATA_FILE, read_json

# One file per dataset and split, so that concurrent evaluations do not overwrite each other.
EVALUATIONS_DIRECTORY = "evaluations"
_REQUIRED_FIELDS = {"split": str, "replies": int, "threads": int, "metrics": dict}


def save_evaluation(model_directory: Path, key: str, evaluation: dict[str, Any]) -> bool:
    """Save `evaluation` under `key`, which identifies its dataset and split.

    Returns:
        False, and nothing is saved, if the earlier evaluation under `key` has more replies or the
        user edited its file.
    """
    name = f"{EVALUATIONS_DIRECTORY}/{key}.json"
    path = model_directory / name
    if path.exists() and read_json(path).get("replies", 0) > evaluation["replies"]:
        return False
    text = json.dumps({"format_version": FORMAT_VERSION, **evaluation}, indent=2) + "\n"
    return write_recorded_text(model_directory, name, text, marker=RUN_METADATA_FILE)


def load_evaluations(model_directory: Path) -> dict[Path, dict[str, Any]]:
    """Return the evaluations that are saved in `model_directory`, by file."""
    paths = sorted((model_directory / EVALUATIONS_DIRECTORY).glob("*.json"))
    return {path: read_json(path, _REQUIRED_FIELDS) for path in paths}
