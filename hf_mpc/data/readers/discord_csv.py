"""The CSV files of DiscordChatExporter, which have no message ids, types or reply links."""

import re
from collections.abc import Iterator

import pyarrow as pa

from hf_mpc.data.readers.base import (
    ATTACHMENT,
    PRIVATE,
    SYSTEM,
    ReaderContext,
    name_unknown_speaker,
)
from hf_mpc.data.readers.chat_speakers import SpeakerRegistry, unwrap_bridged_rows
from hf_mpc.data.readers.columns import find_candidate_columns
from hf_mpc.data.readers.delimited import find_header, normalize_heading
from hf_mpc.data.readers.discord_json import DELETED_USER_NAME
from hf_mpc.data.readers.discord_markup import convert_markup
from hf_mpc.data.readers.forum_rows import hash_name
from hf_mpc.data.readers.table_files import Table, open_table
from hf_mpc.data.readers.times import (
    TimeParser,
    infer_time_formats,
    report_uncertain_date,
)
from hf_mpc.data.readers.workbooks import WORKBOOK_SUFFIXES
from hf_mpc.data.rows import UNLINKED_CHANNEL, Row, batch_rows
from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError

_REQUIRED_HEADINGS = {"author", "date", "content", "attachments"}
# "Server - Category - channel [id] (after 2024-01-01) [part 2]"
_FILE_STEM = re.compile(r"(?:.*? - ){0,2}(?P<channel>.*) \[(?P<id>\d+)\].*")
_PART_SUFFIX = re.compile(r" \[part \d+\]$")
_DIRECT_MESSAGES = re.compile(r"Direct[ _]Messages", re.IGNORECASE)  # the exporter's server name
# The texts that the exporter writes in place of a system message, always in English.
_SYSTEM_TEXT = re.compile(
    r"(?:Pinned a message|Joined the server|Started a thread|Left the group"
    r"|(?:Added|Removed) a recipient|Added .{1,32} to the group|Removed .{1,32} from the group"
    r"|Started a call(?: that lasted [\d,]+ minutes)?|Changed the channel (?:name|icon))\."
    r"|Changed the channel name: .*"
)
_REACTION_COUNT = re.compile(r" \((\d{1,9})\)")


def detect_csv(file: SourceFile) -> bool:
    """Return whether `file` has the exporter's columns, also if a spreadsheet saved it again."""
    if file.suffix not in WORKBOOK_SUFFIXES:
        return "attachments" in file.head.lower() and find_header(file, _is_header) is not None
    try:
        return _is_header(open_table(file, {}).names)
    except MpcError:
        return False


def read_csv_files(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    """Yield the rows of the CSV exports `files`. The parts of one channel are linked together."""
    tables = []
    for file in files:
        table = open_table(file, {})
        if _DIRECT_MESSAGES.match(file.stem) and not context.include_private:
            context.skip_messages(PRIVATE, sum(1 for _ in _read_records(table)))
        else:
            tables.append((file, table))
    time_formats = infer_time_formats(
        [_read_dates(table) for _, table in tables], context.date_order
    )
    speakers = SpeakerRegistry(context)
    for _, table in tables:  # a raw mention can refer to the author of any file
        for _, cells in _read_records(table):
            _register_author(cells, speakers)
    for (file, table), time_format in zip(tables, time_formats, strict=True):
        report_uncertain_date(time_format, context)
        rows = list(_parse_table(file, table, TimeParser(time_format), speakers, context))
        yield from batch_rows(unwrap_bridged_rows(rows, context), table.location)


def _is_header(names: list[str]) -> bool:
    headings = set(map(normalize_heading, names))
    has_own_headings = headings >= _REQUIRED_HEADINGS and headings & {"authorid", "reactions"}
    # With threads or links that someone added, the file is read as a table.
    has_links = any(find_candidate_columns(field, names, {}) for field in ("thread_id", "reply_to"))
    return bool(has_own_headings) and not has_links


def _read_records(table: Table) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield (position, {normalized heading: cell}) for each row that is not empty."""
    for position, record in table.read_records():
        cells = {normalize_heading(name): cell.strip() for name, cell in record.items()}
        if any(cells.values()):
            yield position, cells


def _read_dates(table: Table) -> Iterator[tuple[str, str]]:
    for position, cells in _read_records(table):
        if cells["date"]:
            yield f"{table.location} {position}", cells["date"]


def _parse_table(
    file: SourceFile,
    table: Table,
    times: TimeParser,
    speakers: SpeakerRegistry,
    context: ReaderContext,
) -> Iterator[Row]:
    stem = _PART_SUFFIX.sub("", file.stem)
    standard_name = _FILE_STEM.fullmatch(stem)
    thread = standard_name["id"] if standard_name else hash_name(stem)
    channel = standard_name["channel"] if standard_name else None
    for position, cells in _read_records(table):
        location = f"{table.location} {position}"
        if not cells["author"] or not cells["date"]:
            raise MpcError(f"{location}: Author or Date is empty; correct or remove that row")
        speaker = _register_author(cells, speakers) or name_unknown_speaker(f"{thread}-{position}")
        if _SYSTEM_TEXT.fullmatch(cells["content"]):
            context.skip_messages(SYSTEM)
        elif not cells["content"]:
            context.skip_messages(ATTACHMENT)
        else:
            yield Row(
                position,
                thread,
                speaker,
                convert_markup(cells["content"], speakers, {}),
                time=times.parse_seconds(cells["date"], thread, location),
                score=sum(map(int, _REACTION_COUNT.findall(cells.get("reactions", "")))) or None,
                channel=None if _DIRECT_MESSAGES.match(stem) else channel,
                unlinked=UNLINKED_CHANNEL,
            )


def _register_author(cells: dict[str, str], speakers: SpeakerRegistry) -> str | None:
    """Return the speaker name of a row's author, or None for a deleted account."""
    name = re.sub(r"#\d{4}$", "", cells["author"])
    if name == DELETED_USER_NAME:
        return None
    # `Name#1234` identifies the author. A webhook has one id for many names, and spreadsheets round
    # ids, so the id only serves to resolve raw mentions.
    return speakers.register(cells["author"], name, alternative_id=cells.get("authorid"))
