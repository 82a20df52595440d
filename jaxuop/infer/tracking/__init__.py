"""Keep a calibrated model in step with its sensors, and forecast from its present state."""

import dataclasses
import datetime
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from ...data.clock import Clock
from ...data.columns import Table
from ...data.signals import Pieces
from ...report.metrics import rmse
from ...solve.choice import stepper_for
from ...solve.setup import Setup, Start
from ...solve.simulate import integrate, require_start
from ..forecast import fitted, prepared
from ..noise import FLOOR, misfit
from ..observations import Observations, gather, measured_columns
from .drift import Drift, first_spreads, likeliest
from .kalman import Belief, Dynamics, Move, Spreads, View, advanced, first_belief, updated

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ..result import Fit

Times = Float[np.ndarray, " times"]

# The filter's matrices are dense.
MOST_STATES = 400
_QUANTILE = 1.959964
# The drift is learned from the last readings of the fit's record: this many, or what fits this many numbers.
_LEARNED_ROWS, _LEARNED_NUMBERS = 1500, 2e7
_WIDENING_FORECASTS, _FEWEST_FORECASTS = 500, 20
# Forecasts that overlap further cost more, and say little more.
_FORECASTS_PER_HORIZON = 12
_HELD_STEPS = 8


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Track:
    """Updated states and forecasts. In both tables, `table[name]` has `estimate`, `low` and `high` (95%).

    Attributes:
        states: At each reading, given it and those before: the sensors, every state, and the parameters.
        forecast: By the time that it is for, from the readings up to one horizon earlier. A sensor's band
            is for its reading, with the noise.
        observed: The readings, in the model's units.
        scores: For each sensor, the forecasts' `rmse`, that of the `last value`, their `ratio`, and the
            share of readings `covered` by the band.
        start: The states after the last reading, as a `start` for `simulate`.
        drift: What the model was taken to leave out. Pass it to the next call, which then need not learn it.
        units: The unit of each name.
    """

    states: pd.DataFrame
    forecast: pd.DataFrame
    observed: pd.DataFrame
    scores: pd.DataFrame
    start: dict[str, float]
    drift: Drift
    units: Mapping[str, str | None]
    clock: Clock

    def plot(self) -> "Figure":
        """The forecasts and their bands against the readings."""
        from ...report.tracking import plot_track

        return plot_track(self)

    def __repr__(self) -> str:
        scores = self.scores.to_string(float_format="{:.3g}".format)
        return f"{len(self.states)} updates and {len(self.forecast)} forecasts\n{scores}"


def track(
    fit: "Fit",
    inputs: Table,
    observed: Table,
    horizon: Any,
    start: Start,
    names: str | Sequence[str],
    hold: bool,
    drift: Drift | None,
) -> Track:
    """See `Fit.track`."""
    if len(fit.model.states) > MOST_STATES:
        raise ValueError(
            f"The model has {len(fit.model.states)} states, past the limit of {MOST_STATES} for tracking. "
            "Use fewer tanks, layers or elements."
        )
    if not fit.converged:
        raise ValueError(f"A fit that failed its checks cannot be tracked. {' '.join(fit.failures)}")
    setup, sensors = prepared(fit, inputs, start, None), fit.problem.observations.names
    readings = gather(fit.model, [measured_columns(fit.model, observed)], [setup.clock], None, None)
    for name in set(readings.names) - set(sensors):
        raise ValueError(
            f"The fit saw no {name!r}, so its noise is unknown. Fit it too, or keep to {', '.join(sensors)}."
        )
    setup.signals.require_within(readings.times, "the observations", setup.clock)
    further = map(fit.states.find, [names] if isinstance(names, str) else names)
    record = _Record(fit, setup, readings, tuple(dict.fromkeys([*sensors, *further])), hold)
    record = dataclasses.replace(record, horizon=_duration(horizon, record))
    return record.track(_learn(record) if drift is None else drift)


def _duration(horizon: Any, record: "_Record") -> float:
    """The horizon in the model's unit. By default it is the usual time between readings."""
    length = record.interval if horizon is None else horizon
    if isinstance(horizon, str | datetime.timedelta):
        # A bare number in a text would be read as nanoseconds.
        spelled = not isinstance(horizon, str) or any(letter.isalpha() for letter in horizon)
        lag = pd.to_timedelta([horizon], errors="coerce")
        length = record.setup.clock.numbers(lag, "`horizon`")[0] if spelled and lag.notna().all() else np.nan
    if not (np.ndim(length) == 0 and 0 < length < np.inf):
        raise ValueError(
            f"The horizon is {horizon!r}, but must be a positive time: a number in "
            f"{record.setup.clock.unit}, or a text such as '2h'."
        )
    return float(length)


def _learn(asked: "_Record") -> Drift:
    """The drift, from the end of the fit's own record. What is being tracked has no part in it."""
    fit, observations = asked.fit, asked.fit.problem.observations
    setup = fitted(fit)
    rows = min(_LEARNED_ROWS, int(_LEARNED_NUMBERS / len(fit.model.states) ** 2))
    since = np.unique(observations.times[observations.experiment == 0])[-rows:][0]
    start = integrate(setup, stepper_for(fit.model), np.array([since]))[0][0]
    record = dataclasses.replace(
        asked, setup=setup, readings=observations, names=observations.names, beginning=(since, start)
    )
    errors = misfit(observations, fit.predicted)
    misfits = [
        max(np.quantile(abs(errors[s.part]), 0.68), 100 * FLOOR * s.size) for s in observations.sensors
    ]
    first = first_spreads(record.sizes, len(record.parameters), np.array(misfits), record.interval)
    linearised = jax.tree.map(lambda *rows: np.stack(rows), *(stop[1:] for stop in record.filter(first)))
    drift = Drift.of(likeliest(first, start, record.sizes, linearised), *record.labels)
    trial = record.track(drift, _WIDENING_FORECASTS)
    widening = {}
    for name in observations.names:
        band = trial.forecast[name]
        reach = np.maximum(band["high"] - band["estimate"], band["estimate"] - band["low"])
        excess = (abs(trial.observed[name] - band["estimate"]) / reach).dropna()
        if len(excess) >= _FEWEST_FORECASTS:
            widening[name] = float(np.quantile(excess, min(0.95 * (1 + 1 / len(excess)), 1)))
    return dataclasses.replace(drift, widening=widening)


@dataclasses.dataclass(frozen=True)
class _Record:
    """A fit's model under some inputs, with readings. The filter stops at each, and at each forecast."""

    fit: "Fit"
    setup: Setup
    readings: Observations
    names: tuple[str, ...]
    hold: bool
    horizon: float = 0.0
    beginning: tuple[float, Any] | None = None
    """A time and the state at it, in place of the setup's."""

    @functools.cached_property
    def dynamics(self) -> Dynamics:
        problem, posterior = self.fit.problem, self.fit.posterior
        own = problem.experiments[0].members
        unknowns = dataclasses.replace(
            problem.unknowns, members=tuple(problem.unknowns.members[i] for i in own)
        )
        free = [member.is_reported and not member.states for member in unknowns.members]
        return Dynamics(
            self.setup.with_model(self.fit.model),
            problem.experiments[0].opening,
            unknowns,
            posterior.point[own],
            np.flatnonzero(free & posterior.effective[own]),
            self.names,
            len(problem.observations.sensors),
        )

    @functools.cached_property
    def parameters(self) -> list[str]:
        return [self.dynamics.unknowns.members[place].name for place in self.dynamics.wandering]

    @property
    def labels(self) -> tuple[list[str], list[str], list[str]]:
        return list(self.fit.model.states), self.parameters, list(self.fit.problem.observations.names)

    @functools.cached_property
    def sizes(self) -> Any:
        """Each state's typical size in the fit's record."""
        places = [self.fit.states.names.index(name) for name in self.fit.model.states]
        sizes = np.sqrt(np.mean(np.asarray(self.fit.states.values)[:, places] ** 2, axis=0))
        return np.maximum(sizes, 1e-3 * np.asarray(self.dynamics.setup.beginning[1]))

    @functools.cached_property
    def limits(self) -> Float[np.ndarray, "2 names"]:
        limits = [sensor.limits for sensor in self.fit.problem.observations.sensors]
        return np.array(limits + [(-np.inf, np.inf)] * (len(self.names) - len(limits))).T

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """The readings by time, with a column for each of the fit's sensors."""
        readings, sensors = self.readings, self.labels[2]
        since = -np.inf if self.beginning is None else self.beginning[0]
        kept = (readings.experiment == 0) & (readings.times >= since)
        keys = [readings.times[kept], readings.per_sample(readings.names)[kept]]
        table = pd.Series(readings.values[kept]).groupby(keys).mean().unstack().reindex(columns=sensors)
        return table.clip(*self.limits[:, : len(sensors)], axis=1)

    @functools.cached_property
    def interval(self) -> float:
        times = self.table.index.to_numpy() if len(self.table) > 1 else self.setup.signals.edges
        return float(np.median(np.diff(times)))

    @functools.cached_property
    def schedule(self) -> tuple[Pieces, Times, Any, Any, Any]:
        """The pieces, the time at which each ends, and those of the start, the readings and the forecasts."""
        times, edges = self.table.index.to_numpy(), self.setup.signals.edges
        targets = (times + self.horizon)[(times + self.horizon <= edges[-1] + 1e-6 * self.horizon)]
        targets = self._snapped(targets[: 0 if self.hold else None])
        since = edges[0] if self.beginning is None else self.beginning[0]
        pieces, ends, rows = self.setup.signals.pieces(
            np.concatenate([[since], times, targets]).clip(*edges[[0, -1]])
        )
        return pieces, ends, rows[0], rows[1 : len(times) + 1], rows[len(times) + 1 :]

    def _snapped(self, times: Times) -> Times:
        """With those that only rounding keeps from a reading's time moved onto it."""
        nearest = self.table.index.to_numpy()[self.table.index.get_indexer(pd.Index(times), "nearest")]
        return np.where(abs(nearest - times) < 1e-4 * min(self.interval, self.horizon), nearest, times)

    def _legs(self, after: int, stops: Sequence[int]) -> Iterator[tuple[Pieces, float, Any]]:
        """For each stop, the pieces that lead to it, its time and its inputs."""
        pieces, ends = self.schedule[:2]
        for stop in stops:
            part = slice(after + 1, stop + 1)
            yield jax.tree.map(lambda rows, part=part: rows[part], pieces), ends[stop], pieces.final[stop]
            after = stop

    def filter(self, spreads: Spreads) -> Iterator[tuple[Belief, Move, View, Any]]:
        """At each reading: the updated belief, and the move, the view and the readings that led to it."""
        dynamics, (pieces, _, first, rows, _) = self.dynamics, self.schedule
        if self.beginning is None:
            start = dynamics.setup.system.dose(require_start(dynamics.setup.beginning[0]), pieces.dose[0])
        else:
            start = self.beginning[1]
        belief, (low, high) = first_belief(start, self.sizes, spreads), self.limits[:, : dynamics.sensors]
        for (leg, time, inputs), seen in zip(self._legs(first, rows), self.table.to_numpy(), strict=True):
            move = dynamics.move(belief.mean, leg, time)
            before = advanced(belief, move, spreads)
            about, readings, slopes = dynamics.view(before.mean, inputs)
            view = View(about, readings[: dynamics.sensors], slopes[: dynamics.sensors])
            agrees = (np.maximum(seen, view.readings) <= low) | (np.minimum(seen, view.readings) >= high)
            seen = np.where(agrees, np.nan, seen)
            belief = dynamics.possible(updated(before, view, seen, spreads)[0], before)
            yield belief, move, view, seen

    def _ahead(self, belief: Belief, reading: int, spreads: Spreads) -> tuple[Any, Any]:
        """The forecast from one reading, and its variance."""
        pieces, ends, _, rows, targets = self.schedule
        row = rows[reading]
        if self.hold:
            inputs, level = pieces.final[row], 0 * pieces.coefficients[:1]
            level[0, 0], length = inputs, np.array([self.horizon / _HELD_STEPS])
            held = Pieces(length, 0 * length, 0 * length, level, 0 * pieces.dose[:1], inputs[None])
            legs = [(held, ends[row] + self.horizon, inputs)] * _HELD_STEPS
        else:
            between = rows[reading + 1 : np.searchsorted(rows, targets[reading])]
            legs = list(self._legs(row, [*between, targets[reading]]))
        for leg, time, _ in legs:
            belief = advanced(belief, self.dynamics.move(belief.mean, leg, time), spreads)
        return self._read(belief, legs[-1][2])

    def _read(self, belief: Belief, inputs: Any) -> tuple[Any, Any]:
        _, readings, slopes = self.dynamics.view(belief.mean, inputs)
        return readings, ((slopes @ belief.covariance) * slopes).sum(axis=1)

    def track(self, drift: Drift, most_forecasts: float = np.inf) -> Track:
        """Filter the whole record, and forecast from its readings."""
        (pieces, _, _, rows, targets), times = self.schedule, self.table.index.to_numpy()
        spreads, count = drift.spreads(*self.labels), len(times) if self.hold else len(targets)
        stride = int(max(1, self.horizon / self.interval / _FORECASTS_PER_HORIZON, count / most_forecasts))
        issued = np.arange(count)[::-stride][::-1]
        present, ahead, wanted = [], [], set(issued.tolist())
        for reading, (belief, *_) in enumerate(self.filter(spreads)):
            own = belief.mean, belief.covariance.diagonal()
            present.append(np.hstack([self._read(belief, pieces.final[rows[reading]]), own]))
            if reading in wanted:
                ahead.append(self._ahead(belief, reading, spreads))
        states = self._states(*np.stack(present, axis=1))
        estimate, variance = np.reshape(ahead, (-1, 2, len(self.names))).transpose(1, 0, 2)
        variance[:, : len(spreads.noise)] += spreads.noise**2
        reach = _QUANTILE * np.sqrt(variance) * [drift.widening.get(name, 1.0) for name in self.names]
        bands = np.clip([estimate.clip(*self.limits) + side * reach for side in (0, -1, 1)], *self.limits)
        forecast = _banded(bands, self._snapped(times[issued] + self.horizon), self.names)
        scores = _scores(forecast, self.table, self.table.ffill().iloc[issued])
        dated = (
            table.set_axis(self.setup.clock.index(table.index.to_numpy()))
            for table in (states, forecast, self.table)
        )
        start = {name: float(states[name, "estimate"].iloc[-1]) for name in self.labels[0]}
        return Track(*dated, scores, start, drift, self.fit.model.measurables, self.setup.clock)  # pyright: ignore

    def _states(self, means: Any, variances: Any) -> pd.DataFrame:
        """The table of readings, states and parameters, from rows of the readings and the filter's vector."""
        dynamics, names = self.dynamics, [*self.names, *self.labels[0], *self.parameters]
        reach = _QUANTILE * np.sqrt(variances.clip(0))
        bands = np.stack([means, means - reach, means + reach])[..., : len(names)]
        first = len(self.names) + dynamics.count
        bands[..., first:] = dynamics.parameters(bands[..., first:])
        bands[1] = np.where((bands[0] >= 0).all(axis=0), bands[1].clip(0), bands[1])
        table = _banded(bands, self.table.index, names)
        # A sensor may bear a state's name. The state is kept, since it has no bias.
        return table.loc[:, ~table.columns.duplicated("last")]


def _banded(bands: Float[np.ndarray, "3 times names"], times: Any, names: Sequence[str]) -> pd.DataFrame:
    columns = pd.MultiIndex.from_product([names, ["estimate", "low", "high"]])
    return pd.DataFrame(bands.transpose(1, 2, 0).reshape(len(times), len(columns)), times, columns)


def _scores(forecast: pd.DataFrame, observed: pd.DataFrame, last: pd.DataFrame) -> pd.DataFrame:
    scores = {}
    for name in observed:
        band = forecast[name].assign(seen=observed[name], last=last[name].to_numpy())
        band = band.dropna()
        if len(band):
            errors = [rmse(band["seen"], band[column]) for column in ("estimate", "last")]
            covered = band["seen"].between(band["low"], band["high"]).mean()
            scores[name] = [*errors, errors[0] / errors[1] if errors[1] else np.nan, covered]
    return pd.DataFrame.from_dict(scores, "index", columns=["rmse", "last value", "ratio", "covered"])
