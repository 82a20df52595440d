"""The default network: a chain of small ones, each over one window of time and starting where the last ends.

With the physics weight at its limit, the Gauss-Newton system is block triangular. So each window's weights
are trained in turn and eliminated, with their derivatives by the unknowns, at a cost linear in the record.

On a bed the network is separable: products of tanh units in time and, element by element, in length.
"""

import collections
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int

from ...data.signals import Pieces
from ...solve.compiled import chunk_size, chunks, room_for
from ...solve.march import Tangents
from ...solve.resolution import as_network
from ...solve.system import System
from ..problem import Launch, Readings
from ..sensitivities import no_readings
from .layer import Layer
from .sweep import Sweep, train_windows

_MAX_SPLITS = 30
_GROWTH = 3
_MANY_STATES, _MOST_STATES = 100, 250


@dataclasses.dataclass(frozen=True)
class Windows:
    """A chain of small tanh networks. A window is split until its residual is small between its points too.

    Attributes:
        units: The width of each network, which is also its number of collocation points. By default 4,
            or 3 for a plant of over 100 states.
        tolerance: The relative error allowed inside a window. At its ends the error is far smaller. By
            default 1e-5, or 1e-3 for such a plant.
    """

    units: int | None = None
    tolerance: float | None = None

    def __post_init__(self) -> None:
        if self.units not in (None, *range(2, 7)) or not (self.tolerance is None or 0 < self.tolerance < 1):
            raise ValueError(f"{self} must have 2 to 6 units, and a tolerance between 0 and 1.")

    def sweep(self, system: System) -> Sweep:
        """How these windows are trained on a system."""
        model = jax.tree.unflatten(system.tree, system.leaves)
        # The cost of a dense window grows with the cube of its units times its states.
        dense = 0 if model.stiffness == "banded" else len(model.states)
        if dense > _MOST_STATES:
            raise ValueError(
                f"The model has {dense} states, and the PINN takes up to {_MOST_STATES}. Use method='solver'."
            )
        units, tolerance = (3, 1e-3) if dense > _MANY_STATES else (4, 1e-5)
        return Sweep(as_network(system), self.units or units, self.tolerance or tolerance)


class Mesh(NamedTuple):
    """Windows and their weights."""

    windows: Pieces
    weights: Float[np.ndarray, "windows units states"]
    closes: Bool[np.ndarray, " windows"]
    """Whether the window is the last of its piece of the inputs."""

    def part(self, first: int, last: int | None = None) -> "Mesh":
        """Some of the windows."""
        return jax.tree.map(lambda array: array[first:last], self)

    def refined(self, excess: Float[np.ndarray, " windows"]) -> "Mesh":
        """With windows cut into equal parts, by their error over the tolerance.

        The parts' networks start as straight lines. Inside a program the size stays, and the last drop off.
        """
        xp, units = excess.__array_namespace__(), self.weights.shape[1]
        parts = _parts(excess, units)
        fixed = {} if xp is np else {"total_repeat_length": len(parts)}
        source = xp.repeat(xp.arange(len(parts)), parts, **fixed)
        (windows, weights, closes), count = jax.tree.map(lambda array: array[source], (self, parts))
        rank = xp.arange(len(count)) - (parts.cumsum() - parts)[source]
        length, last = windows.length / count, rank == count - 1
        offset = windows.offset + rank * length * windows.pace
        windows = windows._replace(length=length, offset=offset, dose=windows.dose * last[:, None])
        line = weights[:, -1:] * Layer.of(units).points[None, :, None] / count[:, None, None]
        return Mesh(windows, xp.where((count > 1)[:, None, None], line, weights), closes & last)


def _parts(excess: Float[Array | np.ndarray, " windows"], units: int) -> Int[np.ndarray, " windows"]:
    xp: Any = excess.__array_namespace__()
    return xp.where(excess > 1, xp.ceil(1.2 * excess ** (1 / (units + 1))).clip(2, 4), 1).astype(int)


class Chain:
    """The networks over one experiment, as a fit's predictor. They keep their weights between calls."""

    def __init__(self, network: Windows, system: System, names: tuple[str, ...], pieces: Pieces) -> None:
        self.sweep, self.names, self.pieces = network.sweep(system), names, pieces
        self.mesh: Mesh | None = None
        self.states = np.zeros(0)
        """After a call, the networks' states at the end of each piece."""

    def __call__(self, launch: Launch) -> Readings:
        rows, (start, tangents) = len(self.pieces.length), (launch.start, launch.tangents)
        blank = np.zeros((rows, self.sweep.units, len(start)))
        size = chunk_size(tangents.state.size, 256)
        whole = self.mesh or Mesh(self.pieces, blank, np.ones(rows, bool))
        waiting = collections.deque(
            (whole.part(first, first + size), 0) for first in range(0, len(whole.closes), size)
        )
        done, budget = [], 200 * rows + 50_000
        while waiting:
            mesh, splits = waiting.popleft()
            count, padded = next(chunks(mesh[:2], size))
            here = launch._replace(start=start, tangents=tangents)
            found = train_windows(self.sweep, self.names, here, *padded, count)
            weights, excess, states, slopes, *readings = (np.asarray(array)[:count] for array in found)
            mesh = mesh._replace(weights=weights)
            good = int(np.argmax(np.append(excess > 1, True)))
            if good:
                done.append((mesh.part(0, good), states[:good], *(array[:good] for array in readings)))
                start, tangents = states[good - 1], Tangents(tangents.values, slopes[good - 1])
            if good < count:
                finer = mesh.part(good).refined(excess[good:])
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

    def traceable(self) -> Callable[[Launch], Readings]:
        """See `Predictor`. Each call starts from the present windows, with room for a few times as many."""
        assert self.mesh is not None
        count, mesh = next(chunks(self.mesh, room_for(_GROWTH * len(self.mesh.closes))))
        return Partial(_train_and_refine, self.sweep, self.names, mesh, np.asarray(count))


def _train_and_refine(sweep: Sweep, names: tuple[str, ...], mesh: Mesh, count: Any, launch: Launch) -> Any:
    room = len(mesh.closes)

    def attempt(carry: tuple) -> tuple:
        mesh, count, splits, *_ = carry
        weights, excess, _, _, *readings = train_windows(sweep, names, launch, *mesh[:2], count)
        excess = jnp.where(jnp.arange(room) < count, excess, 0)
        added = (_parts(excess, sweep.units) - 1).sum()
        return mesh._replace(weights=weights).refined(excess), count + added, splits + 1, added == 0, readings

    def unfinished(carry: tuple) -> Any:
        _, count, splits, done, _ = carry
        return ~done & (count <= room) & (splits <= _MAX_SPLITS)

    first = mesh, count, 0, False, list(no_readings(room, launch, names))
    mesh, _, _, done, readings = jax.lax.while_loop(unfinished, attempt, first)
    closing = jnp.flatnonzero(mesh.closes, size=room)
    return tuple(jnp.where(done, array[closing], jnp.nan) for array in readings)
