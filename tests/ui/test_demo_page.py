import json

from playwright.sync_api import expect

from tests.tiny import THREAD
from tests.ui.chromium import (
    PHONE,
    click_button,
    get_page_width,
    open_page,
    paste_text,
    select_option,
)

MARKUP = "<img src=x onerror=alert(1)><b>b</b> **c** {{value}} ${1+1} @children &amp; 🙂"
DECODING = {"method": "sample", "temperature": 0.7, "n": 3}


def read_thread(page):
    return json.loads(page.locator("#json").input_value())


def expect_replies(panel, replies):
    expect(panel.locator(".replies button")).to_have_count(len(replies))
    expect(panel.locator(".replies .text")).to_have_text([reply["text"] for reply in replies])


def test_paste_plan_generate_and_add(browser, demo_url, models, reply_with):
    with open_page(browser, demo_url) as page:
        rows, plan = page.locator("#tree li"), page.locator(".plan")
        expect(rows).to_have_count(5)
        paste_text(page, "\n".join(f"user{i % 3}: line {i}" for i in range(40)))
        expect(rows).to_have_count(40)
        expect(page.locator("#tree [aria-current]")).to_be_in_viewport()
        paste_text(page, json.dumps(THREAD))
        expect(rows.locator(".number")).to_have_text(["0", "1", "3", "2"])
        expect(page.locator("#tree li:has(.question:visible) .number")).to_have_text(["0", "2"])
        colors = rows.locator(".speaker").evaluate_all("e => e.map(n => getComputedStyle(n).color)")
        assert colors[0] == colors[2] and len(set(colors)) == 3

        page.get_by_label("Speaker", exact=True).fill("An")
        expect(plan).to_contain_text("An answers")
        rows.nth(3).locator(".text").click()
        expect(plan).to_contain_text("An answers kim, message 2")
        model, tokenizer = models["bart"]
        expected = model.plan(tokenizer, THREAD, speaker="An", to=2)
        bars = {"Probability": expected["respond_probability"], **expected["acts"]}
        expect(plan.locator(".bar")).to_have_text([f"{a}{p:.0%}" for a, p in bars.items()])
        select_option(page, "Act", "thanks")
        for seed, button in enumerate(["Write replies", "Other replies"]):
            click_button(page, button)
            options = {"speaker": "An", "to": 2, "act": "thanks", "seed": seed}
            expect_replies(page, replies := reply_with["bart"](THREAD, **options, **DECODING))

        click_button(page, "Add reply 2")
        expect(rows).to_have_count(5)
        expect(page.locator(".replies .text")).to_have_count(0)
        replies[1].pop("truncated", None)
        assert read_thread(page) == [*THREAD, replies[1]]
        click_button(page, "Undo")
        expect(rows).to_have_count(4)
        click_button(page, "Clear")
        click_button(page, "Write replies")
        expect(page.get_by_role("alert")).to_contain_text("The thread is empty")


def test_edits_survive_a_reload_and_tabs_stay_separate(browser, demo_url):
    with open_page(browser, demo_url) as page:
        click_button(page, "Clear")
        page.get_by_label("From", exact=True).fill("ana")
        page.get_by_placeholder("Type a message").focus()
        page.keyboard.type("one\ntwo\nthree\nfour\nunfinished")
        expect(page.get_by_placeholder("Type a message")).to_have_value("unfinished")
        click_button(page, "Remove message 1")
        click_button(page, "Edit message 2")
        form = page.locator("#tree form")
        form.get_by_label("From", exact=True).fill("An")
        form.get_by_label("Message").fill("edited")
        form.get_by_label("With act").select_option("thanks")
        click_button(page, "Save")
        expected = [
            {"speaker": "ana", "text": "one", "reply_to": None, "act": None},
            {"speaker": "ana", "text": "three", "reply_to": 0, "act": None},
            {"speaker": "An", "text": "edited", "reply_to": 1, "act": "thanks"},
        ]
        assert read_thread(page) == expected

        other_tab = page.context.new_page()
        other_tab.goto(demo_url)
        expect(other_tab.locator("#tree li")).to_have_count(3)
        click_button(other_tab, "Clear")
        page.reload()
        expect(page.locator("#tree li")).to_have_count(3)
        assert read_thread(page) == expected


def test_two_models_side_by_side_keep_the_forced_act(browser, demo_url, reply_with):
    with open_page(browser, demo_url) as page:
        paste_text(page, json.dumps(THREAD))
        expect(page.locator("#tree li")).to_have_count(4)
        select_option(page, "Act", "question")
        select_option(page, "Model", "causal")
        select_option(page, "Compare with", "gpt2")
        click_button(page, "Write replies")
        panels = page.locator(".panel")
        expect(panels.locator("h3")).to_have_text(["causal", "gpt2"])
        for index, name in enumerate(["causal", "gpt2"]):
            replies = reply_with[name](THREAD, act="question", **DECODING)
            expect_replies(panels.nth(index), replies)
        left, right = (panel.bounding_box() for panel in panels.all())
        assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]


def test_markup_stays_text_and_fits_a_phone(browser, demo_url):
    with open_page(browser, demo_url, **PHONE, color_scheme="dark") as page:
        long = {"speaker": "raj", "text": "x" * 500}
        first = {"speaker": MARKUP, "text": MARKUP, "act": MARKUP, "role": MARKUP}
        paste_text(page, json.dumps([first, *[long] * 12]))
        for selector in (".speaker", ".text", ".act", ".role"):
            expect(page.locator("#tree li").first.locator(selector)).to_have_text(MARKUP)
        expect(page.locator(".plan")).to_contain_text(f"reads {MARKUP} as no act")
        page.get_by_label("Speaker", exact=True).fill(MARKUP)
        click_button(page, "Write replies")
        expect(page.locator(".replies .speaker")).to_have_text([MARKUP] * 3)
        paste_text(page, json.dumps([long, {**long, "reply_to": MARKUP}]))
        expect(page.get_by_role("alert")).to_contain_text(MARKUP)
        expect(page.locator("#tree li")).to_have_count(13)
        assert page.locator("img[src=x], b").count() == 0
        assert get_page_width(page) <= 390
        page.get_by_role("tab", name="Write").click()
        assert (
            min(menu.bounding_box()["width"] for menu in page.locator("select:visible").all()) > 170
        )
