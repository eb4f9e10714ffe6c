"""Reddit comments and submissions: Pushshift and Arctic Shift dumps, and saved API responses."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from hf_mpc.data import parallel
from hf_mpc.data.arrays import combine_chunks, replace_at, to_numpy
from hf_mpc.data.readers.base import (
    DELETED,
    Reader,
    ReaderContext,
    name_unknown_speaker,
    select_files,
    wrap_parse_errors,
)
from hf_mpc.data.readers.json_documents import is_json, read_json_documents, walk_objects
from hf_mpc.data.readers.reddit_text import (
    PLACEHOLDER,
    clean_rows,
    join_title_and_body,
)
from hf_mpc.data.rows import build_table, mark_dropped, to_string_array
from hf_mpc.data.sources import SourceFile, parse_json
from hf_mpc.utils.resources import read_resource

_EXPECTED_ITEM = "a Reddit comment or submission"
_THREAD_URL = "https://www.reddit.com/comments/"
_ROLES = {"moderator": "moderator", "admin": "staff"}  # by the value of `distinguished`
# A JSON list, a response around one, or indented JSON; the alternative is one item per line.
_DOCUMENT_START = re.compile(r'\s*(?:\[|\{\s*\n|\{\s*"(?:data|kind|metadata|aggs|error)"\s*:)')


class _Meta(msgspec.Struct, gc=False):
    """What Arctic Shift found when it retrieved an item again, 36 hours later."""

    was_deleted_later: bool | None = None


class _Item(msgspec.Struct, gc=False):
    """A comment or a submission."""

    id: str
    author: str | None = None
    body: str | None = None
    link_id: str | None = None
    parent_id: str | int | None = None
    created_utc: float | None = None
    subreddit: str | None = None
    title: str | None = None
    selftext: str | None = None
    score: float | None = None
    distinguished: str | bool | None = None
    meta: _Meta | None = msgspec.field(default=None, name="_meta")


_DECODER = msgspec.json.Decoder(_Item, strict=False)  # some months quote their numbers
_STRING_FIELDS = ("id", "link_id", "parent_id", "author", "body", "subreddit", "distinguished")
_NUMBER_FIELDS = ("created_utc", "score")
_META_TYPE = pa.struct({"was_deleted_later": pa.bool_()})
_PARSE_OPTIONS = pyarrow.json.ParseOptions(
    pa.schema(
        dict.fromkeys(_STRING_FIELDS, pa.string())
        | dict.fromkeys(_NUMBER_FIELDS, pa.float64())
        | {"_meta": _META_TYPE}
    ),
    unexpected_field_behavior="ignore",
)


def _detect_format(file: SourceFile) -> bool:
    if not is_json(file):
        return False
    text = file.head if _DOCUMENT_START.match(file.head) else file.head.lstrip().partition("\n")[0]
    is_comment = '"link_id"' in text and '"parent_id"' in text and '"thread_id"' not in text
    return is_comment or ('"selftext"' in text and '"title"' in text)


def _read_dumps(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    subreddits = to_string_array(sorted(_expand_subreddits(context.subreddits)))
    for file in select_files(files, _detect_format, context):
        parse = partial(
            _parse_block, file=file, subreddits=subreddits, include_bots=context.include_bots
        )
        for rows, filtered_count in parallel.map_in_threads(parse, _read_blocks(file)):
            context.skip_messages("in another subreddit", filtered_count)
            if len(rows):
                yield rows


def _expand_subreddits(names: Sequence[str]) -> set[str]:
    """Return the lower-case subreddit names that `--subreddits` selects."""
    subreddits = {name.lower().removeprefix("/").removeprefix("r/") for name in names}
    if "movie-reddit" in subreddits:
        # The paper does not list its 25 subreddits; these are large ones on the same subject.
        subreddits.update(read_resource("data/readers/lists/movie_subreddits.txt").lower().split())
    return subreddits


def _read_blocks(file: SourceFile) -> Iterable[tuple[int, str]]:
    """Return (first line number, JSON Lines) blocks. A document's items count as its lines."""
    if not _DOCUMENT_START.match(file.head):
        return file.read_blocks()
    items = (item for _, document in read_json_documents(file) for item in _unwrap_items(document))
    return [(1, "\n".join(map(json.dumps, items)))]


def _unwrap_items(value: Any) -> Iterator[Any]:
    """Yield the items of a list, of an archive's `{"data": [...]}`, or of an API listing."""
    if isinstance(value, list):
        for element in value:
            yield from _unwrap_items(element)
    elif isinstance(value, dict) and "kind" in value and "data" in value:
        # Replies are nested in their parents. "t1" is a comment and "t3" a submission.
        things = (thing for thing in walk_objects(value) if thing.get("kind") in ("t1", "t3"))
        yield from ({**thing.get("data", {}), "replies": None} for thing in things)
    elif isinstance(value, dict) and "id" not in value and "data" in value:
        yield from _unwrap_items(value["data"])
    else:
        yield value


def _parse_block(
    block: tuple[int, str], file: SourceFile, subreddits: pa.Array, include_bots: bool
) -> tuple[pa.Table, int]:
    """Return the rows of `block`, and the number of its items outside `subreddits`."""
    first_line_number, lines = block
    items = _parse_regular_comments(lines, first_line_number) or _parse_items(
        lines, first_line_number, file
    )
    selected_items = items
    if len(subreddits):
        selected_items = items.filter(pc.is_in(pc.ascii_lower(items["subreddit"]), subreddits))
    rows = clean_rows(_build_rows(selected_items, file), include_bots)
    return rows, len(items) - len(selected_items)


def _parse_regular_comments(lines: str, first_line_number: int) -> pa.Table | None:
    """Parse `lines` with Arrow, which releases the GIL. Return None unless all are comments."""
    data = lines.encode()
    options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    try:
        items = pyarrow.json.read_json(pa.BufferReader(data), options, _PARSE_OPTIONS)
        items.validate(full=True)
    except pa.ArrowInvalid:
        return None
    if any(items[name].null_count for name in ("id", "link_id", "parent_id")):
        return None
    positions = np.arange(first_line_number, first_line_number + len(items))
    return items.append_column("position", [positions])


def _parse_items(lines: str, first_line_number: int, file: SourceFile) -> pa.Table:
    """Parse `lines` that include submissions, or fields whose types vary between dumps."""
    items, line_numbers = _decode_items(lines, first_line_number, file)
    for line_number, item in zip(line_numbers, items, strict=True):
        item.distinguished = item.distinguished if item.distinguished in _ROLES else None
        if item.link_id is None or type(item.parent_id) is not str:
            with wrap_parse_errors(f"{file}, line {line_number}", _EXPECTED_ITEM):
                _normalize_item(item)
    columns = {
        name: to_string_array(list(map(attrgetter(name), items)))
        for name in (*_STRING_FIELDS, "title")
    }
    for name in _NUMBER_FIELDS:
        columns[name] = pa.array(map(attrgetter(name), items), pa.float64())
    columns["_meta"] = pa.array(
        [item.meta and (item.meta.was_deleted_later,) for item in items], _META_TYPE
    )
    return pa.table({**columns, "position": pa.array(line_numbers, pa.int64())})


def _decode_items(
    lines: str, first_line_number: int, file: SourceFile
) -> tuple[list[_Item], Sequence[int]]:
    """Return the items of `lines` and their line numbers."""
    try:
        items = _DECODER.decode_lines(lines)
        return items, range(first_line_number, first_line_number + len(items))
    except msgspec.DecodeError:  # the standard parser locates errors and accepts lone surrogates
        items, line_numbers = [], []
    for line_number, line in enumerate(lines.split("\n"), first_line_number):
        if line := line.strip("\0 \t"):
            with wrap_parse_errors(f"{file}, line {line_number}", _EXPECTED_ITEM):
                fields = parse_json(line, file, line_number)
                items.append(msgspec.convert(fields, _Item, strict=False))
            line_numbers.append(line_number)
    return items, line_numbers


def _normalize_item(item: _Item) -> None:
    """Give a submission, or a comment without a string `parent_id`, a regular comment's fields."""
    if item.link_id is None:
        if item.title is None:
            raise KeyError("link_id")
        item.link_id, item.parent_id = item.id, None
        item.body = join_title_and_body(item.title, item.selftext or "")
        if re.match(PLACEHOLDER, item.title) or (item.meta and item.meta.was_deleted_later):
            item.title = None
    elif isinstance(item.parent_id, int):  # some 2023 dumps give the value of the base-36 id
        parent_id = np.base_repr(item.parent_id, 36).lower()
        item.parent_id = item.link_id if item.link_id == f"t3_{parent_id}" else f"t1_{parent_id}"
    else:
        item.parent_id = item.link_id


def _build_rows(items: pa.Table, file: SourceFile) -> pa.Table:
    ids, parent_ids = combine_chunks(items["id"]), combine_chunks(items["parent_id"])
    has_no_author = to_numpy(pc.is_in(items["author"], pa.array(["[deleted]", "", None])))
    unknown_speakers = _add_prefix(name_unknown_speaker(""), ids.filter(has_no_author))
    threads = pc.replace_substring(items["link_id"], "t3_", "")
    # Every thread has a submission or a top-level comment, so only those rows need its context.
    is_top_level = pc.fill_null(pc.starts_with(parent_ids, "t3_"), True)
    times = items["created_utc"]  # seconds, or milliseconds after a round trip through pandas
    role_indices = pc.index_in(items["distinguished"], pa.array(_ROLES.keys()))
    rows = build_table(
        {
            "position": items["position"],
            "thread": threads,
            # Comments and submissions are numbered separately, so an id needs its type prefix.
            "id": _add_prefix(pc.if_else(pc.is_null(parent_ids), "t3_", "t1_"), ids),
            "parent": parent_ids,
            "speaker": replace_at(items["author"], has_no_author, unknown_speakers),
            "text": items["body"],
            "time": pc.if_else(pc.greater(times, 1e11), pc.divide(times, 1000), times),
            "role": pa.array(_ROLES.values()).take(role_indices),
            "score": items["score"].cast(pa.int64(), safe=False),
            "title": items["title"] if "title" in items.column_names else None,
            "channel": items["subreddit"],
            "url": _add_prefix(_THREAD_URL, pc.if_else(is_top_level, threads, None)),
        },
        f"{file}, line",
    )
    was_deleted = pc.fill_null(pc.struct_field(items["_meta"], "was_deleted_later"), False)
    return mark_dropped(rows, was_deleted, DELETED)


def _add_prefix(prefix: Any, values: Any) -> Any:
    return pc.binary_join_element_wise(prefix, values, "")


READER = Reader(
    _detect_format, _read_dumps, subthread_size=50, tags_mentions=True, may_overlap=False
)
