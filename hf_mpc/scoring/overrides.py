"""Temporarily replace parts of a stock model's computation."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from transformers import AttentionInterface

_ATTENTION_NAME = "hf_mpc_caller"


@contextmanager
def override_attention(configs: Sequence[Any]) -> Iterator[None]:
    """Make the models with `configs` use the `attention_function` argument of their `forward`.

    That function maps `(module, query, key, value, scale)` to (batch, tokens, heads, size).
    """
    AttentionInterface.register(_ATTENTION_NAME, _call_attention_function)
    originals = [config._attn_implementation for config in configs]
    for config in configs:
        config._attn_implementation = _ATTENTION_NAME
    try:
        yield
    finally:
        for config, original in zip(configs, originals, strict=True):
            config._attn_implementation = original


def _call_attention_function(
    module: Any, *states: Any, attention_function: Any, scaling: float, **_: Any
) -> tuple[Any, None]:
    return attention_function(module, *states[:3], scaling), None


@contextmanager
def override_method(module: Any, name: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """Make `module` call `replacement` in place of its method `name`."""
    setattr(module, name, replacement)
    try:
        yield
    finally:
        delattr(module, name)
