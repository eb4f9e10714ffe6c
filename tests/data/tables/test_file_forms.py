import gzip
import zipfile
from datetime import datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_mpc.errors import MpcError
from tests.data.helpers import (
    prepare_records,
    prepare_texts,
    prepare_threads,
    sum_counts,
    write_file,
)

EXPECTED = {"7": [("user1", 'Olá, "todos" 🎉', None), ("user2", "a\nb", 0), ("user3", "NA", 0)]}
HEADER = "thread_id,id,speaker,text,reply_to"
LINES = ['7,1,ana,"Olá, ""todos"" 🎉",', '7,2,bo7,"a\nb",1', "7,3,cy9,NA,1"]
CSV = "\n".join([HEADER, *LINES]) + "\n"
ROWS = [
    {"thread_id": 7, "id": 1, "speaker": "ana", "text": 'Olá, "todos" 🎉'},
    {"thread_id": 7, "id": 2, "speaker": "bo7", "text": "a\nb", "reply_to": 1.0},
    {"thread_id": 7, "id": 3, "speaker": "cy9", "text": "NA", "reply_to": "1"},
]


def replace_separator(separator):
    return CSV.replace(", ", "\0").replace(",", separator).replace("\0", ", ")


FORMS = {
    "plain.csv": CSV,
    "semicolons.csv": replace_separator(";"),
    "pipes.txt": replace_separator("|"),
    "tabs.tsv": replace_separator("\t"),
    "spaces.csv": replace_separator(", "),
    "bom-crlf.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "title.csv": "Forum export, text only\n\nsep=,\n" + CSV,
    "empty-rows.csv": "\n,,,,\n\n".join([HEADER, *LINES, HEADER]),
    "case.CSV": CSV.replace(HEADER, "Thread ID, ID ,SPEAKER,Text,Reply-To"),
    "other-names.csv": CSV.replace(HEADER, "conversation_id,message_id,author,body,parent_id"),
    "floats.csv": CSV.replace(",1\n", ",1.0\n").replace("7,3", "7.0,3.0"),
    "exponents.csv": CSV.replace(",1\n", ",1E+00\n").replace("7,3", "７,3"),
    "shuffled.csv": "\n".join([HEADER, *reversed(LINES)]),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "rows.jsonl": ROWS,
    "rows.json": ROWS,
    "wrapped.json": {"messages": ROWS},
    "pandas.json": {key: {str(n): row.get(key) for n, row in enumerate(ROWS)} for key in ROWS[1]},
    "nested.jsonl": [
        {
            "thread_id": "7",
            "messages": [{**row, "reply_to": 0 if n else None} for n, row in enumerate(ROWS)],
        }
    ],
}


@pytest.mark.parametrize("name", FORMS)
def test_file_forms_give_the_same_threads(tmp_path, name):
    assert prepare_threads(write_file(tmp_path / name, FORMS[name]))[0] == EXPECTED


def test_parquet_encoding_and_mapped_columns(tmp_path):
    columns = {key: [row.get(key) for row in ROWS] for key in ROWS[0]}
    pq.write_table(pa.table({**columns, "reply_to": [float("nan"), 1, 1]}), tmp_path / "t.parquet")
    assert prepare_threads(tmp_path / "t.parquet")[0] == EXPECTED
    source = write_file(tmp_path / "t.csv", CSV.replace("speaker,text", "Wer,Was").encode("utf-16"))
    names = {"speaker": "wer", "text": "was"}
    assert prepare_threads(source, encoding="utf-16", columns=names)[0] == EXPECTED


def test_speaker_ignores_case_and_unicode_form(tmp_path):
    source = write_file(
        tmp_path / "t.csv", "thread_id,speaker,text\n1,Zoé,a\n1,ZOE\u0301,Zoe\u0301\n"
    )
    assert prepare_threads(source)[0]["1"] == [("user1", "a", None), ("user1", "user1", 0)]


def test_quotes_in_plain_tsv(tmp_path):
    source = write_file(
        tmp_path / "t.tsv", 'thread_id\tspeaker\ttext\n1\ta\t"hi" I said\n1\tb\t5"\n'
    )
    assert prepare_threads(source)[0]["1"] == [("user1", '"hi" I said', None), ("user2", '5"', 0)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        (HEADER, "no thread"),
        ("speaker,text\na,b\n", "no column 'thread_id'.*--find-threads"),
        ("thread_id,speaker,text\n1,a,b\n1,a,b,c\n", "line 3: 4 cells"),
        ('thread_id,speaker,text\n1,a,"b\n1,a,c\n', "line 2: a quoted cell"),
        ("thread_id,speaker,text\n,a,b\n", "line 2: 'thread_id' is empty"),
        ("thread_id,speaker,text\n1.23457E+17,a,b\n", "line 2: .* lost digits"),
        ("thread_id,speaker,text,reply_to\n1,a,b,1\n", "no id column"),
        ("thread_id,author,user,text\n1,a,b,c\n", "both 'author' and 'user'"),
        ("thread_id,speaker,text,time\n1,a,b,soon\n", "line 2: cannot read the time"),
        ("thread_id,speaker,text,split\n1,a,b,train\n1,a,c,test\n", "line 3: thread '1'"),
        ("thread_id,speaker,text\n1,a,b\n1,a,é\n".encode("cp1252"), "line 3: .*--encoding"),
        pytest.param("thread_id,speaker,text\n1,a," + "x" * 2**21, "line 2: .* limit", id="huge"),
    ],
)
def test_invalid_tables_are_rejected(tmp_path, content, message):
    with pytest.raises(MpcError, match=f"t.csv.*{message}"):
        prepare_threads(write_file(tmp_path / "t.csv", content))


def test_find_threads_links_unlinked_chat(tmp_path):
    text = "speaker,text,time\nana,Wifi is down,9:00\nbo7,ana: reboot,9:01\ncy9,Lunch?,19:00\n"
    text += "di4,cy9: yes,19:01\nana,,19:03\n"
    records, report = prepare_records(write_file(tmp_path / "t.csv", text), find_threads=True)
    assert [[(m["text"], m["link_origin"]) for m in r["messages"]] for r in records] == [
        [("Wifi is down", None), ("user1: reboot", "predicted")],
        [("Lunch?", None), ("user1: yes", "predicted")],
    ]
    assert sum_counts(report.dropped, "no text") == 1


def test_literal_quotes_do_not_merge_tsv_rows(tmp_path):
    texts = ['"quoted start', "second", 'screen is 15"', "last"]
    header = "thread_id\tspeaker\ttext\n"
    rows = "".join(f"1\tana\t{text}\n" for text in texts)
    assert prepare_texts(write_file(tmp_path / "t.tsv", header + rows)) == [texts]
    multiline = '2\tana\t"two\nlines"\n2\tbo7\tok\n'
    assert prepare_texts(write_file(tmp_path / "t.tsv", header + multiline)) == [
        ["two\nlines", "ok"]
    ]
    with pytest.raises(MpcError, match="line 2: a double quote either"):
        prepare_texts(write_file(tmp_path / "t.tsv", header + rows + multiline))


def write_workbook(path, sheets, merged_range=None):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if merged_range:
        workbook.worksheets[0].merge_cells(merged_range)
    workbook.save(path)
    return path


def test_workbook_with_title_merged_cells_and_other_sheets(tmp_path):
    rows = [
        ["Support export"],
        [],
        [None, "Thread ID", "Speaker", "Text", "Time", "Score", "Accepted"],
        [None, 7, "ana", "How many?", datetime(2024, 3, 1, 9), 1200, False],
        [None, None, "bo7", 42, datetime(2024, 3, 1, 9, 30), None, True],
    ]
    sheets = {"Posts": rows, "Members": [["id", "user"], [1, "ana"]], "Empty": []}
    source = write_workbook(tmp_path / "t.xlsx", sheets, merged_range="B4:B5")
    for path in (source, tmp_path):
        [record], _ = prepare_records(path)
        assert record["thread_id"] == "7"
        assert [(m["text"], m["time"], m["score"], m["accepted"]) for m in record["messages"]] == [
            ("How many?", 1709283600, 1200, False),
            ("42", 1709285400, None, True),
        ]


def test_every_sheet_of_messages_is_read(tmp_path):
    header = ["thread_id", "speaker", "text"]
    sheets = {name: [header, [1, "ana", name], [1, "bo7", f"re {name}"]] for name in ("Jan", "Feb")}
    source = write_workbook(tmp_path / "t.xlsx", sheets)
    assert prepare_texts(source) == [["Feb", "re Feb"], ["Jan", "re Jan"]]


def test_opendocument_workbook(tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(
        f"<table:table-row>{''.join(map(cell.format, row.split()))}</table:table-row>"
        for row in ("thread_id speaker text", "1 ana a", "1 bo7 b")
    )
    with zipfile.ZipFile(tmp_path / "t.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Posts">{rows}</table:table>')
    assert prepare_texts(tmp_path / "t.ods") == [["a", "b"]]


def test_invalid_workbooks_are_rejected(tmp_path):
    rows = [["thread_id", "speaker", "text"], [1.234567890123456e17, "ana", "hi"]]
    with pytest.raises(MpcError, match=r"sheet 'A', row 2: .* lost digits"):
        prepare_texts(write_workbook(tmp_path / "t.xlsx", {"A": rows}))
    with pytest.raises(MpcError, match=r"t\.xlsx is not a readable workbook"):
        prepare_texts(write_file(tmp_path / "t.xlsx", CSV))


METADATA_CSV = """\
thread_id,speaker,text,time,role,likes,accepted,subject,channel,url
1,zorblat,,2024-03-01 09:00,,,,Ask zorblat,help,https://example.org/u/zorblat
1,ana,Why?,2024-03-01 09:10,,"1,200",no,Re: Ask,help,
1,bo7,Because.,2024-03-01 09:30,Staff,-2,TRUE,,help,
"""


def test_metadata_columns_are_saved_and_redacted(tmp_path):
    source = write_file(tmp_path / "t.csv", METADATA_CSV)
    [record], _ = prepare_records(source, anonymize=False)
    assert (record["title"], record["channel"]) == ("Ask zorblat", "help")
    assert record["url"] == "https://example.org/u/zorblat"
    fields = ("time", "role", "score", "accepted", "link_origin")
    assert [tuple(map(message.get, fields)) for message in record["messages"]] == [
        (1709284200, None, 1200, False, None),
        (1709285400, "staff", -2, True, "sequential"),
    ]
    assert "zorblat" not in str(prepare_records(source)[0])


@pytest.mark.parametrize("score", ["-2.0", "(2)", "2-", "-2.00E+00", "−２"])
def test_score_and_role_spellings(tmp_path, score):
    content = METADATA_CSV.replace("Staff,-2", f"ＳＴＡＦＦ.,{score}")
    [record], _ = prepare_records(write_file(tmp_path / "t.csv", content))
    assert (record["messages"][1]["role"], record["messages"][1]["score"]) == ("staff", -2)


def test_metadata_column_of_another_type_is_only_an_error_if_named(tmp_path):
    source = write_file(tmp_path / "t.csv", METADATA_CSV.replace("-2", "0.87"))
    [record], report = prepare_records(source)
    assert [message["score"] for message in record["messages"]] == [None, None]
    assert "line 4: '0.87' is not an integer" in str(report)
    with pytest.raises(MpcError, match=r"line 4: the score '0\.87'"):
        prepare_records(source, columns={"score": "likes"})


WRONG_ID_CSV = """\
thread_id,id,message_id,in_reply_to,author,body
t1,m1,<a@x>,,oda,how do I build it?
t1,m2,<b@x>,<a@x>,timo,run make
t1,m3,<c@x>,<a@x>,oda,thanks
"""


@pytest.mark.parametrize("name", ["message_id", "Post Number"])
def test_id_is_the_column_that_reply_to_refers_to(tmp_path, name):
    source = write_file(tmp_path / "t.csv", WRONG_ID_CSV.replace("message_id", name))
    assert [parent for _, _, parent in prepare_threads(source)[0]["t1"]] == [None, 0, 0]


@pytest.mark.parametrize(
    "content",
    [WRONG_ID_CSV.replace("message_id", "header"), WRONG_ID_CSV.replace("@x>,<a@x>,", "@x>,oda,")],
    ids=["other ids", "speakers"],
)
def test_links_that_refer_to_no_id_column_are_rejected(tmp_path, content):
    with pytest.raises(MpcError, match=r"no value of 'in_reply_to'.*--columns id=NAME"):
        prepare_threads(write_file(tmp_path / "t.csv", content))
