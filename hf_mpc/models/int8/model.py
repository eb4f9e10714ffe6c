"""A model whose weights are converted to int8."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ctranslate2
import torch

from hf_mpc.generation.backends.base import Backend
from hf_mpc.generation.backends.ctranslate2_backend import CTranslate2Backend
from hf_mpc.generation.replier import Replier
from hf_mpc.models.families.base import Family
from hf_mpc.models.int8.conversion import get_or_convert_model
from hf_mpc.models.repo_config import find_repo_file, read_adapter_config, read_config
from hf_mpc.models.saved_annotators import load_annotators
from hf_mpc.prompts.base import PromptFormat
from hf_mpc.utils.formats import ANNOTATORS_FILE

_ENGINE_LOCK = threading.RLock()  # CTranslate2 has one seed for the whole process


class Int8Model(Replier):
    """The model of `family` in `source`. It has `reply` and `plan`, and cannot be trained."""

    def __init__(self, source: str, family: Family):
        self.config, self._family = family.build_config(read_config(source)), family
        adapter = read_adapter_config(source)
        self.config.name_or_path = adapter["base_model_name_or_path"] if adapter else source
        has_annotators = find_repo_file(source, ANNOTATORS_FILE) is not None
        self.annotators = load_annotators(
            source if has_annotators else self.config.name_or_path, self.config
        )
        is_seq2seq = self.config.is_encoder_decoder
        engine_class = ctranslate2.Translator if is_seq2seq else ctranslate2.Generator
        directory = str(get_or_convert_model(source, family))
        thread_count = torch.get_num_threads()
        self._engine = engine_class(directory, compute_type="int8", intra_threads=thread_count)

    def layout(self, tokenizer: Any) -> PromptFormat:
        return self._family.prompt_format_class(self.spec, tokenizer, self.annotators)

    @contextmanager
    def open_backend(self, tokenizer: Any) -> Iterator[Backend]:
        with _ENGINE_LOCK:
            yield CTranslate2Backend(self._engine, self.layout(tokenizer), self.config.vocab_size)
