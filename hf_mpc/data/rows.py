"""The output of every reader: one row per message, with reply links given as message ids."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from hf_mpc.data import limits
from hf_mpc.errors import MpcError

PREVIOUS = "\0previous"  # value of `Row.parent`: the preceding message of the sorted thread
BATCH_ROWS = 16_384

# Values of `Row.unlinked`.
UNLINKED_CHANNEL = "channel"  # `thread` identifies a channel; predict both threads and parents
UNLINKED_THREAD = "thread"  # `thread` is a real thread; predict only the parents

# Values of `Row.link_origin`.
SOURCE_LINK = "source"
PREDICTED_LINK = "predicted"
SEQUENTIAL_LINK = "sequential"  # the parent was `PREVIOUS`

THREAD_FIELDS = ("title", "channel", "url")
DUPLICATE = "duplicate of another message"  # a value of `Row.drop_reason`

# Values of `Row.time` outside this range (1973 to 2100) are not dates, and are not saved.
MIN_CALENDAR_TIME = 1e8
MAX_CALENDAR_TIME = 4.1e9


class Row(NamedTuple):
    """One message as its source stores it.

    Attributes:
        position: Line or item number in the file, for error messages.
        thread: Thread id, unique across all files. With `UNLINKED_CHANNEL`, a channel id.
        speaker: Author name, unique per person.
        text: Plain text or Markdown.
        id: Message id, unique within `thread`.
        parent: `id` of the message that this one replies to, `PREVIOUS`, or None.
        act: Dialogue act.
        time: Unix time in seconds. A source without dates counts from 0; such times order the
            messages and are not saved.
        rank: Sort key for messages whose times are equal or missing.
        split: "train", "validation" or "test", if the source assigns one.
        drop_reason: Why the message is excluded. Its row is needed to relink its replies.
        role: The author's role in the community, such as "staff", "moderator" or "maintainer".
        score: Votes or likes.
        accepted: Whether the message is the accepted answer.
        title: Title of the thread. For this field and the next two, the thread takes the first
            value that any of its rows has, including dropped rows.
        channel: Display name of the thread's channel, category or mailing list.
        url: Address of the thread.
        unlinked: `UNLINKED_CHANNEL` or `UNLINKED_THREAD` on every row of a `thread` whose missing
            parents the link stage must predict. The rows may come in any order, from any file.
        link_origin: Set by the pipeline, never by a reader.
    """

    position: int
    thread: str
    speaker: str
    text: str | None
    id: str | None = None
    parent: str | None = None
    act: str | None = None
    time: float | None = None
    rank: int | None = None
    split: str | None = None
    drop_reason: str | None = None
    role: str | None = None
    score: int | None = None
    accepted: bool | None = None
    title: str | None = None
    channel: str | None = None
    url: str | None = None
    unlinked: str | None = None
    link_origin: str | None = None


_NON_STRING_TYPES = {
    "position": pa.int64(),
    "time": pa.float64(),
    "rank": pa.int64(),
    "score": pa.int64(),
    "accepted": pa.bool_(),
}
SCHEMA = pa.schema((name, _NON_STRING_TYPES.get(name, pa.string())) for name in Row._fields)


def batch_rows(rows: Iterable[Row], location: str) -> Iterator[pa.Table]:
    """Convert `rows` to Arrow tables of at most `BATCH_ROWS` rows.

    Args:
        rows: Messages from one file or channel.
        location: The file and the unit of `Row.position`, such as "chat.csv, line".
    """
    for batch in batched(rows, BATCH_ROWS):
        yield build_table(dict(zip(Row._fields, zip(*batch, strict=True), strict=True)), location)


def build_table(columns: Mapping[str, Any], location: str) -> pa.Table:
    """Return a table with `SCHEMA`. Fields that are missing from `columns` are null.

    Args:
        columns: A sequence or an Arrow array for `position` and for other fields of `Row`.
        location: As in `batch_rows`.

    Raises:
        MpcError: A text, speaker or title exceeds `limits.MESSAGE_BYTES`, or a value has the
            wrong type.
    """
    row_count = len(columns["position"])
    arrays = [_build_column(columns, field, row_count, location) for field in SCHEMA]
    rows = pa.Table.from_arrays(arrays, schema=SCHEMA)
    for name in ("text", "speaker", "title"):
        too_long = pc.greater(pc.binary_length(rows[name]), limits.MESSAGE_BYTES)
        if pc.any(too_long).as_py():
            raise MpcError(
                f"{location} {rows['position'].filter(too_long)[0]}: the {name} is over the limit "
                f"of {limits.MESSAGE_BYTES >> 20} MiB; shorten or remove that message"
            )
    return rows


def replace_column(rows: pa.Table, name: str, values: Any) -> pa.Table:
    """Return `rows` with the column `name` replaced by the Arrow array `values`."""
    return rows.set_column(
        rows.schema.get_field_index(name),
        name,
        [values] if isinstance(values, pa.Array) else values,
    )


def mark_dropped(rows: pa.Table, mask: Any, reason: str) -> pa.Table:
    """Set `drop_reason` to `reason` where the Arrow array `mask` is true and none is set yet."""
    if not pc.any(mask).as_py():
        return rows
    reasons = pc.if_else(mask, reason, pa.scalar(None, pa.string()))
    return replace_column(rows, "drop_reason", pc.coalesce(rows["drop_reason"], reasons))


def to_string_array(values: Sequence[str | None]) -> pa.Array:
    """Return `values` as an Arrow array. A lone surrogate, which JSON allows, becomes "?"."""
    try:
        return pa.array(values, pa.string(), from_pandas=False)
    except UnicodeEncodeError:
        encodable = [value and value.encode(errors="replace").decode() for value in values]
        return pa.array(encodable, pa.string())


def _build_column(
    columns: Mapping[str, Any], field: pa.Field, row_count: int, location: str
) -> pa.Array:
    values = columns.get(field.name)
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if values is None or (isinstance(values, tuple) and values.count(None) == row_count):
        return pa.nulls(row_count, field.type)

    def convert(items: Sequence[Any]) -> pa.Array:
        return to_string_array(items) if field.type == pa.string() else pa.array(items, field.type)

    try:
        return convert(values)
    except (pa.ArrowException, OverflowError):
        for position, value in zip(columns["position"], values, strict=True):
            try:
                convert([value])
            except (pa.ArrowException, OverflowError):
                raise MpcError(
                    f"{location} {position}: the {field.name} is {value!r:.40}; expected a value "
                    f"of type {field.type}"
                ) from None
        raise
