import pytest

from hf_mpc.privacy.pseudonyms import pseudonymize_thread, restore_names
from tests.privacy.probe_sets import build_thread, load_probes


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("mirak_", "mirak_: see Mirak's /home/mirak", "user1: see user1's /home/user1"),
        ("[away]zed", "[away]zed, hi", "user1, hi"),
        ("Ana Lima", "Ana Lima, or ana, Ms Lima; banana", "user1, or user1, Ms user1; banana"),
        ("José", "gracias JOSÉ", "gracias user1"),
        ("田中", "田中さん、こんにちは", "user1さん、こんにちは"),
        ("will", "will: it will work, ask Will", "user1: it will work, ask user1"),
        ("Will", "Will this work? Thanks Will!", "Will this work? Thanks user1!"),
        ("Mark Brown", "Mark said to mark it brown", "user1 said to mark it brown"),
        ("May", "I left in May, @May", "I left in May, @user1"),
        ("ubuntu", "ubuntu: is Ubuntu on ubuntu.com?", "user1: is Ubuntu on ubuntu.com?"),
        ("sudo", "sudo apt install x", "sudo apt install x"),
        ("well", "well, it works", "well, it works"),
        ("12", "12 of 12.04, @12", "12 of 12.04, @user1"),
        ("zed", "/u/zed and u/stranger_9", "/u/user1 and u/someone"),
        ("user2", "user2: hi", "user1: hi"),
        ("fr", "fr: join #ubuntu-fr, see free.fr", "user1: join #ubuntu-fr, see free.fr"),
        ("ro", "remount-ro in /home/ro", "remount-ro in /home/user1"),
        ("tom", "tom@tom-laptop", "user1@user1-laptop"),
        ("user_", "tar xf user_backup.tgz", "tar xf user_backup.tgz"),
        ("worm", "worm no, a worm did it", "user1 no, a worm did it"),
        ("mouse", "mouse is dead, thanks mouse", "mouse is dead, thanks user1"),
        ("menace", "!14.10 | menace", "!14.10 | user1"),
        ("Seveas", "Seavas: thanks", "user1: thanks"),
        ("DarkElf109", "DarkElf, try it", "user1, try it"),
        ("Seveas", "Several, in fact", "Several, in fact"),
        ("zed", r"\/u\/stranger_9", r"\/u\/someone"),
        ("Jose Garcia", "gracias José García", "gracias user1"),
        ("Piotr Kowalski", "zapytaj Piotra Kowalskiego", "zapytaj user1"),
        ("Michael Stone", "Mike said so, mike check", "user1 said so, mike check"),
        ("Lima, Ana", "Ana Lima, alima", "user1, user1"),
        ("Quillex | Timo", "Timo, is Quillex up?", "user1, is Quillex up?"),
        ("Quillex Support", "Quillex is down", "Quillex is down"),
        ("王小明", "王总说小明在", "user1总说user1在"),
        ("Sam", "@Sam Roberts and @Zofia Wrobel, see", "@user1 and @someone, see"),
        ("Odalys#1234", "@Odalys#1234 or Odalys or @odalys_b", "@user1 or user1 or @someone"),
        ("zorbapi", "import zorbapi; zorbapi.login()", "import zorbapi; zorbapi.login()"),
        ("zorbapi", "see https://zorbapi.com/docs", "see https://zorbapi.com/docs"),
        ("Adam Brandt", "`Adam(lr=1)` or torch.optim.Adam", "`Adam(lr=1)` or torch.optim.Adam"),
        ("don", "I don't know, ask don", "I don't know, ask user1"),
        ("assistant", "Assistant, add a user", "Assistant, add a user"),
    ],
)
def test_mention_is_replaced(name, text, expected):
    messages, names = pseudonymize_thread(build_thread((name, "hello"), ("other9", text)))
    assert messages[1]["text"] == expected
    assert names == {"user1": name, "user2": "other9"}


def test_name_shared_by_two_speakers_becomes_someone():
    thread = build_thread(("Ana Lima", "hi"), ("Ana Voss", "Ana, Ana Voss or Lima?"))
    assert pseudonymize_thread(thread)[0][1]["text"] == "someone, user2 or user1?"


def test_unknown_message_keys_are_kept():
    message = {"speaker": "ana", "text": "hi", "role": "helper", "extra": [1]}
    assert pseudonymize_thread([message])[0] == [{**message, "speaker": "user1"}]


def test_redacted_probes_come_back_unchanged():
    probes = load_probes("development_secrets")
    texts = [probe.replace("⟦", "").replace("⟧", "") for probe in probes]
    redacted, _ = pseudonymize_thread(build_thread(*(("jsmith", text) for text in texts)))
    assert pseudonymize_thread(redacted)[0] == redacted


def test_names_are_restored():
    names = {"user1": r"ana\1", "user2": "user1"}
    assert (
        restore_names("user1: ask user2, not superuser1", names)
        == r"ana\1: ask user1, not superuser1"
    )
    assert restore_names("user7: ask user12", names) == "ask someone"
    assert restore_names("user7 is right", names) == "someone is right"


@pytest.mark.parametrize(
    "text",
    [
        "adduser user1",
        "run sudo usermod -aG docker user1",
        "try `id user1` or\n```\nwhoami # user1\n```",
        "psql -U user1 --owner=user7",
        "it is in /home/user1/bin on user1@host, see https://example.org/?u=user1",
    ],
)
def test_code_and_commands_are_not_restored(text):
    assert restore_names(text, {"user1": "Ana Lima"}) == text


def test_name_after_a_command_is_restored_in_prose():
    restored = restore_names("use sudo for that, user1", {"user1": "Ana Lima"})
    assert restored == "use sudo for that, Ana Lima"
