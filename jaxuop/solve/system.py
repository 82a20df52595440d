"""A model and the names of its inputs as a function of plain vectors, which is what compiled code takes."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..physics.model import Inputs, Model, State

Values = Float[Array | np.ndarray, " values"]
InputVector = Float[Array | np.ndarray, " inputs"]


@dataclasses.dataclass(frozen=True)
class System:
    """Everything about a model but its numbers. It is hashable, so equal ones share their compiled code."""

    tree: Any
    leaves: tuple[Any, ...]
    """For each leaf of the model, a `_Slot` if it is a number and otherwise the leaf itself."""
    inputs: tuple[str, ...]
    dosed: tuple[int, ...]

    @classmethod
    def of(
        cls, model: Model, inputs: tuple[str, ...], dosed: tuple[str, ...] = ()
    ) -> tuple["System", Values]:
        """The system, and the model's numbers as one vector."""
        leaves, tree = jax.tree.flatten(model)
        numeric = [_is_real(leaf) for leaf in leaves]
        numbers = [leaf for leaf, real in zip(leaves, numeric, strict=True) if real]
        shapes = [getattr(leaf, "shape", ()) for leaf in leaves]
        xp = jnp if any(isinstance(leaf, jax.core.Tracer) for leaf in numbers) else np
        values = xp.concatenate([xp.ravel(leaf) for leaf in numbers]) if any(shapes) else xp.array(numbers)
        slots = tuple(
            _Slot(shape) if real else leaf for leaf, shape, real in zip(leaves, shapes, numeric, strict=True)
        )
        states = list(model.states) if dosed else []
        return cls(tree, slots, inputs, tuple(map(states.index, dosed))), values.astype(float)

    def model(self, values: Values) -> Model:
        """The model with these numbers."""
        shapes = [leaf.shape for leaf in self.leaves if isinstance(leaf, _Slot)]
        xp: Any = np if isinstance(values, np.ndarray) else jnp
        # Taken apart at once, which traces sooner, and lets a gradient be put together at once.
        if any(shapes):
            parts = xp.split(values, np.cumsum([math.prod(shape) for shape in shapes])[:-1])
            numbers = (part.reshape(shape)[()] for part, shape in zip(parts, shapes, strict=True))
        else:
            numbers = iter(values if xp is np else jnp.unstack(values))
        return self.tree.unflatten(
            [next(numbers) if isinstance(leaf, _Slot) else leaf for leaf in self.leaves]
        )

    def named(self, inputs: InputVector) -> Inputs:
        """The inputs by name."""
        return dict(zip(self.inputs, inputs, strict=True))

    def dose(self, state: State, amounts: Float[Array | np.ndarray, " dosed"]) -> State:
        """The state after a dose."""
        for place, amount in zip(self.dosed, amounts, strict=True):
            state = state + amount * (np.arange(len(state)) == place)
        return state

    def read(self, names: tuple[str, ...], state: State, inputs: InputVector, values: Values) -> Array:
        """As `measure`, for the model with these numbers."""
        return self.measure(self.model(values), state, inputs, names)

    def measure(self, model: Model, state: State, inputs: InputVector, names: tuple[str, ...]) -> Array:
        """What the named sensors read."""
        if names == tuple(model.measurables):
            return model.readings(state, self.named(inputs))
        measured: Mapping[str, Any] = model.measure(state, self.named(inputs))
        return jnp.stack([measured[name] for name in names])


@dataclasses.dataclass(frozen=True)
class _Slot:
    shape: tuple[int, ...]


def _is_real(leaf: Any) -> bool:
    return isinstance(leaf, (float, np.floating, np.ndarray, jax.Array))
