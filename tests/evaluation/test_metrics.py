"""Each metric against values computed manually, or against its library."""

import itertools
import math
import random

import pyarrow as pa
import pytest
import sacrebleu
import torch
import transformers as tf
from rouge_score.tokenize import tokenize
from sklearn.metrics import f1_score

from hf_mpc.evaluation.baselines.byte_ngram import compute_ngram_bits
from hf_mpc.evaluation.intervals import summarise
from hf_mpc.evaluation.measured import Measured
from hf_mpc.evaluation.metrics.bertscore import BertScorer
from hf_mpc.evaluation.metrics.diversity import compute_diversity
from hf_mpc.evaluation.metrics.memorization import find_memorized_replies
from hf_mpc.evaluation.metrics.overlap import compute_overlap, compute_paper_overlap
from hf_mpc.evaluation.metrics.words import split_words


def compute_values(values, true_acts=None, acts=None):
    ids = [str(i) for i in range(len(acts or next(iter(values.values()))))]
    run = Measured("m", ids, ids, true_acts or [None] * len(ids), values, acts=acts)
    return {metric: score["value"] for metric, score in summarise(run).items()}


def test_rouge_and_bleu_match_manual_values():
    actual = compute_values(compute_overlap(["The cat sat down"], ["the cat lay on the mat"]))
    assert actual["rouge1"] == actual["rougeL"] == pytest.approx(40)  # 2 of 4, 2 of 6
    assert actual["rouge2"] == pytest.approx(25)  # 1 of 3, 1 of 5
    brevity = math.exp(1 - 6 / 4)
    assert actual["bleu1"] == pytest.approx(100 * brevity * 2 / 4)
    assert actual["bleu2"] == pytest.approx(100 * brevity * math.sqrt(2 / 4 * 1 / 3))


@pytest.mark.parametrize("seed", range(8))
def test_bleu_and_words_equal_the_libraries(seed):
    rng, parts = random.Random(seed), ["A", "b", "it's", "x_1", "2.5", "-", "c,", "/etc/f", "?"]
    replies, references = (
        [" ".join(rng.choices(parts, k=rng.randint(0, 2 + seed))) for _ in range(6)] for _ in "ab"
    )
    actual = compute_values(compute_overlap(replies, references))
    for order in (1, 2, 4):
        bleu = sacrebleu.BLEU(lowercase=True, max_ngram_order=order)
        assert actual[f"bleu{order}"] == pytest.approx(
            bleu.corpus_score(replies, [references]).score
        )
    assert all(list(split_words(text)) == tokenize(text, None) for text in replies)


@pytest.mark.parametrize(
    ("reply", "reference"),
    [
        ("cafe\u0301 noir", "café\xa0crème"),
        ("привет мир", "Привет всем"),
        ("你好", "你们"),
        ("नमस्ते दुनिया", "नमस्ते दोस्त"),
    ],
)
def test_other_scripts_are_scored(reply, reference):
    actual = compute_values(compute_overlap([reply], [reference]))
    assert (actual["rougeL"], actual["bleu1"]) == pytest.approx((50, 50))


def test_the_papers_variants_match_manual_values():
    replies, references = ["the cat sat down", "...", "", "no"], ["the cat lay on the mat"] * 4
    actual = compute_paper_overlap(replies, references)
    # `rouge` counts each different word once: 2 of 4, 2 of 5.
    assert actual["paper_rouge1"] == [pytest.approx(400 / 9), None, None, 0]
    brevity = math.exp(1 - 6 / 4)
    assert actual["paper_bleu1"][0] == pytest.approx(100 * brevity * 2 / 4)
    assert actual["paper_bleu2"][0] == pytest.approx(100 * brevity * 2 / 4 * 1 / 3)
    assert compute_values(actual)["paper_rouge1"] == pytest.approx(200 / 9)


def test_long_and_odd_replies_do_not_break_the_papers_rouge():
    replies = ["a.b." * 900, ". . .", " ".join(f"w{i}" for i in range(2000))]
    actual = compute_paper_overlap(replies, ["z " * 2000, "z", "z"])
    assert not any(actual["paper_rougeL"])


def test_diversity_matches_manual_values():
    replies = ["a b a", "a b c d a b c d", "try the live cd", ""]
    actual = compute_values(
        compute_diversity(replies, ["x", "y", "Did you try the live CD?", "z"], list("1234"))
    )
    assert actual["distinct1"] == pytest.approx(8 / 15)
    assert actual["distinct2"] == pytest.approx(8 / 12)
    assert actual["distinct_mean"] == pytest.approx((8 / 15 + 8 / 12) / 2)
    assert (actual["length"], actual["repeat_rate"], actual["echo_rate"]) == (15 / 4, 0.25, 0.25)


def test_perplexity_pools_tokens():
    actual = compute_values({"perplexity": [[math.log(2), 1], [3 * math.log(32), 3]]})
    assert actual["perplexity"] == pytest.approx(16)


def test_acts_count_labelled_replies_only():
    true, predicted = [*"aaabbc", None], [*"aabbd", None, "a"]
    actual = compute_values({}, true, predicted)
    assert actual["act_accuracy"] == 0.5
    expected = f1_score(true[:6], list("aabbde"), labels=list("abc"), average="macro")
    assert actual["act_f1"] == pytest.approx(expected) == pytest.approx((0.8 + 0.5 + 0) / 3)


def test_bertscore_equals_the_library(tmp_path):
    from bert_score import BERTScorer

    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdef"]
    tokenizer = tf.BertTokenizer(
        vocab={w: i for i, w in enumerate(vocabulary)}, model_max_length=32
    )
    shape = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    for part in tokenizer, tf.BertModel(tf.BertConfig(vocab_size=11, **shape)):
        part.save_pretrained(tmp_path)
    replies, references = ["a b c", "d", "a " * 99, "e f"], ["a c", "d e f a", "b", "e f"]
    expected = BERTScorer(str(tmp_path), num_layers=2).score(replies, references)[2].tolist()
    scorer = BertScorer(str(tmp_path))
    for _ in range(2):  # the second time, from cached embeddings
        actual = scorer.score_replies([*replies, ""], [*references, "a"])
        assert actual == pytest.approx([*expected, 0], abs=1e-5)
    assert scorer.description.endswith("layer 2, not rescaled")


@pytest.mark.parametrize("offset", [0, 1, 24, 25, 26, 49, 70])
def test_memorization_needs_fifty_characters_of_one_message(offset):
    rng = random.Random(0)
    first, second = ("".join(rng.choices("abcdefgh", k=120)) for _ in range(2))
    replies = [
        f"X{first[offset : offset + 50]}X",
        f"X{first[offset : offset + 49]}X",
        first[-30:] + second[:30],
        f"{second[:60]}  {second[60:]}"[35:90],
    ]
    training_texts = pa.chunked_array([[first], [f"{second[:60]}\n{second[60:]}"]])
    assert find_memorized_replies(replies, training_texts) == [1, 0, 0, 1]


def test_byte_ngram_model_is_a_distribution_that_learns():
    training_texts = ["abab", "ab", "b"] * 20
    texts = ["".join(t) for length in range(9) for t in itertools.product("ab", repeat=length)]
    bits = dict(zip(texts, compute_ngram_bits(training_texts, texts), strict=True))
    assert 0.95 < sum(2**-text_bits for text_bits, _ in bits.values()) <= 1
    assert bits["abab"] == [pytest.approx(math.log2(3), abs=0.05), 4]
    assert compute_ngram_bits(training_texts, ["é"])[0][1] == 2
