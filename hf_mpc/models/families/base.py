"""What training, loading and the int8 backend need to know about a model family."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from hf_mpc.prompts.spec import PromptSpec


@dataclass(frozen=True, kw_only=True)
class Family(ABC):
    """A way to turn a pretrained base into a model with `reply` and `plan`.

    Attributes:
        name: The value of `--model`.
        model_class_path: `module:Class` of its `ConversationModel`.
        prompt_format_path: `module:Class` of the `PromptFormat` of that class.
        style: The `style` of its `PromptSpec`.
        default_base: The Hub id to start from without `--base`.
        default_gpu_base: Takes the place of `default_base` on a GPU, if set.
        default_settings: Values for the fields of `TrainConfig` that the user leaves unset.
    """

    name: str
    model_class_path: str
    prompt_format_path: str
    style: str
    default_base: str
    default_gpu_base: str | None = None
    default_settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def model_class(self) -> Any:
        """The model class, imported on first use because that takes seconds."""
        return resolve_name(self.model_class_path)

    @property
    def prompt_format_class(self) -> Any:
        """The prompt format's class, which imports faster than the model class."""
        return resolve_name(self.prompt_format_path)

    @abstractmethod
    def owns_config(self, config: Mapping[str, Any]) -> bool:
        """Whether `config`, the content of a config.json, is that of a model of this family."""

    @abstractmethod
    def accepts_base(self, config: Mapping[str, Any]) -> bool:
        """Whether this family can start from the model whose config.json holds `config`."""

    @abstractmethod
    def build_config(self, config: Mapping[str, Any]) -> Any:
        """Return the transformers config for `config`, the config.json of a model or of a base."""

    @abstractmethod
    def load_tokenizer(self, base: str, revision: str | None = None) -> Any:
        """Return the tokenizer of `base`."""

    @abstractmethod
    def adapt_base(self, model: Any, tokenizer: Any, spec: PromptSpec, pseudonyms: bool) -> None:
        """Change a loaded base `model` and its `tokenizer` to suit `spec`."""

    @abstractmethod
    def get_lora_options(self, model: Any, prompt_format: Any) -> dict[str, Any]:
        """Return the arguments of `LoraConfig` that select what to train in `model`."""

    def select_training_dtype(self, config: Any, frozen: bool, precision: str) -> str:
        """Return the dtype in which to load the base with `config`; `frozen` is true for LoRA."""
        return "float32"

    def get_position_count(self, config: Any) -> int | None:
        """Return the number of positions of the base with `config`, or None without a limit."""
        return getattr(config, "max_position_embeddings", None)

    def complete_adapter(self, model: Any, tokenizer: Any, directory: Path) -> bool:
        """Add what `load_model` needs to the peft adapter of `model` in `directory`.

        Returns:
            True if the adapter fits the unchanged stock base. False if it needs its own base.
        """
        return False

    def prepare_for_int8(self, model: Any) -> str:
        """Change `model` for CTranslate2, and return the config name of its converter."""
        return type(model.config).__name__
