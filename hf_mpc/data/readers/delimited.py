"""Parse CSV and other delimiter-separated files, as spreadsheets and scripts write them."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from hf_mpc.data import limits
from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError

SEPARATORS = ",\t;|"
MAX_TITLE_LINES = 50  # lines that may precede the header


class Header(NamedTuple):
    """The header line of a delimited file."""

    line_number: int
    separator: str
    names: list[str]
    is_padded: bool  # a space follows each separator


def normalize_heading(name: str) -> str:
    """Return one spelling for column names such as "Thread ID", "threadId" and "thread_id"."""
    return re.sub(r"[\W_]", "", name).lower()


def find_header(file: SourceFile, is_header: Callable[[list[str]], bool]) -> Header | None:
    """Return the first line whose cells satisfy `is_header` under one of `SEPARATORS`."""
    lines = re.split(r"\r\n?|\n", file.head, maxsplit=MAX_TITLE_LINES)[:MAX_TITLE_LINES]
    for line_number, line in enumerate(lines, 1):
        for separator in SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [cell.strip() for cell in cells]
            if len(names) > 1 and is_header(names):
                return Header(line_number, separator, names, f"{separator} " in line)
    return None


def read_records(file: SourceFile, header: Header) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield (line number, {column name: cell}) for the rows below `header`.

    Empty rows and repeated headers are skipped.
    """
    width = len(header.names)
    for line_number, cells in _read_cells(file, header, _detect_quoting(file, header)):
        stripped_cells = [cell.strip() for cell in cells]
        if not any(stripped_cells) or stripped_cells == header.names:
            continue
        if any(stripped_cells[width:]):
            raise MpcError(
                f"{file}, line {line_number}: {len(cells)} cells under {width} headings; put "
                f"double quotes around a text that contains {header.separator!r}"
            )
        cells += [""] * (width - len(cells))
        yield line_number, dict(zip(header.names, cells, strict=False))


def _detect_quoting(file: SourceFile, header: Header) -> bool:
    """Return whether double quotes enclose cells. In many TSV files they are literal text."""
    if header.separator != "\t":
        return True
    merged_line_number, has_multiline_cell = None, False
    try:
        for line_number, cells in _read_cells(file, header, quoted=True):
            lines = [line for line in "\t".join(cells).split("\n") if line.strip()]
            if len(lines) < 2:
                continue
            # If each line of a record is a complete row, two literal quotes enclosed those rows.
            if all(line.count("\t") == len(header.names) - 1 for line in lines):
                merged_line_number = merged_line_number or line_number
            else:
                has_multiline_cell = True
    except MpcError:
        return False
    if merged_line_number and has_multiline_cell:
        raise MpcError(
            f"{file}, line {merged_line_number}: a double quote either opens a cell of several "
            "lines or is literal text; quote every cell that contains one, or save the file as CSV"
        )
    return not merged_line_number


def _read_cells(file: SourceFile, header: Header, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        islice(file.read_lines(), header.line_number, None),
        delimiter=header.separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=header.is_padded,
        strict=True,
    )
    line_number = header.line_number + 1
    previous_limit = csv.field_size_limit(limits.LINE_BYTES)
    try:
        for cells in reader:
            yield line_number, cells
            line_number = header.line_number + reader.line_num + 1
    except csv.Error as error:
        raise MpcError(
            f"{file}, line {line_number}: a quoted cell is not terminated correctly ({error}); "
            'close it, and write each " inside it as ""'
        ) from None
    finally:
        csv.field_size_limit(previous_limit)
