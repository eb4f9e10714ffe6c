"""Generate a dataset's card from its metadata and its files."""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import DatasetCard, DatasetCardData

from hf_mpc.data import store
from hf_mpc.errors import MpcError
from hf_mpc.hub.cards import CARD_TAGS, render_card
from hf_mpc.utils.formats import wrap_field_errors
from hf_mpc.utils.markdown import escape_markdown


def list_config_files(directory: Path, metadata: dict[str, Any]) -> dict[str, dict[str, str]]:
    """Return the relative path of each Parquet file of a dataset, by config and split."""
    split_files = store.list_split_files(directory)
    if not split_files:
        raise MpcError(f"{directory} has no {store.CONFIG}/*.parquet; run `hf-mpc prepare` again")
    # `annotate` copies the metadata that lists the pair configs, but not their files.
    pair_configs = [name for name in metadata.get("pairs", {}) if (directory / name).is_dir()]
    return {
        config: {split: f"{config}/{path.name}" for split, path in split_files.items()}
        for config in (store.CONFIG, *pair_configs)
    }


def build_dataset_card(directory: Path, metadata: dict[str, Any], repo_id: str) -> DatasetCard:
    """Return the generated card of a dataset.

    Args:
        directory: The dataset's directory.
        metadata: The content of its dataset.json.
        repo_id: The repo that the card's examples load.
    """
    config_files = list_config_files(directory, metadata)
    try:
        row_counts = {
            config: [pq.read_metadata(directory / path).num_rows for path in files.values()]
            for config, files in config_files.items()
        }
        schema = pq.read_schema(directory / next(iter(config_files[store.CONFIG].values())))
    except pa.ArrowInvalid as error:
        raise MpcError(
            f"{directory} has a corrupt Parquet file ({error}); prepare it again"
        ) from None
    with wrap_field_errors(directory / store.METADATA_FILE):
        corpus = metadata.get("corpus") or {}
        title = corpus.get("title", repo_id.rpartition("/")[2])
        pairs = {k: v for k, v in metadata.get("pairs", {}).items() if k in config_files}
        card_data = DatasetCardData(
            pretty_name=title,
            license=corpus.get("license", "unknown"),
            language=["en"] if corpus else None,
            task_categories=["text-generation"],
            tags=list(CARD_TAGS),
            configs=[_describe_config(directory, *item) for item in config_files.items()],
        )
        text = render_card(
            "dataset_card",
            card_data,
            title=title,
            repo_id=repo_id,
            metadata=metadata,
            corpus=corpus,
            pairs=pairs,
            header=["Config", "Holds", *map(escape_markdown, config_files[store.CONFIG])],
            rows=[
                [f"`{config}`", pairs[config]["summary"] if config in pairs else "A row per thread"]
                + [f"{count:,}" for count in counts]
                for config, counts in row_counts.items()
            ],
            columns=schema.names,
            message_fields=schema.field("messages").type.value_type.names,
        )
    return DatasetCard(text)


def _describe_config(directory: Path, config: str, files: dict[str, str]) -> dict[str, Any]:
    return {
        "config_name": config,
        **({"default": True} if config == store.CONFIG else {}),
        "description": store.build_content_checksum(directory, config),
        "data_files": [{"split": split, "path": path} for split, path in files.items()],
    }
