"""The page and the API while a model is generating, with a fake model that the test controls."""

import threading

import httpx2
import pytest
from playwright.sync_api import expect

from hf_mpc.prompts.spec import PromptSpec
from hf_mpc.server.service import ModelService
from hf_mpc.ui.demo_page import create_demo_app
from tests.tiny import THREAD
from tests.ui.chromium import click_button, open_page, select_option, serve_app

TIMEOUT = 30
SOURCES = [
    {"thread_id": "7", "title": "<b>Wifi</b> drops", "url": "https://forum.example/t/7"},
    {"thread_id": "8", "title": None, "url": "javascript:void(0)"},
]


class FakeModel:
    """Generates until it is released or cancelled."""

    spec = PromptSpec(style="text", roles=["helper"])

    def __init__(self, name):
        self.name = name
        self.started, self.released, self.stopped = (threading.Event() for _ in range(3))

    def plan(self, tokenizer, messages, speaker=None, to=None, role=None, index=None):
        turn = {"speaker": speaker or "raj", "reply_to": to or 0, "role": role}
        annotations = {"acts": {}, "questions": [], "topics": [], "entities": []}
        return turn | annotations | {"respond_probability": 0.82}

    def reply(self, tokenizer, messages, on_step, role=None, **options):
        message = {"speaker": "raj", "text": f"{self.name} says", "reply_to": 0, "act": None}
        self.started.set()
        try:
            while not self.released.wait(0.01):
                on_step(lambda: {0: message})
        finally:
            self.stopped.set()
        text = f"{self.name} says hello"
        return [message | {"text": text, "role": role, "truncated": True, "sources": SOURCES}]


@pytest.fixture
def fakes():
    fakes = {name: FakeModel(name) for name in ("first", "second")}
    yield fakes
    for fake in fakes.values():
        fake.released.set()


@pytest.fixture
def url(fakes):
    services = {name: ModelService(fake, None) for name, fake in fakes.items()}
    with serve_app(create_demo_app(services)) as url:
        yield url


def start_generation(page):
    click_button(page, "Write replies")
    expect(page.locator(".replies .text")).to_have_text(["first says"])


def test_reply_streams_and_shows_role_sources_truncation_and_probability(browser, url, fakes):
    with open_page(browser, url) as page:
        select_option(page, "Role", "helper")
        expect(page.locator(".plan")).to_contain_text("raj (helper) answers")
        expect(page.locator(".plan")).to_contain_text("82%")
        start_generation(page)
        fakes["first"].released.set()
        reply = page.locator(".replies")
        expect(reply.locator(".text")).to_have_text("first says hello")
        expect(reply.locator(".tag")).to_have_text(["helper", "cut off"])
        expect(reply.locator(".sources li")).to_have_text(["<b>Wifi</b> drops", "Thread 8"])
        expect(reply.locator("a")).to_have_attribute("href", SOURCES[0]["url"])
        expect(page.get_by_role("button", name="Stop")).to_be_disabled()
        click_button(page, "Add reply 1")
        assert "sources" not in page.locator("#json").input_value()


def test_changes_during_generation_cancel_it(browser, url, fakes):
    def wait_for_cancellation():
        assert fakes["first"].stopped.wait(TIMEOUT)
        fakes["first"].stopped.clear()

    with open_page(browser, url) as page:
        texts = page.locator(".replies .text")
        start_generation(page)
        click_button(page, "Stop")
        wait_for_cancellation()
        expect(page.locator(".replies .tag")).to_have_text("stopped")

        start_generation(page)
        page.locator('#tree [data-index="3"] .text').click()
        wait_for_cancellation()
        expect(page.locator(".plan")).to_contain_text("message 3")
        expect(page.get_by_label("Addressee")).to_have_value("3")
        expect(page.locator("#tree [aria-current] .number")).to_have_text("3")
        expect(texts).to_have_count(0)

        start_generation(page)
        select_option(page, "Model", "second")
        wait_for_cancellation()
        expect(page.locator(".panel h3")).to_have_text("second")
        expect(texts).to_have_count(0)


def test_disconnected_api_client_frees_the_model(url, fakes):
    with pytest.raises(httpx2.ReadTimeout):
        httpx2.post(f"{url}/api/reply", json={"messages": THREAD}, timeout=1)
    response = httpx2.post(f"{url}/api/plan", json={"messages": THREAD}, timeout=TIMEOUT)
    assert response.status_code == 200
    assert fakes["first"].stopped.is_set() == fakes["first"].started.is_set()
