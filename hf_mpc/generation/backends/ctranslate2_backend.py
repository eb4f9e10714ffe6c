"""Generate and score through CTranslate2, with int8 weights on the CPU."""

from collections.abc import Callable, Iterable, Sequence, Set
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import ctranslate2
import numpy as np

from hf_mpc.generation.backends.base import (
    NO_REPEAT_NGRAM_SIZE,
    Backend,
    Request,
    TokenIds,
    encode_quote,
    get_step_limit,
    get_text_offset,
    group_indices,
)
from hf_mpc.generation.backends.constraints import find_blank_tokens
from hf_mpc.generation.options import Decoding
from hf_mpc.prompts.base import PromptFormat

_BATCH_OPTIONS = {"max_batch_size": 2048, "batch_type": "tokens", "max_input_length": 0}


class _CallKey(NamedTuple):
    """What the prompts of one call to CTranslate2 must have in common."""

    candidate_count: int
    plans_act: bool
    starts_with_argmax: bool
    is_retry: bool
    quote: TokenIds


class CTranslate2Backend(Backend):
    """CTranslate2 can force a prefix and suppress tokens, but not at one step only.

    So the model plans a single-token act freely, in the pass that generates the text. The rare
    output that then breaks a constraint is generated again, with its most probable act forced.
    """

    def __init__(self, engine: Any, prompt_format: PromptFormat, vocabulary_size: int):
        super().__init__(prompt_format)
        self.engine = engine
        unused_ids = range(len(prompt_format.tokenizer), vocabulary_size)
        self.control_ids = {*prompt_format.control_ids, *unused_ids}
        self.act_ids = set(prompt_format.planned_act_ids.values())

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> list[list[int]]:
        indices = [i for i, r in enumerate(requests) if self._starts_with_argmax(r, decoding)]
        if len(indices) > 1 and not self.prompt_format.causal:
            # These would be decoded one by one. Encoding each thread twice is faster.
            forced = self._force_best_acts([requests[i] for i in indices])
            by_index = dict(zip(indices, forced, strict=True))
            requests = [by_index.get(i, request) for i, request in enumerate(requests)]
        outputs = self._generate_grouped(requests, decoding, set())
        if illegal := [i for i, ids in enumerate(outputs) if not self._is_legal(ids)]:
            retries = self._force_best_acts([requests[i] for i in illegal])
            blank_ids = find_blank_tokens(self.prompt_format.tokenizer)
            for i, ids in zip(
                illegal, self._generate_grouped(retries, decoding, blank_ids), strict=True
            ):
                outputs[i] = ids
        return outputs

    def score(
        self, queries: Sequence[tuple[Sequence[int], Sequence[Sequence[int]]]]
    ) -> list[list[list[float]]]:
        return [self._score_targets(*query) if query[1] else [] for query in queries]

    def score_acts(self, prompts: Sequence[TokenIds]) -> list[list[float]]:
        if not self.act_ids or not prompts:
            return super().score_acts(prompts)
        starts = [self.prompt_format.start] * len(prompts)
        results = self._call_engine(prompts, starts, 0, 1, return_logits_vocab=True)
        act_ids = list(self.prompt_format.planned_act_ids.values())
        return [np.asarray(r.logits[0][-1]).reshape(-1)[act_ids].tolist() for r in results]

    def _score_targets(
        self, prompt: Sequence[int], targets: Sequence[Sequence[int]]
    ) -> list[list[float]]:
        if self.prompt_format.causal:
            sequences = [_name_tokens([*prompt, *target]) for target in targets]
            results = self.engine.score_batch(sequences, **_BATCH_OPTIONS)
            return [result.log_probs[len(prompt) - 1 :] for result in results]
        sources = [_name_tokens(prompt)] * len(targets)
        results = self.engine.score_batch(sources, [*map(_name_tokens, targets)], **_BATCH_OPTIONS)
        return [result.log_probs[:-1] for result in results]  # it appends an end token

    def _force_best_acts(self, requests: list[Request]) -> list[Request]:
        """Give the most probable act to each request that has none."""
        prompts = list(dict.fromkeys(r.prompt for r in requests if self.act_ids and not r.act))
        acts, scores = self.prompt_format.spec.acts, self.score_acts(prompts) if prompts else []
        best = {prompt: acts[np.argmax(row)] for prompt, row in zip(prompts, scores, strict=True)}
        return [replace(r, act=r.act or best.get(r.prompt)) for r in requests]

    def _starts_with_argmax(self, request: Request, decoding: Decoding) -> bool:
        """Whether `request` takes the most probable act and then samples its text."""
        plans_argmax = bool(self.act_ids) and not (request.act or request.samples_act)
        return plans_argmax and decoding.is_sampling

    def _is_legal(self, ids: list[int]) -> bool:
        offset = get_text_offset(self.prompt_format)
        text_ids = [token for token in ids[offset:] if token != self.prompt_format.end]
        if not self.control_ids.isdisjoint(text_ids) or not self.prompt_format.decode(text_ids):
            return False
        return not self.act_ids or ids[offset - 1] in self.act_ids

    def _generate_grouped(
        self, requests: Sequence[Request], decoding: Decoding, suppressed_ids: Set[int]
    ) -> list[list[int]]:
        """Make one call for all the `requests` that can share its options."""
        prompt_format, outputs = self.prompt_format, {}
        max_length = get_step_limit(prompt_format, decoding)
        min_length = min(get_text_offset(prompt_format) + decoding.min_tokens, max_length)
        for key, groups in self._group_by_call(requests, decoding).items():
            firsts = [requests[group[0]] for group in groups]
            prefixes = [
                prompt_format.encode_target_prefix(r.act)[0]
                if r.act and self.act_ids
                else prompt_format.start
                for r in firsts
            ]
            lengths = min_length - len(prefixes[0]), max_length - len(prefixes[0])
            options = self._build_options(key, decoding, suppressed_ids)
            if self.on_step:
                self.on_step(tuple)
                if decoding.method != "beam":  # CTranslate2 has no callback for beam search
                    options["on_token"] = self._create_token_callback(requests, groups, prefixes)
            ctranslate2.set_random_seed(firsts[0].create_rng(decoding.seed).getrandbits(31))
            results = self._call_engine([r.prompt for r in firsts], prefixes, *lengths, **options)
            for group, prefix, result in zip(groups, prefixes, results, strict=True):
                sequences = result.sequences if prompt_format.causal else result.hypotheses
                for number, i in enumerate(group):
                    rank = requests[i].rank if decoding.method == "beam" else number
                    ids = [int(name) for name in sequences[rank % len(sequences)]]
                    outputs[i] = [*prefix, *ids] if prompt_format.causal else ids
        return [outputs[i] for i in range(len(requests))]

    def _create_token_callback(
        self, requests: Sequence[Request], groups: list[list[int]], prefixes: list[list[int]]
    ) -> Callable[[int | None, Any], bool]:
        """Return a function of a prompt's index, or None for its `batch_id`, and a step result.

        The function returns True to end that sequence.
        """
        text_offset = get_text_offset(self.prompt_format)
        partial_ids: dict[Request, list[int]] = {}

        def add_token(prompt_index: int | None, step: Any) -> bool:
            index = step.batch_id if prompt_index is None else prompt_index
            prefix = [*prefixes[index]] if self.prompt_format.causal else []
            request = requests[groups[index][step.hypothesis_id]]
            partial_ids.setdefault(request, prefix).append(step.token_id)
            assert self.on_step
            self.on_step(partial_ids.items)
            return request.tag in self.stopped_tags and len(partial_ids[request]) > text_offset

        return add_token

    def _group_by_call(
        self, requests: Sequence[Request], decoding: Decoding
    ) -> dict[_CallKey, list[list[int]]]:
        """Return, for each call, the request indices that each of its prompts serves."""
        calls: dict[_CallKey, list[list[int]]] = {}
        for request, indices in group_indices(replace(r, rank=0) for r in requests).items():
            plans_act = bool(self.act_ids) and request.act is None
            quote = tuple(encode_quote(self.prompt_format, request))
            argmax = [i for i in indices if self._starts_with_argmax(requests[i], decoding)]
            others = [i for i in indices if i not in argmax]
            for group, is_argmax in [*(([i], True) for i in argmax), (others, False)]:
                if group:
                    key = _CallKey(len(group), plans_act, is_argmax, request.is_retry, quote)
                    calls.setdefault(key, []).append(group)
        return calls

    def _build_options(
        self, key: _CallKey, decoding: Decoding, suppressed_ids: Set[int]
    ) -> dict[str, Any]:
        end_id, size = self.prompt_format.end, NO_REPEAT_NGRAM_SIZE
        allowed_ids = {end_id, *(self.act_ids if key.plans_act else ())}
        suppressed = [[token] for token in (self.control_ids | suppressed_ids) - allowed_ids]
        if key.quote:
            quote = [*key.quote, end_id]
            suppressed += [quote[i : i + size] for i in range(max(len(quote) - size + 1, 1))]
        options: dict[str, Any] = {
            "suppress_sequences": [_name_tokens(ids) for ids in suppressed],
            "no_repeat_ngram_size": size if key.is_retry else 0,
        }
        if decoding.method == "beam":
            options |= {"beam_size": decoding.beams, "num_hypotheses": decoding.beams}
        elif decoding.is_sampling and decoding.top_k > 1:
            options |= {
                "sampling_topk": min(decoding.top_k, len(self.prompt_format.tokenizer)),
                "sampling_topp": decoding.top_p,
                "sampling_temperature": decoding.temperature,
                "num_hypotheses": key.candidate_count,
                "return_alternatives": key.starts_with_argmax,  # one argmax step, then sampling
            }
        return options

    def _call_engine(
        self,
        prompts: Sequence[TokenIds],
        prefixes: list[list[int]],
        min_length: int,
        max_length: int,
        on_token: Callable[[int | None, Any], bool] | None = None,
        **options: Any,
    ) -> list[Any]:
        """Generate between `min_length` and `max_length` tokens after each prefix."""
        options = {"beam_size": 1, "end_token": [self.prompt_format.end], **options}
        options["return_end_token"] = True
        if self.prompt_format.causal:
            # In a batch, what a prompt has beyond the shortest would be read a token at a time.
            options |= {"min_length": min_length, "max_length": max_length}
            options["include_prompt_in_result"] = False
            starts = (_name_tokens([*a, *b]) for a, b in zip(prompts, prefixes, strict=True))
            callbacks = (on_token and partial(on_token, index) for index in range(len(prompts)))
            return [
                self.engine.generate_batch([start], callback=callback, **options)[0]
                for start, callback in zip(starts, callbacks, strict=True)
            ]
        return self.engine.translate_batch(
            [_name_tokens(prompt) for prompt in prompts],
            [_name_tokens(prefix) for prefix in prefixes],
            min_decoding_length=len(prefixes[0]) + min_length,
            max_decoding_length=len(prefixes[0]) + max_length,
            callback=on_token and partial(on_token, None),
            **_BATCH_OPTIONS,
            **options,
        )


def _name_tokens(ids: Iterable[int]) -> list[str]:
    return [str(i) for i in ids]
