"""How probable a model finds the true replies, and whether it ranks them above the negatives."""

import hashlib
import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from hf_mpc.evaluation.metrics.selection import compute_selection_credit
from hf_mpc.generation.backends.base import Backend, TokenIds
from hf_mpc.prompts.base import PromptFormat
from hf_mpc.prompts.example import LabelType
from hf_mpc.utils.devices import supports_bf16

_RANKING_ACT_COUNT = 4  # a planner's candidates are scored under this many most probable acts
_FIRST_ROUND_SIZE = 3
_Target = tuple[TokenIds, TokenIds]  # the ids that precede a text, and the text's


@dataclass
class ScoringCase:
    """A case as token ids, with the log-probabilities that have been computed for it.

    Attributes:
        prompt: The ids that precede the reply's act and text.
        true_prefix: The ids between the prompt and the true text, such as its act.
        true_ids: The true text and, unless it is truncated, its end.
        label_types: The `LabelType` of each of `true_ids`.
        byte_count: The UTF-8 length of the text that `true_ids` encode.
        negatives: By selection metric, the ids of each negative with its end.
        act_priors: The log-probability of each act's prefix, most probable first. A model that
            plans no acts has one prefix.
    """

    prompt: Sequence[int]
    true_prefix: TokenIds
    true_ids: TokenIds
    label_types: list[int]
    byte_count: int
    negatives: dict[str, list[TokenIds]]
    act_priors: dict[TokenIds, float] = field(default_factory=dict)
    log_probs: dict[_Target, np.ndarray] = field(default_factory=dict)

    @property
    def is_truncated(self) -> bool:
        return self.label_types[-1] != LabelType.END

    @property
    def ranking_prefixes(self) -> list[TokenIds]:
        return list(self.act_priors)[:_RANKING_ACT_COUNT]


def create_scoring_case(
    prompt_format: PromptFormat,
    prompt: Sequence[int],
    act: str | None,
    text: str,
    negatives: dict[str, Sequence[str]],
) -> ScoringCase:
    """Encode the true reply, given by `act` and `text`, and the `negatives` of each metric."""
    prefix = tuple(prompt_format.encode_target_prefix(act)[0])
    prefix_length = max(map(len, _encode_act_prefixes(prompt_format)))
    limit = max(prompt_format.spec.max_target_length - prefix_length, 2)
    ids, label_types = prompt_format.encode_reply_text(text, limit)
    scored_text = text.strip() if label_types[-1] == LabelType.END else prompt_format.decode(ids)
    negative_ids = {
        metric: [tuple(prompt_format.encode_reply_text(text, limit)[0]) for text in texts]
        for metric, texts in negatives.items()
    }
    byte_count = len(scored_text.encode())
    return ScoringCase(prompt, prefix, tuple(ids), label_types, byte_count, negative_ids)


def score_cases(
    backend: Backend,
    device: torch.device,
    cases: Sequence[ScoringCase],
    *,
    marginal: bool = True,
    in_rounds: bool = False,
) -> list[tuple[dict[str, Any], str | None]]:
    """Return each case's metric values, and its planned act if the model plans acts.

    Args:
        backend: Runs the model.
        device: The model's device.
        cases: What to score.
        marginal: Whether to sum a planner's act out, which `bits_per_byte` needs.
        in_rounds: Whether to score a few negatives at a time, and none once one has beaten the
            true reply. The values are the same. It is faster only if prompts are not recomputed.
    """
    prompt_format = backend.prompt_format
    acts_by_prefix = _encode_act_prefixes(prompt_format)
    plans_acts, has_bf16 = prompt_format.spec.plans_acts, supports_bf16(device)

    def list_further_targets(case: ScoringCase, round_size: int | None) -> list[_Target]:
        prefixes = (
            list(case.act_priors) if marginal else case.ranking_prefixes * bool(case.negatives)
        )
        targets = [(prefix, case.true_ids) for prefix in prefixes]
        return targets + _list_open_negatives(case, prompt_format, round_size)

    # On a CPU only the many further targets are worth the rounding of bf16.
    first_pass_in_bf16 = has_bf16 and device.type == "cuda"
    round_size = _FIRST_ROUND_SIZE if in_rounds else None
    first_targets = []
    for case in cases:
        first_targets.append([(case.true_prefix, case.true_ids)])
        if plans_acts:
            first_targets[-1] += [((), prefix) for prefix in acts_by_prefix]
        else:
            case.act_priors = {case.true_prefix: 0.0}
            if first_pass_in_bf16 == has_bf16:
                first_targets[-1] += list_further_targets(case, round_size)
    with torch.autocast(device.type, torch.bfloat16, enabled=first_pass_in_bf16):
        _score_targets(backend, cases, first_targets)
    for case in cases if plans_acts else ():
        priors = {prefix: case.log_probs[(), prefix].sum() for prefix in acts_by_prefix}
        total = np.logaddexp.reduce(list(priors.values()))
        case.act_priors = {p: priors[p] - total for p in sorted(priors, key=lambda p: -priors[p])}
    with torch.autocast(device.type, torch.bfloat16, enabled=has_bf16):
        while _score_targets(backend, cases, [list_further_targets(c, round_size) for c in cases]):
            pass
    return [
        (
            _compute_values(case, prompt_format, marginal or not plans_acts),
            acts_by_prefix.get(case.ranking_prefixes[0]),
        )
        for case in cases
    ]


def hash_tokenizer(prompt_format: PromptFormat, texts: Sequence[str]) -> str:
    """Return a hash that two models share if they tokenize `texts` alike."""
    ids = [prompt_format.encode(text, prompt_format.spec.max_target_length) for text in texts[:200]]
    return hashlib.sha256(json.dumps(ids).encode()).hexdigest()[:16]


def _encode_act_prefixes(prompt_format: PromptFormat) -> dict[TokenIds, str | None]:
    acts: Sequence[str | None] = (
        prompt_format.spec.acts if prompt_format.spec.plans_acts else [None]
    )
    return {tuple(prompt_format.encode_target_prefix(act)[0]): act for act in acts}


def _score_targets(
    backend: Backend, cases: Sequence[ScoringCase], targets: Sequence[Iterable[_Target]]
) -> bool:
    """Add the `targets` of each case to its `log_probs`; return whether any of them was new."""
    pending = [
        (case, new_targets)
        for case, case_targets in zip(cases, targets, strict=True)
        if (new_targets := [t for t in dict.fromkeys(case_targets) if t not in case.log_probs])
    ]
    queries = [(case.prompt, [prefix + ids for prefix, ids in new]) for case, new in pending]
    for (case, new_targets), rows in zip(pending, backend.score(queries), strict=True):
        for (prefix, ids), log_probs in zip(new_targets, rows, strict=True):
            case.log_probs[prefix, ids] = np.array(log_probs[len(prefix) :])
    return bool(pending)


def _list_open_negatives(
    case: ScoringCase, prompt_format: PromptFormat, round_size: int | None
) -> list[_Target]:
    """Return the next unscored negatives of each metric whose outcome is still open.

    The most probable act and the shortest, so cheapest, texts come first.
    """
    prefixes, targets = case.ranking_prefixes, []
    has_true_score = all((prefix, case.true_ids) in case.log_probs for prefix in prefixes)
    for negatives in case.negatives.values():
        if has_true_score and not _compute_credit(case, negatives, prompt_format):
            continue
        ordered = [(prefix, ids) for prefix in prefixes for ids in sorted(negatives, key=len)]
        unscored = [target for target in ordered if target not in case.log_probs]
        # Further acts seldom change the outcome, so they share one round.
        is_first_act = bool(unscored) and unscored[0][0] == prefixes[0]
        targets += unscored[: round_size if is_first_act else None]
    return targets


def _compute_credit(
    case: ScoringCase, negatives: list[TokenIds], prompt_format: PromptFormat
) -> float:
    """Select by log-probability per token, under the mixture of the most probable acts.

    An unscored target counts as impossible. That can only lower a negative's score, so a credit
    of 0 is final.
    """
    prefixes = case.ranking_prefixes
    weights = np.array([case.act_priors[prefix] for prefix in prefixes])
    weights -= np.logaddexp.reduce(weights)
    scores = []
    for ids in (case.true_ids, *negatives):
        totals = [np.sum(case.log_probs.get((prefix, ids), -np.inf)) for prefix in prefixes]
        token_count = sum(token not in prompt_format.control_ids for token in ids) + 1
        scores.append(np.logaddexp.reduce(weights + totals) / token_count)
    return compute_selection_credit(scores)


def _compute_values(
    case: ScoringCase, prompt_format: PromptFormat, marginal: bool
) -> dict[str, Any]:
    is_text = np.array(case.label_types) == LabelType.TEXT
    text_count = int(is_text.sum())
    text_loss = -case.log_probs[case.true_prefix, case.true_ids][is_text].sum()
    values: dict[str, Any] = {"perplexity": [float(text_loss), text_count]}
    if marginal:
        priors = np.array(list(case.act_priors.values()))
        by_act = np.array([case.log_probs[prefix, case.true_ids] for prefix in case.act_priors])
        marginal_loss = -np.logaddexp.reduce(priors + by_act[:, is_text].sum(1))
        bits = -np.logaddexp.reduce(priors + by_act.sum(1)) / math.log(2)
        values["perplexity_marginal"] = [float(marginal_loss), text_count]
        values["bits_per_byte"] = [float(bits), case.byte_count]
    for metric, negatives in case.negatives.items():
        values[metric] = _compute_credit(case, negatives, prompt_format)
    return values
