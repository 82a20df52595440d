"""Run a model forwards, or find where it settles."""

import contextlib
import dataclasses
import functools
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..data.columns import Table
from ..data.signals import Pieces
from ..physics.bed import Bed
from ..physics.model import Model, State
from .choice import over_a_net, stepper_for
from .compiled import chunk_size, chunks, each_row, fused, is_traced, program
from .derivatives import trajectory
from .march import Cursor, Marcher, Status
from .resolution import ROUGH, SMOOTH, finer, is_resolved, on_mesh, revealed, roughness
from .run import Run
from .setup import Setup, Start, is_timed
from .steppers import Stepper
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
    return _traced_bed(setup, stepper) if isinstance(model.core, Bed) else _traced(setup, stepper)[0]


def steady_state(model: Model, inputs: Table) -> dict[str, Any]:
    """The state that a model settles to under the flow-weighted mean load, by name. It serves as a `start`.

    Raises:
        ValueError: If there is none. Under a transformation the values are NaN instead.
    """
    setup = Setup.of(model, inputs, times=None if is_timed(inputs) else [0.0])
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
    state, scales = setup.beginning
    names, cursor = tuple(setup.model.measurables), Cursor.at(require_start(state))
    parts, done, is_bed = [], 0, isinstance(setup.model.core, Bed)
    for count, part in chunks(pieces, chunk_size(len(scales), 256 if is_bed else 2048)):
        arguments = (names, setup.values, scales, part, count, cursor)
        stepper, last, *results = over_a_net(_chunk, setup.system, stepper, *arguments)
        if last.status != Status.OK:
            time = ends[max(done + last.piece - 1, 0)] + last.elapsed
            raise SimulationError(_diagnose(setup, last, time, scales))
        parts.append([np.asarray(result)[:count] for result in results])
        cursor, done = Cursor.at(last.state, last.length), done + count
    states, readings = (np.concatenate(arrays)[rows] for arrays in zip(*parts, strict=True))
    return states, readings


def resolved(
    setup: Setup, stepper: Stepper, times: Float[np.ndarray, " times"]
) -> tuple[Setup, Float[np.ndarray, "times states"], Float[np.ndarray, "times names"]]:
    """As `integrate`, with a bed's mesh refined until it resolves the front. Also returns that setup."""
    bed, coarse, failures = setup.model.core, None, 0
    if not isinstance(bed, Bed) or bed.elements:
        return setup, *integrate(setup, stepper, times)
    while True:
        try:
            states, readings = integrate(setup, stepper, times)
            rough = roughness(setup.model, states, setup.beginning[1])
            if is_resolved(setup.model, rough, coarse, readings):
                return setup, states, readings
        except SimulationError:
            # Too coarse a mesh can fail, but a faulty law fails on any.
            if (failures := failures + 1) == 3:
                raise
            rough, readings = np.inf, None
        if (model := finer(setup.model, rough)) is None:
            raise SimulationError(_TOO_SHARP)
        setup, coarse = setup.with_model(model), readings


def _traced(setup: Setup, stepper: Stepper, wanted: Any = None) -> tuple[Run, Any]:
    """The run under a transformation, and a bed's roughness. A run that is not `wanted` fails at once."""
    pieces, _, rows = setup.signals.pieces(setup.times)
    (state, scales), values = setup.start(), setup.values
    if wanted is not None:
        values, pieces, state = jax.tree.map(
            lambda leaf: jnp.where(wanted, leaf, jax.lax.stop_gradient(leaf)), (values, pieces, state)
        )
        state = jnp.where(wanted, state, jnp.nan)
        setup = dataclasses.replace(setup, model=setup.system.model(values))
    marcher, names = Marcher(setup.system, stepper), tuple(setup.model.measurables)
    if not isinstance(setup.model.core, Bed):
        return setup.result(*traced_readings(marcher, names, values, scales, pieces, state, rows)), 0.0
    states, readings, ok = _traced_states(marcher, names, values, scales, pieces, state, rows)
    return setup.result(readings, ok, states), roughness(setup.model, jax.lax.stop_gradient(states), scales)


def _traced_bed(setup: Setup, stepper: Stepper) -> Run:
    """Under `grad` alone a plain run picks the mesh. Under `jit` or `vmap`, a fine one stands in reserve."""
    bed: Any = setup.model.core
    if bed.elements:
        return _traced(setup, stepper)[0]
    parts = setup.model, setup.signals.coefficients, setup.signals.doses, setup.mean, setup.given
    if (known := revealed(parts)) is not None:
        model, coefficients, doses, mean, given = known
        signals = dataclasses.replace(setup.signals, coefficients=coefficients, doses=doses)
        failed = True
        with jax.core.eval_context(), contextlib.suppress(SimulationError):
            plain = dataclasses.replace(setup, signals=signals, mean=mean, stated=given or None).with_model(
                model
            )
            mesh = resolved(plain, stepper, setup.times)[0].model.core.mesh  # pyright: ignore
            bed, failed = bed.meshed(mesh, bed.feed), False
        run = _traced(setup.with_model(setup.model.with_core(bed)), stepper)[0]
        return _failed(run, failed)
    run, rough = _traced(setup, stepper)
    needed = rough >= SMOOTH
    mesh = dataclasses.replace(bed.mesh, elements=8 * bed.mesh.elements)
    fine, rough = _traced(setup.with_model(on_mesh(setup.model, mesh)), stepper, needed)
    assert run.profiles is not None
    run = dataclasses.replace(run, profiles=run.profiles.on(mesh))
    run = jax.tree.map(functools.partial(jnp.where, needed), fine, run)
    return _failed(run, needed & ~(rough < ROUGH))


def _failed(run: Run, failed: Any) -> Run:
    spoil = functools.partial(jnp.multiply, jnp.where(failed, jnp.nan, 1.0))
    profiles = jax.tree.map(spoil, run.profiles)
    return dataclasses.replace(
        run, values=spoil(run.values), ok=run.ok & ~jnp.asarray(failed), profiles=profiles
    )


def read_sensors(system: System, names: tuple[str, ...], values: Values, states: Any, inputs: Any) -> Array:
    """What the named sensors read at each row of `states` and `inputs`."""
    model = system.model(values)
    return jax.vmap(lambda state, now: system.measure(model, state, now, names))(states, inputs)


@functools.partial(jax.jit, static_argnums=(0, 1))
def read_chunk(
    system: System, names: tuple[str, ...], values: Values, states: Any, inputs: Any, count: int
) -> Array:
    """As `read_sensors` for the first `count` rows, but not to be differentiated."""

    def read(state: State, now: Array, values: Values) -> Array:
        return system.measure(system.model(values), state, now, names)

    return each_row(read, count, (states, inputs), values)


@program(static=2)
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
    return cursor, states, read_chunk(marcher.system, names, values, states, pieces.final, count)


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
    return _traced_states(marcher, names, values, scales, pieces, start, rows)[1:]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _traced_states(
    marcher: Marcher,
    names: tuple[str, ...],
    values: Values,
    scales: State,
    pieces: Pieces,
    start: State,
    rows: Any,
) -> tuple:
    states = trajectory(marcher, values, scales, pieces, start)
    readings = read_sensors(marcher.system, names, values, states[rows], pieces.final[rows])
    return states[rows], readings, jnp.isfinite(states[-1]).all()


def _diagnose(setup: Setup, cursor: Cursor, time: float, scales: State) -> str:
    where = f"The simulation stopped at {setup.clock.show(time)}"
    if cursor.status == Status.TOO_STIFF:
        return f"{where}: the model changes too fast to follow. Check for a rate in the wrong unit."
    state = jnp.asarray(cursor.state)
    inputs = setup.system.named(setup.signals.pieces(np.array([time]))[0].final[-1])
    if obstacle := setup.model.core.obstacle(state, setup.model.core_inputs(inputs)):
        return f"{where}: {obstacle}"
    slope = np.asarray(setup.model.rate(state, inputs))
    worst = int(np.argmax(np.nan_to_num(abs(slope) / np.asarray(scales), nan=np.inf)))
    name, value = list(setup.model.states)[worst], cursor.state[worst]
    if abs(value) > 1e3 * scales[worst]:
        return f"{where}: {name} grows without limit, and had reached {value:.3g}. Check the kinetics' signs."
    return f"{where}: the rate of {name} is not finite at or just past {value:.6g}. Check the kinetics."
