"""The neural ODE that knows no physics."""

import functools
from collections.abc import Sequence
from numbers import Integral
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...data.names import split_label
from ...data.signals import Input
from ..model import Inputs, Model, State
from .learner import Learner, Record, Weights

Vector = Float[Array | np.ndarray, " states+inputs"]

# A hidden unit's input varies by about this much over the record, so that it bends without saturating.
_SLOPE = 0.4
# The prior on the scaled rate, from the linear bypass and from the hidden layer as a whole.
_BYPASS, _HIDDEN = 2.0, 4.0


class NeuralODE(Model, Learner):
    """A network from the states and the inputs to the states' rates. Fit it with `unknown="network"`.

    It has one layer of fixed tanh units and a linear bypass. Nothing in it conserves mass or keeps a state
    positive: where the flows are known, prefer `Hybrid`.

    Args:
        states: The observed columns that it follows. A name may carry its unit, as in `"Y [g/m3]"`.
        inputs: The columns that drive them.
        width: The number of hidden units.
        time_unit: The unit of its clock.
    """

    state_labels: tuple[str, ...] = eqx.field(static=True)
    input_labels: tuple[str, ...] = eqx.field(static=True)
    width: int = eqx.field(static=True)
    clock_unit: str = eqx.field(static=True)
    centres: Vector = eqx.field(repr=False)
    spreads: Vector = eqx.field(repr=False)
    paces: Float[Array | np.ndarray, " states"] = eqx.field(repr=False)
    weights: Weights

    def __init__(
        self,
        states: str | Sequence[str],
        inputs: str | Sequence[str] = (),
        width: int = 20,
        time_unit: str = "d",
    ) -> None:
        self.state_labels, self.input_labels = (
            (labels,) if isinstance(labels, str) else tuple(labels) for labels in (states, inputs)
        )
        names = [split_label(label)[0] for label in self.state_labels + self.input_labels]
        if not self.state_labels or len(set(names)) < len(names):
            raise ValueError(
                f"A NeuralODE needs a state, and a name of its own for each column, not {names}."
            )
        if not (isinstance(width, Integral) and width >= 0):
            raise ValueError(f"width is {width!r}, but must be a whole number of hidden units.")
        self.width, self.clock_unit = int(width), time_unit
        self.centres, self.spreads = np.zeros(len(names)), np.ones(len(names))
        self.paces, self.weights = np.ones(len(self.state_labels)), 0 * self.deviations

    @property
    def time_unit(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.clock_unit

    @property
    def states(self) -> dict[str, str | None]:
        return dict(map(split_label, self.state_labels))

    @property
    def inputs(self) -> tuple[Input, ...]:
        return tuple(Input(*split_label(label), signed=True) for label in self.input_labels)

    @property
    def deviations(self) -> Float[np.ndarray, " weights"]:
        row = [_BYPASS] * (1 + len(self.centres)) + [_HIDDEN / max(self.width, 1) ** 0.5] * self.width
        return np.tile(row, len(self.state_labels))

    def scaled(self, record: Record) -> Self:
        for name in self.states.keys() - set(record.observed):
            raise ValueError(f"A NeuralODE learns only what is observed. Observe {name!r}, or leave it out.")
        names = [*self.states, *(spec.name for spec in self.inputs)]
        centres, spreads = np.array([(seen.mean(), seen.std()) for seen in map(record.values, names)]).T
        spreads = np.where(spreads > 1e-9 * abs(centres), spreads, list(map(record.size, names)))
        return self.having(centres=centres, spreads=spreads, paces=spreads[: len(self.states)] / record.time)

    def rate(self, state: State, inputs: Inputs) -> State:
        scaled = (
            jnp.stack([*state, *(inputs[spec.name] for spec in self.inputs)]) - self.centres
        ) / self.spreads
        mixing, biases = _hidden_layer(len(scaled), self.width)
        hidden = jnp.tanh((mixing * scaled[None]).sum(axis=1) + biases)
        features = jnp.concatenate([jnp.ones(1), scaled, hidden])
        # Untrained, each state returns to its mean, which gives the search a stable start.
        learned = (self.weights.reshape(len(state), -1) * features[None]).sum(axis=1)
        return jnp.multiply(self.paces, learned - scaled[: len(state)])

    def guess(self, inputs: Inputs) -> State:
        return jnp.asarray(self.centres[: len(self.states)])

    def scales(self, start: State, inputs: Inputs) -> State:
        return jnp.maximum(abs(start), self.spreads[: len(start)])


@functools.cache
def _hidden_layer(count: int, width: int) -> tuple[Float[np.ndarray, "width count"], np.ndarray]:
    # NumPy keeps this generator's stream the same in every release, so stored weights stay valid.
    directions = np.random.RandomState(0).standard_normal((width, count))
    return _SLOPE * directions / np.linalg.norm(directions, axis=1, keepdims=True), np.linspace(-1, 1, width)
