"""Format detection, and the errors for sources that no reader supports."""

import subprocess
import sys

import pytest

from hf_mpc.data.readers import READERS, load_reader
from hf_mpc.errors import MpcError
from tests.data.helpers import prepare_texts, write_file

IRC_LOG = "2024-01-01 10:00 <zorvik> is it down?\n2024-01-01 10:01 <quenby> zorvik: no\n"
TABLE = "thread_id,speaker,text\n1,ana,a\n1,bo7,b\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("sms.xml", '<?xml version="1.0"?>\n<smses><sms body="a"/></smses>', "it is XML: <smses>"),
        ("chat.html", "<!DOCTYPE html>\n<html><body>text, from</body></html>", "an HTML page"),
        ("chat.pdf", "%PDF-1.7\n", "a PDF document"),
        ("chat.db", b"SQLite format 3\0\x10", "a binary file"),
        ("notes.md", "# Minutes\n\nText from the meeting", "its first line is '# Minutes'"),
        ("site.7z", b"7z\xbc\xaf'\x1c\0", "archive; extract it"),
        ("empty.log", "", "it is empty"),
    ],
)
def test_unknown_file_is_rejected_by_name(tmp_path, name, content, message):
    with pytest.raises(MpcError, match=f"{name}.*{message}"):
        prepare_texts(write_file(tmp_path / name, content))
    with pytest.raises(MpcError, match=name):
        prepare_texts(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize(
    ("name", "text"), [("a.log", IRC_LOG), ("a.csv", TABLE)], ids=["irc", "csv"]
)
def test_wide_encoding_is_named_in_the_error(tmp_path, name, text, encoding):
    source = write_file(tmp_path / name, text.encode(encoding))
    for path in (source, tmp_path):
        with pytest.raises(MpcError, match=f"{name} is UTF-.* --encoding {encoding},"):
            prepare_texts(path)
    assert len(prepare_texts(source, encoding=encoding)) == 1
    write_file(source.with_stem("b"), text)
    with pytest.raises(MpcError, match=f"{name} is UTF-"):
        prepare_texts(tmp_path)


def test_named_columns_identify_a_table_with_any_suffix(tmp_path):
    source = write_file(tmp_path / "t.dat", TABLE.replace("speaker,text", "Wer,Was"))
    assert prepare_texts(source, columns={"speaker": "Wer", "text": "Was"}) == [["a", "b"]]


def test_every_registered_reader_loads():
    assert all(callable(load_reader(name).read) for name in READERS)


def test_help_lists_the_formats_without_importing_arrow():
    script = (
        "import sys, atexit; from hf_mpc.cli.main import main\n"
        "atexit.register(lambda: print({'pyarrow', 'numpy'} & sys.modules.keys()))\n"
        "main(['prepare', '--help'])"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert all(name in output for name in READERS)
    assert output.endswith("set()\n")
