"""Render cards from templates, and choose between a generated card and the user's edited one."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import CardData, RepoCard

from hf_mpc.errors import MpcError
from hf_mpc.utils.card_signature import sign_card
from hf_mpc.utils.format1_outputs import is_generated_card
from hf_mpc.utils.formats import CARD_FILE
from hf_mpc.utils.manifest import MANIFEST_FILE, matches_hash, read_manifest
from hf_mpc.utils.markdown import render_template

logger = logging.getLogger(__name__)

CARD_TAGS = ("hf-mpc", "multi-party-conversation")
_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
# A local card's examples name the directory; only a repo id has a slash.
_LOCAL_REPO_ASSIGNMENT = re.compile(r'^repo = "[^"/\n]*"$', re.MULTILINE)


def render_hub_template(name: str, /, **context: Any) -> str:
    """Return `templates/NAME.jinja`, rendered with the variables in `context`."""
    return render_template(_TEMPLATE_DIRECTORY / f"{name}.jinja", **context)


def render_card(name: str, metadata: CardData, /, **context: Any) -> str:
    """Return a signed README.md: `metadata` as its YAML header, then the template `name`."""
    body = re.sub(r"\n{3,}", "\n\n", render_hub_template(f"{name}.md", **context)).strip()
    return sign_card(f"---\n{metadata.to_yaml()}\n---\n\n{body}\n")


def select_card(
    directory: Path, generated_card: RepoCard, repo_id: str, required_keys: Sequence[str] = ()
) -> bytes:
    """Return the card to upload: the one in `directory` if the user edited it, else the generated.

    Args:
        directory: The model or dataset directory.
        generated_card: The card that hf_mpc generates for `repo_id`.
        repo_id: The destination, which replaces the directory's name in the card's examples.
        required_keys: Metadata that loaders depend on. It is copied from `generated_card`.
    """
    path = directory / CARD_FILE
    if not _is_edited_card(path):
        return generated_card.content.encode()
    try:
        text = path.read_text(encoding="utf-8-sig")
        text = _LOCAL_REPO_ASSIGNMENT.sub(f'repo = "{repo_id}"', text)
        card = RepoCard(
            text if text.lstrip().startswith("---") else _add_header(text, generated_card)
        )
    except (ValueError, yaml.YAMLError) as error:
        reason = " ".join(str(error).split())
        raise MpcError(f"{path}: expected UTF-8 text with a YAML header ({reason})") from None
    expected = {key: generated_card.data.get(key) for key in required_keys}
    if any(card.data.get(key) != value for key, value in expected.items()):
        for key, value in expected.items():
            card.data[key] = value
        text = card.content
    logger.info("Uploading your edited %s; delete it to upload a generated card", path)
    return text.encode()


def _add_header(text: str, generated_card: RepoCard) -> str:
    return f"---\n{generated_card.data.to_yaml()}\n---\n{text}"


def _is_edited_card(path: Path) -> bool:
    if not path.is_file() or is_generated_card(path):
        return False
    manifest = read_manifest(path.with_name(MANIFEST_FILE))
    return manifest is None or not matches_hash(path, manifest.files.get(path.name, ""))
