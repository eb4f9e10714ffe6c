"""Run an encoder-decoder model's encoder once per prompt, however often the prompt is used."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from hf_mpc.generation.backends.base import TokenIds
from hf_mpc.scoring.overrides import override_method
from hf_mpc.utils.onednn import use_fast_linear

# The layers of BART and T5 that turn the encoder's states into cross-attention keys and values.
_PROJECTION_NAME = re.compile(r".*\.(encoder_attn\.[kv]_proj|EncDecAttention\.[kv])")
_Span = tuple[int, int, TokenIds]  # the row and the offset of a prompt in an input


@contextmanager
def cache_encoder_states(model: Any, prompts: Iterable[Sequence[int]]) -> Iterator[None]:
    """Encode `prompts`, and reuse their states, keys and values within the block.

    This serves scoring and generation alike: an input row may hold one padded prompt or several
    packed ones. An input with a prompt that is not among `prompts` is computed as usual.
    """
    encoder = model.get_encoder()
    projections = [m for name, m in model.named_modules() if _PROJECTION_NAME.fullmatch(name)]
    with torch.no_grad(), use_fast_linear(model.device), ExitStack() as stack:
        states = {
            prompt: encoder(input_ids=torch.tensor([prompt], device=model.device))[0][0]
            for prompt in sorted(set(map(tuple, prompts)))
        }
        lookup, lengths = _EncoderLookup(encoder.forward, states), list(map(len, states))
        concatenated = torch.cat(list(states.values()))
        for module in projections:
            outputs = dict(zip(states, module(concatenated).split(lengths), strict=True))
            project = partial(lookup.project_states, module.forward, outputs)
            stack.enter_context(override_method(module, "forward", project))
        stack.enter_context(override_method(encoder, "forward", lookup.encode_ids))
        overrides = stack.pop_all()
    with overrides:
        yield


class _EncoderLookup:
    """Replaces `encode`, the encoder's forward pass, for inputs whose prompts are in `states`."""

    def __init__(self, encode: Any, states: dict[TokenIds, Tensor]) -> None:
        self._encode, self._states = encode, states
        self._lengths = sorted(set(map(len, states)), reverse=True)
        self._spans: list[_Span] = []  # of the latest input that was looked up
        self._latest_output: Tensor | None = None

    def encode_ids(self, input_ids: Tensor, **options: Any) -> Any:
        if (spans := self._find_spans(input_ids.tolist())) is None:
            return self._encode(input_ids=input_ids, **options)
        self._spans = spans
        self._latest_output = self._gather_spans(self._states, input_ids.shape)
        return BaseModelOutput(last_hidden_state=self._latest_output)

    def project_states(self, project: Any, outputs: dict[TokenIds, Tensor], states: Tensor) -> Any:
        if states is not self._latest_output:
            return project(states)
        gathered, device_type = self._gather_spans(outputs, states.shape[:2]), states.device.type
        if torch.is_autocast_enabled(device_type):
            return gathered.to(torch.get_autocast_dtype(device_type))
        return gathered

    def _find_spans(self, rows: list[list[int]]) -> list[_Span] | None:
        spans = []
        for row, ids in enumerate(rows):
            start = 0
            while start == 0 or len(set(ids[start:])) > 1:  # one repeated id is padding
                candidates = (tuple(ids[start : start + length]) for length in self._lengths)
                if (prompt := next((c for c in candidates if c in self._states), None)) is None:
                    return None
                spans.append((row, start, prompt))
                start += len(prompt)
        return spans

    def _gather_spans(self, tensors: dict[TokenIds, Tensor], shape: Sequence[int]) -> Tensor:
        example = next(iter(tensors.values()))
        gathered = example.new_zeros(*shape, example.shape[1])
        for row, start, prompt in self._spans:
            gathered[row, start : start + len(prompt)] = tensors[prompt]
        return gathered
