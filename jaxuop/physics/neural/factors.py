"""The network of a hybrid: positive factors, each a smooth function of some concentrations.

A hidden unit is log(1 + c / K) for a fixed K, which is a softplus of log c, and the output is exponentiated.
A factor is thus a product of powers of saturation terms: finite at zero, and a power law past the data.
"""

import dataclasses
import functools
import itertools
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .learner import Weights

# The K of each unit, over the typical concentration.
_KNEES = np.geomspace(0.01, 10, 8)
# Units on two concentrations, for rates that turn on a ratio, as hydrolysis does.
_RATIOS = (0.1, 1.0, 10.0)
# The priors: a factor of thirty on the level, and half an order of reaction at each knee.
_LEVEL, _KNEE, _RATIO = np.log(30), 0.5, 0.2


@dataclasses.dataclass(frozen=True)
class Factors:
    """For each output, by name, the concentrations that it reads."""

    reads: tuple[tuple[str, tuple[str, ...]], ...]

    @property
    def inputs(self) -> tuple[str, ...]:
        """Every concentration that some output reads."""
        return tuple(dict.fromkeys(name for _, names in self.reads for name in names))

    @property
    def deviations(self) -> Float[np.ndarray, " weights"]:
        """The standard deviation of each weight's prior."""
        return np.concatenate([[_LEVEL, *_hidden_layer(len(names))[2]] for _, names in self.reads])

    def __call__(self, weights: Weights, sizes: Any, c: Mapping[str, Any]) -> dict[str, Float[Array, ""]]:
        """Each factor at the concentrations `c`, whose typical values are `sizes`."""
        scaled = {name: abs(c[name]) / sizes[place] for place, name in enumerate(self.inputs)}
        factors, first = {}, 0
        for output, names in self.reads:
            mixing, biases, _ = _hidden_layer(len(names))
            # Sums of products in place of matrix products, so that the solver's loop stays one kernel.
            hidden = jnp.log(
                biases + sum(row * scaled[name] for row, name in zip(mixing, names, strict=True))
            )
            own = weights[first : first + 1 + len(biases)]
            factors[output], first = jnp.exp(own[0] + (own[1:] * hidden).sum()), first + len(own)
        return factors


@functools.cache
def _hidden_layer(count: int) -> tuple[Float[np.ndarray, "inputs units"], np.ndarray, np.ndarray]:
    """The fixed weights and biases, with which each unit is zero at the typical point; and its prior."""
    one = np.eye(count)
    units = [(*row, knee, _KNEE) for row in one for knee in _KNEES]
    for first, second in itertools.combinations(one, 2):
        units += [(*(first + ratio * second), _KNEES[0], _RATIO) for ratio in _RATIOS]
    table = np.reshape(units, (-1, count + 2)).T
    total = table[:-1].sum(axis=0)
    return table[:-2] / total, table[-2] / total, table[-1]
