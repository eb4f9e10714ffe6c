"""What `push_space` may replace and expose. tests/ui/test_space.py starts the uploaded app."""

import json

import pytest

from hf_mpc.errors import MpcError
from hf_mpc.hub.push import push
from hf_mpc.hub.space import push_space
from tests.hub.loopback import Repo


@pytest.fixture
def model_repo(hub, runs):
    push(runs("causal", lora=True), "ana/m")
    return hub.repos["model", "ana/m"]


def test_unrelated_space_is_left_unchanged(hub, model_repo):
    space = hub.repos["space", "ana/demo"] = Repo(private=True)
    space.add_commit({"app.py": b"print('mine')"})
    with pytest.raises(MpcError, match="no demo from hf-mpc"):
        push_space(["ana/m"], "ana/demo")
    assert space.commits == 1


def test_protected_space_needs_public_and_keeps_its_code_private(hub, model_repo):
    space = hub.repos["space", "ana/demo"] = Repo(private=True, protected=True)
    with pytest.raises(MpcError, match="its app is public"):
        push_space(["ana/m"], "ana/demo")
    push_space(["ana/m"], "ana/demo", public=True)
    assert (space.private, space.commits) == (True, 1)
    assert "hf_mpc/prompts/chat_template.jinja" in space.files


def test_public_space_of_a_private_model_without_pseudonyms_needs_consent(hub, model_repo):
    config = json.loads(model_repo.files["config.json"]) | {"pseudonyms": False}
    model_repo.add_commit(model_repo.files | {"config.json": json.dumps(config).encode()})
    with pytest.raises(MpcError, match="--allow-personal-data"):
        push_space(["ana/m"], "ana/demo", public=True)
    assert ("space", "ana/demo") not in hub.repos
    push_space(["ana/m"], "ana/demo", public=True, allow_personal_data=True)
    assert not hub.repos["space", "ana/demo"].private
