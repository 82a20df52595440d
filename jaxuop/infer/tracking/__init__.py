"""Keep a calibrated model in step with its sensors, and forecast from its present state."""

import dataclasses
import datetime
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd

from ...data.columns import Table
from ...data.names import listed
from ...solve.choice import stepper_for
from ...solve.integrate import integrate
from ...solve.setup import Start
from ..forecast import fitted, prepared
from ..noise import FLOOR, misfit
from ..observations import gather, measured_columns
from .drift import Drift, first_spreads, likeliest
from .record import Record
from .result import Track

if TYPE_CHECKING:
    from ..result import Fit

__all__ = ["Drift", "Track", "track"]

# The filter's matrices are dense.
MOST_STATES = 400
# The drift is learned from the last readings of the fit's record: this many, or what fits this many numbers.
_LEARNED_ROWS, _LEARNED_NUMBERS = 1500, 2e7
_WIDENING_FORECASTS, _FEWEST_FORECASTS = 500, 20


def track(
    fit: "Fit",
    inputs: Table,
    observed: Table,
    horizon: Any,
    start: Start | Track,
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
    earlier = start if isinstance(start, Track) else None
    if isinstance(start, Track):
        # The earlier belief is the start. These only set the sizes against which errors are judged.
        drift, start = drift or start.drift, {name: abs(value) for name, value in start.start.items()}
    found, sensors = measured_columns(fit.model, observed), fit.problem.observations.names
    setup = prepared(fit, inputs, start, None, [column.index for column in found[0].values()])
    readings = gather(fit.model, [found], [setup.clock], None, None)
    for name in set(readings.names) - set(sensors):
        raise ValueError(
            f"The fit saw no {name!r}, so its noise is unknown. Fit it too, or keep to {', '.join(sensors)}."
        )
    setup.signals.require_within(readings.times, "the observations", setup.clock)
    further = map(fit.states.find, listed(names))
    record = Record(fit, setup, readings, tuple(dict.fromkeys([*sensors, *further])), hold)
    record = record if earlier is None else _continuing(record, earlier)
    record = dataclasses.replace(record, horizon=_duration(horizon, record))
    if drift is None:
        drift = _widened(_learned(history := _history(record)), history)
    elif drift.widened_for and not np.allclose(drift.widened_for, (record.horizon, hold)):
        drift = _widened(drift, _history(record))
    return record.track(drift)


def _continuing(record: Record, earlier: Track) -> Record:
    (time, belief), setup = earlier.last, record.setup
    setup.signals.require_within(np.array([time]), "the earlier track's last reading", setup.clock)
    if not (record.readings.times > time).any():
        raise ValueError(f"No reading is later than {setup.clock.show(time)}, where the earlier track ended.")
    return dataclasses.replace(record, beginning=(time, belief.mean), belief=belief)


def _duration(horizon: Any, record: Record) -> float:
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


def _history(asked: Record) -> Record:
    """The end of the fit's own record, from which the drift is learned. What is tracked has no part in it."""
    fit, observations, setup = asked.fit, asked.fit.problem.observations, fitted(asked.fit)
    rows = min(_LEARNED_ROWS, int(_LEARNED_NUMBERS / len(fit.model.states) ** 2))
    since = np.unique(observations.times[observations.experiment == 0])[-rows:][0]
    start = integrate(setup, stepper_for(fit.model), np.array([since]))[0][0]
    return dataclasses.replace(
        asked,
        setup=setup,
        readings=observations,
        names=observations.names,
        beginning=(since, start),
        belief=None,
    )


def _learned(history: Record) -> Drift:
    errors = misfit(history.readings, history.fit.predicted)
    misfits = [
        max(np.quantile(abs(errors[s.part]), 0.68), 100 * FLOOR * s.size) for s in history.readings.sensors
    ]
    first = first_spreads(history.sizes, len(history.parameters), np.array(misfits), history.interval)
    linearised = jax.tree.map(lambda *rows: np.stack(rows), *(stop[1:] for stop in history.filter(first)))
    return Drift.of(likeliest(first, history.start, history.sizes, linearised), *history.labels)


def _widened(drift: Drift, history: Record) -> Drift:
    """With the factors that make each sensor's band hold 95% of the history."""
    trial, widening = history.track(dataclasses.replace(drift, widening={}), _WIDENING_FORECASTS), {}
    for name in history.names:
        band = trial.forecast[name]
        reach = np.maximum(band["high"] - band["estimate"], band["estimate"] - band["low"])
        excess = (abs(trial.observed[name] - band["estimate"]) / reach).dropna()
        if len(excess) >= _FEWEST_FORECASTS:
            widening[name] = float(np.quantile(excess, min(0.95 * (1 + 1 / len(excess)), 1)))
    return dataclasses.replace(drift, widening=widening, widened_for=(history.horizon, history.hold))
