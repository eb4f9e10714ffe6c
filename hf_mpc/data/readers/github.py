"""GitHub issues, pull requests and discussions, from the REST API, the GraphQL API or `gh`."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from hf_mpc.data.readers.base import (
    BOT,
    DELETED,
    PRIVATE,
    Reader,
    ReaderContext,
    build_unique_names,
    name_unknown_speaker,
    select_files,
    wrap_parse_errors,
)
from hf_mpc.data.readers.forum_rows import (
    HIDDEN,
    format_id,
    hash_name,
    parse_iso_time,
    register_speaker,
    skip_duplicates,
)
from hf_mpc.data.readers.html_markdown import convert_html, normalize_newlines, remove_html_comments
from hf_mpc.data.readers.json_documents import has_json_keys, read_json_documents, walk_objects
from hf_mpc.data.readers.mail_text import extract_reply
from hf_mpc.data.rows import PREVIOUS, Row, batch_rows
from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError

Node = dict[str, Any]

_OPENING_POST_ID = "opening post"
_BODY_KEYS = ("body", "bodyHTML", "body_html", "bodyText")
_CHILD_KEYS = ("comments", "comment_data", "replies", "reviews", "reviewThreads", "review_comments")
_URL_KEYS = ("html_url", "url", "issue_url", "pull_request_url")
_MAINTAINER_ASSOCIATIONS = ("OWNER", "MEMBER", "COLLABORATOR")
_THREAD_URL = re.compile(
    r"https?://(?:api\.)?(?P<host>[^/]+)(?:/api/v3)?(?:/repos)?(?:/(?P<repository>[^/]+/[^/]+))?"
    r"/(?P<type>issues|pull|discussions)s?/(?P<number>\d+)(?:#.*)?"
)
# `gh` prints a comment's author without a type and without the "[bot]" suffix.
_BOT_LOGIN = re.compile(
    r"app/.*|.*(?:\[bot\]|-(?:ro)?bot)|github-actions|dependabot|renovate|stale|codecov(?:-\w+)?"
    r"|coderabbitai|mergify|netlify|vercel|claassistant|copilot-pull-request-reviewer",
    re.IGNORECASE,
)
_MAIL_FOOTER = re.compile(r"Reply to this email directly|notifications@github\.com|\*\*\*@\*\*\*")


class _Thread(NamedTuple):
    id: str
    repository: str | None = None
    url: str | None = None
    is_discussion: bool = False
    is_private: bool = False


def _detect_format(file: SourceFile) -> bool:
    marker = "number|title|comments|issue_url|pull_request_url|html_url"
    return has_json_keys(file, "login", "|".join(_BODY_KEYS), marker)


def _get_field(node: Node, *keys: str) -> Any:
    """Return the first of `keys` that is not null. REST and GraphQL name fields differently."""
    return next((node[key] for key in keys if node.get(key) is not None), None)


def _is_message(node: Node) -> bool:
    return any(key in node for key in _BODY_KEYS) and ("user" in node or "author" in node)


def _is_opening_post(node: Node) -> bool:
    return "title" in node or "number" in node


def _get_message_id(node: Node) -> str:
    fallback = _get_field(node, "html_url", "url") or hash_name(
        repr([node.get(key) for key in ("author", "user", "createdAt", "created_at", *_BODY_KEYS)])
    )
    return format_id(_get_field(node, "id", "databaseId") or fallback)


def _get_connection_nodes(connection: Any) -> list[Node]:
    """Return the objects of a list or of a GraphQL connection. A REST comment count has none."""
    if isinstance(connection, dict):
        edges = connection.get("edges") or []
        connection = connection.get("nodes") or [edge["node"] for edge in edges if edge]
    return (
        [node for node in connection if isinstance(node, dict)]
        if isinstance(connection, list)
        else []
    )


def _has_nested_comments(node: Node) -> bool:
    """Return whether `node` is the parent of its `comments`, rather than a wrapper of lists."""
    comments = _get_connection_nodes(node.get("comments"))
    return bool(comments) and "issue_url" not in comments[0]


def _find_thread(node: Node) -> _Thread | None:
    """Identify the thread from the first URL of `node` or, failing that, of its comments."""
    for candidate in (node, *_get_connection_nodes(node.get("comments"))):
        for key in _URL_KEYS:
            if url := _THREAD_URL.fullmatch(str(candidate.get(key))):
                repository, number = url["repository"], url["number"]
                path = "/".join(filter(None, url.group("host", "repository", "type", "number")))
                thread_id = (
                    f"{hash_name(repository.lower())[:8]}-{number}" if repository else number
                )
                return _Thread(
                    thread_id, repository, f"https://{path}", url["type"] == "discussions"
                )
    return None


def _convert_body(node: Node) -> str:
    html = _get_field(node, "bodyHTML", "body_html")
    if node.get("body") is None and html:
        return convert_html(html)
    text = remove_html_comments(normalize_newlines(_get_field(node, "body", "bodyText") or ""))
    if node.get("createdViaEmail") or ("\n>" in text and _MAIL_FOOTER.search(text)):
        return extract_reply(text)
    return text


def _get_score(node: Node) -> int | None:
    """Return a discussion's upvotes, or else thumbs up minus thumbs down."""
    if node.get("upvoteCount") is not None:
        return int(node["upvoteCount"])
    if (groups := node.get("reactionGroups")) is not None:
        counts = {
            group["content"]: (_get_field(group, "users", "reactors") or {}).get("totalCount", 0)
            for group in groups
        }
        return int(counts.get("THUMBS_UP", 0) - counts.get("THUMBS_DOWN", 0))
    reactions = node.get("reactions")
    if isinstance(reactions, dict) and "+1" in reactions:
        return int(reactions["+1"] - reactions.get("-1", 0))
    return None


class _FileReader:
    """Finds the threads and comments of one file, at any depth of its JSON documents."""

    def __init__(self, file: SourceFile, thread_prefix: str, context: ReaderContext) -> None:
        self._file = file
        self._thread_prefix = thread_prefix
        self._context = context
        self._position = 0

    def read_rows(self) -> Iterator[Row]:
        """Yield a row per opening post and comment."""
        for line_number, document in read_json_documents(self._file):
            location = f"{self._file}, JSON value at line {line_number}"
            with wrap_parse_errors(location, "GitHub issues, discussions or comments"):
                rows = list(self._read_document(document))
            yield from rows
        if self._file.is_explicit and not self._position and self._file.head.strip() != "[]":
            raise MpcError(
                f"{self._file} has no GitHub issue or comment; each needs `body`, and `user` or "
                "`author`"
            )

    def _read_document(self, document: Any) -> Iterator[Row]:
        stack = [(document, False)]
        while stack:
            value, is_private = stack.pop()
            if isinstance(value, dict):
                for owner in (value, value.get("repository")):
                    if isinstance(owner, dict):
                        is_private |= _get_field(owner, "isPrivate", "private") is True
                if _is_message(value) or _has_nested_comments(value):
                    yield from self._read_thread(value, is_private)
                    continue
                value = list(value.values())
            if isinstance(value, list):
                stack.extend((item, is_private) for item in reversed(value))

    def _read_thread(self, node: Node, is_private: bool) -> Iterator[Row]:
        is_comment = _is_message(node) and not _is_opening_post(node)
        thread = _find_thread(node)
        if thread is None and is_comment:
            raise MpcError(
                f"{self._file}, message {self._position + 1}: the comment names no issue; "
                "expected one of the fields issue_url, pull_request_url, html_url and url"
            )
        number = node.get("number") or f"item{self._position + 1}"
        thread = thread or _Thread(f"{self._thread_prefix}-{number}")
        is_discussion = thread.is_discussion or any(
            key in item
            for item in walk_objects(node)
            for key in ("category", "isAnswer", "replies")
        )
        thread = thread._replace(is_private=is_private, is_discussion=is_discussion)
        if is_comment:
            yield self._build_comment(node, thread, PREVIOUS)
            return
        if _is_message(node):
            row = self._build_message(node, thread)
            category = (node.get("category") or {}).get("name")
            yield row._replace(id=_OPENING_POST_ID, channel=category or thread.repository)
        answer_id = node.get("answer") and _get_message_id(node["answer"])
        parent = _OPENING_POST_ID if is_discussion else PREVIOUS
        for row in self._read_children(node, thread, parent):
            row = row._replace(title=node.get("title"))
            yield (
                row._replace(accepted=row.id == answer_id)
                if answer_id and row.accepted is None
                else row
            )

    def _read_children(self, node: Node, thread: _Thread, parent: str) -> Iterator[Row]:
        for key in _CHILD_KEYS:
            connection = node.get(key)
            children = _get_connection_nodes(connection)
            if isinstance(connection, dict) and (
                connection.get("totalCount", 0) > len(children)
                or (connection.get("pageInfo") or {}).get("hasNextPage")
            ):
                self._context.report.add_note(
                    f"some threads have more `{key}` than their response holds; add the other pages"
                )
            for child in children:
                if _is_message(child):
                    row = self._build_comment(child, thread, parent)
                    yield row
                    yield from self._read_children(child, thread, row.id or parent)
                elif any(key in child for key in _BODY_KEYS):
                    raise KeyError("author")
                else:  # a review thread, which only groups comments
                    yield from self._read_children(child, thread, parent)

    def _build_comment(self, node: Node, thread: _Thread, default_parent: str) -> Row:
        parent = _get_field(node, "in_reply_to_id", "parent_id") or _get_field(
            node.get("replyTo") or {}, "id", "databaseId", "url"
        )
        if "diff_hunk" in node:  # a review comment that starts a conversation about one line
            default_parent = _OPENING_POST_ID
        # REST numbers reviews and review comments separately from issue comments.
        prefix = "line-" if "diff_hunk" in node else "review-" if "submitted_at" in node else ""
        row = self._build_message(node, thread)
        return row._replace(
            id=f"{prefix}{row.id}",
            parent=f"{prefix}{format_id(parent)}" if parent else default_parent,
            accepted=node.get("isAnswer"),
        )

    def _build_message(self, node: Node, thread: _Thread) -> Row:
        self._position += 1
        message_id = _get_message_id(node)
        author = _get_field(node, "user", "author") or {}
        login = author.get("login")
        is_bot = (
            _get_field(author, "type", "__typename") == "Bot"
            or author.get("is_bot")
            or _BOT_LOGIN.fullmatch(login or "")
        )
        if login in (None, "", "ghost"):  # "ghost" stands for every deleted account
            speaker, is_bot = name_unknown_speaker(f"{thread.id}-{message_id}"), False
        else:
            speaker = (
                login if is_bot else register_speaker(self._context, login, author.get("name"))
            )
        drop_reason = None
        if thread.is_private and not self._context.include_private:
            drop_reason = PRIVATE
        elif node.get("deletedAt"):
            drop_reason = DELETED
        elif node.get("isMinimized") or node.get("minimized") or node.get("state") == "PENDING":
            drop_reason = HIDDEN
        elif is_bot and not self._context.include_bots:
            drop_reason = BOT
        association = _get_field(node, "author_association", "authorAssociation")
        time = _get_field(node, "created_at", "createdAt", "submitted_at", "submittedAt")
        return Row(
            self._position,
            thread.id,
            speaker,
            _convert_body(node).strip() or node.get("title"),  # an issue's body is optional
            message_id,
            time=parse_iso_time(time),
            drop_reason=drop_reason,
            role="maintainer" if association in _MAINTAINER_ASSOCIATIONS else None,
            score=_get_score(node),
            title=node.get("title"),
            channel=None if thread.is_discussion else thread.repository,
            url=thread.url,
        )


def _read_files(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    files = select_files(files, _detect_format, context)
    seen_ids: set[tuple[str, str | None]] = set()
    for file, name in zip(files, build_unique_names(files), strict=True):
        rows = _FileReader(file, name, context).read_rows()
        yield from batch_rows(skip_duplicates(rows, seen_ids, context), f"{file}, message")
    if seen_ids and all(message_id == _OPENING_POST_ID for _, message_id in seen_ids):
        context.report.add_note(
            "the source has issues but no comments; add the output of "
            "`gh api --paginate repos/OWNER/REPO/issues/comments`"
        )


READER = Reader(_detect_format, _read_files)
