"""Tables as plants and laboratories export them, read into frames indexed by time."""

import codecs
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pandas as pd

from .cells import is_value
from .layout import find_layout
from .sources import Grid, grids
from .table import Options, read_table


def read(
    path: str | os.PathLike,
    *,
    columns: Mapping[str, str] | None = None,
    units: Mapping[str, str | None] | None = None,
    time: str | Sequence[str] | bool = True,
    timezone: str | None = None,
    dayfirst: bool | None = None,
    date_format: str | None = None,
    decimal: str | Mapping[str, str] | None = None,
    header: int | Sequence[str] | None = None,
    sheet: str | int | None = None,
    separator: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a CSV file, other delimited text or an xlsx workbook into a frame indexed by time.

    The layout, separator, decimal mark and spelling of dates come from the file. Where it is ambiguous,
    the error names the keyword that settles it. Units stay in the labels, as `Q [m3/h]`. Whatever is
    left out, such as `Bad` among numbers, is listed in one warning and in `frame.attrs["notes"]`.

    Args:
        path: The file.
        columns: New names for the file's columns, such as `{"FIT-101": "Q"}`. They keep their units.
        units: Units that the file lacks or has wrong, such as `{"Q": "m3/h"}`.
        time: The time's column, or those of the date and the time of day. False for a table with no time.
        timezone: The zone of the file's clock, such as `"Europe/Amsterdam"`.
        dayfirst: Whether 01/02/2024 is in February.
        date_format: The spelling of the times, in `strptime` codes.
        decimal: The decimal mark, `"."` or `","`, or a mapping from columns to their marks.
        header: The line of the column names, counted from 1, or the names themselves.
        sheet: A workbook's sheet, by name or counted from 0. By default, the first that holds a table.
        separator: The character between the cells of a text file.
        encoding: The encoding of a text file that is not Unicode or Windows-1252.

    Raises:
        ValueError: If the file is ambiguous, damaged or past the limits on size.
    """
    options = Options(columns or {}, units or {}, time, timezone, dayfirst, date_format, decimal)
    try:
        _check_keywords(options, header, separator, encoding)
        frame, notes = _first_table(
            grids(Path(path).expanduser(), separator, encoding, sheet), header, options
        )
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from None
    if notes:
        frame.attrs["notes"] = notes
        warnings.warn(f"In {path}, " + ";\n".join(notes) + ".", stacklevel=2)
    return frame


def _check_keywords(options: Options, header: object, separator: str | None, encoding: str | None) -> None:
    """Refuse the forms that pandas takes and `read` does not."""
    if not isinstance(options.columns, Mapping):
        raise ValueError(f"columns={options.columns!r} must give new names, as in {{'FIT-101': 'Q'}}.")
    if not isinstance(options.units, Mapping):
        raise ValueError(f"units={options.units!r} must go by column, as in {{'Q': 'm3/h'}}.")
    if not isinstance(options.time, bool | Iterable):
        raise ValueError(f"time={options.time!r} must name a column, or be False for a table with no time.")
    if isinstance(header, str):
        raise ValueError(f"header={header!r} must be the number of a line, or a list of names.")
    if separator and len(separator) > 1:
        raise ValueError(f"separator={separator!r} must be one character. ' ' stands for any run of spaces.")
    try:
        codecs.lookup(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"encoding={encoding!r} is unknown. Use a name like 'cp1250'.") from None


def _first_table(
    sheets: Iterable[Grid], header: int | Sequence[str] | None, options: Options
) -> tuple[pd.DataFrame, list[str]]:
    table, others, failures = None, [], []
    for grid in sheets:
        try:
            layout = find_layout(grid.head, header)
        except ValueError as error:
            # Sheets of notes are passed over, but not one full of values.
            if table is None and sum(any(map(is_value, row)) for row in grid.head) > 10:
                raise
            failures.append(error)
            continue
        if table is None:
            table = read_table(grid, layout, options)
        else:
            others.append(grid.sheet)
    if table is None:
        raise failures[0]
    frame, notes = table
    return frame, notes + [f"the sheets {others} were not read (choose one with sheet=)"] * bool(others)
