"""The routes, the API key and the error bodies of the OpenAI-compatible server."""

import json
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response, StreamingResponse
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from hf_mpc.errors import MpcError
from hf_mpc.server.chat_service import ChatService
from hf_mpc.server.completion import ApiError
from hf_mpc.server.hosting import AsciiJsonResponse, RequestGuard
from hf_mpc.server.limits import MAX_BODY_BYTES
from hf_mpc.server.protocol import ChatRequest, ResponseBuilder

_HEALTH_PATH = "/health"
_JSON_ADVICE = "send a JSON object, with Content-Type: application/json"
_STREAM_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


def create_chat_app(services: dict[str, ChatService], api_key: str | None = None) -> ASGIApp:
    """Return the application that serves `services` by model name.

    Every route but `/health` requires `api_key`. Without a key, only loopback names are accepted
    as `Host`.
    """
    app = FastAPI(openapi_url=None, default_response_class=AsciiJsonResponse)
    created = int(time.time())

    def get_model_name(name: str | None) -> str:
        if name is not None and name not in services:
            message = f"model {name[:100]!r} is unknown; choose from {', '.join(services)}"
            raise ApiError(message, 404, "model_not_found", "model")
        return name or next(iter(services))

    @app.get(_HEALTH_PATH)
    async def get_health() -> Any:
        return {"status": "ok", "pending": sum(s.pending_count for s in services.values())}

    @app.get("/v1/models")
    async def list_models() -> Any:
        return {"object": "list", "data": [await get_model(name) for name in services]}

    @app.get("/v1/models/{name:path}")
    async def get_model(name: str) -> Any:
        name = get_model_name(name)
        return {"id": name, "object": "model", "created": created, "owned_by": "hf_mpc"}

    @app.post("/v1/chat/completions")
    async def create_completion(
        body: ChatRequest, stack: Annotated[ExitStack, Depends(_open_exit_stack)]
    ) -> Response:
        name = get_model_name(body.model)
        query = body.build_query(services[name].spec.target_role)
        completion = stack.enter_context(services[name].submit_query(query))
        builder = ResponseBuilder(body, completion, name)
        await completion.wait_for_update()  # an invalid thread fails before the status is sent
        if body.stream:
            events = _encode_events(builder.stream_chunks())
            return StreamingResponse(events, 200, _STREAM_HEADERS, "text/event-stream")
        while not completion.is_finished:
            await completion.wait_for_update()
        return AsciiJsonResponse(builder.build_body())

    for error_class in (MpcError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(error_class, _handle_error)
    guarded_app = RequestGuard(
        app,
        loopback_only=not api_key,
        max_body_bytes=MAX_BODY_BYTES,
        build_error=lambda message, status: _build_error_response(ApiError(message, status)),
    )
    return _require_api_key(guarded_app, api_key) if api_key else guarded_app


async def _open_exit_stack() -> AsyncIterator[ExitStack]:
    """Yield a stack that exits when the response has been sent, or the client has left."""
    with ExitStack() as stack:
        yield stack


async def _encode_events(chunks: AsyncIterator[dict[str, Any]]) -> AsyncIterator[str]:
    try:
        async for chunk in chunks:
            yield f"data: {json.dumps(chunk)}\n\n"
    except ApiError as error:
        yield f"data: {json.dumps(_build_error_body(error))}\n\n"
    yield "data: [DONE]\n\n"


def _require_api_key(app: ASGIApp, api_key: str) -> ASGIApp:
    async def check_api_key(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] != _HEALTH_PATH:
            scheme, _, token = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not secrets.compare_digest(token, api_key.encode()):
                message = "the API key is missing or wrong; send Authorization: Bearer KEY"
                response = _build_error_response(ApiError(message, 401, "invalid_api_key"))
                return await response(scope, receive, send)
        return await app(scope, receive, send)

    return check_api_key


async def _handle_error(_: Request, error: Exception) -> Response:
    if isinstance(error, ApiError):
        return _build_error_response(error)
    if isinstance(error, MpcError):
        return _build_error_response(ApiError(str(error), 400))
    if isinstance(error, RequestValidationError):
        return _build_error_response(_convert_validation_error(error.errors()[0]))
    if isinstance(error, HTTPException):
        message = _JSON_ADVICE if error.status_code == 400 else error.detail
        return _build_error_response(ApiError(message, error.status_code))
    return _build_error_response(ApiError("internal error; see the server's log", 500))


def _convert_validation_error(problem: dict[str, Any]) -> ApiError:
    param = ".".join(map(str, problem["loc"][1:]))
    if not param or problem["type"] == "json_invalid":
        return ApiError(_JSON_ADVICE, 400)
    if problem["type"] == "extra_forbidden":
        return ApiError(f"{param} is not supported; omit it", 400, "unsupported_parameter", param)
    return ApiError(f"{param}: {problem['msg']}", 400, "invalid_value", param)


def _build_error_body(error: ApiError) -> dict[str, Any]:
    client_error_type = "rate_limit_error" if error.status == 429 else "invalid_request_error"
    error_type = "server_error" if error.status >= 500 else client_error_type
    fields = {"message": str(error), "type": error_type, "param": error.param, "code": error.code}
    return {"error": fields}


def _build_error_response(error: ApiError) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(error.status)
    return AsciiJsonResponse(_build_error_body(error), error.status, headers)
