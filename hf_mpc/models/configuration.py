"""The configs of the papers' three models."""

from dataclasses import dataclass
from typing import Any

from transformers import BartConfig, GPT2Config, T5Config

from hf_mpc.utils.formats import FORMAT_VERSION


@dataclass(kw_only=True, repr=False, eq=False)
class ConversationFields:
    """What each of these models adds to its base's config.

    Attributes:
        layout: The fields of a `LayoutSpec`.
        act_weight: The weight of an act token in the loss (alpha in the discourse paper).
        label_smoothing: Use this, as `Trainer`'s own smoothing bypasses the weighted loss.
        pseudonyms: Whether the model was trained on text with names and secrets replaced.
    """

    format_version: int = FORMAT_VERSION
    layout: dict[str, Any] | None = None
    act_weight: float = 1.0
    act_token_ids: list[int] | None = None
    unlabelled_token_id: int | None = None
    label_smoothing: float = 0.0
    pseudonyms: bool = False
    supports_packing = True  # see `get_max_packed_length`


# Each has its own model type, so that loading without the remote code fails and does not quietly
# give a plain base model.
class DiscoursePlanningBartConfig(BartConfig, ConversationFields):
    model_type = "discourse_planning_bart"


class DiscoursePlanningT5Config(T5Config, ConversationFields):
    """With `untied_lm_head`, the output layer has its own weights, as in T5 1.1 and Flan-T5."""

    model_type = "discourse_planning_t5"
    untied_lm_head = False


class MetaContextGPT2Config(GPT2Config, ConversationFields):
    model_type = "meta_context_gpt2"
