"""Prevent a LoRA adapter from being applied to the weights into which it was merged."""

import zlib
from collections.abc import Iterable
from typing import Any

import torch

from hf_mpc.errors import MpcError

MERGED_ADAPTERS_KEY = "merged_adapters"  # config.json: checksums of the adapters, oldest first


def compute_adapter_checksum(named_tensors: Iterable[tuple[str, torch.Tensor]]) -> int:
    """Return a checksum of the LoRA B matrices in `named_tensors`, or 0 if there are none.

    It depends only on their signs, so it is the same for any key prefix, order and dtype.
    """
    matrices = (tensor for name, tensor in named_tensors if ".lora_B." in name)
    return sum(zlib.crc32(matrix.signbit().cpu().numpy().tobytes()) for matrix in matrices)


class MergedAdapterGuard:
    """A mixin for a transformers model that rejects the adapters listed in its config.

    peft does not check which weights an adapter was trained on, and would add the update again.
    """

    def load_adapter(self: Any, *args: Any, **kwargs: Any) -> Any:
        """Call `PreTrainedModel.load_adapter`; raise `MpcError` for an adapter already merged."""
        result = super().load_adapter(*args, **kwargs)  # type: ignore[misc]
        for adapter_name in list(self.peft_config):
            tensors = (pair for pair in self.named_parameters() if f".{adapter_name}." in pair[0])
            try:
                _reject_merged_adapter(self.config, tensors)
            except MpcError:
                self.delete_adapter(adapter_name)
                raise
        return result

    def _load_from_state_dict(self: Any, state_dict: Any, *args: Any, **kwargs: Any) -> None:
        _reject_merged_adapter(self.config, state_dict.items())  # PeftModel loads through here
        super()._load_from_state_dict(state_dict, *args, **kwargs)  # type: ignore[misc]


def _reject_merged_adapter(config: Any, named_tensors: Iterable[tuple[str, torch.Tensor]]) -> None:
    checksums = getattr(config, MERGED_ADAPTERS_KEY, None)
    if checksums and compute_adapter_checksum(named_tensors) in checksums:
        raise MpcError(
            f"this adapter is already merged into the weights of {config.name_or_path}; use the "
            "model without it, or load it on the base_model_name_or_path in adapter_config.json"
        )
