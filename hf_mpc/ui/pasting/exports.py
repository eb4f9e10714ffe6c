"""Read pasted text with a reader of `prepare`, as if it were a file."""

import os
from collections import Counter
from io import BytesIO
from pathlib import PurePosixPath
from typing import Any

from hf_mpc.data.readers import READERS, load_reader
from hf_mpc.data.readers.base import ReaderContext
from hf_mpc.data.rows import PREVIOUS
from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError
from hf_mpc.ui.pasting.base import PastedThread


def read_export(text: str, suffix: str, format_name: str | None = None) -> PastedThread | None:
    """Return the thread in `text`, or None if no reader recognizes it.

    Args:
        text: The content of a file.
        suffix: The suffix that such a file would have.
        format_name: A key of `READERS`. By default the format is detected.
    """
    content, path = text.encode(), PurePosixPath(f"pasted{suffix}")
    # Some readers open files beside and above their input. No file exists under this path.
    label = f"{os.devnull}/export/channel/{path}"
    file = SourceFile(path, label, len(content), lambda: BytesIO(content), "utf-8", True)
    detected_names = (name for name in READERS if load_reader(name).detect_format(file))
    format_name = format_name or next(detected_names, "table")
    for find_threads in (False, True):  # a table need not have a column of thread ids
        context = ReaderContext(find_threads=find_threads, include_private=True, include_bots=True)
        try:
            tables = list(load_reader(format_name).read([file], context))
        except MpcError as error:
            if format_name != "table":
                raise MpcError(str(error).replace(label, "the pasted text")) from None
        else:
            return _build_thread([row for table in tables for row in table.to_pylist()], context)
    return None


def _build_thread(rows: list[dict[str, Any]], context: ReaderContext) -> PastedThread:
    if (thread_count := len({row["thread"] for row in rows if not _get_drop_reason(row)})) > 1:
        raise MpcError(f"this holds {thread_count} threads; paste one at a time")
    if all(row["time"] is not None for row in rows):
        rows.sort(key=lambda row: row["time"])
    drop_counts = context.report.dropped + Counter(filter(None, map(_get_drop_reason, rows)))
    notes = [f"Left out {count}: {reason}." for reason, count in drop_counts.items()]
    return PastedThread(_link_rows(rows), notes)


def _get_drop_reason(row: dict[str, Any]) -> str | None:
    return row["drop_reason"] or (None if (row["text"] or "").strip() else "empty message")


def _link_rows(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Convert parent ids to indices. In chat without links, each row answers the previous one."""
    messages: list[dict[str, Any]] = []
    indices_by_id: dict[str, int | None] = {}
    for row in rows:
        parent_index = indices_by_id.get(row["parent"]) if row["parent"] else None
        if row["parent"] == PREVIOUS or (row["unlinked"] and parent_index is None):
            parent_index = len(messages) - 1 if messages else None
        if _get_drop_reason(row):
            indices_by_id[row["id"]] = parent_index  # its replies answer its parent
            continue
        indices_by_id[row["id"]] = len(messages)
        role = None if row["role"] == row["speaker"] else row["role"]
        fields = {name: row[name] for name in ("speaker", "text", "act")}
        messages.append({**fields, "reply_to": parent_index, "role": role})
    return messages
