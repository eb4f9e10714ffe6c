"""A reply keeps only the links of its thread, its sources and the training data."""

import pytest

from hf_mpc.annotators.known_links import KnownLinks, hash_links
from hf_mpc.generation.links import create_link_check, remove_unknown_links

TRAINING_LINKS = hash_links(["Read https://docs.example.org/guide#setup, then restart."])
IS_KNOWN_LINK = create_link_check(
    [{"text": "I followed [this](https://wiki.example/Mount_(Unix))", "title": "see www.a.test/b"}],
    [{"url": "https://forum.example/t/12", "answer": "<https://files.example/x.zip>"}],
    KnownLinks(TRAINING_LINKS),
)


@pytest.mark.parametrize(
    "text",
    [
        "See https://docs.example.org/guide#setup.",
        "(https://wiki.example/Mount_(Unix)) and **https://forum.example/t/12/**",
        "[the file](https://files.example/x.zip), http://www.a.test/b or docs.example.org",
        "Call scipy.io.loadmat, items[0](x) and Slicer.app/Contents; mail me@example.com",
    ],
)
def test_known_links_and_other_text_are_kept(text):
    assert remove_unknown_links(text, IS_KNOWN_LINK) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("See https://forum.example/t/123.", "See [link removed]."),
        ("See https://forum.example/t/1", "See [link removed]"),
        ("HTTPS://docs.example.org/guide#other", "[link removed]"),
        ("Use [this tool](https://tool.example/a_(b))!", "Use this tool [link removed]!"),
        ("![image|690x388](upload://abc.png) shows it", "[link removed] shows it"),
        ("[it](/t/slug/99)", "it [link removed]"),
        ("[https://x.example/a](https://x.example/a)", "[link removed]"),
        (
            "www.x.example, github.com/a/b or x.com",
            "[link removed], [link removed] or [link removed]",
        ),
    ],
)
def test_unknown_links_are_removed(text, expected):
    assert remove_unknown_links(text, IS_KNOWN_LINK) == expected


def test_training_links_are_stored_as_hashes():
    assert "example" not in str(TRAINING_LINKS)
