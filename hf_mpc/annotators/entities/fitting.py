"""Learn a corpus's domain terms and phrases by weak supervision.

Seed terms and words that mostly follow a determiner are positive examples; words that mostly follow
"I", "can" or "very" are negative ones. A classifier on the words' neighbors then labels every word.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from hf_mpc.annotators.entities.extractor import Lexicon
from hf_mpc.annotators.vocabulary import Document, count_frequent_items
from hf_mpc.utils.resources import read_resource
from hf_mpc.utils.stopwords import DETERMINERS, is_content_word
from hf_mpc.utils.words import NAME_TOKEN, parse_word_lists, split_words

_CONTEXT_WORDS = parse_word_lists(read_resource("annotators/lists/entity_contexts.txt"))
_BEFORE_NOUN = DETERMINERS | _CONTEXT_WORDS["before_noun"]
_MIN_CLASS_SIZE = 20
_MAX_TERM_COUNT = 10_000
_MIN_TERM_PROBABILITY = 0.6
_MIN_HEAD_FRACTION = 0.03
_MIN_COLLOCATION_FRACTION = 0.04

type _NeighborCounts = dict[str, Counter[str]]


def fit_entities(documents: list[Document], seeds: Sequence[str] = ()) -> Lexicon | None:
    """Return the frequent terms and phrases of `documents` and all `seeds`, or None for none."""
    seed_phrases = list(filter(None, map(split_words, seeds)))
    thread_counts = count_frequent_items(documents, iter)
    words = [w for w in thread_counts if is_content_word(w) and any(map(str.isalpha, w))]
    words = sorted(words, key=lambda word: (-thread_counts[word], word))[:_MAX_TERM_COUNT]
    before, after = _count_neighbors(documents, words)
    terms = _classify_terms(before, after, {phrase[-1] for phrase in seed_phrases})
    terms.update(phrase[0] for phrase in seed_phrases if len(phrase) == 1)
    heads = terms | {
        word
        for word in words
        if _compute_fraction(before[word], _BEFORE_NOUN) >= _MIN_HEAD_FRACTION
    }
    phrases = _find_collocations(documents, terms, heads, thread_counts)
    phrases.update(phrase for phrase in seed_phrases if len(phrase) > 1)
    if not terms and not phrases:
        return None
    return Lexicon(terms=sorted(terms), phrases=sorted(map(" ".join, phrases)))


def _count_neighbors(
    documents: list[Document], words: list[str]
) -> tuple[_NeighborCounts, _NeighborCounts]:
    """Return the counts of the words directly before and directly after each of `words`."""
    before: _NeighborCounts = {word: Counter() for word in words}
    after: _NeighborCounts = {word: Counter() for word in words}
    for document in documents:
        for text in document:
            for left, word, right in zip((NAME_TOKEN, *text), text, (*text[1:], "."), strict=False):
                if word in before:
                    before[word][left] += 1
                    after[word][right] += 1
    return before, after


def _assign_weak_labels(
    before: _NeighborCounts, after: _NeighborCounts, seeds: set[str]
) -> dict[str, bool]:
    """Return whether each word is a term, for the words whose neighbors or form make it clear."""
    labels = {}
    for word, left_counts in before.items():
        positive = _compute_fraction(left_counts, _BEFORE_NOUN)
        negative = _compute_fraction(left_counts, _CONTEXT_WORDS["before_non_noun"])
        negative += _compute_fraction(after[word], _CONTEXT_WORDS["after_verb"])
        if word in seeds:
            labels[word] = True
        elif (
            word.endswith(("ly", "ed", "ing")) and _compute_fraction(left_counts, DETERMINERS) < 0.3
        ):
            labels[word] = False
        elif max(positive, negative) >= max(0.25, 2 * min(positive, negative)):
            labels[word] = positive > negative
    return labels


def _classify_terms(before: _NeighborCounts, after: _NeighborCounts, seeds: set[str]) -> set[str]:
    labels = _assign_weak_labels(before, after, seeds)
    positives = {word for word, is_term in labels.items() if is_term}
    if min(len(positives), len(labels) - len(positives)) < _MIN_CLASS_SIZE:
        return positives
    # Importing scikit-learn takes longer than all the fitting on a small dataset.
    from sklearn.feature_extraction import DictVectorizer
    from sklearn.linear_model import LogisticRegression

    words = list(before)
    features = (_compute_word_features(word, before[word], after[word]) for word in words)
    matrix = DictVectorizer().fit_transform(features)
    labelled_rows = [row for row, word in enumerate(words) if word in labels]
    # scikit-learn 1.10 replaced `C` by its inverse `alpha`; GPU hosts often have an older release.
    has_alpha = "alpha" in LogisticRegression().get_params()
    classifier = LogisticRegression(max_iter=500, **{"alpha": 1 / 3} if has_alpha else {"C": 3})
    classifier.fit(matrix[labelled_rows], [labels[words[row]] for row in labelled_rows])
    probabilities = classifier.predict_proba(matrix)[:, 1]
    return {word for word, p in zip(words, probabilities, strict=True) if p > _MIN_TERM_PROBABILITY}


def _compute_fraction(neighbor_counts: Counter[str], words: frozenset[str]) -> float:
    """Return the fraction of the counted neighbors that are in `words`."""
    return sum(neighbor_counts[w] for w in words & neighbor_counts.keys()) / neighbor_counts.total()


def _compute_word_features(
    word: str, before: Counter[str], after: Counter[str]
) -> dict[str, float]:
    features = {f"ends {word[-2:]}": 0.3, f"ends {word[-3:]}": 0.3}
    for side, counts in (("before", before), ("after", after)):
        total = counts.total()
        features |= {f"{side} {other}": (count / total) ** 0.5 for other, count in counts.items()}
    return features


def _find_collocations(
    documents: list[Document], terms: set[str], heads: set[str], thread_counts: dict[str, int]
) -> set[tuple[str, ...]]:
    """Return the bigrams of which only one word is a term, such as `hard drive` or `windows 7`.

    `heads` are the words that are at least sometimes nouns.
    """

    def extract_bigrams(text: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        for left, first, second in zip((NAME_TOKEN, *text), text, text[1:], strict=False):
            is_numbered = first in terms and second.isdigit()
            is_modified = left in _BEFORE_NOUN and second in heads and not first.isdigit()
            if is_content_word(first) and (is_numbered or is_modified):
                yield first, second

    return {
        (first, second)
        for (first, second), count in count_frequent_items(documents, extract_bigrams).items()
        if (first in terms) != (second in terms)
        and count >= _MIN_COLLOCATION_FRACTION * min(thread_counts[first], thread_counts[second])
        and not (first in terms and second.endswith(("ed", "ly")))
    }
