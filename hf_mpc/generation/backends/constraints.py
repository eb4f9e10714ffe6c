"""Logit constraints and sampling, for all sequences of a batch at once.

`apply_logit_constraints` and `sample_tokens` run inside CUDA graphs: they read no value on the
host, create no tensor from Python data, and their shapes depend on no value.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from hf_mpc.generation.backends.base import (
    NO_REPEAT_NGRAM_SIZE,
    Request,
    encode_quote,
    get_quote_limit,
    get_text_offset,
)
from hf_mpc.generation.options import Decoding
from hf_mpc.prompts.base import PromptFormat
from hf_mpc.utils.cuda_graphs import TensorDict

SUPPRESSED = float("-inf")
# The types of step, from the least constrained. One more follows for each token that is forced.
_TEXT, _NO_END, _NO_BLANK, _ANY_ACT, _FORCED = range(5)


@lru_cache(maxsize=8)
def find_blank_tokens(tokenizer: Any) -> frozenset[int]:
    """Return the ids that decode to white space or to nothing."""
    has_ascii = re.compile("[!-~]").search
    candidates = (i for token, i in tokenizer.get_vocab().items() if not has_ascii(token))
    byte_tokens = (i for token, i in tokenizer.get_vocab().items() if token.startswith("<0x"))
    return frozenset(i for i in (*candidates, *byte_tokens) if not tokenizer.decode([i]).strip())


def get_vocabulary_masks(
    prompt_format: PromptFormat, vocabulary_size: int, device: torch.device
) -> TensorDict:
    """Return the tensors that are the same for every request, such as a mask per type of step."""
    return _build_vocabulary_masks(
        prompt_format.tokenizer,
        frozenset(prompt_format.control_ids),
        tuple(prompt_format.start),
        tuple(prompt_format.planned_act_ids.values()),
        prompt_format.end,
        vocabulary_size,
        device,
    )


@lru_cache(maxsize=8)
def _build_vocabulary_masks(
    tokenizer: Any,
    control_ids: frozenset[int],
    start_ids: tuple[int, ...],
    act_ids: tuple[int, ...],
    end_id: int,
    vocabulary_size: int,
    device: torch.device,
) -> TensorDict:
    forced_ids = [*start_ids, *act_ids]
    masks = torch.full(
        (_FORCED + len(forced_ids), max(vocabulary_size, len(tokenizer))), SUPPRESSED
    )
    masks[:_ANY_ACT, : len(tokenizer)] = 0
    masks[:_ANY_ACT, list(control_ids)] = SUPPRESSED
    masks[_TEXT, end_id] = 0
    masks[_NO_BLANK, list(find_blank_tokens(tokenizer))] = SUPPRESSED
    masks[_ANY_ACT, list(act_ids)] = 0
    masks[list(range(_FORCED, len(masks))), forced_ids] = 0
    masks = masks[:, :vocabulary_size].contiguous().to(device)
    return {
        "step_masks": masks,
        "is_control": masks[_NO_END].isinf(),
        "is_blank": masks[_NO_BLANK].isinf(),
    }


def build_request_tensors(
    prompt_format: PromptFormat, requests: Sequence[Request], decoding: Decoding
) -> TensorDict:
    """Return the constraints that differ between `requests`, with one row for each."""
    step_count, offset = prompt_format.spec.max_target_length, get_text_offset(prompt_format)
    start = [_FORCED + i for i in range(len(prompt_format.start))]
    acts = {act: _FORCED + len(start) + i for i, act in enumerate(prompt_format.planned_act_ids)}
    text = [_NO_END if i < decoding.min_tokens else _TEXT for i in range(step_count - offset)]
    step_types, uniforms, quotes = [], [], []
    for request in requests:
        act = [acts.get(request.act or "", _ANY_ACT)] if acts else []
        step_types.append([*start, *act, *text])
        # A random number of zero selects the argmax, which is how an act is planned.
        argmax_count = len(start) if request.samples_act else offset
        rng = request.create_rng(decoding.seed)
        uniforms.append(
            [0.0] * argmax_count + [rng.random() for _ in range(argmax_count, step_count)]
        )
        quote = encode_quote(prompt_format, request)
        quotes.append(quote + [-1] * (get_quote_limit(prompt_format) - len(quote)))
    return {
        "step_types": torch.tensor(step_types),
        "uniforms": torch.tensor(uniforms),
        "quote": torch.tensor(quotes),
        "is_retry": torch.tensor([[request.is_retry] for request in requests]),
        "temperature": torch.full((len(requests), 1), float(decoding.temperature)),
        "top_p": torch.full((len(requests), 1), float(decoding.top_p)),
    }


def apply_logit_constraints(
    logits: Tensor, generated_ids: Tensor, step: Tensor, constraints: TensorDict, text_offset: int
) -> Tensor:
    """Return `logits` (sequences, vocabulary) with minus infinity for the illegal tokens.

    `generated_ids` (sequences, steps) holds `step` tokens, and then control tokens.
    """
    # One blank token may open a word; more of them would leave the reply empty.
    is_empty = constraints["is_blank"][generated_ids].all(1)
    min_type = is_empty * (_NO_END + (step > text_offset).long())
    step_types = torch.maximum(constraints["step_types"].index_select(1, step)[:, 0], min_type)
    logits = constraints["step_masks"].index_select(0, step_types).add_(logits)
    # N-grams are looked up in the quote and in the text. Each is padded with -1 on the left, so
    # that a reply cannot start as the quote does either.
    size = NO_REPEAT_NGRAM_SIZE
    text = generated_ids.masked_fill(constraints["is_control"][generated_ids], -1)
    text = functional.pad(text, (size - 1, 0), value=-1)
    quote = functional.pad(constraints["quote"], (size - 1, 0), value=-1)
    ngrams = torch.cat([quote, text], 1).unfold(1, size, 1)
    tail = text.unfold(1, size - 1, 1).index_select(1, step)
    repeats = (ngrams[..., :-1] == tail).all(2) & (ngrams[..., -1] >= 0) & constraints["is_retry"]
    penalty = torch.zeros_like(repeats, dtype=logits.dtype).masked_fill_(repeats, SUPPRESSED)
    return logits.scatter_add_(1, ngrams[..., -1].clamp(min=0), penalty)


def sample_tokens(logits: Tensor, step: Tensor, constraints: TensorDict, top_k: int) -> Tensor:
    """Return one token per sequence, sampled from the nucleus of its `top_k` most probable."""
    if top_k == 1:
        return logits.max(1).indices
    top_logits, tokens = logits.topk(min(top_k, logits.shape[1]))
    cumulative = (top_logits / constraints["temperature"]).softmax(1).cumsum(1)
    last_index = (cumulative < constraints["top_p"] * cumulative[:, -1:]).sum(1, keepdim=True)
    nucleus_mass = cumulative.gather(1, last_index)
    is_below = cumulative < constraints["uniforms"].index_select(1, step) * nucleus_mass
    return tokens.gather(1, is_below.sum(1, keepdim=True))[:, 0]
