import logging

import pytest


@pytest.fixture
def info_log(caplog):
    """`caplog`, with the package's INFO records."""
    caplog.set_level(logging.INFO, "hf_mpc")
    return caplog
