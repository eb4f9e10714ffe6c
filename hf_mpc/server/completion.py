"""The state of one chat completion, which a generator updates and an HTTP handler reads."""

import asyncio
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from hf_mpc.errors import MpcError
from hf_mpc.generation.decoding import Candidate
from hf_mpc.generation.options import Decoding
from hf_mpc.generation.planning import Turn
from hf_mpc.generation.replier import build_message
from hf_mpc.privacy.spans import CODE_PATTERN, PSEUDONYM

_LAST_WORD = re.compile(r"[!-~\ufffd]\S*\Z")  # scripts without spaces are not held back
_OPEN_DELIMITER = re.compile(r"`[^\n]*\Z|\[[^\]\n]*\Z")


class ApiError(MpcError):
    """An error with an HTTP `status`, and OpenAI's `code` and `param`."""

    def __init__(
        self, message: str, status: int, code: str | None = None, param: str | None = None
    ):
        super().__init__(message)
        self.status, self.code, self.param = status, code, param


@dataclass(frozen=True, kw_only=True)
class CompletionQuery:
    """What a client requests.

    Attributes:
        thread: The messages, as `reply` takes them.
        options: The `speaker`, `to`, `role`, `act`, `title` and `sources` of `reply`.
        decoding, n, abstain, precision: As for `reply`.
        stop: A choice ends before the first of these strings.
        stream: Whether the client reads partial text.
    """

    thread: list[dict[str, Any]]
    options: dict[str, Any]
    decoding: Decoding
    n: int = 1
    stop: tuple[str, ...] = ()
    stream: bool = False
    abstain: bool = False
    precision: float | None = None


@dataclass
class Choice:
    """One reply. Its `text` only grows, and is complete once `finish_reason` is set."""

    act: str | None = None
    text: str = ""
    token_count: int = 0
    finish_reason: str | None = None


@dataclass(eq=False)
class Completion:
    """A query and its result so far. Create it in the event loop; any thread may update it.

    Attributes:
        deadline: The event loop's time at which `wait_for_update` fails.
        plan: The result of the model's `plan`, once it is known.
        choices: The replies. A completion that has a plan and no choices is an abstention.
        is_closed: Whether the client has left or has its response.
    """

    query: CompletionQuery
    deadline: float
    turn: Turn = field(init=False)
    plan: dict[str, Any] | None = None
    choices: list[Choice] = field(default_factory=list)
    prompt_token_count: int = 0
    is_finished: bool = False
    is_closed: bool = False
    error: MpcError | None = None
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    _has_update: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def is_active(self) -> bool:
        """Whether anything remains to be generated."""
        return not (self.is_finished or self.is_closed or self.error)

    @property
    def is_incremental(self) -> bool:
        """Whether generated text is final. Reranking and abstention can discard a candidate."""
        return not (self.query.decoding.reranks or self.query.abstain)

    async def wait_for_update(self) -> None:
        """Wait until the result has changed; raise its error, or `ApiError` at the deadline."""
        try:
            async with asyncio.timeout_at(self.deadline):
                await self._has_update.wait()
        except TimeoutError:
            message = "the request exceeded the server's --timeout; lower max_tokens or n, or retry"
            raise ApiError(message, 504, "timeout") from None
        self._has_update.clear()
        if self.error:
            raise self.error

    def update_choice(self, choice: Choice, raw_text: str, finish_reason: str | None) -> None:
        """Set `choice` from the model's `raw_text` so far, which is complete with a reason."""
        if finish_reason is None:
            raw_text = find_stable_prefix(raw_text, self.turn.model_thread[-1]["speaker"])
            if not raw_text:
                return
        text = build_message(self.turn, Candidate(choice.act, raw_text, (), False))["text"]
        if stop_indices := [text.index(stop) for stop in self.query.stop if stop in text]:
            text, finish_reason = text[: min(stop_indices)], "stop"
        elif finish_reason is None:
            text = _strip_partial_stop(text, self.query.stop)
        if finish_reason or len(text) > len(choice.text):
            choice.text = text
            choice.finish_reason = finish_reason
            if self.is_incremental:
                self.notify(is_finished=all(choice.finish_reason for choice in self.choices))

    def fail(self, error: MpcError) -> None:
        """End an active completion with `error`."""
        if self.is_active:
            self.error = error
            self.notify()

    def notify(self, is_finished: bool = False) -> None:
        """Wake `wait_for_update`."""
        self.is_finished = self.is_finished or is_finished
        with suppress(RuntimeError):  # after a shutdown, the loop is closed
            self.loop.call_soon_threadsafe(self._has_update.set)


def find_stable_prefix(text: str, speaker: str) -> str:
    """Return the start of the unfinished `text` whose names and links no further token changes.

    The rest is the last word, which may be part of a pseudonym or a link; code or a Markdown link
    that is still open; and an opening address, which is removed if it names `speaker` or nobody.
    """
    while True:
        text = _LAST_WORD.sub("", text)
        without_code = CODE_PATTERN.sub(lambda code: code[0].replace("`", " "), text)
        if not (delimiter := _OPEN_DELIMITER.search(without_code)):
            break
        text = text[: delimiter.start() + 1]
    text = text.rstrip()
    address_pattern = rf"(?:[@:,\s]|{PSEUDONYM.pattern})*"
    is_address = re.fullmatch(address_pattern, text.replace(speaker, "", 1))
    return "" if is_address or speaker.startswith(text.lstrip("@")) else text


def _strip_partial_stop(text: str, stops: tuple[str, ...]) -> str:
    """Return `text` without its longest suffix that starts one of `stops`."""
    for start in range(max(len(text) - max(map(len, stops), default=0), 0), len(text)):
        if any(stop.startswith(text[start:]) for stop in stops):
            return text[:start]
    return text
