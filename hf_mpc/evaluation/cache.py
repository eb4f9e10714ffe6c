"""Results and endpoint responses on disk, so that a rerun computes only what is new."""

import hashlib
import json
import logging
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from hf_mpc.utils.atomic_io import write_text_atomically

logger = logging.getLogger(__name__)

_LIBRARIES = ("torch", "transformers", "tokenizers", "scikit-learn", "sacrebleu", "rouge-score")


class JsonCache:
    """JSON values under JSON keys, one file each.

    Args:
        name: The subdirectory of the cache.
        reuse: If False, `read_value` finds nothing and new values replace the stored ones.
    """

    def __init__(self, name: str, *, reuse: bool = True) -> None:
        self._directory = Path(constants.HF_ASSETS_CACHE, "hf_mpc", "evaluation", name)
        self._reuse, self._is_writable = reuse, True

    def read_value(self, key: Any) -> Any:
        """Return the value stored under `key`, or None if it is missing or corrupt."""
        try:
            return json.loads(self._get_path(key).read_bytes()) if self._reuse else None
        except (OSError, ValueError):
            return None

    def write_value(self, key: Any, value: Any) -> None:
        """Store `value` under `key`. A cache that cannot be written causes one warning."""
        if not self._is_writable:
            return
        try:
            self._directory.mkdir(0o700, parents=True, exist_ok=True)  # values quote the data
            write_text_atomically(self._get_path(key), json.dumps(value))
        except OSError as error:
            self._is_writable = False
            logger.warning("Note: nothing is cached in %s: %s", self._directory, error.strerror)

    def _get_path(self, key: Any) -> Path:
        return self._directory / f"{hash_json(key)}.json"


def hash_json(value: Any) -> str:
    """Return the SHA-256 of `value` as canonical JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@cache
def compute_code_checksum() -> str:
    """Return a hash of this package's code and word lists and of its libraries' versions."""
    digest = hashlib.sha256(" ".join(map(version, _LIBRARIES)).encode())
    for path in sorted(Path(str(files("hf_mpc"))).rglob("*")):
        if path.suffix in (".py", ".txt"):
            digest.update(path.read_bytes())
    return digest.hexdigest()
