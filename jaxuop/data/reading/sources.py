"""Delimited text and workbooks as grids of cells, within the limits on size."""

import csv
import datetime
import functools
import io
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..archives import check_unpacked_size
from ..names import suggest
from .cells import is_value

MAX_BYTES = 4_000_000_000
MAX_UNPACKED_BYTES = 1_000_000_000
MAX_ROWS = 20_000_000
MAX_CELLS = 500_000_000
MAX_WORKBOOK_CELLS = 50_000_000

_HEAD_ROWS = 120
_BLOCK = 2**20
# Commas and spaces also occur inside numbers and dates, so they must explain more to be chosen.
_SEPARATOR_WEIGHTS = {"\t": 1.0, ";": 1.0, "|": 1.0, ",": 0.9, " ": 0.4}


class Grid(NamedTuple):
    """A sheet or a text file, of which only the top has been parsed."""

    head: list[list[str]]
    body: Callable[[int, str | None, Collection[int]], pd.DataFrame]
    """From a first row, a decimal mark and the columns to leave as text: the rows, indexed by line number."""
    separator: str | None = None
    sheet: str | None = None


def grids(path: Path, separator: str | None, encoding: str | None, sheet: str | int | None) -> Iterator[Grid]:
    """The file's grids, whatever its suffix claims."""
    _check_limit(path.stat().st_size, MAX_BYTES, "bytes")
    with path.open("rb") as file:
        signature = file.read(4)
    if not signature:
        raise ValueError("it is empty.")
    if signature == b"\xd0\xcf\x11\xe0":
        raise ValueError("it is an old or password-protected Excel file. Save it as plain .xlsx or .csv.")
    if signature == b"PK\x03\x04":
        yield from _sheets(path, sheet)
    else:
        yield _delimited(path, separator, encoding)


def _check_limit(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise ValueError(f"it has more than the limit of {limit:,} {things}. Split it, or export less.")


def _delimited(path: Path, separator: str | None, encoding: str | None) -> Grid:
    from bs4.dammit import UnicodeDammit

    sample, line_end, line_count = _survey(path)
    decoded = UnicodeDammit(sample, user_encodings=[encoding] if encoding else ["utf-8", "windows-1252"])
    top = (decoded.unicode_markup or "")[:_BLOCK]
    if "\0" in top[:1000]:
        raise ValueError("it is neither text nor an .xlsx workbook. If it is text, give its encoding=.")
    lines = list(itertools.islice(io.StringIO(top, newline=""), _HEAD_ROWS))
    separator = separator or max(_SEPARATOR_WEIGHTS, key=lambda choice: _values_found(lines, choice))
    head, line_ends = _split(lines, separator)
    # Given the path rather than a stream, pandas reads on several threads.
    parse = functools.partial(
        pd.read_csv,
        path.resolve(),
        sep=r"\s+" if separator == " " else separator,
        encoding=decoded.original_encoding,
        lineterminator="\r" if line_end == b"\r" else None,
        compression=None,
        keep_default_na=False,
        na_values=["", "NaN", "nan"],
        skip_blank_lines=False,
        skipinitialspace=f"{separator} " in top,
    )

    def body(start: int, mark: str | None, as_text: Collection[int]) -> pd.DataFrame:
        width = max(map(len, head))
        types: Any = dict.fromkeys(as_text, object)
        while True:
            _check_limit(line_count * width, MAX_CELLS, "cells")
            try:
                with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
                    # With no mark yet, only whole numbers are parsed.
                    frame = parse(skiprows=start, names=range(width), dtype=types, decimal=mark or "\x01")
                return frame.set_axis(frame.index + [0, *line_ends][start] + 1)
            except pd.errors.ParserError as error:
                # A note far down may hold more separators than any row of the head.
                if not (wider := re.search(r"saw (\d+)", str(error))):
                    raise ValueError(f"a quotation mark is never closed ({error}).") from None
                width = max(int(wider[1]), width + width // 2)

    return Grid(head, body, separator)


def _survey(path: Path) -> tuple[bytes, bytes, int]:
    """As much of a text file as its encoding matters to, the byte that ends its lines, and their count."""
    with path.open("rb") as file:
        line_end = b"\n" if b"\n" in file.read(_BLOCK) else b"\r"
        file.seek(0)
        count, extent = 0, _BLOCK
        while block := file.read(_BLOCK):
            count += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(line_end)))
            _check_limit(count, MAX_ROWS, "rows")
            extent = extent if block.isascii() else file.tell()
        file.seek(0)
        return file.read(extent), line_end, count


def _split(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Rows of cells, and the line on which each ends."""
    reader = csv.reader((line.strip(" ") for line in lines), delimiter=separator, skipinitialspace=True)
    try:
        rows = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num} is not a row of a table ({error}).") from None
    return [row for row, _ in rows], [end for _, end in rows]


def _values_found(lines: list[str], separator: str) -> float:
    rows, _ = _split([line for line in lines[-40:] if separator in line], separator)
    found = [is_value(cell) for row in rows if len(row) > 1 for cell in row]
    is_prose = separator == " " and 2 * sum(found) < len(found)
    return 0 if is_prose else _SEPARATOR_WEIGHTS[separator] * sum(found)


def _sheets(path: Path, wanted: str | int | None) -> Iterator[Grid]:
    import openpyxl

    try:
        with path.open("rb") as file:
            check_unpacked_size(zipfile.ZipFile(file), MAX_UNPACKED_BYTES)
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # About styles.
                book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            if wanted is not None:
                sheets = [sheet for at, sheet in enumerate(book.worksheets) if wanted in (at, sheet.title)]
            if not sheets:
                raise ValueError(f"it has no sheet {wanted!r}. {suggest(str(wanted), book.sheetnames)}")
            yield from map(_sheet, sheets)
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError, OSError) as error:
        raise ValueError(f"it is a damaged workbook, or some other zip archive ({error}).") from None


def _sheet(sheet: Any) -> Grid:
    sheet.reset_dimensions()  # The size that a sheet claims is often wrong.
    rows, width = [], 0
    for row in sheet.iter_rows(values_only=True):
        rows.append([_plain(cell) for cell in row])
        width = max(width, len(row), 1)
        _check_limit(len(rows), MAX_ROWS, "rows")
        _check_limit(len(rows) * width, MAX_WORKBOOK_CELLS, "cells")

    def body(start: int, mark: str | None, as_text: Collection[int]) -> pd.DataFrame:
        padded = [row + [None] * (width - len(row)) for row in rows[start:]]
        return pd.DataFrame(padded, index=range(start + 1, len(rows) + 1))

    head = [["" if cell is None else str(cell) for cell in row] for row in rows[:_HEAD_ROWS]]
    return Grid(head, body, sheet=sheet.title)


def _plain(cell: Any) -> Any:
    """A workbook's cell as a number, None, or the text that a CSV file would hold."""
    match cell:
        case str():
            return cell.strip() or None
        case datetime.date() | datetime.time():
            return str(cell).removesuffix(" 00:00:00")
        case datetime.timedelta():
            minutes, seconds = divmod(cell.total_seconds(), 60)
            return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    return cell
