"""Keep the weights with the lowest validation loss, and save and restore a run's state."""

from dataclasses import asdict, dataclass, field
from typing import Any

import torch

from hf_mpc.training.checkpoints import Checkpoint

_OPTIMIZER_STATE_KEYS = ("step", "exp_avg", "exp_avg_sq")


@dataclass
class TrainerState:
    """A run's progress. Batches and dropout depend only on the step, so it has no random state."""

    global_step: int = 0
    seconds: float = 0.0  # spent in steps and validations
    log_history: list[dict[str, Any]] = field(default_factory=list)
    best_metric: float | None = None  # the lowest validation loss
    best_global_step: int | None = None


class Snapshots:
    """Copies of a model's trainable parameters: the best in memory, the latest in `checkpoint`."""

    def __init__(self, model: Any, checkpoint: Checkpoint | None):
        self.parameters = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self.trainable_bytes = sum(parameter.nbytes for parameter in self.parameters.values())
        self.checkpoint = checkpoint
        self._saved_tensors, saved_state = checkpoint.load() if checkpoint else ({}, {})
        self.state = TrainerState(**saved_state)
        self._best_weights = self._select_saved_tensors("best")

    def restore(self, optimizer: torch.optim.Optimizer) -> None:
        """Load the checkpoint's weights into the model and its moments into `optimizer`."""
        self._load_weights(self._select_saved_tensors("weight"))
        for key in _OPTIMIZER_STATE_KEYS:
            for name, tensor in self._select_saved_tensors(key).items():
                parameter = self.parameters[name]
                optimizer.state[parameter][key] = tensor.to(parameter.device, copy=True)
        self._saved_tensors = {}

    def record_validation(self, loss: float, is_final: bool) -> None:
        """Keep the current weights if `loss` is the lowest so far. Final weights need no copy."""
        if self.state.best_metric is None or loss < self.state.best_metric:
            self.state.best_metric, self.state.best_global_step = loss, self.state.global_step
            self._best_weights = {}  # free the previous copy first
            if not is_final:
                for name, parameter in self.parameters.items():
                    self._best_weights[name] = parameter.detach().to("cpu", copy=True)

    def save_if_due(self, optimizer: torch.optim.Optimizer, is_final: bool) -> None:
        """Write the checkpoint if `Checkpoint.is_due` allows it."""
        byte_count = self.trainable_bytes * (3 + bool(self._best_weights))
        if not (self.checkpoint and self.checkpoint.is_due(byte_count, is_final)):
            return
        tensors = {f"best/{name}": tensor for name, tensor in self._best_weights.items()}
        for name, parameter in self.parameters.items():
            by_key = {"weight": parameter.detach(), **optimizer.state[parameter]}
            tensors |= {f"{key}/{name}": tensor for key, tensor in by_key.items()}
        self.checkpoint.save(tensors, asdict(self.state))

    def load_best_weights(self) -> None:
        """Load the weights with the lowest validation loss, and free their copy."""
        self._load_weights(self._best_weights)
        self._best_weights = {}

    def _select_saved_tensors(self, key: str) -> dict[str, torch.Tensor]:
        return {
            name.removeprefix(f"{key}/"): tensor
            for name, tensor in self._saved_tensors.items()
            if name.startswith(f"{key}/")
        }

    @torch.no_grad()
    def _load_weights(self, weights: dict[str, torch.Tensor]) -> None:
        for name, tensor in weights.items():
            self.parameters[name].copy_(tensor)
