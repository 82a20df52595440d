"""The adaptive neuro-fuzzy inference system (Jang 1993) on a grid of rules, as a scikit-learn regressor."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ...data.names import suggest
from ...solve.compiled import program, room_for
from ..features import require_count
from ..shelf import Shelf, widened
from . import evidence, selection
from .regressors import StandardisedRegressor
from .selection import Inputs, Target

Either = Array | np.ndarray
Rules = Float[Either, "rules grid sets"]

MAX_RULES = 128
_KINDS = ("gaussian", "triangular")
_STEPS = 25
# A smaller grid trains as part of one with up to this many rules, so that they share a program.
_SHARED_RULES = 16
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

        room = max(size, int(math.log(_SHARED_RULES + 0.5, sets)))
        (positions, signals), rules = self._arranged(inputs), rule_table(size, sets)
        shelf = Shelf.of((widened(positions, room), signals, target))
        table = np.zeros((sets**room, room, sets), np.float32)
        table[: len(rules), :size] = rules
        kinds = [self.membership] if self.membership else _KINDS
        fits = {kind: jax.device_get(_train(shelf, table, kind == "triangular")) for kind in kinds}
        self.membership_ = max(fits, key=lambda kind: float(fits[kind].evidence))
        shifts, shared, own = _parts(np.asarray(fits[self.membership_].weights, float), table)
        self.weights_ = np.concatenate([shifts[:, :size], shared, own[: len(rules), : 1 + size]], axis=None)

    def _arranged(self, inputs: Inputs) -> tuple[Inputs, Inputs]:
        """Each row's place on the grid, and its signals: one, the grid's inputs, then the others."""
        positions = np.clip((inputs - self.low_) / self.span_, 0, 1)[:, self.grid_]
        signals = np.c_[np.ones(len(inputs)), inputs[:, self.grid_], np.delete(inputs, self.grid_, axis=1)]
        return positions, widened(signals, room_for(signals.shape[1], 16))

    def _predict(self, inputs: Inputs) -> Target:
        rules, triangular = rule_table(len(self.grid_), int(self.sets)), self.membership_ == "triangular"
        return np.asarray(infer(self.weights_, *self._arranged(inputs), rules, triangular))


def rule_table(size: int, sets: int) -> Rules:
    """For each combination of sets, a one at the set that it takes of each input."""
    return np.eye(sets)[list(itertools.product(range(sets), repeat=size)), :]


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
    rules: Rules,
    triangular: Bool[Array, ""] | bool,
) -> Float[Either, " rows"]:
    """The mean of the rules' linear outputs, each weighted by the product of its sets' grades."""
    xp: Any = weights.__array_namespace__()
    shifts, shared, own = _parts(weights, rules)
    # The floor leaves every row some rule, should training pull two triangles apart.
    belonging = grades(positions, shifts, triangular) + 1e-4
    belonging = belonging / belonging.sum(axis=2, keepdims=True)
    # A spare rule has no sets, and never fires.
    firing = xp.exp(xp.tensordot(xp.log(belonging), rules, ((1, 2), (1, 2)))) * rules[:, 0].sum(axis=1)[None]
    return _SHARED_GAIN * signals @ shared + ((firing @ own) * signals[:, : own.shape[1]]).sum(axis=1)


def _parts(weights: Float[Either, " weights"], rules: Rules) -> tuple[Either, Either, Either]:
    """The shifts of the sets, the line that all rules share, and each rule's own line."""
    count, size, sets = rules.shape
    first, last = 4 * size * sets, -count * (1 + size)
    return weights[:first].reshape(4, size, sets), weights[first:last], weights[last:].reshape(count, -1)


@program(static=0)
def _train(shelf: Shelf, rules: Array, triangular: Array) -> evidence.Trained:
    def one_row(weights: Array, position: Array, signal: Array, target: Array) -> Array | np.ndarray:
        return infer(weights, position[None], signal[None], rules, triangular)[0] - target

    def linearise(weights: Array) -> evidence.Linearised:
        with_slopes = jax.vmap(jax.value_and_grad(one_row), in_axes=(None, 0, 0, 0), out_axes=(0, 1))
        return lambda block: with_slopes(weights, *block)

    (count, size, sets), signals = rules.shape, shelf.rows[1].shape[1]
    start = jnp.zeros(4 * size * sets + signals + count * (1 + size), rules.dtype)
    groups, penalty = jnp.zeros(len(start), int), jnp.full(1, evidence.FIRST_PENALTY, rules.dtype)
    return evidence.train(linearise, start, groups, penalty, shelf, jnp.asarray(_STEPS))
