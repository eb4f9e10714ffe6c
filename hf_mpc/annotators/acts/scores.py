"""The act parser's baselines and metrics."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import accuracy_score, f1_score
from sklearn.pipeline import make_union
from sklearn.svm import LinearSVC

from hf_mpc.annotators.acts.inputs import ActExamples

_BOOTSTRAP_SAMPLE_COUNT = 200


def predict_baseline_acts(
    train: ActExamples, validation: ActExamples, test: ActExamples
) -> dict[str, list[str]]:
    """Return the acts that a TF-IDF SVM ("tfidf") and the majority class ("commonest") give `test`.

    The SVM is fitted on the text pairs of `train`, with the regularization best on `validation`.
    """
    vectorizer = make_union(
        *(
            TfidfVectorizer(
                preprocessor=lambda pair, segment=segment: pair[segment].lower(),
                token_pattern=r"\w+|[^\w\s]",
                ngram_range=(1, 2),
                sublinear_tf=True,
            )
            for segment in (0, 1)
        )
    )
    features = vectorizer.fit_transform(train.pairs)
    svms = [LinearSVC(C=c, random_state=0).fit(features, train.acts) for c in (0.3, 0.1, 1.0)]
    if validation.pairs:
        validation_features = vectorizer.transform(validation.pairs)
        svms.sort(key=lambda svm: -svm.score(validation_features, validation.acts))
    return {
        "tfidf": svms[0].predict(vectorizer.transform(test.pairs)).tolist(),
        "commonest": [Counter(train.acts).most_common(1)[0][0]] * len(test.pairs),
    }


def score_predictions(predictions: Sequence[str], test: ActExamples) -> dict[str, Any]:
    """Return the accuracy and macro F1 of `predictions` on `test`, with 95% bootstrap intervals."""
    acts, act_ids = np.unique([*test.acts, *predictions], return_inverse=True)
    expected, actual = np.split(act_ids, 2)
    shape = (_BOOTSTRAP_SAMPLE_COUNT, len(expected))
    samples = np.random.default_rng(0).integers(len(expected), size=shape)
    test_act_ids = np.flatnonzero(np.isin(acts, test.acts))
    metrics = {
        "accuracy": accuracy_score,
        "macro_f1": partial(f1_score, labels=test_act_ids, average="macro", zero_division=0),
    }
    scores = {}
    for name, metric in metrics.items():
        sample_scores = np.array([metric(expected[i], actual[i]) for i in samples])
        low, high = (np.quantile(sample_scores, level) for level in (0.025, 0.975))
        values = {"value": metric(expected, actual), "low": low, "high": high}
        scores[name] = {key: round(float(value), 4) for key, value in values.items()}
    return scores
