"""Fitting on a training split."""

import copy
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_mpc.annotators.collection import Annotators
from hf_mpc.annotators.entities.fitting import fit_entities
from hf_mpc.annotators.fitting import load_or_fit_annotators
from hf_mpc.annotators.questions.fitting import fit_questions, is_question_act
from hf_mpc.annotators.questions.nps_chat import read_nps_chat
from hf_mpc.annotators.topics.fitting import fit_topics
from hf_mpc.annotators.vocabulary import build_documents
from hf_mpc.data.corpus import load_corpus
from tests.annotators.chat import SUBJECTS, make_help_threads, make_message, write_dataset
from tests.shared_data import require_corpus

ALL_COMPONENTS = {"questions": True, "topics": True, "entities": True}


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    train = make_help_threads(200)
    train[0] += [
        make_message("user1", f"the hunter2x is my secret {n}", 0, "answer") for n in range(9)
    ]
    for thread in train[:9]:
        thread.append(make_message("user1", "the pasted zanzibar", 0, "answer"))
    test = [[make_message("user1", f"the heldout word {n}", None, "question")] for n in range(9)]
    return load_corpus(
        write_dataset(tmp_path_factory.mktemp("fit") / "chat", train=train, test=test)
    )


@pytest.fixture(scope="module")
def fitted(chat):
    return load_or_fit_annotators(chat, **ALL_COMPONENTS)


def test_svm_learns_questions_that_rules_miss(fitted):
    text = "curious regarding the modem"
    assert fitted.is_question(text)
    assert not Annotators().is_question(text)
    assert not fitted.is_question("replace the modem")


def test_terms_are_found_without_a_determiner(fitted):
    assert fitted.extract_entities(["user2: swap partition broke"]) == ["swap partition"]


def test_turn_taking_is_learned(fitted):
    [thread] = make_help_threads(1, seed=5)
    assert [fitted.predict_addressee(thread[:n], thread[n]["speaker"]) for n in (2, 3, 4)] == [
        1,
        2,
        0,
    ]
    assert [fitted.predict_speaker(thread[:n]) for n in (1, 2, 3)] == [None, "user1", "user2"]
    assert fitted.predict_speaker(thread[:4]) in ("user1", "user2")


def test_rare_and_held_out_words_are_not_saved(fitted):
    saved = json.dumps(fitted.to_dict())
    assert set(fitted.parts) == {*ALL_COMPONENTS, "turn_taking"}
    assert "partition" in saved
    assert [word for word in ("hunter2x", "zanzibar", "heldout", "user1") if word in saved] == []


def test_fitting_is_deterministic_and_round_trips_through_json(chat, fitted):
    saved = json.loads(json.dumps(load_or_fit_annotators(chat, **ALL_COMPONENTS).to_dict()))
    assert Annotators.from_dict(saved).parts == fitted.parts == copy.deepcopy(fitted).parts


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.sampled_from("abcdefghijklmnop"), st.text()), min_size=1), st.integers()
)
def test_predictions_are_valid_for_any_thread(fitted, turns, seed):
    rng = random.Random(seed)
    thread = [
        make_message(speaker, text, rng.choice([None, *range(n)]))
        for n, (speaker, text) in enumerate(turns * rng.choice([1, 30]))
    ]
    speakers = {speaker for speaker, _ in turns}
    speaker = fitted.predict_speaker(thread, rng)
    assert speaker in speakers or (speaker is None and len(speakers) == 1)
    assert 0 <= fitted.predict_addressee(thread, speaker or "new", rng) < len(thread)
    assert len(fitted.get_topic_words([text for _, text in turns])) in (0, 10)


def test_topics_separate_subjects_and_merge_inflections():
    texts = build_documents(make_help_threads(100))
    annotators = Annotators({"topics": fit_topics(texts, 2)})
    for nouns in SUBJECTS.values():
        words = annotators.get_topic_words([f"{nouns[0]}s"])
        assert len(words) == 10
        assert len(set(words) & set(nouns)) >= 7
    assert annotators.get_topic_words(["thanks user1"]) == []
    assert len(fit_topics(texts, "auto")["words"]) < 20


def test_seed_terms_need_not_be_in_the_data():
    lexicon = fit_entities(
        build_documents(make_help_threads(2)), ["Bill of Lading", "Kubernetes", " "]
    )
    entities = Annotators({"entities": lexicon}).extract_entities(
        ["send bill of lading to kubernetes"]
    )
    assert entities == ["bill of lading", "kubernetes"]


def test_real_names_of_speakers_are_not_learned():
    threads = [[make_message("Ana Lima", f"ask the lima about the modem {n}")] for n in range(5)]
    assert fit_entities(build_documents(threads))["terms"] == ["modem"]


def test_tiny_dataset_falls_back_to_rules(tmp_path):
    tiny = load_corpus(write_dataset(tmp_path / "tiny", train=make_help_threads(2)))
    assert load_or_fit_annotators(tiny, **ALL_COMPONENTS).to_dict() == Annotators().to_dict()


def test_svm_exceeds_baseline_f1_on_nps_chat():
    rooms = read_nps_chat(require_corpus("nps-chat") / "nps_chat.zip")
    annotators = Annotators({"questions": fit_questions(rooms[:12])})
    pairs = [
        (annotators.is_question(post["text"]), is_question_act(post["act"]))
        for room in rooms[12:]
        for post in room
    ]
    assert 2 * pairs.count((True, True)) / sum(map(sum, pairs)) > 0.876  # a plain SVM's F1


@pytest.mark.parametrize("message_count", [1, 2, 4])
def test_turn_probabilities_sum_to_one_and_include_a_newcomer(fitted, message_count):
    thread = make_help_threads(1, seed=5)[0][:message_count]
    for annotators in (fitted, Annotators()):
        speakers = annotators.get_speaker_probabilities(thread)
        addressees = annotators.get_addressee_probabilities(thread, "user2")
        assert speakers[None] > 0
        assert sum(speakers.values()) == pytest.approx(1)
        assert sum(addressees.values()) == pytest.approx(1)
        assert annotators.predict_addressee(thread, "user2") == max(addressees, key=addressees.get)
