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


def write_log(path, *lines):
    return write_file(path, "\n".join(lines))


@pytest.mark.parametrize(
    "style",
    [
        "[{t}] <{n}> {x}",
        "[{t}]\xa0<{n}>\xa0{x}",
        "{t} < {n}> {x}",
        "{t}\xa0<\xa0{n}>\xa0{x}",
        "\x1b[32m{t} <{n}>\x1b[0m {x}",
        "{t}:05 <@{n}> {x}",
        "[2024-01-02 {t}:05] <{n}> {x}",
        "[2024-01-02 {t}:05] {n}: {x}",
        "2024-01-02T{t}:05Z <{n}> {x}",
        "[02/01/2024] [{t}] <{n}> {x}",
        "[02/01/2024 {t}] <{n}> {x}",
        "Jan 02 {t}:05 <{n}>\t{x}",
        "[Tue 02 Jan 2024 {t}:05] <{n}> {x}",
        "#help 2024-01-02 {t} <{n}> {x}",
        "ubuntu 2024-01-02 [{t}] <{n}> {x}",
        "[{t}] [#help] <{n}> {x}",
        "2024-01-02 {t}:05\t+{n}\t{x}",
        "[{t}]\t<{n}>\t{x}",
        "({t}:05 AM) {n}: {x}",
    ],
)
def test_line_styles(tmp_path, style):
    chat = [("07:00", "ana", "Wifi is down"), ("07:01", "bo7", "ana: \x02reboot\x02, see 10:30")]
    chat += [("11:00", "cy9", "Lunch?"), ("11:01", "di4", "yes")]
    lines = [style.format(t=time, n=nick, x=text) for time, nick, text in chat]
    lines[1:1] = [
        "=== zed has joined #help",
        "07:00 -!- zed [~z@host] has quit",
        "07:00\t-->\tzed joined",
    ]
    threads, report = prepare_threads(write_file(tmp_path / "chat.log", "\r\n".join(lines)))
    assert sorted(threads.values()) == [
        [("user1", "Lunch?", None), ("user2", "yes", 0)],
        [("user1", "Wifi is down", None), ("user2", "user1: reboot, see 10:30", 0)],
    ]
    assert (report.format, report.dropped.total()) == ("irc", 3)


def test_annotations_are_zero_based_and_the_latest_parent_wins(tmp_path):
    lines = ["[10:00] <ana> context", "[10:00] <ana> a", "=== x has joined #y"]
    log = write_log(tmp_path / "day.raw.txt", *lines, "[10:01] <bo7> b", "[10:02]  * cy9 nods")
    write_file(tmp_path / "day.annotation.txt", "1 1 -\n2 2 -\n1 3 -\n3 4 -\n1 4 -\n")
    expected = {"day-1": [("user1", "a", None), ("user2", "b", 0), ("user3", "/me nods", 1)]}
    assert prepare_threads(log)[0] == prepare_threads(tmp_path)[0] == expected
    write_file(tmp_path / "day.annotation.txt", "1 1 -\n1 5 -\n")
    with pytest.raises(MpcError, match=r"annotation\.txt, line 2"):
        prepare_threads(log)


def test_day_markers_separate_conversations():
    source = CASES / "irc-irssi-days/#help.log"
    rows, _ = read_rows(source, "irc")
    assert format_times(rows)[::2] == ["2024-01-02 10:00", "2024-01-04 10:03", "2024-02-05 10:06"]
    assert [(row.channel, row.role) for row in rows[2:4]] == [
        ("#help", None),
        ("#help", "moderator"),
    ]
    threads, report = prepare_threads(source)
    assert [len(thread) for thread in threads.values()] == [2, 2]
    assert count_dropped(report, "alone") == [1]  # the third conversation has one message


@pytest.mark.parametrize(
    ("name", "lines", "expected"),
    [
        ("#a/2023-12-31.log", ["[23:59] <ana> a", "[00:01] <bo7> b"], "2024-01-01 00:01"),
        ("2024/03/01/#a.txt", ["[12:59] <ana> a", "[01:01] <bo7> b"], "2024-03-01 13:01"),
        (
            "#a_20241027.log",
            ["[00:10] <ana> a", "[02:59] <ana> a", "[02:01] <bo7> b"],
            "2024-10-27 02:59",
        ),
        ("#a.log", ["2024-01-02T10:00:00+02:00 <ana> a"], "2024-01-02 08:00"),
        (
            "#a.log",
            ["Session Start: Tue Jan 02 10:00:00 2024", "[10:05] <ana> a"],
            "2024-01-02 10:05",
        ),
        ("#a.log", ["--- Day changed mar. janv. 02 2024", "10:05 < ana> a"], "2024-01-02 10:05"),
        (
            "#a.log",
            ["[01/02/2024 10:00] <ana> a", "[01/13/2024 10:00] <ana> a"],
            "2024-01-13 10:00",
        ),
        (
            "#a.log",
            [
                "**** BEGIN LOGGING AT Sun Dec 31 10:00:00 2023",
                "déc. 31 10:00:00 <ana>\ta",
                "1月 02 09:00:00 <ana>\tb",
            ],
            "2024-01-02 09:00",
        ),
    ],
)
def test_dates_come_from_lines_markers_or_the_path(tmp_path, name, lines, expected):
    rows, _ = read_rows(write_log(tmp_path / name, *lines), "irc")
    assert format_times(rows)[-1] == expected


def test_ambiguous_dates_follow_the_other_logs_or_are_not_saved(tmp_path):
    ambiguous = write_log(tmp_path / "#a.log", "[01/02/2024 10:00] <ana> a")
    _, context = read_rows(ambiguous, "irc")
    assert not context.has_reliable_dates
    assert "--date-order" in context.report.notes[0]
    write_log(tmp_path / "#b.log", "[01/13/2024 10:00] <ana> a")
    rows, context = read_rows(tmp_path, "irc")
    assert (format_times(rows)[0], context.has_reliable_dates) == ("2024-01-02 10:00", True)


def test_conversation_continues_in_the_next_daily_file(tmp_path):
    write_log(tmp_path / "#help/2024-01-01.log", "[23:59:30] <zorvik> how do I mount the disk?")
    write_log(tmp_path / "#help/2024-01-02.log", "[00:00:10] <quenby> zorvik: use the disks tool")
    (thread,) = prepare_threads(tmp_path)[0].values()
    assert [reply_to for _, _, reply_to in thread] == [None, 0]


def test_channel_name_is_not_a_split():
    rows, _ = read_rows(CASES / "irc-channel-split/logs", "irc")
    assert {(row.channel, row.split) for row in rows} == {
        ("#blender", None),
        ("#blender-dev", None),
    }


def test_weechat_admin_prefix_is_not_a_channel():
    rows, _ = read_rows(CASES / "irc-weechat-admin", "irc")
    assert [row.speaker for row in rows] == ["zorvik", *["quenby"] * 3, "talmor", "talmor"]
    assert {row.channel for row in rows} == {"#help"}
    assert (rows[1].role, rows[-1].text) == ("moderator", "/me shrugs")


def test_local_month_names():
    threads, report = prepare_threads(CASES / "irc-hexchat-locale")
    assert sorted(thread[1][1] for thread in threads.values()) == [
        *("answer in Apr", "answer in Feb", "answer in Mär", "une réponse")
    ]
    assert report.kept == report.read == 8


def test_mirc_events_are_dropped():
    rows, context = read_rows(CASES / "mirc-events/in.log", "irc")
    assert get_texts(rows) == ["my key is rejected", "ana: do not paste that", "raj: oops"]
    assert context.speakers == {"ana", "raj", "kim", "lee", "bo"}


def test_hexchat_events_are_dropped_and_actions_kept(tmp_path):
    events = [
        "Now talking on #help",
        "Channel #help url: https://example.org",
        "[quenby] (~qb@host.example.net): Orla Vexley",
        "[quenby] Real Host: qb@host.example.net, Real IP: [192.0.2.7]",
        "ChanServ sets ban on *!*@192.0.2.99",
        "Quenby sets channel keyword to sesame",
        "You are now known as zorvik_",
        "Disconnected (Remote host closed socket)",
    ]
    lines = [f"Jan 02 10:00:20 *\t{text}" for text in [*events, "Quenby waves"]]
    log = write_log(tmp_path / "#help.log", "Jan 02 10:00:05 <Quenby>\thello", *lines)
    assert get_texts(read_rows(log, "irc")[0]) == ["hello", "/me waves"]


def test_translated_hexchat_events_are_dropped(tmp_path):
    log = write_log(
        tmp_path / "#hilfe.log",
        "**** PROTOKOLL GESTARTET Tue Jan  2 10:00:00 2024",
        "Jan 02 10:00:05 <quenby>\thallo",
        "Jan 02 10:00:06 *\tquenby setzt das Passwort auf sesame",
    )
    assert get_texts(read_rows(log, "irc")[0]) == ["hallo"]


@pytest.mark.parametrize(
    "join",
    ["*** Joins: vexley (~v@example.net)", "-!- vexley [~v@example.net] has joined #help"],
)
def test_join_makes_a_nick_known(tmp_path, join):
    lines = [join, "<zorvik> I think vexley wrote that script", "<quenby> yes, it was vexley"]
    log = write_log(tmp_path / "chat.log", *(f"[10:00:05] {line}" for line in lines))
    (thread,) = prepare_threads(log)[0].values()
    assert [text for _, text, _ in thread] == [
        "I think someone wrote that script",
        "yes, it was someone",
    ]


@pytest.mark.parametrize(
    "name",
    [
        "libera/talmor/2024-01-02.log",
        "libera/nickserv/2024-01-02.log",
        "irc.libera.talmor.weechatlog",
        "talmor_20240102.log",
        "Libera-Talmor.log",
    ],
)
def test_queries_and_service_logs_are_private(tmp_path, name):
    log = write_log(tmp_path / name, "[11:00:00] <zorvik> secret", "[11:00:30] <talmor> agreed")
    rows, context = read_rows(log, "irc")
    assert (rows, count_dropped(context.report, "private")) == ([], [2])
    rows, _ = read_rows(log, "irc", include_private=True)
    assert get_texts(rows) == ["secret", "agreed"]
    assert "talmor" not in rows[0].thread.lower()


def test_renamed_query_is_recognized_by_its_header(tmp_path):
    log = write_log(tmp_path / "C#/old.log", "Session Ident: talmor", "[11:00] <zorvik> secret")
    assert read_rows(log, "irc")[0] == []


def test_unanswered_query_beside_channel_logs_is_private(tmp_path):
    write_log(tmp_path / "#help.log", "[10:00] <zorvik> public", "[10:01] <quenby> too")
    write_log(tmp_path / "talmor.log", "[11:00] <zorvik> secret", "[11:01] <zorvik> hello?")
    assert get_texts(read_rows(tmp_path, "irc")[0]) == ["public", "too"]


def test_bridged_names_are_speakers_and_pasted_lines_are_not(tmp_path):
    lines = [
        "<r2> <O\u200bdalys> how do I export?",
        "<r2> [discord] <tfalk> Odalys: File, then Export",
        "<kira> <zed> said this yesterday",
        "<kira> that works",
        "<slackbridge> [Timo Falk] thanks",
    ]
    log = write_log(tmp_path / "c.log", *(f"[10:00] {line}" for line in lines))
    assert get_messages(read_rows(log, "irc")[0]) == [
        ("Odalys", "how do I export?"),
        ("tfalk", "Odalys: File, then Export"),
        ("kira", "<zed> said this yesterday"),
        ("kira", "that works"),
        ("Timo Falk", "thanks"),
    ]


def test_program_log_is_not_chat(tmp_path):
    lines = [f"2024-01-02 10:00:0{second} INFO: started" for second in range(3)]
    with pytest.raises(MpcError):
        prepare_threads(write_log(tmp_path / "server.log", *lines))
