"""Read the cells of Excel and OpenDocument workbooks."""

import io
import zipfile
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from hf_mpc.data import limits
from hf_mpc.data.sources import SourceFile
from hf_mpc.errors import MpcError

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def read_sheets(file: SourceFile) -> Iterator[tuple[str, list[list[str]]]]:
    """Yield (sheet name, rows of cells as text) for each visible sheet of the workbook `file`."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    content = io.BytesIO(file.read_bytes())
    has_merged_cells = file.suffix != ".ods"  # calamine cannot read those of OpenDocument
    try:
        _check_unpacked_size(content, file)
        workbook = CalamineWorkbook.from_filelike(content)
        for metadata in workbook.sheets_metadata:
            if metadata.visible == SheetVisibleEnum.Visible:
                sheet = workbook.get_sheet_by_name(
                    metadata.name, load_merged_cells=has_merged_cells
                )
                values = sheet.to_python(skip_empty_area=False)
                rows = [list(map(_format_cell, row)) for row in values]
                if has_merged_cells:
                    _fill_merged_cells(rows, sheet.merged_cell_ranges or [])
                yield metadata.name, rows
    except (CalamineError, zipfile.BadZipFile) as error:
        raise MpcError(
            f"{file} is not a readable workbook ({error}); remove its password if it has one, or "
            "save it again as .xlsx or CSV UTF-8"
        ) from None


def _check_unpacked_size(content: io.BytesIO, file: SourceFile) -> None:
    if zipfile.is_zipfile(content):
        with zipfile.ZipFile(content) as archive:
            unpacked_size = sum(member.file_size for member in archive.infolist())
        if unpacked_size > limits.DOCUMENT_BYTES:
            raise MpcError(
                f"{file} unpacks to {unpacked_size >> 20:,} MiB, over the limit of "
                f"{limits.DOCUMENT_BYTES >> 30} GiB for a workbook; save it as CSV UTF-8"
            )
    content.seek(0)


def _format_cell(value: Any) -> str:
    """Return a cell as a CSV export would contain it."""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float):
        # A workbook keeps 15 digits. The exponent of a longer id shows that digits were lost.
        return f"{value:.15g}"
    if isinstance(value, timedelta):
        return f"{value.total_seconds():.15g}"
    return str(value).replace("\r\n", "\n")


def _fill_merged_cells(
    rows: list[list[str]], ranges: list[tuple[tuple[int, int], tuple[int, int]]]
) -> None:
    """Copy the value of each merged range down its first column, as for a shared thread id."""
    for (first_row, column), (last_row, _) in ranges:
        for row in rows[first_row + 1 : last_row + 1]:
            if column < len(row):
                row[column] = rows[first_row][column]
