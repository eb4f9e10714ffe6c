"""Parse text with a line per message: `name: text`, the output of `reply`, or an IRC log."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

from hf_mpc.data.readers.irc_lines import Line, parse_lines
from hf_mpc.data.readers.irc_times import PREFIX
from hf_mpc.errors import MpcError
from hf_mpc.ui.pasting.base import CLOCK, PastedThread, is_plausible_name, is_text_label

# As `hf-mpc reply` prints a message: raj as helper (to 0) [answer]: Try a reboot.
_LABELED_LINE = re.compile(
    rf"""(?:\*\*)?(?P<speaker>[^:：*]{{1,60}}?)(?:\*\*)?
    (?:\ as\ (?P<role>[^\s:()]+)(?=\ \(to\ ))?
    (?:\ [(\[]{CLOCK}[)\]])?
    (?:\ \(to\ (?P<to>\d{{1,9}})\))?
    (?:\ \[(?P<act>[^\]:]{{1,60}})\])?
    \ ?(?!(?<=\d):\d\d)[:：](?![/\\]{{2}}|(?<=\b[A-Z]:)\\|:)(?:\*\*)?(?P<text>.*)""",
    re.VERBOSE,
)
_IRC_EVENT = re.compile(r"\*{1,4}\s|-[!-]-|-->|<--|--\s|===|=!=|[→←⇐⟶⟵•]|-\w+Serv\b")
_CODE_FENCE = "```"


def parse_message_lines(lines: Sequence[str]) -> PastedThread:
    """Return the messages in `lines`, each of which starts or continues one.

    Raises:
        MpcError: With the number of the first line that could be either, or neither.
    """
    parser = _LineParser(margin=_count_indent(next(filter(str.strip, lines))))
    for number, (line, irc_line) in enumerate(zip(lines, parse_lines(lines), strict=True), 1):
        parser.add_line(number, line, irc_line)
    return parser.build_thread()


class _LineParser:
    def __init__(self, margin: int) -> None:
        self._margin = margin
        self._thread = PastedThread()
        self._continuations: list[list[str]] = []
        self._speakers: set[str] = set()
        self._is_in_code_block = False
        self._is_log = True  # whether every message so far has a time or a <nick>
        self._event_count = 0

    def add_line(self, number: int, line: str, irc_line: Line) -> None:
        text = line.strip()
        # Without a time, "* word" is a list item unless the word is a known nick.
        is_list_item = text.startswith(("* ", "• ")) and not irc_line.event_nick
        if is_list_item and irc_line.speaker not in self._speakers:
            irc_line = irc_line._replace(speaker=None)
        prefix = PREFIX.match(text)
        body = text[prefix.end() :] if prefix and irc_line.time is not None else text
        # Some IRC clients align nicks on the right, so a log's indentation has no meaning.
        is_log_line = self._is_log and (irc_line.speaker or body != text)
        is_indented = _count_indent(line) > self._margin and not is_log_line
        if not text or self._is_in_code_block or is_indented or text.startswith(_CODE_FENCE):
            self._continue_message(number, line)
        elif self._is_log and not (irc_line.speaker or is_list_item) and _is_event(irc_line, body):
            self._event_count += 1
        elif message := self._parse_message(number, body, irc_line):
            self._thread.messages.append(message)
            self._speakers.add(message["speaker"])
            self._continuations.append([])
            self._is_in_code_block = message["text"].count(_CODE_FENCE) % 2 == 1
        else:
            self._continue_message(number, line)
            self._thread.notes.append(f"Line {number} continues the message above it.")

    def build_thread(self) -> PastedThread:
        for message, lines in zip(self._thread.messages, self._continuations, strict=True):
            continuation = textwrap.dedent("\n".join(lines))
            message["text"] = f"{message['text']}\n{continuation}".strip()
        if self._event_count:
            self._thread.notes.append(f"Left out joins and other events: {self._event_count}.")
        return self._thread

    def _parse_message(self, number: int, body: str, irc_line: Line) -> dict[str, Any] | None:
        """Return the message that the line starts, or None if it continues the previous one."""
        match = _LABELED_LINE.match(body)
        has_fields = bool(match and match["to"])
        if irc_line.speaker and not has_fields:
            is_label = match and is_text_label(irc_line.speaker)
            return None if is_label else {"speaker": irc_line.speaker, "text": irc_line.text}
        has_time, has_messages = irc_line.time is not None, bool(self._thread.messages)
        speaker = match["speaker"].strip() if match else ""
        if not has_fields and speaker not in self._speakers:
            if speaker and (is_text_label(speaker) or self._is_apt_label(speaker)):
                return None
            continues_log = self._is_log and has_messages and not has_time
            if not is_plausible_name(speaker):
                if continues_log:
                    return None
                raise _build_line_error(number)
            if continues_log and len(self._thread.messages) > 1:
                raise MpcError(
                    f"line {number}: {speaker!r} may be a speaker or part of the message above; "
                    "write it like the other messages, or indent it to continue that message"
                )
        assert match
        self._is_log &= has_time
        link = {"reply_to": int(match["to"])} if has_fields else {}
        fields = {"text": match["text"].strip(), "act": match["act"], "role": match["role"]}
        return {"speaker": speaker, **fields, **link}

    def _is_apt_label(self, label: str) -> bool:
        """Return whether `label` is apt's `E:` or `W:`, in a thread whose names are not letters."""
        messages = self._thread.messages
        return label in ("E", "W") and bool(messages) and len(messages[-1]["speaker"]) > 1

    def _continue_message(self, number: int, line: str) -> None:
        if self._continuations:
            self._continuations[-1].append(line.rstrip())
            self._is_in_code_block ^= line.count(_CODE_FENCE) % 2 == 1
        elif line.strip():
            raise _build_line_error(number)


def _is_event(irc_line: Line, body: str) -> bool:
    return bool(_IRC_EVENT.match(body) or (irc_line.event_nick and not _LABELED_LINE.match(body)))


def _build_line_error(number: int) -> MpcError:
    return MpcError(
        f"line {number} names no speaker; write 'name: text', or indent the line to continue the "
        "message above"
    )


def _count_indent(line: str) -> int:
    return len(line) - len(line.lstrip())
