"""The markdownify converter behind `html_markdown.convert_html`."""

import re

from bs4 import Tag
from markdownify import MarkdownConverter

_LANGUAGE_CLASS = re.compile(r"\blang(?:uage)?-([\w+#-]+)")
_NO_LANGUAGE = ("auto", "none", "nohighlight", "plaintext", "text")


class _PostConverter(MarkdownConverter):
    """Overrides the conversions in which markdownify changes code or adds markup."""

    def convert_pre(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        code = text.strip("\n").rstrip()
        if not code:
            return ""
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", code))])
        return f"\n\n{fence}{_get_language(el)}\n{code}\n{fence}\n\n"

    def convert_br(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        if "_inline" in parent_tags:
            return " " + text
        # Renderers write "<br>\n", which is one line break.
        has_newline = isinstance(el.next_sibling, str) and el.next_sibling.startswith("\n")
        return text if has_newline and "pre" not in parent_tags else "\n" + text

    def convert_a(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        target, label = str(el.get("href") or ""), text.strip()
        if "_noformat" in parent_tags or not target or not label or target.startswith("#"):
            return text
        # Sites display a pasted URL without its scheme, or shorten it with an ellipsis.
        visible = label.removesuffix("...").removesuffix("…")
        if label.startswith("![") or target.removeprefix("mailto:") == label:
            return text
        if any(url.startswith(visible) for url in (target, target.partition("://")[2])) and (
            "." in visible and " " not in visible
        ):
            return text.replace(label, target)
        return text.replace(label, f"[{label}]({target})")

    def convert_img(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        source, description = str(el.get("src") or ""), str(el.get("alt") or "")
        if "emoji" in el.get_attribute_list("class") or source.startswith(("data:", "cid:")):
            return description
        return f"![{description}]({source})" if source else description

    def convert_head(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return ""


CONVERTER = _PostConverter(
    heading_style="atx", bullets="-", escape_asterisks=False, escape_underscores=False
)


def _get_language(block: Tag) -> str:
    elements = [element for element in (block, block.code) if element]
    classes = " ".join(name for e in elements for name in e.get_attribute_list("class") if name)
    match = _LANGUAGE_CLASS.search(classes)
    declared = block.parent.get("data-code-language") if block.parent else None
    language = (match[1] if match else str(declared or "")).lower()
    return "" if language in _NO_LANGUAGE or " " in language else language
