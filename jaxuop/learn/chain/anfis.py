"""The adaptive neuro-fuzzy inference system (Jang 1993) on a grid of rules, as a scikit-learn regressor."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ...data.names import suggest
from . import evidence, selection
from .regressors import StandardisedRegressor, require_count
from .selection import Inputs, Target

Either = Array | np.ndarray

MAX_RULES = 128
_KINDS = ("gaussian", "triangular")
_STEPS = 25
# One penalty holds every weight. This frees the line that all rules share from most of it.
_SHARED_GAIN = 3.0


class ANFIS(StandardisedRegressor):
    """A first-order Sugeno fuzzy system, with a rule for every combination of its inputs' fuzzy sets.

    The rules multiply with each input on the grid, so only those that RReliefF ranks highest go on it. The
    others enter through slopes that all rules share. Sets and rules are trained together, with Bayesian
    regularisation that draws the rules towards one line.

    Args:
        membership: `"gaussian"`, for two Gaussian flanks about a flat top, or `"triangular"`. None trains
            both, and keeps the one with more evidence.
        sets: The fuzzy sets of each input.
        grid_inputs: The most inputs on the grid. `sets ** grid_inputs` may not pass 128.

    Attributes:
        membership_: The kind chosen.
        grid_: The positions of the columns on the grid.
    """

    def __init__(self, membership: str | None = None, *, sets: int = 2, grid_inputs: int = 4) -> None:
        self.membership = membership
        self.sets = sets
        self.grid_inputs = grid_inputs

    def settled(self) -> dict[str, Any]:
        return {"membership": self.membership_}

    def _fit(self, inputs: Inputs, target: Target) -> None:
        require_count("sets", self.sets, 2)
        require_count("grid_inputs", self.grid_inputs, 1)
        if self.membership not in (None, *_KINDS):
            raise ValueError(
                f"There is no membership {self.membership!r}. {suggest(str(self.membership), _KINDS)}"
            )
        sets, size = int(self.sets), min(int(self.grid_inputs), inputs.shape[1])
        if sets**size > MAX_RULES:
            raise ValueError(
                f"A grid of {size} inputs with {sets} sets each has {sets**size} rules, and the limit is "
                f"{MAX_RULES}. Lower grid_inputs or sets: inputs off the grid still count, linearly."
            )
        rows = selection.sample(len(target))
        self.grid_ = np.argsort(-selection.rrelieff(inputs[rows], target[rows]), kind="stable")[:size]
        self.low_, self.span_ = inputs.min(axis=0), np.maximum(np.ptp(inputs, axis=0), 1e-12)

        positions, signals = self._arranged(inputs)
        count = evidence.power_of_two(len(target), 256)
        data = [evidence.padded(part, count, part.shape[1]) for part in (positions, signals)]
        data.append(evidence.padded(target, count))
        kinds = [self.membership] if self.membership else _KINDS
        fits = {kind: jax.device_get(_train(*data, kind == "triangular", sets)) for kind in kinds}
        self.membership_ = max(fits, key=lambda kind: float(fits[kind].evidence))
        self.weights_ = np.asarray(fits[self.membership_].weights, float)

    def _arranged(self, inputs: Inputs) -> tuple[Inputs, Inputs]:
        """Each row's place on the grid, and its signals: one, the grid's inputs, then the others."""
        positions = np.clip((inputs - self.low_) / self.span_, 0, 1)[:, self.grid_]
        signals = np.c_[np.ones(len(inputs)), inputs[:, self.grid_], np.delete(inputs, self.grid_, axis=1)]
        spare = evidence.power_of_two(signals.shape[1], 16) - signals.shape[1]
        return positions, np.pad(signals, [(0, 0), (0, spare)])

    def _predict(self, inputs: Inputs) -> Target:
        triangular = self.membership_ == "triangular"
        return np.asarray(infer(self.weights_, *self._arranged(inputs), triangular, int(self.sets)))


def grades(
    positions: Float[Either, "rows grid"],
    shifts: Float[Either, "4 grid sets"],
    triangular: Bool[Array, ""] | bool,
) -> Float[Either, "rows grid sets"]:
    """How far each position, from 0 to 1, belongs to each set. With no shifts the sets are evenly spread."""
    xp: Any = shifts.__array_namespace__()
    gaps = shifts.shape[-1] - 1
    peak, left, right, top = shifts[:, None]
    offset = gaps * positions[:, :, None] - xp.arange(gaps + 1, dtype=shifts.dtype)[None, None] - peak / 2
    steepness = xp.exp(-xp.where(offset < 0, left, right))
    flank = xp.maximum(abs(offset) - 0.1 * xp.exp(top), 0) * steepness / 0.4
    return xp.where(triangular, xp.maximum(1 - abs(offset) * steepness, 0), xp.exp2(-(flank**2)))


def infer(
    weights: Float[Either, " weights"],
    positions: Float[Either, "rows grid"],
    signals: Float[Either, "rows signals"],
    triangular: Bool[Array, ""] | bool,
    sets: int,
) -> Float[Either, " rows"]:
    """The mean of the rules' linear outputs, each weighted by the product of its sets' grades."""
    xp: Any = weights.__array_namespace__()
    rows, size = positions.shape
    shifts, shared, own = xp.split(weights, [4 * size * sets, 4 * size * sets + signals.shape[1]])
    # The floor leaves every row some rule, should training pull two triangles apart.
    belonging = grades(positions, shifts.reshape(4, size, sets), triangular) + 1e-4
    belonging = belonging / belonging.sum(axis=2, keepdims=True)
    firing = belonging[:, 0]
    for axis in range(1, size):
        firing = (firing[:, :, None] * belonging[:, None, axis]).reshape(rows, -1)
    slopes = firing @ own.reshape(sets**size, 1 + size)
    return _SHARED_GAIN * signals @ shared + (slopes * signals[:, : 1 + size]).sum(axis=1)


@functools.partial(jax.jit, static_argnames="sets")
def _train(positions: Array, signals: Array, target: Array, triangular: Array, sets: int) -> evidence.Trained:
    def one_row(weights: Array, position: Array, signal: Array) -> Array | np.ndarray:
        return infer(weights, position[None], signal[None], triangular, sets)[0]

    def linearise(weights: Array) -> evidence.Linearised:
        with_slopes = jax.vmap(jax.value_and_grad(one_row), in_axes=(None, 0, 0), out_axes=(0, 1))
        output, slopes = with_slopes(weights, positions, signals)
        return output - target, slopes

    size = positions.shape[1]
    start = jnp.zeros(4 * size * sets + signals.shape[1] + sets**size * (1 + size), target.dtype)
    groups, penalty = jnp.zeros(len(start), int), jnp.full(1, evidence.FIRST_PENALTY, target.dtype)
    return evidence.train(linearise, start, groups, penalty, signals[:, 0].sum(), jnp.asarray(_STEPS))
