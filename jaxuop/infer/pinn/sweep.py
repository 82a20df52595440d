"""Gauss-Newton on each window's network in turn, with the derivatives of its end by the unknowns."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ...data.signals import Pieces
from ...physics.model import State
from ...solve import banded
from ...solve.banded import product
from ...solve.compiled import fused, largest, program, row, with_row
from ...solve.system import System, Values
from ..problem import Launch
from ..sensitivities import read_with_tangents
from .layer import Layer

Weights = Float[Array, "units states"]
Targets = Float[Array, "targets units states"]
"""The residual, then what is left of it between the points, then its change in each direction."""

# Between two collocation points, where the residual shows what the network cannot represent.
_CHECK = 0.6
_MAX_ITERATIONS = 8


class Place(NamedTuple):
    """The window in training."""

    window: Int[Array, ""]
    iterations: Int[Array, ""]
    weights: Weights
    start: State
    slopes: Float[Array | np.ndarray, "directions states"]


@dataclasses.dataclass(frozen=True)
class Sweep:
    """The steps of training one window of a system."""

    system: System
    units: int
    tolerance: float

    def _rate(self, values: Values, window: Pieces, state: State, fraction: Any) -> State:
        inputs = self.system.named(window.inputs(fraction * window.length))
        return self.system.model(values).rate(state, inputs) * window.length

    def residual(self, values: Values, window: Pieces, start: State, weights: Weights) -> Weights:
        """The network's derivative less the model's rate at the points, times the window's length."""
        layer, rate = Layer.of(self.units), functools.partial(self._rate, values, window)
        return product(layer.at(layer.points)[1], weights) - jax.vmap(rate)(
            start[None] + weights, layer.points
        )

    def linearise(self, launch: Launch, windows: Pieces, place: Place) -> tuple[Any, Targets]:
        """The Jacobian of the rate at each point, and the right-hand sides."""
        layer, window, values = Layer.of(self.units), row(windows, place.window), launch.values
        model: Any = self.system.model(values)
        fractions, directions = np.append(layer.points, _CHECK), len(place.slopes)
        offsets, slopes = (product(matrix, place.weights) for matrix in layer.at(fractions))
        states, ways = place.start[None] + offsets, (launch.tangents.values, place.slopes)
        if model.stiffness != "banded":
            # The Jacobian's columns ride along as further directions, so the model is compiled once.
            count = len(place.start)
            ways = jnp.pad(ways[0], ((0, count), (0, 0))), jnp.concatenate([ways[1], np.eye(count)])

        def derive(state: State, fraction: Any) -> tuple[State, Array]:
            def rate(values: Values, state: State) -> State:
                return self._rate(values, window, state, fraction)

            return jax.vmap(lambda *way: jax.jvp(rate, (values, state), way), out_axes=(None, 0))(*ways)

        def bands(state: State, fraction: Any) -> Any:
            inputs = model.core_inputs(self.system.named(window.inputs(fraction * window.length)))
            return jax.tree.map(window.length.__mul__, model.core.jacobian(state, inputs))

        if model.stiffness == "banded":
            rates, pushed = jax.vmap(derive)(states, fractions)
            jacobians = jax.vmap(bands)(states[:-1], layer.points)
        else:
            rates, pushed = jax.lax.map(lambda point: derive(*point), (states, fractions))
            jacobians = pushed[:-1, directions:]
        residual = slopes - rates
        # What the points' own residuals explain goes with the next step, and is no fault of the network.
        explained = np.linalg.solve(np.vander(layer.points).T, np.vander([_CHECK], self.units)[0])
        between = jnp.broadcast_to(product(np.append(-explained, 1)[None], residual), place.weights.shape)
        moved = -pushed[:-1, :directions].swapaxes(0, 1)
        return jacobians, jnp.concatenate([residual[None, :-1], between[None], moved])

    def judge(
        self, solved: Targets, scales: State, windows: Pieces, guesses: Array, place: Place
    ) -> tuple[Place, Float[Array, "rows states"]]:
        """The place after a step, and the window's weights, excess, end state and slopes, stacked."""
        tolerance = max(self.tolerance, 100 * float(jnp.finfo(solved.dtype).eps))
        weights = place.weights - solved[0]
        sizes = jnp.maximum(abs(place.start), abs(place.start + weights[-1])) + 0.01 * scales
        change, excess = (0.1 * largest(abs(part) / sizes[None]) / tolerance for part in solved[:2])
        done, failed = ~(change > 1) | (place.iterations + 1 >= _MAX_ITERATIONS), ~(change + 0 * excess <= 1)
        # After a window that failed, the later ones still learn roughly how short they must be.
        trained, excess = jnp.where(failed, 0, weights), jnp.where(failed, jnp.inf, excess)
        end = self.system.dose(place.start + trained[-1], row(windows, place.window).dose)
        slopes = place.slopes - solved[2:, -1]
        following = Place(place.window + 1, 0 * place.iterations, row(guesses, place.window + 1), end, slopes)
        again = place._replace(iterations=place.iterations + 1, weights=weights)
        record = jnp.concatenate([trained, jnp.broadcast_to(excess, end.shape)[None], end[None], slopes])
        return jax.tree.map(functools.partial(jnp.where, done), following, again), record

    def banded_step(self, launch: Launch, windows: Pieces, guesses: Array, place: Place) -> tuple:
        """One step on a bed, in plain operations alone."""
        layer = Layer.of(self.units)
        jacobians, targets = self.linearise(launch, windows, place)
        factors = banded.factor(layer.at(layer.points)[1], jacobians)
        solved = jax.vmap(banded.substitute, (None, 0))(factors, targets)
        return self.judge(solved, launch.scales, windows, guesses, place)

    def dense_step(self, launch: Launch, windows: Pieces, guesses: Array, place: Place) -> tuple:
        """One step on any other model: a kernel on either side of LAPACK, in the layouts that it takes."""
        layer, shape = Layer.of(self.units), place.weights.shape

        def before(*arguments: Any) -> tuple[Array, Array]:
            columns, targets = self.linearise(*arguments)
            own = np.eye(self.units)[:, None, :, None] * columns.swapaxes(1, 2)[:, :, None, :]
            matrix = layer.at(layer.points)[1][:, None, :, None] * jnp.eye(shape[1])[None, :, None, :] - own
            return matrix.reshape(place.weights.size, -1), targets.reshape(len(targets), -1)

        def after(pivots: Array, unordered: Array, *arguments: Any) -> tuple:
            return self.judge(unordered[:, _order(pivots)].reshape(-1, *shape), *arguments)

        matrix, targets = fused(before)(launch, windows, place)
        lu, pivots, _ = jax.lax.linalg.lu(matrix.T)
        solve: Callable = functools.partial(
            jax.lax.linalg.triangular_solve, lu, left_side=True, transpose_a=True
        )
        unordered = solve(solve(targets.T, lower=False), lower=True, unit_diagonal=True).T
        return fused(after)(pivots, unordered, launch.scales, windows, guesses, place)


def _order(pivots: Int[Array, " n"]) -> Int[Array, " n"]:
    """The permutation that undoes LAPACK's exchanges of rows."""

    def exchange(step: Array, order: Array) -> Array:
        here = len(pivots) - 1 - step
        there = row(pivots, here)
        return with_row(with_row(order, here, row(order, there)), there, row(order, here))

    return jax.lax.fori_loop(0, len(pivots), exchange, jnp.arange(len(pivots), dtype=pivots.dtype))


@program(static=2)
def train_windows(
    sweep: Sweep,
    names: tuple[str, ...],
    launch: Launch,
    windows: Pieces,
    guesses: Float[Array, "windows units states"],
    count: int,
) -> tuple:
    """Train the first `count` windows in turn.

    Returns for each its weights, its error over the tolerance, its end state with derivatives, and what the
    sensors read there with derivatives.
    """
    is_banded = sweep.system.model(launch.values).stiffness == "banded"

    def run(launch: Launch, windows: Pieces, guesses: Array, count: int) -> Array:
        def advance(carry: tuple[Place, Array]) -> tuple[Place, Array]:
            place, records = carry
            step = sweep.banded_step if is_banded else sweep.dense_step
            moved, record = step(launch, windows, guesses, place)
            return moved, with_row(records, place.window, record)

        first = Place(jnp.int32(0), jnp.int32(0), guesses[0], launch.start, launch.tangents.state)
        records = jnp.zeros((len(guesses), sweep.units + 2 + len(first.slopes), len(first.start)))
        return jax.lax.while_loop(lambda carry: carry[0].window < count, advance, (first, records))[1]

    records = (fused(run) if is_banded else run)(launch, windows, guesses, count)
    weights, excess, states, slopes = jnp.split(records, sweep.units + np.arange(3), axis=1)
    readings = read_with_tangents(
        sweep.system, names, launch.values, states[:, 0], windows.final, launch.tangents.values, slopes, count
    )
    excess = excess[:, 0, 0]
    if is_banded:
        # A window that fails hands on the step of a bed's feed, on which all later ones fail too.
        places = jnp.arange(len(excess))
        excess = jnp.where(places > jnp.where(jnp.isinf(excess), places, count).min(), 0, excess)
    return weights, excess, states[:, 0], slopes, *readings
