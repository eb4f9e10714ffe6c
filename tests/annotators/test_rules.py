"""Annotators without fitted components."""

import random

import pytest

from hf_mpc.annotators.collection import MAX_ENTITIES, Annotators
from hf_mpc.errors import MpcError
from tests.annotators.chat import make_message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("it works?", True),
        ("user2: how do I mount it", True),
        ("hi, anyone know a good editor", True),
        ("I was wondering about the release date", True),
        ("これは何ですか？", True),
        pytest.param("log line " * 20_000 + "any idea?", True, id="long"),
        ("see https://example.org/page?id=3", False),
        ("when I boot, it hangs", False),
        ("", False),
    ],
)
def test_rules_detect_questions(text, expected):
    assert Annotators().is_question(text) is expected


def test_entities_include_paths_and_exclude_pseudonyms():
    text = "user2: my NTFS partition is not in /etc/fstab since Ubuntu 13.04, ask the user3"
    assert Annotators().extract_entities([text]) == ["ntfs partition", "/etc/fstab", "ubuntu 13.04"]
    assert Annotators().extract_entities(["my [email] or a bo@example.org, user1_phone"]) == []


def test_entity_limit_keeps_latest_entities():
    entities = Annotators().extract_entities(
        [" ".join(f"/dev/sda{n}" for n in range(30)), "the modem"] * 2
    )
    assert len(set(entities)) == len(entities) == MAX_ENTITIES
    assert entities[-1] == "modem"


def test_rules_predict_speaker_and_addressee():
    rules = Annotators()
    thread = [
        make_message("ana", "hi"),
        make_message("bo", "yo", 0),
        make_message("cy", "hello", 0),
    ]
    assert rules.predict_speaker(thread) == "ana"
    assert rules.predict_speaker(thread[:1]) is None
    assert rules.predict_addressee(thread, "new") == 2
    rng = random.Random(0)
    assert {rules.predict_speaker(thread, rng) for _ in range(99)} == {"ana", "bo"}
    assert {rules.predict_addressee(thread, "ana", rng) for _ in range(99)} == {0, 1, 2}


def test_newer_format_version_is_rejected():
    with pytest.raises(MpcError, match="upgrade"):
        Annotators.from_dict({"format_version": 99})
