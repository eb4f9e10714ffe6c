"""Read and hash the files of a model, in a directory or on the Hub."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hf_mpc.models.families.causal import ADAPTER_FIELDS_FILE
from hf_mpc.models.repo_config import ADAPTER_CONFIG_FILE, find_repo_file
from hf_mpc.utils.formats import ANNOTATORS_FILE, RUN_METADATA_FILE, read_json
from hf_mpc.utils.paths import hash_file

# Rating studies store the checksum, so this order is part of their format.
_WEIGHT_FILES = (
    "config.json",
    "model.safetensors",
    "adapter_model.safetensors",
    ANNOTATORS_FILE,
)
_SHARD_INDEX_FILE = "model.safetensors.index.json"
SETTINGS_FILES = (
    ADAPTER_CONFIG_FILE,
    ADAPTER_FIELDS_FILE,
    "chat_template.jinja",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
)


def read_run_metadata(source: str | Path) -> dict[str, Any]:
    """Return the `run.json` of the model `source`, or {} if `train` did not write one."""
    path = find_repo_file(Path(source).expanduser(), RUN_METADATA_FILE)
    return read_json(path) if path else {}


def compute_checksum(source: str | Path, revision: str | None = None) -> str:
    """Return a hash of the configuration and the weights of the model `source`."""
    source, names = Path(source).expanduser(), list(_WEIGHT_FILES)
    if index_path := find_repo_file(source, _SHARD_INDEX_FILE, revision):
        names += sorted(set(read_json(index_path, {"weight_map": dict})["weight_map"].values()))
    elif not any(find_repo_file(source, name, revision) for name in names[1:3]):
        names.append("pytorch_model.bin")
    return hash_model_files(source, names, revision)


def hash_model_files(source: str | Path, names: Iterable[str], revision: str | None = None) -> str:
    """Return a hash of those files among `names` that the model `source` has."""
    paths = filter(None, (find_repo_file(source, name, revision) for name in names))
    return hashlib.sha256("".join(map(hash_file, paths)).encode()).hexdigest()
