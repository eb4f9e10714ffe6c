"""Fit LDA with one document per thread, and reduce the model to a lookup table."""

import warnings
from typing import Any, Literal

import numpy as np
import snowballstemmer

from hf_mpc.annotators.topics.model import TopicTable
from hf_mpc.annotators.vocabulary import Document, count_frequent_items
from hf_mpc.utils.stopwords import is_content_word

DEFAULT_TOPIC_COUNT = 80
_WORDS_PER_TOPIC = 10
_AUTO_TOPIC_COUNTS = (5, 10, 20, 40, 80, 120)
_MAX_TOPIC_COUNT = 1000
_MIN_THREADS_PER_TOPIC = 5
_MIN_STEMS_PER_TOPIC = 5
_MAX_VOCABULARY_SIZE = 12_000
_GIBBS_ITERATIONS = 200
_TOPICS_PER_STEM = 5
_MIN_TOPIC_PERCENTAGE = 3


def fit_topics(
    documents: list[Document], count: int | Literal["auto"] = DEFAULT_TOPIC_COUNT, seed: int = 0
) -> TopicTable | None:
    """Return `count` topics of `documents`, or with "auto" the most coherent number of them.

    Small data gets fewer topics, and None if it supports fewer than two.
    """
    thread_counts = count_frequent_items(documents, iter)
    words = [word for word in thread_counts if is_content_word(word) and not word.isdigit()]
    words = sorted(words, key=lambda word: (-thread_counts[word], word))[:_MAX_VOCABULARY_SIZE]
    stems = dict(zip(words, snowballstemmer.stemmer("english").stemWords(words), strict=True))
    forms_by_stem: dict[str, list[str]] = {}  # the most frequent form first
    for word, stem in stems.items():
        forms_by_stem.setdefault(stem, []).append(word)
    stemmed = [[stems[w] for text in texts for w in text if w in stems] for texts in documents]
    stemmed = list(filter(None, stemmed))
    max_count = min(
        len(stemmed) // _MIN_THREADS_PER_TOPIC,
        len(forms_by_stem) // _MIN_STEMS_PER_TOPIC,
        _MAX_TOPIC_COUNT,
    )
    if max_count < 2:
        return None
    counts = sorted(
        {min(max_count, n) for n in (_AUTO_TOPIC_COUNTS if count == "auto" else [count])}
    )
    models = [_train_lda(stemmed, topic_count, seed) for topic_count in counts]
    model = max(models, key=_compute_coherence) if len(models) > 1 else models[0]
    return _build_table(model, [forms_by_stem[stem] for stem in model.used_vocabs])


def _train_lda(documents: list[list[str]], topic_count: int, seed: int) -> Any:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        import tomotopy  # its extension types raise this warning when they are defined

    model = tomotopy.LDAModel(k=topic_count, alpha=0.1, eta=0.01, seed=seed)
    # An optimized prior produces one general topic, which then dominates most contexts.
    model.optim_interval = 0
    for stems in documents:
        model.add_doc(stems)
    model.train(_GIBBS_ITERATIONS, workers=1)  # several workers are not deterministic
    return model


def _build_table(model: Any, stem_forms: list[list[str]]) -> TopicTable:
    counts = np.array([model.get_topic_word_dist(k, normalize=False) for k in range(model.k)])
    percentages = (100 * counts / counts.sum(0)).round().astype(int).T  # (stems, topics)
    stems = []
    for forms, row in zip(stem_forms, percentages, strict=True):
        topics = _find_top_indices(row, _TOPICS_PER_STEM)
        stems.append((forms, [(k, int(row[k])) for k in topics if row[k] >= _MIN_TOPIC_PERCENTAGE]))
    words = [[stem_forms[i][0] for i in _find_top_indices(row, _WORDS_PER_TOPIC)] for row in counts]
    return TopicTable(words=words, stems=stems)


def _compute_coherence(model: Any) -> float:
    """Return the mean NPMI of each topic's top words, from their co-occurrence in documents."""
    postings: dict[int, set[int]] = {}
    for index, document in enumerate(model.docs):
        for stem in document.words.tolist():
            postings.setdefault(stem, set()).add(index)
    scores = []
    for topic in range(model.k):
        stems = _find_top_indices(model.get_topic_word_dist(topic), _WORDS_PER_TOPIC)
        counts = np.array([[len(postings[a] & postings[b]) for b in stems] for a in stems])
        joint = (counts + 0.01) / (len(model.docs) + 1)
        npmi = np.log(joint / np.outer(joint.diagonal(), joint.diagonal())) / -np.log(joint)
        scores.append(npmi[np.triu_indices(len(stems), 1)].mean())
    return float(np.mean(scores))


def _find_top_indices(values: np.ndarray, count: int) -> list[int]:
    return np.argsort(-values, kind="stable")[:count].tolist()
