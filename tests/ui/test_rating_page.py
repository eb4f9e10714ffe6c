import json
from contextlib import ExitStack

import httpx2
import pytest
from playwright.sync_api import expect

from hf_mpc.rating.study import Rating, Study
from hf_mpc.rating.summary import summarize_ratings
from hf_mpc.ui.rating_page import create_rating_app
from tests.rating.studies import create_study
from tests.ui.chromium import PHONE, click_button, get_page_width, open_page, serve_app

MARKUP = "<img src=x><b>b</b> {{value}} ${1+1}"
RATING = Rating(better=0, coherence=(2, 0), meaningfulness=(1, 2))


def serve_study(directory, port=0):
    return serve_app(create_rating_app(Study(directory)), port)


def enter_name(page, name):
    page.get_by_label("Your name").fill(name)
    page.keyboard.press("Enter")


def wait_for_item(page, index):
    expect(page.locator("#title")).to_contain_text(f"Item {index + 1} of")


def press_keys(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def prefer_reply(page, drink, index):
    """Rate with the mouse, by the replies' text alone, and return the side that `drink` was on."""
    wait_for_item(page, index)
    good, bad = "AB" if page.locator("#reply-A .text").inner_text().startswith(drink) else "BA"
    for question, score in (
        (f"coherence-{good}", "2 good"),
        (f"coherence-{bad}", "0 bad"),
        (f"meaningfulness-{good}", "1 fair"),
        (f"meaningfulness-{bad}", "0 bad"),
    ):
        page.locator(f"#{question}").get_by_label(score).check()
    page.get_by_label(f"{good} is better").check()
    click_button(page, "Save and go on")
    return good


def test_rating_is_blind_and_survives_a_restart(browser, tmp_path):
    study = create_study(tmp_path, items=4, key="secret-key", text=MARKUP)
    with serve_study(tmp_path) as url, open_page(browser, url) as page:
        responses = []
        page.on("response", lambda response: responses.append(response))
        page.reload()
        expect(page.get_by_role("heading", name="Blind rating")).to_be_visible()
        enter_name(page, "Ana")
        expect(page.locator("#tree .text")).to_have_text(MARKUP)
        expect(page.locator("#reply-A .header")).to_have_text("rajto ana")
        click_button(page, "Save and go on")
        expect(page.get_by_role("alert")).to_contain_text("Still to answer: Coherence of A")
        sides = [prefer_reply(page, "tea", 0), prefer_reply(page, "milk", 1)]
        expect(page.locator("#status")).to_contain_text("ana: 2 saved")
        expect(page.locator("input:checked")).to_have_count(0)
        assert set(study.read_ratings("ana")) == {0, 1}
        click_button(page, "Back")
        expect(page.get_by_label(f"{sides[1]} is better")).to_be_checked()
        sides[1] = prefer_reply(page, "tea", 1)
        wait_for_item(page, 2)

        received = "".join(r.text() for r in responses if "page/study" not in r.url)
        received += httpx2.get(f"{url}/page/study").text
        assert "milk 2" in received
        secrets = ("alder", "birch", "checksum-", "secret-key", "negativereaction")
        assert not [word for word in secrets if word in received]
        assert page.locator("img[src=x], b").count() == 0

    with serve_study(tmp_path) as url, open_page(browser, url, **PHONE) as page:
        enter_name(page, " ana")
        click_button(page, "Yes, that was me")
        sides += [prefer_reply(page, "tea", 2), prefer_reply(page, "tea", 3)]
        expect(page.locator("#title")).to_contain_text("All done")
        expect(page.get_by_label("Equal")).to_be_hidden()
        assert get_page_width(page) <= 390

    assert set(sides) == {"A", "B"}
    assert summarize_ratings(tmp_path)["models"] == {
        "runs/alder": {"better": 4, "coherence": 2, "meaningfulness": 1},
        "runs/birch": {"better": 0, "coherence": 0, "meaningfulness": 0},
    }


def test_item_takes_six_key_presses(browser, tmp_path):
    study = create_study(tmp_path)
    with serve_study(tmp_path) as url, open_page(browser, url) as page:
        enter_name(page, "ana")
        keys_by_item = [
            "2 1 0 2 a Enter",
            "2 1 0 2 1 Enter",
            "ArrowRight ArrowRight Tab ArrowRight Tab Space Tab ArrowLeft Tab Space Enter",
        ]
        for index, keys in enumerate(keys_by_item):
            wait_for_item(page, index)
            press_keys(page, keys)
        wait_for_item(page, 3)
    assert study.read_ratings("ana") == dict.fromkeys(range(3), RATING)


def test_answers_survive_offline_save_reload_and_navigation(browser, tmp_path):
    study = create_study(tmp_path)
    with serve_study(tmp_path) as url, open_page(browser, url) as page:
        checked_inputs = page.locator("input:checked")
        enter_name(page, "ana")
        wait_for_item(page, 0)
        page.context.set_offline(True)
        press_keys(page, "2 1 0 2 a Enter")
        expect(page.get_by_role("alert")).to_contain_text("not saved yet")
        page.context.set_offline(False)
        page.reload()
        expect(page.locator("#status")).to_have_text("ana: 0 saved. This item has unsaved answers.")
        press_keys(page, "Enter")
        wait_for_item(page, 1)

        press_keys(page, "1 1")
        click_button(page, "Back")
        wait_for_item(page, 0)
        press_keys(page, "e")
        click_button(page, "Next")
        wait_for_item(page, 1)
        expect(checked_inputs).to_have_count(2)
    assert study.read_ratings("ana") == {0: RATING.model_copy(update={"better": None})}


def test_second_person_with_the_same_name_is_asked(browser, tmp_path):
    study = create_study(tmp_path)
    with serve_study(tmp_path) as url, open_page(browser, url) as page:
        enter_name(page, "ana")
        wait_for_item(page, 0)
        study.save("ana", 0, RATING)  # another Ana started at the same time
        press_keys(page, "0 0 0 0 b Enter")
        expect(page.get_by_role("alertdialog")).to_contain_text("just rated this item as ana")
        click_button(page, "No, use another name")
        enter_name(page, "ANA")
        expect(page.get_by_role("alertdialog")).to_contain_text("already rated 1 item as ana")
        enter_name(page, "Ana K")
        expect(page.locator("#status")).to_have_text("ana k: 0 saved")
    assert study.read_ratings("ana") == {0: RATING}


def test_phone_shows_both_replies_with_the_preference_and_marks_missing_answers(browser, tmp_path):
    create_study(tmp_path, text="a long message " * 100)
    with serve_study(tmp_path) as url, open_page(browser, url, **PHONE) as page:
        enter_name(page, "ana")
        page.get_by_label("Equal").check()
        page.locator("#better").scroll_into_view_if_needed()
        for drink in ("tea", "milk"):
            expect(page.locator("#better .text", has_text=drink)).to_be_in_viewport(ratio=0.9)
        page.locator("#coherence-A").get_by_label("1 fair").check()
        click_button(page, "Save and go on")
        expect(page.locator("[aria-invalid=true]")).to_have_count(3)
        expect(page.locator("#meaningfulness-A")).to_be_in_viewport()
        assert get_page_width(page) <= 390


def test_open_tab_outlives_the_server_but_not_the_study(browser, tmp_path):
    first, second = create_study(tmp_path / "first"), create_study(tmp_path / "second", key="other")
    with ExitStack() as server:
        url = server.enter_context(serve_study(first.directory))
        with open_page(browser, url) as page:
            enter_name(page, "ana")
            wait_for_item(page, 0)
            for index, study in enumerate((first, second)):
                server.close()
                server.enter_context(serve_study(study.directory, httpx2.URL(url).port))
                prefer_reply(page, "tea", index)
                wait_for_item(page, 1)
            expect(page.get_by_role("alert")).to_contain_text("another study")
    assert (list(first.read_ratings("ana")), second.read_records()) == ([0], [])


@pytest.mark.parametrize(
    "change",
    [{"index": 99}, {"index": -1}, {"rater": " "}, {"rating": {"better": 5}}, {"\ud800": 1}],
    ids=ascii,
)
def test_invalid_rating_gets_status_400(tmp_path, change):
    study = create_study(tmp_path)
    body = {"study": study.id, "rater": "\ud800", "index": 0, "rating": RATING.model_dump()}
    with serve_study(tmp_path) as url:
        response = httpx2.post(
            f"{url}/page/rating",
            content=json.dumps(body | {"replaces": None} | change),
            headers={"Content-Type": "application/json"},
        )
        assert httpx2.get(f"{url}/study.json").status_code == 404
    assert (response.status_code, list(response.json())) == (400, ["error"])
    assert not study.read_records()
