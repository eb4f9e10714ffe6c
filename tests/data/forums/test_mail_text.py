import pytest

from hf_mpc.data.readers.mail_text import extract_reply, unwrap_flowed

ATTRIBUTION = "On Tue, Jan 2, 2024 at 10:01 AM Oda Brandt <oda@example.org> wrote:"


@pytest.mark.parametrize(
    "body",
    [
        f"Use X.\n\n{ATTRIBUTION}\n\n> How?\n>> Earlier",
        f"{ATTRIBUTION}\n> How?\n\nUse X.\n-- \nTimo Falk\nACME",
        f"Use X.\n\n{ATTRIBUTION}\nHow?\nNo prefixes here.",
        "Use X.\n\nOn Tue, Jan 2, 2024 at 10:01 AM Oda Brandt <\noda@example.org> wrote:\n> How?",
        "Use X.\n\nOn Tue, Jan 2, 2024 at 10:01 AM Oda <oda@example.org>\nwrote:\n\n> How?",
        "Am 02.01.24 um 10:01 schrieb Oda Brandt:\n> How?\nUse X.",
        "2024-01-02 10:01 GMT+01:00 Oda Brandt <oda at example.org>:\n\n> How?\n\nUse X.",
        "Oda Brandt 于2024年1月2日周二 10:01写道：\n> How?\n\nUse X.",
        "Oda writes:\n\n  > How?\n\nUse X.",
        "Use X.\n\n-----Original Message-----\nFrom: Oda\nSubject: Export\n\nHow?",
        "Use X.\n________________\nVon: Oda\nGesendet: 2. Januar 2024\nAn: L\nBetreff: E\n\nHow?",
        "> -----Original Message-----\n> From: Oda\n> How?\n\nUse X.",
        "Use X.\n\nBest regards,\nTimo\n\nTimo Falk\nACME Ltd\n+49 30 1234567",
        "Use X.\n\nSent from my iPhone",
        "Use X.\n_______________\nUsers mailing list\nusers@example.org",
        "Use X.\n-------------- next part --------------\nAn HTML attachment was scrubbed...",
        "-----BEGIN PGP SIGNED MESSAGE-----\nHash: MD5\n\nUse X.\n-----BEGIN PGP SIGNATURE-----\nA",
        "Use X.\n\nThis email is confidential and only for the\nintended recipient.",
    ],
)
def test_only_the_new_text_remains(body):
    assert extract_reply(body, "Timo Falk") == "Use X."


@pytest.mark.parametrize(
    "body",
    [
        "Try:\n\n    if a:\n        b()\n\n\n    c()\n\n- one\n- two",
        "Try:\n\n>>> import x\n>>> x.run()\n42",
        "```\n> plot(x)\n-- \n```\nThat is all.",
        "Thanks,\nthat worked.",
        "Ask\nTimo\nwhether the export still fails?",
        "From: is the header to set.\nTo: is optional.",
    ],
)
def test_own_text_is_unchanged(body):
    assert extract_reply(body, "Timo Falk") == body


def test_inline_answers_are_kept():
    body = f"{ATTRIBUTION}\n> First?\n\nYes, as in 2023:\n\n> Second?\nNo."
    assert extract_reply(body) == "Yes, as in 2023:\n\nNo."


def test_prompts_in_an_opening_message_are_kept():
    body = "This fails:\n> lm(y ~ x)\nError in eval"
    assert extract_reply(body, is_reply=False) == body


def test_flowed_lines_are_joined():
    assert unwrap_flowed("one \ntwo\n   code\n-- \nsig", False) == "one two\n  code\n-- \nsig\n"
