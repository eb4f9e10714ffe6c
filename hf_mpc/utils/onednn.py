"""Faster fp32 linear layers on a CPU, for inference."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_MIN_WEIGHT_COUNT = 2**17  # below this, setting up a kernel costs more than it saves
_SMALL_ROW_COUNTS = range(4, 65)


def use_fast_linear(device: torch.device) -> AbstractContextManager:
    """Return a context in which fp32 linear layers on `device` use the fastest kernel."""
    is_faster = device.type == "cpu" and OneDnnLinear.is_beneficial()
    return OneDnnLinear() if is_faster else nullcontext()


class OneDnnLinear(TorchFunctionMode):
    """Runs this thread's fp32 linear layers on oneDNN.

    torch gives fp32 products to MKL, which runs at half the speed on AMD's processors.
    """

    @staticmethod
    def is_beneficial() -> bool:
        """Whether torch has oneDNN and the CPU has AVX-512."""
        enabled = torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)
        return enabled and torch.backends.cpu.get_cpu_capability() == "AVX512"

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not kwargs and len(args) == 3:
            if func is functional.linear and _supports_onednn(args[0], args[1]):
                return _compute_linear(*args)
            if func is torch.addmm and args[0].dim() == 1 and _supports_onednn(args[1], args[2]):
                return _compute_linear(args[1], args[2].T, args[0])  # GPT-2's Conv1D
        return func(*args, **(kwargs or {}))


def _supports_onednn(inputs: Tensor, weight: Tensor) -> bool:
    return (
        inputs.dtype == weight.dtype == torch.float32
        and weight.is_cpu
        and weight.numel() >= _MIN_WEIGHT_COUNT
        and not torch.is_grad_enabled()
        and not torch.is_autocast_enabled("cpu")
    )


def _compute_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    product, rows = torch.ops.mkldnn._linear_pointwise, inputs.flatten(0, -2).contiguous()
    if len(rows) in _SMALL_ROW_COUNTS and weight.is_contiguous():
        # oneDNN repacks its second operand, so the smaller matrix goes there.
        outputs = product(weight, rows, None, "none", [], "").T.contiguous()
        outputs = outputs if bias is None else outputs.add_(bias)
    else:
        outputs = product(rows, weight, bias, "none", [], "")
    return outputs.unflatten(0, inputs.shape[:-1])
