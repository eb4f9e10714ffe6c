import pytest

from tests import tiny


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return tiny.save_encoder(tmp_path_factory.mktemp("encoder"))
