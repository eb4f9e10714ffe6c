import numpy as np
import pytest

from hf_mpc.retrieval.bm25 import K1, B, Field, TermCounts, VisibleField, count_terms
from tests.retrieval.helpers import make_forum


def test_scores_equal_those_of_bm25s_on_the_visible_documents():
    bm25s = pytest.importorskip("bm25s")
    texts = [thread["title"] for thread in make_forum(40)]
    threads, is_visible = np.arange(40) // 2, np.arange(40) % 6 != 1
    vocabulary, matrix = TermCounts.from_rows(map(count_terms, texts)).build_matrix()
    field = VisibleField(Field(matrix, np.arange(40), threads, 20), is_visible)
    matches = field.match_terms(np.searchsorted(vocabulary, count_terms(texts[0])[0]))

    reference = bm25s.BM25(k1=K1, b=B, method="lucene")
    corpus = [" ".join(np.array(texts)[is_visible & (threads == i)]).split() for i in range(20)]
    reference.index(corpus, show_progress=False)
    expected = reference.get_scores(sorted(set(texts[0].split())))
    assert field.compute_idf(matches) @ matches == pytest.approx(expected, rel=1e-4)
