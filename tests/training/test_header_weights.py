"""The weight of a model's own headers is fitted on validation data."""

import pytest

from hf_mpc import load_model, prepare, train
from hf_mpc.generation.planning import FieldScores
from hf_mpc.training import header_weights
from tests import tiny
from tests.data.helpers import write_file

RIGHT, WRONG = {"a": 0.9, "b": 0.1}, {"a": 0.3, "b": 0.7}


@pytest.mark.parametrize(
    ("prior", "model", "expected"), [(RIGHT, WRONG, 0), (WRONG, RIGHT, 1), (WRONG, {}, 0)]
)
def test_the_better_predictor_gets_the_weight(prior, model, expected):
    assert header_weights.select_weight([FieldScores(prior, model)] * 3, "aaa") == expected


def test_a_model_that_beats_the_rules_plans_the_header(bases, tmp_path, monkeypatch):
    monkeypatch.setattr(header_weights, "_MIN_REPLY_COUNT", 5)
    # Everybody answers the opening post; the unfitted rules expect the previous message.
    links = [None, 0, 0, 0]
    thread = [{**m, "reply_to": link} for m, link in zip(tiny.THREAD, links, strict=True)]
    rows = [
        {"thread_id": t, "id": i, **message, "text": f"{message['text']} {t}"}
        for t in range(60)
        for i, message in enumerate(thread)
    ]
    prepare(write_file(tmp_path / "table.jsonl", rows), tmp_path / "data")
    settings = {"max_steps": 60, "batch_size": 8, "learning_rate": 1e-2, "precision": "fp32"}
    train(tmp_path / "data", tmp_path / "run", base=bases["causal"], **settings, **tiny.SETTINGS)
    for source in (tmp_path / "run", tmp_path / "run" / "adapter"):
        model, tokenizer = load_model(source)
        assert model.spec.header_weights["addressee"] > 0.5
    assert model.annotators.predict_addressee(thread[:2], "kim") == 1
    assert model.plan(tokenizer, thread[:2], speaker="kim")["reply_to"] == 0
