"""Which architectures give exact results with our own attention function."""

import sys
from typing import Any

# In these, tokens interact only through softmax attention, and positions enter only through
# `position_ids`. The contract tests compare each one with its stock forward pass.
PACKABLE_MODEL_TYPES = (
    "gemma",
    "gemma2",
    "gemma3_text",
    "granite",
    "llama",
    "mistral",
    "mixtral",
    "olmo2",
    "phi",
    "phi3",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "smollm3",
)


def get_max_packed_length(config: Any) -> int:
    """Return the longest sequence that a model with `config` may share or pack; 0 for none.

    Longer sequences take the stock forward pass, one at a time.
    """
    if getattr(config, "supports_packing", False):  # the papers' models
        return sys.maxsize
    if config.model_type not in PACKABLE_MODEL_TYPES:
        return 0
    rope = str(getattr(config, "rope_parameters", None))
    if (
        getattr(config, "attn_logit_softcapping", None)
        or getattr(config, "use_bidirectional_attention", False)
        or "dynamic" in rope  # these two change with the longest position in a batch
        or "longrope" in rope
    ):
        return 0
    # A sliding window masks nothing in a sequence that it covers.
    return getattr(config, "sliding_window", None) or sys.maxsize


def has_static_shapes(config: Any) -> bool:
    """Whether a forward pass can be captured as a CUDA graph. Experts are routed on the host."""
    expert_count = getattr(config, "num_local_experts", 0) or getattr(config, "num_experts", 0)
    return get_max_packed_length(config) > 0 and not expert_count
