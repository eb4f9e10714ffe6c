"""Markdown rendering in which text from the user's data stays plain text."""

import html
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined


def escape_markdown(text: object) -> str:
    """Return `text` on one line, with Markdown and HTML syntax escaped."""
    one_line = html.escape(" ".join(str(text).split()), quote=False)
    return re.sub(r"([\\`*_\[\]|])", r"\\\1", one_line)


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table. The cells of `header` and `rows` must already be escaped."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def render_template(path: Path, /, **context: Any) -> str:
    """Return the Jinja template in the file `path`, rendered with the variables in `context`.

    Templates have the filters `md` (`escape_markdown`) and `number` (Python's `format`, by default
    with thousands separators), and the function `table` (`format_table`). An undefined variable is
    an error.
    """
    environment = Environment(
        loader=FileSystemLoader(path.parent),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["md"] = escape_markdown
    environment.filters["number"] = lambda value, spec=",": format(value, spec)
    environment.globals["table"] = format_table
    return environment.get_template(path.name).render(context)
