"""The interface of a prompt format. Training, scoring and generation all encode through it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from hf_mpc.annotators.collection import Annotators
from hf_mpc.prompts.example import Example, LabelType
from hf_mpc.prompts.sources import encode_sources
from hf_mpc.prompts.spec import PromptSpec
from hf_mpc.schema import Message, replace_surrogates

RECENT_TURN_COUNT = 3  # the meta-context paper's context
_MAX_CHARACTERS_PER_TOKEN = 16  # avoids tokenizing text that would be truncated anyway


class PromptFormat(ABC):
    """A `PromptSpec` bound to a tokenizer and to annotators.

    Attributes:
        causal: Whether one decoder reads both the prompt and the target.
        predicts_header: Whether the model also learns each message's speaker and addressee.
        start: The ids that every target starts with.
        end: The id that ends a reply.
        control_ids: The ids that users' text never yields.
        planned_act_ids: The id of each act, if the decoder chooses it as a single token.
    """

    causal: bool
    predicts_header = False
    start: list[int]
    end: int
    control_ids: set[int]
    planned_act_ids: dict[str, int]

    def __init__(self, spec: PromptSpec, tokenizer: Any, annotators: Annotators | None = None):
        self.spec, self.tokenizer = spec, tokenizer
        self.annotators = annotators or Annotators()

    @abstractmethod
    def encode_thread(self, messages: Sequence[Message]) -> "EncodedThread":
        """Return an object that builds the examples of `messages`."""

    @abstractmethod
    def encode_target_prefix(self, act: str | None) -> tuple[list[int], list[int]]:
        """Return the ids that precede the text in a target with `act`, and their label types."""

    @abstractmethod
    def _tokenize_text(self, text: str) -> list[int]:
        """Return the ids of stripped, non-empty `text`; none of them delimits a message."""

    def encode(self, text: str, limit: int) -> list[int]:
        """Return at most `limit` ids for a user's `text`."""
        text = replace_surrogates(text.strip()[: limit * _MAX_CHARACTERS_PER_TOKEN])
        return self._tokenize_text(text)[:limit] if text else []

    def encode_reply_text(self, text: str, limit: int) -> tuple[list[int], list[int]]:
        """Return the ids and label types of `text` and the end token, at most `limit` in all.

        A truncated text gets no end token, so that a model never learns to stop in mid-sentence.
        """
        ids = self.encode(text, limit)
        truncated = len(ids) == limit or len(text.strip()) > limit * _MAX_CHARACTERS_PER_TOKEN
        ids = ids[: limit - 1]
        types: list[int] = [
            LabelType.UNKNOWN if token in self.control_ids else LabelType.TEXT for token in ids
        ]
        return (ids, types) if truncated else ([*ids, self.end], [*types, LabelType.END])

    def encode_target(self, act: str | None, text: str) -> tuple[list[int], list[int]]:
        """Return the ids and label types of a reply with `act` and `text`."""
        prefix, prefix_types = self.encode_target_prefix(act)
        limit = max(self.spec.max_target_length - len(prefix), 2)
        ids, types = self.encode_reply_text(text, limit)
        return prefix + ids, prefix_types + types

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text of generated `ids`, without control tokens."""
        text_ids = [token for token in ids if token not in self.control_ids]
        return self.clean_text(self.tokenizer.decode(text_ids))

    def clean_text(self, text: str) -> str:
        """Return generated `text` stripped, and with nothing that reads as a control token."""
        # Ordinary tokens can spell a control token. Without its brackets it cannot pass for one.
        if "<" in text or "[" in text:
            for token in self.tokenizer.convert_ids_to_tokens(sorted(self.control_ids)):
                text = text.replace(token, f" {token[1:-1]} ")
        return text.strip()

    def examples(self, messages: Sequence[Message]) -> Iterator[Example]:
        """Yield an `Example` for every message after the first."""
        thread = self.encode_thread(messages)
        return (thread.build_example(index) for index in range(1, len(messages)))

    def prompt(
        self, messages: Sequence[Message], speaker: str, to: int | None, role: str | None = None
    ) -> list[int]:
        """Return the prompt for the reply of `speaker`, in `role`, to the message at index `to`."""
        reply = Message(speaker=speaker, text="", reply_to=to, act=None, role=role)
        return self.encode_thread([*messages, reply]).build_example(len(messages)).prompt


class EncodedThread(ABC):
    """A thread whose messages are tokenized at most once, however many replies use them."""

    def __init__(self, prompt_format: PromptFormat, messages: Sequence[Message]):
        self.spec, self.messages = prompt_format.spec, messages
        self._encode, self._annotators = prompt_format.encode, prompt_format.annotators
        self._text_ids: dict[int, list[int]] = {}

    @abstractmethod
    def build_example(self, index: int, history_indices: list[int] | None = None) -> Example:
        """Return the message at `index` as a reply, by default after `select_history(index)`."""

    @abstractmethod
    def fits_prompt(self, index: int, history_indices: list[int], fraction: float = 1.0) -> bool:
        """Whether the prompt of the reply at `index` fits in `fraction` of the limits."""

    @abstractmethod
    def _rank_history(self, index: int) -> list[int]:
        """Return the indices that may be in the history of `index`, most important first."""

    def _get_source_delimiters(self) -> tuple[list[int], list[int]]:
        """Return the ids before and after a retrieved thread."""
        return [], []

    @cached_property
    def _source_ids(self) -> list[int]:
        if not (sources := self.messages[0].get("retrieved")):
            return []
        delimiters = self._get_source_delimiters()
        return encode_sources(sources, self._encode, delimiters, self.spec.source_budget)

    def _count_free_tokens(self, fraction: float) -> float:
        return (self.spec.max_source_length - len(self._source_ids)) * fraction

    def select_history(self, index: int, fraction: float = 1.0) -> list[int]:
        """Return the sorted history indices of the reply at `index`, in `fraction` of the limits.

        The addressee is always among them.
        """
        if self.spec.context == "turns":
            return select_recent_turns(self.messages, index)
        selected: list[int] = []
        for candidate in dict.fromkeys(self._rank_history(index)):
            if selected and not self.fits_prompt(index, [*selected, candidate], fraction):
                break
            selected.append(candidate)
        return sorted(selected)

    def _list_ancestors(self, index: int, max_count: int) -> list[int]:
        ancestors: list[int] = []
        parent = self.messages[index]["reply_to"]
        while parent is not None and len(ancestors) < max_count:
            ancestors.append(parent)
            parent = self.messages[parent]["reply_to"]
        return ancestors

    def _get_text_ids(self, index: int) -> list[int]:
        if index not in self._text_ids:
            limit = self.spec.max_message_length or self.spec.max_source_length // 4 - 2
            self._text_ids[index] = self._encode(self.messages[index]["text"], limit)
        return self._text_ids[index]

    def _compute_meta_context(self, index: int) -> tuple[str | None, str | None]:
        """Return the question flags and the topic and entity list; None for an unused one."""
        meta, annotators = self.spec.meta, self._annotators
        texts = [self.messages[i]["text"] for i in select_recent_turns(self.messages, index)]
        flags = phrases = None
        if "questions" in meta:
            flags = "-".join("Y" if annotators.is_question(text) else "N" for text in texts)
        if "topics" in meta or "entities" in meta:
            topic_words = annotators.get_topic_words(texts) if "topics" in meta else []
            entities = annotators.extract_entities(texts) if "entities" in meta else []
            phrases = ", ".join([*topic_words, *entities])
        return flags, phrases


def select_recent_turns(messages: Sequence[Message], index: int) -> list[int]:
    """Return the three indices before `index`; an earlier addressee replaces the oldest."""
    turns = list(range(max(index - RECENT_TURN_COUNT, 0), index))
    addressee = messages[index]["reply_to"]
    return turns if addressee is None or addressee in turns else [addressee, *turns[1:]]
