"""The protocol, redaction, limits and cancellation, on a model with a scripted reply."""

import json
import logging
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx2
import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_mpc.cli.main import main
from hf_mpc.generation.decoding import Candidate
from hf_mpc.generation.planning import Turn
from hf_mpc.generation.replier import build_message
from hf_mpc.server import hosting
from hf_mpc.server.completion import find_stable_prefix
from hf_mpc.server.limits import MAX_BODY_BYTES
from tests.server.helpers import CHAT, ScriptedModel, join_deltas, serve_model, wait_until

SOURCE = {"title": "Mounting", "url": "https://forum.example.org/t/1", "answer": "Edit fstab."}
LONG_TEXT = "word " * 2000


@pytest.fixture(scope="module")
def shared_server():
    model = ScriptedModel()
    with serve_model(model, max_queue_length=4) as server:
        server.model = model
        yield server


@pytest.fixture
def server(shared_server):
    model = shared_server.model
    model.text, model.step_duration, model.responds = "Try a reboot.", 0.0, True
    model.batches, model.step_count = [], 0
    yield shared_server
    model.gate.set()
    shared_server.wait_until_idle()


def post_body(server, content, content_type="application/json", **headers):
    url = f"{server.url}/v1/chat/completions"
    headers["Content-Type"] = content_type
    return httpx2.post(url, content=content, headers=headers, timeout=60)


def test_models_and_health(server):
    assert [model.id for model in server.client.models.list()] == ["bot"]
    assert server.client.models.retrieve("bot").object == "model"
    assert httpx2.get(f"{server.url}/health").json() == {"status": "ok", "pending": 0}
    with pytest.raises(openai.NotFoundError) as raised:
        server.client.chat.completions.create(model="gpt", messages=CHAT)
    assert (raised.value.code, raised.value.param) == ("model_not_found", "model")


def test_indices_count_the_messages_that_the_model_does_not_read(server):
    messages = [
        {"role": "system", "content": "You are a pirate."},
        {"role": "user", "name": "ana", "content": [{"type": "text", "text": "No wifi?"}]},
        {"role": "assistant", "name": "helper", "content": "Which card?"},
        {"role": "assistant", "name": "helper", "content": ""},
        {"role": "user", "name": "kim", "content": "Same here", "reply_to": 1},
    ]
    response = server.complete(messages, {"reply_to": 4}, frequency_penalty=0, user="u", stop=None)
    [[prompt]] = server.model.batches
    assert prompt.split("<|endoftext|>")[1:] == [
        *("user1\nNo wifi?", "user2 to user1\nWhich card?", "user3 to user1\nSame here"),
        "user2 to user3\n",
    ]
    message = response.choices[0].message
    assert (message.name, message.reply_to, response.plan["reply_to"]) == ("helper", 4, 4)
    assert response.plan["questions"] == [False, True, True, False, False]
    assert server.complete([*messages, message]).choices[0].message.content == "Try a reboot."


def test_stream_restores_names_and_removes_links_across_chunks(server):
    server.model.step_duration = 0.002
    server.model.text = (
        "user2: ask user1 or user12, run `ls user3 now` or see [a b](http://x.io/y)."
    )
    messages = [{"role": "user", "name": "Ana Lima", "content": "Mail ana.lima@gmail.com"}]
    extra = {"sources": [SOURCE]}
    chunks = list(server.complete(messages, extra, stream=True))
    expected = "ask Ana Lima or someone, run `ls user3 now` or see a b [link removed]."
    assert join_deltas(chunks) == server.complete(messages, extra).choices[0].message.content
    assert join_deltas(chunks) == expected
    assert (chunks[0].sources, chunks[-1].choices[0].finish_reason) == ([SOURCE], "stop")
    [prompt] = server.model.batches[0]
    assert "Edit fstab." in prompt
    assert "lima" not in prompt.lower()


FRAGMENTS = [*"` \n[]()!:,@/1a語", "```", "user1", "user2", "user9", "http://x.io", "sudo", "  "]


@settings(max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=14).map("".join))
def test_stable_prefix_is_a_prefix_of_the_final_text(text):
    turn = Turn([], "Bo", 0, None, None, None, [{"speaker": "user2"}])
    turn.real_names, turn.is_known_link = {"user1": "Ana", "user2": "Bo"}, lambda _: False

    def render_text(raw_text):
        return build_message(turn, Candidate(None, raw_text, (), False))["text"]

    for length in range(len(text) + 1):
        if prefix := find_stable_prefix(text[:length].strip(), "user2"):
            assert render_text(text.strip()).startswith(render_text(prefix))


def test_stop_spans_chunks_and_ends_generation(server):
    server.model.text, server.model.step_duration = "one two three four " + LONG_TEXT, 0.002
    chunks = list(server.complete(stream=True, stop=["never", "two three"]))
    assert (join_deltas(chunks), chunks[-1].choices[0].finish_reason) == ("one ", "stop")
    server.wait_until_idle()
    assert server.model.step_count < 30


@pytest.mark.parametrize("has_invented_link", [False, True])
def test_abstention_is_an_empty_response(server, has_invented_link):
    server.model.responds, server.model.text = has_invented_link, "See http://invented.io/page"
    extra = {"abstain": True, "sources": [SOURCE]}
    response, chunks = server.complete(extra=extra), list(server.complete(extra=extra, stream=True))
    assert response.abstained is chunks[0].abstained is True
    assert response.choices[0].message.content == join_deltas(chunks) == ""
    assert response.choices[0].finish_reason == chunks[-1].choices[0].finish_reason == "stop"
    assert bool(server.model.batches) == has_invented_link
    assert not server.complete().abstained


@pytest.mark.parametrize(
    "fields",
    [
        *({"n": value} for value in (0, 17, "2", True)),
        *({"temperature": value} for value in (-1, 3, float("nan"))),
        *({"messages": value} for value in ([], "hi", [None], [{"role": "user"}], CHAT * 300)),
        {"messages": [{"role": "system", "content": "x"}]},
        {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
        {"messages": [{"role": "user", "content": "x", "reply_to": 0}]},
        *({"reply_to": 4}, {"reply_to": -1}, {"stop": ""}, {"stop": list("abcde")}),
        *({"max_tokens": 0}, {"act": "answer"}, {"speaker_role": "x"}, {"speaker": ["a"]}),
        *({"tools": [{}]}, {"presence_penalty": 1}, {"abstian": True}, {"\ud800": 1}),
        *({"sources": [{"url": 1}]}, {"precision": 0.9}, {"method": "beam"}),
    ],
    ids=lambda fields: ascii(fields)[:50],
)
def test_invalid_field_gets_status_400(server, fields):
    response = post_body(server, json.dumps({"messages": CHAT, "stream": True} | fields))
    assert response.status_code == 400
    assert set(response.json()["error"]) == {"message", "type", "param", "code"}


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [{"role": "user", "content": ""}]},
        {"messages": [{"role": "user", "name": " ", "content": "\ud800\0"}], "title": "\ud800"},
        {"seed": -(10**40), "max_tokens": 10**40, "temperature": 1e-300, "sources": [{}]},
    ],
)
def test_unusual_field_is_accepted(server, fields):
    assert post_body(server, json.dumps({"messages": CHAT} | fields)).status_code == 200


def test_invalid_body_gets_an_error_body(server):
    valid_body = json.dumps({"messages": CHAT})
    responses = [
        *(post_body(server, body) for body in (b"", b"{", b"[]", b"\xff", b"[" * 200_000)),
        post_body(server, valid_body, "text/plain"),
        post_body(server, b" " * (MAX_BODY_BYTES + 1)),
        post_body(server, valid_body, Host="rebound.example"),
        httpx2.get(f"{server.url}/v1/files"),
    ]
    assert [response.status_code for response in responses] == [*[400] * 6, 413, 403, 404]
    assert all(response.json()["error"]["message"] for response in responses)


def test_api_key_is_required_except_for_health():
    with serve_model(ScriptedModel(), api_key="secret") as server:
        assert server.complete().choices
        with pytest.raises(openai.AuthenticationError) as raised:
            server.client.with_options(api_key="wrong").models.list()
        assert raised.value.code == "invalid_api_key"
        assert post_body(server, json.dumps({"messages": CHAT})).status_code == 401
        assert httpx2.get(f"{server.url}/health").status_code == 200


def test_waiting_requests_share_a_batch_and_a_full_queue_gets_status_429(server):
    server.model.gate.clear()
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(server.complete)]
        wait_until(lambda: server.model.batches)
        futures += [pool.submit(server.complete) for _ in range(2)]
        invalid = pool.submit(server.complete, extra={"act": "unknown"})
        wait_until(lambda: server.service.pending_count == 4)
        with pytest.raises(openai.RateLimitError):
            server.complete()
        server.model.gate.set()
    assert all(future.result().choices[0].message.content for future in futures)
    assert isinstance(invalid.exception(), openai.BadRequestError)
    assert list(map(len, server.model.batches)) == [1, 2]


@pytest.mark.parametrize("stream", [False, True])
def test_disconnect_stops_generation(server, stream):
    server.model.text, server.model.step_duration = LONG_TEXT, 0.01
    if stream:
        with server.complete(stream=True) as chunks:
            assert next(chunk for chunk in chunks if chunk.choices[0].delta.content)
    else:
        with pytest.raises(openai.APITimeoutError):
            server.complete(timeout=0.3)
    server.wait_until_idle()
    assert server.model.step_count < 2000


def test_timeout_and_shutdown_end_requests():
    model = ScriptedModel(LONG_TEXT, step_duration=0.01)
    with serve_model(model, timeout=0.3) as server:
        with pytest.raises(openai.APIStatusError) as raised:
            server.complete()
        assert (raised.value.status_code, raised.value.code) == (504, "timeout")
    with serve_model(model) as server:
        chunks = server.complete(stream=True)
        server.service.close()
        for request in (lambda: list(chunks), server.complete):
            with pytest.raises(openai.APIError, match="shutting down"):
                request()
        server.wait_until_idle()


def test_failure_is_logged_without_message_text(caplog):
    def search(messages, **options):
        raise RuntimeError(messages)

    with (
        caplog.at_level(logging.DEBUG, "hf_mpc"),
        serve_model(ScriptedModel(), index=SimpleNamespace(search=search)) as server,
    ):
        with pytest.raises(openai.InternalServerError):
            server.complete()
        assert server.complete(extra={"sources": []}).choices
    assert "RuntimeError" in caplog.text
    assert "mount the disk" not in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--host", "0.0.0.0"], "--api-key"),
        (["--api-key", "a b"], "printable ASCII"),
        (["--timeout", "nan"], "--timeout"),
        (["--max-queue", "0"], "--max-queue"),
        (["other", "--engine-url", "http://127.0.0.1"], "one model"),
    ],
)
def test_command_rejects_arguments(arguments, message, capsys, monkeypatch):
    monkeypatch.delenv("HF_MPC_API_KEY", raising=False)
    assert main(["serve", "missing", *arguments]) == 1
    assert message in capsys.readouterr().err


def test_command_serves_with_the_key_of_the_environment_until_sigterm(runs, monkeypatch):
    listener = hosting.create_listener("127.0.0.1", 0)
    url, default_handler = hosting.get_url(listener), signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(hosting, "create_listener", lambda host, port: listener)
    monkeypatch.setenv("HF_MPC_API_KEY", "secret")
    arguments = ["serve", str(runs("bart"))]

    def call_server():
        wait_until(lambda: signal.getsignal(signal.SIGTERM) is not default_handler)
        try:
            client = openai.OpenAI(base_url=f"{url}/v1", api_key="secret")
            response = client.chat.completions.create(model="model", messages=CHAT)
            return response.choices[0].message.role, httpx2.get(f"{url}/v1/models").status_code
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(call_server)
        assert main(arguments) == 0
    assert future.result() == ("assistant", 401)
