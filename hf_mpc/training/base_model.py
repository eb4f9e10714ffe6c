"""Turn a pretrained base into a model that is ready to train."""

from dataclasses import asdict, fields, replace
from typing import Any

import pyarrow.compute as pc
import torch
from datasets import Dataset
from transformers import GenerationConfig

from hf_mpc.annotators.collection import Annotators
from hf_mpc.errors import MpcError
from hf_mpc.models.registry import get_family
from hf_mpc.models.repo_config import read_adapter_config, read_config
from hf_mpc.prompts.base import RECENT_TURN_COUNT, PromptFormat
from hf_mpc.prompts.spec import PromptSpec
from hf_mpc.training.config import TrainConfig
from hf_mpc.training.lora import build_nf4_options
from hf_mpc.utils.formats import FORMAT_VERSION
from hf_mpc.utils.hub_errors import translate_hub_errors

_HEADER_ALLOWANCE = 8  # tokens of a prompt that are reserved for each message's header


def load_base_config(config: TrainConfig) -> Any:
    """Return the transformers config of `config.base`, if the family can start from it."""
    family, saved = get_family(config.model), read_config(config.base, config.revision)
    if not family.accepts_base(saved):
        raise MpcError(
            f"{config.base} is a {saved['model_type']} model, but --model is {config.model}; "
            f"change --model, or use a base such as {family.default_base}"
        )
    if read_adapter_config(config.base, config.revision):
        raise MpcError(f"{config.base} is an adapter; use the merged model as --base")
    if saved.get("quantization_config"):
        raise MpcError(f"{config.base} is quantized; use its full weights as --base, with --qlora")
    return family.build_config(saved)


def build_prompt_spec(config: TrainConfig, threads: Dataset) -> PromptSpec:
    """Return the prompt settings for `config`, with the acts and roles of `threads`."""
    family = get_family(config.model)
    has_roles = family.prompt_format_class.predicts_header
    spec = PromptSpec(
        style=family.style,
        acts=_list_field_values(threads, "act"),
        roles=_list_field_values(threads, "role") if has_roles else [],
        titles=has_roles and _has_titles(threads),
        target_role=_find_target_role(config.target_role, threads),
        **config.model_dump(
            include={field.name for field in fields(PromptSpec)} - {"target_role"},
            exclude_none=True,
        ),
    )
    # A prompt always has room for two whole messages, or for the three of `context="turns"`.
    message_count = RECENT_TURN_COUNT if spec.context == "turns" else 2
    thread_length = spec.max_source_length - spec.max_retrieved_length
    length = (thread_length - spec.max_meta_length) // message_count - _HEADER_ALLOWANCE
    max_message_length = max(length, thread_length // 4 - 2)
    return replace(spec, max_message_length=max_message_length)


def build_model(
    config: TrainConfig,
    spec: PromptSpec,
    annotators: Annotators,
    pseudonyms: bool,
    precision: str = "fp32",
    device: torch.device | None = None,
) -> tuple[Any, PromptFormat]:
    """Load the base of `config`, and return it adapted to `spec`, with its prompt format.

    Args:
        pseudonyms: Whether the training data has names and secrets replaced.
        precision: "bf16" lets a family load a frozen base in that dtype.
        device: Where a QLoRA base is quantized; by default the CPU. Others load on the CPU.
    """
    family, base_config = get_family(config.model), load_base_config(config)
    _check_position_count(config, spec, base_config)
    base_config.layout = None
    with translate_hub_errors(config.base, revision=config.revision):
        tokenizer = family.load_tokenizer(config.base, config.revision)
        model = family.model_class.from_pretrained(
            config.base,
            revision=config.revision,
            config=base_config,
            # Hub kernels are downloaded and swapped at every switch between train and eval mode.
            use_kernels=False,
            dtype=family.select_training_dtype(base_config, bool(config.lora), precision),
            **(build_nf4_options(device or torch.device("cpu"), precision) if config.qlora else {}),
        )
    family.adapt_base(model, tokenizer, spec, pseudonyms)
    model.annotators = annotators
    model.config.update(
        {
            "format_version": FORMAT_VERSION,
            "layout": asdict(spec),
            "act_weight": config.act_weight,
            "label_smoothing": config.label_smoothing,
            "pseudonyms": pseudonyms,
        }
    )
    prompt_format = model.layout(tokenizer)
    # A new one: bart-base's has beams and an n-gram constraint that were meant for summaries.
    model.generation_config = GenerationConfig(
        max_new_tokens=spec.max_target_length,
        eos_token_id=prompt_format.end,
        pad_token_id=tokenizer.pad_token_id,
        forced_bos_token_id=prompt_format.start[0] if prompt_format.start else None,
        decoder_start_token_id=None if prompt_format.causal else base_config.decoder_start_token_id,
    )
    return model, prompt_format


def _check_position_count(config: TrainConfig, spec: PromptSpec, base_config: Any) -> None:
    available = get_family(config.model).get_position_count(base_config)
    lengths = spec.max_source_length, spec.max_target_length
    required = max(lengths) if base_config.is_encoder_decoder else sum(lengths)
    if available is not None and required > available:
        raise MpcError(
            f"{config.base} has {available} positions and these lengths need {required}; "
            "lower --max-source-length"
        )


def _has_titles(threads: Dataset) -> bool:
    return "title" in threads.column_names and any(threads.data.column("title").to_pylist())


def _find_target_role(name: str | None, threads: Dataset) -> str | None:
    if name is None:
        return None
    if not (roles := _list_field_values(threads, "role")):
        raise MpcError(
            f"--target-role is {name!r}, but no training message has a role; prepare the data "
            "with --helpers or with a role column"
        )
    return PromptSpec(roles=roles).find_role(name)


def _list_field_values(threads: Dataset, field: str) -> list[str]:
    values = set()
    for chunk in threads.data.column("messages").chunks:
        messages = pc.list_flatten(chunk)
        if field in messages.type.names:
            values.update(pc.unique(pc.struct_field(messages, field)).to_pylist())
    return sorted(filter(None, values))
