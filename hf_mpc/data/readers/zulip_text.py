"""Convert a Zulip message, rendered as HTML or written in Zulip's Markdown, to plain Markdown."""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from hf_mpc.data.readers.html_markdown import (
    convert_html,
    format_quotation,
    normalize_newlines,
    replace_outside_code,
)

if TYPE_CHECKING:
    from bs4 import BeautifulSoup

# Takes a mentioned person's name and user id, if known, and returns the speaker.
ResolveMention = Callable[[str, str | None], str]

_MAX_QUOTE_DEPTH = 10
_WILDCARDS = ("all", "everyone", "stream", "channel", "topic")
# "Quote and reply" starts with a silent mention and a link to the message, in any language.
_ATTRIBUTION_MARKDOWN = r"\[[^\]\n]{1,30}\]\(\S*/near/(?P<message_id>\d+)\)(?: in #\*\*.*?\*\*)?:"
_QUOTED_MESSAGE = re.compile(
    rf'/near/(?P<html_id>\d+)"[^\n]*:</p>\s*<blockquote>|{_ATTRIBUTION_MARKDOWN}\s*(?:```|~~~)'
)
_MARKUP = re.compile(
    rf"@_?\*\*(?P<name>[^*|\n]*)(?:\|(?P<user_id>\d+))?\*\*(?: {_ATTRIBUTION_MARKDOWN})?"
    r"|@_?\*(?P<group>[^*\n]+)\*|#\*\*(?P<channel>[^*\n]+)\*\*|<time:(?P<time>[^>\n]+)>"
)
_QUOTE_BLOCK = re.compile(
    r"^(?P<fence>`{3,}+|~{3,}+) ?(?P<language>[^`\n]*)\n(?P<text>.*?)(?:^(?P=fence)[ \t]*$|\Z)",
    re.MULTILINE | re.DOTALL,
)


def find_quoted_message(content: str) -> str | None:
    """Return the id of the first message that `content` quotes with "Quote and reply"."""
    match = _QUOTED_MESSAGE.search(content)
    return match and (match["html_id"] or match["message_id"])


def convert_rendered(html: str, resolve_mention: ResolveMention) -> str:
    """Return the rendered message `html` as Markdown, with mentions written as `@speaker`."""

    def rewrite_tree(tree: "BeautifulSoup") -> None:
        for link in tree.find_all("a", href=re.compile(r"/near/\d+$")):
            paragraph = link.parent
            mention = link.find_previous_sibling("span", class_="user-mention")
            if mention and paragraph and paragraph.get_text().endswith(":"):
                paragraph.clear()
                paragraph.extend([mention, " wrote:"])
                paragraph.unwrap()
        for element in tree.find_all(class_=True):
            classes = element.get_attribute_list("class")
            if "user-mention" in classes:
                name, user_id = element.get_text().removeprefix("@"), element.get("data-user-id")
                element.replace_with(
                    _format_mention(name, str(user_id) if user_id else None, resolve_mention)
                )
            elif "katex" in classes and (source := element.find("annotation")):
                element.replace_with(f"$${source.get_text()}$$")
            elif {"stream", "stream-topic", "message-link"}.intersection(classes):
                element.unwrap()
            elif {"message_embed", "message_inline_image", "inline-preview-twitter"}.intersection(
                classes
            ):
                element.extract()  # the preview of a link that the text also holds

    return convert_html(html, rewrite_tree)


def convert_markdown(source: str, resolve_mention: ResolveMention) -> str:
    """Return `source` without Zulip's extensions, with mentions written as `@speaker`."""

    def format_markup(match: re.Match[str]) -> str:
        if match["name"] is not None:
            mention = _format_mention(match["name"], match["user_id"], resolve_mention)
            return f"{mention} wrote:" if match["message_id"] else mention
        if match["channel"]:
            return "#" + match["channel"].replace(">", " > ")
        return match["time"] or f"@{match['group']}"

    return replace_outside_code(_MARKUP, format_markup, _convert_quotes(normalize_newlines(source)))


def _convert_quotes(source: str, depth: int = 0) -> str:
    def format_block(block: re.Match[str]) -> str:
        if block["language"].strip() not in ("quote", "quoted") or depth == _MAX_QUOTE_DEPTH:
            return block[0]
        return format_quotation(_convert_quotes(block["text"], depth + 1))

    return _QUOTE_BLOCK.sub(format_block, source)


def _format_mention(name: str, user_id: str | None, resolve_mention: ResolveMention) -> str:
    is_wildcard = name in _WILDCARDS or user_id == "*"
    return f"@{name if is_wildcard else resolve_mention(name, user_id)}"
