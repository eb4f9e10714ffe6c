import pytest

from hf_mpc.data.readers.html_markdown import convert_html, remove_html_comments


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<p>a_b * c &amp; <em>d</em></p>", "a_b * c & *d*"),
        ("<p>one<br>\ntwo<br>three</p>", "one\ntwo\nthree"),
        (
            '<pre><code class="lang-py">if a &lt; b:\n\n\n\t  x  = <b>1</b>\n</code></pre>',
            "```py\nif a < b:\n\n\n\t  x  = 1\n```",
        ),
        ('<pre class="lang-none">    indented\r\nend</pre>', "```\n    indented\nend\n```"),
        ("<pre>```\nnested\n```</pre>", "````\n```\nnested\n```\n````"),
        ("<ol><li>Run<pre>a\n  b</pre></li></ol>", "1. Run\n\n   ```\n   a\n     b\n   ```"),
        ('<a href="https://a.org/x_y">https://a.org/x_y</a>', "https://a.org/x_y"),
        ('<a href="https://a.org/long/path">a.org/lo…</a>', "https://a.org/long/path"),
        ('<a href="https://a.org/x" title="t">the docs</a>', "[the docs](https://a.org/x)"),
        ('<img class="emoji" alt=":+1:" src="/e.png"><img src="data:image/png;base64,AA">', ":+1:"),
        ("<html><head><title>t</title><style>p{}</style></head><p>x</p><script>y</script>", "x"),
        ("https://a.org/page.html", "https://a.org/page.html"),
        pytest.param("<font>" * 2000 + "deep", "deep", id="deep nesting"),
    ],
)
def test_convert_html(html, expected):
    assert convert_html(html) == expected


def test_comments_are_removed_outside_code_only():
    code = "```xml\n<!-- keep -->\n```\nUse `<!-- x -->`."
    assert remove_html_comments(f"<!-- Describe\n```\nthe bug -->\n{code}") == code
