"""Predictions of a calibrated model, and the bands about them."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from ..data.columns import Table, columns_of
from ..data.names import listed
from ..data.signals import Signals
from ..physics.bed import Bed
from ..physics.model import Model
from ..report.scores import scores
from ..solve.choice import stepper_for
from ..solve.integrate import integrate, require_start
from ..solve.refinement import resolved
from ..solve.resolution import on_mesh, regridded
from ..solve.run import Run
from ..solve.setup import Setup, Start
from ..solve.system import System
from .launch import Launch
from .observations import gather, measured_columns
from .problem import Readings
from .sensitivities import Integrator

if TYPE_CHECKING:
    from .result import Fit


def predict(fit: "Fit", inputs: Table, start: Start, times: Any) -> Run:
    """See `Fit.predict`."""
    setup = prepared(fit, inputs, start, times)
    setup, states, readings = resolved(setup, stepper_for(setup.model), setup.times)
    return setup.result(readings, states=states)


def score(fit: "Fit", observed: Table) -> pd.DataFrame:
    """See `Fit.score`."""
    setup, pairs = fitted(fit), {}
    limits = {sensor.name: sensor.limits for sensor in fit.problem.observations.sensors}
    seen = gather(fit.model, [measured_columns(fit.model, observed)], [setup.clock], None, None)
    setup.signals.require_within(seen.times, "the observations", setup.clock)
    times, rows = np.unique(seen.times, return_inverse=True)
    readings = read_at(setup, times, seen.names)
    for place, sensor in enumerate(seen.sensors):
        predicted = readings[rows[sensor.part], place]
        ends = limits.get(sensor.name, sensor.limits)
        pairs[sensor.name] = seen.values[sensor.part].clip(*ends), predicted.clip(*ends)
    return scores(pairs)


def fitted(fit: "Fit", model: Model | None = None) -> Setup:
    """The first experiment from its fitted start, with the calibrated model unless another is given."""
    setup = fit.problem.experiments[0].setup.with_model(fit.model if model is None else model)
    return dataclasses.replace(setup, given=fit.starts[0])


def read_at(setup: Setup, times: Any, names: Sequence[str]) -> Float[np.ndarray, "times names"]:
    """What the named sensors read in a run."""
    places = list(map(list(setup.model.measurables).index, names))
    return resolved(setup, stepper_for(setup.model), times)[2][:, places]


def prepared(fit: "Fit", inputs: Table, start: Start, times: Any, observed: Sequence[Any] = ()) -> Setup:
    """A new run, which starts from the fitted state if its inputs continue the fit's.

    Inputs that have no times of their own last for the `observed` ones too.
    """
    setup, lead_in = _arrange(fit, inputs, start, times, observed)
    if lead_in is not None:
        system, values = System.of(fit.model, lead_in.names, lead_in.dosed)
        before = dataclasses.replace(
            fit.problem.experiments[0].setup, model=fit.model, system=system, values=values
        )
        before = dataclasses.replace(before, signals=lead_in, given=fit.starts[0])
        state = integrate(before, stepper_for(fit.model), _handover(setup, lead_in))[0][0]
        setup = _starting(fit, setup, state)
    return setup


def _starting(fit: "Fit", setup: Setup, state: Any) -> Setup:
    """The run from a state of the fit's model, whose bed may lie on another mesh."""
    given = dict(zip(fit.model.states, state, strict=True))
    return dataclasses.replace(setup, given=regridded(setup.model, given) or given)


def bands(
    fit: "Fit",
    inputs: Table | None,
    start: Start,
    times: Any,
    names: str | Sequence[str] | None,
    noise: bool,
    place: int = 0,
) -> pd.DataFrame:
    """See `Fit.bands`."""
    chosen = tuple(map(fit.states.find, listed(names) or fit.states.names))
    setup, (readings, slopes) = linearise(fit, inputs, start, times, chosen, place)
    members = fit.problem.experiments[place].members
    covariance = fit.posterior.covariance[np.ix_(members, members)]
    variance = np.einsum("tis,ij,tjs->ts", slopes, covariance, slopes, optimize=True).clip(0)
    observations, learned = fit.problem.observations, fit.posterior.noise
    for sensor, level in zip(observations.sensors if noise else (), learned.level, strict=False):
        if sensor.name in chosen:
            order, column = np.argsort(fit.predicted[sensor.part]), chosen.index(sensor.name)
            shape = np.interp(
                readings[:, column], fit.predicted[sensor.part][order], learned.shape[sensor.part][order]
            )
            variance[:, column] += (level * shape) ** 2
    reach = fit.posterior.quantile * np.sqrt(variance)
    low = readings - reach
    low = low if noise else np.where((readings >= 0).all(axis=0), low.clip(0), low)
    return banded(np.stack([readings, low, readings + reach]), setup.clock.index(setup.times), chosen)


def banded(bands: Float[np.ndarray, "3 times names"], times: Any, names: Sequence[str]) -> pd.DataFrame:
    """Estimates, lows and highs as one table."""
    columns = pd.MultiIndex.from_product([names, ["estimate", "low", "high"]])
    return pd.DataFrame(bands.transpose(1, 2, 0).reshape(len(times), len(columns)), times, columns)


def linearise(
    fit: "Fit", inputs: Table | None, start: Start, times: Any, names: tuple[str, ...], place: int = 0
) -> tuple[Setup, Readings]:
    """The named readings at the estimate, and their derivatives by the coordinates of the unknowns."""
    experiment, unknowns, point = fit.problem.experiments[place], fit.problem.unknowns, fit.posterior.point
    stepper, launch = stepper_for(fit.model), experiment.launch(unknowns, point)
    setup = experiment.setup
    if inputs is None:
        if start is not None or times is not None:
            raise ValueError("`start` and `times` describe a new run, so give its `inputs` too.")
    else:
        setup, lead_in = _arrange(fit, inputs, start, times)
        bed = fit.model.core
        if lead_in is None:
            launch = _new_launch(
                fit, setup.with_model(on_mesh(setup.model, bed.mesh)) if isinstance(bed, Bed) else setup
            )
        else:
            system = System.of(fit.model, lead_in.names, lead_in.dosed)[0]
            launch = Integrator(stepper, system, names, lead_in.pieces(_handover(setup, lead_in))[0]).follow(
                launch
            )[1]
        if isinstance(bed, Bed):
            setup = resolved(_starting(fit, setup, launch.start), stepper, setup.times)[0]
            slopes = bed.mesh.transfer(launch.tangents.state, setup.model.core.mesh)  # pyright: ignore
            launch = Launch(setup.values, *setup.beginning, launch.tangents._replace(state=slopes))
    pieces, _, rows = setup.signals.pieces(setup.times)
    readings, slopes = Integrator(stepper, setup.system, names, pieces)(launch)
    return setup, (readings[rows], slopes[rows])


def _arrange(
    fit: "Fit", inputs: Table, start: Start, times: Any, observed: Sequence[Any] = ()
) -> tuple[Setup, Signals | None]:
    """The new run and, if it continues from the fitted state, the inputs that lead up to it."""
    experiment = fit.problem.experiments[0]
    indices = [column.index for column in columns_of(inputs, "the inputs").values()]
    dated = any(isinstance(index, pd.DatetimeIndex) for index in indices)
    timed = any(index is not None for index in indices)
    if times is None and not timed:
        times = experiment.times
    origin = experiment.clock.origin if dated or experiment.clock.origin_is_stated or not timed else None
    setup = Setup.of(fit.model, inputs, start, times, origin, () if timed else observed)
    if start is not None:
        return setup, None
    past, begins = experiment.signals, setup.signals.edges[0]
    one_clock = setup.clock.origin == experiment.clock.origin
    row = max(np.diff(past.rows[-2:]).max(initial=0), np.diff(setup.signals.rows[:2]).max(initial=0))
    if one_clock and past.edges[0] < begins <= past.edges[-1] + 1.01 * row:
        return setup, _leading_to(past, setup.signals)
    if fit.model.needs_start(setup.mean_inputs):
        return dataclasses.replace(setup, given=fit.starts[0]), None
    return setup, None


def _leading_to(past: Signals, future: Signals) -> Signals:
    """The past inputs, joined by a straight line to the first of the future ones."""
    begins = future.edges[0]
    # A dose that the new inputs list at their first time must not be added twice.
    repeated = (past.edges >= begins)[:, None] & np.isin(past.dosed, future.dosed)
    past = dataclasses.replace(past, doses=past.doses * ~repeated)
    if begins <= past.edges[-1]:
        return past
    last = np.asarray(past.coefficients[-1]).sum(axis=0)
    first = dict(zip(future.names, future.coefficients[0, 0], strict=True))
    bridge = np.zeros_like(past.coefficients[-1:])
    bridge[0, :2] = (
        last,
        [first.get(name, value) - value for name, value in zip(past.names, last, strict=True)],
    )
    return dataclasses.replace(
        past,
        edges=np.append(past.edges, begins),
        coefficients=np.concatenate([past.coefficients, bridge]),
        doses=np.pad(past.doses, ((0, 1), (0, 0))),
    )


def _handover(setup: Setup, lead_in: Signals) -> Any:
    return np.minimum(setup.signals.edges[:1], lead_in.edges[-1])


def _new_launch(fit: "Fit", setup: Setup) -> Launch:
    """A run with a start of its own, which the fitted start states then have no part in."""
    fitted, states = fit.problem.experiments[0], list(fit.model.states)
    require_start(setup.start()[0])
    opening = fitted.opening._replace(mean=setup.mean, shifts_states=0 * fitted.opening.shifts_states)
    if setup.given is not fit.starts[0]:
        named, chosen = (
            np.isin(states, list(setup.given)),
            np.array([setup.given.get(name, 0.0) for name in states], float),
        )
        opening = opening._replace(named=named, chosen=chosen, sets_states=0 * opening.sets_states)
    fresh = dataclasses.replace(fitted, signals=setup.signals, given=setup.given, opening=opening)
    return fresh.launch(fit.problem.unknowns, fit.posterior.point)
