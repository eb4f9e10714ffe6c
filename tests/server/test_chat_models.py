"""Every family and backend, through the `openai` client."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from hf_mpc.models.loading import load_model
from tests import tiny
from tests.server.helpers import CHAT, join_deltas, serve_model, wait_until

THREAD = [{**message, "act": None} for message in tiny.THREAD]
CASES = [*((family, "torch") for family in tiny.FAMILIES), ("bart", "int8"), ("causal", "int8")]


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def server(request, runs):
    family, backend = request.param
    directory = runs(family, **{"lora": True} if family == "causal" else {})
    model, tokenizer = load_model(directory, backend=backend)
    with serve_model(model, tokenizer) as server:
        server.model, server.tokenizer, server.backend = model, tokenizer, backend
        yield server


def test_greedy_completion_and_plan_equal_those_of_the_model(server):
    response = server.complete(temperature=0, extra={"speaker": None})
    [expected] = server.model.reply(server.tokenizer, THREAD, method="greedy", rewrite=False)
    [choice] = response.choices
    message = choice.message
    actual = (message.name, message.content, message.reply_to, message.act)
    assert actual == tuple(expected[key] for key in ("speaker", "text", "reply_to", "act"))
    assert choice.finish_reason == ("length" if expected.get("truncated") else "stop")
    assert response.plan == server.model.plan(server.tokenizer, THREAD)
    usage = response.usage
    assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens > usage.prompt_tokens


def test_stream_equals_the_plain_response(server):
    options = {"n": 3, "seed": 7, "temperature": 1.5} if server.backend == "torch" else {"top_p": 0}
    response = server.complete(**options)
    chunks = list(server.complete(**options, stream=True, stream_options={"include_usage": True}))
    for choice in response.choices:
        assert join_deltas(chunks, choice.index) == choice.message.content
    assert (chunks[0].plan, chunks[-1].usage) == (response.plan, response.usage)


def test_token_limit_and_stop(server):
    response = server.complete(temperature=0, max_completion_tokens=1, n=2)
    assert [choice.finish_reason for choice in response.choices] == ["length"] * 2
    assert response.usage.completion_tokens == 2
    text = server.complete(temperature=0).choices[0].message.content
    [choice] = server.complete(temperature=0, stop=text[-2:]).choices
    assert (choice.message.content, choice.finish_reason) == (text[: text.index(text[-2:])], "stop")


def test_small_top_p_selects_the_argmax(server):
    greedy, nucleus, sampled = (
        server.complete(n=8, temperature=2, top_p=top_p, seed=1, extra={"act": "answer"}).choices
        for top_p in (0, 0.001, 1)
    )
    assert greedy == nucleus != sampled


def test_reranked_completion_equals_the_default_reply(server):
    response = server.complete(seed=0, extra={"method": "mbr", "speaker": "raj"})
    [choice] = response.choices
    assert choice.message.content
    if server.backend == "torch":
        [expected] = server.model.reply(server.tokenizer, THREAD, speaker="raj")
        assert choice.message.content == expected["text"]


def test_batched_completions_equal_separate_ones(server):
    def complete(length):
        stop = " " if length == 2 else None  # one sequence leaves the batch early
        return server.complete(CHAT[:length], temperature=0, stop=stop).choices

    lengths = [1, 2, 3, 4]
    expected = list(map(complete, lengths))
    server.wait_until_idle()
    with ThreadPoolExecutor(len(lengths)) as pool:
        with server.model.open_backend(server.tokenizer):  # the requests queue behind its lock
            results = pool.map(complete, lengths)
            wait_until(lambda: server.service.pending_count == len(lengths))
        actual = list(results)
    if server.backend == "torch":
        assert actual == expected
    assert all(choice.finish_reason for [choice] in actual)
