"""Speaker names, ids and times for the readers of forums, mailing lists and chat exports."""

import hashlib
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from hf_mpc.data.readers.base import ReaderContext
from hf_mpc.data.rows import DUPLICATE, Row

HIDDEN = "hidden by a moderator or not published"


def register_speaker(context: ReaderContext, speaker: str, *aliases: object) -> str:
    """Report `speaker` and its non-empty `aliases` for redaction, and return `speaker`."""
    context.speakers.add(speaker)
    context.aliases.update((str(alias), speaker) for alias in aliases if alias and alias != speaker)
    return speaker


def hash_name(name: str) -> str:
    """Return a stable id for `name`. Thread ids are not redacted, so they must not hold names."""
    return hashlib.blake2b(name.encode(errors="replace"), digest_size=8).hexdigest()


def format_id(value: object) -> str:
    """Return a JSON id as text. pandas saves the integers of a column with nulls as floats."""
    return str(int(value) if isinstance(value, float) else value)


def parse_iso_time(text: str | None) -> float | None:
    """Return an ISO 8601 time, UTC unless it has an offset, as Unix seconds; None if empty."""
    if not text:
        return None
    time = datetime.fromisoformat(text)
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def skip_duplicates(
    rows: Iterable[Row], seen_ids: set[tuple[str, str | None]], context: ReaderContext
) -> Iterator[Row]:
    """Yield the `rows` whose (thread, id) is not in `seen_ids`, and add those to it.

    Overlapping downloads can hold different revisions of a message, so text is not compared.
    """
    for row in rows:
        if (row.thread, row.id) in seen_ids:
            context.skip_messages(DUPLICATE)
        else:
            seen_ids.add((row.thread, row.id))
            yield row
