"""`--engine-url`, against a fake engine on loopback."""

import asyncio
import json
from types import SimpleNamespace

import openai
import pytest
from fastapi import FastAPI
from fastapi.responses import Response, StreamingResponse

from hf_mpc.errors import MpcError
from hf_mpc.server.engine import Engine
from hf_mpc.server.hosting import create_listener, run_in_background
from tests.server.helpers import ScriptedModel, join_deltas, serve_model, wait_until


def encode_event(**chunk):
    return f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n"


@pytest.fixture(scope="module")
def fake_engine():
    app, state = FastAPI(), SimpleNamespace()
    app.get("/v1/models")(lambda: {"data": [{"id": "weights"}]})

    async def stream_events():
        try:
            for text in (" ask", " us", "er", "1", " now\u2028", "."):
                yield encode_event(choices=[{"text": text}])
            if state.behavior == "hang":
                await asyncio.Event().wait()
            if state.behavior == "finish":
                yield encode_event(choices=[{"text": "", "finish_reason": "length"}])
                yield encode_event(choices=[], usage={"completion_tokens": 9})
                yield "data: [DONE]\n\n"
        finally:
            state.is_closed = True

    @app.post("/v1/completions")
    async def complete_prompt(body: dict):
        state.body, state.is_closed = body, False
        if state.behavior == "reject":
            return Response(status_code=400)
        return StreamingResponse(stream_events(), media_type="text/event-stream")

    with run_in_background(app, create_listener("127.0.0.1", 0)) as state.url:
        state.model = ScriptedModel()
        with serve_model(state.model, engine=Engine(state.url)) as state.server:
            yield state


def test_engine_decodes_our_prompt(fake_engine):
    fake_engine.behavior, server = "finish", fake_engine.server
    response = server.complete(n=2, max_tokens=9, top_p=0.5)
    texts = [choice.message.content for choice in response.choices]
    assert texts == ["ask ana now\u2028."] * 2
    assert (response.choices[0].finish_reason, response.usage.completion_tokens) == ("length", 18)
    body = fake_engine.body
    assert (body["model"], body["max_tokens"], body["top_p"]) == ("weights", 9, 0.5)
    assert fake_engine.model.tokenizer.decode(body["prompt"]).startswith("<|endoftext|>user1\nhow")
    assert join_deltas(server.complete(stream=True)) == texts[0]
    assert server.complete(stop=" ana").choices[0].message.content == "ask"
    assert not fake_engine.model.batches


@pytest.mark.parametrize("behavior", ["reject", "truncate"])
def test_engine_failure_gets_status_502(fake_engine, behavior):
    fake_engine.behavior = behavior
    with pytest.raises(openai.APIStatusError) as raised:
        fake_engine.server.complete()
    assert raised.value.status_code == 502


def test_disconnect_reaches_the_engine(fake_engine):
    fake_engine.behavior = "hang"
    with fake_engine.server.complete(stream=True) as chunks:
        assert next(chunk for chunk in chunks if chunk.choices[0].delta.content)
        assert not fake_engine.is_closed
    wait_until(lambda: fake_engine.is_closed)


def test_url_without_models_is_rejected(fake_engine):
    with pytest.raises(MpcError, match="status 404"):
        Engine(f"{fake_engine.url}/other")
