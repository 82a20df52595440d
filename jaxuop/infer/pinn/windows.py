"""The default network: a chain of small ones, each over one window of time and starting where the last ends.

With the physics weight at its limit, the Gauss-Newton system is block triangular. So each window's weights
are trained in turn and eliminated, with their derivatives by the unknowns, at a cost linear in the record.

On a bed the network is separable: products of tanh units in time and, element by element, in length.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...data.signals import Pieces
from ...physics.bed import Bed
from ...physics.model import Model, State
from ...solve import banded
from ...solve.banded import product
from ...solve.compiled import chunk_size, chunks, fused, largest, row, with_row
from ...solve.march import Tangents
from ...solve.resolution import on_mesh
from ...solve.system import System, Values
from ..problem import Launch, Readings
from ..sensitivities import no_readings, read_with_tangents
from .layer import Layer

Weights = Float[Array, "units states"]

# Between two collocation points, where the residual shows what the network cannot represent.
_CHECK = 0.6
_MAX_ITERATIONS = 8
_MAX_SPLITS = 30


@dataclasses.dataclass(frozen=True)
class Windows:
    """A chain of small tanh networks. A window is split until its residual is small between its points too.

    Attributes:
        units: The width of each network, which is also its number of collocation points.
        tolerance: The relative error allowed inside a window. At its ends the error is far smaller.
    """

    units: int = 4
    tolerance: float = 1e-5

    def __post_init__(self) -> None:
        if not (2 <= self.units <= 6 and 0 < self.tolerance < 1):
            raise ValueError(f"{self} must have 2 to 6 units, and a tolerance between 0 and 1.")

    def residual(
        self, system: System, values: Values, piece: Pieces, start: State, weights: Weights, fractions: Any
    ) -> Array:
        """The network's derivative less the model's rate at fractions of a window, times its length."""
        model = as_network(system.model(values))
        offsets, slopes = (product(matrix, weights) for matrix in Layer.of(self.units).at(fractions))

        def rate(fraction: Array, state: State) -> State:
            return model.rate(state, system.named(piece.inputs(fraction * piece.length)))

        return slopes - piece.length * jax.vmap(rate)(fractions, start[None] + offsets)


def as_network(model: Model) -> Model:
    """The model with a bed's derivatives in x taken from tanh units, by automatic differentiation."""
    bed = model.core
    return on_mesh(model, dataclasses.replace(bed.mesh, network=True)) if isinstance(bed, Bed) else model


class Mesh(NamedTuple):
    """Windows and their weights."""

    windows: Pieces
    weights: Float[np.ndarray, "windows units states"]
    closes: Bool[np.ndarray, " windows"]
    """Whether the window is the last of its piece of the inputs."""

    def part(self, first: int, last: int | None = None) -> "Mesh":
        """Some of the windows."""
        return jax.tree.map(lambda array: array[first:last], self)

    def split(self, parts: Int[np.ndarray, " windows"]) -> "Mesh":
        """Each window cut into equal parts, whose networks start as straight lines."""
        windows, weights, closes = jax.tree.map(lambda array: np.repeat(array, parts, axis=0), self)
        count = np.repeat(parts, parts)
        rank = np.arange(len(count)) - np.repeat(np.cumsum(parts) - parts, parts)
        length, last = windows.length / count, rank == count - 1
        offset = windows.offset + rank * length * windows.pace
        windows = windows._replace(length=length, offset=offset, dose=windows.dose * last[:, None])
        line = weights[:, -1:] * Layer.of(weights.shape[1]).points[:, None] / count[:, None, None]
        return Mesh(windows, np.where((count > 1)[:, None, None], line, weights), closes & last)


class Chain:
    """The networks over one experiment, as a fit's predictor. They keep their weights between calls."""

    def __init__(self, network: Windows, system: System, names: tuple[str, ...], pieces: Pieces) -> None:
        self.network, self.system, self.names, self.pieces = network, system, names, pieces
        self.mesh: Mesh | None = None
        self.states = np.zeros(0)
        """After a call, the networks' states at the end of each piece."""

    def __call__(self, launch: Launch) -> Readings:
        rows, (start, tangents) = len(self.pieces.length), (launch.start, launch.tangents)
        blank = np.zeros((rows, self.network.units, len(start)))
        size = chunk_size(tangents.state.size, 256)
        whole = self.mesh or Mesh(self.pieces, blank, np.ones(rows, bool))
        waiting = collections.deque(
            (whole.part(first, first + size), 0) for first in range(0, len(whole.closes), size)
        )
        done, budget = [], 200 * rows + 50_000
        while waiting:
            mesh, splits = waiting.popleft()
            count, padded = next(chunks(mesh[:2], size))
            found = _train(
                self.network,
                self.system,
                self.names,
                launch.values,
                launch.scales,
                *padded,
                count,
                start,
                tangents,
            )
            weights, excess, states, slopes, *readings = (np.asarray(array)[:count] for array in found)
            mesh = mesh._replace(weights=weights)
            good = int(np.argmax(np.append(excess > 1, True)))
            if good:
                done.append((mesh.part(0, good), states[:good], *(array[:good] for array in readings)))
                start, tangents = states[good - 1], Tangents(tangents.values, slopes[good - 1])
            if good < count:
                parts = np.clip(np.ceil(1.2 * excess[good:] ** (1 / (self.network.units + 1))), 2, 4)
                finer = mesh.part(good).split(np.where(excess[good:] > 1, parts, 1).astype(int))
                budget -= len(finer.closes) - (count - good)
                splits = 1 if good > 3 else splits + 1
                if splits > _MAX_SPLITS or budget < 0 or not np.isfinite(start).all():
                    return no_readings(rows, launch, self.names)
                firsts = reversed(range(0, len(finer.closes), size))
                waiting.extendleft(
                    (finer.part(first, first + size), splits * (first == 0)) for first in firsts
                )
        self.mesh, states, readings, slopes = jax.tree.map(lambda *arrays: np.concatenate(arrays), *done)
        assert self.mesh is not None
        self.states = states[self.mesh.closes]
        return readings[self.mesh.closes], slopes[self.mesh.closes]


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _train(
    network: Windows,
    system: System,
    names: tuple[str, ...],
    values: Values,
    scales: State,
    windows: Pieces,
    weights: Float[Array, "windows units states"],
    count: int,
    start: State,
    tangents: Tangents,
) -> tuple:
    """Train the first `count` windows in turn.

    Returns for each its weights, its error over the tolerance, its end state with derivatives, and what the
    sensors read there with derivatives.
    """
    layer = Layer.of(network.units)
    tolerance = max(network.tolerance, 100 * float(jnp.finfo(weights.dtype).eps))

    # A bed's algebra is all plain operations, so its whole loop fuses. Dense algebra calls a library.
    is_bed = isinstance(system.model(values).core, Bed)
    whole, parts = (fused, lambda function: function) if is_bed else (lambda function: function, fused)
    coupling = layer.at(layer.points)[1]

    def linearise(values: Values, window: Pieces, start: State, weights: Weights) -> tuple:
        """The residual at the points, and its derivative by the weights."""
        model: Any = as_network(system.model(values))

        def rate(state: State, fraction: Array) -> tuple[State, State]:
            change = window.length * model.rate(state, system.named(window.inputs(fraction * window.length)))
            return change, change

        def bands(state: State, fraction: Array) -> tuple:
            inputs = model.core_inputs(system.named(window.inputs(fraction * window.length)))
            jacobian = jax.tree.map(window.length.__mul__, model.core.jacobian(state, inputs))
            return jacobian, rate(state, fraction)[0]

        derive = bands if is_bed else jax.jacfwd(rate, has_aux=True)
        matrix, changes = jax.vmap(derive)(start[None] + weights, layer.points)
        if not is_bed:
            own = np.eye(network.units)[:, None, :, None] * matrix[:, :, None, :]
            matrix = coupling[:, None, :, None] * jnp.eye(len(start))[None, :, None, :] - own
            matrix = matrix.reshape(weights.size, -1)
        return product(coupling, weights) - changes, matrix

    @jax.jit
    def prepare(values: Values, window: Pieces, start: State, weights: Weights) -> tuple:
        residual, matrix = parts(linearise)(values, window, start, weights)
        return residual, banded.factor(coupling, matrix) if is_bed else _factor(matrix)

    solve = jax.vmap(banded.substitute, (None, 0)) if is_bed else _solve

    def perturb(values: Values, window: Pieces, start: State, weights: Weights, tangents: Tangents) -> Array:
        """The residual's change along each tangent, and then the residual between the points."""

        def residual(values: Values, start: State) -> Array:
            return network.residual(system, values, window, start, weights, np.append(layer.points, _CHECK))

        found, pushed = jax.vmap(lambda *way: jax.jvp(residual, (values, start), way), out_axes=(None, 0))(
            *tangents
        )
        return jnp.concatenate([pushed[:, :-1], jnp.broadcast_to(found[-1], weights.shape)[None]])

    def train(given: tuple, place: Array, carry: tuple) -> tuple:
        values, scales, windows, directions = given
        start, slopes, records = carry
        window = row(windows, place)

        def size(change: Weights, weights: Weights) -> Array:
            sizes = jnp.maximum(abs(start), abs(start + weights[-1])) + 0.01 * scales
            return largest(abs(change) / sizes[None])

        def improve(carry: tuple) -> tuple:
            weights, _, _, iterations = carry
            residual, factors = prepare(values, window, start, weights)
            change = solve(factors, residual[None])[0]
            return weights - change, factors, size(change, weights - change), iterations + 1

        def unsettled(carry: tuple) -> Array:
            return (carry[2] > 10 * tolerance) & (carry[3] < _MAX_ITERATIONS)

        first = row(records[0], place)
        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(prepare, values, window, start, first)[1])
        trained, factors, change, _ = jax.lax.while_loop(unsettled, improve, (first, blank, jnp.inf, 0))
        responses = solve(
            factors, parts(perturb)(values, window, start, trained, Tangents(directions, slopes))
        )
        excess = 0.1 * size(responses[-1], trained) / tolerance
        failed = ~((change <= 10 * tolerance) & jnp.isfinite(excess))
        # After a window that failed, the later ones still learn roughly how short they must be.
        trained = jnp.where(failed, 0, trained)
        end, slopes = system.dose(start + trained[-1], window.dose), slopes - responses[:-1, -1]
        return (
            end,
            slopes,
            with_row(records, place, (trained, jnp.where(failed, jnp.inf, excess), end, slopes)),
        )

    blanks = [jnp.zeros((len(weights), *shape)) for shape in ((), start.shape, tangents.state.shape)]

    def sweep(given: tuple, count: int, first: tuple) -> tuple:
        return jax.lax.fori_loop(0, count, functools.partial(train, given), first)[2]

    records = whole(sweep)(
        (values, scales, windows, tangents.values), count, (start, tangents.state, (weights, *blanks))
    )
    return *records, *read_with_tangents(
        system, names, values, records[2], windows.final, tangents.values, records[3], count
    )


def _factor(matrix: Float[Array, "n n"]) -> tuple:
    lu, _, order = jax.lax.linalg.lu(matrix)
    return lu, order


def _solve(factors: tuple, targets: Float[Array, "count units states"]) -> Float[Array, "count units states"]:
    lu, order = factors
    solve: Callable = functools.partial(jax.lax.linalg.triangular_solve, lu, left_side=True)
    columns = solve(targets.reshape(len(targets), -1).T[order], lower=True, unit_diagonal=True)
    return solve(columns, lower=False).T.reshape(targets.shape)
