"""Read what a Hub repo holds, in its current commit and in its history."""

import hashlib
import io
import json
import tempfile
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.repocard import REGEX_YAML_BLOCK

from hf_mpc.utils.formats import CARD_FILE

Files = Mapping[str, Path | bytes]

_NEW_SPACE_CARD_START = "Check out the configuration reference at"


class RepoSnapshot:
    """The files of one commit of a Hub repo."""

    def __init__(self, repo_id: str, repo_type: str, revision: str | None) -> None:
        self.repo_id, self.repo_type, self.revision = repo_id, repo_type, revision

    @cached_property
    def files(self) -> dict[str, RepoFile]:
        """The commit's files by path, without those that the Hub puts in a new repo."""
        entries = HfApi().list_repo_tree(
            self.repo_id, repo_type=self.repo_type, revision=self.revision, recursive=True
        )
        files = {entry.path: entry for entry in entries if isinstance(entry, RepoFile)}
        files.pop(".gitattributes", None)
        if list(files) == [CARD_FILE] and _is_placeholder_card(self.read_text(CARD_FILE)):
            return {}
        return files

    def read_text(self, name: str) -> str:
        """Download the file `name`, without leaving it in the user's cache, and return it."""
        with tempfile.TemporaryDirectory() as cache_directory:
            path = HfApi().hf_hub_download(
                self.repo_id,
                name,
                repo_type=self.repo_type,
                revision=self.revision,
                cache_dir=cache_directory,
            )
            return Path(str(path)).read_text(encoding="utf-8", errors="replace")

    def read_json(self, name: str) -> dict[str, Any]:
        """Return the JSON object in the file `name`; empty if it is missing or is no object."""
        try:
            content = json.loads(self.read_text(name)) if name in self.files else {}
        except json.JSONDecodeError:
            return {}
        return content if isinstance(content, dict) else {}

    def has_content(self, name: str, content: Path | bytes | None) -> bool:
        """Return whether the commit's file `name` equals `content`, by comparing hashes."""
        if content is None:
            return False
        entry = self.files[name]
        size = len(content) if isinstance(content, bytes) else content.stat().st_size
        if size != entry.size:
            return False
        digest = hashlib.sha256() if entry.lfs else hashlib.sha1(b"blob %d\0" % size)
        with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
            actual_hash = hashlib.file_digest(file, lambda: digest).hexdigest()
        return actual_hash == (entry.lfs.sha256 if entry.lfs else entry.blob_id)


def find_other_content(repo_id: str, repo_type: str, files: Files) -> str | None:
    """Describe something besides `files` that the repo would expose if it became public.

    Returns:
        None if no commit holds any other file or version, and there is no other branch, tag,
        pull request or discussion.
    """
    api = HfApi()
    for commit in api.list_repo_commits(repo_id, repo_type=repo_type):
        snapshot = RepoSnapshot(repo_id, repo_type, commit.commit_id)
        for name in snapshot.files:
            if not snapshot.has_content(name, files.get(name)):
                version = "an earlier version of " if name in files else ""
                return f"{version}{name} in commit {commit.commit_id[:8]}"
    refs = api.list_repo_refs(repo_id, repo_type=repo_type, include_pull_requests=True)
    for ref in (*refs.branches, *refs.tags, *refs.converts, *(refs.pull_requests or ())):
        if ref.ref != "refs/heads/main":
            return ref.ref
    for discussion in api.get_repo_discussions(repo_id, repo_type=repo_type):
        return f"discussion {discussion.num}"
    return None


def _is_placeholder_card(text: str) -> bool:
    """A new repo's card has only metadata, or in a Space one line that links to the Hub's docs."""
    lines = REGEX_YAML_BLOCK.sub("", text, count=1).strip().splitlines()
    return not lines or (len(lines) == 1 and lines[0].startswith(_NEW_SPACE_CARD_START))
