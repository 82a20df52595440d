"""A plant's table on a regular clock, and the features that the dosing models read from it."""

# pandas declares `frame[key]` as either a Series or a DataFrame.
# pyright: reportArgumentType=false, reportReturnType=false

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Int

from ...data.names import match
from ..features import columns, lags, require_time_order, usual_step
from ..validation import Table

# A longer gap is shortened to this many empty rows, by when every feature has forgotten what came before.
_LONGEST_GAP = 96
_HALF_LIVES = (2, 8)
_DAY = pd.Timedelta(days=1)


@dataclass(frozen=True)
class Records:
    """A table with empty rows in its gaps, so that a lag of one row is always one step of time.

    Attributes:
        table: The columns, indexed from zero.
        given: Where the user's rows lie in it.
        index: Their own index.
        clock: The time of day of each row, as a fraction, if the rows are less than half a day apart.
    """

    table: pd.DataFrame
    given: Int[np.ndarray, " rows"]
    index: pd.Index
    clock: pd.Series | None

    def recent(self, values: pd.DataFrame) -> pd.DataFrame:
        """The rows of `values` from a little before the user's first."""
        return values.loc[self.given[0] - _LONGEST_GAP :]

    def restore(self, values: Table) -> Table:
        """The rows of `values` that the user gave, under their own index."""
        return values.loc[self.given].set_axis(self.index)


@dataclass(frozen=True)
class Layout:
    """The labels and the time step of the training records, and those records themselves.

    `holds` says for how many rows the reading of a sensor that is sampled less often stays in force.
    """

    labels: dict[str, str]
    step: pd.Timedelta | float
    past: pd.DataFrame
    holds: dict[str, int]

    @classmethod
    def of(cls, frame: pd.DataFrame, names: Sequence[str], sensors: Sequence[str]) -> "Layout":
        """Find the named columns in training records."""
        past = columns(frame, names)
        require_time_order(past)
        if past.index.dtype.kind not in "iufmM":
            raise ValueError(f"The table's index holds {past.index.dtype}. Give numbers or datetimes.")
        found = [str(match(name, map(str, frame.columns))) for name in names]
        for name, label in zip(names, found, strict=True):
            if found.count(label) > 1:
                raise ValueError(f"Column {label!r} is named twice. Give each column one role.")
            if past[name].isna().to_numpy().all():
                raise ValueError(f"Column {label!r} has no values. Leave it out.")
        step = usual_step(past.index)
        every = {name: round(usual_step(past[name].dropna().index) / step) for name in sensors}
        holds = {name: rows - 1 for name, rows in every.items() if rows > 1}
        return cls(dict(zip(names, found, strict=True)), step, past, holds)

    @property
    def longest_delay(self) -> int:
        """The most rows that a dose may take to show: half a day's worth, within reason."""
        return int(np.clip(self.rows_a_day // 2, 3, 96)) if self.rows_a_day else 12

    @property
    def rows_a_day(self) -> int:
        """Zero where the times are not dates."""
        return round(_DAY / self.step) if isinstance(self.step, pd.Timedelta) else 0

    def read(self, frame: pd.DataFrame, required: Sequence[str]) -> Records:
        """The frame's columns, after any training rows that came before it."""
        columns(frame, [self.labels[name] for name in required])
        table = columns(frame, self.labels.values(), optional=True).set_axis(list(self.labels), axis=1)
        require_time_order(table)
        if table.empty:
            raise ValueError("The table has no rows.")
        step = usual_step(table.index)
        if _clock_kind(table.index) == _clock_kind(self.past.index):
            if len(table) > 1 and step < self.step / 1.5:
                raise ValueError(
                    f"These rows are {step} apart, and those fitted were {self.step}. Resample them."
                )
            step, before = self.step, self.past[self.past.index < table.index[0]]
            table = pd.concat([before, table]) if len(before) else table
        gaps = np.asarray((table.index[1:] - table.index[:-1]) / step, float)
        places = np.cumsum([0, *np.clip(gaps.round(), 1, _LONGEST_GAP)]).astype(int)
        rows = pd.RangeIndex(places[-1] + 1)
        clock = None
        if self.rows_a_day > 2 and isinstance(table.index, pd.DatetimeIndex):
            times = table.index.to_series()
            clock = ((times - times.dt.normalize()) / _DAY).set_axis(places).reindex(rows)
        table = table.set_axis(places).reindex(rows)
        for name, limit in self.holds.items():
            table[name] = table.loc[:, name].ffill(limit=limit)
        return Records(table, places[-len(frame) :], frame.index, clock)


def _clock_kind(index: pd.Index) -> tuple[bool, bool, bool]:
    return index.dtype.kind == "M", index.dtype.kind == "m", getattr(index, "tz", None) is None


def fresh(readings: pd.DataFrame) -> pd.DataFrame:
    """Without the repeats, in columns that mostly hold one grab sample until the next."""
    repeated = readings == readings.ffill().shift()
    return readings.mask(repeated & (repeated.sum() > readings.count() / 2))


def history(table: pd.DataFrame) -> pd.DataFrame:
    """Each column's latest reading, its change, and how far it stands from its recent means."""
    latest = table.ffill()
    trends = [
        (latest - table.ewm(halflife=rows).mean()).add_suffix(f" (over its {rows}-row mean)")
        for rows in _HALF_LIVES
    ]
    return pd.concat([table, latest.diff().add_suffix(" (change)"), *trends], axis=1)


def feedforward(
    records: Records,
    present: Sequence[str],
    earlier: Sequence[str],
    horizon: int = 1,
    target: str | None = None,
) -> pd.DataFrame:
    """Features of `present` columns up to each row, and of `earlier` ones up to `horizon` rows before."""
    table = records.table
    known = pd.concat([table[list(present)], lags(table[list(earlier)], horizon)], axis=1)
    return pd.concat([history(known), *_daily(records, target, horizon)], axis=1)


def _daily(records: Records, target: str | None, horizon: int) -> list[pd.DataFrame]:
    """The time of day, and how the target has moved at that time on earlier days."""
    if records.clock is None:
        return []
    angle = 2 * np.pi * records.clock
    daily = {"time of day (sine)": np.sin(angle), "time of day (cosine)": np.cos(angle)}
    if target is not None:
        moved = records.table[target] - records.table[target].ffill().shift(horizon)
        so_far = {"sum": moved.fillna(0), "count": moved.notna().astype(float)}
        slot = (records.clock * 96).round()
        sums = pd.DataFrame(so_far).groupby(slot).cumsum()
        habit = pd.DataFrame({"mean": sums["sum"] / sums["count"], "row": moved.index}).groupby(slot).shift()
        # Only moves that had ended `horizon` rows ago may count.
        usable = habit["row"] <= moved.index - horizon
        daily[f"{target} (usual change at this time)"] = habit["mean"].where(usable).fillna(0)
    return [pd.DataFrame(daily)]
