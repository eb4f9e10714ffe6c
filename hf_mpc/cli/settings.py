"""Command-line flags for the fields of `TrainConfig`."""

import argparse
from collections.abc import Iterable
from typing import Any, Literal, get_args, get_origin

from hf_mpc.models.registry import list_family_names
from hf_mpc.training.config import Meta, TrainConfig

# Any other field is a number.
_METAVARS = {
    "base": "ID",
    "revision": "ID",
    "device": "DEVICE",
    "index": "DIR",
    "target_role": "ROLE",
}


def add_settings(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    """Add a flag to `parser` for each of the `TrainConfig` fields `names`."""
    for name in names:
        field = TrainConfig.model_fields[name]
        default_note = f" (default: {field.default})" if field.default else ""
        options: dict[str, Any] = {"help": f"{field.description}{default_note}"}
        if field.annotation is bool:
            options["action"] = argparse.BooleanOptionalAction
        elif get_origin(field.annotation) is Literal:
            options["choices"] = get_args(field.annotation)
        elif name == "model":
            options["choices"] = list_family_names()
        elif name == "meta":
            options |= {"nargs": "*", "choices": get_args(Meta), "metavar": "TYPE"}
        else:
            options["metavar"] = _METAVARS.get(name, "N")
        parser.add_argument(f"--{name.replace('_', '-')}", **options)


def collect_settings(args: argparse.Namespace) -> dict[str, Any]:
    """Return the `TrainConfig` fields that the command line `args` sets."""
    values = {name: getattr(args, name, None) for name in TrainConfig.model_fields}
    return {name: value for name, value in values.items() if value is not None}
