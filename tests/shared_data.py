"""Public corpora kept beside the checkout."""

import os
from pathlib import Path

import pytest

ROOT = Path(os.environ.get("HF_MPC_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def require_corpus(name):
    """Return the corpus's path, or skip the test where it is absent."""
    if not (ROOT / name).exists():
        pytest.skip(f"{name} is not under {ROOT}; set HF_MPC_TEST_DATA")
    return ROOT / name
