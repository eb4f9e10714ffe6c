"""run.json: how a model was trained, and what it scored."""

import platform
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.repocard import metadata_load
from yaml import YAMLError

from hf_mpc import __version__
from hf_mpc.data.corpus import Corpus
from hf_mpc.models.repo_config import find_repo_file, read_config
from hf_mpc.training.config import TrainConfig
from hf_mpc.training.trainer import ThreadTrainer
from hf_mpc.utils.formats import CARD_FILE, FORMAT_VERSION, RUN_METADATA_FILE, read_json

PRETRAINING_METADATA_FILE = "pretraining.json"


def describe_base(config: TrainConfig) -> dict[str, Any]:
    """Return the `base` section of run.json, for a base that has been loaded.

    It holds the base's `id`, its commit (`revision`) and `license` if it is on the Hub, and
    `pseudonyms: false` if hf_mpc trained it, or its own base, on data without pseudonyms.
    """
    section: dict[str, Any] = {"id": config.base, "revision": None}
    if not Path(config.base).exists():
        # The cache names a snapshot's directory by its commit.
        cached = try_to_load_from_cache(config.base, "config.json", revision=config.revision)
        section["revision"] = (
            Path(cached).parent.name if isinstance(cached, str) else config.revision
        )
        section["license"] = _read_license(config)
    if _has_seen_personal_data(config):
        section["pseudonyms"] = False
    return section


def describe_run(trainer: ThreadTrainer, corpus: Corpus, base: dict[str, Any]) -> dict[str, Any]:
    """Return the metadata of a finished run, without its test scores.

    Args:
        trainer: The trainer, after `fit`.
        corpus: The data. Only its Hub id or its title names it, since the metadata reaches cards.
        base: The result of `describe_base`.
    """
    state = trainer.state
    best_step = state.best_global_step or state.global_step
    validation_scores = {
        name.removeprefix("eval_"): value
        for entry in state.log_history
        for name, value in entry.items()
        if entry["step"] == best_step and name.startswith("eval_")
    }
    return {
        "format_version": FORMAT_VERSION,
        "model_class": type(trainer.base_model).__name__,
        "settings": trainer.config.model_dump(),
        "base": base,
        "data": {
            "name": corpus.hub_id or (corpus.metadata.get("corpus") or {}).get("title"),
            "hub_id": corpus.hub_id,
            "corpus": corpus.metadata.get("corpus"),
            "fingerprint": corpus.fingerprint,
            "threads": {split: len(threads) for split, threads in corpus.splits.items()},
            "acts": list(trainer.prompt_format.spec.acts),
            "pseudonyms": corpus.pseudonyms,
            "model_labelled": "model_labelled" in corpus.metadata,
        },
        "hardware": {
            "device": _get_device_name(trainer.device),
            "threads": torch.get_num_threads(),
            "precision": trainer.precision,
            "processes": trainer.world_size,
        },
        "versions": {"hf_mpc": __version__}
        | {library: version(library) for library in ("torch", "transformers", "peft")},
        "steps": state.global_step,
        "best_step": best_step,
        "seconds": round(state.seconds, 1),
        "estimate": trainer.estimate and asdict(trainer.estimate),
        "history": state.log_history,
        "scores": {"validation": validation_scores} if validation_scores else {},
    }


def _get_device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return "Apple GPU" if device.type == "mps" else f"{platform.machine()} CPU"


def _read_license(config: TrainConfig) -> str | None:
    with suppress(ValueError, OSError, YAMLError):  # the card is optional
        card_path = find_repo_file(config.base, CARD_FILE, config.revision)
        license_id = card_path and (metadata_load(card_path) or {}).get("license")
        return license_id if isinstance(license_id, str) else None
    return None


def _has_seen_personal_data(config: TrainConfig) -> bool:
    base_config = read_config(config.base, config.revision)
    if base_config.get("layout") and not base_config.get("pseudonyms"):
        return True
    paths = (Path(config.base, name) for name in (RUN_METADATA_FILE, PRETRAINING_METADATA_FILE))
    return any(
        isinstance(section, dict) and section.get("pseudonyms") is False
        for metadata in (read_json(path) for path in paths if path.is_file())
        for section in (metadata.get("data"), metadata.get("base"))
    )
