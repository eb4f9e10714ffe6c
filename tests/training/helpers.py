"""Settings and readers for short training runs."""

import json

from safetensors.torch import load_file

from tests import tiny

SHORT_RUN = {
    **tiny.SETTINGS,
    "max_steps": 30,
    "batch_size": 8,
    "validations": 3,
    "precision": "fp32",
}


def format_flags(settings):
    flags = {name.replace("_", "-"): value for name, value in settings.items()}
    return [
        f"--{'' if value else 'no-'}{name}" if isinstance(value, bool) else f"--{name}={value}"
        for name, value in flags.items()
    ]


def load_weights(run_directory):
    return load_file(run_directory / "model.safetensors")


def read_metadata(run_directory):
    return json.loads((run_directory / "run.json").read_text())
