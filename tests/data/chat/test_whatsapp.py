import shutil

import pytest

from hf_mpc.errors import MpcError
from tests.data.chat.helpers import (
    CASES,
    count_dropped,
    format_times,
    get_messages,
    get_texts,
    read_rows,
)
from tests.data.helpers import prepare_threads, write_file

ANDROID = "13/01/2024, 10:00 - "
IOS = "[13/01/2024, 10:00:01] "
MARK = "\u200e"


def write_chat(path, prefix, *entries):
    return write_file(path, "".join(f"{prefix}{entry}\r\n" for entry in entries))


def test_ios_keeps_multiline_text():
    rows, context = read_rows(CASES / "whatsapp-ios/_chat.txt", "whatsapp")
    assert get_messages(rows)[1:3] == [
        ("Timo", "yes, try this:\nturn it off\nturn it on"),
        ("Kira Voss", "Oda, the one upstairs works"),
    ]
    assert (len(rows), count_dropped(context.report, "attachment")) == (6, [1])


def test_android_excerpt():
    threads, report = prepare_threads(CASES / "whatsapp-android/chat.txt")
    assert list(threads.values()) == [[("user1", "is it down?", None), ("user2", "yes", 0)]]
    assert report.format == "whatsapp"


@pytest.mark.parametrize(
    "prefix",
    [
        "1/13/24, 7:02\u202fPM - ",
        "13/01/2024, 19:02 - ",
        "13/01/2024 à 19:02 - ",
        "13.01.24, 7:02 abends - ",
        "13/1/24, 7:02 p.\xa0m. - ",
        "13-01-2024 19:02 - ",
        "13/01/24 19.02 - ",
        "13.1.2024 klo 19.02 - ",
        "13.01.2024 г., 19:02 ч. - ",
        "2024/1/13 下午7:02 - ",
        "2024/1/13 晚上7:02 - ",
        "2024. 1. 13. 오후 7:02 - ",
        "2024-01-13, 19 h 02 - ",
        "19:02, 13/01/2024 - ",
        "13.01.2024 ÖS 7:02 - ",
        "١٣\u200f/١\u200f/٢٠٢٤، ٧:٠٢ م - ",
        "۱۴۰۲/۱۰/۲۳،\u200f ۱۹:۰۲ - ",
        "13/1/67 19:02 - ",
        "[13.01.24, 19:02:05] ",
        "[1/13/24, 7:02:05\u202fPM] ",
        "[2024/01/13 19:02:05] ",
        "[2024-01-13 19:02:05] ",
        "13.01.24 19:02:05: ",
    ],
)
def test_timestamps_of_any_locale(tmp_path, prefix):
    path = write_chat(tmp_path / "chat.txt", prefix, "Oda: a: b", "Kira Voss: 10:30 - c", "Timo: d")
    rows, _ = read_rows(path, "whatsapp")
    assert get_messages(rows) == [("Oda", "a: b"), ("Kira Voss", "10:30 - c"), ("Timo", "d")]
    assert set(format_times(rows)) == {"2024-01-13 19:02"}


@pytest.mark.parametrize(
    ("clock", "expected"),
    [
        ("12:05 AM", "00:05"),
        ("12:05 PM", "12:05"),
        ("凌晨12:05", "00:05"),
        ("2:05 nachts", "02:05"),
    ],
)
def test_day_periods_around_midnight(tmp_path, clock, expected):
    path = write_chat(tmp_path / "chat.txt", f"13/01/2024, {clock} - ", "Oda: a")
    assert format_times(read_rows(path, "whatsapp")[0]) == [f"2024-01-13 {expected}"]


def test_date_order_comes_from_the_sequence_or_the_flag(tmp_path):
    def read_dates(dates, **options):
        path = write_chat(tmp_path / "chat.txt", "", *(f"{date}, 10:00 - Oda: a" for date in dates))
        rows, context = read_rows(path, "whatsapp", **options)
        return context.has_reliable_dates and [time[:10] for time in format_times(rows)]

    assert read_dates(["1/9/24", "2/3/24"]) == ["2024-01-09", "2024-02-03"]
    assert read_dates(["9/1/24", "3/2/24"]) == ["2024-01-09", "2024-02-03"]
    assert read_dates(["1/2/24"]) is False
    assert read_dates(["1/2/24"], date_order="mdy") == ["2024-01-02"]
    with pytest.raises(MpcError, match=r"chat\.txt: the date 13/1/2024 .* --date-order"):
        read_dates(["13/1/2024"], date_order="mdy")


def test_android_notices_and_placeholders(tmp_path):
    path = write_chat(
        tmp_path / "WhatsApp-Chat mit Drucker.txt",
        ANDROID,
        'Oda hat die Gruppe "Hilfe: Drucker" erstellt.',
        "Oda: <Medien ausgeschlossen>",
        f"Oda: {MARK}IMG-20240113-WA0001.jpg (Datei angehängt)\r\nthe caption",
        "Oda: plan.pdf (file attached)\r\nplan.pdf",
        "Oda: Standort: https://maps.google.com/?q=50.9,6.9",
        "Timo: Diese Nachricht wurde gelöscht.",
        "Timo: fixed <Diese Nachricht wurde bearbeitet.>",
        "Timo: see setup.py (line 3)",
        "Timo: <html>",
        f"Timo: he wrote\r\n{IOS}Kira: hello",
    )
    rows, context = read_rows(path, "whatsapp")
    assert get_texts(rows) == [
        *("the caption", "fixed", "see setup.py (line 3)", "<html>", f"he wrote\n{IOS}Kira: hello")
    ]
    assert count_dropped(context.report, "system", "attachment", "deleted") == [1, 3, 1]
    assert {row.channel for row in rows} == {"Drucker"}


def test_ios_zip_with_notices_captions_and_mentions(tmp_path):
    phone = "\u202a+49\xa0170\xa01234567\u202c"
    write_chat(
        tmp_path / "chat/_chat.txt",
        "",
        f"{IOS}Imprimante: {MARK}Les messages et les appels sont chiffrés de bout en bout.",
        f"{IOS}Zofia: {MARK}Oda a ajouté Zofia",
        f"{MARK}{IOS}Oda: look {MARK}<pièce jointe : 00000042-PHOTO.jpg>",
        f"{MARK}{IOS}Oda: plan.pdf • {MARK}3 pages {MARK}document manquant",
        f"{IOS}{phone}: @\u2068~\u202fKira\u2069 ok {MARK}<Ce message a été modifié>",
        f"{IOS}Oda: @491701234567 or @491709999999",
    )
    archive = shutil.make_archive(tmp_path / "export", "zip", tmp_path / "chat")
    rows, context = read_rows(tmp_path / archive, "whatsapp")
    assert get_messages(rows) == [
        ("Oda", "look"),
        ("+49 170 1234567", "@Kira ok"),
        ("Oda", "@+49 170 1234567 or @someone"),
    ]
    assert rows[0].channel == "Imprimante"
    assert context.speakers == {"Oda", "Zofia", "Kira", "+49 170 1234567"}


@pytest.mark.parametrize(
    ("name", "prefix", "first_entries"),
    [
        ("chat.txt", ANDROID, ["Messages and calls are end-to-end encrypted."]),
        ("_chat.txt", IOS, [f"Timo: {MARK}Messages and calls are end-to-end encrypted."]),
        ("_chat.txt", IOS, ["Timo: Messages are end-to-end encrypted. Not even WhatsApp can..."]),
        ("WhatsApp Chat with Timo.txt", ANDROID, []),
        ("WhatsApp Chat with Timo.txt", ANDROID, ["Kira: a pasted line"]),
        ("chat.txt", ANDROID, ["Oda: hello", "Meta AI: hello"] * 5),
    ],
)
def test_direct_chat_is_private(tmp_path, name, prefix, first_entries):
    path = write_chat(tmp_path / name, prefix, *first_entries, "Oda: secret?", "Timo: yes")
    with pytest.raises(MpcError, match="--include-private"):
        prepare_threads(path)
    rows, _ = read_rows(path, "whatsapp", include_private=True)
    assert [(row.text, row.channel) for row in rows[-2:]] == [("secret?", None), ("yes", None)]
