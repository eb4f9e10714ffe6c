"""Apply command-line overrides to a recipe, and describe them for its results."""

import json
from collections.abc import Mapping, Sequence
from itertools import count, islice
from typing import Any

from hf_mpc.errors import MpcError
from hf_mpc.recipes.recipe import Recipe, validate_recipe

_SECTIONS = ("train", "decoding", "measure", "parser", "pretraining")
_SETTINGS_SHARED_WITH_PRETRAINING = ("max_steps", "max_tokens", "precision", "device")


def apply_overrides(
    recipe: Recipe,
    name: str,
    seed_count: int | None,
    rows: Sequence[str],
    settings: Mapping[str, Any],
) -> tuple[Recipe, list[str]]:
    """Return the changed recipe, and a description of each override that changed it.

    Args:
        recipe: The original recipe.
        name: Its name, for error messages.
        seed_count: The number of seeds, or None for the recipe's own.
        rows: The rows to keep; empty keeps all.
        settings: Values by `[SECTION.]NAME`. The default section is `train`.
    """
    entries, descriptions = recipe.model_dump(), []
    if seed_count is not None and seed_count != len(recipe.seeds):
        if seed_count < 1:
            raise MpcError(f"--seeds is {seed_count}; expected a number of seeds, 1 or more")
        extra_seeds = islice(count(max(recipe.seeds) + 1), seed_count)
        entries["seeds"] = [*recipe.seeds, *extra_seeds][:seed_count]
        descriptions.append(f"seeds: {seed_count} in place of {len(recipe.seeds)}")
    if rows and (omitted_rows := [row for row in recipe.rows if row not in rows]):
        if len(omitted_rows) == len(recipe.rows):
            raise MpcError(f"--rows names no row of {name}; it has {', '.join(recipe.rows)}")
        entries["rows"] = {row: value for row, value in entries["rows"].items() if row in rows}
        entries["compare"] = [pair for pair in recipe.compare if set(pair).isdisjoint(omitted_rows)]
        descriptions.append(f"rows left out: {', '.join(omitted_rows)}")
    for key, value in settings.items():
        previous_json = json.dumps(entries, default=str)
        _set_entry(entries, key.replace("-", "_"), value)
        if json.dumps(entries, default=str) != previous_json:
            descriptions.append(f"{key} = {json.dumps(value, default=str)}")
    if "validation" not in str(entries["measure"]["splits"]):
        entries["choose"] = None  # a row is never selected on test scores
    return validate_recipe(entries, name), descriptions


def _set_entry(entries: dict[str, Any], key: str, value: Any) -> None:
    section, _, name = key.rpartition(".")
    section = section or "train"
    if section not in _SECTIONS:
        raise MpcError(f"--set {key}: before the dot, use one of {', '.join(_SECTIONS)}")
    if section in ("train", "decoding"):
        row_settings = (row[section] for row in entries["rows"].values() if row[section])
        targets = [entries[section], *row_settings]
    elif entries[section] is None:
        return
    else:
        targets = [entries[section]["train"] if section == "pretraining" else entries[section]]
    if section == "train" and name in _SETTINGS_SHARED_WITH_PRETRAINING and entries["pretraining"]:
        targets.append(entries["pretraining"]["train"])
    for target in targets:
        target[name] = value
        if name == "epochs":
            target.pop("max_steps", None)  # `max_steps` takes precedence over `epochs`
