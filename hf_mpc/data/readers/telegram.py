"""Telegram Desktop's `result.json`, for one chat or for a whole account."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from hf_mpc.data.readers.base import (
    ATTACHMENT,
    BOT,
    PRIVATE,
    SYSTEM,
    Reader,
    ReaderContext,
    name_unknown_speaker,
    select_files,
    wrap_parse_errors,
)
from hf_mpc.data.readers.chat_channels import (
    append_forwarded_text,
    format_link,
)
from hf_mpc.data.readers.chat_speakers import SpeakerRegistry, unwrap_bridged_rows
from hf_mpc.data.readers.forum_rows import hash_name, parse_iso_time, skip_duplicates
from hf_mpc.data.readers.json_documents import has_json_keys
from hf_mpc.data.rows import UNLINKED_CHANNEL, Row, batch_rows
from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError

_EXPORT_SIGNATURE = re.compile(
    r'"type"\s*:\s*"(?:(?:personal|bot)_chat|saved_messages|private_group'
    r'|(?:private|public)_(?:supergroup|channel))"'
    r'|"about"\s*:\s*"[^"]*Telegram|"date_unixtime"\s*:|"from_id"\s*:\s*"(?:user|channel)\d'
)
_PUBLIC_CHAT_TYPES = ("public_supergroup", "public_channel")


def _is_json_export(file: SourceFile) -> bool:
    has_section = has_json_keys(file, "messages|chats|personal_information|contacts")
    return has_section and bool(_EXPORT_SIGNATURE.search(file.head))


def _is_html_export(file: SourceFile) -> bool:
    return file.suffix == ".html" and "<title>Exported Data</title>" in file.head


def _detect_format(file: SourceFile) -> bool:
    return _is_json_export(file) or _is_html_export(file)


def _read_exports(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    if not any(map(_is_json_export, files)) and (
        page := next(filter(_is_html_export, files), None)
    ):
        raise MpcError(
            f"{page} is a Telegram export in HTML, which is not supported; export the chat again "
            'with the format "Machine-readable JSON"'
        )
    speakers = SpeakerRegistry(context)
    seen_ids: set[tuple[str, str | None]] = set()
    for file in select_files(files, _is_json_export, context):
        with wrap_parse_errors(str(file), "a Telegram export"):
            chats = [(chat, list(chat["messages"])) for chat in _list_chats(file.read_json())]
        for chat, messages in chats:
            if chat.get("type") not in _PUBLIC_CHAT_TYPES and not context.include_private:
                context.skip_messages(PRIVATE, len(messages))
                continue
            location = f"{file}, chat {chat.get('id')}, message"
            rows = _ChatParser(chat, speakers, context).parse_messages(messages, location)
            yield from batch_rows(skip_duplicates(rows, seen_ids, context), location)


def _list_chats(export: dict[str, Any]) -> list[dict[str, Any]]:
    if "chats" not in export and "left_chats" not in export:
        return [export]
    sections = [export.get(key, []) for key in ("chats", "left_chats")]
    return [
        chat
        for section in sections
        for chat in (section["list"] if isinstance(section, dict) else section)
    ]


class _ChatParser:
    """Converts the messages of one chat to rows. Each forum topic is a channel of its own."""

    def __init__(
        self, chat: dict[str, Any], speakers: SpeakerRegistry, context: ReaderContext
    ) -> None:
        self._speakers = speakers
        self._context = context
        self._chat_id = str(chat.get("id") or chat.get("name"))
        is_public = chat.get("type") in _PUBLIC_CHAT_TYPES
        self._url = f"https://t.me/c/{chat['id']}" if is_public and chat.get("id") else None
        # A direct chat has the name and the id of the other person.
        self._thread = self._chat_id if is_public else hash_name(self._chat_id)
        self._name = chat.get("name") if re.search("group|channel", str(chat.get("type"))) else None
        self._bot_ids: set[str] = set()
        self._topic_names: dict[str, str] = {}
        self._message_topics: dict[str | None, str] = {}

    def parse_messages(self, messages: list[dict[str, Any]], location: str) -> list[Row]:
        """Return a row for each of `messages`. `location` is as in `batch_rows`."""
        for position, message in enumerate(messages, 1):
            with wrap_parse_errors(f"{location} {position}", "a Telegram message"):
                # The export does not mark bots, but only a bot can attach buttons.
                is_own_content = "via_bot" not in message and "forwarded_from" not in message
                if message.get("inline_bot_buttons") and is_own_content:
                    self._bot_ids.add(_normalize_peer_id(message.get("from_id")))
        rows = []
        for position, message in enumerate(messages, 1):
            with wrap_parse_errors(f"{location} {position}", "a Telegram message"):
                rows.append(self._assign_topic(self._parse_message(position, message), message))
        return [
            row._replace(speaker="") if row.drop_reason else row
            for row in unwrap_bridged_rows(rows, self._context)
        ]

    def _parse_message(self, position: int, message: dict[str, Any]) -> Row:
        message_id, is_service = str(message["id"]), message.get("type", "message") != "message"
        name_key = "actor" if is_service else "from"
        peer_id = _normalize_peer_id(message.get(f"{name_key}_id"))
        speaker = self._register_peer(peer_id, message.get(name_key))
        self._context.speakers.update(
            name for name in message.get("members") or [] if isinstance(name, str)
        )
        text = self._convert_text(message.get("text_entities") or message.get("text") or "")
        if message.get("forwarded_from") not in (None, message.get("from")):
            author_id = _normalize_peer_id(message.get("forwarded_from_id"))
            author = author_id and self._register_peer(author_id, message["forwarded_from"])
            text = append_forwarded_text("", text, author or message["forwarded_from"])

        drop_reason = None
        if is_service:
            drop_reason = SYSTEM
        elif peer_id.startswith("user") and peer_id in self._bot_ids:
            drop_reason = None if self._context.include_bots else BOT
        # With `reply_to_peer_id`, the parent is in another chat, which numbers its messages anew.
        parent_id = None if message.get("reply_to_peer_id") else message.get("reply_to_message_id")
        return Row(
            position,
            self._thread,
            speaker or name_unknown_speaker(message_id),
            text,
            message_id,
            None if parent_id is None else str(parent_id),
            time=_parse_time(message),
            drop_reason=drop_reason or (None if text else ATTACHMENT),
            # Administrators can post in the name of the group.
            role="staff" if peer_id == f"channel{self._chat_id}" else None,
            score=sum(item.get("count", 1) for item in message.get("reactions") or []) or None,
            channel=self._name,
            url=self._url and f"{self._url}/{message_id}",
            unlinked=UNLINKED_CHANNEL,
        )

    def _assign_topic(self, row: Row, message: dict[str, Any]) -> Row:
        """Move `row` to its forum topic, if it has one."""
        assert row.id
        if message.get("action") == "topic_created":
            self._topic_names[row.id] = message.get("title") or row.id
            self._message_topics[row.id] = row.id
        elif row.parent in self._message_topics:
            self._message_topics[row.id] = self._message_topics[row.parent]
        else:
            return row
        topic_id = self._message_topics[row.id]
        return row._replace(
            thread=f"{row.thread}-topic{topic_id}",
            channel=" / ".join(filter(None, [self._name, self._topic_names[topic_id]])),
            # A message in a topic that replies to nobody is stored as a reply to its creation.
            parent=None if row.parent == topic_id else row.parent,
        )

    def _register_peer(self, peer_id: str, name: str | None) -> str | None:
        if not (account_id := peer_id or name):
            return None
        is_person = not peer_id.startswith(("channel", "chat")) and peer_id not in self._bot_ids
        return self._speakers.register(account_id, name, is_person=is_person)

    def _convert_text(self, text: str | list[Any]) -> str:
        return "".join(map(self._convert_entity, [text] if isinstance(text, str) else text)).strip()

    def _convert_entity(self, entity: str | dict[str, Any]) -> str:
        if isinstance(entity, str):
            return entity
        text = entity["text"]
        match entity.get("type"):
            case "code":
                return f"\n```\n{text}\n```\n" if "\n" in text else f"`{text}`"
            case "pre":
                return f"\n```{entity.get('language') or ''}\n{text}\n```\n"
            case "blockquote":
                return "\n" + re.sub("(?m)^", "> ", text) + "\n"
            case "text_link":
                return format_link(text, entity["href"])
            case "mention_name":
                return f"@{self._register_peer(_normalize_peer_id(entity['user_id']), text)}"
        return text


def _normalize_peer_id(peer_id: int | str | None) -> str:
    """Return an id such as "user123", or "". Mentions and old exports give the number alone."""
    return f"user{peer_id}" if str(peer_id).isdecimal() else str(peer_id or "")


def _parse_time(message: dict[str, Any]) -> float | None:
    if "date_unixtime" in message:
        return float(message["date_unixtime"])
    return parse_iso_time(message["date"])  # the exporter's local time, without a zone


READER = Reader(_detect_format, _read_exports)
