"""The reply link annotations of Kummerfeld et al. (2019), which accompany an IRC log."""

import re

from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError

ANNOTATION_SUFFIX = ".annotation.txt"

_LINK = re.compile(r"(?:\S*:)?(\d+)\s+(\d+)(?:\s+-)?")


def read_links(annotation: SourceFile, line_count: int) -> dict[int, list[int]]:
    """Map each annotated line to the earlier lines that it replies to. Indices are zero-based.

    Args:
        annotation: A file with a line "a b -" for each link.
        line_count: The number of lines in the annotated log.
    """
    parents: dict[int, list[int]] = {}
    for line_number, text in enumerate(annotation.read_lines(), 1):
        if text.isspace():
            continue
        link = _LINK.fullmatch(text.strip())
        if not link or max(map(int, link.groups())) >= line_count:
            raise MpcError(
                f"{annotation}, line {line_number}: expected two line numbers below {line_count}, "
                f"as in '3 5 -', but found {text.strip()[:40]!r}; check that it belongs to this log"
            )
        parent, reply = sorted(map(int, link.groups()))
        parents.setdefault(parent, [])
        parents.setdefault(reply, []).extend([parent] if parent < reply else [])
    return parents


def find_conversation_starts(parents: dict[int, list[int]]) -> dict[int, int]:
    """Map each line of `read_links`' result to the first line of its connected component."""
    representatives = {index: index for index in parents}

    def find_representative(index: int) -> int:
        while representatives[index] != index:
            index = representatives[index]
        return index

    for reply, reply_parents in parents.items():
        for parent in reply_parents:
            earlier, later = sorted((find_representative(reply), find_representative(parent)))
            representatives[later] = earlier
    return {index: find_representative(index) for index in parents}
