"""A failed capture falls back to eager execution. Without a GPU, a strict fake does the capture."""

import pytest
import torch

from hf_mpc import load_model
from hf_mpc.utils import cuda_graphs
from tests.generation.recording import Recording
from tests.tiny import THREAD

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")


@pytest.fixture(autouse=True)
def capture_attempts(monkeypatch):
    """The list of steps whose capture was attempted."""
    attempts, record_cuda_graph = [], cuda_graphs._record_graph

    def record_graph(step, device, pool, warm):
        attempts.append(step)
        if DEVICE.type == "cuda":
            return record_cuda_graph(step, device, pool, warm)
        with Recording() as recording:
            step()
        return recording.replay

    monkeypatch.setattr(cuda_graphs, "can_capture", lambda device: True)
    monkeypatch.setattr(cuda_graphs, "_record_graph", record_graph)
    return attempts


def double_on_device(state):
    state["value"].mul_(2)


def double_through_host(state):
    state["value"].add_(state["value"].item())  # a synchronization invalidates the capture


def run_three_steps(cache, step, shape=(1,)):
    state, replay = cache.load(step, {"value": torch.ones(shape, device=DEVICE)}, settings=None)
    for _ in range(3):
        replay()
    return state["value"].item()


def test_failed_capture_runs_eagerly_and_is_not_retried(capture_attempts, caplog):
    cache = cuda_graphs.GraphCache()
    assert run_three_steps(cache, double_through_host) == 8
    assert run_three_steps(cache, double_through_host, shape=(1, 1)) == 8
    assert len(capture_attempts) == caplog.text.count("CUDA graph capture failed") == 1


def test_capture_succeeds_after_another_failed(caplog):
    run_three_steps(cuda_graphs.GraphCache(), double_through_host)
    caplog.clear()
    assert run_three_steps(cuda_graphs.GraphCache(), double_on_device) == 8
    assert not caplog.text


def test_faulty_step_still_raises():
    with pytest.raises(KeyError, match="missing"):
        run_three_steps(cuda_graphs.GraphCache(), lambda state: state["missing"])


def test_reply_is_unchanged_by_failed_capture(runs, capture_attempts, monkeypatch, caplog):
    model, tokenizer = load_model(runs("bart"))
    expected = model.reply(tokenizer, THREAD, method="greedy")
    assert "capture failed" not in caplog.text
    linear = torch.nn.Linear.forward

    def synchronize_and_forward(layer, inputs):
        inputs.sum().item()
        return linear(layer, inputs)

    monkeypatch.setattr(torch.nn.Linear, "forward", synchronize_and_forward)
    model = load_model(runs("bart"))[0]
    capture_attempts.clear()
    for _ in range(2):
        assert model.reply(tokenizer, THREAD, method="greedy") == expected
    assert len(capture_attempts) == caplog.text.count("CUDA graph capture failed") == 1


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
@pytest.mark.parametrize("is_pool_shared", [False, True])
def test_cuda_is_usable_after_invalidated_capture(is_pool_shared):
    values = torch.ones(2**20, device=DEVICE)

    def step():
        torch.nn.functional.dropout(values).sum().item()

    pool = torch.cuda.graph_pool_handle() if is_pool_shared else None
    assert cuda_graphs.capture_graph(step, DEVICE, pool) is step
    assert not torch.cuda.is_current_stream_capturing()
    assert torch.cuda.current_stream() == torch.cuda.default_stream()

    samples = []
    for _ in range(2):
        torch.cuda.manual_seed(0)
        samples.append(torch.rand(8, device=DEVICE))
    assert torch.equal(*samples)
    assert torch.equal(torch.ones(8).pin_memory().to(DEVICE), values[:8])

    block = torch.empty(2**28, dtype=torch.uint8, device=DEVICE)
    reserved_bytes = torch.cuda.memory_reserved()
    del block
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= reserved_bytes - 2**28
