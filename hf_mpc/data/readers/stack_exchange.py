"""Stack Exchange data dumps: Posts.xml, with Comments.xml and Users.xml, parsed as streams."""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from xml.parsers import expat

import pyarrow as pa

from hf_mpc.data.readers.base import (
    BOT,
    DELETED,
    Reader,
    ReaderContext,
    name_unknown_speaker,
    select_files,
    wrap_parse_errors,
)
from hf_mpc.data.readers.chat_speakers import SpeakerRegistry
from hf_mpc.data.readers.forum_rows import hash_name, parse_iso_time
from hf_mpc.data.readers.html_markdown import convert_html, normalize_newlines
from hf_mpc.data.rows import Row, batch_rows
from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError

Attributes = dict[str, str]

_QUESTION, _ANSWER = "1", "2"  # values of PostTypeId
_COMMUNITY_USER_ID = "-1"
_NOT_A_POST = "tag wiki or other page that is not a question or answer"
_ORPHAN_COMMENT = "comment on a post that is not among the questions and answers"
_ROOT_ELEMENT = re.compile(
    r"\s*(?:<\?.*?\?>\s*|<!--.*?-->\s*)*+<(posts|comments|users)\b[^>]*>\s*<row\s", re.DOTALL
)
# Dumps contain references to control characters, which XML 1.0 forbids.
_FORBIDDEN_REFERENCE = re.compile(r"&#x0*(?:[0-8BCEF]|1[0-9A-F]|FFF[EF]);", re.IGNORECASE)
_HOST = re.compile(r"(?:[a-z0-9-]+\.)+(?:com|net)")
_MENTION = re.compile(r"(?<!\w)@([\w.-]{2,}\w)")
# A site has up to tens of millions of rows, so the joins use a temporary database on disk.
_SCHEMA = """
CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT);
CREATE TABLE posts (id INTEGER PRIMARY KEY, question_id INTEGER, accepted_answer_id INTEGER);
CREATE TABLE comments (post_id INTEGER, speaker TEXT, id INTEGER, PRIMARY KEY (post_id, speaker))
    WITHOUT ROWID;
"""


def _get_table_name(file: SourceFile) -> str | None:
    match = _ROOT_ELEMENT.match(file.head)
    return match[1] if match else None


def _detect_format(file: SourceFile) -> bool:
    return _get_table_name(file) in ("posts", "comments")


def _read_xml_rows(file: SourceFile) -> Iterator[tuple[int, Attributes]]:
    """Yield the line number and attributes of each `<row>`."""
    rows: list[tuple[int, Attributes]] = []
    parser = expat.ParserCreate()

    def add_row(tag: str, attributes: Attributes) -> None:
        if tag == "row":
            rows.append((parser.CurrentLineNumber, attributes))

    parser.StartElementHandler = add_row
    try:
        for line_number, block in file.read_blocks():
            if line_number == 1:  # the XML declaration must be at offset 0
                block = block.lstrip()
            parser.Parse(_FORBIDDEN_REFERENCE.sub("", block), False)
            yield from rows
            rows.clear()
        parser.Parse("", True)
    except expat.ExpatError as error:
        raise MpcError(
            f"{file}, line {error.lineno}: invalid or truncated XML "
            f"({expat.ErrorString(error.code)}); extract the dump again"
        ) from None
    yield from rows


class _Site:
    """Converts the rows of one site's tables. Call `index_file` on users and posts first."""

    def __init__(
        self,
        name: str,
        thread_prefix: str,
        database: sqlite3.Connection,
        speakers: SpeakerRegistry,
        context: ReaderContext,
    ) -> None:
        self._host = name if _HOST.fullmatch(name) else None
        self._thread_prefix = thread_prefix
        self._database = database
        self._speakers = speakers
        self._context = context
        database.executescript(_SCHEMA)

    def index_file(self, file: SourceFile) -> None:
        """Store the display names of Users.xml, or the question of each post of Posts.xml."""
        is_users = _get_table_name(file) == "users"
        for line_number, row in _read_xml_rows(file):
            with wrap_parse_errors(f"{file}, line {line_number}", "a Stack Exchange row"):
                if is_users:
                    user = (int(row["Id"]), row.get("DisplayName"))
                    self._database.execute("REPLACE INTO users VALUES (?, ?)", user)
                elif row["PostTypeId"] in (_QUESTION, _ANSWER):
                    post = (int(row["Id"]), _get_question_id(row), row.get("AcceptedAnswerId"))
                    self._database.execute("REPLACE INTO posts VALUES (?, ?, ?)", post)

    def read_rows(self, file: SourceFile) -> Iterator[Row]:
        """Yield the messages of Posts.xml or Comments.xml."""
        build_row = self._build_post if _get_table_name(file) == "posts" else self._build_comment
        for line_number, attributes in _read_xml_rows(file):
            with wrap_parse_errors(f"{file}, line {line_number}", "a Stack Exchange row"):
                row = build_row(line_number, attributes)
            if row:
                yield row

    def _build_post(self, line_number: int, post: Attributes) -> Row | None:
        if post["PostTypeId"] not in (_QUESTION, _ANSWER):
            self._context.skip_messages(_NOT_A_POST)
            return None
        question_id = _get_question_id(post)
        row = self._build_message(line_number, question_id, post["Id"], post, "Owner")
        row = row._replace(text=convert_html(post.get("Body", "")))
        if post["PostTypeId"] == _QUESTION:
            url = self._host and f"https://{self._host}/q/{question_id}"
            return row._replace(title=post.get("Title"), channel=self._host, url=url)
        accepted_id = self._fetch_value(
            "SELECT accepted_answer_id FROM posts WHERE id = ?", question_id
        )
        return row._replace(parent=str(question_id), accepted=accepted_id == int(post["Id"]))

    def _build_comment(self, line_number: int, comment: Attributes) -> Row | None:
        post_id, comment_id = int(comment["PostId"]), int(comment["Id"])
        question_id = self._fetch_value("SELECT question_id FROM posts WHERE id = ?", post_id)
        if question_id is None:
            self._context.skip_messages(_ORPHAN_COMMENT)
            return None
        text = normalize_newlines(comment["Text"])
        row = self._build_message(line_number, int(question_id), f"c{comment_id}", comment, "")
        parent = str(post_id)
        mention = _MENTION.search(text)
        if mention and (addressee := self._find_addressee(post_id, mention[1])):
            text = text[: mention.start(1)] + addressee[0] + text[mention.end(1) :]
            parent = f"c{addressee[1]}"
        self._database.execute(
            "REPLACE INTO comments VALUES (?, ?, ?)", (post_id, row.speaker, comment_id)
        )
        return row._replace(text=text, parent=parent)

    def _find_addressee(self, post_id: int, handle: str) -> tuple[str, int] | None:
        """Return the speaker and id of the comment on `post_id` that "@handle" replies to.

        As on the site, that is the latest one whose speaker, without spaces, starts with `handle`.
        """
        query = "SELECT speaker, id FROM comments WHERE post_id = ? ORDER BY id DESC"
        for speaker, comment_id in self._database.execute(query, (post_id,)).fetchall():
            if speaker.replace(" ", "").casefold().startswith(handle.casefold()):
                return speaker, comment_id
        return None

    def _build_message(
        self, line_number: int, question_id: int, message_id: str, row: Attributes, prefix: str
    ) -> Row:
        """Return the fields that posts and comments share. `prefix` starts the author's keys."""
        user_id = row.get(f"{prefix}UserId")
        name = row.get(f"{prefix or 'User'}DisplayName")
        if user_id:
            name = str(
                self._fetch_value("SELECT name FROM users WHERE id = ?", user_id) or name or ""
            )
        is_bot = user_id == _COMMUNITY_USER_ID
        # A deleted account has a display name but no id.
        account_id = self._thread_prefix + (user_id or f"deleted-{name or message_id}")
        if is_bot:
            speaker = "Community"
        elif name:
            speaker = self._speakers.register(account_id, name, [name.replace(" ", "")])
        else:
            speaker = name_unknown_speaker(account_id)
        drop_reason = BOT if is_bot and not self._context.include_bots else None
        return Row(
            line_number,
            f"{self._thread_prefix}{question_id}",
            speaker,
            None,
            message_id,
            time=parse_iso_time(row.get("CreationDate")),
            drop_reason=DELETED if row.get("DeletionDate") else drop_reason,
            score=int(row["Score"]) if row.get("Score") else None,
        )

    def _fetch_value(self, query: str, *parameters: int | str) -> int | str | None:
        result = self._database.execute(query, parameters).fetchone()
        return result[0] if result else None


def _get_question_id(post: Attributes) -> int:
    return int(post["ParentId" if post["PostTypeId"] == _ANSWER else "Id"])


def _get_site_directory(file: SourceFile) -> Path:
    """Stack Overflow has an archive per table, such as stackoverflow.com-Posts."""
    directory = Path(file.label).absolute().parent
    return directory.parent / re.sub(
        r"(?:-(?:Posts|Comments|Users))?(?:\.zip)?$", "", directory.name
    )


def _read_files(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    sites: dict[Path, dict[str, list[SourceFile]]] = defaultdict(lambda: defaultdict(list))
    for file in select_files(files, lambda file: bool(_get_table_name(file)), context):
        if table_name := _get_table_name(file):
            sites[_get_site_directory(file)][table_name].append(file)
        else:
            raise MpcError(f"{file} is not a dump's Posts.xml, Comments.xml or Users.xml; omit it")
    speakers = SpeakerRegistry(context)
    for directory, tables in sites.items():
        if not tables["posts"]:
            raise MpcError(f"{directory}: Posts.xml is missing; pass the dump's whole directory")
        posts_file = tables["posts"][0]
        if not tables["users"] and (users_file := posts_file.find_sibling("Users.xml", files)):
            tables["users"].append(users_file)
        if not tables["users"]:
            context.report.add_note(
                "Users.xml is missing, so display names in the text are not recognized; add it"
            )
        if not tables["comments"]:
            context.report.add_note("no comments were read; pass Comments.xml too for those")
        thread_prefix = ""
        if len(sites) > 1:
            is_host = _HOST.fullmatch(directory.name)
            thread_prefix = f"{directory.name if is_host else hash_name(posts_file.head)}-"
        with closing(sqlite3.connect("", check_same_thread=False)) as database:
            site = _Site(directory.name, thread_prefix, database, speakers, context)
            for file in tables["users"] + tables["posts"]:
                site.index_file(file)
            for file in tables["posts"] + tables["comments"]:
                yield from batch_rows(site.read_rows(file), f"{file}, line")


READER = Reader(_detect_format, _read_files, tags_mentions=True)
