"""Read the config of a model directory or Hub repo, without importing torch."""

from pathlib import Path
from typing import Any

from hf_mpc.errors import MpcError
from hf_mpc.models.families.causal import ADAPTER_FIELDS_FILE
from hf_mpc.utils.formats import read_json

ADAPTER_CONFIG_FILE = "adapter_config.json"


def find_repo_file(source: str | Path, name: str, revision: str | None = None) -> Path | None:
    """Return the local path of the file `name` in `source`, or None if it has no such file."""
    if Path(source).is_dir():
        return Path(source, name) if Path(source, name).is_file() else None
    # Imported here, so that commands on local paths do not pay for the Hub client.
    from huggingface_hub import errors, hf_hub_download

    from hf_mpc.utils.hub_errors import translate_hub_errors

    with translate_hub_errors(source, revision=revision):
        try:
            return Path(hf_hub_download(str(source), name, revision=revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.LocalEntryNotFoundError:
            if is_cached(str(source), revision):  # offline, and the repo lacks only this file
                return None
            raise


def is_cached(repo_id: str, revision: str | None) -> bool:
    """Whether the Hub cache holds the config of the model or adapter `repo_id`."""
    from huggingface_hub import try_to_load_from_cache

    names = ("config.json", ADAPTER_CONFIG_FILE)
    paths = (try_to_load_from_cache(repo_id, name, revision=revision) for name in names)
    return any(isinstance(path, str) for path in paths)


def read_adapter_config(source: str | Path, revision: str | None = None) -> dict[str, Any] | None:
    """Return the peft config of `source`, or None if it is not an adapter."""
    path = find_repo_file(source, ADAPTER_CONFIG_FILE, revision)
    return read_json(path, {"base_model_name_or_path": str}) if path else None


def read_config(source: str | Path, revision: str | None = None) -> dict[str, Any]:
    """Return the config.json of the model `source`; for an adapter, that of the adapted base."""
    if path := find_repo_file(source, "config.json", revision):
        return read_json(path, {"model_type": str})
    adapter = read_adapter_config(source, revision)
    if adapter is None:
        raise MpcError(f"{source} has no config.json; name a model directory or a Hub model")
    config = read_config(adapter["base_model_name_or_path"], adapter.get("revision"))
    fields = find_repo_file(source, ADAPTER_FIELDS_FILE, revision)
    return config | (read_json(fields) if fields else {})
