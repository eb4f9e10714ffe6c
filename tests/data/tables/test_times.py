"""The times of a table, and the order of its rows."""

from datetime import datetime

import pytest

from hf_mpc.errors import MpcError
from tests.data.helpers import prepare_records, prepare_texts, write_file


def write_timed_table(directory, times, reverse=True):
    """Write one thread whose texts m0, m1, ... have `times`."""
    rows = [f'1,ana,m{index},"{time}"' for index, time in enumerate(times)]
    lines = ["thread_id,speaker,text,time", *(reversed(rows) if reverse else rows)]
    return write_file(directory / "t.csv", "\n".join(lines))


def get_times(source, **options):
    [record], _ = prepare_records(source, **options)
    return [message["time"] for message in record["messages"]]


@pytest.mark.parametrize("reverse", [False, True], ids=["oldest first", "newest first"])
@pytest.mark.parametrize(
    "times",
    [
        ("2024-03-01T12:00:00+02:00", "2024-03-01T11:00:00Z", "2024-03-01 11:30"),
        ("02/01/2024 9:00", "13/01/2024 9:00", "01/02/2024 9:00"),
        ("1/2/24 9:00 AM", "1/2/24 1:00 PM", "1/13/24 9:00 AM"),
        ("02.01.2024", "01.02.2024", "01.03.2024"),
        ("Jan 9, 2024 9:00", "10 January 2024", "Thu, 01 Feb 2024 10:00:00 GMT"),
        ("999999999", "1700000000000", "1700000001.5"),
        ("23:50", "0:10", "0:20"),
        ("Dec 31 23:50", "Jan 1 00:10", "Jan 2 08:00"),
        ("24-03-14 08:00", "24-04-02 11:00", "24-05-01 10:00"),
        ("14/03/24", "02/04/24", "01/05/24"),
        ("2024-03-01", "2024-03-01", "2024-03-02"),
    ],
)
def test_messages_are_sorted_by_time(tmp_path, times, reverse):
    assert prepare_texts(write_timed_table(tmp_path, times, reverse)) == [["m0", "m1", "m2"]]


@pytest.mark.parametrize("times", [("9:00", "22:00", "8:00"), ("Jan 5", "Sep 3", "Mar 1")])
def test_long_gap_without_date_keeps_the_row_order(tmp_path, times):
    source = write_timed_table(tmp_path, times, reverse=False)
    assert prepare_texts(source) == [["m0", "m1", "m2"]]
    assert get_times(source) == [None] * 3


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-14 12:00",
        "14.03.2024 12:00",
        "3/14/24 12:00 PM",
        "1710417600000",
        "45365.5",
        "20240314120000",
        "Thu Mar 14 2024 14:00:00 GMT+0200 (Eastern European Standard Time)",
        "14 March 2024 7:00 EST",
    ],
)
def test_saved_time_is_unix_seconds(tmp_path, text):
    expected = datetime.fromisoformat("2024-03-14T12:00Z").timestamp()
    assert get_times(write_timed_table(tmp_path, [text, text])) == [expected] * 2


def test_ambiguous_dates_need_the_date_order(tmp_path):
    source = write_timed_table(tmp_path, ["02/01/2024", "01/02/2024"])
    with pytest.raises(MpcError, match=r"line 2: 01/02/2024 .* --date-order"):
        prepare_texts(source)
    assert prepare_texts(source, date_order="dmy") == [["m0", "m1"]]
    assert prepare_texts(source, date_order="mdy") == [["m1", "m0"]]


def test_ambiguous_dates_that_sort_alike_are_not_saved(tmp_path):
    source = write_timed_table(tmp_path, ["03/01/2024", "03/02/2024"])
    assert prepare_texts(source) == [["m0", "m1"]]
    assert get_times(source) == [None, None]
    assert get_times(source, date_order="mdy") == [1709251200, 1709337600]


def test_another_file_settles_the_date_order(tmp_path):
    header = "thread_id,speaker,text,time\n"
    write_file(tmp_path / "a.csv", header + "a,ana,late,01/02/2024\na,bo7,early,02/01/2024\n")
    write_file(tmp_path / "b.csv", header + "b,ana,x,13/01/2024\nb,bo7,y,14/01/2024\n")
    assert prepare_texts(tmp_path) == [["early", "late"], ["x", "y"]]


@pytest.mark.parametrize(
    "rows",
    [
        ["2,a,2024-03-02", "2,b,2024-03-02", "1,a,2024-03-01", "1,b,2024-03-01"],
        ["1,a,2024-03-02", "1,b,2024-03-01", "1,c,2024-03-02", "1,d,2024-03-01"],
    ],
    ids=["newest thread first", "shuffled"],
)
def test_equal_times_in_unknown_direction_are_rejected(tmp_path, rows):
    lines = ["thread_id,text,date,speaker", *(f"{row},ana" for row in rows)]
    source = write_file(tmp_path / "t.csv", "\n".join(lines))
    with pytest.raises(MpcError, match=r"line \d: several messages .* order is ambiguous"):
        prepare_texts(source)
    assert prepare_texts(source, columns={"time": "", "date": ""})[0][:2] == ["a", "b"]
