import pytest
import torch

from hf_mpc.errors import MpcError
from hf_mpc.utils.devices import select_device, select_precision

ARCHITECTURES = ["sm_75", "sm_80", "sm_90a", "sm_100", "compute_120"]


def fake_hardware(monkeypatch, capabilities=(), has_mps=False):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capabilities[index])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"GPU {index}")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ARCHITECTURES)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)


@pytest.mark.parametrize(
    ("capabilities", "has_mps", "expected"),
    [
        ([], False, "cpu"),
        ([], True, "mps"),
        ([(8, 9)], False, "cuda:0"),
        ([(9, 0)], False, "cuda:0"),
        ([(13, 0)], False, "cuda:0"),
        ([(6, 1)], False, "cpu"),
        ([(7, 0)], False, "cpu"),
        ([(11, 0)], False, "cpu"),
        ([(6, 1), (8, 6)], False, "cuda:1"),
    ],
)
def test_auto_selects_first_usable_device(monkeypatch, capabilities, has_mps, expected):
    fake_hardware(monkeypatch, capabilities, has_mps)
    assert select_device() == torch.device(expected)
    assert select_device("cpu") == torch.device("cpu")


def test_auto_reports_skipped_gpu(monkeypatch, caplog):
    fake_hardware(monkeypatch, [(6, 1)])
    select_device()
    assert "no kernels for GPU 0 (sm_61)" in caplog.text


@pytest.mark.parametrize(
    ("requested", "capabilities", "message"),
    [
        ("gpu", [], "expected auto, cpu, cuda, cuda:N or mps"),
        ("cuda:-1", [(8, 0)], "expected auto"),
        ("cuda", [], "finds no CUDA device"),
        ("cuda:1", [(8, 0)], "highest CUDA index is 0"),
        ("cuda:0", [(6, 1), (8, 0)], "no kernels for GPU 0"),
        ("mps", [], "no Apple GPU"),
    ],
)
def test_unusable_device_is_rejected(monkeypatch, requested, capabilities, message):
    fake_hardware(monkeypatch, capabilities)
    with pytest.raises(MpcError, match=message):
        select_device(requested)


@pytest.mark.parametrize(("has_instructions", "expected"), [(True, "bf16"), (False, "fp32")])
def test_precision_follows_selected_device(monkeypatch, has_instructions, expected):
    fake_hardware(monkeypatch, [(8, 0)])
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_instructions)
    assert select_precision("auto", "cpu") == expected
    assert select_precision("auto", "mps") == "fp32"
    assert select_precision("bf16", "mps") == "bf16"
