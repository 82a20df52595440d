"""The filter's pass over a record, and the forecasts from its stops."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from ...data.signals import Pieces
from ...physics.bed import Bed
from ...solve.choice import stepper_for
from ...solve.integrate import integrate, require_start
from ...solve.setup import Setup
from ..forecast import banded, fitted
from ..observations import Observations
from .drift import Drift, adapted
from .kalman import Belief, Dynamics, Move, Spreads, View, advanced, first_belief, updated
from .result import Track, scored

if TYPE_CHECKING:
    from ..result import Fit

Times = Float[np.ndarray, " times"]

_QUANTILE = 1.959964
# Forecasts that overlap further cost more, and say little more.
_FORECASTS_PER_HORIZON = 12
_HELD_STEPS = 8


@dataclasses.dataclass(frozen=True)
class Record:
    """A fit's model under some inputs, with readings. The filter stops at each, and at each forecast."""

    fit: "Fit"
    setup: Setup
    readings: Observations
    names: tuple[str, ...]
    hold: bool
    horizon: float = 0.0
    beginning: tuple[float, Any] | None = None
    """A time and the state at it, in place of the setup's."""
    belief: Belief | None = None
    """What an earlier pass knew at that time, after its reading."""

    @functools.cached_property
    def dynamics(self) -> Dynamics:
        problem, posterior = self.fit.problem, self.fit.posterior
        own = problem.experiments[0].members
        unknowns = dataclasses.replace(
            problem.unknowns, members=tuple(problem.unknowns.members[i] for i in own)
        )
        free = [member.is_reported and not member.states for member in unknowns.members]
        return Dynamics(
            # A bed's new run may lie on another mesh than the fit's.
            self.setup.with_model(self.fit.model) if isinstance(self.fit.model.core, Bed) else self.setup,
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
        setup = fitted(self.fit)
        sizes = np.sqrt(np.mean(integrate(setup, stepper_for(setup.model), setup.times)[0] ** 2, axis=0))
        return np.maximum(sizes, 1e-3 * np.asarray(self.dynamics.setup.beginning[1]))

    @functools.cached_property
    def limits(self) -> Float[np.ndarray, "2 names"]:
        limits = [sensor.limits for sensor in self.fit.problem.observations.sensors]
        return np.array(limits + [(-np.inf, np.inf)] * (len(self.names) - len(limits))).T

    @functools.cached_property
    def positive(self) -> Bool[np.ndarray, " names"]:
        """Which names were never below zero in the fit's record."""
        seen, sensors = self.fit.problem.observations.values, self.fit.problem.observations.sensors
        further = [np.asarray(self.fit.states[name]) for name in self.names[len(sensors) :]]
        return np.array([values.min() >= 0 for values in [*(seen[s.part] for s in sensors), *further]])

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """The readings by time, with a column for each of the fit's sensors."""
        readings, sensors = self.readings, self.labels[2]
        since = -np.inf if self.beginning is None else self.beginning[0]
        since = since if self.belief is None else np.nextafter(since, np.inf)
        table = readings.table((readings.experiment == 0) & (readings.times >= since)).reindex(
            columns=sensors
        )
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

    @property
    def start(self) -> Any:
        """The state from which the filter sets out."""
        if self.beginning is not None:
            return self.beginning[1]
        setup: Any = self.dynamics.setup
        return setup.system.dose(require_start(setup.beginning[0]), self.schedule[0].dose[0])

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
        dynamics, (_, _, first, rows, _) = self.dynamics, self.schedule
        belief, (low, high) = (
            self.belief or first_belief(self.start, self.sizes, spreads),
            self.limits[:, : dynamics.sensors],
        )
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
        belief: Any = None
        for reading, (belief, *_) in enumerate(self.filter(spreads)):
            own = belief.mean, belief.covariance.diagonal()
            present.append(np.hstack([self._read(belief, pieces.final[rows[reading]]), own]))
            if reading in wanted:
                ahead.append(self._ahead(belief, reading, spreads))
        states = self._states(*np.stack(present, axis=1))
        estimate, variance = np.reshape(ahead, (-1, 2, len(self.names))).transpose(1, 0, 2)
        variance[:, : len(spreads.noise)] += spreads.noise**2
        reach, due = _QUANTILE * np.sqrt(variance), self._snapped(times[issued] + self.horizon)
        estimate, widening = estimate.clip(*self.limits), dict(drift.widening)
        for name in widening.keys() & set(self.table):
            place = self.names.index(name)
            excess = abs(self.table[name].reindex(due).to_numpy() - estimate[:, place]) / reach[:, place]
            factors = adapted(widening[name], excess, np.searchsorted(due, times[issued], "right"))
            reach[:, place], widening[name] = reach[:, place] * factors[:-1], float(factors[-1])
        drift = dataclasses.replace(drift, widening=widening)
        bands = np.clip([estimate + side * reach for side in (0, -1, 1)], *self.limits)
        bands[1] = np.where((estimate >= 0) & self.positive, bands[1].clip(0), bands[1])
        forecast = banded(bands, due, self.names)
        scores = scored(forecast, self.table, self.table.ffill().iloc[issued])
        clock, last = self.setup.clock, (times[-1], belief)
        start = {name: float(states[name, "estimate"].iloc[-1]) for name in self.labels[0]}
        states, forecast, seen = (
            table.set_axis(clock.index(table.index.to_numpy())) for table in (states, forecast, self.table)
        )
        return Track(states, forecast, seen, scores, start, drift, self.fit.model.measurables, clock, last)

    def _states(self, means: Any, variances: Any) -> pd.DataFrame:
        """The table of readings, states and parameters, from rows of the readings and the filter's vector."""
        dynamics, names = self.dynamics, [*self.names, *self.labels[0], *self.parameters]
        reach = _QUANTILE * np.sqrt(variances.clip(0))
        bands = np.stack([means, means - reach, means + reach])[..., : len(names)]
        first = len(self.names) + dynamics.count
        bands[..., first:] = dynamics.parameters(bands[..., first:])
        bands[1] = np.where((bands[0] >= 0).all(axis=0), bands[1].clip(0), bands[1])
        table = banded(bands, self.table.index, names)
        # A sensor may bear a state's name. The state is kept, since it has no bias.
        return table.loc[:, ~table.columns.duplicated("last")]
