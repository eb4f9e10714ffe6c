"""Convert a model for CTranslate2, once for each set of weights."""

import hashlib
import json
from pathlib import Path
from typing import Any

import ctranslate2
from filelock import FileLock
from huggingface_hub import cached_assets_path

from hf_mpc.errors import MpcError
from hf_mpc.models.families.base import Family
from hf_mpc.models.loading import load_torch_model
from hf_mpc.models.repo_config import find_repo_file, read_adapter_config, read_config
from hf_mpc.utils.atomic_io import atomic_directory
from hf_mpc.utils.paths import hash_file

_CONVERTED_WEIGHTS_FILE = "model.bin"
_CONVERSION_VERSION = 3


def get_or_convert_model(source: str, family: Family) -> Path:
    """Return the directory of the int8 weights of `source`, in the Hugging Face cache."""
    hashes = [hash_file(path) for path in _list_weight_files(source)]
    key = repr([_CONVERSION_VERSION, ctranslate2.__version__, read_config(source), hashes])
    directory = cached_assets_path("hf_mpc", "int8", "models")
    directory /= hashlib.sha256(key.encode()).hexdigest()[:32]
    with FileLock(directory.with_suffix(".lock")):
        if not (directory / _CONVERTED_WEIGHTS_FILE).is_file():
            with atomic_directory(
                directory, overwrite=False, marker=_CONVERTED_WEIGHTS_FILE
            ) as new:
                _convert_model(load_torch_model(source, family, "float32"), family, new)
    return directory


def _list_weight_files(source: str, revision: str | None = None) -> list[Path]:
    names, base_files = ["model.safetensors"], []
    if adapter := read_adapter_config(source, revision):
        names = ["adapter_config.json", "adapter_model.safetensors"]
        base_files = _list_weight_files(adapter["base_model_name_or_path"], adapter.get("revision"))
    elif index := find_repo_file(source, "model.safetensors.index.json", revision):
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    paths = {name: find_repo_file(source, name, revision) for name in names}
    if missing := [name for name, path in paths.items() if path is None]:
        raise MpcError(f"{source} has no {missing[0]}; restore it, or use --backend torch")
    return [*base_files, *filter(None, paths.values())]


def _convert_model(model: Any, family: Family, directory: Path) -> None:
    from ctranslate2.converters.transformers import _MODEL_LOADERS

    loader = _MODEL_LOADERS.get(family.prepare_for_int8(model.requires_grad_(False)))
    if loader is None:
        raise MpcError(
            f"CTranslate2 cannot convert a {model.config.model_type} model; use --backend torch"
        )
    spec = loader.get_model_spec(model)
    # CTranslate2 takes tokens by name. Each is named by its id, so no tokenizer is involved.
    loader.set_vocabulary(spec, [str(i) for i in range(model.config.vocab_size)])
    generation = model.generation_config
    end_token = str(generation.eos_token_id)
    spec.config.bos_token = spec.config.unk_token = spec.config.eos_token = end_token
    if epsilon := getattr(model.config, "rms_norm_eps", None):
        spec.config.layer_norm_epsilon = epsilon
    if model.config.is_encoder_decoder:
        spec.config.decoder_start_token = str(generation.decoder_start_token_id)
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(directory))
