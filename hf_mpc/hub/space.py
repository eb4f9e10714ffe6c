"""Publish the demo as a Space."""

import logging
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, SpaceCardData

from hf_mpc.errors import MpcError
from hf_mpc.hub.cards import render_card, render_hub_template
from hf_mpc.hub.remote_repo import Files, RepoSnapshot
from hf_mpc.hub.upload import (
    Upload,
    check_personal_data_consent,
    commit_uploads,
    resolve_destination,
)
from hf_mpc.models.registry import find_model_family
from hf_mpc.models.repo_config import read_config
from hf_mpc.utils.formats import CARD_FILE
from hf_mpc.utils.hub_errors import translate_hub_errors
from hf_mpc.utils.import_utils import require_extra

logger = logging.getLogger(__name__)

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_PACKAGE_SUFFIXES = {".py", ".html", ".css", ".js", ".jinja", ".txt", ".json", ".safetensors"}
_APP_FILE, _REQUIREMENTS_FILE = "app.py", "requirements.txt"
_LIBRARIES = (
    *("torch", "transformers", "peft", "fastapi", "uvicorn"),
    *("pyarrow", "msgspec", "python-dateutil", "babel", "markdownify"),  # to read pasted text
)


def push_space(
    models: Sequence[str],
    repo_id: str,
    *,
    public: bool = False,
    allow_personal_data: bool = False,
    **loading: Any,
) -> str:
    """Upload a Space that runs the demo. It holds a copy of this package, and never a token.

    Args:
        models: The Hub ids of the models to offer.
        repo_id: OWNER/NAME, or NAME in the token's account.
        public: Let anyone open the Space.
        allow_personal_data: With `public`, also accept a private model without pseudonyms.
        loading: Arguments of `load_model` in the Space.

    Returns:
        The Space's URL.
    """
    for module in ("fastapi", "uvicorn"):
        require_extra(module, "demo")
    model_ids = [str(model) for model in ([models] if isinstance(models, str) else models)]
    for model_id in model_ids:
        if Path(model_id).expanduser().exists():
            raise MpcError(
                f"{model_id} is a local path, and a Space loads its models from the Hub; run "
                f"`hf-mpc push {model_id} OWNER/NAME`, then give OWNER/NAME here"
            )
    destination = resolve_destination(repo_id, "space", public=public)
    restricted_ids = []
    for model_id in model_ids:
        config = read_config(model_id)
        if (family := find_model_family(config)) is None:
            raise MpcError(f"{model_id} is not an hf_mpc model; fine-tune it with `hf-mpc train`")
        if not family.model_class_path.startswith("hf_mpc."):
            raise MpcError(f"{model_id} needs the plug-in {family.name}, which a Space cannot load")
        with translate_hub_errors(model_id):
            model_info = HfApi().model_info(model_id)
        if model_info.private or model_info.gated:
            restricted_ids.append(model_id)
            if public and not config.get("pseudonyms"):
                check_personal_data_consent(model_id, allow_personal_data=allow_personal_data)
    files = _build_space_files(model_ids, destination.repo_id, loading)
    url = commit_uploads(Upload(destination, "demo", files, _list_own_space_files))
    if restricted_ids:
        logger.warning(
            "The Space cannot start until it can read %s: at %s/settings, add the secret HF_TOKEN "
            "with a read-only token.",
            ", ".join(restricted_ids),
            url,
        )
    return url


def _list_own_space_files(snapshot: RepoSnapshot) -> set[str]:
    if _APP_FILE not in snapshot.files or "hf-mpc demo --space" not in snapshot.read_text(
        _APP_FILE
    ):
        return set()
    package_files = (name for name in snapshot.files if name.startswith("hf_mpc/"))
    return {_APP_FILE, _REQUIREMENTS_FILE, CARD_FILE, *package_files}


def _build_space_files(model_ids: list[str], repo_id: str, loading: dict[str, Any]) -> Files:
    libraries = list(_LIBRARIES)
    if loading.get("backend") == "int8":
        require_extra("ctranslate2", "int8")
        libraries.append("ctranslate2")
    # A local version label, as in 2.13.0+cpu, names a build that PyPI does not have.
    requirements = "".join(f"{name}=={version(name).partition('+')[0]}\n" for name in libraries)
    title = repo_id.partition("/")[2]
    card_data = SpaceCardData(
        title=title,
        sdk="gradio",  # this SDK runs `app_file` as a script; the script need not use Gradio
        python_version="{}.{}".format(*sys.version_info),
        app_file=_APP_FILE,
        models=model_ids,
    )
    app = render_hub_template("space_app.py", models=repr(model_ids), loading=repr(loading))
    paths = (p for p in sorted(_PACKAGE_DIRECTORY.rglob("*")) if p.suffix in _PACKAGE_SUFFIXES)
    return {
        **{path.relative_to(_PACKAGE_DIRECTORY.parent).as_posix(): path for path in paths},
        _APP_FILE: app.encode(),
        _REQUIREMENTS_FILE: requirements.encode(),
        CARD_FILE: render_card("space_card", card_data, title=title, models=model_ids).encode(),
    }
