"""Detect and parse JSON that was saved from an API, with any number of responses per file."""

import json
import re
from collections.abc import Iterator
from typing import Any

from hf_mpc.data.sources import SourceFile, parse_json

_JSON_START = re.compile(r'\s*(?:\[\s*)*\{\s*"')
_DOCUMENT_START = re.compile(r"\S")
_DECODER = json.JSONDecoder(strict=False)


def is_json(file: SourceFile) -> bool:
    """Return whether `file` starts with a JSON object, or with an array of objects."""
    return bool(_JSON_START.match(file.head))


def has_json_keys(file: SourceFile, *key_patterns: str) -> bool:
    """Return whether `file` is JSON whose head has a key for each regex in `key_patterns`."""
    return is_json(file) and all(re.search(rf'"(?:{key})"\s*:', file.head) for key in key_patterns)


def read_json_documents(file: SourceFile) -> Iterator[tuple[int, Any]]:
    """Yield (number of its first line, value) for each top-level JSON value of `file`.

    The file can hold one document, JSON Lines, or documents concatenated by a paginating client.
    """
    first_line, _, remainder = file.head.lstrip().partition("\n")
    if first_line.rstrip().endswith("}") and remainder.lstrip().startswith("{"):
        yield from file.read_json_lines()
        return
    text = file.read_text()
    line_number, start, end = 1, 0, 0
    while match := _DOCUMENT_START.search(text, end):
        line_number += text.count("\n", start, match.start())
        start = match.start()
        try:
            document, end = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError):
            # Fails in the same way, with an `MpcError` that names the line and column.
            document, end = parse_json(text[start:], file, line_number), len(text)
        yield line_number, document


def walk_objects(value: Any) -> Iterator[dict[str, Any]]:
    """Yield every object in the JSON `value` in document order, parents before children."""
    stack = [value]
    while stack:
        value = stack.pop()
        if isinstance(value, dict):
            yield value
            stack.extend(reversed(value.values()))
        elif isinstance(value, list):
            stack.extend(reversed(value))
