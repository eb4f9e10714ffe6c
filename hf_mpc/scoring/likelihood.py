"""The log-probabilities of replies: for validation, evaluation, planning and reranking alike."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, tee
from typing import Any, NamedTuple

import torch

from hf_mpc.prompts.example import Example, LabelType
from hf_mpc.scoring.loss import IGNORE_INDEX, compute_token_losses
from hf_mpc.scoring.packed_forward import compute_packed_logits
from hf_mpc.scoring.packing import create_packer
from hf_mpc.scoring.prefix_groups import PrefixGroup, build_prefix_group, count_shared_tokens

# A prompt, and the continuations to score after it.
ScoreQuery = tuple[Sequence[int], Sequence[Sequence[int]]]
_SCORING_TOKEN_BUDGETS = {"cpu": 1024, "cuda": 4096}
_MAX_SUFFIX_TOKENS = 2048  # in a group; bounds its logits and the range of keys in a tile


class LabelScores(NamedTuple):
    """For each label of a reply: its log-probability, and the index of the best choice there."""

    log_probs: list[float]
    best_choices: list[int]


@torch.no_grad()
def score_groups(
    model: Any, groups: Iterable[PrefixGroup], choice_ids: Sequence[int] = ()
) -> Iterator[LabelScores]:
    """Yield the scores of every reply in `groups`, in order.

    Args:
        choice_ids: Token ids among which `best_choices` is the argmax; else that list is empty.
    """
    groups, counted_groups = tee(groups)
    label_counts = (len(types) for group in counted_groups for types in group["label_types"])
    token_budget = _SCORING_TOKEN_BUDGETS.get(model.device.type, 1024)
    packer = create_packer(model, model.device)
    if model.device.type == "cpu":  # short queries would be largely padding
        packer.multiple = 16
    for sequence in packer.pack_groups(groups, token_budget):
        remaining = int((sequence["targets"][1] != IGNORE_INDEX).sum())
        sequence = {name: tensor.to(model.device) for name, tensor in sequence.items()}
        logits = compute_packed_logits(model, sequence)
        log_probs = iter(compute_token_losses(logits, sequence["targets"][1], 0.0).neg().tolist())
        choices = iter(logits[:, list(choice_ids)].argmax(1).tolist() if choice_ids else ())
        while remaining:
            count = next(label_counts)
            remaining -= count
            yield LabelScores(list(islice(log_probs, count)), list(islice(choices, count)))


def score_continuations(model: Any, queries: Sequence[ScoreQuery]) -> list[list[list[float]]]:
    """Return the log-probability of each token of each continuation of each query.

    A prompt is computed once for all its continuations. A decoder-only model also computes the
    common history of consecutive queries once, as for the successive replies of a thread.
    """
    runs = [[query] for query in queries]
    if not model.config.is_encoder_decoder:
        runs = list(_split_by_shared_history(queries))
    scores = score_groups(model, (group for run in runs for group in _group_queries(run)))
    return [[s.log_probs for s in islice(scores, len(targets))] for _, targets in queries]


def _split_by_shared_history(queries: Sequence[ScoreQuery]) -> Iterator[list[ScoreQuery]]:
    """Yield runs of `queries` in which sharing with the next prompt saves computation."""
    run: list[ScoreQuery] = []
    for query in queries:
        if run:
            prompt, targets = run[-1]
            shared_count = count_shared_tokens(list(query[0]), 0, list(prompt))
            # The rest of a prompt is computed again for each of its targets.
            if (len(prompt) - shared_count) * len(targets) >= shared_count:
                yield run
                run = []
        run.append(query)
    if run:
        yield run


def _group_queries(queries: list[ScoreQuery]) -> Iterator[PrefixGroup]:
    """Yield groups of the targets of `queries`, whose prefix is the last query's prompt."""
    prefix, examples, token_count = list(queries[-1][0]), list[Example](), 0
    for prompt, targets in queries:
        shared_count = count_shared_tokens(prefix, 0, list(prompt))
        history, rest = prefix[:shared_count], list(prompt[shared_count:])
        for target in targets:
            if examples and token_count + len(rest) + len(target) > _MAX_SUFFIX_TOKENS:
                yield build_prefix_group(examples)
                examples, token_count = [], 0
            examples.append(Example(history, rest, list(target), [LabelType.TEXT] * len(target)))
            token_count += len(rest) + len(target)
    if examples:
        yield build_prefix_group(examples)
