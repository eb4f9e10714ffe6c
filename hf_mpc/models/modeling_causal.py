"""Any decoder of `AutoModelForCausalLM`, trained on threads with plain-text headers."""

from functools import cache
from typing import Any

from transformers import AutoModelForCausalLM

from hf_mpc.generation.backends.decoders import StockDecoder
from hf_mpc.models.base import LOADING_DEFAULTS, ConversationModel
from hf_mpc.models.saved_annotators import load_annotators
from hf_mpc.prompts.text_format import TextFormat


class CausalConversationModel(ConversationModel):
    """Adds `reply` and `plan` to a stock causal language model.

    The weights, the config class and `forward` stay those of the stock model, so the same repo
    also loads with `AutoModelForCausalLM` and no remote code.
    """

    prompt_format_class = TextFormat
    decoder_class = StockDecoder
    pipeline_auto_class = "AutoModel"

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Load the stock model with `AutoModelForCausalLM`, and add this class to it."""
        source = pretrained_model_name_or_path
        options = LOADING_DEFAULTS | kwargs | {"trust_remote_code": False}
        options.pop("_from_auto", None)
        loaded = AutoModelForCausalLM.from_pretrained(source, *args, **options)
        model = cls.extend_stock_model(loaded[0] if isinstance(loaded, tuple) else loaded)
        options.pop("config", None)
        model.annotators = load_annotators(source, model.config, **options)
        return loaded

    @classmethod
    def extend_stock_model(cls, model: Any) -> Any:
        """Make `model`, a stock causal language model, an instance of this class too."""
        model.__class__ = _create_model_class(vars(cls).get("_mixin", cls), model.__class__)
        return model

    @classmethod
    def register_for_auto_class(cls, auto_class: Any = "AutoModel") -> None:
        """Do nothing: `AutoModel` calls this, but `save_pretrained` writes its own `auto_map`."""

    def get_auto_classes(self: Any) -> dict[str, type]:
        return {"AutoModel": self._mixin}


@cache
def _create_model_class(mixin: type, stock_class: type) -> type:
    # With the stock name and module, `architectures` and the checkpoint's keys stay stock too.
    attributes = {"__module__": stock_class.__module__, "_mixin": mixin}
    return type(stock_class.__name__, (mixin, stock_class), attributes)
