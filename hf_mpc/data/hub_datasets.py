"""Fetch datasets of threads from the Hugging Face Hub, or from its cache when offline."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
from huggingface_hub import errors as hub_errors
from huggingface_hub import hf_hub_download, snapshot_download

from hf_mpc.data import store
from hf_mpc.data.splits import parse_split_name
from hf_mpc.errors import MpcError
from hf_mpc.schema import check_thread
from hf_mpc.utils.hub_errors import describe_hub_error, translate_hub_errors
from hf_mpc.utils.logging import hide_library_progress_bars

_PREPARE_ADVICE = "download its files with `hf download` and run `hf-mpc prepare` on them"


@hide_library_progress_bars()
def download_prepared_dataset(repo_id: str) -> Path | None:
    """Return the cache directory of `repo_id`, or None if `prepare` did not write that dataset."""
    with translate_hub_errors(repo_id):
        try:
            metadata_path = Path(hf_hub_download(repo_id, store.METADATA_FILE, repo_type="dataset"))
        except hub_errors.EntryNotFoundError:  # also raised offline, if the file is not cached
            return None
        with metadata_path.open("rb") as file:
            if b'"format_version"' not in file.read(2**20):  # another project's dataset.json
                return None
        patterns = [store.METADATA_FILE, f"{store.CONFIG}/*.parquet"]
        return Path(snapshot_download(repo_id, repo_type="dataset", allow_patterns=patterns))


@hide_library_progress_bars()
def load_foreign_dataset(repo_id: str) -> dict[str, datasets.Dataset]:
    """Return the validated splits of a Hub dataset that has `thread_id` and `messages` columns."""
    with translate_hub_errors(repo_id):
        try:
            splits = _load_thread_config(repo_id)
        except (FileNotFoundError, datasets.exceptions.DatasetGenerationError) as error:
            if describe_hub_error(error, repo_id):
                raise
            raise MpcError(f"{repo_id} cannot be loaded ({error}); {_PREPARE_ADVICE}") from None
    return {
        parse_split_name(name) or name: _validate_threads(threads, f"{repo_id}, {name}")
        for name, threads in splits.items()
        if len(threads)
    }


def _load_thread_config(repo_id: str) -> datasets.DatasetDict:
    """Load the default config. Without one, load the config named `threads`."""
    try:
        return datasets.load_dataset(repo_id)
    except ValueError as error:
        if "config" not in str(error).lower():
            raise
    configs = datasets.get_dataset_config_names(repo_id)
    try:
        return datasets.load_dataset(repo_id, store.CONFIG)
    except ValueError:
        raise MpcError(
            f"{repo_id} has several configs ({', '.join(configs)[:200]}), and none is the default "
            f"or is named {store.CONFIG!r}; choose one, {_PREPARE_ADVICE}"
        ) from None


def _validate_threads(threads: datasets.Dataset, location: str) -> datasets.Dataset:
    """Check each thread, and give its messages the types of `store.MESSAGE`."""
    if missing := [name for name in store.REQUIRED_COLUMNS if name not in threads.column_names]:
        raise MpcError(
            f"{location} has no column {missing[0]!r}, only {', '.join(threads.column_names)}; "
            f"{_PREPARE_ADVICE}"
        )
    message_type = getattr(threads.features["messages"], "feature", None)
    optional_fields = {
        name: field_type
        for name, field_type in store.OPTIONAL_MESSAGE_FIELDS.items()
        if isinstance(message_type, dict) and name in message_type
    }

    def convert_thread(thread: dict[str, Any]) -> dict[str, Any]:
        try:
            pairs = zip(check_thread(thread["messages"]), thread["messages"], strict=True)
            messages = [
                {name: message[name] for name in store.REQUIRED_MESSAGE_FIELDS}  # type: ignore[literal-required]
                | {name: _convert_value(name, raw[name]) for name in optional_fields}
                for message, raw in pairs
            ]
        except MpcError as error:
            raise MpcError(f"{location}, thread {thread['thread_id']}: {error}") from None
        return {"thread_id": str(thread["thread_id"]), "messages": messages}

    message_struct = pa.struct(store.REQUIRED_MESSAGE_FIELDS | optional_fields)
    schema = pa.schema({"thread_id": pa.string(), "messages": pa.list_(message_struct)})
    features = {**threads.features, **datasets.Features.from_arrow_schema(schema)}
    return threads.map(convert_thread, features=datasets.Features(features))


def _convert_value(name: str, value: Any) -> Any:
    """Return an optional message field in its stored type, or None if it has another meaning."""
    try:
        if name == "time" and isinstance(value, str | datetime):
            moment = datetime.fromisoformat(str(value))
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return pa.scalar(value).cast(store.OPTIONAL_MESSAGE_FIELDS[name]).as_py()
    except (ValueError, pa.ArrowException):
        return None
