"""The papers' prompt formats, which add control tokens to the vocabulary."""

from collections.abc import Sequence
from typing import Any

from hf_mpc.annotators.collection import Annotators
from hf_mpc.errors import MpcError
from hf_mpc.prompts.base import RECENT_TURN_COUNT, EncodedThread, PromptFormat
from hf_mpc.prompts.example import Example, LabelType
from hf_mpc.prompts.spec import PromptSpec
from hf_mpc.schema import Message

EOS, EOC, EOQ, EOT, SEP = "[eos]", "[eoc]", "[eoq]", "[eot]", "[sep]"
INIT = "<init>"  # the addressee of a message that answers none
UNLABELLED = "<unlabelled>"  # a missing act


def list_control_tokens(spec: PromptSpec) -> list[str]:
    """Return every token that `spec` adds to a tokenizer."""
    tokens = [EOS, EOC, EOQ, EOT, SEP]
    if spec.context == "thread":
        tokens += [INIT, *(f"<u{i}>" for i in range(spec.max_messages))]
        tokens += [f"<s{i}>" for i in range(spec.max_speakers)]
    if spec.reads_acts or spec.plans_acts:
        tokens += [UNLABELLED, *(f"<act:{act}>" for act in spec.acts)]
    return tokens


class TokenFormat(PromptFormat):
    """Encodes a message as its id, speaker, act and addressee tokens, then its text.

    Attributes:
        ids: The id of each control token.
        act_ids: The id of each act's token, whether it is planned or only read.
    """

    def __init__(self, spec: PromptSpec, tokenizer: Any, annotators: Annotators | None = None):
        super().__init__(spec, tokenizer, annotators)
        added, tokens = tokenizer.get_added_vocab(), list_control_tokens(spec)
        if missing := [token for token in tokens if token not in added]:
            raise MpcError(f"the tokenizer lacks {missing[0]}; load the one saved with the model")
        self.ids = {token: added[token] for token in tokens}
        self.control_ids = {*self.ids.values(), *tokenizer.all_special_ids}
        has_acts = UNLABELLED in self.ids
        self.act_ids = {act: self.ids[f"<act:{act}>"] for act in spec.acts if has_acts}
        self.planned_act_ids = self.act_ids if spec.plans_acts else {}
        # Sources and targets are wrapped as the tokenizer wraps them: <s> ... </s> for BART.
        self.causal = spec.style == "causal"
        bos_id = None if self.causal else tokenizer.bos_token_id
        self.start = [] if bos_id is None else [bos_id]
        self.end = self.ids[EOS] if self.causal else tokenizer.eos_token_id

    def encode_thread(self, messages: Sequence[Message]) -> EncodedThread:
        return _TokenThread(self, messages)

    def encode_target_prefix(self, act: str | None) -> tuple[list[int], list[int]]:
        types: list[int] = [LabelType.HEADER] * len(self.start)
        if not self.spec.plans_acts:
            return list(self.start), types
        act_type = LabelType.ACT if act in self.act_ids else LabelType.IGNORED
        return [*self.start, self.get_act_id(act)], [*types, act_type]

    def get_act_id(self, act: str | None) -> int:
        """Return the id of `act`, or of the token for a missing act."""
        return self.act_ids.get(act or "", self.ids[UNLABELLED])

    def _tokenize_text(self, text: str) -> list[int]:
        ids = self.tokenizer.encode(
            " " + text, add_special_tokens=False, split_special_tokens=True, verbose=False
        )
        # T5's ordinary vocabulary holds </s>, so splitting special tokens is not enough.
        return [self.tokenizer.unk_token_id if i in self.control_ids else i for i in ids]


class _TokenThread(EncodedThread):
    def __init__(self, prompt_format: TokenFormat, messages: Sequence[Message]):
        super().__init__(prompt_format, messages)
        self.prompt_format = prompt_format
        self._meta_ids: dict[int, list[int]] = {}

    def build_example(self, index: int, history_indices: list[int] | None = None) -> Example:
        if history_indices is None:
            history_indices = self.select_history(index)
        prompt_format, ids = self.prompt_format, self.prompt_format.ids
        history = prompt_format.start + self._source_ids
        generation_prompt = self._encode_meta_context(index)
        if self.spec.context == "turns":
            for i in history_indices:
                history += [*self._get_text_ids(i), ids[EOS]]
        else:
            message_ids = {i: ids[f"<u{n}>"] for n, i in enumerate([*history_indices, index])}
            speakers = dict.fromkeys(self.messages[i]["speaker"] for i in message_ids)
            speaker_ids = {speaker: ids[f"<s{n}>"] for n, speaker in enumerate(speakers)}

            def encode_header(i: int, with_act: bool) -> list[int]:
                message = self.messages[i]
                act = [prompt_format.get_act_id(message["act"])] if with_act else []
                addressee = message["reply_to"]
                link = ids[INIT] if addressee is None else message_ids.get(addressee, ids[INIT])
                return [message_ids[i], speaker_ids[message["speaker"]], *act, link]

            for i in history_indices:
                history += [*encode_header(i, self.spec.reads_acts), *self._get_text_ids(i)]
                history.append(ids[EOS])
            header = encode_header(index, with_act=False)
            generation_prompt = [*generation_prompt, *header, *self._get_quote_ids(index)]
        separator = ids[SEP] if prompt_format.causal else prompt_format.end
        reply = self.messages[index]
        target, label_types = prompt_format.encode_target(reply["act"], reply["text"])
        return Example(history, [*generation_prompt, separator], target, label_types)

    def fits_prompt(self, index: int, history_indices: list[int], fraction: float = 1.0) -> bool:
        control_count = 4 + self.spec.reads_acts
        length = sum(len(self._get_text_ids(i)) + control_count for i in history_indices)
        length += len(self.prompt_format.start) + len(self._encode_meta_context(index))
        length += len(self._get_quote_ids(index)) + 4
        speakers = {self.messages[i]["speaker"] for i in [*history_indices, index]}
        return (
            length <= self._count_free_tokens(fraction)
            and len(history_indices) + 1 <= self.spec.max_messages * fraction
            and len(speakers) <= self.spec.max_speakers * fraction
        )

    def _rank_history(self, index: int) -> list[int]:
        """The addressee and its ancestors, nearest first; then the others, newest first."""
        max_count = self.spec.max_messages
        return [*self._list_ancestors(index, max_count), *range(index)[: -max_count - 1 : -1]]

    def _get_source_delimiters(self) -> tuple[list[int], list[int]]:
        return [self.prompt_format.ids[EOC]], [self.prompt_format.ids[EOT]]

    def _get_quote_ids(self, index: int) -> list[int]:
        """Return the addressee's text to repeat, unless a decoder has just read it."""
        addressee = self.messages[index]["reply_to"]
        if addressee is None or (self.prompt_format.causal and addressee == index - 1):
            return []
        return self._get_text_ids(addressee)

    def _encode_meta_context(self, index: int) -> list[int]:
        """Return `[eoc] N-Y-N [eoq] words [eot]`, with only the components in `spec.meta`."""
        if not self.spec.meta:
            return []
        if index not in self._meta_ids:
            flags, phrases = self._compute_meta_context(index)
            control = self.prompt_format.ids
            ids = [control[EOC]]
            if flags is not None:
                ids += [*self._encode(flags, 2 * RECENT_TURN_COUNT), control[EOQ]]
            if phrases is not None:
                limit = self.spec.max_meta_length - len(ids) - 1
                ids += [*self._encode(phrases, limit), control[EOT]]
            self._meta_ids[index] = ids
        return self._meta_ids[index]
