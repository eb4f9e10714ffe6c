"""Tiny substitutes for the public corpora."""

import pytest

from tests.recipes import corpora


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    return corpora.write_corpora(tmp_path_factory.mktemp("corpora"))
