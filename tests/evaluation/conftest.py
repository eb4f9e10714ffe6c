"""A small corpus, a private cache and a loopback chat endpoint."""

import pytest
from huggingface_hub import constants

from hf_mpc.data.corpus import write_corpus
from hf_mpc.evaluation.systems import chat_client
from tests.evaluation.helpers import FakeEndpoint, make_thread


@pytest.fixture(autouse=True)
def isolate_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path_factory.mktemp("assets")))


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("corpus")
    splits = {
        "train": [
            make_thread("a", "wifi is down", "try the cable"),
            make_thread("b", "no sound", "try alsa now"),
        ],
        "validation": [make_thread("v", "printer jams", "open the tray")],
        "test": [
            make_thread(f"t{i}", f"my wifi{i} sound", f"wifi{i} zebra", "zebra", act="thanks")
            for i in range(12)
        ],
    }
    write_corpus(directory, splits, {})
    return directory


@pytest.fixture
def endpoint(monkeypatch):
    monkeypatch.setattr(chat_client, "_FIRST_RETRY_DELAY", 0.001)
    with FakeEndpoint() as server:
        yield server
