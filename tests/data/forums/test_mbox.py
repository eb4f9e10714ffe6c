import gzip

import pytest

from hf_mpc.data.readers.base import BOT, DELETED, PRIVATE
from hf_mpc.data.rows import DUPLICATE
from tests.data.forums.helpers import get_values, prepare_records
from tests.data.helpers import write_file

ODA, TIMO = "Odalys Brandt <ob@example.org>", "Timo Falk <timo@example.org>"
LIST_HEADERS = ("List-Id: Users <users.example.org>", "List-Post: <mailto:users@example.org>")


def make_mail(number, sender, body, *headers, subject="[users] Export"):
    lines = [
        f"From sender@example.org  Tue Jan  2 10:{number:02}:00 2024",
        f"From: {sender}",
        f"Date: Tue, 2 Jan 2024 10:{number:02}:00 +0000",
        f"Subject: {subject}",
        f"Message-ID: <{number}@host.example.org>",
    ]
    return "\n".join([*lines, *headers, "", body, "", ""])


def reply_to(number):
    return f"In-Reply-To: <{number}@host.example.org>"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_threads_follow_headers_and_then_subjects(tmp_path, newline):
    references = "References: <1@host.example.org>\n\t<99@host.example.org>"
    mails = [
        make_mail(2, TIMO, "> How?\n\n>From the menu.", reply_to(1), subject="Re: [users] Export"),
        make_mail(1, ODA, "How?", "Archived-At: <https://lists.example.org/m/1>"),
        make_mail(3, "Timo Falk <tf@work.example>", "Or X.", reply_to(99), references),
        make_mail(4, ODA, "Thanks.", subject="AW: [users] Re: Export"),
        make_mail(5, TIMO, "A new thread with the same subject."),
    ]
    path = write_file(tmp_path / "users.mbox", "".join(mails).replace("\n", newline))
    [thread], _ = prepare_records(path, "mbox")
    assert get_values(thread, "text") == ["How?", "From the menu.", "Or X.", "Thanks."]
    assert get_values(thread, "reply_to") == [None, 0, 0, 2]
    assert set(get_values(thread, "speaker")) == {"Odalys Brandt", "Timo Falk"}
    assert (thread["title"], thread["channel"]) == ("Export", "users")
    assert thread["url"] == "https://lists.example.org/m/1"
    assert "example" not in thread["thread_id"]


def test_pipermail_thread_spans_months(tmp_path):
    question = make_mail(
        1, "ob at example.org (=?ISO-8859-1?Q?Germ=E1n_Poo?=)", "How?\n\nFrom 10:30 on\nit fails."
    )
    answer = make_mail(2, "timo at example.org (timo at example.org)", "So.", reply_to(1))
    write_file(tmp_path / "2024-January.txt", question)
    write_file(tmp_path / "2024-January.txt.gz", gzip.compress(question.encode()))
    write_file(tmp_path / "2024-February.txt.gz", gzip.compress(answer.encode()))
    [thread], report = prepare_records(tmp_path, "mbox")
    assert get_values(thread, "speaker") == ["Germán Poo", "timo"]
    assert get_values(thread, "text") == ["How?\n\nFrom 10:30 on\nit fails.", "So."]
    assert +report.dropped == {DUPLICATE: 1}


def test_mime_parts_and_charsets(tmp_path):
    multipart = (
        "--b\nContent-Type: text/plain; charset=iso-8859-1\n"
        "Content-Transfer-Encoding: quoted-printable\n\nGr=F6=DFe?\n"
        "--b\nContent-Type: text/html\n\n<p>ignored</p>\n--b--"
    )
    html = '<pre>a\n  b</pre><div class="gmail_signature">ACME</div><blockquote>x</blockquote>'
    mails = [
        make_mail(1, ODA, multipart, "Content-Type: multipart/alternative; boundary=b"),
        make_mail(2, TIMO, html, reply_to(1), "Content-Type: text/html; charset=utf-8"),
        make_mail(3, ODA, "Schön.", reply_to(2), "Content-Type: text/plain; charset=unknown-8bit"),
    ]
    [thread], _ = prepare_records(write_file(tmp_path / "Inbox", "".join(mails)), "mbox")
    assert get_values(thread, "text") == ["Größe?", "```\na\n  b\n```", "Schön."]


@pytest.mark.parametrize("list_headers", [LIST_HEADERS, ()])
def test_off_list_and_automatic_mail_is_dropped(tmp_path, list_headers):
    on_list = ("To: users@example.org", *list_headers)
    mails = [
        make_mail(1, ODA, "How?", *on_list),
        make_mail(2, TIMO, "Between us: no.", reply_to(1), f"To: {ODA}"),
        make_mail(3, TIMO, "Odalys, so.", reply_to(1), *on_list),
        make_mail(
            4, "ines@example.org", "Away.", reply_to(1), "Auto-Submitted: auto-replied", *on_list
        ),
        make_mail(5, TIMO, "Draft", reply_to(1), "X-Gmail-Labels: Drafts", *on_list),
    ]
    path = write_file(tmp_path / "mail.mbox", "".join(mails))
    [thread], report = prepare_records(path, "mbox", anonymize=True)
    assert +report.dropped == {PRIVATE: 1, BOT: 1, DELETED: 1}
    assert "Odalys" not in str(thread)
    assert prepare_records(path, "mbox", include_private=True, include_bots=True)[1].kept == 4


def test_senders_that_the_list_rewrote_stay_distinct(tmp_path):
    mails = [
        make_mail(1, "Oda via Users <users@example.org>", "How?", *LIST_HEADERS),
        make_mail(2, "\"'Timo' via Users\" <users@example.org>", "So.", reply_to(1), *LIST_HEADERS),
    ]
    for index, mail in enumerate(mails):
        write_file(tmp_path / f"{index}.eml", mail.partition("\n")[2])
    [thread], _ = prepare_records(tmp_path, "mbox")
    assert get_values(thread, "speaker") == ["Oda", "Timo"]
