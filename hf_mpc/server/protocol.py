"""The request and response bodies of OpenAI's chat completions, with our extra fields."""

import secrets
import time
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from hf_mpc.generation.options import Decoding
from hf_mpc.server.completion import ApiError, Choice, Completion, CompletionQuery
from hf_mpc.server.limits import MAX_CHOICE_COUNT, MAX_MESSAGE_COUNT, MAX_NAME_LENGTH

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]
_MIN_SAMPLING_VALUE = 1e-5  # a lower `temperature` or `top_p` selects the argmax
_IGNORED_FIELDS = {
    *("user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key"),
    "parallel_tool_calls",
}
# Features that no model here has, with the values that leave them off.
_UNSUPPORTED_FIELDS: dict[str, list[Any]] = {
    "frequency_penalty": [0],
    "presence_penalty": [0],
    "logit_bias": [{}],
    "logprobs": [False],
    "top_logprobs": [0],
    "tools": [[]],
    "tool_choice": ["none", "auto"],
    "response_format": [{"type": "text"}],
    "modalities": [["text"]],
}


class _Body(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class TextPart(_Body):
    """One part of a message's content."""

    type: Literal["text"]
    text: str


class ChatMessage(_Body):
    """A message. Without `reply_to`, it answers the previous one."""

    role: Literal["user", "assistant", "system", "developer"]
    content: list[TextPart]
    name: Name | None = None
    reply_to: int | None = None
    act: Name | None = None
    speaker_role: Name | None = None

    @field_validator("content", mode="before")
    @classmethod
    def wrap_text(cls, content: Any) -> Any:
        """Return a string as a list of one part."""
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    @property
    def text(self) -> str:
        """The text of all the parts."""
        return "".join(part.text for part in self.content)


class ChatSource(_Body):
    """An earlier thread for the prompt."""

    thread_id: str | None = None
    title: str | None = None
    url: str | None = None
    question: str | None = None
    answer: str | None = None


class StreamOptions(_Body):
    """With `include_usage`, a stream ends with a chunk that has `usage` and no choices."""

    include_usage: bool = False


class ChatRequest(_Body):
    """The body of `POST /v1/chat/completions`."""

    model_config = ConfigDict(extra="forbid")

    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_MESSAGE_COUNT)
    model: str | None = None
    n: int = Field(1, ge=1, le=MAX_CHOICE_COUNT)
    seed: int | None = None
    stop: list[Name] = Field([], max_length=4)
    temperature: float = Field(Decoding.temperature, ge=0, le=2)
    top_p: float = Field(Decoding.top_p, ge=0, le=1)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    top_k: int = Field(Decoding.top_k, ge=1, le=1000)
    method: Literal["sample", "mbr", "mmi"] = "sample"
    speaker: Name | None = None
    reply_to: int | None = None
    speaker_role: Name | None = None
    act: Name | None = None
    title: str | None = None
    sources: list[ChatSource] | None = Field(None, max_length=100)
    abstain: bool = False
    precision: float | None = Field(None, gt=0, le=1)

    @model_validator(mode="before")
    @classmethod
    def drop_unused_fields(cls, body: Any) -> Any:
        """Return `body` without its fields that have no effect. A null `speaker` has one."""
        if not isinstance(body, dict):
            return body
        return {
            name: [value] if name == "stop" and isinstance(value, str) else value
            for name, value in body.items()
            if (value is not None or name == "speaker")
            and name not in _IGNORED_FIELDS
            and value not in _UNSUPPORTED_FIELDS.get(name, [])
        }

    def list_thread_indices(self) -> list[int]:
        """Return the indices of the messages that are neither instructions nor abstentions."""
        return [
            index
            for index, message in enumerate(self.messages)
            if message.role == "user" or (message.role == "assistant" and message.text)
        ]

    def build_query(self, assistant_role: str | None) -> CompletionQuery:
        """Return this request in the terms of `reply`; the assistant has `assistant_role`."""
        indices = self.list_thread_indices()
        if not indices:
            raise ApiError("messages has no user or assistant message", 400, param="messages")
        thread: list[dict[str, Any]] = []
        assistant_name = "assistant"
        for position, index in enumerate(indices):
            message = self.messages[index]
            name = message.name or message.role
            thread.append({"speaker": name, "text": message.text})
            thread[-1] |= {"act": message.act, "role": message.speaker_role}
            if "reply_to" in message.model_fields_set:
                param = f"messages.{index}.reply_to"
                thread[-1]["reply_to"] = _convert_link(message.reply_to, indices[:position], param)
            if message.role == "assistant":
                assistant_name = name
                thread[-1]["role"] = message.speaker_role or assistant_role
        options: dict[str, Any] = {
            "speaker": self.speaker if "speaker" in self.model_fields_set else assistant_name,
            "to": _convert_link(self.reply_to, indices, "reply_to"),
            "role": self.speaker_role,
            "act": self.act,
            "title": self.title,
        }
        if self.sources is not None:
            options["sources"] = [source.model_dump(exclude_unset=True) for source in self.sources]
        if self.precision is not None and not self.abstain:
            raise ApiError("precision needs abstain to be true", 400, param="precision")
        return CompletionQuery(
            thread=thread,
            options=options,
            decoding=self._build_decoding(),
            n=self.n,
            stop=tuple(self.stop),
            stream=self.stream,
            abstain=self.abstain,
            precision=self.precision,
        )

    def _build_decoding(self) -> Decoding:
        is_greedy = min(self.temperature, self.top_p) < _MIN_SAMPLING_VALUE
        sampling: dict[str, Any] = {"top_k": 1}
        if not is_greedy:
            sampling = {"temperature": self.temperature, "top_p": self.top_p, "top_k": self.top_k}
        return Decoding(
            method=self.method,
            max_tokens=self.max_completion_tokens or self.max_tokens,
            rewrite=self.method != "sample",  # streamed text cannot be generated again
            seed=self.seed,
            **sampling,
        )


class ResponseBuilder:
    """Builds the response to `request` from `completion`, for the model `model_name`."""

    def __init__(self, request: ChatRequest, completion: Completion, model_name: str) -> None:
        self._request, self._completion = request, completion
        self._indices = request.list_thread_indices()
        identifier = f"chatcmpl-{secrets.token_hex(12)}"
        self._header = {"id": identifier, "created": int(time.time()), "model": model_name}

    def build_body(self) -> dict[str, Any]:
        """Return the body for a finished completion."""
        choices = [
            _build_choice(index, choice.finish_reason, message=self._build_message(choice))
            for index, choice in enumerate(self._list_choices())
        ]
        body = {"object": "chat.completion", "choices": choices, "usage": self._count_usage()}
        return self._header | body | self._build_extra_fields()

    async def stream_chunks(self) -> AsyncIterator[dict[str, Any]]:
        """Yield the chunks of a completion that has had its first update."""
        choices = self._list_choices()
        for index, choice in enumerate(choices):
            chunk = self._build_chunk(index, self._build_message(choice) | {"content": ""})
            yield chunk if index else chunk | self._build_extra_fields()
        sent_lengths = dict.fromkeys(range(len(choices)), 0)
        while True:
            for index, sent_length in list(sent_lengths.items()):
                # Another thread sets the text first, so it is read last.
                finish_reason, text = choices[index].finish_reason, choices[index].text
                if len(text) > sent_length:
                    sent_lengths[index] = len(text)
                    yield self._build_chunk(index, {"content": text[sent_length:]})
                if finish_reason:
                    del sent_lengths[index]
                    yield self._build_chunk(index, {}, finish_reason)
            if not sent_lengths:
                break
            await self._completion.wait_for_update()
        if self._request.stream_options.include_usage:
            yield self._build_chunk(0, {}) | {"choices": [], "usage": self._count_usage()}

    def _list_choices(self) -> list[Choice]:
        return self._completion.choices or [Choice(finish_reason="stop")]

    def _build_chunk(
        self, index: int, delta: dict[str, Any], finish_reason: str | None = None
    ) -> dict[str, Any]:
        choices = [_build_choice(index, finish_reason, delta=delta)]
        return self._header | {"object": "chat.completion.chunk", "choices": choices}

    def _build_message(self, choice: Choice) -> dict[str, Any]:
        turn = self._completion.turn
        return {
            "role": "assistant",
            "content": choice.text,
            "name": turn.speaker,
            "reply_to": self._indices[turn.reply_to],
            "act": choice.act,
            "speaker_role": turn.role,
        }

    def _build_extra_fields(self) -> dict[str, Any]:
        plan = dict(self._completion.plan or {})
        sources = plan.pop("sources", [])
        questions = dict(zip(self._indices, plan["questions"], strict=True))
        plan["questions"] = [questions.get(i, False) for i in range(len(self._request.messages))]
        plan["reply_to"] = self._indices[plan["reply_to"]]
        return {"abstained": not self._completion.choices, "plan": plan, "sources": sources}

    def _count_usage(self) -> dict[str, int]:
        prompt_count = self._completion.prompt_token_count
        completion_count = sum(choice.token_count for choice in self._completion.choices)
        return {
            "prompt_tokens": prompt_count,
            "completion_tokens": completion_count,
            "total_tokens": prompt_count + completion_count,
        }


def _build_choice(index: int, finish_reason: str | None, **content: Any) -> dict[str, Any]:
    return {"index": index, **content, "logprobs": None, "finish_reason": finish_reason}


def _convert_link(link: int | None, thread_indices: list[int], param: str) -> int | None:
    """Return the position in the thread of the request's message at the index `link`."""
    if link is not None and link not in thread_indices:
        message = f"{param} is {link}; use the index of an earlier user or assistant message"
        raise ApiError(message, 400, param=param)
    return None if link is None else thread_indices.index(link)
