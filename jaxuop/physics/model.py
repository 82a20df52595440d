"""What a unit or a plant declares. Simulation and every kind of fit are derived from it."""

import abc
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..data.signals import Input
from .parameters import Parametrised, Scalar

if TYPE_CHECKING:
    from .derived import Derived

State = Float[Array, " states"]
Inputs = Mapping[str, Scalar]


class Model(Parametrised):
    """States that change at a rate, under inputs that vary in time."""

    time_unit: ClassVar[str] = "d"

    @property
    @abc.abstractmethod
    def states(self) -> dict[str, str | None]:
        """The name and unit of each state, in the order of the state vector."""

    @property
    @abc.abstractmethod
    def inputs(self) -> tuple[Input, ...]:
        """The inputs that it reads."""

    @abc.abstractmethod
    def rate(self, state: State, inputs: Inputs) -> State:
        """The time derivative of the state."""

    @abc.abstractmethod
    def guess(self, inputs: Inputs) -> State:
        """A state of the right size, from which the steady state is sought."""

    @property
    def stiffness(self) -> str:
        """Where the fast modes of its rate lie, from which a stepper is chosen."""
        return "mild"

    @property
    def measurables(self) -> dict[str, str | None]:
        """The name and unit of everything that `measure` gives."""
        return self.states

    def measure(self, state: State, inputs: Inputs) -> dict[str, Scalar]:
        """What a sensor could read."""
        return dict(zip(self.states, state, strict=True))

    def readings(self, state: State, inputs: Inputs) -> Float[Array, " measurables"]:
        """All that `measure` gives, as one vector. A model with hundreds of readings builds it in blocks."""
        measured = self.measure(state, inputs)
        return jnp.stack([measured[name] for name in self.measurables])

    def scales(self, start: State, inputs: Inputs) -> State:
        """A positive, typical size for each state, against which errors are judged."""
        sizes = jnp.maximum(abs(start), abs(self.guess(inputs)))
        return jnp.maximum(sizes, jnp.where(sizes.max() > 0, 1e-4 * sizes.max(), 1e-12))

    def starts_steady(self, inputs: Inputs) -> Array | bool:
        """Whether the default start under these mean inputs is the steady state. If not, it is all zero."""
        return True

    def needs_start(self, inputs: Inputs) -> bool:
        """Whether no default start makes sense under these mean inputs."""
        return not self.starts_steady(inputs)

    def constrain(self, start: State, inputs: Inputs) -> State:
        """The start state with whatever the model itself dictates."""
        return start

    def retention_times(self, inputs: Inputs) -> dict[str, float]:
        """The hydraulic retention time of each unit."""
        return {}

    def check_inputs(self, inputs: Mapping[str, Any]) -> None:
        """Refuse inputs that it cannot run on. Each is given over the whole span, as an array."""

    def obstacle(self, state: State, inputs: Inputs) -> str | None:
        """Why a run cannot go on from this state, if the model itself can tell."""

    def prepared(self) -> "Model":
        """The same model, with what depends on its parameters alone worked out before a loop of steps."""
        return self

    def calmed(self) -> "Model":
        """A model with the same steady states, and without the fast instabilities that would hide them."""
        return self

    @property
    def core(self) -> "Model":
        """The unit inside whatever formulas wrap it."""
        return self

    def with_core(self, core: "Model") -> "Model":
        """The same formulas around another unit."""
        return core

    def core_inputs(self, inputs: Inputs) -> Inputs:
        """The inputs as that unit sees them."""
        return inputs

    def derive(
        self,
        inputs: Mapping[str, str | Callable] | None = None,
        outputs: Mapping[str, str | Callable] | None = None,
        **parameters: float,
    ) -> "Derived":
        """The model with inputs worked out from other columns, or with further things to observe.

        Args:
            inputs: Formulas for the model's inputs, as in `{"kla": "alpha * Q_air"}`.
            outputs: Formulas for what sensors read, as in `{"probe": "S_O + offset"}`.
            **parameters: First values of the new parameters, which can be fitted like any other.
        """
        from .derived import Derived

        return Derived(self, inputs or {}, outputs or {}, parameters)
