"""Convert Slack's message markup and Block Kit blocks to plain text."""

import re
from collections.abc import Callable, Mapping
from html import escape
from typing import Any

from hf_mpc.data.readers.chat_channels import format_link

_MARKUP = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")


def convert_markup(
    markup: str, resolve_user: Callable[[str, str | None], str], channel_names: Mapping[str, str]
) -> str:
    """Return `markup` as a member of the channel sees it.

    Args:
        markup: A message's `text`, with references in angle brackets and HTML escapes.
        resolve_user: Returns the speaker name for a user id and the mention's optional label.
        channel_names: Maps the ids of public channels to their names.
    """

    def convert_reference(reference: re.Match[str]) -> str:
        target, label = reference.groups()
        if target.startswith("@"):
            return "@" + resolve_user(target[1:], label)
        if target.startswith("#"):
            return "#" + (label or channel_names.get(target[1:], "channel"))
        if target.startswith("!"):
            keyword = target[1:].partition("^")[0]
            return f"@{keyword}" if label in (None, "", keyword) else label
        if target.startswith(("mailto:", "tel:")):
            return label or target.partition(":")[2]
        return format_link(label, target) if label or ":" in target else reference[0]

    text = _MARKUP.sub(convert_reference, markup)
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").strip()


def convert_blocks(blocks: list[dict[str, Any]]) -> str:
    """Return the text of a message's `blocks` in the markup that `convert_markup` takes."""
    return "\n".join(filter(None, (_convert_element(block).rstrip("\n") for block in blocks)))


def _convert_element(element: dict[str, Any]) -> str:
    children = element.get("elements") or []
    match element.get("type"):
        case "rich_text" | "context":
            return convert_blocks(children)
        case "section" | "header":
            return convert_blocks(
                list(filter(None, [element.get("text"), *element.get("fields", [])]))
            )
        case "rich_text_section":
            return "".join(map(_convert_element, children))
        case "rich_text_preformatted":
            return f"```\n{''.join(map(_convert_element, children))}\n```"
        case "rich_text_quote":
            return re.sub("(?m)^", "&gt; ", "".join(map(_convert_element, children)))
        case "rich_text_list":
            is_ordered = element.get("style") == "ordered"
            return "\n".join(
                f"{f'{number}.' if is_ordered else '-'} {_convert_element(child)}"
                for number, child in enumerate(children, 1)
            )
        case "mrkdwn":
            return element["text"]
        case "text" | "plain_text" | "markdown":
            text = escape(element["text"], quote=False)
            return f"`{text}`" if (element.get("style") or {}).get("code") else text
        case "link":
            return f"<{escape(element['url'] + '|' + element.get('text', ''), quote=False)}>"
        case "user":
            return f"<@{element['user_id']}>"
        case "channel":
            return f"<#{element['channel_id']}>"
        case "usergroup":
            return "<!subteam>"
        case "broadcast":
            return f"<!{element['range']}>"
        case "emoji":
            return f":{element['name']}:"
        case "date":
            return element.get("fallback", "")
    return ""
