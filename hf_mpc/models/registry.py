"""The model families by name, including those of installed plug-ins."""

from collections.abc import Mapping
from importlib.metadata import entry_points
from typing import Any

from hf_mpc.errors import MpcError
from hf_mpc.models.families.base import Family
from hf_mpc.models.families.causal import CAUSAL
from hf_mpc.models.families.token_families import BART, GPT2, T5

DEFAULT_FAMILY = CAUSAL.name
ENTRY_POINT_GROUP = "hf_mpc.families"
FAMILIES: dict[str, Family] = {family.name: family for family in (CAUSAL, BART, T5, GPT2)}


def register_family(family: Family) -> None:
    """Make `family` available under its name to `train`, `load_model` and recipes."""
    if FAMILIES.setdefault(family.name, family) != family:
        raise MpcError(f"a family called {family.name!r} is registered; choose another name")


def list_family_names() -> list[str]:
    """Return the valid values of `--model`, without importing any plug-in."""
    return list(dict.fromkeys([*FAMILIES, *sorted(entry_points(group=ENTRY_POINT_GROUP).names)]))


def get_family(name: str) -> Family:
    """Return the family called `name`, and import its plug-in if it has one."""
    if name not in FAMILIES:
        for entry_point in entry_points(group=ENTRY_POINT_GROUP, name=name):
            FAMILIES[name] = entry_point.load()
    if name not in FAMILIES:
        raise MpcError(
            f"the model family {name!r} is unknown; choose from {', '.join(list_family_names())}, "
            "or install the package that provides it"
        )
    return FAMILIES[name]


def find_model_family(config: Mapping[str, Any]) -> Family | None:
    """Return the family of the model whose config.json holds `config`; None for a stock model."""
    if not config.get("layout"):
        return None
    if "family" in config:
        return get_family(config["family"])
    families = map(get_family, list_family_names())
    return next((family for family in families if family.owns_config(config)), None)


def find_base_family(config: Mapping[str, Any]) -> Family:
    """Return the family for training the base whose config.json holds `config`."""
    stock_family = FAMILIES.get(config["model_type"], CAUSAL)
    return find_model_family(config) or stock_family
