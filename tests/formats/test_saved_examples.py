"""What any release saved still opens, whole."""

import json
import tarfile
from pathlib import Path

import pytest
from datasets import load_dataset

from hf_mpc import MpcError, load_model, reply, train
from hf_mpc.data import store
from hf_mpc.data.corpus import load_corpus
from hf_mpc.utils.formats import FORMAT_VERSION
from tests import tiny
from tests.formats.example import collect_observations, list_saved_families


@pytest.fixture(params=range(1, max(FORMAT_VERSION, store.FORMAT_VERSION) + 1))
def example(request, tmp_path):
    with tarfile.open(Path(__file__).with_name(f"version-{request.param}.tar.xz")) as archive:
        archive.extractall(tmp_path / "example", filter="data")
    return tmp_path / "example"


def test_models_data_and_parser_do_what_they_did(example):
    expected, actual = (
        json.loads((example / "expected.json").read_text()),
        collect_observations(example),
    )
    for family in list_saved_families(example):
        probability = actual["exact"][family]["plan"].pop("respond_probability")
        # A format 1 model has no fitted predictor, so the rules apply.
        expected_probability = expected["exact"][family]["plan"].pop("respond_probability", 0.3)
        assert probability == pytest.approx(expected_probability, abs=1e-4)
    assert actual["exact"] == expected["exact"]
    for name, values in expected["close"].items():
        assert actual["close"][name] == pytest.approx(
            values, abs=0.02 if name == "parser" else 1e-4
        )
    loaded = load_dataset(str(example / "data"), cache_dir=str(example / "cache"))
    assert {name: rows.to_list() for name, rows in loaded.items()} == expected["exact"]["threads"]


def test_they_can_be_trained_further_and_reply(example, tmp_path):
    train(example / "data", tmp_path / "more", base=example / "bart", max_steps=1, **tiny.SETTINGS)
    for directory in (
        tmp_path / "more",
        *(example / family for family in list_saved_families(example)),
    ):
        assert reply(directory, tiny.THREAD)[0]["text"]


def test_a_later_version_is_rejected(example):
    for file, load in ("bart/config.json", load_model), ("data/dataset.json", load_corpus):
        path = example / file
        path.write_text(json.dumps({**json.loads(path.read_text()), "format_version": 99}))
        with pytest.raises(MpcError, match="upgrade hf_mpc"):
            load(path.parent)
