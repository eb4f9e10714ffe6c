"""The external sort and the duplicate filter of the link stage."""

import io
import random

from hf_mpc.data import link_prediction
from hf_mpc.data.link_prediction import ChannelSpool, predict_links
from hf_mpc.data.report import Report
from hf_mpc.data.rows import UNLINKED_CHANNEL, UNLINKED_THREAD, Row, batch_rows
from hf_mpc.data.spool import BatchFile

START_TIME = 1.7e9


def link_files(files):
    channels, report = ChannelSpool(BatchFile(io.BytesIO())), Report()
    for rows in files:
        for table in batch_rows(rows, "line"):
            assert len(channels.take_unlinked(table)) == 0
    return [row for table in predict_links(channels, report) for row in table.to_pylist()], report


def build_row(text, seconds, unlinked=UNLINKED_CHANNEL, **fields):
    return Row(1, "help", "ana", text, time=START_TIME + seconds, unlinked=unlinked, **fields)


def test_rows_of_several_files_are_merged_in_time_order(monkeypatch):
    monkeypatch.setattr(link_prediction, "_RUN_ROWS", 4)
    rows = [build_row(f"m{index}", index) for index in range(60)]
    shuffled = random.Random(0).sample(rows, len(rows))
    linked, _ = link_files([shuffled[:25], shuffled[25:]])
    assert [row["text"] for row in linked] == [row.text for row in rows]


def test_copy_from_another_file_is_dropped_but_repeat_is_kept():
    first_file = [build_row("ok", 0, id="a1"), build_row("ok", 0, id="a2")]
    second_file = [build_row("ok", 0, id="b1"), build_row("reply", 5, id="b2", parent="b1")]
    linked, report = link_files([first_file, second_file])
    assert [row["id"] for row in linked] == ["a1", "a2", "b2"]
    assert (linked[2]["parent"], linked[2]["link_origin"]) == ("a1", "source")
    assert report.read == report.dropped.total() == 1


def test_unlinked_thread_keeps_its_id_and_gets_predicted_parents():
    rows = [build_row(f"m{index}", index * 86_400, UNLINKED_THREAD) for index in range(3)]
    linked, _ = link_files([rows])
    assert {row["thread"] for row in linked} == {"help"}
    assert [row["link_origin"] for row in linked if row["parent"]] == ["predicted"] * 2
