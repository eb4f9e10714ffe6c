"""Detect the form of pasted text, and parse it."""

import re
from typing import Any

from pydantic_core import from_json

from hf_mpc.data.readers.whatsapp_lines import parse_entries
from hf_mpc.errors import MpcError
from hf_mpc.schema import Message, check_thread, replace_surrogates
from hf_mpc.ui.pasting.base import PastedThread
from hf_mpc.ui.pasting.copied_chat import parse_copied_chat
from hf_mpc.ui.pasting.exports import read_export
from hf_mpc.ui.pasting.lines import parse_message_lines

_MAX_LINE_COUNT = 20_000
_JSON_START = re.compile(r'\s*(?:\{|\[\s*(?:[\[\]{"]|$))')
_JSON_EXAMPLE = '[{"speaker": "ana", "text": "Hello"}]'
_TABLE_HEADER = re.compile(r'[\w "-]{1,40}(?:(?P<delimiter>[,\t;])[\w "-]{1,40})+')
# WhatsApp omits the year from messages that are copied on a phone: [06/01, 10:31] Ana: Hi
_YEARLESS_DATE = re.compile(r"(?m)^(\u200e?\[\d\d?([./-])\d\d?)\.?(?=,? \d\d?[:.]\d\d)")


def parse_pasted_text(text: str, max_message_count: int) -> tuple[list[Message], list[str]]:
    """Return the thread in `text`, and notes on the parts of `text` that became no message.

    Raises:
        MpcError: `text` is not understood, or has more than `max_message_count` messages.
    """
    text = replace_surrogates(text).removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise MpcError("paste a thread first: JSON, or a line such as 'ana: Hello' per message")
    if text.count("\n") > _MAX_LINE_COUNT:
        raise MpcError(f"this has more than {_MAX_LINE_COUNT:,} lines; paste one thread")
    thread = _parse_json(text) if _JSON_START.match(text) else _parse_text(text)
    if not thread.messages and thread.notes:
        raise MpcError(f"this has no messages with text. {' '.join(thread.notes)}")
    messages = check_thread(thread.messages)
    if len(messages) > max_message_count:
        raise MpcError(f"this has {len(messages):,} messages; paste at most {max_message_count:,}")
    return messages, thread.notes


def _parse_json(text: str) -> PastedThread:
    suffix = ".json"
    try:
        content = from_json(text)  # unlike json.loads, it rejects an escaped lone surrogate
    except ValueError as error:
        try:
            content, suffix = [from_json(x) for x in text.split("\n") if x.strip()], ".jsonl"
        except ValueError:
            raise MpcError(
                f"this is not JSON ({error}); paste a list such as {_JSON_EXAMPLE}"
            ) from None
    messages: Any = content.get("messages", [content]) if isinstance(content, dict) else content
    if not messages or (isinstance(messages, list) and any(map(_is_native_message, messages))):
        is_row = isinstance(content, dict) and "messages" in content  # it may have a title
        return PastedThread(check_thread(content if is_row else messages))
    if thread := read_export(text, suffix):
        return thread
    raise MpcError(
        f"this JSON is in no known chat format; paste a list such as {_JSON_EXAMPLE}, or messages "
        'with "role" and "content"'
    )


def _is_native_message(value: Any) -> bool:
    """Return whether `value` is a message as `reply` takes it, and not a row of a table."""
    return isinstance(value, dict) and "speaker" in value and "thread_id" not in value


def _parse_text(text: str) -> PastedThread:
    lines = text.split("\n")
    first_line = next(filter(str.strip, lines))
    dated_text = _YEARLESS_DATE.sub(r"\1\g<2>2000", text.strip())
    if any(parse_entries(dated_text.split("\n")[:1])):
        entries = list(parse_entries(dated_text.split("\n")))
        if any(entry.author for entry in entries):
            return read_export(dated_text, ".txt", "whatsapp") or PastedThread()
    if header := _TABLE_HEADER.fullmatch(first_line):
        suffix = ".tsv" if header["delimiter"] == "\t" else ".csv"
        if thread := read_export(text.strip("\n"), suffix):
            return thread
    return parse_copied_chat(lines) or parse_message_lines(lines)
