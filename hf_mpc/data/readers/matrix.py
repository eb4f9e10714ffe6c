"""Matrix rooms: Element's JSON export, API responses, and lists or lines of events."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from html import unescape
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from hf_mpc.data.readers.base import (
    ATTACHMENT,
    BOT,
    DELETED,
    PRIVATE,
    SYSTEM,
    Reader,
    ReaderContext,
    select_files,
    wrap_parse_errors,
)
from hf_mpc.data.readers.chat_channels import (
    is_direct_chat,
    move_into_threads,
)
from hf_mpc.data.readers.chat_speakers import SpeakerRegistry, unwrap_bridged_rows
from hf_mpc.data.readers.forum_rows import hash_name, skip_duplicates
from hf_mpc.data.readers.json_documents import has_json_keys, read_json_documents
from hf_mpc.data.readers.times import convert_unix_time
from hf_mpc.data.rows import UNLINKED_CHANNEL, UNLINKED_THREAD, Row, batch_rows
from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError

_EDIT = "edit, applied to the original message"
_ENCRYPTED = "encrypted, and not decrypted by the exporting client"
_MODERATOR_POWER_LEVEL = 50
_TEXT_TYPES = ("m.text", "m.emote", "m.notice")
_REPLY_FALLBACK = re.compile(r"> (?:\* )?<@.*(?:\n>.*)*\n*")
_HTML_REPLY_FALLBACK = re.compile(r"\A<mx-reply>.*</mx-reply>", re.DOTALL)
_PERMALINK = r"https://matrix\.to/#/(?P<link>(?:@|%40)[^\s\"'()?<>]+)"
_HTML_PILL = re.compile(rf"<a href=[\"']{_PERMALINK}[^<>]*>(?P<label>[^<>]+)</a>")
_USER_REFERENCE = re.compile(
    rf"\[[^\[\]\n]+\]\({_PERMALINK}\)"
    r"|(?<![\w/])(?P<id>@[\w.=/+-]+:[a-zA-Z\d-]+(?:\.[a-zA-Z\d-]+)+(?::\d+)?)"
)


@dataclass
class _Room:
    """The events of one room, from all files. Each is stored with its location."""

    id: str
    name: str | None = None
    events: list[tuple[str, dict[str, Any]]] = field(default_factory=list)


def _detect_format(file: SourceFile) -> bool:
    return has_json_keys(file, "origin_server_ts", "sender", "event_id")


def _read_exports(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    rooms: dict[str, _Room] = {}
    for file in select_files(files, _detect_format, context):
        events = [
            (document.get("room_name") if isinstance(document, dict) else None, event)
            for _, document in read_json_documents(file)
            for event in _find_events(document)
        ]
        if not events:
            raise MpcError(f"{file}: found no Matrix event; check --format")
        # A client does not add the room id to all the events that it stores.
        file_room_id = next(filter(None, (event.get("room_id") for _, event in events)), None)
        for position, (room_name, event) in enumerate(events, 1):
            room_id = str(event.get("room_id") or file_room_id or room_name or file.path)
            room = rooms.setdefault(room_id, _Room(room_id))
            room.name = room.name or room_name
            room.events.append((f"{file}, event {position}", event))
    speakers = SpeakerRegistry(context)
    for room in rooms.values():
        parser = _RoomParser(room, speakers, context)
        if parser.is_private and not context.include_private:
            context.skip_messages(PRIVATE, len(room.events))
        else:
            rows = skip_duplicates(parser.parse_events(), set(), context)
            yield from batch_rows(rows, f"Matrix room {room.id}, event")


def _find_events(document: Any) -> Iterator[dict[str, Any]]:
    """Yield the room events at any depth of `document`, except those inside other events."""
    stack: list[tuple[Any, str | None]] = [(document, None)]
    while stack:
        value, room_id = stack.pop()
        if isinstance(value, list):
            stack.extend((item, room_id) for item in reversed(value))
        elif isinstance(value, dict) and ("event_id" in value or "origin_server_ts" in value):
            if "sender" in value or "type" in value:
                yield {"room_id": room_id, **value}
        elif isinstance(value, dict):  # a `/sync` response has room ids as keys
            items = reversed(value.items())
            stack.extend((item, key if key.startswith("!") else room_id) for key, item in items)


class _RoomParser:
    """Converts the events of one room to rows, after applying edits and redactions."""

    def __init__(self, room: _Room, speakers: SpeakerRegistry, context: ReaderContext) -> None:
        self._room = room
        self._speakers = speakers
        self._context = context
        self._state: dict[str, dict[str, Any]] = {}
        self._display_names: dict[str, set[str]] = defaultdict(set)
        self._message_counts: Counter[str] = Counter()
        self._reaction_counts: Counter[str] = Counter()
        self._edits: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
        self._redacted_ids: set[str | None] = set()
        self._has_direct_invite = False
        for location, event in room.events:
            with wrap_parse_errors(location, "a Matrix event"):
                event["origin_server_ts"] = float(event["origin_server_ts"])
        room.events.sort(key=lambda entry: entry[1]["origin_server_ts"])
        for location, event in room.events:
            with wrap_parse_errors(location, "a Matrix event"):
                self._index_event(event)
        self.is_private = self._detect_private_room()

    def parse_events(self) -> Iterator[Row]:
        """Return a row for each event."""
        room, is_private = self._room, self.is_private
        prefix = hash_name(room.id)
        name = self._state.get("m.room.name", {}).get("name") or (None if is_private else room.name)
        has_url = room.id.startswith("!") and not is_private
        for user_id in self._display_names:
            self._register_user(user_id)
        rows, root_threads = [], {}
        for position, (location, event) in enumerate(room.events, 1):
            with wrap_parse_errors(location, "a Matrix event"):
                row = self._parse_event(position, prefix, event)
                relation = _get_relation(event)
                if relation.get("rel_type") in ("m.thread", "io.element.thread"):
                    thread = root_threads[relation["event_id"]] = f"{prefix}-{relation['event_id']}"
                    row = row._replace(thread=thread, unlinked=UNLINKED_THREAD)
            url = f"https://matrix.to/#/{room.id}/{row.id}" if has_url else None
            rows.append(row._replace(channel=name, url=url))
        return move_into_threads(unwrap_bridged_rows(rows, self._context), root_threads)

    def _index_event(self, event: dict[str, Any]) -> None:
        """Record the effect of `event` on the room and on other events."""
        content, unsigned = event.get("content") or {}, event.get("unsigned") or {}
        relation = _get_relation(event)
        if event["type"] == "m.room.member":
            for version in (content, unsigned.get("prev_content") or {}):
                self._has_direct_invite |= bool(version.get("is_direct"))
                names = self._display_names[event.get("state_key") or event["sender"]]
                names.update(filter(None, [version.get("displayname")]))
        elif event["type"] == "m.room.redaction":
            self._redacted_ids.add(event.get("redacts") or content.get("redacts"))
        elif relation.get("rel_type") == "m.annotation":
            self._reaction_counts[relation["event_id"]] += 1
        elif relation.get("rel_type") == "m.replace":
            # The specification accepts an edit only from the sender of the original.
            self._edits[relation["event_id"], event["sender"]].append(event)
        elif event["type"] in ("m.room.message", "m.room.encrypted"):
            self._message_counts[event["sender"]] += content.get("msgtype") != "m.notice"
        else:
            self._state[event["type"]] = content
        # The server attaches the latest edit to the original, and Element exports only that.
        latest_edit = (unsigned.get("m.relations") or {}).get("m.replace") or {}
        if "content" in latest_edit and latest_edit.get("sender") == event["sender"]:
            self._edits[event["event_id"], event["sender"]].append(latest_edit)

    def _detect_private_room(self) -> bool:
        if join_rule := self._state.get("m.room.join_rules", {}).get("join_rule"):
            return join_rule != "public"
        if self._has_direct_invite:
            return True
        if self._state.get("m.room.canonical_alias"):
            return False
        participants = [
            {_get_localpart(user_id), *self._display_names.get(user_id, ())}
            for user_id in +self._message_counts
        ]
        return is_direct_chat(participants, [self._room.name or ""], self._message_counts.total())

    def _parse_event(self, position: int, thread: str, event: dict[str, Any]) -> Row:
        event_id, sender, relation = event["event_id"], event["sender"], _get_relation(event)
        content = event.get("content") or {}
        is_redacted = not content or event_id in self._redacted_ids
        for edit in self._edits.get((event_id, sender), []):
            if edit.get("event_id") not in self._redacted_ids:
                content = edit["content"].get("m.new_content") or content
        is_bot = content.get("msgtype") == "m.notice"
        # In a thread, `is_falling_back` marks a link that only serves clients without threads.
        reply = {} if relation.get("is_falling_back") else relation.get("m.in_reply_to") or {}
        parent_id, text, drop_reason = reply.get("event_id"), "", None
        if event["type"] not in ("m.room.message", "m.room.encrypted", "m.sticker"):
            drop_reason = SYSTEM
        elif is_redacted:
            drop_reason = DELETED
        elif relation.get("rel_type") == "m.replace":
            parent_id, drop_reason = relation["event_id"], _EDIT
        elif event["type"] == "m.room.encrypted" or content.get("msgtype") == "m.bad.encrypted":
            drop_reason = _ENCRYPTED
        elif is_bot and not self._context.include_bots:
            drop_reason = BOT
        elif not (text := self._extract_text(content)):
            drop_reason = ATTACHMENT
        power_level = (self._state.get("m.room.power_levels", {}).get("users") or {}).get(sender, 0)
        return Row(
            position,
            thread,
            "" if drop_reason else self._register_user(sender),
            text,
            event_id,
            parent_id,
            time=convert_unix_time(event["origin_server_ts"]),
            drop_reason=drop_reason,
            role="moderator" if int(power_level) >= _MODERATOR_POWER_LEVEL else None,
            score=self._reaction_counts.get(event_id),
            unlinked=UNLINKED_CHANNEL,
        )

    def _extract_text(self, content: dict[str, Any]) -> str:
        """Return `body`, which is Markdown, with mentions resolved and without the reply quote."""
        text = content.get("body") or ""
        # The body of a file is a caption only if a different file name accompanies it.
        if content.get("msgtype") not in _TEXT_TYPES and content.get("filename", text) == text:
            return ""
        if fallback := _REPLY_FALLBACK.match(text):
            text = text[fallback.end() :]
        text = _USER_REFERENCE.sub(
            lambda user: "@" + self._register_user(user["id"] or unquote(user["link"])), text
        )
        # A mention is a link in `formatted_body`, and only the link's label in `body`.
        html = _HTML_REPLY_FALLBACK.sub("", content.get("formatted_body") or "")
        for pill in _HTML_PILL.finditer(html):
            label = unescape(pill["label"]).strip().removeprefix("@")
            mention = "@" + self._register_user(unquote(pill["link"]), label)
            if match := label and re.search(rf"(?<![\w@])@?{re.escape(label)}(?![\w#])", text):
                text = text[: match.start()] + mention + text[match.end() :]
        return f"/me {text.strip()}" if content.get("msgtype") == "m.emote" else text.strip()

    def _register_user(self, user_id: str, label: str | None = None) -> str:
        aliases = [label, *self._display_names.get(user_id, ())]
        return self._speakers.register(user_id, _get_localpart(user_id), aliases)


def _get_relation(event: dict[str, Any]) -> dict[str, Any]:
    return (event.get("content") or {}).get("m.relates_to") or {}


def _get_localpart(user_id: str) -> str:
    return user_id.removeprefix("@").partition(":")[0]


READER = Reader(_detect_format, _read_exports)
