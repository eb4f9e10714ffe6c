"""Publish a model, an act parser or a dataset."""

import json
import tempfile
from pathlib import Path
from typing import Any

from hf_mpc.data import store
from hf_mpc.errors import MpcError
from hf_mpc.hub import own_files
from hf_mpc.hub.cards import select_card
from hf_mpc.hub.dataset_card import build_dataset_card, list_config_files
from hf_mpc.hub.model_card import build_base_card, get_hub_base, model_card
from hf_mpc.hub.model_files import (
    CONFIG_FILE,
    TOKENIZER_FILES,
    WEIGHTS_FILE,
    has_stock_adapter,
    read_public_annotators,
    select_model_files,
    select_stock_adapter_files,
)
from hf_mpc.hub.remote_repo import Files
from hf_mpc.hub.upload import (
    Destination,
    Upload,
    check_personal_data_consent,
    commit_uploads,
    resolve_destination,
)
from hf_mpc.training import adapters
from hf_mpc.utils.formats import (
    ANNOTATORS_FILE,
    CARD_FILE,
    PARSER_METADATA_FILE,
    RUN_METADATA_FILE,
    read_json,
    require_file,
)
from hf_mpc.utils.input_checks import require_paths

_BASE_METADATA_FILES = (RUN_METADATA_FILE, "pretraining.json")
_MODEL_CARD_KEYS = ("library_name", "base_model")


def push(
    folder: str | Path,
    repo_id: str,
    *,
    public: bool = False,
    adapter: bool = False,
    allow_personal_data: bool = False,
) -> str:
    """Upload a trained model, an act parser or a dataset in one commit.

    Args:
        folder: A directory that `train`, `train_parser` or `prepare` wrote.
        repo_id: OWNER/NAME, or NAME in the token's account. The repo is created if it does not
            exist; otherwise it must be empty or hold an earlier upload of the same type.
        public: Let anyone read the repo. Without it, a public repo is never written to.
        adapter: Upload a LoRA run's adapter instead of the merged model. For BART, T5 and GPT-2,
            the base that it needs goes to a second repo, NAME-base-HASH.
        allow_personal_data: With `public`, also accept data or a model without pseudonyms.

    Returns:
        The repo's URL.

    Example:
        >>> push("runs/support", "ana/support-model")
    """
    require_paths(folder)
    directory = Path(folder).expanduser()
    push_functions = {
        RUN_METADATA_FILE: _push_adapter if adapter else _push_model,
        store.METADATA_FILE: _push_dataset,
        PARSER_METADATA_FILE: _push_parser,
    }
    marker = next((name for name in push_functions if (directory / name).is_file()), None)
    if marker is None:
        raise MpcError(
            f"{directory} has no {RUN_METADATA_FILE} or {store.METADATA_FILE}; give the directory "
            "that `hf-mpc train` or `hf-mpc prepare` wrote"
        )
    if adapter:
        adapters.check_adapter(directory)
    if public and _has_personal_data(directory, marker):
        check_personal_data_consent(directory, allow_personal_data=allow_personal_data)
    repo_type = "dataset" if marker == store.METADATA_FILE else "model"
    return push_functions[marker](directory, resolve_destination(repo_id, repo_type, public=public))


def _has_personal_data(directory: Path, marker: str) -> bool:
    """Return whether the data, or any data that the model was trained on, lacks pseudonyms."""
    if marker == store.METADATA_FILE:
        return not _read_dataset_metadata(directory).get("pseudonyms")
    if marker == PARSER_METADATA_FILE:
        return read_json(directory / marker).get("pseudonyms") is False
    path, visited_paths = directory / marker, set()
    while path not in visited_paths:  # follows the chain of local bases
        visited_paths.add(path)
        metadata = read_json(path, {"data.pseudonyms": bool, "base.id": str})
        if not metadata["data"]["pseudonyms"] or metadata["base"].get("pseudonyms") is False:
            return True
        base_directory = Path(metadata["base"]["id"]).expanduser()
        candidates = (base_directory / name for name in _BASE_METADATA_FILES)
        path = next(filter(Path.is_file, candidates), path)
    return False


def _push_model(directory: Path, destination: Destination) -> str:
    card = _select_model_card(directory, destination.repo_id)
    files = {**select_model_files(directory), CARD_FILE: card}
    return commit_uploads(_build_model_upload(directory, destination, files))


def _push_adapter(directory: Path, destination: Destination) -> str:
    if not has_stock_adapter(directory):
        return _push_adapter_and_base(directory, destination)
    run = read_json(directory / RUN_METADATA_FILE, {"base.id": str})
    if (base_id := get_hub_base(run)) is None:
        raise MpcError(
            f"the adapter of {directory} needs the local base {run['base']['id']}, which its users "
            "cannot load; omit --adapter to upload the merged model"
        )
    files = select_stock_adapter_files(directory, base_id, run["base"]["revision"])
    files[CARD_FILE] = _select_model_card(directory, destination.repo_id, adapter_base=base_id)
    return commit_uploads(_build_model_upload(directory, destination, files))


def _push_adapter_and_base(directory: Path, destination: Destination) -> str:
    common_files = select_model_files(directory)
    del common_files[WEIGHTS_FILE]
    common_files[CONFIG_FILE] = adapters.build_base_config(directory)
    with tempfile.TemporaryDirectory() as scratch_directory:
        base_weights = Path(scratch_directory, WEIGHTS_FILE)
        # The name holds the weights' hash, so a later push never changes an earlier adapter's base.
        base_id = f"{destination.repo_id}-base-{adapters.write_base(directory, base_weights)}"
        base_card = build_base_card(directory, destination.repo_id).content.encode()
        base_files = {**common_files, WEIGHTS_FILE: base_weights, CARD_FILE: base_card}
        adapter_files = {
            **common_files,
            **adapters.build_adapter_files(directory, base_id),
            CARD_FILE: _select_model_card(directory, destination.repo_id, adapter_base=base_id),
        }
        base_destination = resolve_destination(base_id, "model", public=destination.public)
        return commit_uploads(
            _build_model_upload(directory, base_destination, base_files),
            _build_model_upload(directory, destination, adapter_files),
        )


def _select_model_card(directory: Path, repo_id: str, adapter_base: str | None = None) -> bytes:
    generated_card = model_card(directory, repo_id, adapter_base=adapter_base)
    return select_card(directory, generated_card, repo_id, _MODEL_CARD_KEYS if adapter_base else ())


def _build_model_upload(directory: Path, destination: Destination, files: Files) -> Upload:
    annotators = read_public_annotators(directory)
    if annotators != read_json(directory / ANNOTATORS_FILE):
        files = {**files, ANNOTATORS_FILE: json.dumps(annotators, separators=(",", ":")).encode()}
    return Upload(destination, "model", files, own_files.list_own_model_files)


def _push_parser(directory: Path, destination: Destination) -> str:
    files = {name: require_file(directory / name) for name in own_files.PARSER_FILES}
    return commit_uploads(Upload(destination, "act parser", files, own_files.list_own_parser_files))


def _push_dataset(directory: Path, destination: Destination) -> str:
    metadata = _read_dataset_metadata(directory)
    names = [store.METADATA_FILE, *([ANNOTATORS_FILE] if "annotators" in metadata else [])]
    for config, split_files in list_config_files(directory, metadata).items():
        names += split_files.values()
        if config != store.CONFIG:
            names += [f"{config}/tokenizer/{name}" for name in TOKENIZER_FILES]
    files: dict[str, Path | bytes] = {name: require_file(directory / name) for name in names}
    generated_card = build_dataset_card(directory, metadata, destination.repo_id)
    files[CARD_FILE] = select_card(directory, generated_card, destination.repo_id, ["configs"])
    return commit_uploads(Upload(destination, "dataset", files, own_files.list_own_dataset_files))


def _read_dataset_metadata(directory: Path) -> dict[str, Any]:
    return read_json(directory / store.METADATA_FILE, max_version=store.FORMAT_VERSION)
