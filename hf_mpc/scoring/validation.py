"""The validation and test scores of a training run."""

import math
from collections.abc import Iterable, Iterator
from itertools import batched, count
from typing import Any

import numpy as np
import torch
from datasets import Dataset

from hf_mpc.prompts.base import PromptFormat
from hf_mpc.prompts.example import LabelType
from hf_mpc.scoring.likelihood import score_groups
from hf_mpc.scoring.loss import compute_token_weights
from hf_mpc.scoring.prefix_groups import (
    MAX_GROUP_REPLIES,
    PrefixGroup,
    build_prefix_group,
    split_by_shared_prefix,
)
from hf_mpc.utils.logging import create_progress_bar
from hf_mpc.utils.onednn import use_fast_linear

_GROUP_BATCH_SIZE = 256


def iterate_reply_groups(
    prompt_format: PromptFormat, threads: Dataset, max_count: int | None = None
) -> Iterator[PrefixGroup]:
    """Yield the replies of `threads`, or a fixed sample of `max_count`, with `reply`'s prompts."""
    total = sum(len(_list_targets(messages)) for messages in threads["messages"])
    selected: Any = range(total)
    if max_count and max_count < total:
        selected = set(np.random.default_rng(0).choice(total, max_count, replace=False).tolist())
    reply_numbers = count()
    # Sharing a prefix changes nothing for a decoder, but would change an encoder's mask.
    group_size = MAX_GROUP_REPLIES if prompt_format.causal else 1
    options = {"total": len(threads), "leave": False, "delay": 5}
    for messages in create_progress_bar(
        "Scoring", "thread", iterable=threads["messages"], **options
    ):
        thread = prompt_format.encode_thread(messages)
        indices = [i for i in _list_targets(messages) if next(reply_numbers) in selected]
        examples = map(thread.build_example, indices)
        yield from map(build_prefix_group, split_by_shared_prefix(examples, group_size))


def sum_scores(
    model: Any, prompt_format: PromptFormat, groups: Iterable[PrefixGroup]
) -> torch.Tensor:
    """Return sums over the replies of `groups`, for `summarize_totals`. Processes can add them."""
    totals = np.zeros(7)
    acts = prompt_format.spec.acts if prompt_format.spec.plans_acts else ()
    prefixes = [prompt_format.encode_target_prefix(act)[0] for act in acts]
    act_ids, act_index = list(prompt_format.planned_act_ids.values()), len(prompt_format.start)
    with use_fast_linear(model.device):
        for batch in batched(groups, _GROUP_BATCH_SIZE):
            scores = list(score_groups(model, batch, act_ids))
            if act_ids or not acts:
                predicted = [score.best_choices[act_index] if acts else 0 for score in scores]
            else:
                predicted = _predict_spelled_acts(model, batch, prefixes)
            targets = (target for group in batch for target in group["targets"])
            all_types = (types for group in batch for types in group["label_types"])
            for score, act, target, types in zip(
                scores, predicted, targets, all_types, strict=True
            ):
                losses, label_types = -np.array(score.log_probs), torch.tensor(types)
                weights = compute_token_weights(label_types, model.config.act_weight).numpy()
                is_text = (label_types == LabelType.TEXT).numpy()
                labelled = LabelType.ACT in types
                correct = labelled and target[: len(prefixes[act])] == prefixes[act]
                text_sums = losses[is_text].sum(), is_text.sum()
                totals += (1, losses @ weights, len(types), *text_sums, correct, labelled)
    return torch.from_numpy(totals)


def summarize_totals(totals: torch.Tensor) -> dict[str, float]:
    """Return the loss, the perplexity of the reply text and the accuracy of the planned act."""
    replies, loss, label_count, text_loss, text_count, correct, labelled = totals.tolist()
    scores = {"loss": loss / label_count, "replies": round(replies)}
    if text_count:
        scores["perplexity"] = math.exp(min(text_loss / text_count, 700))
    if labelled:
        scores["act_accuracy"] = correct / labelled
    return scores


def _list_targets(messages: list[Any]) -> list[int]:
    """Return the indices of the replies that are not context only."""
    return [index for index in range(1, len(messages)) if messages[index].get("weight", 1)]


def _predict_spelled_acts(
    model: Any, groups: Iterable[PrefixGroup], prefixes: list[list[int]]
) -> list[int]:
    """Return, for each reply, the index of its most probable target prefix among `prefixes`."""
    label_types: list[list[int]] = [[LabelType.ACT] * len(ids) for ids in prefixes]
    expanded = [
        PrefixGroup(
            prefix=group["prefix"],
            prefix_lengths=[length for length in group["prefix_lengths"] for _ in prefixes],
            generation_prompts=[ids for ids in group["generation_prompts"] for _ in prefixes],
            targets=prefixes * len(group["targets"]),
            label_types=label_types * len(group["targets"]),
        )
        for group in groups
    ]
    totals = [sum(score.log_probs) for score in score_groups(model, expanded)]
    return np.reshape(totals, (-1, len(prefixes))).argmax(1).tolist()
