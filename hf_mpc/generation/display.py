"""Format messages for a terminal."""

import re

from hf_mpc.schema import Message, Source

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_MAX_INDENT_DEPTH = 16


def format_message(message: Message) -> str:
    """Return `message` as, for example, `raj (to 0) [answer]: Try a reboot.`"""
    role = f" as {message['role']}" if message.get("role") else ""
    link = "" if message["reply_to"] is None else f" (to {message['reply_to']})"
    act = f" [{message['act']}]" if message["act"] else ""
    suffix = " [cut off at the token limit]" if message.get("truncated") else ""
    line = f"{message['speaker']}{role}{link}{act}: {message['text']}{suffix}"
    if sources := message.get("sources"):
        line += "\nSources:" + "".join(f"\n- {format_source(source)}" for source in sources)
    return _CONTROL_CHARACTERS.sub(" ", line).replace("\n", "\n    ")


def format_source(source: Source) -> str:
    """Return the title of `source`, or the start of its question, and its URL or id."""
    title = " ".join((source.get("title") or (source.get("question") or "")[:80]).split())
    location = source.get("url") or f"thread {source.get('thread_id')}"
    return f"{title} ({location})".strip()


def format_tree(messages: list[Message], first_new: int) -> str:
    """Indent each of `messages` under its parent, and star those from index `first_new` on."""
    paths: list[tuple[int, ...]] = []
    for index, message in enumerate(messages):
        parent = message["reply_to"]
        paths.append((index,) if parent is None else (*paths[parent], index))
    lines = []
    for *ancestors, index in sorted(paths):
        indent = "  " * min(len(ancestors), _MAX_INDENT_DEPTH)
        text = format_message({**messages[index], "reply_to": None}).replace("\n", "\n" + indent)
        lines.append(f"{'*' if index >= first_new else ' '} {indent}{index}. {text}")
    return "\n".join(lines)
