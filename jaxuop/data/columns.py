"""A user's table, or mapping of numbers, Series and functions, as columns found by name."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import jax
import jax.core
import numpy as np
import pandas as pd

from .clock import as_index, counts_rows, indexed_by_time
from .names import match, split_label
from .reading.time_column import resembles_time

Table = pd.DataFrame | pd.Series | Mapping[str, Any]


@dataclasses.dataclass(slots=True)
class Column:
    """Samples at the times of `index`; or with no index, a number or a function of time."""

    label: str
    values: Any
    index: pd.Index | None = None

    def numeric(self) -> Any:
        """The values as floats, with NaN for a gap."""
        if isinstance(self.values, jax.core.Tracer):
            return self.values
        try:
            values = np.asarray(self.values, float)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Column {self.label!r} must hold numbers: {error}. `read` sets text aside."
            ) from None
        if np.isinf(values).any():
            raise ValueError(f"Column {self.label!r} holds an infinite value. Make it NaN to leave it out.")
        return values


def columns_of(table: Table, what: str) -> dict[str, Column]:
    """The columns by label. In a mapping, arrays are samples at the times under the key `t`."""
    if isinstance(table, pd.Series):
        if not isinstance(table.name, str):
            raise ValueError(
                f"The Series given as {what} has no name. Name it, as in `series.rename('S_NH')`. "
                "If it holds one value for each name, give `series.to_dict()`."
            )
        table = table.to_frame()
    if isinstance(table, pd.DataFrame):
        frame = indexed_by_time(table)
        if frame.columns.has_duplicates:
            repeated = list(frame.columns[frame.columns.duplicated()])
            raise ValueError(f"The columns {repeated} stand twice in {what}. Keep one of each.")
        if counts_rows(frame.index):
            _refuse_stray_time(frame, what)
        values = frame.to_numpy(na_value=np.nan).T
        labels = map(str, frame.columns)
        return {label: Column(label, row, frame.index) for label, row in zip(labels, values, strict=True)}
    if not isinstance(table, Mapping):
        raise ValueError(
            f"{what.capitalize()} must be a DataFrame or a mapping by name, not {type(table).__name__}. "
            "`read(path)` loads a file."
        )
    time = next((label for label in table if split_label(label)[0] == "t"), None)
    index = None if time is None else as_index(table[time]).rename(time)
    return {label: _column(label, value, index, what) for label, value in table.items() if label != time}


def _refuse_stray_time(frame: pd.DataFrame, what: str) -> None:
    """Row numbers must not pass for the time while the real one stands in a column."""
    for label, column in frame.items():
        if resembles_time(str(label), column) and not np.array_equal(column, frame.index):
            raise ValueError(
                f"The rows of {what} are only numbered, and the column {label!r} looks like their time. "
                "Rename it to 't', with the unit of any numbers, as in 't [h]'. If the row numbers are the "
                "time, say so with `rename_axis('t')`."
            )


def _column(label: str, value: Any, index: pd.Index | None, what: str) -> Column:
    if isinstance(value, pd.DataFrame) and value.shape[1] == 1:
        value = value.iloc[:, 0]
    if isinstance(value, pd.Series):
        # The key names the column, but a unit in the Series' own name still holds.
        unit = None if split_label(label)[1] else split_label(value.name)[1]
        return Column(f"{label} [{unit}]" if unit else label, value.to_numpy(na_value=np.nan), value.index)
    if callable(value) or np.ndim(value) == 0:
        return Column(label, value)
    values = value if isinstance(value, jax.Array) else np.asarray(value)
    if index is None:
        raise ValueError(f"{label!r} in {what} has samples but no times. Use a Series, or add the key 't'.")
    if values.shape not in ((len(index),), (len(index), 1)):
        raise ValueError(
            f"{label!r} in {what} has {len(values)} values (shape {values.shape}) for {len(index)} times. "
            "Give one value for each time."
        )
    return Column(label, values.reshape(-1), index)


@functools.lru_cache(maxsize=4096)
def find(names: tuple[str, ...], labels: tuple[str, ...]) -> str | None:
    """The label for the first of `names` that has one."""
    return next(filter(None, (match(name, labels) for name in names)), None)
