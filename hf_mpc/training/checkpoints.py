"""The checkpoint from which an interrupted run resumes: one file, replaced atomically."""

import json
import os
import time
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from hf_mpc.errors import MpcError

_WRITE_BYTES_PER_SECOND = 2e8  # a slow disk
_MAX_TIME_FRACTION = 0.03  # of the training time, for writing checkpoints
_MAX_FINAL_TIME_FRACTION = 0.2  # higher, because merging and saving follow and can fail
_METADATA_KEY = "hf_mpc"


class Checkpoint:
    """A checkpoint file that only the run which wrote it can resume from.

    Args:
        path: The checkpoint file, which need not exist.
        scratch_directory: A directory for the partly written file, on the same file system.
        identity: Every value that determines the run's result, by the name to show in an error.
    """

    def __init__(self, path: Path, scratch_directory: Path, identity: dict[str, Any]):
        self.path, self.scratch_directory, self.identity = path, scratch_directory, identity
        self._last_save_time = time.monotonic()

    def check_identity(self, overwrite: bool) -> None:
        """Raise `MpcError` if the file is corrupt or another run's; with `overwrite`, delete it."""
        if not self.path.exists():
            return
        try:
            saved_identity = self._read_metadata()["identity"]
            changed = [
                key for key in self.identity if saved_identity.get(key) != self.identity[key]
            ]
            if not changed:
                return
            problem = f"that differs in {', '.join(changed)}; repeat its command"
        except (SafetensorError, KeyError, TypeError, ValueError):
            problem = f"whose {self.path.name} is corrupt; restore that file"
        if not overwrite:
            raise MpcError(
                f"{self.path.parent} holds an unfinished run {problem} to resume, "
                "or pass --overwrite to restart"
            )
        self.delete()

    def load(self) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
        """Return the saved tensors and trainer state; both are empty if there is no file."""
        if not self.path.exists():
            return {}, {}
        return load_file(self.path), self._read_metadata()["state"]

    def is_due(self, byte_count: int, is_final: bool) -> bool:
        """Return whether the training time since the last save justifies writing `byte_count`."""
        unsaved_seconds = time.monotonic() - self._last_save_time
        fraction = _MAX_FINAL_TIME_FRACTION if is_final else _MAX_TIME_FRACTION
        return unsaved_seconds * fraction > byte_count / _WRITE_BYTES_PER_SECOND

    def save(self, tensors: dict[str, torch.Tensor], state: dict[str, Any]) -> None:
        """Replace the file with `tensors` and the JSON-serializable trainer `state`."""
        temporary_path = self.scratch_directory / self.path.name
        metadata = json.dumps({"identity": self.identity, "state": state})
        save_file(tensors, temporary_path, {_METADATA_KEY: metadata})
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(self.path)
        self._last_save_time = time.monotonic()

    def delete(self) -> None:
        """Delete the file if it exists."""
        self.path.unlink(missing_ok=True)

    def _read_metadata(self) -> dict[str, Any]:
        with safe_open(self.path, "pt") as file:
            return json.loads(file.metadata()[_METADATA_KEY])
