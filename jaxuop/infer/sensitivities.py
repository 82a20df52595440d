"""Predictions and their derivatives from the solver, by forward sensitivities."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

from ..data.signals import Pieces
from ..solve.choice import marcher_for, over_a_net
from ..solve.compiled import chunk_size, chunks, each_row, fused, program, room_for
from ..solve.cores import available_cores
from ..solve.march import Cursor, Marcher, Status, Tangents
from ..solve.steppers import Stepper
from ..solve.system import System, Values
from .problem import Launch, Readings

# From this many directions x states x pieces, a run lasts long enough to share among cores.
_WORTH_SHARING = 1_000_000
_LEAST_SHARE = 4


@dataclasses.dataclass
class Integrator:
    """The solver as a fit's predictor."""

    stepper: Stepper
    system: System
    names: tuple[str, ...]
    pieces: Pieces
    served: Stepper | None = None
    """The stepper that the last run ended with, which is an implicit one if the model proved stiff."""

    def __call__(self, launch: Launch) -> Readings:
        count, size = len(launch.tangents.state), launch.tangents.state.size * len(self.pieces.length)
        workers = min(available_cores(), count // _LEAST_SHARE) if size > _WORTH_SHARING else 1
        if workers <= 1:
            return self.follow(launch)[0]
        # Each share of the directions takes the same steps, or others within the tolerance.
        shares = [launch._replace(tangents=part) for _, part in chunks(launch.tangents, -(-count // workers))]
        with ThreadPoolExecutor(workers) as pool:
            readings, slopes = zip(*(found for found, _ in pool.map(self.follow, shares)), strict=True)
        return readings[0], np.concatenate(slopes, axis=1)[:, :count]

    def traceable(self) -> Callable[[Launch], Readings]:
        """See `Predictor`."""
        count, pieces = next(chunks(self.pieces, room_for(len(self.pieces.length))))
        marcher = marcher_for(self.system, self.served or self.stepper)
        return Partial(_integrate, marcher, self.names, pieces, np.asarray(count))

    def follow(self, launch: Launch) -> tuple[Readings, Launch]:
        """The readings, and the launch from which a run would go on after the last piece."""
        cursor, tangents, parts = Cursor.at(launch.start), launch.tangents, []
        for count, part in chunks(self.pieces, chunk_size(tangents.state.size, 512)):
            arguments = (launch.values, launch.scales, part, count, cursor, tangents)
            self.served, last, states, slopes = over_a_net(
                march_with_tangents, self.system, self.stepper, *arguments
            )
            if last.status != Status.OK:
                return no_readings(len(self.pieces.length), launch, self.names), launch
            found = _read(
                self.system, self.names, launch.values, states, part.final, tangents.values, slopes, count
            )
            parts.append([np.asarray(array)[:count] for array in found])
            cursor = Cursor.at(last.state, last.length)
            tangents = Tangents(tangents.values, np.asarray(slopes)[count - 1])
        readings, slopes = map(np.concatenate, zip(*parts, strict=True))
        return (readings, slopes), launch._replace(start=cursor.state, tangents=tangents)


def _integrate(marcher: Marcher, names: tuple[str, ...], pieces: Pieces, count: Any, launch: Launch) -> Any:
    values, start, scales, tangents = launch
    last, states, slopes = march_with_tangents(
        marcher, values, scales, pieces, count, Cursor.at(start), tangents
    )
    found = _read(marcher.system, names, values, states, pieces.final, tangents.values, slopes, count)
    return tuple(jax.numpy.where(last.status == Status.OK.value, array, np.nan) for array in found)


def no_readings(rows: int, launch: Launch, names: tuple[str, ...]) -> Readings:
    """What a predictor gives where the equations have no solution."""
    return np.full((rows, len(names)), np.nan), np.full(
        (rows, len(launch.tangents.state), len(names)), np.nan
    )


def read_with_tangents(
    system: System,
    names: tuple[str, ...],
    values: Values,
    states: Float[Array, "rows states"],
    inputs: Float[Array | np.ndarray, "rows inputs"],
    of_values: Float[Array | np.ndarray, "directions values"],
    of_states: Float[Array, "rows directions states"],
    count: int,
) -> tuple[Float[Array, "rows sensors"], Float[Array, "rows directions sensors"]]:
    """What the named sensors read in the first `count` rows, and its derivatives."""

    def read(state: Array, now: Array, of_state: Array, values: Array, of_values: Array) -> tuple:
        def measure(values: Array, state: Array) -> Array:
            return system.measure(system.model(values), state, now, names)

        return jax.vmap(lambda *way: jax.jvp(measure, (values, state), way), out_axes=(None, 0))(
            of_values, of_state
        )

    return each_row(read, count, (states, inputs, of_states), values, of_values)


@program(static=1)
def march_with_tangents(marcher: Marcher, *arguments: Any) -> tuple:
    """`Marcher.run_with_tangents`, compiled."""
    return fused(marcher.run_with_tangents)(*arguments)


# A program of its own, so that other sensors, as for bands, do not compile the steps again.
_read = program(static=2)(read_with_tangents)
