"""Families from other packages."""

import sys

import pytest

from hf_mpc import MpcError, load_model, register_family, train
from hf_mpc.models import registry
from hf_mpc.training.config import make_config
from tests import tiny

PLUGIN = """
from dataclasses import replace

from hf_mpc.models.families.causal import CAUSAL
from hf_mpc.models.modeling_causal import CausalConversationModel
from hf_mpc.prompts.text_format import TextFormat


class AtFormat(TextFormat):
    def encode_speaker(self, label):
        return super().encode_speaker(f"@{label}")


class AtModel(CausalConversationModel):
    prompt_format_class = AtFormat


FAMILY = replace(
    CAUSAL, name="at", model_class_path="at_plugin:AtModel", prompt_format_path="at_plugin:AtFormat"
)
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    (tmp_path / "at_plugin.py").write_text(PLUGIN)
    metadata = tmp_path / "at_plugin-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: at-plugin\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[hf_mpc.families]\nat = at_plugin:FAMILY\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    registry.FAMILIES.pop("at", None)
    sys.modules.pop("at_plugin", None)


def test_an_installed_plugin_trains_and_loads(plugin, bases, data, tmp_path):
    assert registry.list_family_names() == ["causal", "bart", "t5", "gpt2", "at"]
    train(data, tmp_path / "run", model="at", base=bases["causal"], max_steps=1, **tiny.SETTINGS)
    del registry.FAMILIES["at"]
    model, tokenizer = load_model(tmp_path / "run")
    assert tokenizer.decode(model.layout(tokenizer).prompt(tiny.THREAD, "x", 1)).endswith(
        "@x to raj"
    )
    assert model.reply(tokenizer, tiny.THREAD)[0]["text"]
    assert not list((tmp_path / "run").glob("*.py"))
    with pytest.raises(MpcError, match="is registered"):
        register_family(registry.CAUSAL.__class__(**vars(registry.FAMILIES["at"]) | {"style": "x"}))


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_family_follows_from_the_base(bases, runs, family):
    assert make_config(base=bases[family]).model == make_config(base=runs(family)).model == family


def test_the_default_family_is_causal_and_an_unknown_one_is_rejected():
    assert make_config().model == "causal"
    with pytest.raises(MpcError, match="choose from causal, bart, t5, gpt2"):
        make_config(model="llama")
