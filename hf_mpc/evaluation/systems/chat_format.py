"""The prompt format of a plain language model: a `ChatPrompt` inside its chat template."""

import re
from collections.abc import Sequence
from typing import Any

from hf_mpc.errors import MpcError
from hf_mpc.evaluation.cases import Case
from hf_mpc.evaluation.systems.chat_prompts import (
    LOG_DELIMITER,
    LOG_STYLE,
    MAX_HISTORY_CHARACTERS,
    ChatPrompt,
    format_chat,
)
from hf_mpc.prompts.base import EncodedThread, PromptFormat
from hf_mpc.prompts.example import LabelType
from hf_mpc.prompts.spec import PromptSpec
from hf_mpc.schema import Message

_SENTINEL = "hfmpcsentinel"
_PLAIN_DELIMITER = "\n\nUser"  # ends the assistant's turn where there is no chat template


class ChatFormat(PromptFormat):
    """Lets a plain model score and decode through the same code as a trained one.

    Without a chat template, turns are labelled `User:` and `Assistant:`.

    Args:
        spec: The length limits.
        tokenizer: The model's tokenizer.
        chat_prompt: The prompt to encode.
        is_single_line: Whether replies are single lines, so that a line break may end generation.
    """

    causal = True

    def __init__(
        self, spec: PromptSpec, tokenizer: Any, chat_prompt: ChatPrompt, is_single_line: bool
    ) -> None:
        super().__init__(spec, tokenizer)
        self.start, self.planned_act_ids, self._chat_prompt = [], {}, chat_prompt
        added_tokens = {*tokenizer.all_special_tokens, *tokenizer.get_added_vocab()}
        markers = sorted(token for token in added_tokens if re.fullmatch(r"[<\[].+", token))
        self._marker_pattern = re.compile("|".join(map(re.escape, markers)) or "(?!)")
        self.end = self._find_end_of_turn()
        # The text that ends a reply where no special token does, and the text that ends generation.
        self._delimiter = "" if tokenizer.chat_template else _PLAIN_DELIMITER
        self._delimiter = LOG_DELIMITER if chat_prompt.style == LOG_STYLE else self._delimiter
        self._stop_string = "\n" if self._delimiter and is_single_line else self._delimiter
        special_ids = {self.end, *tokenizer.convert_tokens_to_ids(markers)}
        if (
            self._stop_string == "\n"
            and tokenizer.decode(ids := self._encode_text("\n")[-1:]) == "\n"
        ):
            self.end = ids[0]
        self.control_ids = {self.end, *special_ids, *tokenizer.all_special_ids}

    def format_prompt(self, case: Case, max_characters: int = MAX_HISTORY_CHARACTERS) -> str:
        """Return the prompt of `case` as text. No text of the thread becomes a special token."""
        messages = [
            {**message, "content": self._break_markers(message["content"])}
            for message in self._chat_prompt.build_messages(case, max_characters)
        ]
        prefill = messages.pop()["content"] if self._chat_prompt.style == LOG_STYLE else ""
        if self.tokenizer.chat_template:
            return self._apply_template(messages, add_generation_prompt=True) + prefill
        return prefill or f"{format_chat(messages)}\n\nAssistant:"

    def encode_prompt(self, case: Case) -> list[int]:
        """Return the ids of the prompt of `case`, with as much history as the limit allows."""
        max_characters, has_template = MAX_HISTORY_CHARACTERS, bool(self.tokenizer.chat_template)
        while max_characters:
            text = self.format_prompt(case, max_characters)
            ids = self.tokenizer.encode(text, add_special_tokens=not has_template, verbose=False)
            if len(ids) <= self.spec.max_source_length:
                return ids
            max_characters = max_characters * 3 // 4
        raise MpcError(
            f"{self.tokenizer.name_or_path} has room for {self.spec.max_source_length} prompt "
            "tokens, which is too few for the instruction; use a model with a longer context"
        )

    def prompt(
        self, messages: Sequence[Message], speaker: str, to: int | None, role: str | None = None
    ) -> list[int]:
        reply = Message(speaker=speaker, text="", reply_to=to, act=None, role=role)
        return self.encode_prompt(Case("", [*messages, reply], len(messages)))

    def encode_thread(self, messages: Sequence[Message]) -> EncodedThread:
        raise TypeError("a plain model has no training examples; call `encode_prompt`")

    def encode_target_prefix(self, act: str | None) -> tuple[list[int], list[int]]:
        return [], []

    def encode_reply_text(self, text: str, limit: int) -> tuple[list[int], list[int]]:
        ids, label_types = super().encode_reply_text(text, limit)
        if label_types[-1] != LabelType.END:
            return ids, [LabelType.TEXT] * len(ids)
        text_count = len(ids) - 1
        if self._delimiter:  # tokenized with the text, as a token may span both
            ids = self._tokenize_text(text.strip() + self._delimiter)
            text_count = min(text_count, len(ids) - 1)
        return ids, [*[LabelType.TEXT] * text_count, *[LabelType.END] * (len(ids) - text_count)]

    def decode(self, ids: Sequence[int]) -> str:
        text = self.tokenizer.decode(ids, skip_special_tokens=True).strip()
        return text.partition(self._stop_string)[0].strip() if self._stop_string else text

    def _tokenize_text(self, text: str) -> list[int]:
        return self._encode_text(self._break_markers(f" {text}" if self._delimiter else text))

    def _encode_text(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def _break_markers(self, text: str) -> str:
        return self._marker_pattern.sub(lambda match: f"{match[0][0]} {match[0][1:]}", text)

    def _apply_template(self, messages: list[dict[str, str]], **options: bool) -> str:
        return self.tokenizer.apply_chat_template(
            messages, tokenize=False, enable_thinking=False, **options
        )

    def _find_end_of_turn(self) -> int:
        """Return the first added token that the template puts after an answer, else the EOS."""
        if not self.tokenizer.chat_template:
            return self.tokenizer.eos_token_id
        chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": _SENTINEL}]
        suffix = self._apply_template(chat).rpartition(_SENTINEL)[2].strip()
        added_ids = set(self.tokenizer.get_added_vocab().values())
        matches = (token for token in self._encode_text(suffix) if token in added_ids)
        return next(matches, self.tokenizer.eos_token_id)
