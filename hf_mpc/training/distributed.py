"""Collective operations for the processes that torchrun or accelerate starts.

Each of them also works in a single process, where there is no process group.
"""

import atexit
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

import torch
import torch.distributed as dist

from hf_mpc.errors import MpcError
from hf_mpc.utils.devices import select_device

_TIMEOUT = timedelta(minutes=30)  # the other ranks wait while rank 0 merges and saves


@contextmanager
def use_training_device(requested: str) -> Iterator[torch.device]:
    """Yield this process's device, after joining the process group if there is one.

    Args:
        requested: A name for `select_device`. In a process group, "auto" and "cuda" give each
            process the GPU of its local rank.
    """
    if requested == "auto" and os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true"):
        requested = "cpu"
    device = select_device(requested)
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        device = _join_process_group(requested, device)
    with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        yield device


def get_rank() -> int:
    """Return the index of this process."""
    return dist.get_rank() if _is_distributed() else 0


def get_world_size() -> int:
    """Return the number of processes."""
    return dist.get_world_size() if _is_distributed() else 1


def wait_for_processes() -> None:
    """Block until every process has called this function."""
    sum_over_processes(torch.zeros(1))


def sum_over_processes(values: torch.Tensor) -> torch.Tensor:
    """Return the element-wise sum of every process's `values`, on the CPU."""
    if not _is_distributed():
        return values.cpu()
    total = values.to("cuda" if dist.get_backend() == "nccl" else "cpu", copy=True)
    dist.all_reduce(total)
    return total.cpu()


def broadcast_number(value: float) -> float:
    """Return rank 0's `value` in every process."""
    contribution = value if get_rank() == 0 else 0
    return sum_over_processes(torch.tensor(contribution, dtype=torch.float64)).item()


def _is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def _join_process_group(requested: str, device: torch.device) -> torch.device:
    if requested not in ("auto", "cpu", "cuda"):
        raise MpcError(
            f"device is {requested!r}, but each process needs a device of its own; use cpu, or "
            "cuda with CUDA_VISIBLE_DEVICES"
        )
    if device.type == "cuda":
        device = select_device(f"cuda:{os.environ.get('LOCAL_RANK', '0')}")
        torch.cuda.set_device(device)
    else:
        device = torch.device("cpu")  # MPS has no collective operations
    if not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_TIMEOUT)
        atexit.register(_leave_process_group)
    return device


def _leave_process_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
