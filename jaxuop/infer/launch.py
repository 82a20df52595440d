"""How an experiment begins, as a function of its unknowns."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from ..physics.model import State
from ..solve.compiled import each_row, program
from ..solve.march import Tangents
from ..solve.setup import begin
from ..solve.steady import calm_rate, settle
from ..solve.system import InputVector, System, Values

Own = Float[Array | np.ndarray, " unknowns"]


class Launch(NamedTuple):
    """An experiment at one point of the search, with derivatives along the coordinates of its unknowns."""

    values: Values
    start: State
    scales: State
    tangents: Tangents


class Opening(NamedTuple):
    """How an experiment's model numbers and start state follow from the values of its unknowns."""

    values: Values
    mean: InputVector
    named: Bool[np.ndarray, " states"]
    chosen: Float[np.ndarray, " states"]
    sets_values: Float[np.ndarray, "unknowns values"]
    sets_states: Float[np.ndarray, "unknowns states"]
    shifts_states: Float[np.ndarray, "unknowns states"]

    def at(self, system: System, steady: bool, unknown: Own) -> tuple[Values, State, State]:
        """The model's numbers, the start state and the scales of the states."""
        values = self.values + _spread(unknown, self.sets_values)
        return values, *self.about(
            system, values, settle(system, values, self.mean) if steady else 0.0, unknown
        )

    def about(self, system: System, values: Values, rest: Any, unknown: Own) -> tuple[State, State]:
        """The start state and the scales, given the steady state."""
        default = rest * (1 + _spread(unknown, self.shifts_states))
        chosen = self.chosen + _spread(unknown, self.sets_states)
        return begin(system, values, self.mean, default, self.named, chosen)

    def traced_launch(self, system: System, steady: bool, unknown: Own, slopes: Own) -> Launch:
        """As `at`, with derivatives, inside a program."""

        def push(way: Own) -> tuple:
            return jax.jvp(functools.partial(self.at, system, steady), (unknown,), (way,))

        (values, start, scales), (of_values, of_start, _) = jax.vmap(push, out_axes=(None, 0))(
            jax.numpy.diag(slopes)
        )
        return Launch(values, start, scales, Tangents(of_values, of_start))

    def launch(self, system: System, steady: bool, unknown: Own, slopes: Own) -> Launch:
        """The same from the host, sharing the compiled search for the steady state with `simulate`."""
        values, of_values = self.values + unknown @ self.sets_values, slopes[:, None] * self.sets_values
        rest, of_rest = np.zeros(len(self.chosen)), np.zeros(self.sets_states.shape)
        if steady:
            rest, count = np.asarray(settle(system, values, self.mean)), len(rest)
            ways = np.pad(of_values, ((count, 0), (0, 0))), np.eye(count + len(slopes), count)
            jacobian, drift = np.split(np.asarray(_drifts(system, self.mean, (values, rest), ways)), [count])
            try:
                of_rest = -np.linalg.solve(jacobian.T, drift.T).T
            except np.linalg.LinAlgError:
                of_rest += np.nan
        found = _starts(system, self, (values, rest, unknown), (of_values, of_rest, np.diag(slopes)))
        (start, scales), (of_start, _) = jax.tree.map(np.asarray, found)
        return Launch(values, start[0], scales[0], Tangents(of_values, of_start))


def _spread(unknown: Own, selection: Float[np.ndarray, "unknowns places"]) -> Any:
    return (unknown[:, None] * selection).sum(axis=0)


@program(static=1, runs_briefly=True)
def _drifts(system: System, mean: InputVector, point: tuple, ways: tuple) -> Float[Array, "ways states"]:
    """How the rate at the steady state changes along each way of moving the numbers and the state."""

    def push(way: tuple, point: tuple, mean: InputVector) -> State:
        return jax.jvp(lambda values, state: calm_rate(system, values, mean)(state), point, way)[1]

    return each_row(push, len(ways[0]), (ways,), point, mean)


@program(static=1, runs_briefly=True)
def _starts(system: System, opening: Opening, point: tuple, ways: tuple) -> tuple:
    def push(way: tuple, point: tuple, opening: Opening) -> tuple:
        return jax.jvp(functools.partial(opening.about, system), point, way)

    return each_row(push, len(ways[0]), (ways,), point, opening)
