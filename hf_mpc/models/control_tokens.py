"""Add the papers' control tokens to a tokenizer and to a model."""

from typing import Any

import torch

from hf_mpc.prompts.spec import PromptSpec
from hf_mpc.prompts.token_format import list_control_tokens


def add_control_tokens(tokenizer: Any, spec: PromptSpec) -> None:
    """Give `tokenizer` the control tokens of `spec`, and a padding token if it has none."""
    tokenizer.add_tokens(list_control_tokens(spec), special_tokens=True)
    configure_padding(tokenizer, pad_left=spec.style == "causal")


def configure_padding(tokenizer: Any, pad_left: bool) -> None:
    """Set up `tokenizer` for batched generation, and for decoding that keeps every space."""
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    tokenizer.clean_up_tokenization_spaces = False
    if pad_left:
        tokenizer.padding_side = tokenizer.init_kwargs["padding_side"] = "left"


@torch.no_grad()
def add_control_embeddings(model: Any, original_size: int, new_size: int) -> None:
    """Grow the vocabulary of `model` from `original_size` to `new_size` tokens."""
    # A GPU's fast matrix products need a multiple of eight.
    model.resize_token_embeddings(new_size, pad_to_multiple_of=8, mean_resizing=False)
    layers = model.get_input_embeddings(), model.get_output_embeddings()
    for weight in dict.fromkeys(layer.weight for layer in layers):  # one, if they are tied
        # Rows that all start at the mean are too alike to be told apart, so noise is added.
        noise = torch.randn_like(weight[original_size:]) * weight[:original_size].std(0) / 2
        noise[new_size - original_size :] = 0
        weight[original_size:] = weight[:original_size].mean(0) + noise
