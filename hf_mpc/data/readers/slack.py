"""Slack exports: `users.json`, `channels.json`, and a directory per channel with a file per day.

An Enterprise Grid export has `org_users.json`, and that layout once per workspace under `teams/`.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

import pyarrow as pa

from hf_mpc.data.readers.base import (
    ATTACHMENT,
    BOT,
    DELETED,
    PRIVATE,
    SYSTEM,
    Reader,
    ReaderContext,
    name_unknown_speaker,
    wrap_parse_errors,
)
from hf_mpc.data.readers.chat_channels import (
    append_forwarded_text,
    move_into_threads,
)
from hf_mpc.data.readers.chat_speakers import SpeakerRegistry, unwrap_bridged_rows
from hf_mpc.data.readers.forum_rows import hash_name, skip_duplicates
from hf_mpc.data.readers.slack_markup import convert_blocks, convert_markup
from hf_mpc.data.rows import UNLINKED_CHANNEL, UNLINKED_THREAD, Row, batch_rows
from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError

_DAY_FILE_NAME = re.compile(r"\d{4}-\d\d-\d\d\.json")
_USER_LISTS = ("users.json", "org_users.json")
_PUBLIC_CHANNEL_LIST = "channels.json"
_CHANNEL_LISTS = (_PUBLIC_CHANNEL_LIST, "groups.json", "dms.json", "mpims.json")
_NAME_KEYS = (
    *("name", "real_name", "display_name", "first_name", "last_name"),
    *("real_name_normalized", "display_name_normalized"),
)
_CHAT_SUBTYPES = (
    *(None, "thread_broadcast", "reply_broadcast"),
    *("me_message", "file_share", "bot_message"),
)


class _Channel(NamedTuple):
    id: str
    name: str
    is_public: bool


def _is_day_file(file: SourceFile) -> bool:
    return bool(_DAY_FILE_NAME.fullmatch(file.name))


def _detect_format(file: SourceFile) -> bool:
    return _is_day_file(file) and '"ts"' in file.head


def _read_export(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    directory = _ChannelDirectory(files)
    parser = _MessageParser(directory, context)
    for file, user in _read_items(file for file in files if file.name in _USER_LISTS):
        with wrap_parse_errors(str(file), "Slack's list of users"):
            parser.register_user(user["id"], user)

    channel_files = defaultdict(list)
    for file in filter(_is_day_file, files):
        channel_files[directory.find_channel(file, context.include_private)].append(file)
    name_counts = Counter(channel.name for channel in channel_files)
    for channel, day_files in channel_files.items():
        if not (channel.is_public or context.include_private):
            context.skip_messages(PRIVATE, sum(1 for _ in _read_items(day_files)))
            continue
        prefix = channel.name if name_counts[channel.name] == 1 else f"{channel.name}-{channel.id}"
        if not channel.is_public:
            prefix = hash_name(prefix)
        rows = parser.parse_channel(day_files, prefix, channel.name if channel.is_public else None)
        yield from batch_rows(
            skip_duplicates(rows, set(), context), f"Slack channel {channel.name}, message"
        )


def _read_items(files: Iterable[SourceFile]) -> Iterator[tuple[SourceFile, dict[str, Any]]]:
    """Yield (file, object) for each object of `files`, which each hold a JSON list."""
    for file in files:
        with wrap_parse_errors(str(file), "a list from a Slack export"):
            items = [dict(item) for item in file.read_json()]
        yield from ((file, item) for item in items)


class _ChannelDirectory:
    """The channel lists of each workspace. Workspaces can have channels of the same name."""

    def __init__(self, files: list[SourceFile]) -> None:
        self.public_names: dict[str, str] = {}
        self.private_ids: set[str] = set()
        self._channels: dict[PurePath, _Channel] = {}
        self._workspaces = {
            PurePath(file.label).parent for file in files if file.name == _PUBLIC_CHANNEL_LIST
        }
        for file, item in _read_items(file for file in files if file.name in _CHANNEL_LISTS):
            name = _normalize_name(str(item.get("name") or item.get("id")))
            is_public = file.name == _PUBLIC_CHANNEL_LIST and not item.get("is_private")
            channel = _Channel(str(item.get("id") or name), name, is_public)
            path = PurePath(file.label).parent / name
            if is_public:
                self.public_names[channel.id] = name
                self._channels.setdefault(path, channel)
            else:
                self.private_ids.add(channel.id)
                self._channels[path] = channel

    def find_channel(self, day_file: SourceFile, include_private: bool) -> _Channel:
        """Return the channel of `day_file`. One that no list contains counts as private."""
        directory = PurePath(day_file.label).parent
        name = _normalize_name(directory.name)
        # A channel that a Grid shares between workspaces is listed above them.
        for workspace in directory.parents:
            if channel := self._channels.get(workspace / name):
                return channel
        if not include_private and self._workspaces.isdisjoint(directory.parents):
            raise MpcError(
                f"{day_file}: {_PUBLIC_CHANNEL_LIST} is missing, so public channels cannot be told "
                "from private ones; pass the whole export, or --include-private"
            )
        return _Channel(hash_name(directory.parent.name), name, is_public=False)


def _normalize_name(name: str) -> str:
    """Compose the accents of `name`, which macOS stores decomposed in directory names."""
    return unicodedata.normalize("NFC", name)


class _MessageParser:
    """Converts Slack's message objects to rows."""

    def __init__(self, directory: _ChannelDirectory, context: ReaderContext) -> None:
        self._directory = directory
        self._context = context
        self._speakers = SpeakerRegistry(context)
        self._bot_ids = {"USLACKBOT"}
        self._admin_ids: set[str] = set()

    def register_user(self, user_id: str, user: dict[str, Any]) -> str:
        """Return the speaker name of `user_id`. `user` is a list entry or a message's profile."""
        fields = {**user, **(user.get("profile") or {})}
        names = [name for key in _NAME_KEYS if (name := fields.get(key))]
        if user.get("is_bot"):
            self._bot_ids.add(user_id)
        if user.get("is_admin") or user.get("is_owner"):
            self._admin_ids.add(user_id)
        return self._speakers.register(
            user_id, next(iter(names), None), names, is_person=user_id not in self._bot_ids
        )

    def parse_channel(
        self, day_files: list[SourceFile], prefix: str, channel_name: str | None
    ) -> Iterator[Row]:
        """Return the rows of one channel. `prefix` starts their thread ids."""
        rows, root_threads, deleted_ids = [], {}, set()
        for position, (file, message) in enumerate(_read_items(day_files), 1):
            with wrap_parse_errors(f"{file}, ts {message.get('ts')}", "a Slack message"):
                row = self._parse_message(position, prefix, message)._replace(channel=channel_name)
                if root_id := message.get("thread_ts"):
                    root_threads[str(root_id)] = f"{prefix}-{root_id}"
                    row = row._replace(thread=f"{prefix}-{root_id}", unlinked=UNLINKED_THREAD)
                # A later export, or a deletion event, also applies to an earlier copy.
                if row.drop_reason == DELETED:
                    original_id = (message.get("original") or {}).get("ts")
                    deleted_ids.add(str(message.get("deleted_ts") or original_id or row.id))
            rows.append(row)
        rows = [row._replace(drop_reason=DELETED) if row.id in deleted_ids else row for row in rows]
        return move_into_threads(unwrap_bridged_rows(rows, self._context), root_threads)

    def _parse_message(self, position: int, thread: str, message: dict[str, Any]) -> Row:
        subtype, user_id = message.get("subtype"), message.get("user")
        # Apps that post for a person also set `bot_id`, but only clients set `client_msg_id`.
        has_bot_id = bool(message.get("bot_id")) and "client_msg_id" not in message
        if message.get("username") and (has_bot_id or not user_id):  # a webhook or a bridge
            speaker = message["username"]
        elif user_id and not (has_bot_id and message.get("bot_profile")):
            speaker = self.register_user(user_id, message.get("user_profile") or {})
        else:
            speaker = message.get("bot_id") or name_unknown_speaker(message["ts"])
        is_bot = has_bot_id or subtype == "bot_message" or user_id in self._bot_ids
        text = self._extract_text(message, is_bot)

        drop_reason = None
        if subtype in ("tombstone", "message_deleted"):
            drop_reason = DELETED
        elif subtype not in _CHAT_SUBTYPES:
            drop_reason = SYSTEM
        elif is_bot and not self._context.include_bots:
            drop_reason = BOT
        elif not text and (message.get("files") or message.get("attachments")):
            drop_reason = ATTACHMENT
        return Row(
            position,
            thread,
            "" if drop_reason else speaker,
            text,
            str(message["ts"]),
            time=float(message["ts"]),
            drop_reason=drop_reason,
            role="staff" if user_id in self._admin_ids else None,
            score=sum(item.get("count", 1) for item in message.get("reactions") or []) or None,
            unlinked=UNLINKED_CHANNEL,
        )

    def _extract_text(self, message: dict[str, Any], is_bot: bool) -> str:
        text = self._convert_text(message)
        for attachment in message.get("attachments") or []:
            if attachment.get("is_share") or (not text and attachment.get("is_msg_unfurl")):
                source_id = str(attachment.get("channel_id"))
                is_private = source_id.startswith("D") or source_id in self._directory.private_ids
                if is_private and not self._context.include_private:
                    continue
                author_id, author_name = attachment.get("author_id"), attachment.get("author_name")
                author = author_id and self.register_user(author_id, {"name": author_name})
                text = append_forwarded_text(text, self._convert_text(attachment), author)
            elif is_bot and not text:  # integrations put their content in attachments
                text = self._convert_text(attachment)
        return text

    def _convert_text(self, message: dict[str, Any]) -> str:
        return convert_markup(
            message.get("text") or convert_blocks(message.get("blocks") or []),
            lambda user_id, label: self.register_user(user_id, {"name": label}),
            self._directory.public_names,
        )


READER = Reader(_detect_format, _read_export)
