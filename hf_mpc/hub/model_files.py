"""Select the files of a model directory that belong in its Hub repo."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hf_mpc.errors import MpcError
from hf_mpc.models.families.causal import ADAPTER_FIELDS_FILE
from hf_mpc.models.repo_config import ADAPTER_CONFIG_FILE
from hf_mpc.utils.formats import (
    ADAPTER_DIRECTORY,
    ANNOTATORS_FILE,
    MODELFILE,
    read_json,
    require_file,
    wrap_field_errors,
)

CONFIG_FILE = "config.json"
GENERATION_CONFIG_FILE = "generation_config.json"
WEIGHTS_FILE = "model.safetensors"
WEIGHTS_INDEX_FILE = "model.safetensors.index.json"
WEIGHTS_SHARD_PATTERN = re.compile(r"model-\d+-of-\d+\.safetensors")
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
ADAPTER_WEIGHTS_FILE = "adapter_model.safetensors"
CHAT_TEMPLATE_FILE = "chat_template.jinja"
_RELATIVE_IMPORT = re.compile(r"^\s*from \.(\w+) import", re.MULTILINE)


def select_model_files(directory: Path) -> dict[str, Path | bytes]:
    """Return the model's config, weights, tokenizer, annotators and remote code, by file name."""

    def read_source(name: str) -> str:
        return require_file(directory / name).read_text(encoding="utf-8")

    names = [
        *(CONFIG_FILE, GENERATION_CONFIG_FILE, ANNOTATORS_FILE),
        *list_weight_files(directory),
        *list_tokenizer_files(directory),
        *([MODELFILE] if (directory / MODELFILE).is_file() else []),
        *list_code_files(read_json(directory / CONFIG_FILE), read_source),
    ]
    return {name: require_file(directory / name) for name in names}


def has_stock_adapter(directory: Path) -> bool:
    """Return whether the run in `directory` has an adapter that fits the unchanged stock base."""
    return (directory / ADAPTER_DIRECTORY / ADAPTER_FIELDS_FILE).is_file()


def select_stock_adapter_files(
    directory: Path, base_id: str, base_revision: str
) -> dict[str, Path | bytes]:
    """Return the files of the run's self-contained adapter, pinned to its base on the Hub."""
    adapter_directory = directory / ADAPTER_DIRECTORY
    names = [ADAPTER_WEIGHTS_FILE, ADAPTER_FIELDS_FILE, GENERATION_CONFIG_FILE, ANNOTATORS_FILE]
    names += list_tokenizer_files(adapter_directory)
    config = read_json(adapter_directory / ADAPTER_CONFIG_FILE)
    config |= {"base_model_name_or_path": base_id, "revision": base_revision}
    return {
        **{name: require_file(adapter_directory / name) for name in names},
        ADAPTER_CONFIG_FILE: (json.dumps(config, indent=2) + "\n").encode(),
    }


def read_public_annotators(directory: Path) -> dict[str, Any]:
    """Return the model's annotators.json without the paths and host names of format 1 files."""
    from hf_mpc.annotators.vocabulary import remove_identifiers  # slow to import

    with wrap_field_errors(directory / ANNOTATORS_FILE):
        return remove_identifiers(read_json(directory / ANNOTATORS_FILE))


def list_weight_files(directory: Path) -> list[str]:
    """Return the name of the weights file in `directory`, or those of the index and its shards."""
    index_path = directory / WEIGHTS_INDEX_FILE
    if (directory / WEIGHTS_FILE).is_file() or not index_path.is_file():
        return [WEIGHTS_FILE]
    shards = set(map(str, read_json(index_path, {"weight_map": dict})["weight_map"].values()))
    if invalid_names := [name for name in shards if not WEIGHTS_SHARD_PATTERN.fullmatch(name)]:
        raise MpcError(f"{index_path}: {invalid_names[0]!r} is not the name of a weights shard")
    return [WEIGHTS_INDEX_FILE, *sorted(shards)]


def list_tokenizer_files(directory: Path) -> list[str]:
    """Return the names of the tokenizer's files, with the chat template if `directory` has one."""
    has_template = (directory / CHAT_TEMPLATE_FILE).is_file()
    return [*TOKENIZER_FILES, *([CHAT_TEMPLATE_FILE] if has_template else [])]


def list_code_files(config: dict[str, Any], read_source: Callable[[str], str]) -> list[str]:
    """Return the names of the Python files that a model's remote code consists of.

    Args:
        config: The content of config.json, which names the entry modules.
        read_source: Returns the text of a file, given its name.
    """
    pipelines = config.get("custom_pipelines", {}).values()
    references = [*config.get("auto_map", {}).values(), *(entry["impl"] for entry in pipelines)]
    pending, names = [reference.partition(".")[0] for reference in references], []
    while pending:
        module = pending.pop()
        if module.isidentifier() and (name := f"{module}.py") not in names:
            names.append(name)
            pending += _RELATIVE_IMPORT.findall(read_source(name))
    return names
