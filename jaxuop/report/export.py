"""Tables of results as CSV files and workbooks, in which text never becomes a formula."""

import os
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd

from .atomic import replacing

_MOST_ROWS, _MOST_COLUMNS = 2**20 - 1, 2**14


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
    from openpyxl.utils.exceptions import IllegalCharacterError

    if len(frame) > _MOST_ROWS or frame.shape[1] > _MOST_COLUMNS:
        raise ValueError(
            f"The table has {len(frame):,} rows and {frame.shape[1]:,} columns, and a sheet holds "
            f"{_MOST_ROWS:,} and {_MOST_COLUMNS:,}. Export it to a .csv file."
        )
    # Excel's dates have no time zone, so those that have one go as text.
    plain = frame.apply(lambda column: column.astype(str) if getattr(column.dtype, "tz", None) else column)
    with pd.ExcelWriter(file, engine="openpyxl") as writer:
        try:
            plain.to_excel(writer, index=False)
        except IllegalCharacterError as error:
            raise ValueError(f"{str(error)!r} It holds a control character. Export to a .csv file.") from None
        for row in writer.book.active.iter_rows():  # pyright: ignore
            for cell in row:
                if cell.data_type in "fe":
                    cell.data_type = "s"
