"""Parse the headers of an email, as mail clients and list archivers write them."""

import re
from datetime import UTC
from email.headerregistry import HeaderRegistry
from email.parser import HeaderParser
from email.policy import default as default_policy
from email.utils import getaddresses, parsedate_to_datetime
from typing import NamedTuple

from hf_mpc.data.readers.forum_rows import hash_name

_PARSER = HeaderParser(policy=default_policy)
_UNSTRUCTURED_HEADERS = HeaderRegistry(use_default_map=False)
_MESSAGE_ID = re.compile(r"<([^<>]+)>")
_PIPERMAIL_SENDER = re.compile(r"(\S+) (?:at|en|@) (\S+)(?: \((.*)\))?")
_REPLY_PREFIX = r"(?:re|aw|sv|vs|antw|odp|res|r|rif|回复|答复)(?:\[\d+\])? ?[:：]\s*"
_SUBJECT = re.compile(
    rf"(?P<before>(?:{_REPLY_PREFIX})*)(?:\[(?P<tag>[^\]]{{1,40}})\]\s*)?"
    rf"(?P<after>(?:{_REPLY_PREFIX}(?:\[(?P=tag)\]\s*)?)*)(?P<subject>.*)",
    re.IGNORECASE,
)
_VIA_SUFFIX = re.compile(r" \(?via [^()]+\)?$")
_AUTOMATIC_SENDER = re.compile(r"(?:mailer-daemon|postmaster|jenkins|buildbot|bugzilla-daemon)@")
_THUNDERBIRD_EXPUNGED = 0x0008


class MailHeaders(NamedTuple):
    """The headers that the mbox reader uses. Addresses are in lower case.

    Attributes:
        id: Message-ID, or a hash of the message if it has none.
        ancestor_ids: The ids in In-Reply-To and References, nearest ancestor first.
        is_reply: Whether the message has an ancestor or a subject with "Re:".
        name: The sender's display name; empty if there is none.
        address: The sender's address.
        recipients: (display name, address) pairs from To and Cc.
        time: Unix time in seconds.
        subject: Subject without "Re:" and without `subject_tag`.
        subject_tag: The text in the brackets that start the subject.
        list_name: First label of List-Id, or the local part of `list_address`.
        list_address: The list's posting address.
        archive_url: The message's address in the list's web archive.
        mailbox_owner: Delivered-To, which marks a copy from a personal mailbox.
        is_automatic: Whether the message is a bounce, an automatic reply or a notification.
        is_deleted: Whether the mail client flagged it as deleted, spam or a draft.
        forbids_archiving: Whether the sender set X-No-Archive.
    """

    id: str
    ancestor_ids: list[str]
    is_reply: bool
    name: str
    address: str
    recipients: list[tuple[str, str]]
    time: float | None
    subject: str
    subject_tag: str | None
    list_name: str | None
    list_address: str | None
    archive_url: str | None
    mailbox_owner: str | None
    is_automatic: bool
    is_deleted: bool
    forbids_archiving: bool


def parse_headers(content: bytes, encoding: str) -> MailHeaders:
    """Parse the headers of the message `content`. `encoding` applies to non-ASCII bytes in them."""
    header_block = re.split(rb"\r?\n\r?\n", content, maxsplit=1)[0].decode(encoding, "replace")
    message = _PARSER.parsestr(header_block)
    # Raw values, because the structured parsers discard addresses that an archiver obfuscated.
    headers = {
        key.lower(): " ".join(value.split()) for key, value in reversed(list(message.raw_items()))
    }
    own_ids = _parse_ids(headers.get("message-id", ""))
    message_id = own_ids[0] if own_ids else hash_name(content.decode("latin-1").strip())
    ancestor_ids = _parse_ids(headers.get("in-reply-to", ""))[:1]
    ancestor_ids += reversed(_parse_ids(headers.get("references", "")))
    ancestor_ids = [key for key in dict.fromkeys(ancestor_ids) if key != message_id]
    subject = _SUBJECT.fullmatch(_decode_words(headers.get("subject", "")))
    assert subject  # every part of the pattern is optional
    name, address = next(iter(_parse_addresses(headers.get("from", ""))), ("", ""))
    list_post = headers.get("list-post") or headers.get("mailing-list", "")
    list_address = re.search(r"(?:mailto:|^list )([^\s>;?]+@[^\s>;?]+)", list_post.lower())
    list_id = re.search(r"([\w+-]+)[^<\s]*$", headers.get("list-id", ""))
    list_name = list_id[1] if list_id else list_address and list_address[1].partition("@")[0]
    archive_url = re.search(r"https?://[^\s>]+", headers.get("archived-at", ""))
    gmail_labels = set(headers.get("x-gmail-labels", "").split(","))
    thunderbird_status = re.fullmatch(r"[0-9a-fA-F]{4}", headers.get("x-mozilla-status", ""))
    return MailHeaders(
        id=message_id,
        ancestor_ids=ancestor_ids,
        is_reply=bool(ancestor_ids or subject["before"] or subject["after"]),
        name=_VIA_SUFFIX.sub("", name).strip("'"),
        address=address,
        recipients=[
            pair for key in ("to", "cc") for pair in _parse_addresses(headers.get(key, ""))
        ],
        time=_parse_time(headers.get("date", ""), (message.get_unixfrom() or "").strip()[-24:]),
        subject=subject["subject"],
        subject_tag=subject["tag"],
        list_name=list_name,
        list_address=list_address and list_address[1],
        archive_url=archive_url and archive_url[0],
        mailbox_owner=headers.get("delivered-to", "").lower() or None,
        is_automatic=not headers.get("auto-submitted", "no").lower().startswith("no")
        or "x-autoreply" in headers
        or bool(_AUTOMATIC_SENDER.match(address)),
        is_deleted=bool(gmail_labels & {"Spam", "Trash", "Drafts"})
        or "D" in headers.get("x-status", "")
        or bool(thunderbird_status and int(thunderbird_status[0], 16) & _THUNDERBIRD_EXPUNGED),
        forbids_archiving=headers.get("x-no-archive", "").lower() == "yes",
    )


def _decode_words(value: str) -> str:
    """Decode RFC 2047 encoded words."""
    return " ".join(str(_UNSTRUCTURED_HEADERS("text", value) if "=?" in value else value).split())


def _parse_ids(value: str) -> list[str]:
    ids = _MESSAGE_ID.findall(value) or re.findall(r"^\S+@\S+$", value)
    return [message_id.replace(" ", "") for message_id in ids]


def _parse_addresses(value: str) -> list[tuple[str, str]]:
    if sender := _PIPERMAIL_SENDER.fullmatch(value):
        pairs = [(sender[3] or "", f"{sender[1]}@{sender[2]}")]
    else:
        value = re.sub(r"(<\S+) at (\S+>)", r"\1@\2", value)
        pairs = getaddresses([value], strict=False)
    # Pipermail repeats the address in place of a missing name.
    return [
        (
            "" if re.fullmatch(r"\S+(?:@| at )\S+\.\S+", name) else _decode_words(name),
            address.lower(),
        )
        for name, address in pairs
        if address
    ]


def _parse_time(*candidates: str) -> float | None:
    """Return the first of `candidates` that is a valid date, as Unix seconds."""
    for text in candidates:
        try:
            time = parsedate_to_datetime(text)
        except (ValueError, OverflowError):
            continue
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return None
