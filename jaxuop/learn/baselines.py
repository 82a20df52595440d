"""The three common networks that predict a unit's outputs from its inputs, with no physics.

They follow Li, Spelman and Sansalone (2024), doi:10.1061/JOEEDU.EEENG-7467.
"""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from os import PathLike
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from ..data.clock import Clock, indexed_by_time
from .features import columns, require_count, require_time_order, usual_step, varying
from .networks import Architecture
from .training import Examples, Scale, Schedule, Trained, train
from .validation import holdout

FEWEST_OBSERVATIONS = 10
_MOST_TRIAL_ROWS = 2000
Rows = Float[np.ndarray, "rows columns"]
Times = Float[np.ndarray, " times"]


@dataclass(frozen=True)
class Fitted:
    """What a baseline keeps from its training."""

    inputs: pd.DataFrame
    outputs: list[str]
    spacing: float
    input_scale: Scale
    output_scale: Scale
    network: Trained


@dataclass
class Baseline:
    """A network from windows of inputs to the observed columns.

    Attributes:
        lags: How many earlier readings of each input the network sees, beside the present one.
        width: Units in a hidden layer.
        depth: Hidden layers.
        spacing: The time between those readings, in days if times are dates or carry a unit. By default
            it is the inputs' usual step, doubled until the lags cover the unit's memory.
        validation: Which fifth of the observations decides when to stop: a random one, so that the
            network learns from the whole span, or the last.
        schedule: The steps, batch size, learning rate and patience.
        seed: Fixes the first weights, the split and the batches.
    """

    _kind: ClassVar[str]
    lags: int = 8
    _: KW_ONLY
    width: int = 32
    depth: int = 2
    spacing: float | None = None
    validation: Literal["random", "last"] = "random"
    schedule: Schedule = field(default_factory=Schedule)
    seed: int = 0
    fitted: Fitted | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name, least in {"lags": 0, "width": 1, "depth": 1}.items():
            require_count(name, getattr(self, name), least)
        if self.spacing is not None and not self.spacing > 0:
            raise ValueError(f"spacing is {self.spacing!r}. Give a positive time.")
        if self.validation not in ("random", "last"):
            raise ValueError(f"validation is {self.validation!r}. Give 'random' or 'last'.")

    def fit(self, inputs: pd.DataFrame, observed: pd.DataFrame) -> Self:
        """Train on four fifths of the observations, until the other fifth stops improving.

        Args:
            inputs: The unit's inputs by time. Rows are joined by straight lines, across gaps too.
            observed: The outputs to learn, at any times within the inputs' span. NaN is left out.
        """
        inputs, observed = _table(inputs, "inputs"), _table(observed, "observations").dropna(how="all")
        self._require_enough(observed)
        clock = Clock.for_times("d", [inputs.index])
        known, times = (
            clock.numbers(inputs.index, "the inputs"),
            clock.numbers(observed.index, "the observations"),
        )
        if not varying(inputs):
            raise ValueError(
                f"No input varies, so {type(self).__name__} could only learn a constant. "
                "Add one that does, such as the time itself."
            )
        step = usual_step(known)
        if times[0] < known[0] - step or times[-1] > known[-1] + step:
            raise ValueError(
                f"The observations run from {observed.index[0]} to {observed.index[-1]}, but the inputs only "
                f"from {inputs.index[0]} to {inputs.index[-1]}. Cut the observations to the inputs' span."
            )
        input_scale, output_scale = Scale.of(inputs[known <= times[-1] + step]), Scale.of(observed)
        rows, targets = input_scale.standardise(inputs), output_scale.standardise(observed)
        spacing = self.spacing or _best_spacing(known, rows, times, targets, step, self.lags)
        windows = _windows(known, rows, times, spacing, self.lags)
        examples = Examples(windows, np.nan_to_num(targets), ~np.isnan(targets))
        size = Architecture(
            self._kind, self.lags + 1, inputs.shape[1], targets.shape[1], self.width, self.depth
        )
        split = holdout(len(times), shuffle=self.validation == "random", seed=self.seed)
        network = train(size, examples.take(split[0]), examples.take(split[1]), self.schedule, self.seed)
        self.fitted = Fitted(inputs, list(observed.columns), spacing, input_scale, output_scale, network)
        return self

    def predict(self, inputs: pd.DataFrame) -> pd.DataFrame:
        """The observed columns at the inputs' times.

        Inputs that begin inside the training span, or one row past it, take their first lags from the
        training inputs. Others are taken to have held their first values before they begin.
        """
        fitted = self._require_fit()
        past = fitted.inputs
        inputs = _table(inputs, "inputs", past.columns)
        clock = Clock.for_times("d", [past.index])
        earlier, times = (clock.numbers(each.index, "the inputs") for each in (past, inputs))
        continues = times[0] <= earlier[-1] + 1.5 * (earlier[-1] - earlier[-2])
        before = (earlier < times[0]) & continues
        known, rows = np.concatenate([earlier[before], times]), np.concatenate([past[before], inputs])
        windows = _windows(known, rows, times, fitted.spacing, fitted.network.architecture.length - 1)
        outputs = fitted.output_scale.restore(fitted.network(fitted.input_scale.standardise(windows)))
        return pd.DataFrame(outputs, index=inputs.index, columns=fitted.outputs)

    @property
    def history(self) -> pd.DataFrame:
        """The mean squared error of the standardised outputs on both sides of the split, by step."""
        return self._require_fit().network.history

    @property
    def weight_count(self) -> int:
        """The number of trained weights."""
        return len(self._require_fit().network.weights)

    def save(self, path: str | PathLike) -> None:
        """Store the model, for `jaxuop.load`."""
        from ..report.storage import save

        save(self, path)

    def _require_fit(self) -> Fitted:
        if self.fitted is None:
            raise ValueError(f"This {type(self).__name__} is not trained. Call fit(inputs, observed) first.")
        return self.fitted

    def _require_enough(self, observed: pd.DataFrame) -> None:
        needed = FEWEST_OBSERVATIONS + self.lags
        for name, count in observed.count().items():
            if count < needed:
                raise ValueError(
                    f"{type(self).__name__} needs at least {needed} observations of {name!r} to train and "
                    f"validate, and has {count}. Give more, or fit a physical model, which needs fewer."
                )


@dataclass
class MLP(Baseline):
    """A multilayer perceptron from the present inputs to the present outputs. See `Baseline`."""

    _kind = "dense"
    lags: int = 0


@dataclass
class LaggedMLP(Baseline):
    """A multilayer perceptron that also sees `lags` earlier readings of each input. See `Baseline`."""

    _kind = "dense"


@dataclass
class LSTM(Baseline):
    """A stacked, many-to-one LSTM over the present and `lags` earlier readings. See `Baseline`."""

    _kind = "lstm"


def _table(frame: pd.DataFrame, role: str, names: Iterable[str] | None = None) -> pd.DataFrame:
    frame = frame.to_frame() if isinstance(frame, pd.Series) else frame
    if not isinstance(frame, pd.DataFrame):
        raise ValueError(f"The {role} must be a DataFrame indexed by time, not a {type(frame).__name__}.")
    frame = indexed_by_time(frame)
    table = columns(frame, map(str, frame.columns) if names is None else names)
    require_time_order(table)
    empty = list(table.columns[table.count() == 0])
    if table.empty or empty:
        raise ValueError(f"The {role} have no values{f' of {empty}' * bool(empty)}. Give some, or drop them.")
    return table


def _windows(
    known: Times, rows: Rows, times: Times, spacing: float, lags: int
) -> Float[np.ndarray, "times length inputs"]:
    """Each input at each lag before each time, on straight lines between its readings."""
    wanted = times[:, None] - spacing * np.arange(lags, -1, -1)
    read = [np.interp(wanted, known[~np.isnan(values)], values[~np.isnan(values)]) for values in rows.T]
    return np.stack(read, axis=-1)


def _best_spacing(known: Times, rows: Rows, times: Times, targets: Rows, step: float, lags: int) -> float:
    """The doubling of `step` at which ridge regression has the least leave-one-out error."""
    stride = math.ceil(len(times) / _MOST_TRIAL_ROWS)
    times, targets = times[::stride], np.nan_to_num(targets[::stride])

    def error(spacing: float) -> float:
        windows = _windows(known, rows, times, spacing, lags).reshape(len(times), -1)
        basis, sizes, _ = np.linalg.svd(np.column_stack([windows, np.ones(len(times))]), full_matrices=False)
        shrunk = basis * (sizes**2 / (sizes**2 + 1e-3 * len(times)))
        leverage = (shrunk * basis).sum(axis=1, keepdims=True)
        return float(np.mean(((targets - shrunk @ (basis.T @ targets)) / (1 - leverage)) ** 2))

    spacings = [step]
    while 0 < 2 * spacings[-1] * lags <= (times[-1] - times[0]) / 4:
        spacings.append(2 * spacings[-1])
    return min(spacings, key=error)
