"""GPT-2 that reads question flags, topics and entities before it writes (DSRNet)."""

from typing import Any

import torch
from torch.nn import functional
from transformers import GPT2LMHeadModel

from hf_mpc.generation.backends.decoders import GPT2Decoder
from hf_mpc.models.configuration import MetaContextGPT2Config
from hf_mpc.models.token_model import TokenConversationModel
from hf_mpc.scoring.loss import IGNORE_INDEX


class MetaContextGPT2(TokenConversationModel, GPT2LMHeadModel):
    """Writes a reply after `history [eoc] flags [eoq] words [eot] [sep]`. See `reply`.

    To train it, pass prompt and reply as `input_ids`, and the same ids as `labels` with -100 in
    place of the prompt.
    """

    config_class = MetaContextGPT2Config
    decoder_class = GPT2Decoder
    pipeline_auto_class = "AutoModelForCausalLM"

    def __init__(self, config: MetaContextGPT2Config):
        super().__init__(config)
        self.loss_type = "ForCausalLM"  # tells Trainer that a first label is never predicted

    # `generate` makes positions for left-padded batches only if `position_ids` is named here.
    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        position_ids: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        logits_to_keep: int | torch.Tensor = 0,
        **kwargs: Any,
    ) -> Any:
        return self._forward_with_loss(
            None if labels is None else functional.pad(labels[..., 1:], (0, 1), value=IGNORE_INDEX),
            input_ids=input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            logits_to_keep=logits_to_keep,
            **kwargs,
        )
