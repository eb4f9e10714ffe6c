"""The loopback Hub's checks of card metadata, after the Hub's card specifications."""

import math
import re

_REPO_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_LICENSES = {"apache-2.0", "mit", "cc-by-4.0", "cc-by-sa-4.0", "other", "unknown"}


def find_card_problem(metadata, repo_type):
    """Return the first violation in a card's `metadata`, or None if it is valid."""
    if not isinstance(metadata, dict):
        return "the metadata must be a mapping"
    try:
        checks = list(_iter_checks(metadata, repo_type))
    except (KeyError, TypeError) as error:
        return f"a required field is missing or mistyped: {error}"
    return next((f'"{field}" is not valid' for field, is_valid in checks if not is_valid), None)


def _is_id(value):
    return isinstance(value, str) and bool(_REPO_ID.fullmatch(value))


def _iter_checks(metadata, repo_type):
    yield "license", metadata.get("license", "unknown") in _LICENSES
    for field in ("base_model", "datasets", "models"):
        values = metadata.get(field, [])
        yield field, all(map(_is_id, values if isinstance(values, list) else [values]))
    for model in metadata.get("model-index", []):
        yield "model-index.name", isinstance(model["name"], str)
        for result in model["results"]:
            yield "task.type", _is_id(result["task"]["type"])
            yield "dataset.type", _is_id(result["dataset"]["type"])
            yield "dataset.name", isinstance(result["dataset"]["name"], str)
            for metric in result["metrics"]:
                yield "metrics.type", _is_id(metric["type"])
                yield "metrics.value", math.isfinite(metric["value"])
    for config in metadata.get("configs", []):
        yield "configs.config_name", _is_id(config["config_name"])
    if repo_type == "space":
        yield "sdk", metadata["sdk"] in ("gradio", "docker", "static")
        yield "python_version", isinstance(metadata.get("python_version", ""), str)
