"""Split a WhatsApp export into entries, and recognize the placeholders that replace content."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hf_mpc.data.readers.base import ATTACHMENT, DELETED, SYSTEM
from hf_mpc.data.readers.log_times import HOUR, NUMERIC_DATE, convert_to_24_hours
from hf_mpc.utils.resources import read_resource

# iOS puts this left-to-right mark before text that WhatsApp wrote, in every language, and also at
# the start of a line that has an attachment.
MARK = "\u200e"

_OTHER_DIRECTION_MARKS = re.compile("[\u200f\u061c\u202a-\u202e]")
_CLOCK = (
    r"(?P<before>[^\d\[\]:]{0,24}?)"
    r"(?P<hour>\d\d?)(?:[:.]|\sh\s)(?P<minute>\d\d)(?:(?:[:.]|\smin\s)(?P<second>\d\d))?"
    r"(?P<after>[^\d\[\]:<>-]{0,24}?)"
)
_DATE = rf"(?P<date>{NUMERIC_DATE})(?!\d)"
# iOS: "[date, time] " or, before 2017, "date, time: ". Android: "date, time - ".
_HEADERS = [
    re.compile(rf"(?P<mark>{MARK})*(?P<open>\[)?{stamp}(?P<end>(?(open)\]|(?:\s[-–]|:)))\s")
    for stamp in (_DATE + _CLOCK, _CLOCK + _DATE)
]
_AUTHOR = re.compile(rf"[{MARK}~\s]*(?P<name>[^\s:<*][^:\n]{{0,79}}):(?:\s|$)")
QUOTATION_MARK = re.compile('["“”„«»「」]')

_DELETED_TEXTS = frozenset(read_resource("data/readers/lists/whatsapp_deleted.txt").splitlines())
_EDITED_WORDS, _ATTACHED_LABELS, _ENCRYPTION_WORDS = (
    "|".join(read_resource(f"data/readers/lists/whatsapp_{name}.txt").splitlines())
    for name in ("edited", "attached", "encrypted")
)
_ENCRYPTION_NOTICE = re.compile(rf"(?=.*WhatsApp).*(?i:{_ENCRYPTION_WORDS})")
_EDITED_LABEL = re.compile(rf"<[^<>\n]{{0,40}}(?:{_EDITED_WORDS})[^<>\n]{{0,20}}>$", re.IGNORECASE)
_MARKED_LABEL = re.compile(rf"(?<=\s){MARK}<[^<>\n]+>$")
# The first line of a message with an attachment. A caption can follow it.
_ATTACHMENT_LINE = re.compile(
    r"<\s?[^<>/=\n:]+:\s[^<>\n]+\.\w+\s?>"  # <attached: photo.jpg>
    r"|<(?=[^<>]*[^!-~])[^<>/=\n]{2,40}>"  # <Media omitted>
    rf"|(?:{MARK}.+|[A-Z]{{3}}-\d{{8}}-WA\d+\.\w*) \([^()]+\)"
    rf"|.+\.\w* \((?i:{_ATTACHED_LABELS})\)"
    r"|(?:[^:]{1,30}: )?https://maps\.google\.com/\?q=[-\d.,]+"
    r"|(?:image|video|audio|sticker|GIF|document) omitted|null"
)
_DOCUMENT_NAME = re.compile(r".+\.\w{2,5}(?: •)?")


class Entry(NamedTuple):
    """A timestamped line and the lines that continue it.

    Attributes:
        line_number: Where the entry starts.
        date: The date as written, which matches `NUMERIC_DATE`.
        clock: Seconds since midnight.
        author: The sender's name or phone number; None for a notice on Android.
        text: The text, including direction marks.
        is_ios: Whether the timestamp has the iOS layout.
        has_leading_mark: Whether `MARK` precedes the timestamp.
    """

    line_number: int
    date: str
    clock: int
    author: str | None
    text: str
    is_ios: bool
    has_leading_mark: bool


def parse_entries(lines: Iterable[str]) -> Iterator[Entry]:
    """Yield the entries of an export. Lines before the first timestamp are ignored."""
    entry, text_lines = None, []
    for line_number, line in enumerate(lines, 1):
        line = _OTHER_DIRECTION_MARKS.sub("", line.rstrip("\r\n")).removeprefix("\ufeff")
        next_entry = _parse_header_line(line_number, line)
        # A timestamp in the other layout is chat that someone pasted into a message.
        if next_entry is None or (entry and next_entry.is_ios != entry.is_ios):
            text_lines.append(line)
            continue
        if entry:
            yield entry._replace(text="\n".join(text_lines).strip())
        entry, text_lines = next_entry, [next_entry.text]
    if entry:
        yield entry._replace(text="\n".join(text_lines).strip())


def extract_text(entry: Entry) -> tuple[str, str | None]:
    """Return (what the author typed, drop reason or None) for `entry`."""
    text = entry.text
    # The opening notice is also recognized by its words, since editors can remove `MARK`.
    if entry.author is None or (entry.line_number == 1 and _ENCRYPTION_NOTICE.match(text)):
        return "", SYSTEM
    if text.replace(MARK, "").rstrip(".。").casefold() in _DELETED_TEXTS:
        return "", DELETED
    if text.endswith(">"):
        text = _EDITED_LABEL.sub("", _MARKED_LABEL.sub("", text)).strip()
    if entry.is_ios and entry.has_leading_mark:
        text = text.partition(MARK)[0].strip()
        text = "" if _DOCUMENT_NAME.fullmatch(text) else text
    elif entry.is_ios and text.startswith(MARK):
        return "", SYSTEM
    first_line, _, caption = text.partition("\n")
    if len(first_line) < 300 and _ATTACHMENT_LINE.fullmatch(first_line.strip()):
        # Android repeats a document's file name as its caption.
        text = "" if first_line.lstrip(MARK).startswith(f"{caption.strip()} (") else caption
    text = text.replace(MARK, "").strip()
    return text, None if text else ATTACHMENT


def _parse_header_line(line_number: int, line: str) -> Entry | None:
    header = next(filter(None, (pattern.match(f"{line} ") for pattern in _HEADERS)), None)
    if not header or int(header["hour"]) > 24 or int(header["minute"]) > 59:
        return None
    hour = convert_to_24_hours(int(header["hour"]), f"{header['before']} {header['after']}")
    clock = hour * HOUR + int(header["minute"]) * 60 + int(header["second"] or 0)
    text, author = line[header.end() :], None
    # A colon inside quotation marks is part of a group name in a notice.
    if (match := _AUTHOR.match(text)) and len(QUOTATION_MARK.findall(match["name"])) % 2 == 0:
        text, author = text[match.end() :], normalize_name(match["name"])
    is_ios = header["end"] in ("]", ":")
    return Entry(line_number, header["date"], clock, author, text, is_ios, bool(header["mark"]))


def normalize_name(name: str) -> str:
    """Return `name` without direction marks, special spaces, or the tilde of a non-contact."""
    return " ".join(name.replace(MARK, "").replace("\u2011", "-").split()).lstrip("~ ")
