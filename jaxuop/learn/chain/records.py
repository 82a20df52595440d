"""A chain's view of a table: its rows in order of time, and what is known of each before its outputs are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import boxcox, inv_boxcox

from .. import features

Values = Float[np.ndarray, " rows"]

MEMORY = (3, 10)
"""The numbers of rows over which the past is averaged."""

_SINCE_LAST, _ABOVE_MEAN = " (change)", " (above recent mean)"


@dataclass(frozen=True)
class Ratio:
    """A computed quantity, such as F/M: a product of columns over another product of columns.

    Args:
        numerator: A column, or several to multiply.
        denominator: The same.
        factor: A constant multiplier, as for a change of unit.
    """

    numerator: str | Sequence[str]
    denominator: str | Sequence[str] = ()
    factor: float = 1.0

    @property
    def terms(self) -> list[str]:
        """The columns that it rests on."""
        return [*listed(self.numerator), *listed(self.denominator)]

    def of(self, table: pd.DataFrame) -> Values:
        """Its value in each row, which is NaN where a term is missing or the denominator is zero."""
        top, bottom = (
            table[listed(side)].to_numpy().prod(axis=1) for side in (self.numerator, self.denominator)
        )
        return self.factor * top / np.where(bottom == 0, np.nan, bottom)


@dataclass(frozen=True)
class Scale:
    """The scale on which an output is learned: its own, its square root or its logarithm.

    Concentrations tend to move in proportion to their size, and on their own scale the peaks would drown
    what the rest of the record has to teach. The shift keeps zero finite. An output that was ever negative
    has none, and keeps its own scale.
    """

    power: float = 1.0
    shift: float = 0.0

    @classmethod
    def fit(cls, values: Values) -> Self:
        """The scale on which the changes between measurements are most likely, as Box and Cox reckon it."""
        values = values[~np.isnan(values)]
        if values.min() < 0:
            return cls()
        shift = 0.05 * float(values.mean())
        relative = (values + shift) / np.exp(np.log(values + shift).mean())
        return cls(min((1.0, 0.5, 0.0), key=lambda power: np.std(np.diff(boxcox(relative, power)))), shift)

    def warp(self, values: Any) -> Any:
        """From the output's unit to this scale."""
        return boxcox(np.maximum(values, 0) + self.shift, self.power) if self.shift else values

    def unwarp(self, values: Any) -> Any:
        """Back to the output's unit, and not below zero if it never was."""
        if not self.shift:
            return values
        # The upper limit keeps a wild candidate's exponential finite.
        values = np.clip(values, self.warp(0), self.warp(1e9 * self.shift))
        return np.maximum(inv_boxcox(values, self.power) - self.shift, 0)


def listed(names: str | Sequence[str]) -> list[str]:
    """The names as a list, whether one was given or several."""
    return [names] if isinstance(names, str) else list(names)


def clock(index: pd.Index) -> tuple[str, Values]:
    """The kind of an index, and its times as numbers. Rows that have no times are counted."""
    index = index.to_timestamp() if isinstance(index, pd.PeriodIndex) else index
    if isinstance(index, pd.DatetimeIndex):
        return "dates", np.asarray((index - pd.Timestamp(0, tz=index.tz)) / pd.Timedelta(days=1))
    if isinstance(index, pd.TimedeltaIndex):
        return "durations", np.asarray(index / pd.Timedelta(days=1))
    if index.dtype.kind in "iuf":
        return "numbers", index.to_numpy(float)
    return "rows", np.arange(len(index), dtype=float)


class Known(NamedTuple):
    """What is known of each row when one of its outputs is to be predicted."""

    candidates: pd.DataFrame
    """Every feature that a learner may draw on."""
    inputs: list[str]
    """The features that are plain inputs."""
    levels: list[str]
    """The features that are present values: inputs, earlier stages and ratios."""
    moves: list[str]
    """The features that are changes, and so do not drift with the seasons."""
    scale: Scale
    last: Values
    age: Values
    """The steps of time since `last` was measured."""

    def resting_on(self, level: str) -> list[str]:
        """The features that are made from one present value."""
        return [name for name in (level, level + _SINCE_LAST, level + _ABOVE_MEAN) if name in self.candidates]

    def take(self, rows: np.ndarray) -> "Known":
        return self._replace(candidates=self.candidates.iloc[rows], last=self.last[rows], age=self.age[rows])


def known_before(
    output: str,
    scale: Scale,
    present: pd.DataFrame,
    measured: pd.DataFrame,
    steps: Values,
    inputs: list[str],
    history: bool,
) -> Known:
    """The features of one output. This is the only place where measured outputs reach a prediction.

    Args:
        output: The column to predict.
        scale: The scale on which it is learned.
        present: The inputs, the earlier stages' predictions, and ratios of these.
        measured: The inputs, the measured outputs, and ratios of these.
        steps: Each row's time, in usual steps between rows.
        inputs: The names of the inputs.
        history: Whether to offer the output's past, and how far the others have moved since its last value.
    """
    sampled = measured[output].notna().to_numpy()
    latest = np.maximum.accumulate(np.where(sampled, np.arange(len(sampled)), -1))
    previous = np.r_[-1, latest[:-1]]
    age = np.where(previous < 0, np.nan, steps - steps[previous])
    past = features.lags(measured.loc[:, [output]])
    known = Known(present, inputs, list(present), [], scale, past.to_numpy()[:, 0], age)
    if not history:
        return known

    earlier, now = measured.loc[:, list(present)].ffill().to_numpy(), present.to_numpy()
    then = np.where(previous[:, None] < 0, np.nan, earlier[previous])
    lately = np.vstack([np.full(now.shape[1], np.nan), _running_mean(earlier, max(MEMORY))[:-1]])
    last, label = scale.warp(known.last), past.columns[0]
    moves = {
        label + _SINCE_LAST: np.diff(last, prepend=np.nan),
        **{f"{output} (mean of {count} less last)": _running_mean(last, count) - last for count in MEMORY},
        f"{output} (age)": age,
        **dict(zip([name + _SINCE_LAST for name in present], (now - then).T, strict=True)),
        **dict(zip([name + _ABOVE_MEAN for name in present], (now - lately).T, strict=True)),
    }
    candidates = pd.DataFrame(
        np.column_stack([now, last, *moves.values()]), present.index, [*present, label, *moves]
    )
    return known._replace(candidates=candidates, moves=list(moves))


def _running_mean(values: np.ndarray, count: int) -> np.ndarray:
    return np.asarray(pd.DataFrame(values).rolling(count, 1).mean()).reshape(values.shape)
