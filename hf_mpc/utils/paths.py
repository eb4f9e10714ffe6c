"""File hashes, and names of sources without their directories."""

import hashlib
from pathlib import Path


def hash_file(path: Path) -> str:
    """Return the hexadecimal SHA-256 of the file `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_public_name(source: str | Path) -> str:
    """Return a Hub id unchanged, or the last component of a local path."""
    path = Path(source).expanduser()
    return path.resolve().name if path.exists() else str(source)
