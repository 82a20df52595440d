"""Tables of results as CSV files and workbooks, in which text never becomes a formula."""

import datetime
import io
import itertools
import math
import os
import re
import zipfile
from collections.abc import Iterator
from decimal import Decimal
from html import escape
from numbers import Real
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from .atomic import replacing

_MOST_ROWS, _MOST_COLUMNS, _LONGEST_TEXT = 2**20 - 1, 2**14, 2**15 - 1
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def export(table: Any, path: str | os.PathLike) -> None:
    """Write a table to a `.csv` or `.xlsx` file. An older file survives if this fails.

    Args:
        table: A DataFrame such as `fit.parameters`, or anything with `to_frame()`, such as a run.
        path: The file, whose suffix picks the format.
    """
    write = {".csv": _write_csv, ".xlsx": _write_workbook}.get(Path(path).suffix.lower())
    if write is None:
        raise ValueError(f"Cannot export to {path}: end its name with .csv or .xlsx.")
    if not isinstance(table, pd.DataFrame) and not hasattr(table, "to_frame"):
        raise ValueError(
            f"A {type(table).__name__} is no table. Export one of its tables, such as `fit.parameters` or "
            "`fit.states`; `fit.save` stores a whole fit."
        )
    frame = table if isinstance(table, pd.DataFrame) else table.to_frame()
    labels = [" ".join(map(str, label)) if isinstance(label, tuple) else label for label in frame.columns]
    frame = frame.set_axis(labels, axis=1)
    if frame.index.name is not None or not isinstance(frame.index, pd.RangeIndex):
        if frame.index.names == [None]:
            frame = frame.rename_axis("t" if frame.index.dtype.kind in "fM" else "name")
        frame = frame.reset_index(allow_duplicates=True)
    with replacing(path) as file:
        write(frame, file)


def _write_csv(frame: pd.DataFrame, file: BinaryIO) -> None:
    def defused(cell: Any) -> Any:
        is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{cell}" if is_formula else cell

    safe = frame.apply(lambda column: column.map(defused) if column.dtype.kind in "OU" else column)
    # Without the byte-order mark, Excel garbles the likes of °C.
    pd.DataFrame(safe).rename(columns=defused).to_csv(file, index=False, encoding="utf-8-sig")


def _write_workbook(frame: pd.DataFrame, file: BinaryIO) -> None:
    """openpyxl writes all but the sheet itself, over which it would take ten times as long."""
    import openpyxl

    if len(frame) > _MOST_ROWS or frame.shape[1] > _MOST_COLUMNS:
        raise ValueError(
            f"The table has {len(frame):,} rows and {frame.shape[1]:,} columns, and a sheet holds "
            f"{_MOST_ROWS:,} and {_MOST_COLUMNS:,}. Export it to a .csv file."
        )
    book, blank = openpyxl.Workbook(write_only=True), io.BytesIO()
    book.create_sheet("Sheet1").append([datetime.datetime(2000, 1, 1)])  # This makes style 1 that of a date.
    book.save(blank)
    with (
        zipfile.ZipFile(blank) as old,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for name in old.namelist():
            with io.TextIOWrapper(new.open(name, "w"), "utf-8", newline="") as part:
                part.writelines(_sheet(frame) if name.endswith("/sheet1.xml") else [old.read(name).decode()])


def _sheet(frame: pd.DataFrame) -> Iterator[str]:
    from openpyxl.utils import get_column_letter

    letters = [get_column_letter(1 + place) for place in range(frame.shape[1])]
    yield '<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main">'
    yield f'<dimension ref="A1:{(letters or "A")[-1]}{1 + len(frame)}"/><sheetData>'
    for number, row in enumerate(itertools.chain([frame.columns], frame.itertuples(False, None)), 1):
        cells = zip(letters, map(_cell, row), strict=True)
        written = "".join([f'<c r="{letter}{number}"{cell}</c>' for letter, cell in cells if cell])
        yield f'<row r="{number}">{written}</row>'
    yield "</sheetData></worksheet>"


def _cell(value: Any) -> str:
    """The end of a cell's opening tag and its content, or nothing for a missing value."""
    if type(value) is float and math.isfinite(value):
        return f"><v>{value}</v>"
    if pd.isna(value) is True:
        return ""
    match value:
        case bool() | np.bool_():
            return f' t="b"><v>{int(value)}</v>'
        case datetime.timedelta():
            return _cell(value / datetime.timedelta(days=1))
        case Real() | Decimal() if math.isfinite(value):
            return f"><v>{value if isinstance(value, int) else float(value)}</v>"
        # Excel's dates have no time zone, so those that have one go as text.
        case datetime.date() if getattr(value, "tzinfo", None) is None:
            from openpyxl.utils.datetime import to_excel

            return f' s="1"><v>{to_excel(value)}</v>'
    text = escape(_NOT_IN_XML.sub("\ufffd", str(value)[:_LONGEST_TEXT]), quote=False)
    return f' t="inlineStr"><is><t xml:space="preserve">{text}</t></is>'
