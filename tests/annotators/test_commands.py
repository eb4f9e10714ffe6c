"""`annotate` and `train-parser`, with a tiny encoder."""

import argparse
import json

import pytest
import torch
from datasets import load_dataset
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    BertConfig,
    BertModel,
    BertTokenizer,
)

from hf_mpc.annotators.acts.inputs import build_text_pair, collect_examples, tokenize_pairs
from hf_mpc.annotators.acts.parser import ActParser
from hf_mpc.annotators.acts.training import train_parser
from hf_mpc.annotators.dataset import annotate_data
from hf_mpc.annotators.fitting import load_or_fit_annotators
from hf_mpc.cli import annotate as annotate_command
from hf_mpc.cli import train_parser as train_parser_command
from hf_mpc.data.corpus import load_corpus, write_corpus
from hf_mpc.errors import MpcError
from tests.annotators.chat import make_help_threads, make_message, write_dataset


def run_command(command, *argv):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    command.run(parser.parse_args(map(str, argv)))


@pytest.fixture(scope="module")
def parser(tmp_path_factory):
    directory = tmp_path_factory.mktemp("parser")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "curious", "restart", "replace", "back"]
    BertTokenizer(vocab={word: n for n, word in enumerate(words)}).save_pretrained(
        directory / "base"
    )
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes)
    BertModel(config).save_pretrained(directory / "base")
    splits = {"validation": make_help_threads(20, 1), "test": make_help_threads(10, 2)}
    data = write_dataset(directory / "data", train=make_help_threads(60), **splits)
    options = ["--base", directory / "base", "--epochs", 6, "--learning-rate", 5e-3]
    run_command(train_parser_command, data, "--out", directory / "acts", *options)
    return directory / "acts"


def test_parser_fits_and_saves_scores(parser):
    metadata = json.loads((parser / "parser.json").read_text())
    assert metadata["scores"]["parser"]["accuracy"]["value"] == 1
    assert metadata["scores"]["commonest"]["accuracy"]["value"] == 0.75
    assert "TF-IDF" in (parser / "README.md").read_text()
    assert str(parser.parent) not in json.dumps(metadata)
    assert (metadata["base"], metadata["data"]) == ("a local model", "a local dataset")


def test_plain_transformers_gives_the_same_label(parser):
    [thread] = make_help_threads(1, 7, acts=False)
    act, confidence = ActParser.load(parser).label([thread])[0][2]
    model = AutoModelForSequenceClassification.from_pretrained(parser)
    inputs = AutoTokenizer.from_pretrained(parser)(*build_text_pair(thread, 2), return_tensors="pt")
    best = model(**inputs).logits[0].softmax(0).max(0)
    assert act == model.config.id2label[best.indices.item()] == "question"
    assert confidence == pytest.approx(best.values.item(), abs=0.02)


def test_special_tokens_in_text_are_not_parsed(parser):
    tokenizer = AutoTokenizer.from_pretrained(parser)
    [row] = tokenize_pairs(tokenizer, [build_text_pair([make_message("ana", "a [SEP] b")], 0)])
    assert row["input_ids"].count(tokenizer.sep_token_id) == 2


def test_training_messages_are_excluded_from_scoring():
    threads = make_help_threads(2)
    train = collect_examples(threads[:1] * 2)
    assert len(train.pairs) == 4
    assert collect_examples(threads, excluded=train.pairs) == collect_examples(threads[1:])


def test_missing_acts_are_labelled_and_source_acts_are_kept(parser, tmp_path):
    threads = make_help_threads(3, acts=False)
    threads[0][2]["act"] = "answer"
    data = write_dataset(tmp_path / "data", train=threads, test=make_help_threads(1, 3, acts=False))
    first, second = tmp_path / "first", tmp_path / "second"
    metadata = annotate_data(data, first, parser=parser)
    assert metadata["model_labelled"] == {"parser": "acts", "messages": 15}
    assert metadata["acts"] == ["answer", "question"]
    rows = load_dataset(str(first), cache_dir=str(tmp_path / "cache"))["train"]
    assert [m["act"] for m in rows[0]["messages"]] == [None, *["answer"] * 4]
    assert [m["act"] for m in rows[1]["messages"]][:3] == [None, "answer", "question"]
    assert [c is None for c in rows[0]["act_confidence"]] == [True, False, True, False, False]

    assert (
        annotate_data(first, second, parser=parser)["model_labelled"] == metadata["model_labelled"]
    )
    assert load_corpus(second).splits["train"].to_list() == rows.to_list()
    with pytest.raises(MpcError, match="model-labelled ones do not count"):
        train_parser(first, tmp_path / "again")


def test_annotate_adds_columns_and_saves_reusable_annotators(tmp_path):
    threads = [
        *make_help_threads(30, acts=False),
        [make_message("user1", "is Bill of Lading due?")],
    ]
    data, out, terms = (
        write_dataset(tmp_path / "data", train=threads),
        tmp_path / "out",
        tmp_path / "terms",
    )
    terms.write_bytes(b"\xef\xbb\xbfbill of lading\r\n\r\n")
    run_command(annotate_command, data, "--out", out, "--seed-terms", terms, "--topics", 2)
    corpus = load_corpus(out)
    first, last = corpus.splits["train"][0], corpus.splits["train"][-1]
    assert (last["is_question"], last["entities"]) == ([True], [["bill of lading"]])
    assert [len(words) for words in first["topic_words"]] == [10] * 5
    assert corpus.fingerprint == load_corpus(data).fingerprint

    reused = load_or_fit_annotators(corpus, questions=False, topics=False, entities=True)
    assert set(reused.parts) == {"entities"}
    assert reused.extract_entities(["bill of lading"]) == ["bill of lading"]


def test_invalid_arguments_write_no_output(parser, tmp_path):
    data = write_dataset(tmp_path / "data", train=[[make_message("user1", "hi", None, "greeting")]])
    (tmp_path / "bad.zip").write_text("not a zip")
    for options, expected_error in [
        ({"parser": parser}, "predicts only others"),
        ({"parser": data}, "not an act parser"),
        ({"topics": 0}, "from 2 up"),
        ({"questions_from": data}, "at least 50"),
        ({"questions_from": tmp_path / "bad.zip"}, "bad.zip is not a zip file"),
    ]:
        with pytest.raises(MpcError, match=expected_error):
            annotate_data(data, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
    with pytest.raises(MpcError, match="is the input"):
        annotate_data(data, data, overwrite=True)
    with pytest.raises(MpcError, match="is the input"):
        train_parser(data, parser, base=str(parser), overwrite=True)


def test_annotate_keeps_message_and_thread_columns(parser, tmp_path):
    message_fields = {"time": 1.7e9, "role": "staff", "score": 3, "accepted": True}
    messages = [
        make_message("user1", "my disk broke") | message_fields | {"link_origin": None},
        make_message("user2", "restart", 0) | message_fields | {"link_origin": "predicted"},
    ]
    thread_fields = {"title": "Disk", "channel": "help", "url": "https://example.org/t/1"}
    data = tmp_path / "data"
    data.mkdir()
    threads = [{"thread_id": "t", "messages": messages, **thread_fields}]
    write_corpus(data, {"train": threads}, {"pseudonyms": True, "roles": ["staff"]})

    annotate_data(data, tmp_path / "out", parser=parser)
    corpus = load_corpus(tmp_path / "out")
    [thread] = corpus.splits["train"]
    assert {name: thread[name] for name in thread_fields} == thread_fields
    assert thread["messages"] == [messages[0], messages[1] | {"act": "answer"}]
    assert corpus.metadata["roles"] == ["staff"]
