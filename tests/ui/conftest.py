from functools import partial

import pytest

from tests.hub.guard import Guard


@pytest.fixture(scope="module")
def browser():
    from tests.ui.chromium import find_chromium, launch_browser

    if not find_chromium():
        pytest.skip("found no Chromium; install it, or set CHROMIUM to its path")
    with launch_browser() as browser:
        yield browser


@pytest.fixture(scope="module", autouse=True)
def loopback_only():
    guard = Guard()
    guard.active = True
    yield
    guard.active = False
    assert not guard.refused


@pytest.fixture(scope="module")
def models(runs):
    """By family, `(model, tokenizer)`."""
    from hf_mpc.models.loading import load_model

    directories = {"bart": runs("bart"), "gpt2": runs("gpt2"), "causal": runs("causal", lora=True)}
    return {family: load_model(directory) for family, directory in directories.items()}


@pytest.fixture(scope="module")
def reply_with(models):
    """By family, the `reply` method with its tokenizer bound."""
    return {name: partial(model.reply, tokenizer) for name, (model, tokenizer) in models.items()}


@pytest.fixture(scope="module")
def demo_url(models):
    from hf_mpc.server.service import ModelService
    from hf_mpc.ui.demo_page import create_demo_app
    from tests.ui.chromium import serve_app

    services = {name: ModelService(*loaded) for name, loaded in models.items()}
    with serve_app(create_demo_app(services)) as url:
        yield url
