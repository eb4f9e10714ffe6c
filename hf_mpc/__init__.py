"""Fine-tune a model to write the next message in a group conversation."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Names load on first use, so that commands that need no model never import torch.
_MODULES_BY_NAME = {
    "CausalConversationModel": "models.modeling_causal",
    "Decoding": "generation.options",
    "DiscoursePlanningBart": "models.modeling_discourse",
    "DiscoursePlanningBartConfig": "models.configuration",
    "DiscoursePlanningT5": "models.modeling_discourse",
    "DiscoursePlanningT5Config": "models.configuration",
    "MetaContextGPT2": "models.modeling_meta_context",
    "MetaContextGPT2Config": "models.configuration",
    "MpcError": "errors",
    "Query": "retrieval.query",
    "TrainConfig": "training.config",
    "annotate_data": "annotators.dataset",
    "build_index": "retrieval.building",
    "demo": "ui.demo_page",
    "evaluate": "evaluation.run",
    "load_index": "retrieval.index",
    "load_model": "models.loading",
    "model_card": "hub.model_card",
    "prepare": "data.pipeline",
    "pretrain": "training.pretraining",
    "push": "hub.push",
    "push_space": "hub.space",
    "rate": "ui.rating_page",
    "rebuild_summaries": "recipes.summary",
    "register_family": "models.registry",
    "reply": "models.reply",
    "reproduce": "recipes.run",
    "serve": "server.serving",
    "summarize_ratings": "rating.summary",
    "train": "training.run",
    "train_parser": "annotators.acts.training",
    "write_cases": "evaluation.case_export",
}
__all__ = list(_MODULES_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES_BY_NAME[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
