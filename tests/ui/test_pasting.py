import json

import pytest

from hf_mpc.errors import MpcError
from hf_mpc.generation.display import format_message
from hf_mpc.ui.pasting.parser import parse_pasted_text

THREAD = [
    {"speaker": "Ana Lee", "text": "see http://a.example: down", "reply_to": None, "act": None},
    {"speaker": "raj", "text": "since 10:30", "reply_to": 0, "act": None},
]
MULTILINE_TEXT = (
    "it fails with\nError: module not found\n* open the file\nThanks\nSee you at 10:45 AM"
)


def parse_paste(text):
    return parse_pasted_text(text, max_message_count=1000)


def parse_messages(text):
    return parse_paste(text)[0]


def parse_pairs(text):
    return [(message["speaker"], message["text"]) for message in parse_messages(text)]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(THREAD, indent=2),
        "\n".join(map(json.dumps, THREAD)),
        "\ufeff \n" + json.dumps({"messages": THREAD}),
        "Ana Lee: see http://a.example: down\nraj: since 10:30",
        "\n  Ana Lee : see http://a.example: down \r\n\r\n  raj:since 10:30\r\n",
        "[9:05 AM] Ana Lee: see http://a.example: down\n10:31:07 <raj> since 10:30",
        "**Ana Lee:** see http://a.example: down\n**raj**: since 10:30",
        "Ana Lee (9:05): see http://a.example: down\nraj [10:31 AM]: since 10:30",
        "thread_id,speaker,text\n1,Ana Lee,see http://a.example: down\n1,raj,since 10:30",
        "Author\tMessage\nAna Lee\tsee http://a.example: down\nraj\tsince 10:30",
    ],
)
def test_equivalent_forms_give_one_thread(text):
    assert parse_messages(text) == THREAD


@pytest.mark.parametrize(
    "header",
    [
        "[06/01/2027, 10:31:02] NAME: ",  # WhatsApp
        "\u200e[1/6/27, 10:31:02\u202fAM] NAME: ",
        "06/01/2027, 10:31 - NAME: ",
        "1/6/27, 10:31 AM - NAME: ",
        "06.01.27, 10:31 - NAME: ",
        "[10:31, 06/01/2027] NAME: ",
        "[06/01, 10:31] NAME: ",
        "[1/6, 10:31\u202fam] NAME: ",
        "NAME  10:31 AM\n",  # Slack
        "NAME\xa0\xa010:31\n",
        "NAME 10:31 AM\n",
        "NAME  [10:31 AM]\n",
        "NAME :palm_tree:  Today at 10:31 AM\n",
        "NAME\n  10:31 AM\n",
        "NAME\n:palm_tree:\n  2 hours ago\n",
        "NAME\n10:31 AM\n",
        "NAME — Today at 10:31 AM\n",  # Discord
        "NAME — 06/01/2027 10:31\n",
        "NAME — 06/01/2027\n",
        "NAME\nOP\n — \nYesterday at 10:31\n",
        "NAME\nAPP\n — 1/6/27, 10:31 AM\n",
        "[10:31 AM]NAME: ",
        "NAME, [06.01.2027 10:31]\n",  # Telegram
        "[06.01.2027 10:31] NAME: ",
        "[10:31 AM] NAME\n",  # Teams
    ],
)
def test_chat_apps_keep_names_and_multiline_text(header):
    expected = [("Ana Silva", "Hi"), ("raj", MULTILINE_TEXT), ("Ana Silva", "Note: fixed")]
    text = "\n".join(header.replace("NAME", name) + text for name, text in expected)
    assert parse_pairs(text) == expected


@pytest.mark.parametrize(
    "header",
    [
        "<NAME> ",
        "[10:31] <NAME> ",
        "10:31 < NAME> ",
        "[10:31:02] <@NAME> ",
        "Jan 06 10:31:02 <NAME>\t",
        "2027-01-06 10:31:02\tNAME\t",
        "[2027-01-06 10:31:02] <NAME> ",
        "2027-01-06T10:31:02Z <NAME> ",
        "(10:31:02 AM) NAME: ",
        "10:31:02     NAME | ",
        "#help 2027-01-06 10:31 <NAME> ",
    ],
)
def test_irc_logs(header):
    expected = [("ana", "raj: is it down?"), ("raj", "Error: since 10:30"), ("kim", "yes")]
    text = "\n".join(header.replace("NAME", name) + text for name, text in expected)
    assert parse_pairs(text) == expected


def test_dataset_row_keeps_its_title():
    row = {"thread_id": "t", "title": "Outage", "messages": THREAD}
    assert parse_messages(json.dumps(row))[0]["title"] == "Outage"


def test_omitted_lines_are_reported():
    messages, notes = parse_paste(
        "10:30 -!- raj [r@host] has joined #help\n10:31 <ana> hi\n10:32  * raj waves"
    )
    assert [message["text"] for message in messages] == ["hi", "/me waves"]
    assert notes == ["Left out joins and other events: 1."]
    messages, notes = parse_paste(
        "06/01/2027, 10:31 - Ana: <Media omitted>\n06/01/2027, 10:32 - Raj: nice"
    )
    assert (len(messages), notes) == (1, ["Left out 1: attachment without text."])


def test_slack_repeats_the_speaker_after_a_bare_time():
    text = "Ana  10:31 AM\nHi (edited)\n10:32\nAnyone?\n2 replies\n\nRaj  10:33 AM\nYes"
    assert parse_pairs(text) == [("Ana", "Hi"), ("Ana", "Anyone?"), ("Raj", "Yes")]


@pytest.mark.parametrize(
    "lines",
    [
        "Error: module not found",
        "ValueError: bad value\nExpected output: 3",
        "E: Unable to locate package",
        "bash: foo: command not found",
        "```\nname: app\n\n  port: 80\n```",
    ],
)
def test_program_output_is_not_a_speaker(lines):
    pairs = parse_pairs(f"ana: I get\n{lines}\nAn: try again")
    assert pairs == [("ana", f"I get\n{lines}"), ("An", "try again")]


def test_openai_and_sharegpt_json():
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "name": "ana", "content": [{"type": "text", "text": "Hi"}]},
        {"role": "assistant", "content": "Hello"},
    ]
    sharegpt = [{"from": "ana", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]
    for content in (messages, {"model": "m", "messages": messages}, {"conversations": sharegpt}):
        assert parse_pairs(json.dumps(content)) == [("ana", "Hi"), ("assistant", "Hello")]
        assert [message["reply_to"] for message in parse_messages(json.dumps(content))] == [None, 0]
    assert parse_pairs(json.dumps([{"role": "user", "content": "Hi"}])) == [("user", "Hi")]


def test_output_of_reply_can_be_pasted():
    text = "two steps:\nfirst: reboot\n\n  then: wait"
    last = {"speaker": "kim", "text": text, "reply_to": 0, "act": "Q-Elab", "role": "helper"}
    assert parse_messages("\n".join(map(format_message, [*THREAD, last]))) == [*THREAD, last]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (" \n", "paste a thread first"),
        ("ana: hi\n\nhttps://a.example", "line 3 names no speaker"),
        ("ana: hi\nC:\\Users\\ana", "line 2 names no speaker"),
        ("ana: hi\nthis is what I get: nothing", "line 2 names no speaker"),
        ("Error: module not found", "line 1 names no speaker"),
        ("[6 janvier à 10h31] 10:31 Ana: Hi", "line 1 names no speaker"),
        ("Ana wrote on Monday 10:31 that\nit works", "line 1 names no speaker"),
        ("[10:31] ana: hi\n[10:32] raj: hello\nkim: hey", "line 3: 'kim' may be a speaker"),
        ("ana: hi\nraj (to 4): hello", "message 1.*0 to 0"),
        ('[{"speaker": "ana",\n"text": }]', "not JSON.*line 2 column 9"),
        ('[{"speaker": "ana", "text": "\\ud83d"}]', "not JSON.*line 1"),
        ('[{"speaker": "ana"}]', 'message 0 needs "text"'),
        ('[{"colour": "red"}]', "no known chat format"),
        ("[]", "one or more messages"),
        ("thread_id,speaker,text\n1,ana,hi\n2,raj,hello", "2 threads"),
        pytest.param("ana: hi\n" * 1001, "at most 1,000", id="too many messages"),
    ],
)
def test_errors_name_the_position_and_the_fix(text, error):
    with pytest.raises(MpcError, match=error):
        parse_paste(text)
