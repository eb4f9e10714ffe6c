"""What every reply obeys."""

import random
import re

import pytest
import torch

from hf_mpc import MpcError, load_model
from hf_mpc.generation.decoding import is_degenerate
from tests.tiny import FAMILIES, TEXTS_BY_ACT, THREAD, make_random_thread


def favour_token(model, choose):
    """Make the model all but certain of the token that `choose(step)` returns."""
    steps = []

    def add_bonus(_, __, logits):
        logits[..., choose(len(steps))] += 1000
        steps.append(None)

    return model.get_output_embeddings().register_forward_hook(add_bonus)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("method", "n"), [("sample", 2), ("greedy", 1), ("beam", 2)])
def test_a_batch_gives_the_replies_of_single_calls(runs, family, method, n):
    model, tokenizer = load_model(runs(family))
    threads, acts = [THREAD[:1], THREAD, THREAD[:2]], [None, "thanks", None]
    options = {"method": method, "n": n}
    singles = [
        model.reply(tokenizer, t, act=a, **options) for t, a in zip(threads, acts, strict=True)
    ]
    assert model.reply(tokenizer, threads, act=acts, **options) == singles
    assert [reply["act"] for reply in singles[1]] == ["thanks"] * n
    assert all(
        reply["act"] in TEXTS_BY_ACT and reply["text"] for actual in singles for reply in actual
    )


def test_sampling_follows_its_seed_alone(untrained):
    model, prompt_format, _ = untrained("gpt2")
    state = torch.get_rng_state()
    first, same, other = (
        model.reply(prompt_format.tokenizer, THREAD, n=2, seed=s) for s in (1, 1, 2)
    )
    assert first == same != other
    assert first[0] != first[1]
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("family", FAMILIES)
def test_no_model_can_write_a_control_token_a_loop_or_nothing(untrained, family):
    model, prompt_format, _ = untrained(family)
    blank, word = prompt_format.encode("x {", 3)[-2], prompt_format.encode("kernel", 1)[0]
    controls = prompt_format.tokenizer.convert_ids_to_tokens(sorted(prompt_format.control_ids))
    control_ids = [prompt_format.end, max(prompt_format.control_ids)]
    for token in (*control_ids, *prompt_format.planned_act_ids.values(), blank, word):
        with favour_token(model, lambda _, token=token: token):
            [reply] = model.reply(prompt_format.tokenizer, THREAD, method="greedy")
        assert reply["act"] in TEXTS_BY_ACT
        assert reply["text"].strip()
        assert not any(control in reply["text"] for control in controls)
        assert "kernel " * 4 not in reply["text"]


def test_an_echo_is_regenerated(untrained):
    model, prompt_format, _ = untrained("gpt2", acts=())
    echo = [*prompt_format.encode(THREAD[0]["text"], 15), prompt_format.end]
    for to, echoed in ((1, True), (0, False)):
        with favour_token(model, lambda step: echo[step % len(echo)]):
            [reply] = model.reply(prompt_format.tokenizer, THREAD, to=to)
        assert (reply["text"] == THREAD[0]["text"]) == echoed


@pytest.mark.parametrize(
    ("text", "degenerate"),
    [
        ("sudo apt-get update && sudo apt-get upgrade", False),
        ("the disk must be formatted first", False),
        ("it costs 100000000 or so........", False),
        ("How do I mount the disk", True),
        ("ana: how do I mount a disk?", True),
        ("i do not know, i do not know", True),
        ("no no no no no", True),
    ],
)
def test_what_counts_as_a_loop_or_an_echo(text, degenerate):
    assert is_degenerate(text, "how do I mount the disk?") == degenerate


def test_a_pseudonym_in_a_reply_becomes_the_real_name(untrained):
    model, prompt_format, _ = untrained("gpt2", acts=())
    model.config.pseudonyms = True
    text = [*prompt_format.encode("user2 ok", 15), prompt_format.end]
    with favour_token(model, text.__getitem__):
        assert model.reply(prompt_format.tokenizer, THREAD)[0]["text"] == "raj ok"


@pytest.mark.parametrize("family", FAMILIES)
def test_unusual_threads_get_a_reply(runs, family):
    model, tokenizer = load_model(runs(family))
    threads = [[{"speaker": "a", "text": text}] for text in ("", "🙂 é \ud83d", "word " * 20_000)]
    threads.append(make_random_thread(random.Random(0), 500, speakers=100))
    for thread, [reply] in zip(threads, model.reply(tokenizer, threads), strict=True):
        assert reply["text"] != "…"
        assert reply["speaker"] != thread[reply["reply_to"]]["speaker"] or len(thread) > 1
        assert model.plan(tokenizer, thread)["reply_to"] == reply["reply_to"]
    replies = model.reply(tokenizer, threads, speaker="new 🙂", to=0)
    assert {(reply["speaker"], reply["reply_to"]) for [reply] in replies} == {("new 🙂", 0)}


@pytest.mark.parametrize(
    ("generated", "text"),
    [("user1: ok", "ok"), ("user2: ok", "raj: ok"), ("user1 is me", "ana is me")],
)
def test_a_speaker_does_not_address_themselves(untrained, generated, text):
    model, prompt_format, _ = untrained("gpt2", acts=())
    model.config.pseudonyms = True
    with favour_token(model, [*prompt_format.encode(generated, 15), prompt_format.end].__getitem__):
        assert model.reply(prompt_format.tokenizer, THREAD, speaker="ana")[0]["text"] == text


def test_a_reply_keeps_to_the_lengths_asked_for(untrained):
    model, prompt_format, _ = untrained("gpt2", acts=())
    [word] = prompt_format.encode("kernel", 1)
    options = {"method": "greedy", "rewrite": False}
    with favour_token(model, lambda _: word):
        assert model.reply(prompt_format.tokenizer, THREAD, max_tokens=5, **options)[0][
            "text"
        ] == " ".join(["kernel"] * 5)
    with (
        favour_token(model, lambda _: [word, prompt_format.end]),
        favour_token(model, lambda _: prompt_format.end),
    ):
        assert (
            model.reply(prompt_format.tokenizer, THREAD, min_tokens=3, **options)[0]["text"]
            == "kernel kernel kernel"
        )


@pytest.mark.parametrize(
    ("thread", "options", "message"),
    [
        (THREAD, {"act": "joke"}, "choose from answer, question, thanks"),
        (THREAD, {"to": 4}, "0 to 3"),
        (THREAD, {"n": 2, "method": "greedy"}, "only one reply"),
        (THREAD, {"temperature": 0}, "above 0"),
        (THREAD, {"temperature": 1e39}, "to 1000000"),
        (THREAD, {"temperature": float("nan")}, "above 0"),
        (THREAD, {"n": 10**9}, "at most 1024"),
        (THREAD, {"seed": "x"}, "seed is 'x'"),
        (THREAD, {"role": "helper"}, "trained without roles"),
        (THREAD, {"min_p": 0.9}, "option 'min_p' is unknown; choose from speaker, to, act"),
        (THREAD, {"top_p": 0}, "top_p is 0; use a number above 0, up to 1"),
        (THREAD, {"method": "best"}, "choose from sample, greedy, beam, mbr, mmi"),
        (THREAD, {"top_k": "5"}, "top_k is '5'; use a whole number"),
        (THREAD, {"n": 0}, "n is 0"),
        (THREAD, {"min_tokens": 4, "max_tokens": 3}, "max_tokens is 3"),
        (THREAD, {"act": 3}, "choose from answer"),
        ([THREAD, THREAD[:1]], {"to": 2}, "thread 1: to is 2"),
        (THREAD, {"speaker": 3}, "speaker"),
        ([THREAD[0], {**THREAD[1], "reply_to": 1}], {}, 'message 1: "reply_to" is 1'),
        ([{**THREAD[0], "act": "joke"}], {}, "message 0: act 'joke'"),
        ([{"speaker": "ana"}], {}, 'message 0 needs "text"'),
        ([], {}, "one or more messages"),
    ],
)
def test_bad_requests_are_rejected_with_the_choices(runs, thread, options, message):
    model, tokenizer = load_model(runs("bart"))
    with pytest.raises(MpcError, match=re.escape(message)):
        model.reply(tokenizer, thread, **options)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_reply_says_when_it_reached_the_token_limit(untrained, family):
    model, prompt_format, _ = untrained(family)
    options = {"method": "greedy", "rewrite": False, "max_tokens": 3}
    with favour_token(model, lambda _: prompt_format.encode("kernel", 1)[0]):
        assert model.reply(prompt_format.tokenizer, THREAD, **options)[0]["truncated"] is True
    with favour_token(model, lambda _: prompt_format.end):
        assert "truncated" not in model.reply(prompt_format.tokenizer, THREAD, **options)[0]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_lone_surrogate_in_a_name_gives_an_encodable_reply(runs, family):
    model, tokenizer = load_model(runs(family))
    thread = [{**THREAD[0], "speaker": "a\ud83d"}, THREAD[1]]
    for options in ({}, {"speaker": "b\udc00"}):
        [reply] = model.reply(tokenizer, thread, **options)
        assert reply["speaker"].encode()
