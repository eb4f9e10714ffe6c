"""Conversations as lists of messages, in OpenAI's role/content or ShareGPT's from/value form."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from hf_mpc.data.readers.base import (
    ATTACHMENT,
    SYSTEM,
    Reader,
    ReaderContext,
    build_unique_names,
    select_files,
    wrap_parse_errors,
)
from hf_mpc.data.readers.html_markdown import convert_html
from hf_mpc.data.readers.json_documents import has_json_keys, read_json_documents
from hf_mpc.data.readers.table_files import read_parquet_records
from hf_mpc.data.rows import PREVIOUS, Row, batch_rows
from hf_mpc.data.sources import SourceFile
from hf_mpc.data.splits import infer_split_from_path

_LIST_KEYS = ("messages", "conversations", "conversation", "items")
_ID_KEYS = ("id", "conversation_id", "thread_id")
_TOOL = "tool call or result"
_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bard", "bing", "model"), "assistant"),
}
_DROP_REASONS = {
    **dict.fromkeys(("system", "developer"), SYSTEM),
    **dict.fromkeys(("tool", "function", "function_call", "observation", "ipython"), _TOOL),
}
# A table can also have `role` and `content` columns, but it names the author or the thread.
_TABLE_KEYS = "speaker|author|username|sender|reply_to"
_THREAD_KEYS = "thread_id|thread|conversation_id|conv_id|dialogue_id|dialog_id|topic_id|ticket_id"


def _detect_format(file: SourceFile) -> bool:
    if file.suffix == ".parquet":
        return _has_message_column(file)
    if not (has_json_keys(file, "role", "content") or has_json_keys(file, "from", "value")):
        return False
    if has_json_keys(file, _TABLE_KEYS):
        return False
    is_nested = re.search(rf'"(?:{"|".join(_LIST_KEYS)})"\s*:\s*\[', file.head)
    return bool(is_nested) or not has_json_keys(file, _THREAD_KEYS)


def _has_message_column(file: SourceFile) -> bool:
    try:
        with file.opener() as stream:
            paths = [column.path.split(".") for column in pq.ParquetFile(stream).schema]
    except pa.ArrowInvalid:
        return False
    fields = {name for path in paths if path[0] in _LIST_KEYS for name in path[1:]}
    return "speaker" not in fields and (
        {"role", "content"} <= fields or {"from", "value"} <= fields
    )


def _is_message(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and ("role" in value or "from" in value)
        and not any(key in value for key in _LIST_KEYS)
    )


def _read_conversations(file: SourceFile) -> Iterator[Any]:
    """Yield each conversation of `file`: an object that holds a list of messages, or the list."""
    if file.suffix == ".parquet":
        yield from (record for _, record in read_parquet_records(file))
        return
    loose_messages = []
    for _, document in read_json_documents(file):
        if _is_message(document):
            loose_messages.append(document)
        elif isinstance(document, list) and not any(map(_is_message, document[:1])):
            yield from document
        else:
            yield document
    if loose_messages:
        yield loose_messages


def _get_text(message: dict[str, Any]) -> str:
    content = message["value"] if "value" in message else message.get("content")
    if isinstance(content, list):  # parts, of which some are images or audio
        texts = (part if isinstance(part, str) else part.get("text") for part in content)
        return "\n\n".join(filter(None, texts))
    if content is not None and not isinstance(content, str | int | float):
        raise TypeError(f"the content is a {type(content).__name__}; expected a string")
    text = "" if content is None else str(content)
    # ShareGPT's browser extension saved the assistant's messages as rendered.
    return convert_html(text) if text.startswith('<div class="markdown') else text


def _build_row(position: int, thread_id: str, index: int, message: dict[str, Any]) -> Row:
    label = (message["from"] if "from" in message else message["role"]).strip()
    role = _ROLES.get(label.lower())
    text = _get_text(message)
    drop_reason = _DROP_REASONS.get(label.lower())
    if not drop_reason and not text.strip():
        if message.get("tool_calls") or message.get("function_call"):
            drop_reason = _TOOL
        elif isinstance(message.get("content"), list):
            drop_reason = ATTACHMENT
    # A label that is not a known role is a participant's name.
    speaker = "" if drop_reason else message.get("name") or role or label
    return Row(
        position, thread_id, speaker, text, str(index), PREVIOUS, drop_reason=drop_reason, role=role
    )


def _read_rows(file: SourceFile, file_name: str, thread_ids: set[str]) -> Iterator[Row]:
    split = infer_split_from_path(file.path)
    for position, conversation in enumerate(_read_conversations(file), 1):
        with wrap_parse_errors(f"{file}, conversation {position}", "a list of messages"):
            record = {"messages": conversation} if isinstance(conversation, list) else conversation
            list_key = next((k for k in _LIST_KEYS if record.get(k) is not None), "messages")
            thread_id = next((str(record[k]) for k in _ID_KEYS if record.get(k) is not None), "")
            while not thread_id or thread_id in thread_ids:
                thread_id = "-".join(filter(None, (thread_id, file_name, str(position))))
            thread_ids.add(thread_id)
            title = str(record.get("title") or "") or None
            rows = [
                _build_row(position, thread_id, index, message)._replace(split=split, title=title)
                for index, message in enumerate(record[list_key])
            ]
        yield from rows


def _read_files(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    files = select_files(files, _detect_format, context)
    thread_ids: set[str] = set()
    for file, name in zip(files, build_unique_names(files), strict=True):
        yield from batch_rows(_read_rows(file, name, thread_ids), f"{file}, conversation")


READER = Reader(_detect_format, _read_files)
