"""Convert the HTML of a post to Markdown, and edit Markdown without changing its code."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bs4 import BeautifulSoup

_CODE = re.compile(
    r"^[ \t>]*(?P<fence>`{3,}+|~{3,}+)[^`\n]*\n.*?(?:^[ \t>]*(?P=fence)[`~]*[ \t]*$|\Z)"
    r"|(?<!`)(?P<ticks>`{1,3})(?!`)[^\n]{1,1000}?(?<!`)(?P=ticks)(?!`)",
    re.MULTILINE | re.DOTALL,
)
# An unterminated comment extends to the end of the text, as in a browser.
_CODE_OR_COMMENT = re.compile(
    rf"{_CODE.pattern}|(?P<comment>^ {{0,3}}<!--.*?(?:-->\n*|\Z))", _CODE.flags
)


def convert_html(html: str, rewrite: Callable[["BeautifulSoup"], None] | None = None) -> str:
    """Return `html` as Markdown. Each `<pre>` becomes a fenced block with its whitespace intact.

    Args:
        html: An HTML fragment or document.
        rewrite: Edits the parsed tree before conversion, to replace markup specific to a site.
    """
    # Format detection imports every reader, and should not pay for these imports.
    from bs4 import BeautifulSoup

    from hf_mpc.data.readers.html_converter import CONVERTER

    # The wrapper keeps BeautifulSoup from warning about input that resembles a URL or XML.
    tree = BeautifulSoup(f"<div>{normalize_newlines(html)}</div>", "html.parser")
    if rewrite:
        rewrite(tree)
    try:
        return str(CONVERTER.convert_soup(tree)).strip()
    except RecursionError:  # hundreds of unclosed tags, as some mail clients write
        return tree.get_text("\n").strip()


def normalize_newlines(text: str) -> str:
    """Return `text` with CRLF line endings replaced by LF."""
    return text.replace("\r\n", "\n")


def replace_outside_code(
    pattern: re.Pattern[str], replace: Callable[[re.Match[str]], str], markdown: str
) -> str:
    """Apply `pattern.sub(replace, ...)` to the matches that start outside `markdown`'s code."""
    if not pattern.search(markdown):
        return markdown
    is_code = bytearray(len(markdown) + 1)
    for code in _CODE.finditer(markdown):
        is_code[code.start() : code.end()] = b"\1" * len(code[0])
    return pattern.sub(lambda m: m[0] if is_code[m.start()] else replace(m), markdown)


def remove_html_comments(markdown: str) -> str:
    """Remove the comment blocks outside code, which hold the instructions of post templates."""
    if "<!--" not in markdown:
        return markdown
    return _CODE_OR_COMMENT.sub(lambda match: "" if match["comment"] else match[0], markdown)


def format_quotation(text: str, speaker: str | None = None) -> str:
    """Return `text` as a Markdown block quote, after an attribution line if `speaker` is given."""
    lines = [f"> {line}" if line else ">" for line in text.strip("\n").split("\n")]
    return "\n".join([f"@{speaker} wrote:", *lines] if speaker else lines) + "\n"
