"""What the demo and the rating page share: static files, JSON errors and the request guard."""

import logging
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from hf_mpc import __version__
from hf_mpc.errors import MpcError
from hf_mpc.server.hosting import (
    AsciiJsonResponse,
    RequestGuard,
    get_url,
    is_loopback,
    run_until_interrupted,
)
from hf_mpc.server.service import ServiceBusyError

logger = logging.getLogger(__name__)

MAX_BODY_BYTES = 2**20
_STATIC_DIRECTORY = Path(__file__).with_name("static")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_STATIC_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
_JSON_ADVICE = "send a JSON object, with Content-Type: application/json"


def create_page_app(title: str, file_names: list[str], openapi_url: str | None = None) -> FastAPI:
    """Return an application that serves the listed static files and no others.

    Args:
        title: The name in the OpenAPI schema.
        file_names: Files in `static/`. The first is the page at `/`.
        openapi_url: The path of the OpenAPI schema, if it is served.
    """
    # FastAPI's documentation pages load their scripts from another host.
    app = FastAPI(
        title=title,
        version=__version__,
        openapi_url=openapi_url,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        default_response_class=AsciiJsonResponse,
    )
    for index, name in enumerate(file_names):
        path = f"/static/{name}" if index else "/"
        app.add_route(path, _create_file_endpoint(name), include_in_schema=False)
    for error_class in (MpcError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(error_class, _handle_error)
    return app


def build_error(message: str, status_code: int) -> Response:
    """Return the response `{"error": message}` with `status_code`."""
    return AsciiJsonResponse({"error": message}, status_code)


def guard_app(app: ASGIApp, listener: socket.socket) -> ASGIApp:
    """Return `app` behind the body limit and, if `listener` is on loopback, the Host check."""
    return RequestGuard(
        app,
        loopback_only=is_loopback(listener.getsockname()[0]),
        max_body_bytes=MAX_BODY_BYTES,
        build_error=build_error,
    )


def serve_page(app: ASGIApp, listener: socket.socket) -> None:
    """Log the address of `listener`, and serve `app` there until interrupted."""
    if not is_loopback(listener.getsockname()[0]):
        logger.warning("There is no login: anyone who can reach this port can use the page.")
    # A warning, so that Python callers who have not configured logging see the address too.
    logger.warning("Open %s (Ctrl-C stops the server)", get_url(listener))
    run_until_interrupted(guard_app(app, listener), listener)


def _create_file_endpoint(name: str) -> Callable[[Request], Awaitable[Response]]:
    path = _STATIC_DIRECTORY / name
    content = path.read_bytes()

    async def get_file(_: Request) -> Response:
        return Response(content, headers=_STATIC_HEADERS, media_type=_MEDIA_TYPES[path.suffix])

    return get_file


async def _handle_error(_: Request, error: Exception) -> Response:
    if isinstance(error, MpcError):
        return build_error(str(error), 503 if isinstance(error, ServiceBusyError) else 400)
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"][1:]))
        is_field_error = field and problem["type"] != "json_invalid"
        return build_error(f"{field}: {problem['msg']}" if is_field_error else _JSON_ADVICE, 400)
    if isinstance(error, HTTPException):
        message = _JSON_ADVICE if error.status_code == 400 else error.detail
        return AsciiJsonResponse({"error": message}, error.status_code, error.headers)
    return build_error("internal error; see the server's log", 500)
