import asyncio
import threading
from types import SimpleNamespace

import pytest

from hf_mpc.errors import MpcError
from hf_mpc.models.int8.model import Int8Model
from hf_mpc.models.loading import load_model
from hf_mpc.server.service import MAX_PENDING_CALLS, ModelService, ServiceBusyError
from tests.tiny import THREAD

OPTIONS = {"method": "sample", "temperature": 0.3, "n": 3, "rewrite": False, "act": "answer"}
BACKEND_CASES = [
    (family, backend) for family in ("bart", "causal") for backend in ("torch", "int8")
]


@pytest.fixture(scope="module", params=BACKEND_CASES, ids="-".join)
def loaded_model(request, runs):
    family, backend = request.param
    return load_model(runs(family, **{"lora": True} if family == "causal" else {}), backend=backend)


async def collect_events(service, **options):
    return [event async for event in service.stream(THREAD, **options)]


def test_drafts_are_prefixes_of_the_unchanged_replies(loaded_model):
    model, tokenizer = loaded_model
    steps = []
    options = OPTIONS | {"min_tokens": 10}
    replies = model.reply(tokenizer, THREAD, on_step=lambda get: steps.append(get()), **options)
    assert replies == model.reply(tokenizer, THREAD, **options)
    assert any(steps)
    for rank, draft in (item for drafts in steps for item in drafts.items()):
        # CTranslate2 sorts its finished samples by score.
        candidates = replies if isinstance(model, Int8Model) else [replies[rank]]
        assert any(reply["text"].startswith(draft["text"]) for reply in candidates)
        assert (draft["speaker"], draft["act"]) == (replies[rank]["speaker"], "answer")


@pytest.mark.parametrize("method", ["sample", "beam", "mbr"])
def test_exception_from_on_step_stops_generation(loaded_model, method):
    model, tokenizer = loaded_model
    calls = []

    def stop_generation(_):
        calls.append(None)
        if len(calls) >= (1 if method == "beam" else 3):
            raise MpcError("stop")

    with pytest.raises(MpcError, match="stop"):
        model.reply(tokenizer, THREAD, method=method, min_tokens=10, on_step=stop_generation)
    assert len(calls) <= 3


def test_stream_ends_with_the_replies(loaded_model):
    model, tokenizer = loaded_model
    events = asyncio.run(collect_events(ModelService(model, tokenizer), **OPTIONS))
    replies = model.reply(tokenizer, THREAD, **OPTIONS)
    assert events[-3:] == [(rank, reply, True) for rank, reply in enumerate(replies)]
    assert not any(event.is_final for event in events[:-3])


def test_full_queue_is_rejected_and_cancelled_calls_never_run():
    started, release, calls = threading.Event(), threading.Event(), []

    def plan(tokenizer, messages, index):
        calls.append(messages)
        started.set()
        release.wait(30)

    async def fill_queue():
        service = ModelService(SimpleNamespace(spec=None, plan=plan, reply=print), None)
        tasks = [asyncio.create_task(service.plan(i)) for i in range(MAX_PENDING_CALLS)]
        await asyncio.to_thread(started.wait, 30)
        with pytest.raises(ServiceBusyError):
            await service.plan("rejected")
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        release.set()
        await service.plan("accepted")

    asyncio.run(fill_queue())
    assert calls == [0, "accepted"]
