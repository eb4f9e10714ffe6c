"""Reddit's placeholders, escapes and automated accounts, for dumps and for ConvoKit corpora."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from hf_mpc.data.arrays import combine_chunks, match_pattern, replace_at
from hf_mpc.data.readers.base import BOT, DELETED
from hf_mpc.data.rows import mark_dropped, replace_column

# A whole title or body that replaces deleted content. Valid for both `re` and RE2.
PLACEHOLDER = (
    r"^\s*\\?\[(?:deleted|removed|unavailable|deleted by user| ?Removed by (?:Reddit|moderator).*)"
    r"\\?\]\s*$"
)

# The Redact tool overwrites a user's comments with random words and a link to itself.
_OVERWRITTEN = r"mass deleted and anonymized with \[?Redact|mass edited with (?:https://)?redact"
_AUTOMATED_AUTHOR = r"^AutoModerator$|-ModTeam$"
_ESCAPES = {"&lt;": "<", "&gt;": ">", "&amp;": "&", "&#x200B;": "", "&nbsp;": " "}


def join_title_and_body(title: str, body: str) -> str:
    """Return the text of a submission without its deleted parts, or a placeholder if both are."""
    parts = [part for part in (title, body) if part.strip() and not re.match(PLACEHOLDER, part)]
    return "\n\n".join(parts) or "[deleted]"


def clean_rows(rows: pa.Table, include_bots: bool) -> pa.Table:
    """Unescape the text and titles of `rows`, and mark deleted and automated messages as dropped.

    Args:
        rows: A table with `rows.SCHEMA`.
        include_bots: Whether to keep the comments of AutoModerator and of moderator teams.
    """
    is_deleted = match_pattern(rows["text"], PLACEHOLDER) | match_pattern(
        rows["text"], _OVERWRITTEN
    )
    rows = mark_dropped(rows, pa.array(is_deleted), DELETED)
    for name in ("text", "title"):
        rows = replace_column(rows, name, _unescape_html(combine_chunks(rows[name])))
    # A user's profile is a subreddit that is named after them.
    is_profile = pc.starts_with(rows["channel"], "u_")
    rows = replace_column(rows, "channel", pc.if_else(is_profile, None, rows["channel"]))
    if include_bots:
        return rows
    # Automated submissions stay: they open episode discussions and weekly threads.
    is_automated = pa.array(match_pattern(rows["speaker"], _AUTOMATED_AUTHOR))
    return mark_dropped(rows, pc.and_(is_automated, pc.is_valid(rows["parent"])), BOT)


def _unescape_html(texts: pa.Array) -> pa.Array:
    """Undo the escapes of Reddit's API, and remove the zero-width spaces that its editor writes."""
    has_escape = match_pattern(texts, "&")
    unescaped = texts.filter(has_escape)
    for escape, character in _ESCAPES.items():
        unescaped = pc.replace_substring(unescaped, escape, character)
    return replace_at(texts, has_escape, unescaped)
