"""A plain language model, prompted through its chat template, as a system."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np
from transformers import AutoModelForCausalLM, GenerationConfig

from hf_mpc.errors import MpcError
from hf_mpc.evaluation.cases import Case, Cases
from hf_mpc.evaluation.likelihood import ScoringCase, create_scoring_case, score_cases
from hf_mpc.evaluation.systems.chat_format import ChatFormat
from hf_mpc.evaluation.systems.chat_prompts import (
    CHAT_STYLES,
    LOG_STYLE,
    ChatPrompt,
    remove_header,
    sample_training_cases,
    select_prompt,
)
from hf_mpc.evaluation.systems.local_model import LocalModel
from hf_mpc.generation.backends.base import Backend, Request
from hf_mpc.generation.backends.decoders import StockDecoder
from hf_mpc.generation.backends.torch_backend import open_torch_backend
from hf_mpc.generation.decoding import generate_candidates
from hf_mpc.generation.options import Decoding
from hf_mpc.generation.reranking import select_candidates
from hf_mpc.models.control_tokens import configure_padding
from hf_mpc.models.families.causal import CAUSAL
from hf_mpc.models.repo_config import read_config
from hf_mpc.prompts.spec import PromptSpec
from hf_mpc.utils.devices import select_device, supports_bf16
from hf_mpc.utils.hub_errors import translate_hub_errors
from hf_mpc.utils.logging import hide_library_progress_bars

_MAX_CONTEXT_LENGTH, _MIN_TARGET_LENGTH, _MAX_TARGET_LENGTH = 4096, 64, 1024  # tokens
_DEFAULT_TARGET_LENGTH = 256  # without training replies to derive it from
_MIN_SINGLE_LINE_FRACTION = 0.95


class PromptedModel(LocalModel):
    """A stock decoder-only model, with the prompt that gives it the fewest bits per byte.

    It decodes with the same options and code as a trained model. No code of its repo is run.
    """

    type_name = "prompted model"

    def __init__(self, source: str | Path, device: str = "auto", revision: str | None = None):
        super().__init__(source, device, revision)
        config = read_config(self._source, revision)
        if config.get("is_encoder_decoder"):
            raise MpcError(
                f"{source} is a plain encoder-decoder model, and only decoder-only models can be "
                "prompted; fine-tune it with `hf-mpc train`"
            )
        CAUSAL.build_config(config)  # rejects what is not a causal language model

    def _load_model(self) -> tuple[Any, Any]:
        device = select_device(self._device)
        dtype = "auto" if device.type == "cuda" and supports_bf16(device) else "float32"
        with hide_library_progress_bars(), translate_hub_errors(self._source):
            model = AutoModelForCausalLM.from_pretrained(
                self._source, revision=self._revision, dtype=dtype, trust_remote_code=False
            )
            tokenizer = CAUSAL.load_tokenizer(self._source, self._revision)
        configure_padding(tokenizer, pad_left=True)
        return model.to(device).eval(), tokenizer

    def _get_prompt_format(self, cases: Cases) -> ChatFormat:
        model, tokenizer = self._model_and_tokenizer
        texts = [case.reply["text"].strip() for case in sample_training_cases(cases)]
        spec = self._build_spec(texts)
        single_line_count = sum("\n" not in text for text in texts)
        is_single_line = single_line_count > _MIN_SINGLE_LINE_FRACTION * len(texts)

        def compute_bits_per_byte(prompt: ChatPrompt, items: list[Case]) -> float:
            candidate = ChatFormat(spec, tokenizer, prompt, is_single_line)
            scoring_cases = [self._encode_case(candidate, case, {}) for case in items]
            with self._open_backend(candidate) as backend:
                scores = score_cases(backend, model.device, scoring_cases)
            bits, byte_count = np.sum([values["bits_per_byte"] for values, _ in scores], axis=0)
            return float(bits / max(byte_count, 1))

        styles = (*CHAT_STYLES, LOG_STYLE)
        prompt, tuning = select_prompt(cases, styles, "bits per byte", compute_bits_per_byte, min)
        prompt_format = ChatFormat(spec, tokenizer, prompt, is_single_line)
        example = tokenizer.decode(prompt_format.encode_prompt(cases.items[0]))
        self.metadata |= {"prompt": tuning, "prompt_example": example}
        # The repo's own settings, such as a repetition penalty, would apply on one path only.
        ids = {"eos_token_id": prompt_format.end, "pad_token_id": prompt_format.end}
        model.generation_config = GenerationConfig(**ids)
        return prompt_format

    def _build_spec(self, training_texts: list[str]) -> PromptSpec:
        """Allow replies a quarter longer than the longest of `training_texts`."""
        model, tokenizer = self._model_and_tokenizer
        position_count = CAUSAL.get_position_count(model.config) or _MAX_CONTEXT_LENGTH
        context_length = min(position_count, _MAX_CONTEXT_LENGTH)
        lengths = (len(tokenizer.encode(text, verbose=False)) * 5 // 4 for text in training_texts)
        target_length = max(max(lengths, default=_DEFAULT_TARGET_LENGTH), _MIN_TARGET_LENGTH)
        target_length = min(target_length, _MAX_TARGET_LENGTH, context_length // 3)
        delimiter_length = 8  # a delimiter of plain text has several tokens
        return PromptSpec(
            style="text",
            max_source_length=context_length - target_length - delimiter_length,
            max_target_length=target_length,
        )

    def _open_backend(self, prompt_format: Any) -> AbstractContextManager[Backend]:
        model, _ = self._model_and_tokenizer
        return open_torch_backend(model, prompt_format, StockDecoder(model))

    def _encode_case(
        self, prompt_format: Any, case: Case, negatives: dict[str, Sequence[str]]
    ) -> ScoringCase:
        prompt = prompt_format.encode_prompt(case)
        return create_scoring_case(prompt_format, prompt, None, case.reply["text"], negatives)

    def _generate_texts(
        self, prompt_format: Any, items: Sequence[Case], decoding: dict[str, Any]
    ) -> list[str]:
        options = Decoding.from_options(decoding)
        count = options.count_candidates(1)
        prompts = [tuple(prompt_format.encode_prompt(case)) for case in items]
        requests = [
            Request(prompt, case.addressee["text"], None, rank)
            for prompt, case in zip(prompts, items, strict=True)
            for rank in range(count)
        ]
        texts = []
        with self._open_backend(prompt_format) as backend:
            generated = generate_candidates(backend, requests, options)
            for index, (prompt, case) in enumerate(zip(prompts, items, strict=True)):
                candidates = generated[index * count : (index + 1) * count]
                if options.reranks:
                    candidates = select_candidates(backend, prompt, candidates, options.method, 1)
                texts.append(remove_header(candidates[0].text, case))
        return texts
