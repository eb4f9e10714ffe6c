"""Outputs replace only recorded files, never an input, and have one writer at a time."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from hf_mpc import MpcError
from hf_mpc.utils.atomic_io import atomic_directory, atomic_file, check_output, write_recorded_text
from hf_mpc.utils.manifest import MANIFEST_FILE, list_files

MARKER = "dataset.json"


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def read_files(directory):
    names = set(list_files(directory)) - {MANIFEST_FILE}
    return {name: (directory / name).read_text() for name in names}


def write_output(directory, files, marker=MARKER, **options):
    with atomic_directory(directory, overwrite=True, marker=marker, **options) as staging:
        write_files(staging, {marker: "{}", **files})


@pytest.fixture
def output(tmp_path):
    write_output(tmp_path / "out", {"threads/train": "old", "stale/test": "old"})
    return tmp_path / "out"


@pytest.fixture
def format1_outputs(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "formats" / "version-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def test_overwrite_replaces_recorded_files_and_keeps_all_others(output):
    user_files = {".git/HEAD": "ref", "notes.txt": "mine", "threads/notes.txt": "mine"}
    write_files(output, user_files)
    for text in ("new", "newer"):
        write_output(output, {"threads/train": text})
        assert read_files(output) == {MARKER: "{}", "threads/train": text, **user_files}
    assert not (output / "stale").exists()
    assert [path.name for path in output.parent.iterdir()] == ["out"]


@pytest.mark.parametrize("name", ["threads/train", "README.md", "D"])
def test_edited_or_colliding_user_file_is_never_replaced(output, name):
    write_files(output, {name: "mine"})
    expected = read_files(output)
    with pytest.raises(MpcError, match=f"{name} was .*edited"):
        write_output(output, {"threads/train": "new", "README.md": "new", "D/train": "new"})
    assert read_files(output) == expected


@pytest.mark.parametrize("content", ["{}", '{"format_version": 1}', "[]", "\x00"])
def test_unrelated_directory_with_a_marker_file_is_rejected(tmp_path, content):
    write_files(tmp_path, {MARKER: content})
    with pytest.raises(MpcError, match="not an earlier output"):
        write_output(tmp_path, {})
    assert read_files(tmp_path) == {MARKER: content}


def test_output_of_another_type_is_rejected(output):
    with pytest.raises(MpcError, match="not an earlier output"):
        write_output(output, {}, marker="run.json")


def test_input_is_never_replaced(output, tmp_path):
    (tmp_path / "link").symlink_to(output / "threads")
    for source in (output, output / "threads" / "train", tmp_path / "link"):
        with pytest.raises(MpcError, match="the input"):
            check_output(output, overwrite=True, marker=MARKER, inputs=[None, "a/hub-id", source])
    check_output(output, overwrite=True, marker=MARKER, inputs=[tmp_path])


def test_manifest_cannot_name_files_outside_the_output(output, tmp_path):
    write_files(tmp_path, {"outside": "old"})
    manifest = json.loads((output / MANIFEST_FILE).read_text())
    manifest["files"]["../outside"] = manifest["files"]["threads/train"]
    (output / MANIFEST_FILE).write_text(json.dumps(manifest))
    write_output(output, {})
    assert (tmp_path / "outside").read_text() == "old"


def test_second_writer_fails_while_the_first_runs(output):
    with atomic_directory(output, overwrite=True, marker=MARKER) as staging:
        write_files(staging, {MARKER: "first"})
        with pytest.raises(MpcError, match="another run is writing"):
            write_output(output, {})
    assert read_files(output) == {MARKER: "first"}


def test_failure_during_replacement_restores_the_earlier_output(output, monkeypatch):
    expected, move = read_files(output), shutil.move

    def fail_on_new_marker(source, destination):
        if source.parts[-2:] == ("new", MARKER):
            raise OSError("disk failure")
        move(source, destination)

    monkeypatch.setattr(shutil, "move", fail_on_new_marker)
    with pytest.raises(OSError, match="disk failure"):
        write_output(output, {"threads/train": "new"})
    assert read_files(output) == expected
    check_output(output, overwrite=True, marker=MARKER)


def test_file_added_later_is_recorded_until_the_user_edits_it(output):
    assert write_recorded_text(output, "evaluations/a.json", "1", marker=MARKER)
    assert write_recorded_text(output, "evaluations/a.json", "2", marker=MARKER)
    write_output(output, {"README.md": "generated"})
    assert not (output / "evaluations").exists()
    (output / "README.md").write_text("mine")
    assert not write_recorded_text(output, "README.md", "generated", marker=MARKER)
    assert read_files(output) == {MARKER: "{}", "README.md": "mine"}


@pytest.mark.parametrize(
    ("name", "marker"), [("bart", "run.json"), ("gpt2", "run.json"), ("data", MARKER)]
)
def test_format1_output_is_replaced(format1_outputs, name, marker):
    directory = format1_outputs / name
    write_files(directory, {"my_script.py": "mine"})
    write_output(directory, {"README.md": "new"}, marker)
    assert read_files(directory) == {marker: "{}", "README.md": "new", "my_script.py": "mine"}


def test_format1_card_is_kept_if_it_may_be_edited(format1_outputs):
    card = (format1_outputs / "parser" / "README.md").read_text()
    write_output(format1_outputs / "parser", {"README.md": "new"}, "parser.json")
    assert sorted(read_files(format1_outputs / "parser").values()) == [card, "new", "{}"]
    with (format1_outputs / "data" / "README.md").open("a") as file:
        file.write("My notes.")
    with pytest.raises(MpcError, match=r"README\.md was created or edited"):
        write_output(format1_outputs / "data", {"README.md": "new"})


def test_single_file_output_replaces_only_an_unedited_earlier_output(tmp_path):
    path = tmp_path / "cases.jsonl"

    def write_file(text, **options):
        with atomic_file(path, **options) as staging:
            staging.write_text(text)

    write_file("1", overwrite=False)
    with pytest.raises(MpcError, match="pass --overwrite"):
        write_file("2", overwrite=False)
    with pytest.raises(MpcError, match="is the input"):
        write_file("2", overwrite=True, inputs=[path])
    write_file("2", overwrite=True)
    assert path.read_text() == "2"
    path.write_text("mine")
    with pytest.raises(MpcError, match="not an unedited earlier output"):
        write_file("3", overwrite=True)
    assert path.read_text() == "mine"
