"""Integrate a setup, read its sensors, and say why if that fails."""

import functools
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..data.signals import Pieces
from ..physics.bed import Bed
from ..physics.model import State
from .choice import over_a_net
from .compiled import chunk_size, chunks, each_row, fused, program
from .derivatives import traced_readings, trajectory
from .march import Cursor, Marcher, Status
from .setup import Setup
from .steppers import Explicit, Stepper
from .system import System, Values

_NO_STEADY_STATE = (
    "The model settles to no steady state under the mean load: a state grows without limit, or keeps "
    "oscillating. Check the kinetics' signs, or simulate it with `start` given for every state."
)


class SimulationError(ValueError):
    """The equations could not be solved."""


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
    run = _tank_chunk if isinstance(stepper, Explicit) else _other_chunk
    for count, part in chunks(pieces, chunk_size(len(scales), 256 if is_bed else 2048)):
        arguments = (names, setup.values, scales, part, count, cursor)
        stepper, last, *results = over_a_net(run, setup.system, stepper, *arguments)
        if last.status != Status.OK:
            time = ends[max(done + last.piece - 1, 0)] + last.elapsed
            raise SimulationError(_diagnose(setup, last, time, scales))
        parts.append([np.asarray(result)[:count] for result in results])
        cursor, done = Cursor.at(last.state, last.length), done + count
    states, readings = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    return states.take(rows, axis=0), readings.take(rows, axis=0)


def read_sensors(system: System, names: tuple[str, ...], values: Values, states: Any, inputs: Any) -> Array:
    """What the named sensors read at each row of `states` and `inputs`."""
    return jax.vmap(functools.partial(system.read, names), (0, 0, None))(states, inputs, values)


@functools.partial(jax.jit, static_argnums=(0, 1))
def read_chunk(
    system: System, names: tuple[str, ...], values: Values, states: Any, inputs: Any, count: int
) -> Array:
    """As `read_sensors` for the first `count` rows, but not to be differentiated."""
    return each_row(functools.partial(system.read, names), count, (states, inputs), values)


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


# A tank's small loop runs a tenth faster fully optimised. The others only take longer to compile.
_tank_chunk, _other_chunk = jax.jit(_chunk, static_argnums=(0, 1)), program(static=2)(_chunk)


@functools.partial(jax.jit, static_argnums=(0, 1))
def traced_rows(
    marcher: Marcher,
    names: tuple[str, ...],
    values: Values,
    scales: State,
    pieces: Pieces,
    start: State,
    rows: Any,
) -> tuple[Float[Array, "rows states"], Float[Array, "rows names"], Any]:
    """The states and the named sensors at the ends of some pieces, and whether the integration succeeded."""
    states = trajectory(marcher, values, scales, pieces, start)
    readings = traced_readings(marcher.system, names, values, states[rows], pieces.final[rows])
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
