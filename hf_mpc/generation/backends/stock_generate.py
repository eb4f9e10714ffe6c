"""Decode through transformers' `generate`: beam search, and architectures that cannot share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import LogitsProcessorList

from hf_mpc.generation.backends.base import (
    Request,
    StepCallback,
    get_step_limit,
    get_text_offset,
    group_indices,
)
from hf_mpc.generation.backends.constraints import (
    SUPPRESSED,
    apply_logit_constraints,
    build_request_tensors,
    get_vocabulary_masks,
    sample_tokens,
)
from hf_mpc.generation.options import Decoding
from hf_mpc.prompts.base import PromptFormat


def generate_with_stock_loop(
    model: Any,
    prompt_format: PromptFormat,
    requests: Sequence[Request],
    decoding: Decoding,
    on_step: StepCallback | None = None,
) -> list[list[int]]:
    """Return the generated ids of each of `requests`, under the usual constraints and seeds."""
    is_beam = decoding.method == "beam"
    # One beam search serves all the ranks of a request.
    searches = group_indices(replace(r, rank=0) if is_beam else r for r in requests)
    unique, beam_count = list(searches), decoding.beams if is_beam else 1
    prompt_ids = {"input_ids": [list(request.prompt) for request in unique]}
    inputs = prompt_format.tokenizer.pad(prompt_ids, return_tensors="pt")
    first_output = inputs["input_ids"].shape[1] if prompt_format.causal else 1
    rows = [request for request in unique for _ in range(beam_count)]
    tensors = build_request_tensors(prompt_format, rows, decoding)
    constraints = {name: tensor.to(model.device) for name, tensor in tensors.items()}

    def constrain_logits(ids: Tensor, logits: Tensor) -> Tensor:
        if on_step:  # beams change places, so they have no partial result
            on_step(
                lambda: () if is_beam else zip(rows, ids[:, first_output:].tolist(), strict=True)
            )
        masks = get_vocabulary_masks(prompt_format, logits.shape[1], logits.device)
        generated_ids = functional.pad(ids[:, first_output:], (0, 1), value=prompt_format.end)
        step, offset = ids.new_tensor([ids.shape[1] - first_output]), get_text_offset(prompt_format)
        logits = apply_logit_constraints(logits, generated_ids, step, constraints | masks, offset)
        if not decoding.is_sampling:
            return logits
        tokens = sample_tokens(logits, step, constraints, decoding.top_k)
        return torch.full_like(logits, SUPPRESSED).scatter_(1, tokens[:, None], 0.0)

    outputs = model.generate(
        **inputs.to(model.device),
        do_sample=False,
        num_beams=beam_count,
        num_return_sequences=beam_count,
        max_new_tokens=get_step_limit(prompt_format, decoding),
        logits_processor=LogitsProcessorList([constrain_logits]),
    )[:, first_output:].tolist()
    first_rows = {i: n * beam_count for n, group in enumerate(searches.values()) for i in group}
    return [outputs[first_rows[i] + r.rank * is_beam] for i, r in enumerate(requests)]
