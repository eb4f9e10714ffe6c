"""Fit the question SVM on messages whose acts identify the questions."""

import re
from array import array
from collections import Counter
from itertools import chain
from typing import Any, NamedTuple

from hf_mpc.annotators.questions.classifier import (
    QuestionSvm,
    compute_ngram_value,
    extract_character_ngrams,
    extract_question_features,
    is_question_by_rules,
)
from hf_mpc.annotators.sampling import Thread
from hf_mpc.annotators.vocabulary import count_frequent_items, mask_threads
from hf_mpc.utils.words import split_words

MIN_CLASS_SIZE = 50
_MAX_MESSAGES = 20_000  # more adds little to a linear model, and each has about 300 features
_FOLD_COUNT = 3
_QUESTION_ACT_PATTERN = re.compile(r"question(?!.?answer)|query|^q-elab$", re.IGNORECASE)


class _Example(NamedTuple):
    text: str
    masked_text: str
    is_question: bool


def is_question_act(act: str) -> bool:
    """Return whether `act` is a question: true of `whQuestion`, false of `QAP`."""
    return bool(_QUESTION_ACT_PATTERN.search(act))


def fit_questions(threads: list[Thread]) -> dict[str, Any] | None:
    """Return the SVM for `threads`, or None if a class has under `MIN_CLASS_SIZE` messages."""
    return _fit_svm(_collect_examples(threads))


def is_svm_better_than_rules(threads: list[Thread]) -> bool:
    """Return whether the SVM is more accurate than the rules in cross-validation by thread."""
    examples = _collect_examples(threads)
    margin = 0
    for fold in range(_FOLD_COUNT):
        saved = _fit_svm([thread for i, thread in enumerate(examples) if i % _FOLD_COUNT != fold])
        if saved is None:
            return False
        svm = QuestionSvm(saved)
        for text, _, is_question in chain.from_iterable(examples[fold::_FOLD_COUNT]):
            margin += svm.is_question(text) == is_question
            margin -= is_question_by_rules(text) == is_question
    return margin > 0


def _collect_examples(threads: list[Thread]) -> list[list[_Example]]:
    labelled_threads, remaining_count = [], _MAX_MESSAGES
    for thread in threads:
        labelled_threads.append([message for message in thread if message["act"]][:remaining_count])
        remaining_count -= len(labelled_threads[-1])
    return [
        [
            _Example(m["text"], masked_text, is_question_act(m["act"] or ""))
            for m, masked_text in thread
        ]
        for thread in mask_threads(labelled_threads)
    ]


def _compute_features(text: str) -> dict[str, float]:
    ngrams = Counter(chain.from_iterable(map(extract_character_ngrams, set(split_words(text)))))
    value = compute_ngram_value(ngrams.total())
    ngram_features = {ngram: count * value for ngram, count in ngrams.items()}
    return dict.fromkeys(extract_question_features(text), 1.0) | ngram_features


def _fit_svm(threads: list[list[_Example]]) -> dict[str, Any] | None:
    examples = list(chain.from_iterable(threads))
    labels = [int(example.is_question) for example in examples]
    positive_count, negative_count = sum(labels), len(labels) - sum(labels)
    if min(positive_count, negative_count) < MIN_CLASS_SIZE:
        return None
    # The saved feature names come from the masked texts; their values come from the original ones.
    vocabulary = sorted(count_frequent_items(threads, lambda e: _compute_features(e.masked_text)))
    if not vocabulary:
        return None
    # Importing scikit-learn takes longer than all the fitting on a small dataset.
    from scipy.sparse import csr_array
    from sklearn.svm import LinearSVC

    columns = {feature: column for column, feature in enumerate(vocabulary)}
    values, column_indices, row_offsets = array("d"), array("i"), array("i", [0])
    for example in examples:
        features = _compute_features(example.text)
        names = sorted(features.keys() & columns.keys())
        column_indices.extend(map(columns.__getitem__, names))
        values.extend(map(features.__getitem__, names))
        row_offsets.append(len(values))
    matrix = csr_array((values, column_indices, row_offsets), shape=(len(labels), len(vocabulary)))
    # Both settings come from cross-validation over the first twelve NPS Chat rooms.
    class_weights = {0: 1, 1: (negative_count / positive_count) ** 0.5}
    svm = LinearSVC(C=0.015, class_weight=class_weights, random_state=0).fit(matrix, labels)
    weights = zip(vocabulary, svm.coef_[0].round(3).tolist(), strict=True)
    return {
        "weights": {feature: weight for feature, weight in weights if weight},
        "bias": round(float(svm.intercept_[0]), 3),
    }
