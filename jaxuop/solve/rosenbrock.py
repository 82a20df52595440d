"""Linearly implicit steps, for a model that gives its Jacobian in banded form."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..physics.model import State
from ..physics.parameters import Scalar
from .banded import solver
from .compiled import row
from .steppers import Field, Stepper

# RODAS, of Hairer and Wanner (1996). Column j holds the weight of stage j in each stage's state, each stage's
# right-hand side, the result, the two bends of the path to it, and the error.
_DIAGONAL = 0.25
_FRACTIONS = np.array([0, 0.386, 0.21, 0.63, 1, 1])
_DRIFTS = np.array([0.25, -0.1043, 0.1035, -0.0362, 0, 0])
_LAST = [1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895]
_STATES = [
    [],
    [1.544],
    [0.9466785280815826, 0.2557011698983284],
    [3.314825187068521, 2.896124015972201, 0.9986419139977817],
    _LAST,
    [*_LAST, 1],
]
_TARGETS = [
    [],
    [-5.6688],
    [-2.430093356833875, -0.2063599157091915],
    [-0.1073529058151375, -9.594562251023355, -20.47028614809616],
    [7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616],
    [8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054],
]
_BENDS = [
    [10.12623508344586, -7.487995877610167, -34.80091861555747, -7.992771707568823, 1.025137723295662],
    [-0.6762803392801253, 6.087714651680015, 16.43084320892478, 24.76722511418386, -6.594389125716872],
]
_ROWS = [*_STATES, *_TARGETS, [*_LAST, 1, 1], *_BENDS, [0, 0, 0, 0, 0, 1]]
_WEIGHTS = np.array([np.pad(weights, (0, 6 - len(weights))) for weights in _ROWS])


@dataclasses.dataclass(frozen=True)
class Rosenbrock(Stepper):
    """A fourth-order, L-stable pair. It needs no iteration, and conserves whatever the model conserves."""

    tolerance: float = 1e-4

    error_order = 4

    def step(self, field: Field, elapsed: Scalar, state: State, length: Scalar) -> tuple[State, State]:
        curve, error = self.curve(field, elapsed, state, length)
        return curve[0], error

    def curve(
        self, field: Field, elapsed: Scalar, state: State, length: Scalar
    ) -> tuple[Float[Array, "3 states"], State]:
        """The state after a step with the path's two bends, and the error.

        At the share s of the step, the path lies s (1 - s) (first + s second) off the straight line.
        """
        bed: Any = field.model.core
        jacobian = bed.jacobian(state, field.model.core_inputs(field.inputs(elapsed)))
        solve = solver(np.array([[1 / _DIAGONAL]]), jax.tree.map(lambda part: length * part[None], jacobian))
        drift = jax.jvp(lambda time: field(time, state), (elapsed,), (length**2,))[1]

        def stage(carry: tuple, column: tuple) -> tuple[tuple, None]:
            (index, sums), (fraction, share, weights) = carry, column
            slope = field(elapsed + fraction * length, state + row(sums, index))
            change = solve((length * slope + row(sums, index + 6) + share * drift)[None])
            return (index + 1, sums + weights[:, None] * change), None

        first: Any = (0, jnp.zeros((len(_WEIGHTS), len(state))))
        _, sums = jax.lax.scan(stage, first, jax.tree.map(jnp.asarray, (_FRACTIONS, _DRIFTS, _WEIGHTS.T)))[0]
        return jnp.concatenate([state[None] + sums[-4:-3], sums[-3:-1]]), sums[-1]
