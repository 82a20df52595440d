"""Which column is the time, and what its numbers mean."""

import re

import numpy as np
import pandas as pd

from ..names import join_label, split_label
from ..units import conversion, is_unit
from .cells import CLOCK, DATE, readings, tidy

_TIME_UNITS = {"d": "d|days?", "h": "h|hrs?|hours?", "min": "mins?|minutes?", "s": "s|secs?|seconds?"}
_TIME_NAME = re.compile(r"(?i)(?:time(?:stamp)?|date(?:time)?|datum|elapsed|zeit|tijd|temps|tiempo)(?![a-z])")
_DATE_NAME = re.compile(r"(?i)dat[eu]|stamp")
_PLEASE_NAME = "Name it with time='...', or pass time=False for a table that has none."


def kind_of(cells: list[str]) -> str:
    """What most of a column's cells are: `date`, `clock`, `number` or `text`."""
    texts = [tidy(cell) for cell in cells if cell]
    tests = {"date": DATE.match, "clock": CLOCK.fullmatch, "number": readings}
    counts = {kind: sum(bool(test(text)) for text in texts) for kind, test in tests.items()}
    return max(counts, key=counts.__getitem__) if 3 * max(counts.values()) >= len(texts) > 0 else "text"


def names_time(label: str) -> bool:
    """Whether a label is one that people give to the time."""
    return bool(_TIME_NAME.match(label) or re.fullmatch(r"t(?:[ _/(].*)?", label))


def resembles_time(label: str, column: pd.Series) -> bool:
    """Whether a frame's column holds dates or durations, or rising numbers under a name for the time."""
    if column.dtype.kind not in "fiu":
        return column.dtype.kind in "Mm" or kind_of(list(map(str, column.iloc[:20]))) == "date"
    named = names_time(label) or _implied_unit(label, whole=True)
    return bool(named) and column.is_monotonic_increasing and column.nunique() > 1


def find_time(labels: list[str], samples: list[list[str]], kinds: list[str]) -> list[int]:
    """The column that holds the time, or the two that hold the date and the time of day."""
    dates, clocks, numbers = (
        [c for c, k in enumerate(kinds) if k == kind] for kind in ("date", "clock", "number")
    )
    has_month = any(label.lower() == "month" for label in labels)
    named = [c for c, label in enumerate(labels) if names_time(label)]
    timed = [c for c in numbers if c in named and _could_be_time(labels[c])]
    if not has_month:
        # `Hours` and `T` may also be a running time and a temperature.
        likely = [
            c for c in numbers if split_label(labels[c])[0] == "T" or _implied_unit(labels[c], whole=True)
        ]
        timed += [c for c in likely if _could_be_time(labels[c]) and (c == 0 or _rises(samples[c]))]
    for date in [c for c in dates if c in named] or ([] if set(timed) & set(named) else dates):
        if any(":" in cell for cell in samples[date]):
            return [date]
        if clocks:
            return [date, next((c for c in clocks if c in named), clocks[0])]
        filled = [cell for cell in samples[date] if cell]
        hours = [c for c in numbers if c in timed or _implied_unit(labels[c], whole=True)]
        if hours and len(set(filled)) < len(filled) and not has_month:
            raise ValueError(
                f"the time could be {labels[date]!r}, {labels[hours[0]]!r} or both. Choose one with "
                "time='...', or write the second as a time of day, like 13:00."
            )
        return [date]
    if timed or clocks:
        return (timed or clocks)[:1]
    first = next((c for c, cells in enumerate(samples) if any(cells)), 0)
    if first in numbers and _could_be_time(labels[first]) and not has_month:
        stated = split_label(with_time_unit(labels[first]))[1]
        # pandas writes an index with no name, but the first column of a table may as well be a flow.
        is_index = (
            not labels[first] and _rises(samples[first]) and not is_counter(_numbers_in(samples[first]))
        )
        if is_index or (stated and is_unit(stated)):
            return [first]
    if spelled_oddly := [c for c in named if c not in numbers and any(samples[c])]:
        return spelled_oddly[:1]
    raise ValueError(
        f"none of its columns {[x for x in labels if x][:12]} is clearly the time. {_PLEASE_NAME}"
    )


def is_counter(values: np.ndarray) -> bool:
    """Whether the values just number the rows."""
    return values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def with_time_unit(label: str) -> str:
    """Bring a unit that is part of the name, as in `time_h` or `Hours`, into the label."""
    unit = _implied_unit(label) if split_label(label)[1] is None else None
    return join_label(label, unit)


def numbers_as_dates(label: str, values: pd.Series) -> pd.Series:
    """Read Unix times, spreadsheet serial numbers and the likes of 20240131 as the dates that they are."""
    low, high = values.min(), values.max()
    if split_label(with_time_unit(label))[1] is not None:
        return values
    for unit, scale in (("s", 1e9), ("ms", 1e12)):
        if scale <= low <= high < 4 * scale:
            return pd.to_datetime(values, unit=unit, utc=True)
    if _DATE_NAME.search(label) and 20_000 < low <= high < 80_000:
        return pd.to_datetime(values, unit="D", origin="1899-12-30").dt.round("s")
    if _DATE_NAME.search(label) and 19_000_000 < low <= high < 22_000_000:
        return pd.to_datetime(values.astype("Int64").astype(str), format="%Y%m%d", errors="coerce")
    return values


def _implied_unit(label: str, whole: bool = False) -> str | None:
    name = split_label(label)[0].lower()
    for unit, words in _TIME_UNITS.items():
        long_word = rf"(?=\w{{3}})(?:{words})"
        if re.fullmatch(long_word if whole else rf"{long_word}(?:[ _].*)?|.*(?<!of)[ _/,](?:{words})", name):
            return unit
    return "d" if whole and name.startswith("day fraction") else None


def _could_be_time(label: str) -> bool:
    unit = split_label(label)[1]
    if unit is None or re.fullmatch("|".join(_TIME_UNITS.values()), unit) or not is_unit(unit):
        return True
    try:
        return bool(conversion(label, "s"))
    except ValueError:
        return False


def _numbers_in(cells: list[str]) -> np.ndarray:
    return np.array([next(iter(found.values())) for cell in cells if (found := readings(tidy(cell)))])


def _rises(cells: list[str]) -> bool:
    steps = np.diff(_numbers_in(cells))
    return len(steps) > 0 and bool((steps >= 0).all() and (steps > 0).mean() > 0.5)
