"""Mailing lists: mbox files, pipermail's monthly archives, and .eml files."""

import re
from collections import Counter
from collections.abc import Iterator
from email.message import EmailMessage
from email.parser import BytesParser
from email.policy import default as default_policy
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from hf_mpc.data.readers.base import (
    ATTACHMENT,
    BOT,
    DELETED,
    PRIVATE,
    Reader,
    ReaderContext,
    name_unknown_speaker,
    select_files,
    wrap_parse_errors,
)
from hf_mpc.data.readers.chat_speakers import SpeakerRegistry
from hf_mpc.data.readers.forum_rows import (
    hash_name,
    register_speaker,
    skip_duplicates,
)
from hf_mpc.data.readers.html_markdown import convert_html, normalize_newlines
from hf_mpc.data.readers.mail_headers import MailHeaders, parse_headers
from hf_mpc.data.readers.mail_text import extract_reply, unwrap_flowed
from hf_mpc.data.rows import PREVIOUS, Row, batch_rows
from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError

if TYPE_CHECKING:
    from bs4 import BeautifulSoup

_FROM_LINE = r"From (?:.* \d\d?:\d\d\b.*|-|MAILER-DAEMON)? *\r?\n"
_HEADER_START = r"[!-9;-~]+:"
_MBOX_START = re.compile(rf"\s*{_FROM_LINE}{_HEADER_START}")
_FROM_LINE_BYTES = re.compile(rb"(?:\xef\xbb\xbf)?" + _FROM_LINE.encode())
_HEADER_START_BYTES = re.compile(_HEADER_START.encode())
_SUBJECT_MATCH_SECONDS = 30 * 86_400
_PARSER = BytesParser(policy=default_policy)


class _Link(NamedTuple):
    thread: str
    parent: str | None


def _detect_format(file: SourceFile) -> bool:
    if file.suffix == ".eml":
        return bool(re.search(r"^From:", file.head, re.MULTILINE | re.IGNORECASE))
    return bool(_MBOX_START.match(file.head))


def _split_messages(file: SourceFile) -> Iterator[tuple[int, bytes]]:
    """Yield the line number and bytes of each message, including its "From " line.

    `mailbox.mbox` cannot read compressed files, and it splits at every line that starts with
    "From ", which pipermail does not escape in bodies.
    """
    lines: list[bytes] = []
    start = 1
    with file.open_binary() as stream:
        for line_number, line in enumerate(stream, 1):
            if lines and _FROM_LINE_BYTES.fullmatch(lines[-1]) and _HEADER_START_BYTES.match(line):
                from_line = lines.pop().removeprefix(b"\xef\xbb\xbf")
                if any(map(bytes.strip, lines)):
                    yield start, b"".join(lines)
                lines, start = [from_line], line_number - 1
            lines.append(line)
    yield start, b"".join(lines).removeprefix(b"\xef\xbb\xbf")


def _read_headers(file: SourceFile) -> Iterator[MailHeaders]:
    for line_number, content in _split_messages(file):
        with wrap_parse_errors(f"{file}, line {line_number}", "an email"):
            yield parse_headers(content, file.encoding)


def _find_list_addresses(messages: list[MailHeaders]) -> set[str]:
    """Return the posting addresses of the lists that `messages` were sent to."""
    if addresses := {message.list_address for message in messages if message.list_address}:
        return addresses
    # An archive without List-* headers: the list receives most messages and sends none.
    counts = Counter(address for message in messages for _, address in set(message.recipients))
    people = {message.address for message in messages} | {m.mailbox_owner for m in messages}
    return {a for a, count in counts.items() if 2 * count >= len(messages) and a not in people}


def _is_private(message: MailHeaders, list_addresses: set[str]) -> bool:
    if message.forbids_archiving:
        return True
    if message.list_name or any(address in list_addresses for _, address in message.recipients):
        return False
    # Pipermail removes the recipients from every message.
    return bool(message.recipients or message.mailbox_owner)


def _link_messages(messages: list[MailHeaders]) -> dict[str, _Link]:
    """Map each message id to its thread and parent, by In-Reply-To, References or subject."""
    from scipy.cluster.hierarchy import DisjointSet

    messages = sorted(messages, key=lambda message: message.time or 0)
    known_ids = {message.id for message in messages}
    threads = DisjointSet(known_ids)
    parents: dict[str, str | None] = {}
    latest_by_subject: dict[tuple[str | None, str], MailHeaders] = {}
    for message in messages:
        for ancestor_id in message.ancestor_ids:
            threads.add(ancestor_id)
            threads.merge(message.id, ancestor_id)
        parent = next((key for key in message.ancestor_ids if key in known_ids), None)
        subject_key = (message.list_name, message.subject.casefold())
        latest = latest_by_subject.get(subject_key)
        if (
            parent is None
            and message.is_reply
            and message.subject
            and latest
            and (message.time or 0) - (latest.time or 0) <= _SUBJECT_MATCH_SECONDS
        ):
            threads.merge(message.id, latest.id)
            parent = PREVIOUS
        parents.setdefault(message.id, parent or next(iter(message.ancestor_ids), None))
        latest_by_subject[subject_key] = message
    thread_ids: dict[str, str] = {}
    return {
        key: _Link(thread_ids.setdefault(threads[key], hash_name(key)), parent)
        for key, parent in parents.items()
    }


def _decode_body(message: EmailMessage, file: SourceFile, context: ReaderContext) -> str | None:
    """Return the plain text part, or else the HTML part as Markdown; None if there is neither."""
    part = message.get_body(("plain", "html"))
    payload = part.get_payload(decode=True) if part is not None else None
    if part is None or not isinstance(payload, bytes):
        return None
    charset = part.get_content_charset("us-ascii")
    try:
        text = payload.decode(file.encoding if charset == "us-ascii" else charset, "replace")
    except LookupError:  # such as "unknown-8bit"
        text = payload.decode(file.encoding, "replace")
    if "\ufffd" in text:
        context.report.repaired["undecodable bytes in a mail: replaced (see --encoding)"] += 1
    text = normalize_newlines(text)
    if part.get_content_subtype() == "html":
        return convert_html(text, _remove_html_signatures)
    text = re.sub(r"^>(?=From )", "", text, flags=re.MULTILINE)  # undo mbox's escaping
    if str(part.get_param("format")).lower() == "flowed":
        return unwrap_flowed(text, str(part.get_param("delsp")).lower() == "yes")
    return text


def _remove_html_signatures(tree: "BeautifulSoup") -> None:
    for element in tree.select(".gmail_signature, .moz-signature, #Signature, .yahoo_quoted"):
        element.extract()


class _Archive:
    """The headers of all messages, which determine threads, speakers and visibility."""

    def __init__(self, files: list[SourceFile], context: ReaderContext) -> None:
        self._context = context
        self._speakers = SpeakerRegistry(context)
        self._accounts: dict[str, str] = {}  # by address
        self._headers = {file.label: list(_read_headers(file)) for file in files}
        messages = [message for headers in self._headers.values() for message in headers]
        self._list_addresses = _find_list_addresses(messages)
        self._links = _link_messages([m for m in messages if not self._get_exclusion_reason(m)])
        # A tag that most subjects of a file start with is the list's, unlike "[PATCH]".
        self._list_tags = {
            tag
            for headers in (messages, *self._headers.values())
            for tag, count in Counter(message.subject_tag for message in headers).items()
            if count > max(len(headers) / 2, 1)
        }

    def read_rows(self, file: SourceFile) -> Iterator[Row]:
        """Yield a row for each message of `file` that is neither private nor deleted."""
        contents = _split_messages(file)
        for (line_number, content), headers in zip(
            contents, self._headers[file.label], strict=True
        ):
            if reason := self._get_exclusion_reason(headers):
                self._context.skip_messages(reason)
                continue
            with wrap_parse_errors(f"{file}, line {line_number}", "an email"):
                body = _decode_body(_PARSER.parsebytes(content), file, self._context)
            yield self._build_row(line_number, headers, body)

    def _get_exclusion_reason(self, message: MailHeaders) -> str | None:
        if _is_private(message, self._list_addresses) and not self._context.include_private:
            return PRIVATE
        return DELETED if message.is_deleted else None

    def _build_row(self, line_number: int, headers: MailHeaders, body: str | None) -> Row:
        drop_reason = ATTACHMENT if body is None else None
        if headers.is_automatic and not self._context.include_bots:
            drop_reason = BOT
        for name, address in headers.recipients:
            if " " in name and address not in self._list_addresses:
                register_speaker(self._context, name)
        link = self._links[headers.id]
        tag, title = headers.subject_tag, headers.subject
        has_list_tag = tag in self._list_tags or (
            tag and tag.casefold() in (headers.list_name or "").casefold()
        )
        return Row(
            line_number,
            link.thread,
            self._get_speaker(headers),
            body and extract_reply(body, headers.name, headers.is_reply),
            headers.id,
            link.parent,
            time=headers.time,
            drop_reason=drop_reason,
            title=(title if has_list_tag or not tag else f"[{tag}] {title}") or None,
            channel=headers.list_name or (tag if has_list_tag else None),
            url=None if headers.is_reply else headers.archive_url,
        )

    def _get_speaker(self, headers: MailHeaders) -> str:
        local_part = headers.address.partition("@")[0]
        name = headers.name or local_part
        if not name:
            return name_unknown_speaker(hash_name(headers.id))
        if headers.is_automatic:
            return name
        if headers.address in self._list_addresses:  # the list rewrote From, for DMARC
            return self._speakers.register(name.casefold(), name)
        # People post from several addresses, so a full name identifies the account.
        account_id = self._accounts.setdefault(
            headers.address, name.casefold() if " " in name else headers.address
        )
        return self._speakers.register(account_id, name, [local_part, headers.address])


def _read_files(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    files = select_files(files, _detect_format, context)
    for file in files:
        if not _detect_format(file):
            raise MpcError(
                f'{file}, line 1: not an mbox file; expected a line such as "From ADDRESS DATE", '
                "followed by headers"
            )
    archive = _Archive(files, context)
    seen_ids: set[tuple[str, str | None]] = set()
    for file in files:
        rows = skip_duplicates(archive.read_rows(file), seen_ids, context)
        yield from batch_rows(rows, f"{file}, line")


READER = Reader(_detect_format, _read_files)
