"""The JSON files of DiscordChatExporter: one per channel or thread, or per part of one."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from hf_mpc.data.readers.base import (
    ATTACHMENT,
    BOT,
    PRIVATE,
    SYSTEM,
    ReaderContext,
    name_unknown_speaker,
    wrap_parse_errors,
)
from hf_mpc.data.readers.chat_channels import append_forwarded_text, move_into_threads
from hf_mpc.data.readers.chat_speakers import SpeakerRegistry, unwrap_bridged_rows
from hf_mpc.data.readers.discord_markup import convert_markup, resolve_nicknames
from hf_mpc.data.readers.forum_rows import parse_iso_time, skip_duplicates
from hf_mpc.data.rows import UNLINKED_CHANNEL, UNLINKED_THREAD, Row, batch_rows
from hf_mpc.data.sources import SourceFile

DELETED_USER_NAME = "Deleted User"

_DELETED_USER_ID = "456226577798135808"  # Discord reassigns all deleted accounts' messages to it
_PRIVATE_CHANNEL_TYPES = ("DirectTextChat", "DirectGroupTextChat", "GuildPrivateThread")
# The exporter writes a number for a type that it has no name for: 20 and 23 answer commands.
_CHAT_MESSAGE_TYPES = ("Default", "Reply", "0", "19", "20", "23")
_ROLE_NAME = re.compile(
    r"\W*(?:(?:server|community|discord|chat|core|head|senior|junior|trial) )?"
    r"(?:(?P<staff>staff|admin|administrator|owner)|(?P<moderator>mod|moderator)"
    r"|(?P<maintainer>maintainer))s?(?: team)?\W*",
    re.IGNORECASE,
)
_WORD = re.compile(r"\w+")


def detect_json(file: SourceFile) -> bool:
    """Return whether `file` is a JSON export of DiscordChatExporter."""
    return file.suffix == ".json" and all(
        re.search(rf'"{key}"\s*:\s*\{{', file.head) for key in ("guild", "channel")
    )


def read_json_files(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    """Yield the rows of the JSON exports `files`. A thread includes the message that opened it."""
    parser = _ExportParser(context)
    for file in files:
        parser.parse_file(file)
    return parser.build_tables()


class _ExportParser:
    """Collects the rows of all files, since threads and mentions refer to other files."""

    def __init__(self, context: ReaderContext) -> None:
        self._context = context
        self._speakers = SpeakerRegistry(context)
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self._channel_names: dict[str, str] = {}
        self._root_threads: dict[str, str] = {}
        self._webhook_names: dict[str, set[str]] = defaultdict(set)
        self._mentions: dict[str | None, dict[str, str]] = {}
        self._lower_case_words: set[str] = set()
        self._nickname_words: set[str] = set()

    def parse_file(self, file: SourceFile) -> None:
        """Add the messages of `file`, or count them as private."""
        with wrap_parse_errors(str(file), "a DiscordChatExporter file"):
            export = file.read_json()
            channel, messages = export["channel"], list(export["messages"])
            channel_id, guild_id = str(channel["id"]), str(export["guild"].get("id"))
        channel_type = str(channel.get("type"))
        is_private = channel_type in _PRIVATE_CHANNEL_TYPES or guild_id == "0"
        if is_private and not self._context.include_private:
            self._context.skip_messages(PRIVATE, len(messages))
            return
        name = None if is_private else channel.get("name")  # a direct chat is named after people
        fields: dict[str, Any] = {"channel": name, "unlinked": UNLINKED_CHANNEL}
        if channel_type.endswith("Thread"):
            self._root_threads[channel_id] = channel_id  # a thread has its opening message's id
            fields = {
                "title": channel.get("name"),
                "channel": channel.get("category"),
                "unlinked": UNLINKED_THREAD,
            }
        elif name:
            self._channel_names[channel_id] = name

        channel_url = f"https://discord.com/channels/{guild_id}/{channel_id}"
        for position, message in enumerate(messages, 1):
            with wrap_parse_errors(f"{file}, message {position}", "a Discord message"):
                row = self._parse_message(position, channel_id, message)._replace(**fields)
            if row.id == channel_id and row.drop_reason == ATTACHMENT and row.title:
                # A forum post that consists of a title and a screenshot.
                row = row._replace(text=row.title, drop_reason=None)
            url = None if is_private else f"{channel_url}/{row.id}"
            self._rows[channel_id].append(row._replace(url=url))

    def build_tables(self) -> Iterator[pa.Table]:
        """Yield the rows of all parsed files."""
        for names in self._webhook_names.values():
            if len(names) > 1:  # the names of people on the other side of a bridge
                self._context.speakers.update(names)
        common_words = self._lower_case_words - self._nickname_words
        for channel_id, rows in self._rows.items():
            unique_rows = skip_duplicates(rows, set(), self._context)
            rows = unwrap_bridged_rows(
                [self._convert_text(row, common_words) for row in unique_rows], self._context
            )
            yield from batch_rows(
                (
                    row._replace(speaker="") if row.drop_reason else row
                    for row in move_into_threads(rows, self._root_threads)
                ),
                f"Discord channel {channel_id}, message",
            )

    def _convert_text(self, row: Row, common_words: set[str]) -> Row:
        text = resolve_nicknames(row.text or "", self._mentions.get(row.id, {}), common_words)
        return row._replace(text=convert_markup(text, self._speakers, self._channel_names))

    def _register_user(self, user: dict[str, Any]) -> str | None:
        """Return the speaker name of `user`, or None for a deleted account."""
        name = user["name"].strip()
        user_id = str(user.get("id", name))
        if user_id == _DELETED_USER_ID or name == DELETED_USER_NAME:
            return None
        if user.get("isBot"):
            # A webhook posts under any number of names with one id.
            self._speakers.register(user_id, name, is_person=False)
            self._webhook_names[user_id].add(name)
            return name
        nickname, discriminator = user.get("nickname") or "", user.get("discriminator") or "0000"
        self._nickname_words.update(_WORD.findall(nickname.lower())[1:2])
        tag = f"{name}#{discriminator}" if str(discriminator).strip("0") else None
        return self._speakers.register(user_id, name, [nickname, tag])

    def _parse_message(self, position: int, channel_id: str, message: dict[str, Any]) -> Row:
        author, message_id = message["author"], str(message["id"])
        speaker = self._register_user(author) or name_unknown_speaker(message_id)
        for user in message.get("mentions") or []:
            if (mentioned := self._register_user(user)) and user.get("nickname"):
                self._mentions.setdefault(message_id, {})[user["nickname"]] = mentioned
        for reaction in message.get("reactions") or []:
            for user in reaction.get("users") or []:
                self._register_user(user)
        forwarded = message.get("forwardedMessage") or {}
        text = (message["content"] or "").strip()
        text = append_forwarded_text(text, forwarded.get("content") or "")
        self._lower_case_words.update(filter(str.islower, _WORD.findall(text)))

        drop_reason = None
        if str(message.get("type", "Default")) not in _CHAT_MESSAGE_TYPES:
            drop_reason = SYSTEM
        elif author.get("isBot") and not self._context.include_bots:
            drop_reason = BOT
        elif not text and (
            forwarded or any(map(message.get, ("attachments", "embeds", "stickers")))
        ):
            drop_reason = ATTACHMENT
        # The reference of a forward is its origin, not a message that it replies to.
        reference = message.get("reference") or {}
        is_forward = forwarded or reference.get("type") == "Forward"
        parent_id = None if is_forward else reference.get("messageId")
        return Row(
            position,
            channel_id,
            speaker,
            text,
            message_id,
            parent_id and str(parent_id),
            time=parse_iso_time(message["timestamp"]),
            drop_reason=drop_reason,
            role=_find_role(author),
            score=sum(item.get("count", 1) for item in message.get("reactions") or []) or None,
        )


def _find_role(user: dict[str, Any]) -> str | None:
    """Return the highest of the user's server roles that names staff, moderators or maintainers."""
    matches = (_ROLE_NAME.fullmatch(role.get("name") or "") for role in user.get("roles") or [])
    return next((match.lastgroup for match in matches if match), None)
