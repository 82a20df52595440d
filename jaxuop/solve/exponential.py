"""Exponential steps, for a model in which a few states relax by themselves far faster than the rest move."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..physics.model import State
from ..physics.parameters import Scalar
from ..physics.stored import stored
from .compiled import with_row
from .steppers import Field, Stepper

# Explicit steps are stable, and more accurate than damped ones, up to this product of length and rate.
_EXPLICIT_REACH = 1.0
# The longest step, over the time scale of the fastest transport.
_TRANSPORT_REACH = 1.0


@dataclasses.dataclass(frozen=True)
class Exponential(Stepper):
    """The third-order pair of Cox and Matthews (2002), on the diagonal that the model's `relaxation` gives.

    Oxygen in an unaerated tank relaxes in seconds, which holds an explicit method to steps of seconds.
    Here each state's own relaxation is integrated exactly, at a cost that is linear in the number of states.
    Its state may also be a pair: the model's own, and the derivatives of that.
    """

    tolerance: float = 3e-3

    error_order = 3
    # Even at rest it takes hundreds of steps a day, and two rows may be years apart.
    patience = 3_000_000

    def step(self, field: Field, elapsed: Scalar, state: Any, length: Scalar) -> tuple[Any, Any]:
        core: Any = field.model.core
        own = jax.tree.leaves(state)[0]
        rates, transport = core.relaxation(own, field.model.core_inputs(field.inputs(elapsed)))
        z = jnp.maximum(length * rates - _EXPLICIT_REACH, 0)
        # The phi functions of -z, for the approximation exp(-z) = 1 / (1 + z + z^2 / 2 + z^3 / 6).
        decay = 1 / (1 + z * (1 + z * (1 / 2 + z * (1 / 6))))
        phi1, phi2 = (1 + z * (1 / 2 + z * (1 / 6))) * decay, (1 / 2 + z * (1 / 3 + z * (1 / 6))) * decay
        curvature = (1 + z) * (1 / 3) * decay
        halfway = (1 / 2 + z / 8) / (1 + z * (1 / 2 + z / 8))

        # A loop over the stages compiles the model once, not three times. They are at 0, 1 and 1/2.
        def stage(index: Any, pushes: Any) -> Any:
            weight = jnp.where(index == 1, phi1, halfway / 2)
            moves = jax.tree.map(lambda push: _by_state(weight, push[0] + push[1]), pushes)
            moved = jax.tree.map(lambda leaf, move: stored(leaf + move), state, moves)
            slopes = field(elapsed + jnp.where(index == 2, 0.5, index) * length, moved)
            push = jax.tree.map(lambda slope, move: length * slope + _by_state(z, move), slopes, moves)
            return with_row(pushes, index, push)

        def error_of(push: Array) -> Array:
            return _by_state(curvature, 2 * push[2] - push[0] - push[1])

        def result_of(leaf: Array, push: Array) -> Array:
            return leaf + _by_state(phi1, push[0]) + _by_state(phi2, push[1] - push[0]) + error_of(push)

        pushes = jax.lax.fori_loop(0, 3, stage, jax.tree.map(lambda leaf: jnp.zeros((3, *leaf.shape)), state))
        after = jax.tree.map(result_of, state, pushes)
        # At rest no error shows, yet a step that outruns the flows would ruin the derivatives.
        overreach = (length * transport / _TRANSPORT_REACH) ** self.error_order
        least = overreach * self.allowance(own, jax.tree.leaves(after)[0], field.scales)
        error = jnp.maximum(abs(error_of(jax.tree.leaves(pushes)[0])) * core.error_weights, least)
        return after, jax.tree.map(lambda _: error, state)


def _by_state(factors: State, array: Array) -> Array:
    """The array with a factor on each row."""
    return factors[:, *[None] * (array.ndim - 1)] * array
