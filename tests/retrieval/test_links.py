import pytest

from tests.retrieval.helpers import DAY, START_TIME, build_test_index, make_thread


@pytest.mark.parametrize(
    ("url", "text", "link_count"),
    [
        ("https://f.example/t/12", "[here](https://f.example/t/some-slug/12/3?u=ana)", 1),
        ("https://f.example/t/slug/12", "http://f.example/t/12/4, or https://f.example/t/12.", 1),
        ("https://f.example/t/12", "https://f.example/t/3/12 https://f.example/t/123", 0),
        ("https://f.example/t/12", "https://other.example/t/printer-setup/12", 0),
        ("https://github.com/o/r/issues/5", "https://github.com/O/R/issues/5#issuecomment-1", 1),
        ("https://github.com/o/r/issues/5", "https://github.com/o/other/issues/5", 0),
        ("https://qa.example/q/5", "<https://qa.example/questions/5/printer-setup>", 1),
        ("https://www.reddit.com/comments/a1", "https://old.reddit.com/r/x/comments/a1/slug/", 1),
        ("https://bb.example/view.php?t=5", "https://bb.example/view.php?t=5#p2", 1),
        ("https://bb.example/view.php?t=5", "https://bb.example/view.php?t=6", 0),
        (None, "https://f.example/t/printer-setup/12/2", 1),
        (None, "https://other.example/t/unrelated-subject/12 https://other.example/t/12", 0),
    ],
)
def test_link_resolution(tmp_path, url, text, link_count):
    threads = [
        make_thread("12", "How?", text, day=0, title="Printer setup", url=url),
        make_thread("13", "Help", text, day=1),
    ]
    assert len(build_test_index(tmp_path, threads).data.arrays.links) == link_count


def test_site_of_an_archive_without_urls_is_inferred_from_a_link(tmp_path):
    threads = [
        make_thread("12", "How?", "Plug it in", day=0, title="Printer setup"),
        make_thread("13", "Help", "https://f.example/t/printer-setup/12", day=5),
        make_thread("14", "Stuck", "https://f.example/t/12", day=6),
    ]
    index = build_test_index(tmp_path, threads)
    assert len(index.data.arrays.links) == 2
    assert index.search("plug")[0]["url"] == "https://f.example/t/12"
    assert index.search("plug", before=START_TIME + DAY)[0]["url"] is None
