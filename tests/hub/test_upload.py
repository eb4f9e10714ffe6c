"""Commits to the loopback Hub: visibility, exposure and error messages."""

import time

import pytest
from huggingface_hub import constants

from hf_mpc.errors import MpcError
from hf_mpc.hub.upload import Upload, commit_uploads, resolve_destination
from tests.hub.loopback import READ_TOKEN, HubError, Repo

FILES = {"README.md": b"---\nlicense: mit\n---\nText", "model.safetensors": b"weights"}


def list_own_files(snapshot):
    return {"README.md", *(name for name in snapshot.files if name.endswith(".safetensors"))}


def upload_files(repo_id="ana/m", files=FILES, public=False):
    destination = resolve_destination(repo_id, "model", public=public)
    return commit_uploads(Upload(destination, "model", files, list_own_files))


@pytest.fixture(autouse=True)
def skip_retry_delays(monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda seconds: None)


def test_new_repo_is_private_and_gets_one_commit(hub):
    assert upload_files("m") == f"{hub.url}/ana/m"
    repo = hub.repos["model", "ana/m"]
    assert (repo.private, repo.commits, repo.files) == (True, 1, FILES)
    upload_files()
    assert repo.commits == 1


def test_public_repo_is_written_only_with_public(hub):
    upload_files()
    upload_files(public=True)
    repo = hub.repos["model", "ana/m"]
    assert not repo.private
    with pytest.raises(MpcError, match="is public; pass --public"):
        upload_files(files={"model.safetensors": b"secret"})
    assert repo.files == FILES


def test_protected_space_counts_as_public(hub):
    hub.repos["space", "ana/demo"] = Repo(private=True, protected=True)
    with pytest.raises(MpcError, match="protected, so its app is public; pass --public"):
        resolve_destination("ana/demo", "space", public=False)


@pytest.mark.parametrize(
    ("commits", "attributes", "message"),
    [
        ([FILES | {"model.safetensors": b"WEIGHTS"}, FILES], {}, "an earlier version of model"),
        ([FILES | {"README.md": FILES["README.md"].upper()}], {}, "an earlier version of README"),
        ([FILES | {"notes.md": b"mine"}], {}, r"notes\.md"),
        ([{"export.csv": b"deleted later"}, {}], {}, r"export\.csv in commit"),
        ([FILES], {"other_refs": ["refs/heads/draft"]}, "refs/heads/draft"),
        ([FILES], {"other_refs": ["refs/pr/1"]}, "refs/pr/1"),
        ([FILES], {"discussion_count": 1}, "discussion 1"),
    ],
)
def test_public_push_exposes_nothing_but_its_own_files(hub, commits, attributes, message):
    repo = hub.repos["model", "ana/m"] = Repo(private=True, **attributes)
    for files in commits:
        repo.add_commit(files)
    with pytest.raises(MpcError, match=f"--public would also expose {message}"):
        upload_files(public=True)
    assert (repo.private, repo.commits) == (True, len(commits))


def test_repo_created_on_the_website_counts_as_empty(hub):
    repo = hub.repos["model", "ana/m"] = Repo(private=True)
    repo.add_commit({".gitattributes": b"*.bin lfs", "README.md": b"---\nlicense: mit\n---\n"})
    upload_files(public=True)
    assert (repo.private, repo.files) == (False, {".gitattributes": b"*.bin lfs", **FILES})


def test_stale_files_are_deleted_and_other_files_are_kept(hub):
    upload_files(files={"old.safetensors": b"old", "notes.md": b"mine"})
    upload_files()
    repo = hub.repos["model", "ana/m"]
    assert (repo.commits, repo.files) == (2, {"notes.md": b"mine", **FILES})
    with pytest.raises(MpcError, match=r"notes\.md that hf-mpc did not upload"):
        upload_files(files={"notes.md": b"generated"})


@pytest.mark.parametrize(
    ("token", "repo_id", "message"),
    [
        ("", "ana/m", "found no Hugging Face token"),
        ("hf_expired", "ana/m", "did not accept your token"),
        (READ_TOKEN, "ana/m", "rejected the upload of ana/m"),
        (None, "bo/m", "rejected the upload of bo/m"),
        (None, "ana/my model", "is not a repo id"),
    ],
)
def test_rejections_are_one_line_errors(hub, monkeypatch, token, repo_id, message):
    if token is not None:
        monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(MpcError, match=message) as caught:
        upload_files(repo_id)
    assert "\n" not in str(caught.value)
    assert not hub.repos


@pytest.mark.parametrize("endpoint", ["/create", "/batch", "/commit/"])
@pytest.mark.parametrize(
    ("error", "message", "is_transient"),
    [
        (HubError(400, "bad name"), "400 bad name", False),
        (HubError(402, "needs PRO"), "402 needs PRO.*paid plan", False),
        (HubError(403, "forbidden"), "write access", False),
        (HubError(429, "slow down", headers={"Retry-After": 90}), "wait 90 seconds", True),
        (HubError(429, "slow", headers={"RateLimit": '"api";r=0;t=55'}), "wait 55 seconds", True),
        (HubError(503, "unavailable"), "503 unavailable", True),
    ],
)
def test_only_transient_errors_advise_a_retry(hub, endpoint, error, message, is_transient):
    hub.errors[endpoint] = error
    with pytest.raises(MpcError, match=message) as caught:
        upload_files()
    assert ("same command again" in str(caught.value)) == is_transient


def test_invalid_card_metadata_is_named(hub):
    with pytest.raises(MpcError, match='"datasets" is not valid') as caught:
        upload_files(files={"README.md": b"---\ndatasets: [Ubuntu IRC]\n---\n"})
    assert "\n" not in str(caught.value)


def test_read_token_cannot_change_an_existing_repo(hub, monkeypatch):
    upload_files()
    monkeypatch.setenv("HF_TOKEN", READ_TOKEN)
    with pytest.raises(MpcError, match="write access"):
        upload_files(files={"model.safetensors": b"new"})


def test_offline_mode_is_named(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(MpcError, match="HF_HUB_OFFLINE"):
        upload_files()


@pytest.mark.parametrize("endpoint", ["/api/models", "/create", "/preupload", "/lfs/", "/commit"])
def test_retry_succeeds_after_a_dropped_connection(hub, endpoint):
    hub.drop = endpoint
    with pytest.raises(MpcError, match=r"was interrupted.*same command again"):
        upload_files()
    assert not any(repo.files for repo in hub.repos.values())
    hub.drop = None
    upload_files()
    repo = hub.repos["model", "ana/m"]
    assert (repo.private, repo.commits, repo.files) == (True, 1, FILES)
