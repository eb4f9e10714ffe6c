"""Recognise output directories of format 1, which have no manifest."""

import json
import re
from pathlib import Path
from typing import Any

from hf_mpc.utils.card_signature import has_valid_signature
from hf_mpc.utils.formats import CARD_FILE
from hf_mpc.utils.manifest import Manifest, hash_files, list_files

_DATASET_CARD = re.compile(
    r"---\nconfigs:\n(?:[- ] .*\n)+---\n\n"
    + re.escape(
        "Group conversations, a row per thread. Each of its `messages` has a `speaker`, a `text`,\n"
        "the index of the message that it answers (`reply_to`) and an `act`.\n"
    )
)


def infer_manifest(directory: Path, marker: str) -> Manifest | None:
    """Return a manifest for a format 1 output, or None if `directory` is not certainly one.

    The file `marker` must have every field that format 1 wrote. The manifest lists the files that
    have format 1's names for this type of output. It lists the card only if that is unedited.
    """
    description = json.loads(Path(__file__).with_suffix(".json").read_bytes()).get(marker)
    metadata = _read_metadata(directory / marker)
    if not description or metadata.get("format_version") != 1:
        return None
    if not metadata.keys() >= set(description["fields"]):
        return None
    pattern = re.compile("|".join([re.escape(marker), *description["files"]]))
    names = [name for name in list_files(directory) if pattern.fullmatch(name)]
    if is_generated_card(directory / CARD_FILE):
        names.append(CARD_FILE)
    return Manifest(marker=marker, files=dict(hash_files(directory, names)))


def has_unverifiable_card(directory: Path, marker: str) -> bool:
    """Return whether format 1 wrote a card to `directory` in which edits cannot be detected."""
    is_unsigned = marker == "parser.json" or "corpus" in _read_metadata(directory / marker)
    return is_unsigned and (directory / CARD_FILE).is_file()


def is_generated_card(path: Path) -> bool:
    """Return whether `path` is an unedited card: signed, or that of a format 1 dataset."""
    if not path.is_file():
        return False
    text = path.read_text(encoding="utf-8", errors="replace")
    return has_valid_signature(text) or bool(_DATASET_CARD.fullmatch(text))


def _read_metadata(path: Path) -> dict[str, Any]:
    try:
        metadata = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return metadata if isinstance(metadata, dict) else {}
