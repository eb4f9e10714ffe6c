"""What BART, T5 and GPT-2 share: control tokens, their own config class and the weighted loss."""

from typing import Any

from hf_mpc.models.base import LOADING_DEFAULTS, ConversationModel
from hf_mpc.models.saved_annotators import load_annotators
from hf_mpc.prompts.token_format import TokenFormat
from hf_mpc.scoring.loss import compute_weighted_loss


class TokenConversationModel(ConversationModel):
    """A mixin for the papers' models, whose `forward(labels=...)` returns the act-weighted loss."""

    prompt_format_class = TokenFormat

    def get_auto_classes(self) -> dict[str, type]:
        model_class = type(self)
        classes = {"AutoConfig": type(self.config), "AutoModel": model_class}
        return classes | {self.pipeline_auto_class: model_class}

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Load the model as transformers does, and then its annotators."""
        source, kwargs = pretrained_model_name_or_path, LOADING_DEFAULTS | kwargs
        loaded = super().from_pretrained(source, *args, **kwargs)  # type: ignore[misc]
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        kwargs.pop("config", None)
        model.annotators = load_annotators(source, model.config, **kwargs)
        return loaded

    def _forward_with_loss(self, labels: Any, **inputs: Any) -> Any:
        """Run the stock `forward`; `labels` must be aligned with the logits."""
        label_count = inputs.pop("num_items_in_batch", None)
        return_dict = inputs.pop("return_dict", None) is not False
        if labels is not None:
            inputs["use_cache"] = False
        outputs = super().forward(**inputs, return_dict=True)  # type: ignore[misc]
        if labels is not None:
            loss = compute_weighted_loss(outputs.logits, labels, self.config, label_count)
            outputs = type(outputs)(loss=loss, **outputs)
        return outputs if return_dict else outputs.to_tuple()
