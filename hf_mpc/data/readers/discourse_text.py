"""Convert the `raw` Markdown or `cooked` HTML of a Discourse post to plain Markdown."""

import re
from typing import TYPE_CHECKING, Any

from hf_mpc.data.readers.html_markdown import (
    convert_html,
    format_quotation,
    normalize_newlines,
    remove_html_comments,
    replace_outside_code,
)

if TYPE_CHECKING:
    from bs4 import BeautifulSoup

_INNERMOST_QUOTE = re.compile(
    r"\[quote(?:=[\"“]?(?P<attributes>[^\]\n]{0,200}?)[\"”]?)?\](?P<text>(?:(?!\[quote[=\]]).)*?)"
    r"\[/quote\]\n*",
    re.DOTALL,
)
_MAX_QUOTE_DEPTH = 10
_QUOTED_POST = re.compile(
    r'\[quote=[^\]\n]{0,200}?post: ?(\d+), ?topic: ?(\d+)|data-post="(\d+)" data-topic="(\d+)"'
)


def convert_post(post: dict[str, Any]) -> str:
    """Return the text of `post`, from `raw` if it has that field and otherwise from `cooked`."""
    if not post.get("raw"):
        return convert_html(post.get("cooked") or "", _rewrite_cooked)
    text = remove_html_comments(normalize_newlines(str(post["raw"])))
    for _ in range(min(text.count("[/quote]"), _MAX_QUOTE_DEPTH)):
        text = replace_outside_code(_INNERMOST_QUOTE, _format_quote, text)
    return text.strip()


def find_quoted_post(post: dict[str, Any], topic_id: int) -> int | None:
    """Return the number of the first post of `topic_id` that `post` quotes, or None."""
    for match in _QUOTED_POST.finditer(str(post.get("raw") or post.get("cooked") or "")):
        post_number, quoted_topic_id = map(int, filter(None, match.groups()))
        if quoted_topic_id == topic_id:
            return post_number
    return None


def _format_quote(quote: re.Match[str]) -> str:
    attributes = quote["attributes"] or ""
    username = re.search(r"username: ?([^,]+)", attributes)
    speaker = username[1] if username else attributes.partition(",")[0]
    return format_quotation(quote["text"], speaker.strip()) + "\n"


def _rewrite_cooked(tree: "BeautifulSoup") -> None:
    for element in tree.find_all(class_=True):
        classes = element.get_attribute_list("class")
        if "mention" in classes:
            element.replace_with(element.get_text())
        elif element.name == "aside" and "quote" in classes:
            if title := element.find("div", class_="title", recursive=False):
                # Without a username, the title is either "name:" or a link to another topic.
                link = title.find("a", href=True)
                username = element.get("data-username")
                if link and not username:
                    title.replace_with(str(link["href"]))
                else:
                    name = username or title.get_text().strip().removesuffix(":")
                    title.replace_with(f"@{name} wrote:")
            element.name = "div"
        elif element.name == "aside" and "onebox" in classes:  # the preview of a pasted URL
            link = element.find("a", href=True)
            element.name = "p"
            element.string = str(element.get("data-onebox-src") or (link["href"] if link else ""))
        elif "meta" in classes or "avatar" in classes or "poll-info" in classes:
            element.extract()
        elif "hashtag-cooked" in classes or "hashtag" in classes or "mention-group" in classes:
            element.replace_with(element.get_text())
