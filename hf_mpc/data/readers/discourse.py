"""Discourse: topic and post JSON from the API, and Data Explorer results as CSV or JSON."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from hf_mpc.data.readers.base import (
    BOT,
    DELETED,
    PRIVATE,
    SYSTEM,
    Reader,
    ReaderContext,
    name_unknown_speaker,
    select_files,
    wrap_parse_errors,
)
from hf_mpc.data.readers.cells import format_value, parse_boolean, parse_integer
from hf_mpc.data.readers.delimited import Header, find_header, read_records
from hf_mpc.data.readers.discourse_text import convert_post, find_quoted_post
from hf_mpc.data.readers.forum_rows import HIDDEN, register_speaker, skip_duplicates
from hf_mpc.data.readers.json_documents import (
    has_json_keys,
    is_json,
    read_json_documents,
    walk_objects,
)
from hf_mpc.data.readers.times import build_time_parser
from hf_mpc.data.rows import PREVIOUS, Row, batch_rows
from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError

Record = dict[str, Any]

_SMALL_ACTION, _WHISPER = 3, 4  # values of `post_type`
_LIKE_ACTION_ID = 2
_SYSTEM_USER_ID = -1  # bots have the other negative ids
_TABLE_SUFFIXES = (".csv", ".tsv")
_NULL_CELLS = ("", "NULL", "null", "\\N")
_AVATAR_PATH = re.compile(r"((?:/[\w-]+)*)/user_avatar/([\w.-]+)/")
_TOPIC_FIELDS = ("title", "archetype", "category_id", "deleted_at", "visible", "posts_count")
# Columns of a posts query that describe the topic, and the topic field that each one fills.
_JOINED_TOPIC_FIELDS = {
    **{name: name for name in ("title", "archetype", "category_id", "read_restricted", "visible")},
    "topic_title": "title",
    "topic_archetype": "archetype",
    "topic_deleted_at": "deleted_at",
    "topic_visible": "visible",
    "category": "category_name",
    "category_name": "category_name",
}


def _is_post(names: Any) -> bool:
    return "post_number" in names and ("raw" in names or "cooked" in names)


def _get_record_type(names: Any) -> str | None:
    """Return the Discourse table that a record with the field `names` comes from, or None."""
    if _is_post(names):
        return "post"
    if "id" not in names:
        return None
    if "archetype" in names or "post_stream" in names:
        return "topic"
    if "read_restricted" in names:
        return "category"
    return "user" if "username" in names else None


def _detect_format(file: SourceFile) -> bool:
    if not is_json(file):
        header = _find_table_header(file)
        return header is not None and _is_post(_normalize_names(header.names))
    return (
        has_json_keys(file, "post_stream")
        or has_json_keys(file, "archetype", "chunk_size")  # sorted keys put post_stream late
        or ('"post_number"' in file.head and bool(re.search('"(?:raw|cooked)"', file.head)))
    )


def _has_records(file: SourceFile) -> bool:
    """Return whether `file` holds posts, or a list of topics, categories or users."""
    if not is_json(file):
        return _find_table_header(file) is not None
    markers = '"(?:archetype|read_restricted|avatar_template|result_count)"'
    return _detect_format(file) or bool(re.search(markers, file.head))


def _find_table_header(file: SourceFile) -> Header | None:
    if file.suffix not in _TABLE_SUFFIXES and not file.is_explicit:
        return None
    return find_header(file, lambda names: bool(_get_record_type(_normalize_names(names))))


def _normalize_names(names: list[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", name.strip().lower()) for name in names]


def _read_records(file: SourceFile) -> Iterator[tuple[int, Record]]:
    """Yield (position, record) for each table row or JSON object of `file`."""
    if header := None if is_json(file) else _find_table_header(file):
        names = dict(zip(header.names, _normalize_names(header.names), strict=True))
        for line_number, cells in read_records(file, header):
            yield (
                line_number,
                {
                    names[name]: None if cell.strip() in _NULL_CELLS else cell.strip()
                    for name, cell in cells.items()
                },
            )
        return
    post_count = 0
    for line_number, document in read_json_documents(file):
        with wrap_parse_errors(f"{file}, line {line_number}", "a Discourse response"):
            if isinstance(document, dict) and {"columns", "rows"} <= document.keys():
                columns = _normalize_names(document["columns"])
                rows = [dict(zip(columns, row, strict=True)) for row in document["rows"]]
                document = [document.get("relations"), rows]
            elif isinstance(document, dict) and "post_stream" in document and "id" in document:
                for post in document["post_stream"]["posts"]:
                    post.setdefault("topic_id", document["id"])
        for record in walk_objects(document):
            post_count += _is_post(record)
            yield post_count, record


def _get_location(file: SourceFile) -> str:
    return f"{file}, post" if is_json(file) else f"{file}, line"


def _parse_integer(value: Any) -> int | None:
    return parse_integer(format_value(value))


def _parse_boolean(value: Any) -> bool:
    return bool(parse_boolean(format_value(value)))


class _Forum:
    """The topics, categories and users of all files, which a post's own file may not describe."""

    def __init__(self, context: ReaderContext) -> None:
        self._context = context
        self._topics: dict[int | None, Record] = defaultdict(dict)
        self._categories: dict[int | None, Record] = {}
        self._users: dict[int | None, Record] = defaultdict(dict)
        self._post_numbers: dict[int, set[int]] = defaultdict(set)
        self._removed_posts: dict[tuple[int, int], str] = {}
        self._base_urls: set[str] = set()

    def add_record(self, record: Record, file: SourceFile) -> None:
        """Store the metadata in `record`."""
        record_type = _get_record_type(record)
        if record_type == "post":
            self._add_post(record, file)
        elif record_type == "topic":
            fields = {name: record[name] for name in _TOPIC_FIELDS if record.get(name) is not None}
            topic = self._topics[_parse_integer(record["id"])]
            # A topic's own response takes precedence over its entries in lists of topics.
            topic.update(fields if "post_stream" in record else fields | topic)
        elif record_type == "category":
            self._categories[_parse_integer(record["id"])] = {
                name: record.get(name) for name in ("name", "read_restricted")
            }
        elif record_type == "user" and (user_id := _parse_integer(record["id"]) or 0):
            self._users[user_id].update(record)
            if user_id > 0 and record["username"]:
                register_speaker(self._context, str(record["username"]), record.get("name"))

    def add_notes(self) -> None:
        """Report missing posts and missing privacy information."""
        topics = [(self._topics[key], numbers) for key, numbers in self._post_numbers.items()]
        if count := sum(len(n) < (_parse_integer(t.get("posts_count")) or 0) for t, n in topics):
            self._context.report.add_note(
                f"{count:,} topics lack some of their posts; /t/ID.json returns only 20, so also "
                "save /t/ID.json?page=2 and so on"
            )
        if not any("archetype" in topic for topic, _ in topics):
            self._context.report.add_note(
                "the source has no `archetype` field, so personal messages in it cannot be told "
                "from public topics; select topics.archetype in the query"
            )

    def build_row(self, position: int, post: Record, time: float | None) -> Row:
        """Return the row of `post`, which was passed to `add_record`."""
        topic_id, post_number = self._get_post_key(post)
        topic = self._topics[topic_id]
        category = self._categories.get(_parse_integer(topic.get("category_id")), {})
        user_id = _parse_integer(post.get("user_id"))
        author = self._users.get(user_id, {}) | post
        if not author.get("username"):
            speaker = name_unknown_speaker(user_id or f"{topic_id}-{post_number}")
        elif (user_id or 0) < 0:
            speaker = str(author["username"])
        else:
            # In a table, `name` can come from the joined category.
            name = (
                post.get("name") if "avatar_template" in post or "category_id" not in post else None
            )
            speaker = register_speaker(
                self._context, str(author["username"]), name, post.get("display_username")
            )
        parent = _parse_integer(post.get("reply_to_post_number")) or find_quoted_post(
            post, topic_id
        )
        drop_reason = self._get_drop_reason(post, topic, category)
        accepted = post.get("accepted_answer", post.get("accepted"))
        return Row(
            position,
            str(topic_id),
            speaker,
            None if drop_reason else convert_post(post),
            str(post_number),
            str(parent) if parent else PREVIOUS,
            time=time,
            rank=post_number,
            drop_reason=drop_reason,
            role=_get_role(author),
            score=_get_like_count(post),
            accepted=None if accepted is None else _parse_boolean(accepted),
            title=topic.get("title") and str(topic["title"]),
            channel=topic.get("category_name") or category.get("name"),
            url=f"{min(self._base_urls)}/t/{topic_id}" if len(self._base_urls) == 1 else None,
        )

    @staticmethod
    def _get_post_key(post: Record) -> tuple[int, int]:
        topic_id, post_number = (_parse_integer(post[key]) for key in ("topic_id", "post_number"))
        if topic_id is None or post_number is None:
            raise ValueError("`topic_id` or `post_number` is empty")
        return topic_id, post_number

    def _add_post(self, post: Record, file: SourceFile) -> None:
        topic_id, post_number = key = self._get_post_key(post)
        topic = self._topics[topic_id]
        self._post_numbers[topic_id].add(post_number)
        for column, field in _JOINED_TOPIC_FIELDS.items():
            if post.get(column) is not None:
                topic.setdefault(field, post[column])
        if post_number == 1:
            identity = {name: str(post[name]) for name in ("id", "topic_slug") if post.get(name)}
            identity = identity or {"username": str(post.get("username"))}
            first_identity, first_file = topic.setdefault("origin", (identity, file))
            shared = identity.keys() & first_identity.keys()
            if shared and all(identity[name] != first_identity[name] for name in shared):
                raise MpcError(
                    f"{first_file} and {file} hold different topics with the id {topic_id}; "
                    "prepare one forum at a time"
                )
        # If any download shows a post as removed, its earlier copies are dropped too.
        if post.get("deleted_at") or _parse_boolean(post.get("user_deleted")):
            self._removed_posts[key] = DELETED
        elif _parse_boolean(post.get("hidden")):
            self._removed_posts[key] = HIDDEN
        # An uploaded avatar's path is the only field that names the forum's host.
        if avatar := _AVATAR_PATH.match(post.get("avatar_template") or ""):
            self._base_urls.add(f"https://{avatar[2]}{avatar[1]}")
        elif url := re.match(r"(https?://\S+?)/t/", str(post.get("url"))):
            self._base_urls.add(url[1])

    def _get_drop_reason(self, post: Record, topic: Record, category: Record) -> str | None:
        post_type, user_id = (_parse_integer(post.get(key)) for key in ("post_type", "user_id"))
        is_private = (
            post_type == _WHISPER
            or topic.get("archetype") == "private_message"
            or not _parse_boolean(topic.get("visible", True))
            or any(_parse_boolean(record.get("read_restricted")) for record in (topic, category))
        )
        if is_private and not self._context.include_private:
            return PRIVATE
        if reason := self._removed_posts.get(self._get_post_key(post)):
            return reason
        if topic.get("deleted_at"):
            return DELETED
        is_system = user_id == _SYSTEM_USER_ID or post.get("username") == "system"
        if post_type == _SMALL_ACTION or post.get("action_code") or is_system:
            return SYSTEM
        is_bot = (user_id or 0) < 0 or post.get("username") == "discobot"
        return BOT if is_bot and not self._context.include_bots else None


def _get_role(author: Record) -> str | None:
    if any(_parse_boolean(author.get(flag)) for flag in ("staff", "admin", "moderator")):
        return "staff"
    return "moderator" if _parse_boolean(author.get("group_moderator")) else None


def _get_like_count(post: Record) -> int | None:
    """The field `score` is not used: it mixes reads, replies and links."""
    if "actions_summary" not in post:
        return _parse_integer(post.get("like_count"))
    return sum(a.get("count", 0) for a in post["actions_summary"] if a["id"] == _LIKE_ACTION_ID)


def _read_rows(file: SourceFile, forum: _Forum, context: ReaderContext) -> Iterator[Row]:
    def read_posts() -> Iterator[tuple[int, Record]]:
        return ((position, record) for position, record in _read_records(file) if _is_post(record))

    location = _get_location(file)
    time_parser = build_time_parser(
        ((f"{location} {n}", str(post.get("created_at"))) for n, post in read_posts()),
        context,
    )
    for position, post in read_posts():
        post_location = f"{location} {position}"
        with wrap_parse_errors(post_location, "a Discourse post"):
            created_at = str(post.get("created_at") or "").replace(" UTC", "Z")
            time = time_parser.parse_seconds(created_at, "", post_location) if created_at else None
            row = forum.build_row(position, post, time)
        yield row


def _read_files(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    files = select_files(files, _has_records, context)
    forum = _Forum(context)
    for file in files:
        is_recognized = False
        for position, record in _read_records(file):
            if _get_record_type(record):
                is_recognized = True
                with wrap_parse_errors(f"{_get_location(file)} {position}", "a Discourse record"):
                    forum.add_record(record, file)
        if file.is_explicit and not is_recognized:
            raise MpcError(
                f"{file} has no Discourse posts; expected the fields topic_id, post_number, and "
                "raw or cooked"
            )
    forum.add_notes()
    seen_ids: set[tuple[str, str | None]] = set()
    for file in files:
        rows = skip_duplicates(_read_rows(file, forum, context), seen_ids, context)
        yield from batch_rows(rows, _get_location(file))


READER = Reader(_detect_format, _read_files)
