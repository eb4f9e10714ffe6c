"""Load the scripts in dataset_scripts/."""

import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def load_script_corpus(name):
    return runpy.run_path(ROOT / "dataset_scripts" / f"{name}.py")["CORPUS"]
