"""From a user's table to a learner's inputs. A row's features never draw on a later row."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..data.names import match, suggest

Matrix = Float[np.ndarray, "rows columns"]

_REACH = 4
_RIDGE = 5.0


def columns(frame: pd.DataFrame, names: Iterable[str], *, optional: bool = False) -> pd.DataFrame:
    """The named columns as floats, under the names asked for.

    Args:
        frame: The user's table. Its labels may differ in case, spaces and underscores, and carry units.
        names: The columns wanted.
        optional: Whether an absent column is all NaN, instead of an error.
    """
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"The records must be a pandas DataFrame, not a {type(frame).__name__}.")
    labels = [str(label) for label in frame.columns]
    found = {}
    for name in names:
        label = match(name, labels)
        if label is None and not optional:
            raise ValueError(f"The table has no column {name!r}. {suggest(name, labels)}")
        found[name] = np.nan if label is None else _numbers(frame.iloc[:, labels.index(label)])
    return pd.DataFrame(found, index=frame.index, dtype=float)


def _numbers(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "mM":
        raise ValueError(f"Column {column.name!r} holds times. Make it the index, or leave it out.")
    if column.dtype == float and not np.isinf(values := column.to_numpy()).any():
        return values
    values = pd.Series(pd.to_numeric(column, errors="coerce")).to_numpy(float, na_value=np.nan)
    bad = np.flatnonzero(~np.isfinite(values) & column.notna().to_numpy())
    if len(bad):
        raise ValueError(
            f"Column {column.name!r} holds '{column.iloc[bad[0]]}' at {column.index[bad[0]]}, which is not a "
            "finite number. Correct it, or leave the cell empty."
        )
    return values


def require_time_order(frame: pd.DataFrame) -> None:
    """Refuse a table whose rows are not oldest first, since its lags would hold the future."""
    index = frame.index
    if index.inferred_type == "string":
        raise ValueError(
            f"The table's index is text, such as {index[0]!r}, so its order in time is unknown. "
            "Convert it with pandas.to_datetime."
        )
    if not index.is_monotonic_increasing:
        row = 1 + int(np.argmin(index[1:] >= index[:-1])) if len(index) > 1 else 0
        raise ValueError(
            f"The rows must run forward in time, but {index[row]} follows {index[row - 1]}. "
            "Sort them with frame.sort_index(), and drop any without a time."
        )


def require_count(name: str, value: Any, low: int, high: float = np.inf) -> None:
    """Refuse a setting that is not a whole number in its range."""
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        allowed = f"from {low} to {high}" if high < np.inf else f"of at least {low}"
        raise ValueError(f"{name} is {value!r}. Give a whole number {allowed}.")


def usual_step(times: pd.Index | np.ndarray) -> Any:
    """The median time between rows that are in order, as a Timedelta or a number like their times."""
    step = pd.Index(times).unique().to_series().diff().median()
    if times.dtype.kind in "mM":
        return pd.Timedelta(days=1) if pd.isna(step) else pd.Timedelta(step)
    return 1.0 if pd.isna(step) else float(step)


def lags(frame: pd.DataFrame, step: int = 1) -> pd.DataFrame:
    """Each column as last measured at least `step` rows earlier, labelled `name (t-step)`."""
    return frame.ffill().shift(step).add_suffix(f" (t-{step})")


def varying(frame: pd.DataFrame) -> list[str]:
    """The columns that are neither empty nor constant, to within rounding."""
    high, low = frame.max(), frame.min()
    return list(frame.columns[high - low > 1e-12 * np.maximum(abs(high), abs(low))])


@dataclass
class Preparation:
    """Standardises columns, then fills their gaps by linear regression on the others.

    Fit it on training rows only. It transforms each row on its own, and keeps every column. A filled value
    stays within four standard deviations of its column's mean. This is one round of scikit-learn's
    `IterativeImputer` with ridge regressions, which all draw on one table of products here.

    Attributes:
        regressions: In the order of filling, each column's intercept and then its slope on every column.
    """

    mean: np.ndarray = field(init=False)
    scale: np.ndarray = field(init=False)
    regressions: dict[int, np.ndarray] = field(init=False)

    def fit(self, table: ArrayLike) -> Self:
        """Learn the scales and the regressions."""
        table = np.asarray(table, float)
        self.mean, deviation = np.nanmean(table, axis=0), np.nanstd(table, axis=0)
        self.scale, self.regressions = np.where(deviation > 1e-12 * abs(self.mean), deviation, 1.0), {}
        # The first column is for the intercept, which alone has no penalty.
        rows = np.c_[np.ones(len(table)), (table - self.mean) / self.scale]
        gaps, penalty = np.isnan(rows), np.diag(np.r_[0, np.full(table.shape[1], _RIDGE)])
        rows[gaps] = 0
        products = rows.T @ rows
        for place in 1 + np.argsort(gaps[:, 1:].sum(axis=0), kind="stable"):
            lacking, others = rows[gaps[:, place]], np.arange(len(products)) != place
            known = products - lacking.T @ lacking + penalty
            line = self.regressions[int(place) - 1] = np.zeros(len(products))
            line[others] = np.linalg.solve(known[np.ix_(others, others)], known[others, place])
            rows[gaps[:, place], place] = np.clip(lacking @ line, -_REACH, _REACH)
            products[place] = products[:, place] = rows[:, place] @ rows
        return self

    def transform(self, table: ArrayLike) -> Matrix:
        """The standardised rows, with no gaps."""
        standard = (np.asarray(table, float) - self.mean) / self.scale
        gaps = np.isnan(standard)
        standard[gaps] = 0
        for column, line in self.regressions.items():
            if (rows := gaps[:, column]).any():
                standard[rows, column] = np.clip(line[0] + standard[rows] @ line[1:], -_REACH, _REACH)
        return standard
