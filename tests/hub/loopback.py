"""A fake Hub on 127.0.0.1, with the endpoints that the real clients use to upload and load."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from huggingface_hub.repocard import REGEX_YAML_BLOCK
from yaml import safe_load

from tests.hub.card_validation import find_card_problem

USER, TOKEN, READ_TOKEN = "ana", "hf_loopback_write", "hf_loopback_read"
LFS_SUFFIXES = (".safetensors", ".parquet")
_API = r"/api/(model|dataset|space)s/([^/]+/[^/]+)"


class HubError(Exception):
    def __init__(self, status, message, code="", headers=None):
        self.status, self.message = status, message
        self.headers = {"X-Error-Code": code, "X-Error-Message": message, **(headers or {})}


@dataclass
class Repo:
    private: bool
    history: dict = field(default_factory=lambda: {"0" * 40: {}})  # commit -> path -> content
    protected: bool = False  # a Space whose code is private and whose app is public
    other_refs: list = field(default_factory=list)  # such as "refs/heads/draft" or "refs/pr/1"
    discussion_count: int = 0

    def add_commit(self, files):
        """Make `files` the content of the main branch, and return the commit's id."""
        commit = compute_blob_id(self.head.encode() + b"".join(files.values()))
        self.history[commit] = files
        return commit

    @property
    def visibility(self):
        return "protected" if self.protected else "private" if self.private else "public"

    @property
    def head(self):
        return next(reversed(self.history))

    @property
    def files(self):
        return self.history[self.head]

    @property
    def commits(self):
        return len(self.history) - 1

    def get_commit(self, revision):
        commit = self.head if revision in (None, "main") else revision
        if commit not in self.history:
            raise HubError(404, "no such revision", "RevisionNotFound")
        return commit, self.history[commit]


class Hub(ThreadingHTTPServer):
    """The server.

    Attributes:
        repos: Maps (repo_type, repo_id) to a `Repo`.
        drop: Requests whose path contains this string get no response.
        errors: Maps a part of a path to the `HubError` that its requests get.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.downloads, self.errors = {}, {}, {}, {}
        self.drop = None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def environment(self, home):
        """Return the variables that point a new process at this Hub only, with an empty cache."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(home),
            "HF_TOKEN": TOKEN,
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "DISABLE_SAFETENSORS_CONVERSION": "1",
            "NO_PROXY": "127.0.0.1",
        }


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def dispatch_request(self):
        url = urlsplit(self.path)
        self.query = parse_qs(url.query)
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.drop and self.server.drop in url.path:
            return
        try:
            for path_part, error in self.server.errors.items():
                if path_part in url.path:
                    raise error
            for methods, pattern, action in ROUTES:
                if self.command in methods and (match := re.fullmatch(pattern, url.path)):
                    response = action(self, *(part and unquote(part) for part in match.groups()))
                    if response is not None:
                        self.send_content(200, json.dumps(response).encode())
                    return
            raise HubError(404, "no such call")
        except HubError as error:
            content = {"error": error.message, "errors": [{"message": error.message}]}
            self.send_content(error.status, json.dumps(content).encode(), error.headers)

    do_GET = do_HEAD = do_POST = do_PUT = dispatch_request

    def send_content(self, status, content, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def get_repo(self, repo_type, repo_id):
        repo = self.server.repos.get((repo_type or "model", repo_id))
        if repo is None or (repo.private and self.token not in (TOKEN, READ_TOKEN)):
            raise HubError(404, "Repository not match", "RepoNotFound")
        return repo

    def check_write_access(self, repo_id):
        self.get_user()
        if self.token != TOKEN or not repo_id.startswith(f"{USER}/"):
            raise HubError(403, "no write access")

    def get_repo_url(self, repo_type, repo_id):
        return f"{self.server.url}/{f'{repo_type}s/' * (repo_type != 'model')}{repo_id}"

    def get_user(self):
        if self.token not in (TOKEN, READ_TOKEN):
            raise HubError(401, "Invalid credentials")
        return {"name": USER, "type": "user"}

    def create_repo(self):
        request = json.loads(self.body)
        key = request.get("type", "model"), f"{request['organization'] or USER}/{request['name']}"
        self.check_write_access(key[1])
        if key[0] == "space" and "sdk" not in request:
            raise HubError(400, "a Space needs an sdk")
        status = 409 if key in self.server.repos else 200
        self.server.repos.setdefault(key, Repo(request.get("visibility") == "private"))
        self.send_content(status, json.dumps({"url": self.get_repo_url(*key)}).encode())

    def update_settings(self, repo_type, repo_id):
        self.check_write_access(repo_id)
        self.get_repo(repo_type, repo_id).private = json.loads(self.body)["visibility"] == "private"
        return {}

    def validate_card(self):
        request = json.loads(self.body)
        if problem := find_card_problem(parse_card_data(request["content"]), request["repoType"]):
            raise HubError(400, problem)
        return {}

    def get_repo_info(self, repo_type, repo_id, revision):
        repo = self.get_repo(repo_type, repo_id)
        commit, files = repo.get_commit(revision)
        return {
            "id": repo_id,
            "sha": commit,
            "private": repo.private,
            **({"visibility": repo.visibility} if repo_type == "space" else {}),
            "siblings": [{"rfilename": name} for name in files],
            "cardData": parse_card_data(files.get("README.md", b"").decode()),
        }

    def list_commits(self, repo_type, repo_id):
        details = {"authors": [], "date": "2026-01-01T00:00:00.000Z", "title": "", "message": ""}
        return [{"id": id, **details} for id in reversed(self.get_repo(repo_type, repo_id).history)]

    def list_refs(self, repo_type, repo_id):
        repo = self.get_repo(repo_type, repo_id)
        groups = {"branches": "heads", "tags": "tags", "converts": "convert", "pullRequests": "pr"}
        return {
            group: [
                {"name": ref.rpartition("/")[2], "ref": ref, "targetCommit": repo.head}
                for ref in ("refs/heads/main", *repo.other_refs)
                if ref.startswith(f"refs/{prefix}/")
            ]
            for group, prefix in groups.items()
        }

    def list_discussions(self, repo_type, repo_id):
        count = self.get_repo(repo_type, repo_id).discussion_count
        details = {"title": "", "createdAt": "2026-01-01T00:00:00.000Z", "status": "open"}
        details |= {"repo": {"name": repo_id, "type": repo_type}, "isPullRequest": False}
        discussions = [{"num": index + 1, **details} for index in range(count)]
        return {"count": count, "start": 0, "discussions": discussions}

    def list_entries(self, repo_type, repo_id, revision):
        _, files = self.get_repo(repo_type, repo_id).get_commit(revision)
        directories = {str(parent) for name in files for parent in PurePosixPath(name).parents[:-1]}
        return [{"type": "directory", "path": name, "oid": "0" * 40} for name in directories] + [
            describe_file(name, content) for name, content in files.items()
        ]

    def list_tree(self, repo_type, repo_id, revision, directory):
        prefix = f"{directory}/" if directory else ""
        entries = [
            e
            for e in self.list_entries(repo_type, repo_id, revision)
            if e["path"].startswith(prefix)
        ]
        if directory and not entries:
            raise HubError(404, "Entry not match", "EntryNotFound")
        recursive = self.query.get("recursive", [""])[0].lower() in ("true", "1")
        return [e for e in entries if recursive or "/" not in e["path"].removeprefix(prefix)]

    def get_paths_info(self, repo_type, repo_id, revision):
        paths = parse_qs(self.body.decode())["paths"]
        return [e for e in self.list_entries(repo_type, repo_id, revision) if e["path"] in paths]

    def get_upload_modes(self, repo_type, repo_id, revision):
        self.check_write_access(repo_id)
        _, files = self.get_repo(repo_type, repo_id).get_commit(revision)

        def get_mode(path):
            is_lfs = path.endswith(LFS_SUFFIXES)
            oid = (
                (compute_sha256 if is_lfs else compute_blob_id)(files[path])
                if path in files
                else None
            )
            upload = "lfs" if is_lfs else "regular"
            return {"path": path, "uploadMode": upload, "shouldIgnore": False, "oid": oid}

        return {"files": [get_mode(file["path"]) for file in json.loads(self.body)["files"]]}

    def plan_lfs_uploads(self, repo_id):
        self.check_write_access(repo_id)
        objects = json.loads(self.body)["objects"]
        for blob in objects:
            if blob["oid"] not in self.server.blobs:
                blob["actions"] = {"upload": {"href": f"{self.server.url}/lfs/{blob['oid']}"}}
        return {"transfer": "basic", "objects": objects}

    def store_lfs_object(self, oid):
        assert compute_sha256(self.body) == oid
        self.server.blobs[oid] = self.body
        return {}

    def create_commit(self, repo_type, repo_id, revision):
        self.check_write_access(repo_id)
        repo = self.get_repo(repo_type, repo_id)
        files = dict(repo.get_commit(revision)[1])
        for line in map(json.loads, self.body.splitlines()):
            key, value = line["key"], line["value"]
            if key == "header" and value.get("parentCommit", repo.head) != repo.head:
                raise HubError(412, "the branch was updated")
            if key == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif key == "lfsFile":
                files[value["path"]] = self.server.blobs[value["oid"]]
            elif key == "deletedFile":
                del files[value["path"]]
        commit = repo.add_commit(files)
        return {
            "commitUrl": f"{self.get_repo_url(repo_type, repo_id)}/commit/{commit}",
            "commitOid": commit,
        }

    def send_file(self, repo_type, repo_id, revision, path):
        commit, files = self.get_repo(repo_type, repo_id).get_commit(revision)
        if path not in files:
            raise HubError(404, "Entry not match", "EntryNotFound")
        content = files[path]
        headers = {"ETag": f'"{compute_blob_id(content)}"', "X-Repo-Commit": commit}
        if not (request := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return self.send_content(200, content, headers)
        start = int(request[1])
        part = content[start : int(request[2] or len(content)) + 1]
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        return self.send_content(206, part, headers)

    def send_corpus(self, name):
        """Serve a file in place of a corpus's official site."""
        if name not in self.server.downloads:
            raise HubError(404, "no such file")
        self.send_content(200, self.server.downloads[name])


ROUTES = [
    ("GET", "/api/whoami-v2", Handler.get_user),
    ("POST", "/api/repos/create", Handler.create_repo),
    ("POST", "/api/validate-yaml", Handler.validate_card),
    ("PUT", f"{_API}/settings", Handler.update_settings),
    ("GET", f"{_API}(?:/revision/([^/]+))?", Handler.get_repo_info),
    ("GET", f"{_API}/commits/main", Handler.list_commits),
    ("GET", f"{_API}/refs", Handler.list_refs),
    ("GET", f"{_API}/discussions", Handler.list_discussions),
    ("GET", f"{_API}/tree/([^/]+)(?:/(.*))?", Handler.list_tree),
    ("POST", f"{_API}/paths-info/([^/]+)", Handler.get_paths_info),
    ("POST", f"{_API}/preupload/([^/]+)", Handler.get_upload_modes),
    ("POST", f"{_API}/commit/([^/]+)", Handler.create_commit),
    ("POST", r"/(?:datasets/)?([^/]+/[^/]+)\.git/info/lfs/objects/batch", Handler.plan_lfs_uploads),
    ("PUT", r"/lfs/(\w+)", Handler.store_lfs_object),
    ("GET HEAD", "/(?:(dataset|space)s/)?([^/]+/[^/]+)/resolve/([^/]+)/(.+)", Handler.send_file),
    ("GET", "/downloads/(.+)", Handler.send_corpus),
]


def describe_file(name, content):
    entry = {"type": "file", "path": name, "size": len(content), "oid": compute_blob_id(content)}
    if name.endswith(LFS_SUFFIXES):  # git stores a pointer, so `oid` is not the content's hash
        lfs = {"oid": compute_sha256(content), "size": len(content), "pointerSize": 130}
        entry |= {"oid": compute_blob_id(lfs["oid"].encode()), "lfs": lfs}
    return entry


def compute_blob_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def compute_sha256(content):
    return hashlib.sha256(content).hexdigest()


def parse_card_data(text):
    header = REGEX_YAML_BLOCK.search(text)
    return safe_load(header[2]) if header else {}
