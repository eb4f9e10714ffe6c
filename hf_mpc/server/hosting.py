"""Listen on a port, run an ASGI application, and reject requests before they reach it."""

import asyncio
import ipaddress
import json
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import anyio
import uvicorn
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hf_mpc.errors import MpcError

_SHUTDOWN_TIMEOUT = 3  # seconds for which open requests may continue


class AsciiJsonResponse(JSONResponse):
    """A response with ASCII escapes, which can also represent a lone surrogate from a request."""

    def render(self, content: Any) -> bytes:
        return json.dumps(content, allow_nan=False).encode()


def create_listener(host: str, port: int) -> socket.socket:
    """Return a socket that listens on `host` and `port`; port 0 selects a free one.

    Call it before models are loaded, so that a port that is in use is reported at once.
    """
    if not 0 <= port < 2**16:
        raise MpcError(f"--port is {port}; expected 1 to 65535, or 0 for any free port")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:  # TypeError: the host name cannot be encoded
        error_number = getattr(error, "errno", None) or 0
        reason = os.strerror(error_number) if error_number > 0 else "unknown host"
        raise MpcError(
            f"cannot listen on {host} port {port} ({reason}); choose another --port or --host"
        ) from None


def get_url(listener: socket.socket) -> str:
    """Return the HTTP address of `listener`."""
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def is_loopback(host: str) -> bool:
    """Return whether `host` is `localhost` or a loopback address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@contextmanager
def run_in_background(app: ASGIApp, listener: socket.socket) -> Iterator[str]:
    """Serve `app` on `listener` in a thread for the duration of the block, and yield its URL."""
    url = get_url(listener)
    config = uvicorn.Config(
        app,
        log_config=None,
        log_level="error",
        ws="none",
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    while thread.is_alive() and not server.started:
        time.sleep(0.01)
    if not server.started:
        raise MpcError("the web server did not start; see the messages above")
    try:
        yield url
    finally:
        server.should_exit = True
        thread.join(timeout=2 * _SHUTDOWN_TIMEOUT)


def run_until_interrupted(app: ASGIApp, listener: socket.socket) -> None:
    """Serve `app` on `listener` until the main thread is interrupted."""
    with run_in_background(app, listener):
        while True:
            time.sleep(3600)


class RequestGuard:
    """ASGI middleware that checks the `Host` header and the size of the body.

    It also cancels the application's handler when the client disconnects.

    Args:
        app: The application, which receives each body in one message.
        loopback_only: Accept only loopback names as `Host`. Any web site can resolve a name of its
            own to 127.0.0.1, and its scripts could then call a local server.
        max_body_bytes: A larger body gets status 413.
        build_error: Returns the response for a message and a status code.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        loopback_only: bool,
        max_body_bytes: int,
        build_error: Callable[[str, int], Response],
    ) -> None:
        self._app, self._loopback_only = app, loopback_only
        self._max_body_bytes, self._build_error = max_body_bytes, build_error

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if self._loopback_only and not is_loopback(_get_host_name(scope)):
            message = "the Host header is not a loopback name; use 127.0.0.1, or serve with --host"
            return await self._build_error(message, 403)(scope, receive, send)
        body = bytearray()
        try:
            async for chunk in Request(scope, receive).stream():
                body += chunk
                if len(body) > self._max_body_bytes:
                    message = f"the request body is larger than {self._max_body_bytes:,} bytes"
                    return await self._build_error(message, 413)(scope, receive, send)
        except ClientDisconnect:
            return None
        return await self._run_handler(scope, bytes(body), receive, send)

    async def _run_handler(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        messages: asyncio.Queue[Message] = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": body})
        is_answered = False

        async def send_message(message: Message) -> None:
            nonlocal is_answered
            is_answered = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        async def cancel_on_disconnect() -> None:
            await receive()  # after the body, the only message is `http.disconnect`
            if not is_answered:
                cancel_scope.cancel()

        with anyio.CancelScope() as cancel_scope:
            watcher = asyncio.create_task(cancel_on_disconnect())
            try:
                await self._app(scope, messages.get, send_message)
            finally:
                watcher.cancel()


def _get_host_name(scope: Scope) -> str:
    host = Headers(scope=scope).get("host", "")
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
