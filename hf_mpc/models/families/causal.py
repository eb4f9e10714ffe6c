"""The causal family: any current decoder, with plain-text headers and no added tokens."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hf_mpc.errors import MpcError
from hf_mpc.models.families.base import Family
from hf_mpc.models.families.token_families import has_transposed_layers
from hf_mpc.prompts.spec import PromptSpec

# In an adapter repo, the fields that the stock base's config.json lacks. A config.json there
# would make transformers look for full weights.
ADAPTER_FIELDS_FILE = "conversation_config.json"
_FIELDS = ("family", "format_version", "layout", "act_weight", "label_smoothing", "pseudonyms")


class CausalFamily(Family):
    """A family whose repos have a stock config, with `family` set to its name."""

    def owns_config(self, config: Mapping[str, Any]) -> bool:
        return config.get("family") == self.name

    def accepts_base(self, config: Mapping[str, Any]) -> bool:
        return not config.get("is_encoder_decoder") and (
            not config.get("layout") or "family" in config
        )

    def build_config(self, config: Mapping[str, Any]) -> Any:
        from transformers import (
            CONFIG_MAPPING,
            MODEL_FOR_CAUSAL_LM_MAPPING,
            MODEL_FOR_MASKED_LM_MAPPING,
        )

        model_type = config["model_type"]
        if model_type not in CONFIG_MAPPING:
            raise MpcError(f"transformers has no model type {model_type!r}; upgrade transformers")
        config_class = CONFIG_MAPPING[model_type]
        is_encoder = config_class in MODEL_FOR_MASKED_LM_MAPPING and not config.get("is_decoder")
        if is_encoder or config_class not in MODEL_FOR_CAUSAL_LM_MAPPING:
            raise MpcError(
                f"a {model_type} model is not a causal language model; "
                f"use a base such as {self.default_base}"
            )
        values = {name: value for name, value in config.items() if name != "auto_map"}
        return config_class.from_dict(values)

    def load_tokenizer(self, base: str, revision: str | None = None) -> Any:
        from transformers import AutoTokenizer

        return AutoTokenizer.from_pretrained(base, revision=revision, trust_remote_code=False)

    def adapt_base(self, model: Any, tokenizer: Any, spec: PromptSpec, pseudonyms: bool) -> None:
        from hf_mpc.models.control_tokens import configure_padding
        from hf_mpc.prompts.engine_templates import build_chat_template

        configure_padding(tokenizer, pad_left=True)
        tokenizer.chat_template = build_chat_template(spec, pseudonyms)
        model.config.family = self.name
        model.config.eos_token_id = tokenizer.eos_token_id

    def get_lora_options(self, model: Any, prompt_format: Any) -> dict[str, Any]:
        # Mamba's kernels read these layers' weights directly, and would skip an adapter.
        has_mamba = any(name.endswith(".conv1d") for name, _ in model.named_modules())
        return {
            "target_modules": "all-linear",
            "exclude_modules": ["out_proj", "dt_proj"] if has_mamba else None,
            "fan_in_fan_out": has_transposed_layers(model),
            "task_type": "CAUSAL_LM",
        }

    def select_training_dtype(self, config: Any, frozen: bool, precision: str) -> str:
        is_bf16 = frozen and precision == "bf16" and "bfloat16" in str(config.dtype)
        return "bfloat16" if is_bf16 else "float32"

    def get_position_count(self, config: Any) -> int | None:
        return super().get_position_count(config.get_text_config())

    def complete_adapter(self, model: Any, tokenizer: Any, directory: Path) -> bool:
        fields = {name: getattr(model.config, name) for name in _FIELDS}
        (directory / ADAPTER_FIELDS_FILE).write_text(json.dumps(fields, indent=2) + "\n")
        model.save_annotators(directory)
        model.generation_config.save_pretrained(directory)
        tokenizer.save_pretrained(directory)
        return True


CAUSAL = CausalFamily(
    name="causal",
    model_class_path="hf_mpc.models.modeling_causal:CausalConversationModel",
    prompt_format_path="hf_mpc.prompts.text_format:TextFormat",
    style="text",
    default_base="HuggingFaceTB/SmolLM2-135M-Instruct",
    default_gpu_base="HuggingFaceTB/SmolLM2-1.7B-Instruct",
    default_settings={"lora": True},
)
