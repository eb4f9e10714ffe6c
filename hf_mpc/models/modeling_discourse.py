"""BART and T5 that plan a dialogue act before they write (Chernyavskiy and Ilvovsky, 2023)."""

from typing import Any

import torch
from transformers import BartForConditionalGeneration, T5ForConditionalGeneration

from hf_mpc.generation.backends.decoders import BartDecoder, T5Decoder
from hf_mpc.models.configuration import DiscoursePlanningBartConfig, DiscoursePlanningT5Config
from hf_mpc.models.token_model import TokenConversationModel


class DiscoursePlanning(TokenConversationModel):
    """An encoder-decoder whose `forward(labels=...)` returns the act-weighted loss."""

    pipeline_auto_class = "AutoModelForSeq2SeqLM"
    prepare_decoder_input_ids_from_labels: Any

    # `generate` and `Trainer` read this signature to learn which inputs to pass.
    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        decoder_input_ids: torch.Tensor | None = None,
        decoder_attention_mask: torch.Tensor | None = None,
        encoder_outputs: Any = None,
        labels: torch.Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        has_decoder_inputs = (
            decoder_input_ids is not None or kwargs.get("decoder_inputs_embeds") is not None
        )
        if labels is not None and not has_decoder_inputs:
            decoder_input_ids = self.prepare_decoder_input_ids_from_labels(labels)
        return self._forward_with_loss(
            labels,
            input_ids=input_ids,
            attention_mask=attention_mask,
            decoder_input_ids=decoder_input_ids,
            decoder_attention_mask=decoder_attention_mask,
            encoder_outputs=encoder_outputs,
            **kwargs,
        )


class DiscoursePlanningBart(DiscoursePlanning, BartForConditionalGeneration):
    """BART that writes `<act> text` for a linearized thread. See `reply`."""

    config_class = DiscoursePlanningBartConfig
    decoder_class = BartDecoder


class DiscoursePlanningT5(DiscoursePlanning, T5ForConditionalGeneration):
    """T5 that writes `<act> text` for a linearized thread. See `reply`.

    T5's vocabulary lacks some characters of code, such as `{`, `<` and `~`; BART has them all.
    """

    config_class = DiscoursePlanningT5Config
    decoder_class = T5Decoder

    def __init__(self, config: DiscoursePlanningT5Config):
        if config.untied_lm_head:
            self.untie_lm_head()
        super().__init__(config)

    def untie_lm_head(self) -> None:
        """Stop transformers from tying `lm_head` to the embeddings, as it does for every T5."""
        tied_keys = T5ForConditionalGeneration._tied_weights_keys
        self._tied_weights_keys = {k: v for k, v in tied_keys.items() if k != "lm_head.weight"}
