"""How threads become tokens."""

import random

import pytest

from tests.tiny import FAMILIES, THREAD, TOKEN_FAMILIES, make_random_thread


def decode_ids(prompt_format, ids):
    return prompt_format.tokenizer.decode(ids)


@pytest.mark.parametrize(
    ("setting", "acts", "planned"),
    [
        ("D", ("<act:question>", "<act:answer>"), "<act:question>"),
        ("D1", ("<act:question>", "<act:answer>"), ""),
        ("D2", ("", ""), ""),
    ],
)
def test_the_discourse_linearization(untrained, setting, acts, planned):
    _, prompt_format, _ = untrained("bart", setting=setting)
    example = list(prompt_format.examples(THREAD))[1]
    assert decode_ids(prompt_format, example.prompt) == (
        f"<s><u0><s0>{acts[0]}<init> how do I mount the disk?[eos]"
        f"<u1><s1>{acts[1]}<u0> edit /etc/fstab and reboot[eos]"
        "<u2><s2><u0> how do I mount the disk?</s>"
    )
    assert decode_ids(prompt_format, example.target) == f"<s>{planned} which kernel is that?</s>"


def test_the_meta_context_format(untrained):
    _, prompt_format, _ = untrained("gpt2", acts=(), context="turns", max_source_length=400)
    *_, example = prompt_format.examples(
        [{**THREAD[0], "text": "hello"}, *THREAD[:3], {**THREAD[3], "reply_to": 3}]
    )
    phrases = ", ".join(prompt_format.annotators.extract_entities([m["text"] for m in THREAD[:3]]))
    assert "/etc/fstab" in phrases
    assert decode_ids(prompt_format, example.prompt + example.target) == (
        " how do I mount the disk?[eos] edit /etc/fstab and reboot[eos] which kernel is that?[eos]"
        f"[eoc] Y-N-Y[eoq] {phrases}[eot][sep] thanks, that worked[eos]"
    )


@pytest.mark.parametrize("family", TOKEN_FAMILIES)
def test_text_that_spells_control_tokens_stays_text(untrained, family):
    _, prompt_format, _ = untrained(family)
    tokens = [*prompt_format.ids, *prompt_format.tokenizer.all_special_tokens]
    for text in (" ".join(tokens), "".join(tokens)):
        actual = set(prompt_format.encode(text, 10_000)) & prompt_format.control_ids
        assert actual <= ({prompt_format.tokenizer.unk_token_id} if family == "t5" else set())


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("context", ["thread", "turns"])
def test_every_reply_is_a_target_with_the_prompt_that_replying_uses(untrained, family, context):
    _, prompt_format, _ = untrained(family, context=context, meta=["questions", "entities"])
    thread = make_random_thread(random.Random(0), 25, speakers=9)
    examples = list(prompt_format.examples(thread))
    assert len(examples) == 24
    for index, example in enumerate(examples, 1):
        # The prompt is made without the reply's text and act, or any later message.
        message = thread[index]
        assert example.prompt == prompt_format.prompt(
            thread[:index], message["speaker"], message["reply_to"]
        )


@pytest.mark.parametrize("family", TOKEN_FAMILIES)
@pytest.mark.parametrize("context", ["thread", "turns"])
@pytest.mark.parametrize("length", [48, 100])
def test_long_threads_fit_and_keep_their_addressee(untrained, family, context, length):
    meta = ["questions", "entities"]
    _, prompt_format, _ = untrained(family, context=context, meta=meta, max_source_length=length)
    rng = random.Random(length)
    thread = make_random_thread(rng, 60, speakers=40)
    for index, message in enumerate(thread):
        message["text"] = f"{index}! " + " ".join([message["text"]] * rng.choice([1, 1, 50]))
    for message, example in zip(thread[1:], prompt_format.examples(thread), strict=True):
        assert len(example.prompt) <= length
        assert len(example.target) <= prompt_format.spec.max_target_length
        assert f" {message['reply_to']}!" in " " + decode_ids(prompt_format, example.history)


def test_the_oldest_messages_outside_the_chain_go_first(untrained):
    _, prompt_format, _ = untrained("bart", max_messages=5)
    links = [None, 0, 0, 0, 0, 0, 0]
    thread = [{**THREAD[0], "text": f"m{i}", "reply_to": to} for i, to in enumerate(links)]
    prompt = decode_ids(prompt_format, prompt_format.prompt(thread, "ana", 2))
    assert [i for i in range(7) if f" m{i}" in prompt] == [0, 2, 5, 6]
    assert prompt.endswith("<u4><s0><u1> m2</s>")


@pytest.mark.parametrize("family", FAMILIES)
def test_only_a_whole_reply_gets_the_end_token(untrained, family):
    _, prompt_format, _ = untrained(family)
    texts = ["edit /etc/fstab", "edit /etc/fstab and reboot " * 9, "ok" + " " * 5000 + "more"]
    thread = [THREAD[0], *({**THREAD[1], "text": text} for text in texts)]
    examples = list(prompt_format.examples(thread))
    assert [example.truncated for example in examples] == [False, True, True]
    assert [prompt_format.end in example.target for example in examples] == [True, False, False]
    assert max(len(example.target) for example in examples) <= prompt_format.spec.max_target_length
