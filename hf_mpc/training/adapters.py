"""Split a merged BART, T5 or GPT-2 LoRA run into its adapter and the base that the adapter needs.

The stock base lacks the model class and the embeddings of the control tokens, and a QLoRA adapter
was trained on its NF4-rounded weights. The base is therefore the merged weights minus the adapter.
"""

import json
import shutil
from pathlib import Path
from typing import Any

from hf_mpc.errors import MpcError
from hf_mpc.models.repo_config import ADAPTER_CONFIG_FILE
from hf_mpc.utils.formats import ADAPTER_DIRECTORY, read_json, require_file
from hf_mpc.utils.paths import hash_file

_BASE_DIRECTORY = "base"  # inside ADAPTER_DIRECTORY
_CONFIG_FILE, _WEIGHTS_FILE = "config.json", "model.safetensors"
_ADAPTER_WEIGHTS_FILE = "adapter_model.safetensors"


def check_adapter(run_directory: Path) -> None:
    """Raise `MpcError` if the run in `run_directory` has no adapter."""
    if not (run_directory / ADAPTER_DIRECTORY).is_dir():
        raise MpcError(f"{run_directory} has no adapter; omit --adapter, or train with --lora")


def write_base(run_directory: Path, output_file: Path) -> str:
    """Write the run's weights minus its adapter to `output_file`; return the file's short hash."""
    from safetensors.torch import load_file, save_file  # torch takes seconds to import

    lora_config = read_json(run_directory / ADAPTER_DIRECTORY / ADAPTER_CONFIG_FILE)
    scaling = lora_config["lora_alpha"] / lora_config["r"]
    weights, is_transposed = load_file(run_directory / _WEIGHTS_FILE), _is_gpt2(run_directory)
    adapter = load_file(require_file(run_directory / ADAPTER_DIRECTORY / _ADAPTER_WEIGHTS_FILE))
    for name, lora_a in adapter.items():
        if name.endswith(".lora_A.weight"):
            lora_b = adapter[name.replace(".lora_A.", ".lora_B.")]
            update = lora_b.float() @ lora_a.float() * scaling
            weight_name = name.removeprefix("base_model.model.").replace(".lora_A.", ".")
            weights[weight_name] -= update.T if is_transposed else update
    save_file(weights, output_file, metadata={"format": "pt"})
    return hash_file(output_file)[:8]


def build_base_config(run_directory: Path) -> bytes:
    """Return the config.json for `write_base`'s weights, which do not contain the adapter."""
    from hf_mpc.models.merged_adapters import MERGED_ADAPTERS_KEY  # imports torch

    config = read_json(run_directory / _CONFIG_FILE)
    if earlier_checksums := config.pop(MERGED_ADAPTERS_KEY, [])[:-1]:
        config[MERGED_ADAPTERS_KEY] = earlier_checksums
    return _encode_json(config)


def build_adapter_files(run_directory: Path, base_id: str) -> dict[str, Path | bytes]:
    """Return the adapter's files by name, with `base_id` (a Hub id or a path) as its base."""
    return {
        ADAPTER_CONFIG_FILE: _build_adapter_config(run_directory, base_id),
        _ADAPTER_WEIGHTS_FILE: run_directory / ADAPTER_DIRECTORY / _ADAPTER_WEIGHTS_FILE,
    }


def add_local_base(run_directory: Path, final_directory: Path) -> None:
    """Write the adapter's base to `adapter/base`, so that peft can load `adapter/` from disk.

    Args:
        run_directory: Holds the merged model and the adapter, and no other files.
        final_directory: The path that `run_directory` will be renamed to. The adapter names its
            base by an absolute path, because peft resolves others from the working directory.
    """
    relative_path = Path(ADAPTER_DIRECTORY, _BASE_DIRECTORY)
    base_directory = run_directory / relative_path
    base_directory.mkdir()
    for path in run_directory.iterdir():
        if path.is_file() and path.name not in (_WEIGHTS_FILE, _CONFIG_FILE):
            shutil.copyfile(path, base_directory / path.name)
    (base_directory / _CONFIG_FILE).write_bytes(build_base_config(run_directory))
    write_base(run_directory, base_directory / _WEIGHTS_FILE)
    config = _build_adapter_config(run_directory, str(final_directory.resolve() / relative_path))
    (run_directory / ADAPTER_DIRECTORY / ADAPTER_CONFIG_FILE).write_bytes(config)


def _build_adapter_config(run_directory: Path, base_id: str) -> bytes:
    is_gpt2 = _is_gpt2(run_directory)
    overrides = {
        "base_model_name_or_path": base_id,
        "revision": None,
        "fan_in_fan_out": is_gpt2,
        # Without a task type, peft would import the model class from hf_mpc.
        "task_type": "CAUSAL_LM" if is_gpt2 else "SEQ_2_SEQ_LM",
        "auto_mapping": None,
    }
    saved_config = read_json(run_directory / ADAPTER_DIRECTORY / ADAPTER_CONFIG_FILE)
    return _encode_json(saved_config | overrides)


def _encode_json(config: dict[str, Any]) -> bytes:
    return (json.dumps(config, indent=2) + "\n").encode()


def _is_gpt2(run_directory: Path) -> bool:
    """GPT-2 stores a linear layer's weights transposed, as (in_features, out_features)."""
    return read_json(run_directory / _CONFIG_FILE)["layout"]["style"] == "causal"
