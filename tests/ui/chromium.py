"""The system's Chromium, headless and restricted to the server under test."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from hf_mpc.server.hosting import create_listener, run_in_background
from hf_mpc.ui.app import guard_app

expect.set_options(timeout=30_000)
PHONE = {"viewport": {"width": 390, "height": 740}}


def find_chromium():
    names = (os.environ.get("CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    return next(filter(None, (name and shutil.which(name) for name in names)), None)


@contextmanager
def serve_app(app, port=0):
    with (
        create_listener("127.0.0.1", port) as listener,
        run_in_background(guard_app(app, listener), listener) as url,
    ):
        yield url


@contextmanager
def launch_browser():
    with sync_playwright() as playwright:
        no_lookups = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=find_chromium(), args=[no_lookups, "--disable-gpu"]
        )
        yield browser
        browser.close()


@contextmanager
def open_page(browser, url, **options):
    """Yield a new visitor's page, and fail if it throws or violates its content policy."""
    context = browser.new_context(**options)
    page, errors = context.new_page(), []
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("console", lambda entry: "Security Policy" in entry.text and errors.append(entry.text))
    try:
        page.goto(url)
        yield page
    finally:
        context.close()
    assert not errors, errors


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def select_option(page, label, value):
    page.get_by_label(label, exact=True).select_option(value)


def paste_text(page, text):
    page.get_by_role("tab", name="Paste").click()
    page.locator("#pasted").fill(text)
    click_button(page, "Use this thread")


def get_page_width(page):
    return page.evaluate("document.documentElement.scrollWidth")
