"""Read recipe files, and look up the training settings of a built-in recipe's row."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from hf_mpc.errors import MpcError

_LIBRARY_DIRECTORY = Path(__file__).parents[1] / "recipes" / "library"
# The base that `train` uses for a row that `reproduce` would pre-train first.
_PRETRAINED_BASE = "./domain-gpt2"


def list_recipe_names() -> list[str]:
    """Return the names of the built-in recipes."""
    return sorted(path.stem for path in _LIBRARY_DIRECTORY.glob("*.yaml"))


def read_entries(path: Path, example: str) -> dict[str, Any]:
    """Return the top-level mapping of the YAML file `path`.

    `example` shows valid entries in the error for a file that holds no mapping.
    """
    try:
        with path.open("rb") as file:
            entries = yaml.safe_load(file)
    except (OSError, yaml.YAMLError) as error:
        raise MpcError(f"cannot read the recipe {path}: {error}") from None
    if not isinstance(entries, dict):
        raise MpcError(f"{path} must hold entries such as {example}")
    return entries


def read_recipe(name_or_file: str | Path, descendants: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Return a recipe's entries, merged over those of the recipe that it `extends`.

    Args:
        name_or_file: The name of a built-in recipe, or a YAML file.
        descendants: The files that extend this recipe, nearest last; used in the recursion.
    """
    path = _find_recipe(str(name_or_file), descendants[-1].parent if descendants else Path())
    if path in descendants:
        raise MpcError(f"{path} extends itself; remove its `extends`")
    entries = read_entries(path, "`title:`, `data:` and `rows:`")
    if "extends" not in entries:
        return entries
    parent_entries = read_recipe(str(entries.pop("extends")), (*descendants, path))
    for key in ("train", "measure"):
        if isinstance(parent_entries.get(key), dict) and isinstance(entries.get(key), dict):
            entries[key] = parent_entries[key] | entries[key]
    return parent_entries | entries


def get_recipe_settings(name: str | Path) -> dict[str, Any]:
    """Return the training settings of the row `name` (RECIPE/ROW), with the recipe's first seed."""
    recipe_name, _, row_name = str(name).partition("/")
    if recipe_name not in list_recipe_names():
        raise _build_unknown_recipe_error(str(name))
    recipe = read_recipe(recipe_name)
    if row_name not in recipe["rows"]:
        row_names = ", ".join(f"{recipe_name}/{row}" for row in recipe["rows"])
        raise MpcError(f"{name} is not a row of a recipe; choose from {row_names}")
    row = recipe["rows"][row_name]
    base = {"base": _PRETRAINED_BASE} if row.get("pretrained") else {}
    return {"seed": recipe["seeds"][0], **recipe["train"], **row.get("train", {}), **base}


def _find_recipe(name: str, search_directory: Path) -> Path:
    if name in list_recipe_names():
        return _LIBRARY_DIRECTORY / f"{name}.yaml"
    path = search_directory / Path(name).expanduser()
    if not path.is_file():
        raise _build_unknown_recipe_error(name)
    return path.resolve()


def _build_unknown_recipe_error(name: str) -> MpcError:
    matches = get_close_matches(name.partition("/")[0], list_recipe_names(), 1)
    hint = f"did you mean {matches[0]}?" if matches else "`hf-mpc reproduce --list` names them"
    return MpcError(f"cannot read the recipe {name}: it is neither a file nor built in; {hint}")
