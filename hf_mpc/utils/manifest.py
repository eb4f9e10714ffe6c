"""The manifest of an output: the files that hf_mpc wrote there, each with its SHA-256."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import BaseModel, ValidationError

from hf_mpc.errors import MpcError
from hf_mpc.utils.paths import hash_file

MANIFEST_FILE = ".hf_mpc_manifest.json"
_MANIFEST_VERSION = 1


class Manifest(BaseModel):
    """The recorded files of one output.

    Attributes:
        marker: The name of the file that identifies the output's type, such as `run.json`.
        files: The SHA-256 of each file, by POSIX path relative to the output directory.
    """

    format_version: int = _MANIFEST_VERSION
    marker: str
    files: dict[str, str]

    def list_present_files(self, directory: Path) -> list[str]:
        """Return the recorded files that exist in `directory`."""
        return [name for name in list_files(directory) if name in self.files]

    def list_edited_files(self, directory: Path) -> list[str]:
        """Return the recorded files in `directory` whose content differs from the record."""
        return [
            name
            for name in self.list_present_files(directory)
            if not matches_hash(directory / name, self.files[name])
        ]

    def to_json(self) -> str:
        """Return the content of the manifest file."""
        return json.dumps(self.model_dump(), indent=1, sort_keys=True) + "\n"


def read_manifest(path: Path) -> Manifest | None:
    """Return the manifest in the file `path`, or None if there is no such file."""
    if not path.is_file():
        return None
    try:
        manifest = Manifest.model_validate_json(path.read_bytes())
    except ValidationError:
        raise MpcError(f"{path}: not a valid manifest; restore the file or delete it") from None
    if manifest.format_version > _MANIFEST_VERSION:
        raise MpcError(f"{path} was written by a newer hf_mpc; upgrade hf_mpc")
    return manifest


def list_files(directory: Path) -> list[str]:
    """Return the relative POSIX paths of all files below `directory`, sorted.

    A symbolic link is listed as a file and is never followed.
    """
    return sorted(
        (parent / name).relative_to(directory).as_posix()
        for parent, _, names in directory.walk()
        for name in names
    )


def hash_files(directory: Path, names: Iterable[str]) -> Mapping[str, str]:
    """Return the SHA-256 of each of `names`, which are relative to `directory`."""
    return {name: hash_file(directory / name) for name in names}


def matches_hash(path: Path, expected_hash: str) -> bool:
    """Return whether `path` is a file with the SHA-256 `expected_hash`."""
    return path.is_file() and hash_file(path) == expected_hash
