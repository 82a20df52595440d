"""From a grid and its layout to a frame indexed by time."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..names import join_label, listed, split_label
from .cells import readings, tidy
from .dates import in_zone, to_datetimes, to_hours
from .labels import locate, relabel
from .layout import Layout
from .numbers import holds_numbers, lift_unit, marks_shown, sift, to_numbers
from .rows import drop_untimed, tally
from .sources import Grid
from .time_column import find_time, is_counter, kind_of, numbers_as_dates, with_time_unit


class Options(NamedTuple):
    """The keywords of `read` that say what a table's cells mean."""

    columns: Mapping[str, str]
    units: Mapping[str, str | None]
    time: str | Sequence[str] | bool
    timezone: str | None
    dayfirst: bool | None
    date_format: str | None
    decimal: str | Mapping[str, str] | None


def read_table(grid: Grid, layout: Layout, options: Options) -> tuple[pd.DataFrame, list[str]]:
    """The frame, and notes on what was left out of it."""
    labels = relabel(layout.labels, options.columns, options.units)
    top = grid.head[layout.start :]
    samples = [[row[c] if c < len(row) else "" for row in top] for c in range(len(labels))]
    if len(labels) > max(map(len, grid.head)):
        raise ValueError(f"header= has {len(labels)} names, but the file has fewer columns.")
    kinds = list(map(kind_of, samples))
    if isinstance(options.time, bool):
        places = find_time(labels, samples, kinds) if options.time else []
    else:
        places = [locate(name, "time", labels, layout.labels) for name in listed(options.time)]

    if places and (options.date_format or len(places) > 1):
        kinds[places[0]] = "date"
    spelled_time = places if places and kinds[places[0]] in ("date", "clock") else []

    stated = _stated_marks(options.decimal, labels, layout.labels)
    # A workbook's own numbers say nothing of the marks in its text.
    shown = marks_shown(readings(tidy(cell)) for row in top for cell in set(row)) if grid.separator else set()
    usual = {"."} if grid.separator == "," else set()
    likely = {options.decimal} if isinstance(options.decimal, str) else shown or usual
    mark = next(iter(likely)) if len(likely) == 1 else None
    apart = [c for c, own in stated.items() if own != mark]
    wordy = [c for c, kind in enumerate(kinds) if kind == "text" and any(samples[c])]
    body = grid.body(layout.start, mark, {*spelled_time, *apart, *wordy})

    cells = {
        c: sift(body.loc[:, c], None if c in apart else mark)
        for c in range(len(labels))
        if c not in spelled_time
    }
    shown |= marks_shown(found for column in cells.values() for found in column.spelled.values())
    # Outside the lands of the semicolon, 1.234 alone raises no doubt, whereas 1,234 always does.
    has_commas = any(
        "," in text and found for column in cells.values() for text, found in column.spelled.items()
    )
    marks = shown or (set() if grid.separator == ";" or has_commas else {"."})

    notes, index = [], None
    if places:
        place = places[0]
        if spelled_time:
            label, times = _spelled_times(body, places, labels[place], kinds[place], options)
        else:
            label, column = lift_unit(labels[place], cells.pop(place))
            times = numbers_as_dates(label, to_numbers(label, column, stated.get(place), marks)[0])
        body, notes = drop_untimed(body, times.notna(), place, layout)
        index = _time_index(
            label, times.loc[body.index] if len(body) < len(times) else times, options.timezone
        )
    else:
        body = body.dropna(how="all")
    _refuse_extra_values(body, len(labels))

    columns = {}
    for place, column in cells.items():
        label, column = lift_unit(labels[place] or f"column {place + 1}", column.at(body.index))
        if holds_numbers(label, column):
            values, unread = to_numbers(label, column, stated.get(place), marks)
            if len(unread):
                notes.append(f"cells of {label!r} that are no numbers were left empty: {tally(unread)}")
        else:
            values = body[place].dropna().astype(str).str.strip().reindex(body.index)
        if labels[place] or not _is_filler(values):
            columns[label] = values
    frame = pd.DataFrame(columns, body.index, copy=False)
    if index is None:
        return frame.reset_index(drop=True), notes
    if not index.index.equals(frame.index):
        frame = frame.loc[index.index]
    return frame.set_axis(pd.Index(index)), notes


def _is_filler(values: pd.Series) -> bool:
    """Whether a column is empty, or only numbers the rows."""
    return not values.count() or (values.dtype == float and is_counter(values.to_numpy()))


def _stated_marks(decimal: str | Mapping[str, str] | None, *spellings: list[str]) -> dict[int, str]:
    if isinstance(decimal, str):
        marks = dict.fromkeys(range(len(spellings[0])), decimal)
    else:
        marks = {locate(name, "decimal", *spellings): mark for name, mark in (decimal or {}).items()}
    if not set(marks.values()) <= {".", ","}:
        raise ValueError(f"decimal={decimal!r} is no decimal mark. Use '.' or ','.")
    return marks


def _spelled_times(
    body: pd.DataFrame, places: list[int], label: str, kind: str, options: Options
) -> tuple[str, pd.Series]:
    parts = body.loc[:, places].dropna()
    texts = parts[places[0]]
    for place in places[1:]:
        texts = texts.astype(str) + " " + parts[place].astype(str)
    if texts.empty or kind == "date":
        moments = texts if texts.empty else to_datetimes(texts, options.dayfirst, options.date_format)
        return label, moments.reindex(body.index)
    name, unit = split_label(label)
    hours = to_hours(texts)
    backward = hours.dropna().diff() < 0
    if backward.any():
        line = backward.idxmax()
        raise ValueError(f"line {line}: the time goes back to {texts[line]}. Add the dates.")
    in_minutes = (unit or "").lower().startswith("m")  # As in `Time [mm:ss]`.
    return join_label(name, "min" if in_minutes else "h"), hours.reindex(body.index)


def _time_index(label: str, times: pd.Series, timezone: str | None) -> pd.Series:
    """The times in order, by line number. Rows that share a time mark a jump, and keep their order."""
    if not times.is_monotonic_increasing:
        values = times.to_numpy(times.dtype.base)  # pyright: ignore[reportAttributeAccessIssue]
        falls, rises = (values[1:] < values[:-1]).sum(), (values[1:] > values[:-1]).sum()
        if falls > 9 * rises:  # The newest row comes first.
            times = times.iloc[::-1]
    if times.dtype.kind == "M":
        label, times = split_label(label)[0], in_zone(times.dt.as_unit("us"), timezone)
    else:
        label = with_time_unit(label)
    return (times if times.is_monotonic_increasing else times.sort_values(kind="stable")).rename(label or "t")


def _refuse_extra_values(body: pd.DataFrame, width: int) -> None:
    extra = body.iloc[:, width:].replace(r"^\s*$", np.nan, regex=True).dropna(how="all")
    if len(extra):
        raise ValueError(
            f"line {extra.index[0]} has more cells than the header's {width} names, and may have shifted. "
            "Quote the cells that hold a separator, or name every column with header=[...]."
        )
