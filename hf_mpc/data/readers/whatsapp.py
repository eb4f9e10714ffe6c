"""WhatsApp's "Export chat" text files, from Android or iOS in any locale."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import PurePath

import pyarrow as pa

from hf_mpc.data.readers.base import BOT, PRIVATE, SYSTEM, Reader, ReaderContext, select_files
from hf_mpc.data.readers.chat_channels import is_direct_chat
from hf_mpc.data.readers.chat_speakers import UNKNOWN_MENTION, is_log_level
from hf_mpc.data.readers.forum_rows import hash_name
from hf_mpc.data.readers.log_times import (
    DAY,
    find_date_orders,
    parse_numeric_date,
)
from hf_mpc.data.readers.times import TimeFormat, report_uncertain_date
from hf_mpc.data.readers.whatsapp_lines import (
    MARK,
    QUOTATION_MARK,
    Entry,
    extract_text,
    normalize_name,
    parse_entries,
)
from hf_mpc.data.rows import UNLINKED_CHANNEL, Row, batch_rows
from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError

_MAX_TITLE_LINES = 5
_ASSISTANT_NAME = "Meta AI"  # answers in groups and in direct chats
# "WhatsApp Chat with X", "WhatsApp Chat - X", "Chat de WhatsApp con X", "WhatsApp-Chat mit X".
_EXPORT_NAME = re.compile(r"WhatsApp(?:[ -]?[Cc]hat)? \S{1,7} (?P<name>.+?)(?: \(\d+\))?")
_GROUP_WORD = re.compile(
    r"\bgr(?:ou|oe|u)p|груп|群組|群组|グループ|그룹|مجموعة| added ", re.IGNORECASE
)
_MENTION = re.compile(r"@\u2068(?P<name>[^\u2068\u2069\n]+)\u2069|(?<!\w)@(?P<number>\d{7,16})\b")


def _detect_format(file: SourceFile) -> bool:
    if file.suffix in (".csv", ".tsv", ".json", ".jsonl"):
        return False
    lines = file.head.split("\n")
    if not any(parse_entries(lines[:_MAX_TITLE_LINES])):
        return False
    entries = list(parse_entries(lines))
    authors = [entry.author for entry in entries if entry.author]
    if not authors or sum(map(is_log_level, authors)) > len(authors) / 2:
        return False
    if MARK in file.head or file.stem == "_chat" or "whatsapp" in file.name.casefold():
        return True
    # IRC loggers also write "[2024-01-02 10:00] ana: text", with nicks that have no spaces.
    has_irc_layout = entries[0].is_ios and re.match(r"\d{4}-", entries[0].date)
    if has_irc_layout and not any(" " in author for author in authors):
        return False
    return len(authors) >= len(entries) / 4


def _read_exports(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    for file in select_files(files, _detect_format, context):
        entries = list(parse_entries(file.read_lines()))
        if not entries:
            raise MpcError(
                f"{file}: not a WhatsApp export; expected lines such as "
                "'31/01/2024, 10:00 - Ana: text', so check --format"
            )
        yield from batch_rows(_parse_chat(file, entries, context), f"{file}, line")


def _parse_chat(file: SourceFile, entries: list[Entry], context: ReaderContext) -> Iterator[Row]:
    contents = list(map(extract_text, entries))
    notices: list[Entry] = []
    messages: list[Entry] = []
    for entry, (_, drop_reason) in zip(entries, contents, strict=True):
        (notices if drop_reason == SYSTEM else messages).append(entry)
    authors = {entry.author for entry in messages if entry.author} - {_ASSISTANT_NAME}
    file_names = [file.stem, PurePath(file.label).parent.name.removesuffix(".zip")]
    # On iOS the opening notice is attributed to the chat: the group, or the other person.
    ios_name = entries[0].author if contents[0][1] == SYSTEM else None
    chat_name = next(filter(None, [ios_name, *map(_search_export_name, file_names)]), None)
    has_group_notice = any(map(_is_group_notice, notices)) or (
        ios_name is not None and ios_name not in authors and len(authors) == 2
    )
    # Every complete export opens with a notice, and that of a group says who created it.
    is_direct = not has_group_notice and (
        (len(authors) <= 2 and bool(notices))
        or _search_export_name(file.stem) in authors
        or is_direct_chat([[author] for author in authors], file_names, len(messages))
    )
    if not messages or (is_direct and not context.include_private):
        context.skip_messages(PRIVATE if messages else SYSTEM, len(entries))
        return

    channel = None if is_direct or chat_name in authors else chat_name
    context.speakers.update(authors)
    context.speakers.update({notice.author for notice in notices if notice.author} - {channel})
    # Repeated exports of one chat start with the same message, and so form one channel.
    thread = hash_name(f"{messages[0].clock // 60} {messages[0].text} {messages[0].date}")
    times = _compute_times(file, messages, context)
    phone_authors = {re.sub(r"\D", "", author): author for author in authors if author[0] == "+"}

    def resolve_mention(mention: re.Match[str]) -> str:
        name = normalize_name(mention["name"]) if mention["name"] else None
        if not (name := name or phone_authors.get(mention["number"])):
            return UNKNOWN_MENTION
        context.speakers.add(name)
        return f"@{name}"

    for entry, (text, drop_reason) in zip(entries, contents, strict=True):
        if entry.author == _ASSISTANT_NAME and not context.include_bots:
            drop_reason = BOT
        if drop_reason:  # the export has no reply links, so nothing refers to this message
            context.skip_messages(drop_reason)
            continue
        yield Row(
            entry.line_number,
            thread,
            entry.author or "",
            _MENTION.sub(resolve_mention, text),
            time=times[entry.line_number],
            channel=channel,
            unlinked=UNLINKED_CHANNEL,
        )


def _is_group_notice(notice: Entry) -> bool:
    """Return whether `notice` quotes a group name or mentions a group, in any language."""
    if notice.is_ios and notice.author:  # polls and events of direct chats are notices too
        return bool(_GROUP_WORD.search(notice.text.partition("\n")[0]))
    return bool(QUOTATION_MARK.search(notice.text) or _GROUP_WORD.search(notice.text))


def _search_export_name(file_name: str) -> str | None:
    match = _EXPORT_NAME.fullmatch(file_name, max(file_name.find("WhatsApp"), 0))
    return match["name"] if match else None


def _compute_times(
    file: SourceFile, messages: list[Entry], context: ReaderContext
) -> dict[int, int]:
    """Return the time of each of `messages`, by line number."""
    dates = [date for date, _ in groupby(message.date for message in messages)]
    order, *other_orders = find_date_orders(file, dates, context.date_order)
    if other_orders:
        report_uncertain_date(TimeFormat(uncertain_date=dates[0]), context)
    times, previous_time = {}, 0
    for message in messages:
        time = (parse_numeric_date(message.date, order) or 0) * DAY + message.clock
        # The file has the true order. Clocks step back with time zones and delayed delivery.
        previous_time = previous_time if 0 < previous_time - time < DAY else time
        times[message.line_number] = previous_time
    return times


READER = Reader(_detect_format, _read_exports)
