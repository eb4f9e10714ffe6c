"""Generate a model's card from the metadata of its run."""

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import ModelCard, ModelCardData
from jinja2 import UndefinedError

from hf_mpc.errors import MpcError
from hf_mpc.hub.card_scores import collect_scores, label_training_dataset
from hf_mpc.hub.cards import CARD_TAGS, render_card
from hf_mpc.hub.model_files import (
    CHAT_TEMPLATE_FILE,
    CONFIG_FILE,
    has_stock_adapter,
    read_public_annotators,
)
from hf_mpc.utils.atomic_io import write_recorded_text
from hf_mpc.utils.formats import (
    CARD_FILE,
    RUN_METADATA_FILE,
    read_json,
    wrap_field_errors,
)

_LICENSES_BY_BASE_PATTERN = {
    "facebook/bart-base": "apache-2.0",
    "facebook/bart-large": "apache-2.0",
    "google-t5/t5-*": "apache-2.0",
    "google/flan-t5-*": "apache-2.0",
    "openai-community/gpt2*": "mit",
    "distilbert/distilgpt2": "apache-2.0",
    "HuggingFaceTB/SmolLM[23]-*": "apache-2.0",
    "Qwen/Qwen3-*": "apache-2.0",
}
_RUN_FIELDS = {
    **dict.fromkeys(("settings", "base", "data", "hardware", "versions", "scores"), dict),
    **{"model_class": str, "steps": int, "best_step": int, "seconds": float},
    "data.fingerprint": str,
}
_PATH_SETTINGS = {"base", "index"}


def model_card(folder: str | Path, repo_id: str, *, adapter_base: str | None = None) -> ModelCard:
    """Return the generated card of a trained model.

    Args:
        folder: The directory that `train` wrote.
        repo_id: The repo that the card's examples load.
        adapter_base: The repo of the base, if `repo_id` is to hold only the adapter.
    """
    directory = Path(folder).expanduser()
    run = read_json(directory / RUN_METADATA_FILE, _RUN_FIELDS)
    config = read_json(directory / CONFIG_FILE, {"layout": dict})
    has_chat_template = (directory / CHAT_TEMPLATE_FILE).is_file()
    is_stock_adapter = bool(adapter_base) and has_stock_adapter(directory)
    scores = collect_scores(directory, run)
    with wrap_field_errors(directory / RUN_METADATA_FILE):
        name, dataset = repo_id.rpartition("/")[2], label_training_dataset(run["data"])
        metadata = ModelCardData(
            model_name=name,
            library_name="peft" if adapter_base else "transformers",
            base_model=adapter_base or get_hub_base(run),
            license=_get_license(run),
            datasets=[dataset.hub_id] if dataset.hub_id else None,
            pipeline_tag="text-generation" if has_chat_template else None,
            tags=list(CARD_TAGS),
            inference=False,  # the Hub's widgets do not support threads
            eval_results=scores.eval_results or None,
        )
        return _render_model_card(
            "model_card",
            metadata,
            directory,
            run,
            name=name,
            repo_id=repo_id,
            adapter_base=adapter_base,
            layout=config["layout"],
            has_chat_template=has_chat_template,
            has_remote_code="auto_map" in config and not is_stock_adapter,
            dataset=dataset,
            scores=scores,
        )


def write_card(directory: Path) -> bool:
    """Write the model's README.md; return False if the user created or edited the existing one."""
    card = model_card(directory, directory.resolve().name)
    return write_recorded_text(directory, CARD_FILE, card.content, marker=RUN_METADATA_FILE)


def build_base_card(directory: Path, adapter_id: str) -> ModelCard:
    """Return the card of the base that is uploaded for the adapter repo `adapter_id`."""
    run = read_json(directory / RUN_METADATA_FILE, _RUN_FIELDS)
    with wrap_field_errors(directory / RUN_METADATA_FILE):
        metadata = ModelCardData(
            library_name="transformers",
            base_model=get_hub_base(run),
            license=_get_license(run),
            tags=[CARD_TAGS[0]],
            inference=False,
        )
        return _render_model_card("base_card", metadata, directory, run, adapter_id=adapter_id)


def get_hub_base(run: dict[str, Any]) -> str | None:
    """Return the Hub id of the run's base, or None for a local base, which has no revision."""
    return run["base"]["id"] if run["base"].get("revision") else None


def _render_model_card(
    template_name: str,
    metadata: ModelCardData,
    directory: Path,
    run: dict[str, Any],
    **context: Any,
) -> ModelCard:
    questions = read_public_annotators(directory).get("questions") or {}
    try:
        text = render_card(
            template_name,
            metadata,
            run=run,
            hub_base=get_hub_base(run),
            license=_get_license(run),
            recipe=_format_recipe(run),
            question_source=questions.get("source"),
            **context,
        )
    except UndefinedError as error:
        field = re.findall(r"'([^']*)'", str(error))[-1]
        raise MpcError(
            f"{directory}: {RUN_METADATA_FILE} or {CONFIG_FILE} is corrupt: field `{field}` is "
            "missing; restore the file or train again"
        ) from None
    return ModelCard(text)


def _get_license(run: dict[str, Any]) -> str:
    if recorded_license := run["base"].get("license"):
        return recorded_license
    base, licenses = get_hub_base(run) or "", _LICENSES_BY_BASE_PATTERN.items()
    return next((name for pattern, name in licenses if fnmatchcase(base, pattern)), "unknown")


def _format_recipe(run: dict[str, Any]) -> str:
    """Return the settings that took effect as YAML, without any local path."""
    settings = {k: None if k in _PATH_SETTINGS else v for k, v in run["settings"].items()}
    settings |= {"base": get_hub_base(run), "revision": run["base"]["revision"]}
    if not settings["lora"]:
        settings["lora_rank"] = None
    if settings["max_steps"]:
        settings["epochs"] = None
    recipe = {key: value for key, value in settings.items() if value is not None}
    return yaml.safe_dump(recipe, sort_keys=False).strip()
