"""Match the columns of a table to the fields of a message."""

from collections.abc import Iterable, Mapping

from hf_mpc.data.readers.delimited import normalize_heading
from hf_mpc.errors import MpcError

# The accepted column names of each field. The first name takes precedence over the others.
_COLUMN_NAMES = {
    "thread_id": "thread_id thread conversation_id conversation conv_id dialogue_id dialog_id "
    "topic_id ticket_id",
    "speaker": "speaker author user username sender from nick speaker_id author_name user_id",
    "text": "text message body content utterance comment message_text",
    "id": "id message_id msg_id comment_id utterance_id",
    "reply_to": "reply_to reply_to_id in_reply_to in_reply_to_id parent parent_id",
    "act": "act dialogue_act dialog_act",
    "time": "time timestamp datetime created_at created created_utc sent_at posted_at ts",
    "date": "date",
    "split": "split",
    "channel": "channel room channel_name",
    "role": "role speaker_role author_role user_role",
    "score": "score votes upvotes likes like_count",
    "accepted": "accepted is_accepted accepted_answer",
    "title": "title thread_title topic_title subject",
    "url": "url thread_url topic_url permalink",
}
_HEADINGS = {
    field: [normalize_heading(name) for name in names.split()]
    for field, names in _COLUMN_NAMES.items()
}
# Threads can be built without these, so an ambiguous column is left unread instead of rejected.
METADATA_FIELDS = ("channel", "role", "score", "accepted", "title", "url")


def find_candidate_columns(
    field: str, names: Iterable[str], overrides: Mapping[str, str]
) -> list[str]:
    """Return those of the column `names` that may contain `field`.

    Args:
        field: A field, such as "speaker".
        names: The column names of a table.
        overrides: The `--columns` mapping from field to column. An empty name matches nothing.
    """
    headings = [normalize_heading(overrides[field])] if field in overrides else _HEADINGS[field]
    matches = [name for name in names if (key := normalize_heading(name)) and key in headings]
    return [name for name in matches if normalize_heading(name) == headings[0]] or matches


def check_overrides(overrides: Mapping[str, str]) -> None:
    """Raise `MpcError` if a key of the `--columns` mapping is not a field."""
    for field in overrides:
        if field not in _COLUMN_NAMES:
            raise MpcError(
                f"--columns names the field {field!r}; write FIELD=YOUR_COLUMN, where FIELD is "
                f"one of {', '.join(_COLUMN_NAMES)}"
            )


def match_columns(
    names: list[str], overrides: Mapping[str, str], required_fields: Iterable[str], location: str
) -> dict[str, str]:
    """Return {field: column name} for the fields that a table has.

    Args:
        names: The column names of the table.
        overrides: As in `find_candidate_columns`.
        required_fields: Fields whose absence is an error.
        location: Names the table in error messages.
    """
    reserved_headings = set(map(normalize_heading, overrides.values()))
    free_names = [name for name in names if normalize_heading(name) not in reserved_headings]
    columns = {}
    for field in _COLUMN_NAMES:
        matches = find_candidate_columns(
            field, names if field in overrides else free_names, overrides
        )
        if len(matches) == 1:
            columns[field] = matches[0]
        elif matches and (field not in METADATA_FIELDS or field in overrides):
            raise MpcError(
                f"{location}: both {matches[0]!r} and {matches[1]!r} may contain {field}; rename "
                f"one, or choose with --columns {field}=NAME"
            )
        elif field in required_fields or overrides.get(field):
            alternative = ", or pass --find-threads if this is unlinked chat"
            raise MpcError(
                f"{location} has no column {overrides.get(field) or field!r}, only "
                f"{', '.join(filter(None, names))[:300]}; name it with --columns {field}=NAME"
                f"{alternative if field == 'thread_id' else ''}"
            )
    return columns
