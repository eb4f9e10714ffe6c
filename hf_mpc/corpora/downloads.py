"""Download a corpus from its official URL."""

import hashlib
import logging
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import httpx2

from hf_mpc.errors import MpcError

logger = logging.getLogger(__name__)

_MANUAL_DOWNLOAD_ADVICE = "download the corpus yourself and pass --source"


@dataclass(frozen=True)
class Download:
    """A zip archive and the members to extract from it.

    Attributes:
        url: The archive's URL.
        members: Maps a glob pattern for the end of a member's path to the SHA-256 of the matching
            members, concatenated in name order, or to None if no checksum is known. The members
            are pinned, not the archive, because GitHub's compression of a commit can change.
    """

    url: str
    members: Mapping[str, str | None]

    def fetch(self, directory: Path) -> Path:
        """Download the archive, extract the members to the new `directory`, and return that.

        Each member keeps as many components of its path as its pattern has.
        """
        logger.info("Downloading %s", self.url)
        with tempfile.TemporaryFile() as file:
            try:
                with httpx2.stream("GET", self.url, follow_redirects=True, timeout=60) as response:
                    response.raise_for_status()
                    file.writelines(response.iter_bytes())
                with zipfile.ZipFile(file) as archive:
                    for pattern, expected_hash in self.members.items():
                        actual_hash = _extract_members(archive, pattern, directory)
                        if expected_hash not in (None, actual_hash):
                            raise MpcError(
                                f"{self.url}: the checksum of {pattern} is {actual_hash}, not the "
                                f"pinned {expected_hash}; {_MANUAL_DOWNLOAD_ADVICE}"
                            )
            except (httpx2.HTTPError, zipfile.BadZipFile) as error:
                reason = str(error).partition("\n")[0] or type(error).__name__
                raise MpcError(
                    f"could not download {self.url} ({reason}); {_MANUAL_DOWNLOAD_ADVICE}"
                ) from None
        if not directory.exists():
            patterns = " or ".join(self.members)
            raise MpcError(f"{self.url} holds no {patterns}; {_MANUAL_DOWNLOAD_ADVICE}")
        return directory


def _extract_members(archive: zipfile.ZipFile, pattern: str, directory: Path) -> str:
    """Extract the members that match `pattern` and return the SHA-256 of their content."""
    digest, depth = hashlib.sha256(), len(PurePosixPath(pattern).parts)
    for name in sorted(archive.namelist()):
        path = PurePosixPath(name)
        if path.match(pattern) and ".." not in path.parts:
            content = archive.read(name)
            digest.update(content)
            destination = directory.joinpath(*path.parts[-depth:])
            destination.parent.mkdir(parents=True, exist_ok=True)
            destination.write_bytes(content)
    return digest.hexdigest()
