"""From a user's table to a learner's inputs. A row's features never draw on a later row."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..data.names import match, suggest

Matrix = Float[np.ndarray, "rows columns"]

_REACH = 4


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


def lags(frame: pd.DataFrame, steps: Iterable[int] = (1,)) -> pd.DataFrame:
    """Each column as last measured at least `step` rows earlier, labelled `name (t-step)`."""
    known = frame.ffill()
    return pd.concat([known.shift(step).add_suffix(f" (t-{step})") for step in steps], axis=1)


def changes(frame: pd.DataFrame, step: int = 1) -> pd.DataFrame:
    """Each column's latest value less the one `step` rows earlier, labelled `name (change)`.

    For a target, whose present value is unknown, pass its `lags`.
    """
    return frame.ffill().diff(step).add_suffix(" (change)" if step == 1 else f" (change over {step})")


def varying(frame: pd.DataFrame) -> list[str]:
    """The columns that are neither empty nor constant, to within rounding."""
    high, low = frame.max(), frame.min()
    return list(frame.columns[high - low > 1e-12 * np.maximum(abs(high), abs(low))])


@dataclass
class Preparation:
    """Standardises columns, then fills their gaps by linear regression on the others.

    Fit it on training rows only. It transforms each row on its own, and keeps every column. A filled value
    stays within four standard deviations of its column's mean. scikit-learn fits it, and only the numbers are
    kept, so that it is quick to apply and safe to store.

    Attributes:
        regressions: In the order of filling, each column's intercept and then its slope on every column.
    """

    mean: np.ndarray = field(init=False)
    scale: np.ndarray = field(init=False)
    regressions: dict[int, np.ndarray] = field(init=False)

    def fit(self, table: ArrayLike) -> Self:
        """Learn the scales and the regressions."""
        # scikit-learn needs this switch before 1.10, and warns of it from then on.
        with warnings.catch_warnings(action="ignore"):
            from sklearn.experimental import enable_iterative_imputer  # noqa: F401
        from sklearn import config_context
        from sklearn.impute import IterativeImputer  # pyright: ignore[reportAttributeAccessIssue]
        from sklearn.linear_model import Ridge
        from sklearn.preprocessing import StandardScaler

        scaler: Any = StandardScaler()
        standard = scaler.fit_transform(np.asarray(table, float))
        self.mean, self.scale, self.regressions = scaler.mean_, scaler.scale_, {}
        # One round of regressions, which no tolerance is needed to end.
        imputer = IterativeImputer(
            Ridge(alpha=5.0),
            max_iter=1,
            tol=1e9,
            min_value=-_REACH,
            max_value=_REACH,
            keep_empty_features=True,
        )
        with config_context(skip_parameter_validation=True):
            imputer.fit(standard)
        for column, others, ridge in imputer.imputation_sequence_:
            line = self.regressions[int(column)] = np.zeros(1 + len(self.mean))
            line[0], line[1 + others] = ridge.intercept_, ridge.coef_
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


def preparation() -> Preparation:
    """A `Preparation` that is yet to be fitted."""
    return Preparation()
