"""Format versions, the names of saved files, and reading saved JSON."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hf_mpc.errors import MpcError

FORMAT_VERSION = 2
RUN_METADATA_FILE = "run.json"
ANNOTATORS_FILE = "annotators.json"
ADAPTER_DIRECTORY = "adapter"
PARSER_METADATA_FILE = "parser.json"
MODELFILE = "Modelfile"
MODELFILE_HEADER = "# Ollama Modelfile, written by hf_mpc."
CARD_FILE = "README.md"

_JSON_TYPE_NAMES = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "an object",
}
_RESTORE_ADVICE = "restore the file or create the directory again"


def read_json(
    path: Path, fields: Mapping[str, type] | None = None, *, max_version: int = FORMAT_VERSION
) -> dict[str, Any]:
    """Return the JSON object in a file that this package wrote.

    Args:
        path: The file.
        fields: The type of each required field. A name such as `data.name` is a nested field.
        max_version: The highest `format_version` that the caller can read.

    Raises:
        MpcError: The file is missing, invalid or newer; the message names the line or the field.
    """
    try:
        content = json.loads(require_file(path).read_bytes())
    except MpcError:
        raise
    except (ValueError, RecursionError) as error:
        raise MpcError(f"{path} is corrupt: invalid JSON ({error}); {_RESTORE_ADVICE}") from None
    if not isinstance(content, dict):
        raise MpcError(f"{path} is corrupt: expected a JSON object; {_RESTORE_ADVICE}")
    if "format_version" in content:
        _check_json_field(path, content, "format_version", int)
        if content["format_version"] > max_version:
            raise MpcError(f"{path} was written by a newer hf_mpc; upgrade hf_mpc")
    for name, expected_type in (fields or {}).items():
        _check_json_field(path, content, name, expected_type)
    return content


@contextmanager
def wrap_field_errors(path: Path) -> Iterator[None]:
    """Raise `MpcError` if the block fails on a missing or mistyped field of the file `path`."""
    try:
        yield
    except MpcError:
        raise
    except KeyError as error:
        raise MpcError(
            f"{path} is corrupt: field `{error.args[0]}` is missing; {_RESTORE_ADVICE}"
        ) from error
    except (TypeError, ValueError, AttributeError) as error:
        raise MpcError(f"{path} is corrupt: {error}; {_RESTORE_ADVICE}") from error


def require_file(path: Path) -> Path:
    """Return `path`, or raise `MpcError` if it is not a file."""
    if not path.is_file():
        raise MpcError(f"{path} is missing; {_RESTORE_ADVICE}")
    return path


def _check_json_field(path: Path, content: dict[str, Any], name: str, expected_type: type) -> None:
    value: Any = content
    problem = None
    for key in name.split("."):
        if not isinstance(value, dict) or key not in value:
            problem = "is missing"
            break
        value = value[key]
    else:
        if not isinstance(value, (int, float) if expected_type is float else expected_type):
            problem = f"is {json.dumps(value)[:40]}"
    if problem:
        raise MpcError(
            f"{path} is corrupt: field `{name}` {problem}; expected "
            f"{_JSON_TYPE_NAMES[expected_type]}; {_RESTORE_ADVICE}"
        )
