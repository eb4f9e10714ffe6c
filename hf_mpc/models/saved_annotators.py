"""Load the annotators that are saved beside a model's weights."""

import json
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

from hf_mpc.annotators.collection import Annotators
from hf_mpc.errors import MpcError
from hf_mpc.utils.formats import ANNOTATORS_FILE, FORMAT_VERSION

_HUB_OPTION_NAMES = ("cache_dir", "token", "revision", "subfolder", "local_files_only")


def load_annotators(source: Any, config: Any, **loading_options: Any) -> Annotators:
    """Return the annotators in the repo `source`, whose config is `config`.

    Args:
        loading_options: The keywords of `from_pretrained`; those that locate a repo are used.
    """
    if getattr(config, "format_version", FORMAT_VERSION) > FORMAT_VERSION:
        raise MpcError(f"{source} was saved by a newer hf_mpc; upgrade hf_mpc to open it")
    if getattr(config, "layout", None) is None:  # a stock base has none
        return Annotators()
    options = {name: loading_options[name] for name in _HUB_OPTION_NAMES if name in loading_options}
    content = Path(cached_file(source, ANNOTATORS_FILE, **options)).read_bytes()
    return Annotators.from_dict(json.loads(content))
