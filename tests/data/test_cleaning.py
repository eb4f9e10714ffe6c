import pytest

from hf_mpc.errors import MpcError
from tests.data.helpers import prepare_threads, write_chat_table

CHAT = [
    ("zed", "[10:32] my damn café wifi is down 🎉"),
    ("bo7", "zed: assess the class first"),
    ("bo7", "zed: assess the class first"),
    ("cy9", "hola alguien habla español"),
    ("cy9", "Привет всем"),
    ("zed", "ok"),
    ("zed", "bo7, how?"),
    ("bo7", "lspci"),
]


def clean_chat(tmp_path, **options):
    threads, _ = prepare_threads(write_chat_table(tmp_path / "t.jsonl", {"t": CHAT}), **options)
    return [message[1:] for message in threads["t"]]


def test_default_keeps_every_text(tmp_path):
    assert [text for text, _ in clean_chat(tmp_path, anonymize=False)] == [text for _, text in CHAT]


def test_meta_context_rules(tmp_path):
    assert clean_chat(tmp_path, clean="meta-context") == [
        ("my café wifi is down 🎉", None),
        ("assess the class first", 0),
        ("how?", 1),
        ("lspci", 2),
    ]


def test_discourse_rule(tmp_path):
    result = clean_chat(tmp_path, clean="discourse")
    assert result[0][0] == "[10:32] my damn caf wifi is down"
    assert len(result) == len(CHAT) - 1


def test_unknown_rule_is_rejected(tmp_path):
    with pytest.raises(MpcError, match="bad-words"):
        clean_chat(tmp_path, clean="swearing")
