"""Several tables in one source."""

import pytest

from tests.data.helpers import prepare_texts, write_file

LINKED = "thread_id,id,reply_to,speaker,text"
FLAT = "thread_id,speaker,text"
SEPARATE = [["printer", "toner"], ["refund", "form"]]


def write_tables(directory, header, tables):
    for name, rows in tables.items():
        write_file(directory / name, "\n".join([header, *rows.split()]))
    return directory


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        (LINKED, "1,1,,ana,printer 1,2,1,raj,toner", "1,1,,kim,refund 1,2,1,lee,form"),
        (LINKED, "1,a,,ana,printer 1,b,a,raj,toner", "1,c,,kim,refund 1,d,c,lee,form"),
        (FLAT, "t1,ana,printer t1,raj,toner", "t1,ana,refund t1,raj,form"),
    ],
    ids=["same message ids", "other message ids", "no message ids"],
)
@pytest.mark.parametrize("names", [("jan.csv", "feb.csv"), ("a/t.csv", "b/t.csv")])
def test_files_that_reuse_thread_ids_stay_separate(tmp_path, header, first, second, names):
    source = write_tables(tmp_path, header, dict(zip(names, (first, second), strict=True)))
    assert prepare_texts(source) == SEPARATE


@pytest.mark.parametrize(
    ("header", "tables"),
    [
        (LINKED, {"jan.csv": "1,1,,ana,a 1,2,1,raj,b", "feb.csv": "1,3,2,ana,c"}),
        (LINKED, {"a.csv": "1,1,,ana,a 1,2,1,raj,b", "b.csv": "1,2,1,raj,b 1,3,2,ana,c"}),
        (FLAT, {"a.csv": "815,ana,a 815,raj,b", "b.csv": "815,ana,c"}),
        (FLAT, {"part2.csv": "1,ana,a 1,raj,b", "part10.csv": "1,ana,c"}),
        (FLAT, {"a.csv": "1,ana,a 1,raj,b", "b.csv": "1,ana,a 1,raj,b 1,ana,c"}),
    ],
    ids=["link across files", "overlap", "global thread ids", "parts", "overlap without ids"],
)
def test_thread_continues_across_files(tmp_path, header, tables):
    assert prepare_texts(write_tables(tmp_path, header, tables)) == [["a", "b", "c"]]


QUESTION = "oda,2024-01-02 10:00,my wallet does not sync?\n"
REPLIES = "timo,2024-01-02 10:01,oda: which version?\noda,2024-01-02 10:02,timo: the newest\n"
CHAT_HEADER = "Author,Date,Content\n"


@pytest.mark.parametrize("overlap", ["", QUESTION], ids=["disjoint", "overlapping"])
@pytest.mark.parametrize(
    "names", [("1.csv", "2.csv"), ("help.csv", "help [part 2].csv"), ("01/a.csv", "02/a.csv")]
)
def test_parts_of_one_channel_are_linked_together(tmp_path, names, overlap):
    write_file(tmp_path / names[0], CHAT_HEADER + QUESTION)
    write_file(tmp_path / names[1], CHAT_HEADER + overlap + REPLIES)
    assert prepare_texts(tmp_path, find_threads=True) == [
        ["my wallet does not sync?", "oda: which version?", "timo: the newest"]
    ]


def test_numbered_channels_of_the_same_period_stay_separate(tmp_path):
    for room in (1, 2):
        rows = f"oda,2024-01-02 10:0{room},help {room}?\ntimo,2024-01-02 10:05,oda: yes {room}\n"
        write_file(tmp_path / f"room{room}.csv", CHAT_HEADER + rows)
    assert prepare_texts(tmp_path, find_threads=True) == [
        ["help 1?", "oda: yes 1"],
        ["help 2?", "oda: yes 2"],
    ]
