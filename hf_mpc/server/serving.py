"""`serve`: load models, and answer OpenAI's chat API until the process is stopped."""

import logging
import math
import os
import signal
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from hf_mpc.errors import MpcError
from hf_mpc.generation.options import check_count
from hf_mpc.server.limits import MAX_QUEUE_LENGTH, TIMEOUT
from hf_mpc.utils.import_utils import require_extra

logger = logging.getLogger(__name__)

DEFAULT_PORT = 8000


def serve(
    models: str | Path | Sequence[str | Path],
    *,
    host: str = "127.0.0.1",
    port: int = DEFAULT_PORT,
    api_key: str | None = None,
    backend: str = "torch",
    device: str = "auto",
    index: str | Path | None = None,
    engine_url: str | None = None,
    max_queue: int = MAX_QUEUE_LENGTH,
    timeout: float = TIMEOUT,
) -> None:
    """Serve `models` through OpenAI's chat API until SIGINT or SIGTERM.

    Args:
        models: One or more model directories or Hub ids.
        host, port: The address to listen on. Port 0 selects a free one.
        api_key: The key that clients must send; by default `HF_MPC_API_KEY`. A `host` that is not
            loopback requires one.
        backend, device: As for `load_model`.
        index: The directory of a retrieval index for the replies to cite.
        engine_url: A vLLM or llama.cpp server that decodes the prompts.
        max_queue: The number of requests that may run or wait, for each model.
        timeout: The maximum duration of a request, in seconds.
    """
    for module in ("fastapi", "uvicorn"):
        require_extra(module, "serve")
    from hf_mpc.server.hosting import create_listener, run_in_background

    sources = [models] if isinstance(models, str | Path) else models
    api_key = api_key or os.environ.get("HF_MPC_API_KEY")
    _check_access(host, api_key)
    if engine_url and len(sources) > 1:
        raise MpcError("an engine holds one model; name one MODEL with --engine-url")
    check_count(max_queue, "--max-queue")
    if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
        raise MpcError(f"--timeout is {timeout!r}; use a number of seconds above 0")
    with create_listener(host, port) as listener:
        # These imports take seconds, so they follow the checks.
        from hf_mpc.server.chat_api import create_chat_app
        from hf_mpc.server.chat_service import ChatService
        from hf_mpc.server.engine import Engine
        from hf_mpc.server.service import load_services

        engine_key = os.environ.get("HF_MPC_ENGINE_API_KEY")
        engine = Engine(engine_url, engine_key) if engine_url else None
        services = {}
        for name, service in load_services(sources, index, backend=backend, device=device).items():
            services[name] = ChatService(service, engine, max_queue, timeout)
            if service.spec.max_retrieved_length and not index:
                logger.warning("Note: %s was trained with retrieved threads; pass --index", name)
        with run_in_background(create_chat_app(services, api_key), listener) as url:
            # A warning, so that Python callers who have not configured logging see the address.
            logger.warning("Serving %s at %s/v1 (Ctrl-C stops it)", ", ".join(services), url)
            _wait_for_signal()
            for chat_service in services.values():
                chat_service.close()


def _check_access(host: str, api_key: str | None) -> None:
    from hf_mpc.server.hosting import is_loopback

    if not api_key and not is_loopback(host):
        raise MpcError(
            f"--host {host} is open to other machines; give --api-key or set HF_MPC_API_KEY"
        )
    if api_key and not all("!" <= character <= "~" for character in api_key):
        raise MpcError("the API key has a space or a non-ASCII character; use printable ASCII")


def _wait_for_signal() -> None:
    """Return on SIGINT or SIGTERM. Outside the main thread, wait until the process ends."""
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        if threading.current_thread() is threading.main_thread():
            previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, previous_handler)
        while True:
            time.sleep(1)  # another thread may receive the signal, which does not end a sleep
