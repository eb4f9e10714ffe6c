"""T5 1.1 and Flan-T5, whose output layer has weights of its own."""

import json

import pytest
import torch
import transformers as tf

from hf_mpc import load_model, train
from tests import tiny


@pytest.mark.parametrize("saved_by", ["transformers 4", "transformers 5"])
@pytest.mark.parametrize("lora", [False, True])
def test_an_untied_output_layer_survives_training_and_reloading(data, tmp_path, saved_by, lora):
    base = tiny.save_base("t5", tmp_path / "base")
    stock = tf.T5ForConditionalGeneration.from_pretrained(base)
    stock.lm_head.weight = torch.nn.Parameter(torch.randn_like(stock.shared.weight) / 8)
    stock.all_tied_weights_keys.pop("lm_head.weight")
    stock.config.scale_decoder_outputs = False
    stock.save_pretrained(base)
    if saved_by == "transformers 4":
        config = json.loads((base / "config.json").read_text()) | {"tie_word_embeddings": False}
        del config["scale_decoder_outputs"]
        (base / "config.json").write_text(json.dumps(config))

    settings = {"max_steps": 2, "batch_size": 4, "learning_rate": 1e-4, "precision": "fp32"}
    train(data, tmp_path / "run", base=base, lora=lora, **settings, **tiny.SETTINGS)
    model, tokenizer = load_model(tmp_path / "run", device="cpu")
    size = len(stock.shared.weight)
    assert not model.config.scale_decoder_outputs
    for name in ("lm_head.weight", "shared.weight"):
        actual, expected = model.get_parameter(name)[:size], stock.get_parameter(name)
        torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)
    expected_acts = pytest.approx(model.plan(tokenizer, tiny.THREAD)["acts"], abs=0.02)
    assert (
        load_model(tmp_path / "run", "int8")[0].plan(tokenizer, tiny.THREAD)["acts"]
        == expected_acts
    )
