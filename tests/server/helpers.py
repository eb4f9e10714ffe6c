"""A loopback chat server, and a model whose replies a test dictates."""

import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import openai

from hf_mpc.generation.backends.base import Backend
from hf_mpc.generation.replier import Replier
from hf_mpc.prompts.text_format import TextFormat
from hf_mpc.server.chat_api import create_chat_app
from hf_mpc.server.chat_service import ChatService
from hf_mpc.server.hosting import create_listener, run_in_background
from hf_mpc.server.service import ModelService
from tests import tiny

CHAT = [
    {"role": "user", "name": m["speaker"], "content": m["text"], "reply_to": m["reply_to"]}
    for m in tiny.THREAD
]
WAIT_TIMEOUT = 60


class ScriptedBackend(Backend):
    def __init__(self, model, prompt_format):
        super().__init__(prompt_format)
        self.model = model

    def generate(self, requests, decoding):
        model, tokenizer = self.model, self.prompt_format.tokenizer
        model.batches.append([tokenizer.decode(request.prompt) for request in requests])
        ids = [*tokenizer.encode(model.text), self.prompt_format.end]
        for length in range(1, len(ids) + 1):
            assert model.gate.wait(WAIT_TIMEOUT)
            time.sleep(model.step_duration)
            model.step_count += 1
            self.on_step(lambda length=length: [(request, ids[:length]) for request in requests])
        return [ids] * len(requests)

    def score(self, queries):
        return [[[0.0] for _ in targets] for _, targets in queries]


class ScriptedModel(Replier):
    """Generates `text` token by token while `gate` is set, and records its prompts by batch."""

    prompt_format_class = TextFormat

    def __init__(self, text="Try a reboot.", step_duration=0.0):
        self.config = SimpleNamespace(layout={"style": "text"}, pseudonyms=True)
        self.tokenizer = tiny.make_tokenizer("causal")
        self.text, self.step_duration, self.responds = text, step_duration, True
        self.batches, self.step_count, self.gate = [], 0, threading.Event()
        self.gate.set()

    @contextmanager
    def open_backend(self, tokenizer):
        yield ScriptedBackend(self, self.layout(tokenizer))

    def should_respond(self, turn, precision):
        return self.responds


@contextmanager
def serve_model(model, tokenizer=None, *, api_key=None, index=None, **options):
    """Yield a server of `model`, named "bot", with its `client`, `url` and `service`."""
    model_service = ModelService(model, tokenizer or model.tokenizer, index)
    service = ChatService(model_service, **options)
    app = create_chat_app({"bot": service}, api_key)
    with (
        run_in_background(app, create_listener("127.0.0.1", 0)) as url,
        openai.OpenAI(base_url=f"{url}/v1", api_key=api_key or "none", max_retries=0) as client,
    ):

        def complete(messages=CHAT, extra=None, **fields):
            create = client.chat.completions.create
            return create(model="bot", messages=messages, extra_body=extra, **fields)

        def wait_until_idle():
            wait_until(lambda: not service.pending_count)
            model_service.executor.submit(int).result(WAIT_TIMEOUT)

        yield SimpleNamespace(
            client=client,
            url=url,
            service=service,
            complete=complete,
            wait_until_idle=wait_until_idle,
        )


def wait_until(condition):
    deadline = time.monotonic() + WAIT_TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def join_deltas(chunks, index=0):
    choices = (choice for chunk in chunks for choice in chunk.choices if choice.index == index)
    return "".join(choice.delta.content or "" for choice in choices)
