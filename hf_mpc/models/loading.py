"""Load a saved model with this package's classes, running no code from its repo."""

from pathlib import Path
from typing import Any

from hf_mpc.errors import MpcError
from hf_mpc.generation.options import BACKENDS
from hf_mpc.models.families.base import Family
from hf_mpc.models.families.causal import ADAPTER_FIELDS_FILE
from hf_mpc.models.registry import find_model_family
from hf_mpc.models.repo_config import find_repo_file, read_adapter_config, read_config
from hf_mpc.utils.formats import read_json
from hf_mpc.utils.import_utils import require_extra
from hf_mpc.utils.logging import hide_library_progress_bars


def load_model(source: str | Path, backend: str = "torch", device: str = "auto") -> tuple[Any, Any]:
    """Return the model and the tokenizer in a directory or Hub repo. An adapter is merged.

    Args:
        source: The directory or Hub id of a trained model or of its adapter.
        backend: "torch" gives the transformers model. "int8" replies faster on a CPU, through
            CTranslate2.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps", for the torch backend.
    """
    if backend not in BACKENDS:
        raise MpcError(f"backend {backend!r} is unknown; choose from {', '.join(BACKENDS)}")
    if backend == "int8" and device not in ("auto", "cpu"):
        raise MpcError(f"the int8 backend runs on the CPU, not on {device!r}; omit the device")
    source = str(source)
    config = read_config(source)
    family = find_model_family(config)
    if family is None:
        raise MpcError(
            f"{source} is a plain {config['model_type']} model; fine-tune it with `hf-mpc train`"
        )
    # These imports take seconds, so they follow the checks.
    from transformers import AutoTokenizer

    from hf_mpc.utils.devices import select_device, supports_bf16
    from hf_mpc.utils.hub_errors import translate_hub_errors

    with hide_library_progress_bars(), translate_hub_errors(source):
        if backend == "int8":
            require_extra("ctranslate2", "int8")
            from hf_mpc.models.int8.model import Int8Model

            model: Any = Int8Model(source, family)
        else:
            target = select_device(device)
            dtype = "auto" if target.type == "cuda" and supports_bf16(target) else "float32"
            model = load_torch_model(source, family, dtype).to(target)
        has_tokenizer = find_repo_file(source, "tokenizer_config.json") is not None
        tokenizer_source = source if has_tokenizer else model.config.name_or_path
        tokenizer = AutoTokenizer.from_pretrained(
            tokenizer_source, config=model.config, trust_remote_code=False
        )
    return model, tokenizer


def load_torch_model(source: str, family: Family, dtype: str) -> Any:
    """Return the model of `family` in `source` on the CPU; an adapter is merged into its base."""
    adapter = read_adapter_config(source)
    if adapter is None:
        return family.model_class.from_pretrained(source, dtype=dtype)
    from peft import PeftModel
    from transformers import GenerationConfig

    from hf_mpc.models.saved_annotators import load_annotators

    base = family.model_class.from_pretrained(
        adapter["base_model_name_or_path"], revision=adapter.get("revision"), dtype=dtype
    )
    model = PeftModel.from_pretrained(base, source, torch_device="cpu").merge_and_unload()
    if fields := find_repo_file(source, ADAPTER_FIELDS_FILE):  # the base is a stock model
        model.config.update(read_json(fields))
        model.annotators = load_annotators(source, model.config)
        model.generation_config = GenerationConfig.from_pretrained(source)
    return model.eval()
