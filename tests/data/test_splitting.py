"""Splits by time, splits named by the source, and the `--helpers` option."""

import json
from pathlib import PurePosixPath

import pytest

from hf_mpc.cli.main import main
from hf_mpc.data.splits import infer_split_from_path
from hf_mpc.errors import MpcError
from tests.data.helpers import prepare_records, prepare_splits, sum_counts, write_file
from tests.shared_data import require_corpus

DATES = "2023-01-01,2024-01-01"
FORUM = """\
thread_id,speaker,text,time
old,ana,q1,2022-05-01
old,zorblat,a1,2022-05-02
old,ana,thanks,2022-05-03
revived,bo7,q2,2022-12-30
revived,zorblat,a2,2022-12-31 23:59:59
revived,quenby,late,2023-01-01
revived,quenby,undated and late,
unanswered,cy9,q3,2022-12-31
unanswered,quenby,late answer,2024-02-01
middle,ana,q4,2023-01-01
middle,quenby,a4,2023-06-01
middle,quenby,late again,2024-01-01
new,bo7,q5,2024-01-01
new,quenby,a5,2024-01-02
new,Zorblat,b5,2025-01-02
"""


def get_texts(splits):
    return {
        split: {thread: [m["text"] for m in messages] for thread, messages in threads.items()}
        for split, threads in splits.items()
    }


@pytest.fixture
def forum(tmp_path):
    return write_file(tmp_path / "forum.csv", FORUM)


def test_no_thread_has_a_message_from_after_its_period(forum):
    splits, report = prepare_splits(forum, split="time", split_dates=DATES)
    assert get_texts(splits) == {
        "train": {"old": ["q1", "a1", "thanks"], "revived": ["q2", "a2"]},
        "validation": {"middle": ["q4", "a4"]},
        "test": {"new": ["q5", "a5", "b5"]},
    }
    assert sum_counts(report.dropped, "after the end") == 4
    assert [period["threads_opened"] for period in report.periods.values()] == [3, 1, 1]


def test_default_dates_hold_out_the_latest_tenths(tmp_path):
    rows = [
        {"thread_id": n, "speaker": speaker, "text": f"{speaker} {n}", "time": 1.7e9 + n * 1000}
        for n in range(50)
        for speaker in ("a", "b")
    ]
    splits, _ = prepare_splits(write_file(tmp_path / "test.jsonl", rows), split="time")
    assert [sorted(map(int, threads)) for threads in splits.values()] == [
        list(range(40)),
        list(range(40, 45)),
        list(range(45, 50)),
    ]


def test_thread_without_dates_is_in_no_period(tmp_path):
    source = write_file(tmp_path / "t.csv", FORUM + "undated,ana,q,\nundated,bo7,a,\n")
    splits, report = prepare_splits(source, split_dates=DATES)
    assert all("undated" not in threads for threads in splits.values())
    assert sum_counts(report.dropped, "no date") == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "random"}, "use one of hash, time"),
        ({"split": "hash", "split_dates": DATES}, "applies to --split time"),
        ({"split_dates": "2023-01-01"}, "expected the first days"),
        ({"split_dates": "01/02/2023,01/02/2024"}, "expected the first days"),
        ({"split_dates": "2024-01-01,2023-01-01"}, "must not start after"),
        ({"split_dates": "2001-01-01,2024-01-01"}, "train split empty.*from 2022-05-01"),
        ({"split_dates": "2023-01-01,2030-01-01"}, "test split empty.*to 2024-01-01"),
        ({"split": "time", "columns": {"time": ""}}, "needs the date of each thread"),
        ({"helpers": "zorblatt"}, "not a speaker.*did you mean 'zorblat'"),
        ({"helpers": "top:0"}, "top:N"),
        ({"helpers": "top:2,ana"}, "top:N alone"),
    ],
)
def test_invalid_options_are_rejected(forum, options, message):
    with pytest.raises(MpcError, match=message):
        prepare_splits(forum, **options)


@pytest.mark.parametrize(
    ("helpers", "expected"),
    [("top:1", {"a1", "a2", "b5"}), ("top:9", {"a1", "a2", "b5"}), ("@QUENBY", {"a4", "a5"})],
)
def test_helpers_get_their_role_in_every_split(forum, helpers, expected):
    records, _ = prepare_records(forum, split_dates=DATES, helpers=helpers)
    roles = {m["text"]: m["role"] for record in records for m in record["messages"]}
    assert {text for text, role in roles.items() if role} == expected
    assert set(roles.values()) == {"helper", None}


def test_command_saves_split_and_roles_without_names(forum, tmp_path):
    options = ["--split", "time", "--split-dates", DATES, "--helpers", "top:1"]
    assert main(["prepare", str(forum), "--out", str(tmp_path / "out"), *options]) == 0
    text = (tmp_path / "out/dataset.json").read_text()
    metadata = json.loads(text)
    assert metadata["split"] == {"method": "time", "dates": DATES.split(",")}
    assert (metadata["format_version"], metadata["roles"]) == (2, ["helper"])
    assert "zorblat" not in text


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("data/train/a.log", "train"),
        ("dev.log", "validation"),
        ("chat_dev.csv", "validation"),
        ("test-00000-of-00002.parquet", "test"),
        ("logs/#blender-dev.log", None),
        ("logs/#test.txt", None),
        ("logs/ubuntu-testing.log.gz", None),
        ("python-dev.mbox", None),
    ],
)
def test_split_is_inferred_from_path(path, expected):
    assert infer_split_from_path(PurePosixPath(path)) == expected


@pytest.mark.parametrize(
    ("names", "options"),
    [(("blender", "blender-dev"), {}), (("train", "dev"), {"split": "hash"})],
    ids=["channel name", "explicit hash"],
)
def test_files_named_dev_are_split_by_hash(tmp_path, names, options):
    for name in names:
        rows = [
            {"thread_id": f"{name}{n}", "speaker": speaker, "text": f"{name} {n}"}
            for n in range(30)
            for speaker in ("ana", "bo7")
        ]
        write_file(tmp_path / f"{name}.jsonl", rows)
    splits, _ = prepare_splits(tmp_path, **options)
    assert sum("dev" in thread for thread in splits["train"]) > 15


def test_slicer_forum_counts():
    source = require_corpus("slicer-forum")
    splits, report = prepare_splits(source, split_dates=DATES, helpers="top:20", anonymize=False)
    assert report.read == 96_427
    assert [period["threads_opened"] for period in report.periods.values()] == [12_214, 2557, 4276]
    assert max(m["time"] for thread in splits["train"].values() for m in thread) < 1_672_531_200
