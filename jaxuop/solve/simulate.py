"""Run a model forwards, or find where it settles."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..data.columns import Table, columns_of
from ..data.signals import Pieces
from ..physics.bed import Bed
from ..physics.model import Model, State
from .choice import stepper_for
from .compiled import chunk_size, chunks, fused, is_traced
from .derivatives import trajectory
from .march import Cursor, Marcher, Status
from .resolution import SMOOTH, finer, is_settled, roughness
from .run import Run
from .setup import Setup, Start
from .steppers import Diffrax, Stepper
from .system import System, Values

_NO_STEADY_STATE = (
    "The model settles to no steady state under the mean load: a state grows without limit, or keeps "
    "oscillating. Check the kinetics' signs, or simulate it with `start` given for every state."
)
_TOO_SHARP = (
    "The bed's front is too sharp for the finest mesh. Check the units of D_h and of the rate of sorption, "
    "or raise D_h: a Peclet number over a few thousand hardly changes a breakthrough curve."
)


class SimulationError(ValueError):
    """The equations could not be solved."""


def simulate(
    model: Model,
    inputs: Table,
    start: Start = None,
    times: Any = None,
    *,
    origin: Any = None,
    tolerance: float | None = None,
    solver: Any = None,
) -> Run:
    """Simulate a model. It works under `jit`, `vmap`, `grad` and `jacfwd`.

    Args:
        model: A unit or a plant.
        inputs: A frame indexed by time, or a mapping from names to numbers, Series or functions of time.
        start: States at the inputs' first time. Those left out take the model's default: the steady state
            under the mean load, or zero in a batch or a bed.
        times: When to report, by default at the inputs' times. Inputs with none begin at time zero.
        origin: The datetime of time zero, where datetimes and numeric times are mixed.
        tolerance: The relative error allowed in a step.
        solver: An adaptive diffrax solver, in place of the one chosen from the model.

    Raises:
        ValueError: For a mistake in the arguments, or if the equations cannot be solved. Under a
            transformation, the latter gives NaN and a false `run.ok`.
    """
    setup = Setup.of(model, inputs, start, times, origin)
    stepper = stepper_for(model, solver, tolerance)
    if not is_traced((setup.values, setup.signals.coefficients, setup.signals.doses, setup.given)):
        setup, states, readings = resolved(setup, stepper, setup.times)
        return setup.result(readings, states=states)
    if isinstance(model.core, Bed):
        return _traced_bed(setup, stepper)
    pieces, _, rows = setup.signals.pieces(setup.times)
    marcher, (state, scales) = Marcher(setup.system, stepper), setup.start()
    readings, ok = traced_readings(
        marcher, tuple(model.measurables), setup.values, scales, pieces, state, rows
    )
    return setup.result(readings, ok)


def steady_state(model: Model, inputs: Table) -> dict[str, Any]:
    """The state that a model settles to under the flow-weighted mean load, by name. It serves as a `start`.

    Raises:
        ValueError: If there is none. Under a transformation the values are NaN instead.
    """
    columns = columns_of(inputs, "the inputs").values()
    timed = any(column.index is not None for column in columns)
    if not timed and any(callable(column.values) for column in columns):
        raise ValueError("A function of time has no mean without a span. Give a number or a Series instead.")
    setup = Setup.of(model, inputs, times=None if timed else [0.0])
    if setup.is_steady is False:
        raise ValueError(f"This {type(model).__name__} starts clean, and has no steady state to find.")
    state = setup.start()[0]
    if isinstance(state, jax.core.Tracer):
        return dict(zip(model.states, state, strict=True))
    return dict(zip(model.states, require_start(state).tolist(), strict=True))


def require_start(state: State) -> Float[np.ndarray, " states"]:
    """The start state, unless the search for the steady state failed."""
    if not np.isfinite(found := np.asarray(state)).all():
        raise SimulationError(_NO_STEADY_STATE)
    return found


def integrate(
    setup: Setup, stepper: Stepper, times: Float[np.ndarray, " times"]
) -> tuple[Float[np.ndarray, "times states"], Float[np.ndarray, "times names"]]:
    """The states at `times`, and everything that the model measures. Nothing here may be traced."""
    pieces, ends, rows = setup.signals.pieces(times)
    state, scales = setup.start()
    names, cursor = tuple(setup.model.measurables), Cursor.at(require_start(state))
    parts, done = [], 0
    for count, part in chunks(pieces, chunk_size(len(scales), 2048)):
        # A dense Jacobian is no safety net for a bed's thousands of states.
        for method in (stepper, Diffrax(stepper.tolerance))[: 1 if isinstance(setup.model.core, Bed) else 2]:
            marcher = Marcher(setup.system, method)
            last, *results = jax.device_get(_chunk(marcher, names, setup.values, scales, part, count, cursor))
            if last.status != Status.TOO_STIFF:
                break
        if last.status != Status.OK:
            time = ends[max(done + last.piece - 1, 0)] + last.elapsed
            raise SimulationError(_diagnose(setup, last, time, scales))
        parts.append([result[:count] for result in results])
        cursor, done, stepper = Cursor.at(last.state, last.length), done + count, method
    states, readings = (np.concatenate(arrays)[rows] for arrays in zip(*parts, strict=True))
    return states, readings


def resolved(
    setup: Setup, stepper: Stepper, times: Float[np.ndarray, " times"]
) -> tuple[Setup, np.ndarray, np.ndarray]:
    """As `integrate`, with a bed's mesh refined until it resolves the front. Also returns that setup."""
    bed, coarse = setup.model.core, None
    if not isinstance(bed, Bed) or bed.elements:
        return setup, *integrate(setup, stepper, times)
    while True:
        try:
            states, readings = integrate(setup, stepper, times)
            scales = np.asarray(setup.start()[1])
            rough = roughness(setup.model, states, scales)
        except SimulationError:
            # Too coarse a mesh can fail, but so does a faulty law on any mesh.
            if coarse is not None and np.isnan(coarse).all():
                raise
            states, readings, rough = np.zeros(0), np.full((len(times), 1), np.nan), np.inf
        if rough < SMOOTH or (coarse is not None and is_settled(setup.model, coarse, readings)):
            return setup, states, readings
        if (model := finer(setup.model)) is None:
            raise SimulationError(_TOO_SHARP)
        setup, coarse = setup.with_model(model), readings


def _traced_bed(setup: Setup, stepper: Stepper) -> Run:
    raise NotImplementedError


def read_sensors(system: System, names: tuple[str, ...], values: Values, states: Any, inputs: Any) -> Array:
    """What the named sensors read at each row of `states` and `inputs`."""
    model = system.model(values)
    return jax.vmap(lambda state, now: system.measure(model, state, now, names))(states, inputs)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _chunk(
    marcher: Marcher,
    names: tuple[str, ...],
    values: Values,
    scales: State,
    pieces: Pieces,
    count: int,
    cursor: Cursor,
) -> tuple:
    cursor, states = fused(marcher.run)(values, scales, pieces, count, cursor)
    return cursor, states, read_sensors(marcher.system, names, values, states, pieces.final)


@functools.partial(jax.jit, static_argnums=(0, 1))
def traced_readings(
    marcher: Marcher,
    names: tuple[str, ...],
    values: Values,
    scales: State,
    pieces: Pieces,
    start: State,
    rows: Any,
) -> tuple[Float[Array, "rows names"], Any]:
    """The named sensors at the ends of some pieces, and whether the integration succeeded."""
    states = trajectory(marcher, values, scales, pieces, start)
    readings = read_sensors(marcher.system, names, values, states[rows], pieces.final[rows])
    return readings, jnp.isfinite(states[-1]).all()


def _diagnose(setup: Setup, cursor: Cursor, time: float, scales: State) -> str:
    where = f"The simulation stopped at {setup.clock.show(time)}"
    if cursor.status == Status.TOO_STIFF:
        return f"{where}: the model changes too fast to follow. Check for a rate in the wrong unit."
    inputs = setup.signals.pieces(np.array([time]))[0].final[-1]
    slope = np.asarray(setup.model.rate(jnp.asarray(cursor.state), setup.system.named(inputs)))
    worst = int(np.argmax(np.nan_to_num(abs(slope) / np.asarray(scales), nan=np.inf)))
    name, value = list(setup.model.states)[worst], cursor.state[worst]
    if abs(value) > 1e3 * scales[worst]:
        return f"{where}: {name} grows without limit, and had reached {value:.3g}. Check the kinetics' signs."
    return f"{where}: the rate of {name} is not finite at or just beyond {name} = {value:.6g}. Check the kinetics."
