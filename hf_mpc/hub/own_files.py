"""Identify the files that an earlier `push` wrote to a repo. A push changes no other file."""

import re

from hf_mpc.data import store
from hf_mpc.hub import model_files
from hf_mpc.hub.remote_repo import RepoSnapshot
from hf_mpc.models.families.causal import ADAPTER_FIELDS_FILE
from hf_mpc.models.repo_config import ADAPTER_CONFIG_FILE
from hf_mpc.utils.formats import (
    ANNOTATORS_FILE,
    CARD_FILE,
    MODELFILE,
    MODELFILE_HEADER,
    PARSER_METADATA_FILE,
)

PARSER_FILES = (
    *(PARSER_METADATA_FILE, CARD_FILE, model_files.CONFIG_FILE, model_files.WEIGHTS_FILE),
    *model_files.TOKENIZER_FILES,
)
_MODEL_FILES = (
    *(CARD_FILE, ANNOTATORS_FILE, ADAPTER_CONFIG_FILE, ADAPTER_FIELDS_FILE),
    *(model_files.CONFIG_FILE, model_files.GENERATION_CONFIG_FILE),
    *(model_files.WEIGHTS_FILE, model_files.WEIGHTS_INDEX_FILE, model_files.ADAPTER_WEIGHTS_FILE),
    *(model_files.CHAT_TEMPLATE_FILE, *model_files.TOKENIZER_FILES),
)
_CONFIG_FILE_PATTERN = r"((train|validation|test)\.parquet|tokenizer/tokenizer(_config)?\.json)"


def list_own_model_files(snapshot: RepoSnapshot) -> set[str]:
    """Return the files of the hf_mpc model or adapter in `snapshot`; empty if it holds none."""
    config = snapshot.read_json(model_files.CONFIG_FILE) or snapshot.read_json(ADAPTER_FIELDS_FILE)
    if not config.keys() >= {"format_version", "layout"} or ANNOTATORS_FILE not in snapshot.files:
        return set()
    code_files = model_files.list_code_files(
        config, lambda name: snapshot.read_text(name) if name in snapshot.files else ""
    )
    shards = filter(model_files.WEIGHTS_SHARD_PATTERN.fullmatch, snapshot.files)
    names = {*_MODEL_FILES, *code_files, *shards}
    if MODELFILE in snapshot.files and snapshot.read_text(MODELFILE).startswith(MODELFILE_HEADER):
        names.add(MODELFILE)
    return names


def list_own_parser_files(snapshot: RepoSnapshot) -> set[str]:
    """Return the files of the act parser in `snapshot`; empty if it holds none."""
    metadata = snapshot.read_json(PARSER_METADATA_FILE)
    is_parser = metadata.keys() >= {"format_version", "acts", "temperature"}
    return set(PARSER_FILES) if is_parser else set()


def list_own_dataset_files(snapshot: RepoSnapshot) -> set[str]:
    """Return the files of the hf_mpc dataset in `snapshot`; empty if it holds none."""
    metadata = snapshot.read_json(store.METADATA_FILE)
    if not metadata.keys() >= {"format_version", "pseudonyms", "acts"}:
        return set()
    configs = "|".join(map(re.escape, [store.CONFIG, *metadata.get("pairs", ())]))
    pattern = re.compile(f"({configs})/{_CONFIG_FILE_PATTERN}")
    config_files = filter(pattern.fullmatch, snapshot.files)
    return {store.METADATA_FILE, ANNOTATORS_FILE, CARD_FILE, *config_files}
