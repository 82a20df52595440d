"""Exponential steps, for a model in which a few states relax by themselves far faster than the rest move."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..physics.model import State
from ..physics.parameters import Scalar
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
    """

    tolerance: float = 3e-3

    error_order = 3

    def step(self, field: Field, elapsed: Scalar, state: State, length: Scalar) -> tuple[State, State]:
        core: Any = field.model.core
        rates, transport = core.relaxation(state, field.model.core_inputs(field.inputs(elapsed)))
        z = jnp.maximum(length * rates - _EXPLICIT_REACH, 0)
        # The phi functions of -z, for the approximation exp(-z) = 1 / (1 + z + z^2 / 2 + z^3 / 6).
        decay = 1 / (1 + z * (1 + z * (1 / 2 + z * (1 / 6))))
        phi1, phi2 = (1 + z * (1 / 2 + z * (1 / 6))) * decay, (1 / 2 + z * (1 / 3 + z * (1 / 6))) * decay
        curvature = (1 + z) * (1 / 3) * decay
        halfway = (1 / 2 + z / 8) / (1 + z * (1 / 2 + z / 8))

        # A loop over the stages compiles the model once, not three times.
        def stage(carry: tuple, fraction: Scalar) -> tuple[tuple, None]:
            move, last, before, _ = carry
            push = length * field(elapsed + fraction * length, state + move) + z * move
            return (jnp.where(fraction == 0, phi1, halfway / 2) * (push + last), push, last, before), None

        blank: Any = (jnp.zeros_like(state),) * 4
        _, middle, end, start = jax.lax.scan(stage, blank, jnp.asarray(np.array([0, 1, 0.5])))[0]
        error = curvature * (2 * middle - start - end)
        after = state + phi1 * start + phi2 * (end - start) + error
        # At rest no error shows, yet a step that outruns the flows would ruin the derivatives.
        overreach = (length * transport / _TRANSPORT_REACH) ** self.error_order
        return after, jnp.maximum(
            abs(error) * core.error_weights, overreach * self.allowance(state, after, field.scales)
        )
