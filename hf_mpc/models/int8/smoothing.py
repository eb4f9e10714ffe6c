"""Prepare GPT-2 for int8 without changing what it computes.

A few of its features are a hundred times the size of the rest, and int8 rounds a whole vector on
one scale. So each layer norm's output is centred and rescaled, and the next layer compensates.
The large features hardly depend on the input, so random tokens reveal them.
"""

from typing import Any

import torch
from torch import Tensor


@torch.no_grad()
def smooth_gpt2(model: Any) -> None:
    """Change `model` in place. Its output layer gets weights of its own, and a bias."""
    stack, embeddings = model.transformer, model.lm_head.weight
    # What all rows have in common shifts every logit alike, which changes no probability.
    model.lm_head.weight = torch.nn.Parameter(embeddings - embeddings.mean(0), requires_grad=False)
    model.lm_head.bias = torch.nn.Parameter(torch.zeros(len(embeddings)), requires_grad=False)
    next_layers = {stack.ln_f: (model.lm_head.weight.T, model.lm_head.bias)}
    for block in stack.h:
        for norm, layer in ((block.ln_1, block.attn.c_attn), (block.ln_2, block.mlp.c_fc)):
            next_layers[norm] = layer.weight, layer.bias  # weights are (inputs, outputs)
    norm_outputs: dict[Any, Tensor] = {}
    hooks = [
        norm.register_forward_hook(lambda m, _, out: norm_outputs.update({m: out}))
        for norm in next_layers
    ]
    stack(torch.randint(len(embeddings), (4, 64), generator=torch.Generator().manual_seed(0)))
    for hook in hooks:
        hook.remove()
    for norm, (weight, bias) in next_layers.items():
        states = norm_outputs[norm].flatten(0, 1)
        mean = states.mean(0)
        activation_range, weight_range = (states - mean).abs().amax(0), weight.abs().amax(1)
        scale = (activation_range.clamp(min=1e-5) / weight_range.clamp(min=1e-5)).sqrt()
        bias += mean @ weight
        weight *= scale[:, None]
        norm.weight /= scale
        norm.bias.sub_(mean).div_(scale)
