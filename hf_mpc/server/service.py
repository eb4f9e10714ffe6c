"""Share loaded models among the clients of a server: queueing, streaming and cancellation."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hf_mpc.errors import MpcError
from hf_mpc.models.loading import load_model
from hf_mpc.schema import Message
from hf_mpc.utils.input_checks import require_paths, require_sources

logger = logging.getLogger(__name__)

MAX_PENDING_CALLS = 32
_DRAFT_INTERVAL = 0.05  # seconds

Drafts = dict[int, Message]


class ServiceBusyError(MpcError):
    """A model already has `MAX_PENDING_CALLS` calls running or waiting."""


class ReplyEvent(NamedTuple):
    """The state of candidate `rank`. A draft's text may change, and a final `message` is last."""

    rank: int
    message: Message
    is_final: bool


class ModelService:
    """Runs the calls to one model in order, in a thread of its own.

    Cancelling a call removes it from the queue, or stops its generation at the next token.

    Args:
        model, tokenizer: The result of `load_model`.
        index: The result of `load_index`, to ground every plan and reply in.
    """

    def __init__(self, model: Any, tokenizer: Any, index: Any = None) -> None:
        self.model, self.tokenizer, self.index, self.spec = model, tokenizer, index, model.spec
        self._plan = partial(model.plan, tokenizer, index=index)
        self._reply = partial(model.reply, tokenizer, index=index)
        self.executor = ThreadPoolExecutor(max_workers=1)
        self._pending_count = 0

    async def plan(self, messages: Sequence[Message], **choices: Any) -> dict[str, Any]:
        """Return the model's `plan` for `messages` and `choices`."""
        return await self._submit_call(partial(self._plan, messages, **choices))

    async def reply(
        self,
        messages: Sequence[Message],
        on_drafts: Callable[[Drafts], object] | None = None,
        **options: Any,
    ) -> list[Message]:
        """Return the model's `reply` for `messages` and `options`.

        `on_drafts` is called in the event loop with the candidates so far, by rank.
        """
        loop, cancelled, next_draft_time = asyncio.get_running_loop(), threading.Event(), 0.0

        def handle_step(get_drafts: Callable[[], Drafts]) -> None:
            nonlocal next_draft_time
            if cancelled.is_set():
                raise MpcError("the call was cancelled")
            if on_drafts and time.monotonic() >= next_draft_time and (drafts := get_drafts()):
                loop.call_soon_threadsafe(on_drafts, drafts)
                next_draft_time = time.monotonic() + _DRAFT_INTERVAL

        call = partial(self._reply, messages, on_step=handle_step, **options)
        try:
            return await self._submit_call(call)
        finally:
            cancelled.set()

    async def stream(
        self, messages: Sequence[Message], **options: Any
    ) -> AsyncGenerator[ReplyEvent]:
        """Yield each change of a candidate of `reply`, and then the final candidates."""
        drafts: Drafts = {}
        sent_drafts: Drafts = {}
        has_update = asyncio.Event()

        def store_drafts(new_drafts: Drafts) -> None:
            drafts.update(new_drafts)  # a slow client skips drafts, so memory stays bounded
            has_update.set()

        task = asyncio.create_task(self.reply(messages, store_drafts, **options))
        task.add_done_callback(lambda _: has_update.set())
        try:
            while not task.done():
                await has_update.wait()
                has_update.clear()
                for rank, draft in list(drafts.items()):
                    if draft != sent_drafts.get(rank):
                        sent_drafts[rank] = draft
                        yield ReplyEvent(rank, draft, is_final=False)
            for rank, message in enumerate(task.result()):
                yield ReplyEvent(rank, message, is_final=True)
        finally:
            task.cancel()

    async def _submit_call[Result](self, call: Callable[[], Result]) -> Result:
        if self._pending_count >= MAX_PENDING_CALLS:
            raise ServiceBusyError(
                f"this model has {MAX_PENDING_CALLS} calls pending; try again later"
            )
        self._pending_count += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self.executor, call)
        finally:
            self._pending_count -= 1


def load_services(
    sources: Sequence[str | Path], index: str | Path | None = None, **loading: Any
) -> dict[str, ModelService]:
    """Load models, and return their services by a name that does not reveal a local path.

    Args:
        sources: Model directories or Hub ids.
        index: The directory of a retrieval index that all the models use.
        loading: Arguments of `load_model`.
    """
    if not sources:
        raise MpcError("name at least one model directory or Hub id")
    require_sources(*sources)
    require_paths(index)
    loaded_index = None
    if index is not None:
        from hf_mpc.retrieval.index import load_index

        loaded_index = load_index(index, device=loading.get("device", "auto"))
    services: dict[str, ModelService] = {}
    for source in dict.fromkeys(map(str, sources)):
        path = Path(source).expanduser()
        name = path.resolve().name if path.is_dir() else source
        if name in services:
            name = f"{name} ({len(services) + 1})"
        logger.info("Loading %s", source)
        model, tokenizer = load_model(path if path.is_dir() else source, **loading)
        services[name] = ModelService(model, tokenizer, loaded_index)
    return services


def get_service(services: dict[str, ModelService], name: str | None) -> ModelService:
    """Return the service of the model `name`, or the first one for None."""
    if name is not None and name not in services:
        raise MpcError(f"model {name!r} is unknown; choose from {', '.join(services)}")
    return services[name or next(iter(services))]
