"""One step of an integration, with an estimate of its error."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..physics.model import Inputs, Model, State
from ..physics.parameters import Scalar
from .compiled import row


class Field(NamedTuple):
    """A model under the inputs of one piece, whose time counts from the start of that piece."""

    model: Model
    inputs: Callable[[Scalar], Inputs]
    scales: State

    def __call__(self, elapsed: Scalar, state: State) -> State:
        # A reverse gradient then works the rate out again, which is quicker than keeping all its terms.
        rate = jax.checkpoint(lambda t, state: self.model.rate(state, self.inputs(t)), prevent_cse=False)
        return rate(elapsed, state)


@dataclasses.dataclass(frozen=True)
class Stepper(abc.ABC):
    """A method of integration, and the relative error that it may make in a step."""

    tolerance: float = 1e-7

    error_order: ClassVar[int]
    """The power of the step's length to which its error estimate is proportional."""
    patience: ClassVar[int] = 200_000
    """The most steps between two rows of the inputs, after which the problem counts as too stiff for it."""

    @property
    def stability(self) -> float:
        """The most that a step's length times the fastest rate of relaxation may be, for a change to fade."""
        return np.inf

    @abc.abstractmethod
    def step(self, field: Field, elapsed: Scalar, state: State, length: Scalar) -> tuple[State, State]:
        """The state after a step, and its error."""

    def allowance(self, before: State, after: State, scales: State) -> State:
        """The error that each state may suffer in a step."""
        return self.tolerance * (jnp.maximum(abs(before), abs(after)) + 0.01 * scales)


# Cash and Karp (1990). Column j holds the weight of stage j in each later stage, the result and the error.
_FRACTIONS = np.array([0, 1 / 5, 3 / 10, 3 / 5, 1, 7 / 8])
_WEIGHTS = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [3 / 10, -9 / 10, 6 / 5, 0, 0, 0],
        [-11 / 54, 5 / 2, -70 / 27, 35 / 27, 0, 0],
        [1631 / 55296, 175 / 512, 575 / 13824, 44275 / 110592, 253 / 4096, 0],
        [37 / 378, 0, 250 / 621, 125 / 594, 0, 512 / 1771],
        [-277 / 64512, 0, 6925 / 370944, -6925 / 202752, -277 / 14336, 277 / 7084],
    ]
)


@dataclasses.dataclass(frozen=True)
class Explicit(Stepper):
    """A fifth-order Runge-Kutta pair. Its steps are so cheap that it wins on mildly stiff tanks too.

    Its state may be any pytree.
    """

    tolerance: float = 1e-5

    error_order = 5

    @property
    def stability(self) -> float:
        return 3.2  # At 3.73 a change neither fades nor grows.

    def step(self, field: Callable, elapsed: Scalar, state: Any, length: Scalar) -> tuple[Any, Any]:
        def moved(index: Any, sums: Any) -> Any:
            return jax.tree.map(lambda leaf, total: leaf + length * total, state, row(sums, index))

        # A loop over the stages compiles the model once, not six times.
        def stage(carry: tuple[Any, Any], column: tuple[Any, Any]) -> tuple[tuple[Any, Any], None]:
            (index, sums), (fraction, weights) = carry, column
            slope = field(elapsed + fraction * length, moved(index, sums))
            sums = jax.tree.map(
                lambda total, leaf: total + weights[:, *[None] * leaf.ndim] * leaf[None], sums, slope
            )
            return (index + 1, sums), None

        first = (0, jax.tree.map(lambda leaf: jnp.zeros((len(_WEIGHTS), *leaf.shape)), state))
        sums = jax.lax.scan(stage, first, (jnp.asarray(_FRACTIONS), jnp.asarray(_WEIGHTS.T)))[0][1]
        return moved(len(_FRACTIONS), sums), jax.tree.map(lambda total: length * total[-1], sums)


@dataclasses.dataclass(frozen=True)
class Diffrax(Stepper):
    """Any adaptive solver of diffrax. By default Kvaerno5, which is implicit and the net under the others."""

    solver: Any = None

    error_order = 5
    patience = 20_000

    @property
    def stability(self) -> float:
        import diffrax

        # No explicit method of diffrax has a limit under 2.
        return 1.8 if isinstance(self.solver, diffrax.AbstractERK) else np.inf

    def step(self, field: Field, elapsed: Scalar, state: State, length: Scalar) -> tuple[State, State]:
        import diffrax
        import optimistix

        newton = optimistix.Chord(rtol=self.tolerance / 10, atol=self.tolerance / 1e3)
        solver = self.solver or diffrax.Kvaerno5(root_finder=newton)
        if isinstance(solver, diffrax.AbstractRungeKutta):
            # By default its loop over the stages has reverse derivatives only, and a fit needs forward ones.
            solver = dataclasses.replace(solver, scan_kind="bounded")

        def scaled(elapsed: Any, state: State, _: None) -> State:
            return field(elapsed, state * field.scales) / field.scales

        term = diffrax.ODETerm(scaled)
        interval = (term, elapsed, elapsed + length, state / field.scales, None)
        after, error, _, _, result = solver.step(*interval, solver.init(*interval), False)
        error = jnp.where(result == diffrax.RESULTS.successful, error, jnp.inf)
        return after * field.scales, error * field.scales
