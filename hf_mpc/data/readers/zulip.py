"""Zulip: an organization export, responses of GET /messages, or the JSON of zulip-archive."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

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
from hf_mpc.data.readers.chat_speakers import SpeakerRegistry
from hf_mpc.data.readers.forum_rows import (
    format_id,
    hash_name,
    register_speaker,
)
from hf_mpc.data.readers.json_documents import has_json_keys, read_json_documents
from hf_mpc.data.readers.zulip_text import convert_markdown, convert_rendered, find_quoted_message
from hf_mpc.data.rows import DUPLICATE, UNLINKED_CHANNEL, UNLINKED_THREAD, Row, batch_rows
from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError

Record = dict[str, Any]

_USER_RECIPIENT, _STREAM_RECIPIENT = 1, 2  # values of `zerver_recipient.type`; 3 is a group
_ROLES = {100: "staff", 200: "staff", 300: "moderator"}  # owner, administrator, moderator
_SYSTEM_SENDERS = ("Notification Bot", "Welcome Bot")
_BOT_EMAIL = re.compile(r".*-bot@|emailgateway@")
_MAX_SECONDS = 1e11  # a larger timestamp is in milliseconds, as pandas writes it
_RESOLVED_PREFIX = "✔ "
_UNNAMED_TOPICS = ("", "(no topic)", "general chat")
_USER_LISTS = (
    "members",
    "zerver_userprofile",
    "zerver_userprofile_mirrordummy",
    "zerver_userprofile_crossrealm",
)
_STREAM_LISTS = ("streams", "subscriptions", "zerver_stream")
# Highlighted code can make the first message of an archived topic fill the whole head.
_LONG_FIRST_MESSAGE = re.compile(r'\[\s*\{\s*"content": "<(?:[^"\\]++|\\.?)*+')
_HTML_START = re.compile(r"<(?:p|div|ul|ol|blockquote|h[1-6r]|table|pre)[ >]")


def _detect_format(file: SourceFile) -> bool:
    return has_json_keys(file, "zerver_message|sender_full_name") or bool(
        _LONG_FIRST_MESSAGE.fullmatch(file.head)
    )


def _is_metadata(file: SourceFile) -> bool:
    """Return whether `file` is realm.json, or a response of GET /users or GET /streams."""
    if has_json_keys(file, "zerver_message|sender_full_name"):
        return False
    return (
        file.name == "realm.json"
        or has_json_keys(file, "members", "is_bot")
        or has_json_keys(file, "streams|subscriptions", "invite_only")
    )


class _Realm:
    """The users and channels of one organization, as far as its files describe them."""

    def __init__(self, speakers: SpeakerRegistry, context: ReaderContext) -> None:
        self._speakers = speakers
        self._context = context
        self._name = ""
        self._users: dict[str, Record] = {}
        self._streams: dict[int, Record] = {}
        self._recipient_streams: dict[int, int] = {}
        self._recipient_users: dict[int, int] = {}
        self._reactions: dict[int, list[str]] = defaultdict(list)

    def has_streams(self) -> bool:
        """Return whether a list of channels was added."""
        return bool(self._streams)

    def add_metadata(self, file: SourceFile) -> None:
        """Store the users, channels, recipients and reactions in `file`."""
        for line_number, document in read_json_documents(file):
            with wrap_parse_errors(f"{file}, line {line_number}", "Zulip users or channels"):
                for realm in document.get("zerver_realm", []):
                    self._name = f"{realm.get('string_id')}/"
                for user in (user for key in _USER_LISTS for user in document.get(key, [])):
                    user_id = str(user.get("user_id", user.get("id")))
                    is_bot = user.get("is_bot") or _BOT_EMAIL.match(user.get("email") or "")
                    self._users[user_id] = {
                        "full_name": user.get("full_name") or user.get("email"),
                        "is_bot": is_bot,
                        "role": _ROLES.get(user.get("role")),
                    }
                    self._resolve_user("", user_id)
                for stream in (stream for key in _STREAM_LISTS for stream in document.get(key, [])):
                    self._streams[stream.get("stream_id", stream.get("id"))] = stream
                for reaction in document.get("zerver_reaction", []):
                    self._reactions[reaction["message"]].append(reaction["emoji_name"])
                for recipient in document.get("zerver_recipient", []):
                    if recipient["type"] == _STREAM_RECIPIENT:
                        self._recipient_streams[recipient["id"]] = recipient["type_id"]
                    elif recipient["type"] == _USER_RECIPIENT:
                        self._recipient_users[recipient["id"]] = recipient["type_id"]

    def normalize_exported(self, message: Record) -> Record:
        """Return a row of `zerver_message` with the fields of an API message."""
        stream_id = self._recipient_streams.get(message["recipient"])
        html = message.get("rendered_content")
        return {
            "id": message["id"],
            "sender_id": message["sender"],
            "sender_full_name": "",
            "content": html or message["content"],
            "content_type": "text/html" if html else "text/x-markdown",
            "timestamp": message.get("date_sent") or message["pub_date"],
            "type": "private" if stream_id is None else "stream",
            "stream_id": stream_id,
            "display_recipient": self._streams[stream_id]["name"] if stream_id else None,
            "reactions": self._reactions.get(message["id"], []),
            "subject": message.get("subject", ""),
            "participants": self._get_participants(message),
        }

    def build_row(self, position: int, message: Record) -> Row:
        """Return the row of `message`, which has the fields of an API message."""
        sender_id = message.get("sender_id") and format_id(message["sender_id"])
        user = self._users.get(sender_id or "", {})
        name = user.get("full_name") or (message["sender_full_name"] or "").strip()
        # zulip-archive keeps only the sender's name.
        is_bot = user.get("is_bot") or (
            _BOT_EMAIL.match(message["sender_email"])
            if message.get("sender_email")
            else not user and name.endswith(" Bot")
        )
        is_direct = message.get("type") in ("private", "direct")
        stream = self._streams.get(message.get("stream_id", 0), {})
        content = message["content"]
        drop_reason = None
        if (is_direct or stream.get("invite_only")) and not self._context.include_private:
            drop_reason = PRIVATE
        elif name in _SYSTEM_SENDERS:
            drop_reason = SYSTEM
        elif content in ("(deleted)", "<p>(deleted)</p>"):
            drop_reason = DELETED
        elif is_bot and not self._context.include_bots:
            drop_reason = BOT

        topic = "" if is_direct else message["subject"].removeprefix(_RESOLVED_PREFIX).strip()
        channel = None if is_direct else message.get("display_recipient")
        if is_direct:
            conversation = message.get("participants") or sorted(
                recipient["id"] for recipient in message["display_recipient"]
            )
        else:
            conversation = [message.get("stream_id"), channel, topic.casefold()]
        if not name:
            speaker = name_unknown_speaker(sender_id or message["id"])
        else:
            speaker = name if is_bot else self._resolve_user(name, sender_id)
        time = float(message["timestamp"])
        has_topic = topic not in _UNNAMED_TOPICS
        return Row(
            position,
            hash_name(f"{self._name}{conversation}"),
            speaker,
            None if drop_reason else self._convert_content(message),
            format_id(message["id"]),
            find_quoted_message(content),
            time=time / 1000 if time > _MAX_SECONDS else time,
            drop_reason=drop_reason,
            role=user.get("role"),
            score=len(message["reactions"]) if "reactions" in message else None,
            title=topic if has_topic else None,
            channel=channel,
            unlinked=UNLINKED_THREAD if has_topic else UNLINKED_CHANNEL,
        )

    def _get_participants(self, message: Record) -> list[int]:
        """A one-to-one message's recipient is the other person, so it differs by direction."""
        other_id = self._recipient_users.get(message["recipient"])
        return [message["recipient"]] if other_id is None else sorted([message["sender"], other_id])

    def _convert_content(self, message: Record) -> str:
        content, content_type = message["content"], message.get("content_type")
        is_html = content_type == "text/html" if content_type else _HTML_START.match(content)
        return (convert_rendered if is_html else convert_markdown)(content, self._resolve_user)

    def _resolve_user(self, name: str, user_id: str | None) -> str:
        user = self._users.get(user_id or "", {})
        full_name = user.get("full_name") or name
        if not full_name:
            return "someone"
        if user.get("is_bot") or full_name in _SYSTEM_SENDERS:
            return str(full_name)
        if user_id is None:
            return register_speaker(self._context, full_name)
        return self._speakers.register(f"{self._name}{user_id}", full_name, [name, user_id])


def _parse_archive_path(file: SourceFile) -> Record:
    """zulip-archive stores a topic as ID-CHANNEL/TOPIC.json, percent-encoded with "." for "%"."""
    stream_directory, topic = (
        unquote(re.sub(r"\.(?=[0-9A-F]{2})", "%", name))
        for name in (Path(file.label).absolute().parent.name, file.name.removesuffix(".json"))
    )
    channel = re.fullmatch(r"\d+-(.+)", stream_directory)
    return {
        "stream_id": stream_directory,
        "display_recipient": channel and channel[1],
        "subject": topic,
    }


def _read_messages(file: SourceFile, realm: _Realm) -> Iterator[Record]:
    """Yield the messages of `file` with the fields of API messages."""
    path_fields = _parse_archive_path(file)
    for line_number, document in read_json_documents(file):
        with wrap_parse_errors(f"{file}, line {line_number}", "a list of Zulip messages"):
            if isinstance(document, dict) and "zerver_message" in document:
                yield from map(realm.normalize_exported, document["zerver_message"])
                continue
            for page in document if isinstance(document, list) else [document]:
                for message in page.get("messages", [page]):
                    yield message if "subject" in message else path_fields | message


def _read_rows(
    file: SourceFile, realm: _Realm, seen_ids: set[tuple[Any, ...]], context: ReaderContext
) -> Iterator[Row]:
    for position, message in enumerate(_read_messages(file, realm), 1):
        with wrap_parse_errors(f"{file}, message {position}", "a Zulip message"):
            row = realm.build_row(position, message)
        # An incremental archive keeps a moved message under its old topic too.
        if (row.id, row.time) in seen_ids:
            context.skip_messages(DUPLICATE)
        else:
            seen_ids.add((row.id, row.time))
            yield row


def _read_files(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    files = [file for file in files if file.name != "stream_index.json"]
    files = select_files(files, lambda file: _detect_format(file) or _is_metadata(file), context)
    speakers = SpeakerRegistry(context)
    api_realm = _Realm(speakers, context)
    exported_realms: dict[str, _Realm] = {}
    message_files = []
    for file in files:
        if not _is_metadata(file):
            message_files.append(file)
        elif file.name != "realm.json":
            api_realm.add_metadata(file)
    seen_ids: set[tuple[Any, ...]] = set()
    for file in message_files:
        realm = api_realm
        if has_json_keys(file, "zerver_message"):
            if not (realm_file := file.find_sibling("realm.json", files)):
                raise MpcError(
                    f"{file}: realm.json, which names the users and channels, is missing; pass "
                    "the export's whole directory"
                )
            if realm_file.label not in exported_realms:
                exported_realms[realm_file.label] = _Realm(speakers, context)
                exported_realms[realm_file.label].add_metadata(realm_file)
            realm = exported_realms[realm_file.label]
        elif has_json_keys(file, "display_recipient") and not realm.has_streams():
            context.report.add_note(
                "messages from the API do not say whether their channel is private; add the "
                "response of GET /streams to exclude private channels"
            )
        yield from batch_rows(_read_rows(file, realm, seen_ids, context), f"{file}, message")


READER = Reader(_detect_format, _read_files)
