"""The causal family plans each header field, and every field can be given."""

import pytest
import torch

from hf_mpc import MpcError, load_model, train
from tests import tiny
from tests.data.helpers import write_file
from tests.generation.test_torch_backend import compute_stock_scores, perturb_parameters
from tests.tiny import TEXTS_BY_ACT, THREAD


@pytest.fixture(scope="module")
def support_model(tmp_path_factory, bases):
    """A model of threads in which a newcomer with the role "helper" answers the opening post."""
    directory = tmp_path_factory.mktemp("roles")
    messages = [
        {**THREAD[0], "role": None},
        {**THREAD[1], "role": "helper"},
        {**THREAD[3], "role": None},
    ]
    rows = [
        {"thread_id": t, "id": i, **message, "text": f"{message['text']} {t}"}
        for t in range(40)
        for i, message in enumerate(messages)
    ]
    table = write_file(directory / "table.jsonl", rows)
    settings = {"max_steps": 40, "batch_size": 8, "learning_rate": 1e-2, "validations": 1}
    settings |= {"lora": False, "precision": "fp32", **tiny.SETTINGS}
    train(table, directory / "run", base=bases["causal"], **settings)
    return load_model(directory / "run")


def test_the_role_is_predicted_remembered_or_given(support_model):
    model, tokenizer = support_model
    plan = model.plan(tokenizer, THREAD[:1])
    assert (plan["speaker"], plan["role"], plan["reply_to"]) == ("newcomer", "helper", 0)
    assert next(iter(plan["acts"])) == "answer"
    thread = [THREAD[0], {**THREAD[1], "role": "Helper"}]
    [reply] = model.reply(tokenizer, thread)
    assert (reply["speaker"], reply["act"], "role" in reply) == ("ana", "thanks", False)
    assert model.reply(tokenizer, thread, speaker="raj")[0]["role"] == "helper"
    [reply] = model.reply(tokenizer, thread, role="HELPER")
    assert (reply["speaker"] != "ana", reply["role"]) == (True, "helper")
    with pytest.raises(MpcError, match="role 'admin' is unknown; choose from helper"):
        model.reply(tokenizer, thread, role="admin")


def test_act_probabilities_are_those_of_the_stock_model(untrained):
    model, prompt_format, _ = untrained("causal")
    prompt = prompt_format.prompt(THREAD, "lee", 1)
    prefixes = [prompt_format.encode_target_prefix(act)[0] for act in TEXTS_BY_ACT]
    scores = torch.tensor([sum(compute_stock_scores(model, prompt, ids)) for ids in prefixes])
    expected = dict(zip(TEXTS_BY_ACT, scores.softmax(0).tolist(), strict=True))
    actual = model.plan(prompt_format.tokenizer, THREAD, "lee", 1)["acts"]
    assert actual == pytest.approx(expected, 1e-3)


def test_the_model_decides_the_addressee_by_its_own_header(untrained):
    model, prompt_format, _ = untrained("causal", acts=())
    model.config.layout["header_weights"] = {"speaker": 1.0, "addressee": 1.0}
    perturb_parameters(model.parameters())
    for speaker in ("ana", "raj", "lee"):
        prompts = [prompt_format.prompt(THREAD, speaker, to) for to in range(len(THREAD))]
        scores = [sum(compute_stock_scores(model, prompt[:1], prompt[1:])) for prompt in prompts]
        plan = model.plan(prompt_format.tokenizer, THREAD, speaker)
        assert plan["reply_to"] == scores.index(max(scores))


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_batch_gives_the_plans_of_single_calls(runs, family):
    model, tokenizer = load_model(runs(family))
    if family == "causal":
        model.config.layout["header_weights"] = {"speaker": 0.5, "addressee": 0.5}
    threads = [THREAD, THREAD[:1], THREAD[:3]]
    plans = [model.plan(tokenizer, thread) for thread in threads]
    expected = [{**plan, "acts": pytest.approx(plan["acts"], abs=1e-4)} for plan in plans]
    assert model.plan(tokenizer, threads) == expected
    assert model.predict_turns(tokenizer, threads) == [(p["speaker"], p["reply_to"]) for p in plans]
    added = model.reply(tokenizer, THREAD, turns=3)
    assert [message["reply_to"] < 4 + i for i, message in enumerate(added)] == [True] * 3
