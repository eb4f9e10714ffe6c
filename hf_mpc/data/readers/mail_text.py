"""Reduce the body of an email to the text that its sender wrote for this message."""

import re
from itertools import dropwhile

from hf_mpc.utils.resources import read_resource


def _build_alternation(word_list: str) -> str:
    return "|".join(map(re.escape, word_list.splitlines()))


_VERBS = _build_alternation(read_resource("data/readers/lists/mail_attribution_verbs.txt"))
_FROM_LABELS = _build_alternation(read_resource("data/readers/lists/mail_from_labels.txt"))

_BLANK = re.compile(r"\s*$")
_QUOTED = re.compile(r" {0,4}>")
_PYTHON_PROMPT = re.compile(r"\s*>>> (?:import |from \S+ import |[\w.]+(?:\(|\[| = |$))")
_FENCE = re.compile(r"\s*(?:```|~~~)[^`]*$")
_ATTRIBUTION_VERB = re.compile(rf"(?<![a-z])(?:{_VERBS})(?![a-z])", re.IGNORECASE)
_DATE = re.compile(r"(?<!\d)(?:(?:19|20)\d\d|\d\d?:\d\d|\d\d?[./]\d\d?[./]\d\d)(?!\d)")
_ADDRESS = re.compile(r"\w(?:@| at )[\w-]+\.\w")
_FROM_HEADER = re.compile(rf"\s*\**(?:{_FROM_LABELS}) ?\**[:：]", re.IGNORECASE)
_HEADER = re.compile(r"\s*\**\w[\w -]{0,15}\**[:：]")
_SEPARATOR = re.compile(r"\s*(?:[-_=]{3,}|-{2,} ?\w[^-]{3,40}-{2,}|Begin forwarded message:)\s*$")
_ORIGINAL_MESSAGE = re.compile(r"\s*-{2,} ?Original Message ?-{2,}\s*$", re.IGNORECASE)
_LIST_FOOTER = re.compile(r"mailing list|/listinfo|unsubscribe|groups\.io links", re.IGNORECASE)
_END_OF_TEXT = re.compile(
    r"^(?:-{5,} next part -{5,}|-----BEGIN PGP SIGNATURE-----|-=-=-=-=-=[-=]*)$", re.MULTILINE
)
_BOILERPLATE = re.compile(
    r"^(?:-----BEGIN PGP SIGNED MESSAGE-----(?:\nHash: .*)?"
    r"|[ \t]*\[\[alternative HTML version deleted\]\]"
    r"|An (?:HTML attachment|embedded .{1,40}) was scrubbed\.\.\.(?:\n(?:Name|URL): .*)*"
    r"|(?:Sent from (?:my|Mail for|Outlook|Yahoo)|Get Outlook for|Envoyé de mon|Enviado desde mi)"
    r"(?: \S+){1,4}|Von meinem .{1,30} gesendet)$",
    re.MULTILINE,
)
_DISCLAIMER = re.compile(r"(?=.*confidential)(?=.*intended (?:recipient|only|solely))", re.I | re.S)
_SIGNATURE_MAX_LINES = 12
_SIGNATURE_MAX_WORDS = 8  # per line
_ATTRIBUTION_MAX_LINES = 3


def extract_reply(body: str, sender_name: str = "", is_reply: bool = True) -> str:
    """Return `body` without quotations, attribution lines, signature and list footer.

    Answers between and below quotations are kept, with their indentation.

    Args:
        body: Plain text with LF line endings.
        sender_name: Identifies a signature that has no `-- ` delimiter.
        is_reply: If false, `>` lines without an attribution line are kept: they are shell
            prompts or citations, because there is no earlier message to quote.
    """
    text = re.sub(r"(?<![ \t])(?<!^--)[ \t]+$", "", body, flags=re.MULTILINE)  # keeps "-- "
    text = _BOILERPLATE.sub("", _END_OF_TEXT.split(text, maxsplit=1)[0])
    lines = _remove_quotations(text.split("\n"), is_reply)
    lines = _remove_sign_off(_remove_footers(lines), sender_name)
    return "\n".join(dropwhile(_BLANK.match, lines)).rstrip()


def unwrap_flowed(body: str, delete_space: bool) -> str:
    """Join the soft-wrapped lines of a `format=flowed` body (RFC 3676, with its DelSp option)."""
    parts = []
    lines = body.split("\n")
    for line, next_line in zip(lines, [*lines[1:], ""], strict=True):
        is_quoted = line.startswith(">")
        line = line.removeprefix(" ")
        continues = next_line not in ("", "-- ") and not next_line.startswith(">")
        if line.endswith(" ") and line != "-- " and continues and not is_quoted:
            parts.append(line[:-1] if delete_space else line)
        else:
            parts.append(line + "\n")
    return "".join(parts)


def _remove_quotations(lines: list[str], is_reply: bool) -> list[str]:
    output: list[str] = []
    index, in_fence = 0, False
    while index < len(lines):
        line, end = lines[index], index + 1
        in_fence ^= bool(_FENCE.match(line))
        if in_fence:
            output.append(line)
        elif _QUOTED.match(line):
            end = _find_run_end(lines, index, _QUOTED)
            is_code = all(map(_PYTHON_PROMPT.match, lines[index:end]))
            if _pop_attribution(output) or (is_reply and not is_code):
                _pop_blank_lines(output)
                output.append("")
                end = _find_run_end(lines, end, _BLANK)
            else:
                output += lines[index:end]
        elif is_reply and (header_end := _find_quoted_header_end(lines, index)):
            while output and (not output[-1].strip() or _SEPARATOR.match(output[-1])):
                output.pop()
            if not _starts_quotation(lines, end := header_end):
                break  # the earlier message follows without `>` prefixes
        elif is_reply and _starts_unprefixed_quotation(lines, index):
            output.append(line)
            _pop_attribution(output)
            if any(map(str.strip, output)):
                break
        else:
            output.append(line)
        index = end
    return output


def _pop_blank_lines(lines: list[str]) -> None:
    while lines and not lines[-1].strip():
        lines.pop()


def _find_run_end(lines: list[str], start: int, pattern: re.Pattern[str]) -> int:
    return next((i for i in range(start, len(lines)) if not pattern.match(lines[i])), len(lines))


def _starts_quotation(lines: list[str], start: int) -> bool:
    following = next((line for line in lines[start : start + 4] if line.strip()), "")
    return bool(_QUOTED.match(following))


def _find_quoted_header_end(lines: list[str], start: int) -> int | None:
    """Return the index after an Outlook-style From/Sent/To/Subject block at `start`, or None."""
    if _ORIGINAL_MESSAGE.match(lines[start]):
        return _find_run_end(lines, start + 1, _HEADER)
    if not _FROM_HEADER.match(lines[start]):
        return None
    block = lines[start : start + 8]
    headers = [offset for offset, line in enumerate(block) if _HEADER.match(line)]
    if len(headers) < 3 or not any(_DATE.search(block[offset]) for offset in headers):
        return None
    return start + headers[-1] + 1


def _starts_unprefixed_quotation(lines: list[str], index: int) -> bool:
    line = lines[index]
    return (
        line.rstrip().endswith(":")
        and all(pattern.search(line) for pattern in (_ATTRIBUTION_VERB, _DATE, _ADDRESS))
        and not _starts_quotation(lines, index + 1)
    )


def _pop_attribution(lines: list[str]) -> bool:
    """Remove a final "On DATE, NAME wrote:" from `lines`, and return whether there was one."""
    end = next((i + 1 for i in reversed(range(len(lines))) if lines[i].strip()), 0)
    if not end:
        return False
    last_line = lines[end - 1].rstrip(" *")
    start = end - 1
    # Clients wrap a long attribution; its first line is then the one that holds the date.
    if not _DATE.search(last_line):
        for index in range(end - 2, max(end - _ATTRIBUTION_MAX_LINES, 0) - 1, -1):
            if not lines[index].strip() or lines[index].rstrip().endswith(("?", "!")):
                break
            if len(_DATE.findall(lines[index])) > 1:
                start = index
                break
    text = " ".join(lines[start:end])
    has_verb, has_date, has_address = (
        bool(pattern.search(text)) for pattern in (_ATTRIBUTION_VERB, _DATE, _ADDRESS)
    )
    if last_line.endswith((":", "：")):
        is_attribution = has_address or (has_verb and (has_date or len(text.split()) <= 5))
    else:
        is_attribution = has_date and (has_verb or has_address) and not last_line.endswith(".")
    if is_attribution:
        del lines[start:]
    return is_attribution


def _remove_footers(lines: list[str]) -> list[str]:
    """Cut `lines` at the signature delimiter or the list's footer, and remove a disclaimer."""
    _pop_blank_lines(lines)
    in_fence = False
    for index, line in enumerate(lines):
        in_fence ^= bool(_FENCE.match(line))
        if in_fence:
            continue
        # Many clients strip the delimiter's trailing space, but "--" also occurs in prose.
        is_near_end = len(lines) - index <= _SIGNATURE_MAX_LINES
        is_delimiter = (line != "--" and line.rstrip() == "--") or (
            line in ("--", "—") and is_near_end
        )
        if is_delimiter or (
            is_near_end
            and _SEPARATOR.match(line)
            and _LIST_FOOTER.search(" ".join(lines[index + 1 : index + 4]))
        ):
            lines = lines[:index]
            break
    text, separator, last_paragraph = "\n".join(lines).rstrip().rpartition("\n\n")
    is_disclaimer = text.strip() and _DISCLAIMER.match(last_paragraph)
    return (text if is_disclaimer else text + separator + last_paragraph).split("\n")


def _remove_sign_off(lines: list[str], sender_name: str) -> list[str]:
    """Cut `lines` at a final line with only the sender's name, which contact details may follow."""
    name_words = set(re.findall(r"\w+", sender_name.casefold()))
    cut_index = len(lines)
    for index in range(len(lines) - 1, max(len(lines) - _SIGNATURE_MAX_LINES - 1, 0), -1):
        line = lines[index].strip()
        words = set(re.findall(r"\w\w+", line.casefold()))
        if words and words <= name_words and not line.endswith((",", ":", "!", "?")):
            cut_index = index
        elif len(line.split()) > _SIGNATURE_MAX_WORDS or re.search(
            r"^(?:P\.?S\b|\[\d+\])|[?;{}=]|\w{4}[.!]$", line
        ):
            break
    if cut_index == len(lines):
        return lines
    text = "\n".join(lines[:cut_index]).rstrip()
    before, _, closing = text.rpartition("\n")
    is_valediction = closing.endswith(",") and len(closing.split()) <= 4
    return ((before if is_valediction and before.strip() else text) or "\n".join(lines)).split("\n")
