import pyarrow.parquet as pq
import pytest

from hf_mpc import MpcError, prepare
from tests.data.helpers import prepare_threads, write_chat_table, write_file

STATEMENT = "my employer moved the whole cluster to a cheaper provider last spring"


def prepare_without_oda(tmp_path, threads, **options):
    authors = write_file(tmp_path / "authors.txt", "\ufeff@ODA brandt\r\n\r\nnobody\r\n")
    source = write_chat_table(tmp_path / "t.jsonl", threads)
    return prepare_threads(source, exclude_authors=authors, **options)


@pytest.mark.parametrize("anonymize", [True, False])
def test_messages_are_dropped_and_links_repaired(tmp_path, anonymize):
    threads = {"t": [("timo", "why?"), ("Oda Brandt", STATEMENT), ("kira", "because")]}
    result, report = prepare_without_oda(tmp_path, threads, anonymize=anonymize)
    assert [(text, parent) for _, text, parent in result["t"]] == [("why?", None), ("because", 0)]
    assert report.dropped["written by an excluded author"] == 1
    assert "no author is named nobody" in str(report)


@pytest.mark.parametrize(
    "quotation",
    [
        f"> {STATEMENT}\n",
        "> my employer moved the whole\n> cluster to a cheaper provider\n",
        "On Monday, Oda Brandt <o@example.org> wrote:\n> words not in the source\n> > more\n",
        '[quote="Oda Brandt, post:1"]\nwords that are not in the source\n[/quote]\n',
        "[quote]moved the whole cluster to a cheaper provider[/quote]",
        "[10:02] <oda brandt> words that are not in the source\n",
    ],
)
def test_quotation_is_removed_from_any_thread(tmp_path, quotation):
    threads = {
        "own": [("Oda Brandt", STATEMENT)],
        "other": [("timo", "why?"), ("kira", f"{quotation}\nI agree")],
    }
    assert prepare_without_oda(tmp_path, threads)[0]["other"][1][1] == "I agree"


def test_short_and_unmarked_copies_are_removed_from_the_same_thread(tmp_path):
    replies = ["> last spring\n\nwhen?", f"{STATEMENT}\nreally?", 'you said "a cheaper provider"']
    messages = [("Oda Brandt", STATEMENT), ("kira", "> my employer")]
    threads = {"t": [("timo", "why?"), *messages, *(("kira", text) for text in replies)]}
    result, report = prepare_without_oda(tmp_path, threads)
    assert [text for _, text, _ in result["t"]] == ["why?", "when?", "really?", "you said [...]"]
    assert report.dropped["nothing but a quotation of an excluded author"] == 1


def test_words_that_the_author_only_quoted_stay(tmp_path):
    quotation = f"> {STATEMENT}\n\nsame here"
    threads = {"t": [("timo", STATEMENT), ("Oda Brandt", quotation), ("kira", quotation)]}
    result, _ = prepare_without_oda(tmp_path, threads)
    assert [text for _, text, _ in result["t"]] == [STATEMENT, quotation]


def test_title_of_an_excluded_author_is_dropped(tmp_path):
    rows = [{"thread_id": "t", "speaker": name, "text": "hi"} for name in ("oda", "timo", "kira")]
    rows[0]["title"] = STATEMENT
    authors = write_file(tmp_path / "authors.txt", "oda")
    prepare(write_file(tmp_path / "t.jsonl", rows), tmp_path / "out", exclude_authors=authors)
    assert "employer" not in str(pq.read_table(next(tmp_path.rglob("*.parquet"))).to_pylist())


@pytest.mark.parametrize(("content", "message"), [(None, "cannot read"), ("utf-16", "not UTF-8")])
def test_unreadable_author_list_is_rejected(tmp_path, content, message):
    authors = tmp_path / "authors.txt"
    if content:
        authors.write_text("oda", encoding=content)
    source = write_chat_table(tmp_path / "t.jsonl", {"t": [("oda", "hi"), ("timo", "hi")]})
    with pytest.raises(MpcError, match=f"authors.txt.*{message}"):
        prepare_threads(source, exclude_authors=authors)
