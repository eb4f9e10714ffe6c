"""The demo page's server. It is stateless: the browser sends the thread with every request."""

import json
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing
from pathlib import Path
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from hf_mpc.errors import MpcError
from hf_mpc.prompts.spec import PromptSpec
from hf_mpc.schema import Message, check_thread
from hf_mpc.server.hosting import create_listener
from hf_mpc.server.service import ModelService, get_service, load_services
from hf_mpc.ui.api import MAX_MESSAGE_COUNT, ReplyRequest, create_api_router, list_reply_acts
from hf_mpc.ui.app import create_page_app, serve_page
from hf_mpc.ui.pasting.parser import parse_pasted_text

_STATIC_FILES = [
    *("demo.html", "demo.js", "demo.css", "editor.js", "panel.js"),
    *("common.js", "thread.js", "style.css"),
]


class PasteRequest(BaseModel):
    """Text to convert to a thread."""

    text: str


def demo(
    models: Sequence[str | Path] | str | Path,
    *,
    host: str = "127.0.0.1",
    port: int = 7860,
    index: str | Path | None = None,
    **loading: Any,
) -> None:
    """Serve the demo page and its HTTP API until interrupted.

    Args:
        models: Model directories or Hub ids.
        host, port: Where to listen.
        index: The directory of a retrieval index. Replies then use and list its threads.
        loading: Arguments of `load_model`: `backend` and `device`.
    """
    with create_listener(host, port) as listener:
        sources = [models] if isinstance(models, str | Path) else models
        serve_page(create_demo_app(load_services(sources, index, **loading)), listener)


def create_demo_app(services: dict[str, ModelService]) -> FastAPI:
    """Return the application with the page and the API for the models `services`."""
    app = create_page_app("hf-mpc demo", _STATIC_FILES, openapi_url="/api/openapi.json")
    app.include_router(create_api_router(services))
    app.include_router(_create_page_router(services))
    return app


def _create_page_router(services: dict[str, ModelService]) -> APIRouter:
    router = APIRouter(prefix="/page", include_in_schema=False)

    @router.get("/models")
    async def list_models() -> Any:
        return [_describe_model(name, service.spec) for name, service in services.items()]

    @router.post("/paste")
    def parse_paste(body: PasteRequest) -> Any:
        messages, notes = parse_pasted_text(body.text, MAX_MESSAGE_COUNT)
        return {"messages": messages, "notes": notes}

    @router.post("/plan")
    async def plan_turn(body: ReplyRequest) -> Any:
        service = get_service(services, body.model)
        messages, options, notes = _remove_unknown_labels(body, service.spec)
        choices = {name: options.get(name) for name in ("speaker", "to", "role")}
        return {"plan": await service.plan(messages, **choices), "notes": notes}

    @router.post("/replies")
    async def stream_replies(body: ReplyRequest) -> StreamingResponse:
        service = get_service(services, body.model)
        messages, options, _ = _remove_unknown_labels(body, service.spec)
        lines = _stream_events(service, messages, options)
        return StreamingResponse(lines, media_type="application/x-ndjson")

    return router


def _describe_model(name: str, spec: PromptSpec) -> dict[str, Any]:
    return {
        "name": name,
        "reply_acts": list_reply_acts(spec),
        "message_acts": list(spec.acts) if spec.reads_acts else [],
        "roles": list(spec.roles),
    }


def _remove_unknown_labels(
    body: ReplyRequest, spec: PromptSpec
) -> tuple[list[Message], dict[str, Any], list[str]]:
    """Return the thread and the options without labels that `spec` lacks, and notes on those.

    The page sends one thread to models that were trained with different acts and roles.
    """
    messages, options, notes = check_thread(body.messages), body.get_options(), []
    known_acts = {act.casefold() for act in spec.acts}
    acts = dict.fromkeys(message["act"] for message in messages if spec.reads_acts)
    if unknown_acts := [act for act in acts if act and act.casefold() not in known_acts]:
        messages = [{**m, "act": None} if m["act"] in unknown_acts else m for m in messages]
        notes.append(f"This model reads {', '.join(unknown_acts)} as no act.")
    for name, labels in (("act", list_reply_acts(spec)), ("role", spec.roles)):
        if (label := options.get(name)) and label.casefold() not in map(str.casefold, labels):
            notes.append(f"This model ignores the {name} {options.pop(name)}, which it lacks.")
    return messages, options, notes


async def _stream_events(
    service: ModelService, messages: list[Message], options: dict[str, Any]
) -> AsyncIterator[str]:
    """Yield JSON lines: each `ReplyEvent`, and then `{done}` or `{error}`."""
    try:
        async with aclosing(service.stream(messages, **options)) as events:
            async for event in events:
                yield json.dumps(event._asdict()) + "\n"
    except MpcError as error:
        yield json.dumps({"error": str(error)}) + "\n"
    else:
        yield json.dumps({"done": True}) + "\n"
