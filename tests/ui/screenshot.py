"""Retake the README's picture: python -m tests.ui.screenshot MODEL [THREAD]"""

import io
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import expect

from hf_mpc.server.service import load_services
from hf_mpc.ui.demo_page import create_demo_app
from tests.ui.chromium import click_button, launch_browser, open_page, paste_text, serve_app


def save_screenshot(model, thread_file=None):
    with (
        serve_app(create_demo_app(load_services([model]))) as url,
        launch_browser() as browser,
        open_page(browser, url, viewport={"width": 1180, "height": 640}) as page,
    ):
        if thread_file:
            paste_text(page, Path(thread_file).read_text(encoding="utf-8"))
            expect(page.get_by_role("button", name="Undo")).to_be_enabled()
            page.reload()
        click_button(page, "Write replies")
        expect(page.locator(".replies button")).to_have_count(3, timeout=300_000)
        page.mouse.move(0, 0)
        image = Image.open(io.BytesIO(page.screenshot(full_page=True, animations="disabled")))
    image = image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2)
    image.save(Path(__file__).parents[2] / "docs/images/demo.png", optimize=True)


if __name__ == "__main__":
    save_screenshot(*sys.argv[1:])
