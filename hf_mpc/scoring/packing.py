"""Concatenate prefix groups into packed sequences, so that no computation is spent on padding.

A packed sequence is a dict of tensors with one column per token:

    source, decoder   the token's id, its position and its attention ranges
    cross             a decoder token's attention ranges in the source
    input_ids         instead of these, one ordinary sequence for the stock forward pass
    targets           the index of the output that is scored, its label and the label's type

The attention ranges are `prefix_start, prefix_end, own_start, own_end`, two ranges of indices.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import torch

from hf_mpc.prompts.example import LabelType
from hf_mpc.scoring.architectures import get_max_packed_length
from hf_mpc.scoring.loss import IGNORE_INDEX
from hf_mpc.scoring.prefix_groups import (
    PrefixGroup,
    count_group_tokens,
    count_shared_tokens,
    iterate_suffixes,
)

PackedSequence = dict[str, torch.Tensor]
_CAUSAL_END = -1  # as an `own_end`: up to and including the token itself


def group_by_token_budget(
    groups: Iterable[PrefixGroup], token_budget: int
) -> Iterator[list[PrefixGroup]]:
    """Yield runs of `groups` with at most `token_budget` tokens; a larger group stands alone."""
    run: list[PrefixGroup] = []
    total = 0
    for group in groups:
        token_count = count_group_tokens(group)
        if run and total + token_count > token_budget:
            yield run
            run, total = [], 0
        run.append(group)
        total += token_count
    if run:
        yield run


@dataclass
class _SequenceBuilder:
    """Consecutive segments. All tokens of a segment have the same attention ranges."""

    ids: list[int] = field(default_factory=list)
    segments: list[tuple[int, ...]] = field(default_factory=list)

    def add_segment(self, ids: list[int], position: int, ranges: Sequence[int]) -> None:
        self.segments.append((len(ids), position - len(self.ids), *ranges))
        self.ids += ids

    def add_causal_segment(self, ids: list[int], position: int = 0, prefix: tuple = (0, 0)) -> None:
        self.add_segment(ids, position, (*prefix, len(self.ids), _CAUSAL_END))

    def build_tensor(self, multiple: int) -> torch.Tensor:
        self.add_causal_segment([0] * (-len(self.ids) % multiple))
        segments, indices = np.array(self.segments), np.arange(len(self.ids))
        offset, *ranges, own_end = segments[:, 1:].repeat(segments[:, 0], axis=0).T
        own_end = np.where(own_end == _CAUSAL_END, indices + 1, own_end)
        return torch.from_numpy(np.stack([self.ids, indices + offset, *ranges, own_end]))


@dataclass
class Packer:
    """Turns prefix groups into packed sequences.

    Attributes:
        decoder_start: The first decoder input of an encoder-decoder model, else None.
        multiple: Lengths are rounded up to this, as kernels are cached for each shape.
        max_packed_length: Groups with a longer reply and prompt take the stock forward pass.
    """

    decoder_start: int | None
    multiple: int
    max_packed_length: int

    def pack_groups(
        self, groups: Iterable[PrefixGroup], token_budget: int
    ) -> Iterator[PackedSequence]:
        """Yield sequences of about `token_budget` tokens, with the labels of `groups` in order."""
        for packable, run in groupby(groups, self._is_packable):
            if packable:
                yield from map(self._pack_sequence, group_by_token_budget(run, token_budget))
            else:
                for group in run:
                    yield from self._build_plain_sequences(group)

    def _is_packable(self, group: PrefixGroup) -> bool:
        lengths = (start + len(suffix) for start, suffix, _ in iterate_suffixes(group))
        return max(lengths) <= self.max_packed_length

    def _pack_sequence(self, groups: Sequence[PrefixGroup]) -> PackedSequence:
        labels = [
            label
            for group in groups
            for _, suffix, count in iterate_suffixes(group)
            for label in suffix[-count:]
        ]
        types = [t for group in groups for label_types in group["label_types"] for t in label_types]
        if self.decoder_start is None:
            sequence, indices = self._pack_decoder_only(groups)
        else:
            sequence = self._pack_encoder_decoder(groups, self.decoder_start)
            indices = list(range(len(labels)))
        return {**sequence, "targets": _build_targets(indices, labels, types, self.multiple)}

    def _pack_decoder_only(self, groups: Sequence[PrefixGroup]) -> tuple[PackedSequence, list[int]]:
        """A suffix is computed only from where it departs from the prefix.

        So a thread whose replies are also its history is a single causal sequence.
        """
        source = _SequenceBuilder()
        indices: list[int] = []
        for group in groups:
            offset, prefix = len(source.ids), group["prefix"]
            source.add_causal_segment(prefix)
            for start, suffix, label_count in iterate_suffixes(group):
                inputs = suffix[:-1]
                branch = start + count_shared_tokens(prefix, start, inputs)
                branch_offset, end = len(source.ids) - branch, start + len(inputs)
                source.add_causal_segment(
                    inputs[branch - start :], branch, (offset, offset + branch)
                )
                indices += (
                    position + (offset if position < branch else branch_offset)
                    for position in range(end - label_count, end)
                )
        return {"source": source.build_tensor(self.multiple)}, indices

    def _pack_encoder_decoder(self, groups: Sequence[PrefixGroup], start_id: int) -> PackedSequence:
        source, decoder, cross = _SequenceBuilder(), _SequenceBuilder(), _SequenceBuilder()
        for group in groups:
            offset, prompts = len(source.ids), group["generation_prompts"]
            # A message attends as far as the next reply's history. If nothing is shared, it also
            # attends to the generation prompt, as in an ordinary example.
            extra = len(prompts[0]) if len(prompts) == 1 else 0
            for begin, end in pairwise([0, *group["prefix_lengths"]]):
                ranges = (offset, offset + end + extra, 0, 0)
                source.add_segment(group["prefix"][begin:end], begin, ranges)
            for length, prompt, target in zip(
                group["prefix_lengths"], prompts, group["targets"], strict=True
            ):
                ranges = (offset, offset + length, len(source.ids), len(source.ids) + len(prompt))
                source.add_segment(prompt, length, ranges)
                decoder.add_causal_segment([start_id, *target[:-1]])
                cross.add_segment(target, 0, ranges)
        cross.add_segment([0] * (-len(cross.ids) % self.multiple), 0, (offset, offset + 1, 0, 0))
        return {
            "source": source.build_tensor(self.multiple),
            "decoder": decoder.build_tensor(self.multiple),
            "cross": cross.build_tensor(self.multiple)[2:],
        }

    def _build_plain_sequences(self, group: PrefixGroup) -> Iterator[PackedSequence]:
        """Yield ordinary sequences. Replies that continue one another share one."""
        runs: list[tuple[list[int], list[int], list[int], list[int]]] = []
        for (start, suffix, count), label_types in zip(
            iterate_suffixes(group), group["label_types"], strict=True
        ):
            inputs = group["prefix"][:start] + suffix[:-1]
            if not runs or inputs[: len(runs[-1][0])] != runs[-1][0]:
                runs.append(([], [], [], []))
            ids, indices, labels, types = runs[-1]
            ids[:] = inputs
            indices += range(len(inputs) - count, len(inputs))
            labels += suffix[-count:]
            types += label_types
        for ids, indices, labels, types in runs:
            targets = _build_targets(indices, labels, types, multiple=1)
            yield {"input_ids": torch.tensor([ids]), "targets": targets}


def create_packer(model: Any, device: torch.device) -> Packer:
    """Return the packer for `model`. A GPU gets fewer shapes, as it captures a graph for each."""
    is_encoder_decoder = model.config.is_encoder_decoder
    return Packer(
        decoder_start=model.generation_config.decoder_start_token_id
        if is_encoder_decoder
        else None,
        multiple=256 if device.type == "cuda" else 64,
        max_packed_length=get_max_packed_length(model.config),
    )


def _build_targets(
    indices: list[int], labels: list[int], types: list[int], multiple: int
) -> torch.Tensor:
    padding = np.tile([[0], [IGNORE_INDEX], [LabelType.IGNORED]], -len(labels) % multiple)
    return torch.from_numpy(np.hstack([np.array([indices, labels, types]), padding]))
