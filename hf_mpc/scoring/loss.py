"""The act-weighted loss: equations 1 and 2 of the discourse paper."""

from typing import Any

import torch
from torch.nn import functional

from hf_mpc.prompts.example import LabelType

IGNORE_INDEX = -100


def compute_token_losses(
    logits: torch.Tensor, labels: torch.Tensor, smoothing: float
) -> torch.Tensor:
    """Return the cross-entropy of each of the flat `labels`, with label `smoothing`."""
    return functional.cross_entropy(
        logits.flatten(end_dim=-2).float(),
        labels,
        ignore_index=IGNORE_INDEX,
        reduction="none",
        label_smoothing=smoothing,
    )


def compute_token_weights(label_types: torch.Tensor, act_weight: float) -> torch.Tensor:
    """Return the weight in the loss of each `LabelType` in `label_types`."""
    weights = torch.where(label_types == LabelType.ACT, float(act_weight), 1.0)
    return weights.masked_fill(label_types == LabelType.IGNORED, 0.0)


def compute_weighted_loss(
    logits: torch.Tensor, labels: torch.Tensor, config: Any, label_count: Any = None
) -> torch.Tensor:
    """Return the weighted cross-entropy per label, for a model whose acts are single tokens.

    Args:
        logits: `logits[..., i, :]` predicts `labels[..., i]`.
        config: Has `act_token_ids`, `unlabelled_token_id`, `act_weight` and `label_smoothing`.
        label_count: The number of labels in the whole optimizer step, when gradients are
            accumulated or shared between devices.
    """
    labels = labels.to(logits.device).flatten()
    is_act = torch.isin(labels, labels.new_tensor(config.act_token_ids or []))
    label_types = torch.where(is_act, LabelType.ACT, LabelType.TEXT)
    if config.unlabelled_token_id is not None:
        label_types.masked_fill_(labels == config.unlabelled_token_id, LabelType.IGNORED)
    losses = compute_token_losses(logits, labels, config.label_smoothing)
    total = (losses * compute_token_weights(label_types, config.act_weight)).sum()
    return total / ((labels != IGNORE_INDEX).sum() if label_count is None else label_count)
