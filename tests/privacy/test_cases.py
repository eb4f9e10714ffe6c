"""Model-written exports, each of which stands for a kind of fault."""

from pathlib import Path

import pytest

from tests.data.helpers import prepare_threads

CASES = Path(__file__).with_name("cases")
MOUNT_THREAD = ["user1 how do I mount the disk?", "user2 use the disks tool"]
JOIN_THREAD = ["user1 I think someone wrote that script", "user2 yes, it was someone"]
# source: (options, each message as "speaker text")
EXPECTED = {
    "slack-contraction/export": (
        {},
        ["user1 I'll rerun it, the logs aren't there", "user2 We’ll see, they aren’t rotated"],
    ),
    "slack-product-as-name/export": (
        {},
        [
            "user1 import zorbapi fails against Quillex from the UK",
            "user2 see https://docs.quillex.com/start and call zorbapi.login()",
        ],
    ),
    "discord-company-in-nickname/help.json": (
        {},
        ["user1 is the Quillex showcase down?", "user2 https://quillex.com/showcase works here"],
    ),
    "names-english/in.csv": (
        {},
        [
            "user1 hi all",
            "user2 i asked user1, and user1 is out. user2 can do it. user1 said so",
            "user3 user3, see github.com/user1 and user1, user1, user1, user1, user1 laptop",
            "user4 Restart Jenkins and open the Page. the Bill is due",
            "user1 hi",
            "user2 thanks user1! ask user2 or user1, /home/user1, user1",
            "user1 hi",
            "user2 Is Kubernetes down? Acme Platform is fine",
            "user1 x",
            "user2 ok Friday works, user2. OOO",
            "user1 hi",
            "user2 The customer portal and Support Agent, my name is someone",
        ],
    ),
    "names-other-languages/in.csv": (
        {},
        [
            *("user1 Привет", "user2 user1, спроси у user1. Передай user2"),
            *("user1 你好", "user2 user1你好，user1在吗"),
            *("user3 这个价格太高了，提高效率", "user4 请看文件和中文文档"),
            *("user1 はい", "user2 user1さん、お願いします。user2です"),
            *("user1 네", "user2 user1씨 안녕하세요 user1님"),
            *("user1 مرحبا", "user2 شكرا user1 user1، عندي أمل كبير"),
            *("user1 hola", "user2 thanks user1, from user2 / user2"),
            *("user1 Hallo", "user2 Das ist der Fehler von gestern, user1 Laptop"),
            *("user1 oi", "user2 la casa de mi madre, o nome da rua"),
            *("user1 नमस्ते", "user2 user1 जी, आराम करो, रामायण"),
        ],
    ),
    "slack-name-in-url/export": (
        {},
        [
            "user1 the fix is at https://github.com/user1/tool",
            "user2 also on https://user1.github.io/tool",
        ],
    ),
    "discord-csv-mentions/help.csv": (
        {"find_threads": True},
        [
            "user1 my wallet does not sync?",
            "user2 @user1 which version?",
            "user1 @user2 the newest",
        ],
    ),
    "discord-csv/ex": (
        {"find_threads": True},
        ["user1 HELP how do I mount the disk?", "user2 HELP use the disks tool"],
    ),
    "discord-webhook/help.json": (
        {"include_bots": True},
        ["user1 user2, is it down?", "user2 no user1, it is up"],
    ),
    "irc-bridge/c.log": (
        {},
        ["user1 how do I export?", "user2 user1: File, then Export", "user3 that works"],
    ),
    "irc-private-queries/libera": ({}, MOUNT_THREAD),
    "irc-hexchat-events/#help.log": ({}, MOUNT_THREAD),
    "irc-znc-joins/irssi.log": ({}, JOIN_THREAD),
    "irc-znc-joins/znc.log": ({}, JOIN_THREAD),
    "reddit-deleted-later/RC_2024-01.jsonl": (
        {},
        ["user1 which cut is best?", "user2 the long one"],
    ),
    "mail-at-address/m.csv": (
        {},
        [
            "user1 how do I build it? mail [email]",
            "user2 On Monday, user1 <[email]> wrote: run make",
        ],
    ),
    "phone-in-url/export": (
        {},
        [
            "user1 where is that page?",
            "user2 https://wiki.example.com/servlet/mobile?contentId=4410267#top",
        ],
    ),
}


def prepare_messages(source, **options):
    threads, _ = prepare_threads(CASES / source, **options)
    return sorted(f"{speaker} {text}" for thread in threads.values() for speaker, text, _ in thread)


@pytest.mark.parametrize("source", EXPECTED)
def test_case_gives_expected_messages(source):
    options, expected = EXPECTED[source]
    assert prepare_messages(source, **options) == sorted(expected)


def test_every_case_has_an_expectation():
    assert {path.name for path in CASES.iterdir()} == {name.split("/")[0] for name in EXPECTED}


@pytest.mark.parametrize(
    ("source", "private_text"),
    [("discord-csv/ex", "DM my pay"), ("irc-private-queries/libera", "PRIVATE I am quitting")],
)
def test_private_source_is_read_on_request_with_passwords_masked(source, private_text):
    messages = "\n".join(prepare_messages(source, **EXPECTED[source][0], include_private=True))
    assert private_text in messages
    assert "Tr0ub4dor" not in messages
