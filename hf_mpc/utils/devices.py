"""Select the compute device and the floating-point precision."""

import logging
import re

import torch

from hf_mpc.errors import MpcError

logger = logging.getLogger(__name__)


def select_device(requested: str = "auto") -> torch.device:
    """Resolve a device name and check that the installed torch can compute on it.

    Args:
        requested: "auto", "cpu", "cuda", "cuda:N" or "mps". "auto" selects the first usable
            CUDA device, then Apple's MPS, then the CPU. "cuda" selects the first usable CUDA
            device, starting from `torch.cuda.current_device()`.

    Returns:
        The device. A CUDA device always has an index.

    Raises:
        MpcError: `requested` is not one of those names, or that device is missing or unusable.
    """
    name = str(requested)
    if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]+)?", name):
        raise MpcError(f"device is {name!r}; expected auto, cpu, cuda, cuda:N or mps")
    if name == "cpu":
        return torch.device("cpu")
    if name.startswith("cuda"):
        return _select_cuda_device(name)
    if name == "auto" and torch.cuda.is_available():
        try:
            return _select_cuda_device("cuda")
        except MpcError as error:
            logger.warning("Not using the GPU: %s", error)
    if torch.backends.mps.is_available():
        return torch.device("mps")
    if name == "mps":
        raise MpcError("device is 'mps', but torch finds no Apple GPU; use device cpu or auto")
    return torch.device("cpu")


def supports_bf16(device: torch.device | str | None = None) -> bool:
    """Return whether `device` computes bfloat16 in hardware; emulation is slower than float32.

    Args:
        device: The device to check. The default is the one that `select_device()` returns.
    """
    device = select_device() if device is None else torch.device(device)
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    # MPS accepts bfloat16 but does not report whether the chip emulates it.
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def select_precision(requested: str, device: torch.device | str | None = None) -> str:
    """Resolve a precision setting.

    Args:
        requested: "auto", "bf16" or "fp32".
        device: The device that will compute, as for `supports_bf16`.

    Returns:
        `requested` unless it is "auto"; then "bf16" if the device supports it, else "fp32".
    """
    if requested != "auto":
        return requested
    return "bf16" if supports_bf16(device) else "fp32"


def _select_cuda_device(name: str) -> torch.device:
    if not torch.cuda.is_available():
        raise MpcError(
            f"device is {name!r}, but torch {torch.__version__} finds no CUDA device; "
            "install a CUDA build of torch and its driver, or use device cpu"
        )
    device_count = torch.cuda.device_count()
    if ":" in name:
        indices = [int(name.removeprefix("cuda:"))]
        if indices[0] >= device_count:
            raise MpcError(f"device is {name!r}, but the highest CUDA index is {device_count - 1}")
    else:
        indices = [torch.cuda.current_device(), *range(device_count)]
    for index in indices:
        if _has_cuda_kernels(index):
            return torch.device("cuda", index)
    major, minor = torch.cuda.get_device_capability(indices[0])
    raise MpcError(
        f"torch {torch.__version__} has no kernels for {torch.cuda.get_device_name(indices[0])} "
        f"(sm_{major}{minor}); it supports {', '.join(torch.cuda.get_arch_list())}. "
        "Install a torch build for this GPU, or use device cpu"
    )


def _has_cuda_kernels(index: int) -> bool:
    """Apply CUDA's compatibility rules to the architectures that torch was compiled for."""
    targets = re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", " ".join(torch.cuda.get_arch_list()))
    if not targets:  # ROCm builds list gfx architectures, to which these rules do not apply
        return True
    capability = torch.cuda.get_device_capability(index)
    for code_type, major, minor, suffix in targets:
        target = (int(major), int(minor))
        if suffix == "a":  # architecture-specific code
            is_compatible = capability == target
        elif code_type == "compute" and not suffix:  # PTX compiles for any later GPU
            is_compatible = capability >= target
        else:  # binaries run on later minor versions of the same major version
            is_compatible = capability >= target and capability[0] == target[0]
        if is_compatible:
            return True
    return False
