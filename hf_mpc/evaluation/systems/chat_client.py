"""A client for OpenAI-compatible chat completions, with retries, a concurrency limit and resume."""

import logging
import os
import random
import re
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlsplit

import httpx2

from hf_mpc.errors import MpcError
from hf_mpc.evaluation.cache import JsonCache
from hf_mpc.evaluation.options import EndpointOptions
from hf_mpc.evaluation.systems.sources import ENDPOINT_PATTERN
from hf_mpc.utils.logging import create_progress_bar

logger = logging.getLogger(__name__)

ChatMessages = list[dict[str, str]]
_OPENAI_HOST = "api.openai.com"
_MAX_ATTEMPTS = 6
_FIRST_RETRY_DELAY, _MAX_RETRY_DELAY, _CONNECT_TIMEOUT, _READ_TIMEOUT = 0.5, 120, 10, 300  # seconds
_TRANSIENT_STATUSES = {408, 409, 429, 500, 502, 503, 504, 529}
_REASONING = re.compile(r"\A\s*<think>.*?(?:</think>|\Z)", re.DOTALL)


class ChatClient:
    """One model behind one endpoint. Every response is stored, so a rerun sends only the rest.

    Args:
        source: `MODEL@URL`, or only the URL of an endpoint that serves a single model.
        options: The API key's variable, the concurrency limit and whether to reuse responses.

    Attributes:
        name: `source`.
        url: The base URL, such as `http://127.0.0.1:8000/v1`.
        model: The model's name in requests.
        oldest_reused_time: When the oldest stored response that was reused had been received.
    """

    def __init__(self, source: str, options: EndpointOptions) -> None:
        self.name, self._options = source, options
        model, self.url = parse_endpoint(source)
        self._api_key = _read_api_key(self.url, options.api_key_env)
        self._cache = JsonCache("responses", reuse=options.cache)
        self._stopped = threading.Event()
        self.oldest_reused_time: str | None = None
        self.model = model or self._request_only_model()

    def complete_chats(self, chats: Sequence[ChatMessages], **parameters: Any) -> list[str]:
        """Return the answer to each of `chats`, or "" where the endpoint declined to answer.

        Args:
            chats: Lists of `{role, content}`.
            parameters: Further fields of each request, such as `temperature`.
        """
        if "max_tokens" in parameters and urlsplit(self.url).hostname == _OPENAI_HOST:
            parameters["max_completion_tokens"] = parameters.pop("max_tokens")
        bodies = [{"model": self.model, "messages": chat, **parameters} for chat in chats]
        stored = [self._cache.read_value([self.url, body]) for body in bodies]
        times = [self.oldest_reused_time, *(entry["time"] for entry in stored if entry)]
        self.oldest_reused_time = min(filter(None, times), default=None)
        missing_bodies = [body for body, entry in zip(bodies, stored, strict=True) if not entry]
        new_texts = iter(self._request_completions(missing_bodies) if missing_bodies else ())
        texts = (entry["text"] if entry else next(new_texts) for entry in stored)
        return [_REASONING.sub("", text) for text in texts]

    def list_notes(self) -> list[str]:
        """Return a sentence on reused responses, if there were any."""
        if self.oldest_reused_time is None:
            return []
        return [
            f"Responses of {self.name} stored since {self.oldest_reused_time} were reused; if the "
            "model behind that name has changed, pass --no-cache."
        ]

    def _request_completions(self, bodies: list[dict[str, Any]]) -> list[str]:
        logger.info("Sending %s requests to %s", f"{len(bodies):,}", self.url)
        self._stopped.clear()
        progress = {"total": len(bodies), "leave": False, "delay": 5}
        with self._open_client() as client, ThreadPoolExecutor(self._options.concurrency) as pool:
            try:
                futures = [pool.submit(self._request_completion, client, body) for body in bodies]
                for future in create_progress_bar(
                    "Requesting", "request", iterable=as_completed(futures), **progress
                ):
                    future.result()
            finally:  # after an error or Ctrl-C, only the requests in flight finish
                self._stopped.set()
                pool.shutdown(cancel_futures=True)
        return [future.result() for future in futures]

    def _request_completion(self, client: httpx2.Client, body: dict[str, Any]) -> str:
        response = self._send_request(client, "POST", "chat/completions", body)
        if response.status_code == 400 and "content_filter" in response.text:
            return ""
        try:
            text = self._parse_response(response)["choices"][0]["message"].get("content") or ""
            if isinstance(text, list):  # content parts
                text = "".join(part["text"] for part in text if part["type"] == "text")
            is_empty = not text.strip()
        except (LookupError, TypeError, AttributeError):
            raise self._create_format_error(response) from None
        if not is_empty:
            time = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
            self._cache.write_value([self.url, body], {"text": text, "time": time})
        return text

    def _request_only_model(self) -> str:
        with self._open_client() as client:
            response = self._send_request(client, "GET", "models")
        try:
            names = [str(model["id"]) for model in self._parse_response(response)["data"]]
        except (LookupError, TypeError):
            raise self._create_format_error(response) from None
        if len(names) != 1:
            example = names[0] if names else "MODEL"
            raise MpcError(
                f"{self.url} serves {len(names)} models; name one, as in {example}@{self.url}"
            )
        return names[0]

    def _open_client(self) -> httpx2.Client:
        return httpx2.Client(
            headers={"Authorization": f"Bearer {self._api_key}"} if self._api_key else None,
            timeout=httpx2.Timeout(_READ_TIMEOUT, connect=_CONNECT_TIMEOUT),
            limits=httpx2.Limits(max_connections=self._options.concurrency),
            follow_redirects=False,  # the data goes only where the user sent it
        )

    def _send_request(
        self, client: httpx2.Client, method: str, path: str, body: Any = None
    ) -> httpx2.Response:
        """Return the first response whose status is not transient."""
        for attempt in range(1, _MAX_ATTEMPTS + 1):
            delay = _FIRST_RETRY_DELAY * 2 ** (attempt - 1) * random.uniform(1, 1.5)
            try:
                response = client.request(method, f"{self.url}/{path}", json=body)
            except httpx2.RequestError as error:
                problem = f"{type(error).__name__}: {error}"
            else:
                if response.status_code not in _TRANSIENT_STATUSES:
                    return response
                problem = self._describe_response(response)
                if re.fullmatch(r"[0-9]+(\.[0-9]+)?", response.headers.get("Retry-After", "")):
                    delay = max(delay, float(response.headers["Retry-After"]))
                    problem += f"; it asks to wait {delay:.0f} seconds"
            if attempt == _MAX_ATTEMPTS or delay > _MAX_RETRY_DELAY or self._stopped.wait(delay):
                break
        raise MpcError(
            f"{self.url} failed on attempt {attempt} ({problem}); the responses so far are "
            "stored, and the same command resumes from them"
        )

    def _parse_response(self, response: httpx2.Response) -> Any:
        if response.status_code in (401, 403):
            raise MpcError(
                f"{self.url} rejected the request ({self._describe_response(response)}); name the "
                "environment variable that holds its API key with --api-key-env"
            )
        if not response.is_success:
            raise self._create_format_error(response)
        try:
            return response.json()
        except ValueError:
            raise self._create_format_error(response) from None

    def _create_format_error(self, response: httpx2.Response) -> MpcError:
        return MpcError(
            f"{response.url} answered {self._describe_response(response)}; check the model's name, "
            "and that the URL is the base of an OpenAI-compatible API, which usually ends in /v1"
        )

    def _describe_response(self, response: httpx2.Response) -> str:
        text = response.text.replace(self._api_key, "[key]") if self._api_key else response.text
        return f"HTTP {response.status_code} {' '.join(text.split())[:200]}".strip()


def parse_endpoint(source: str) -> tuple[str | None, str]:
    """Return the model's name, if `source` has one, and the base URL."""
    match = ENDPOINT_PATTERN.fullmatch(source)
    if match is None:
        raise MpcError(f"{source} is not an endpoint; expected MODEL@http://HOST/v1")
    url = match["url"].rstrip("/").removesuffix("/chat/completions")
    if "@" in url or "?" in url or "#" in url:
        raise MpcError(
            "an endpoint's URL appears in reports, so it may hold no credentials, query or "
            "fragment; write MODEL@http://HOST/v1, and name the key's variable with --api-key-env"
        )
    try:
        parts = urlsplit(url)
        is_valid = bool(parts.hostname and parts.port != 0 and httpx2.URL(url).host)
    except (ValueError, httpx2.InvalidURL):
        is_valid = False
    if not is_valid:
        raise MpcError(f"{url} is not a valid URL; expected http://HOST:PORT/v1")
    return match["model"], url


def check_api_key_scope(sources: Sequence[str], api_key_env: Sequence[str]) -> None:
    """Raise `MpcError` if a key without a host would be sent to several of the `sources`' hosts."""
    hosts = sorted({urlsplit(parse_endpoint(source)[1]).netloc for source in sources})
    if len(hosts) > 1 and any("=" not in entry for entry in api_key_env):
        raise MpcError(
            f"the endpoints are on {len(hosts)} hosts; say which one each key is for, as in "
            f"--api-key-env {hosts[0]}=NAME"
        )


def _read_api_key(url: str, api_key_env: Sequence[str]) -> str | None:
    """Return the key for `url`. `OPENAI_API_KEY` is sent unasked only to OpenAI, over HTTPS."""
    parts = urlsplit(url)
    variables = {host.lower(): name for host, _, name in (e.rpartition("=") for e in api_key_env)}
    hosts = [host for host in (parts.netloc.lower(), parts.hostname, "") if host in variables]
    if not hosts:
        is_openai = (parts.scheme, parts.hostname) == ("https", _OPENAI_HOST)
        return os.environ.get("OPENAI_API_KEY", "").strip() if is_openai else None
    key = os.environ.get(variables[hosts[0]], "").strip()
    if not re.fullmatch(r"[!-~]+", key):
        # The entry is not quoted, as it may be the key itself.
        raise MpcError(
            f"the variable that --api-key-env names for {parts.netloc} is unset or holds no valid "
            "key; pass the name of an environment variable, not the key"
        )
    return key
