"""The small network that each window has: tanh units on a fixed hidden layer, and a linear bypass.

Its weights are kept as its values at the collocation points. They map linearly to the output layer, and
are far better conditioned.
"""

import functools
from typing import NamedTuple

import numpy as np
import scipy.special
from jaxtyping import Float

# Gentle units, whose combinations follow any smooth curve closely.
_SLOPE = 0.25


class Layer(NamedTuple):
    """A network over the fraction of a window that has passed. It starts at zero, by construction."""

    points: Float[np.ndarray, " units"]
    """Radau's collocation points. The last is the window's end, which keeps stiff equations stable."""
    biases: Float[np.ndarray, " units-1"]

    @classmethod
    @functools.cache
    def of(cls, units: int) -> "Layer":
        """The layer with this many units, the bypass included."""
        inner = (scipy.special.roots_jacobi(units - 1, 1, 0)[0] + 1) / 2
        return cls(np.append(inner, 1.0), np.linspace(-1.0, 0.6, units - 1))

    def _hidden(self, fractions: Float[np.ndarray, " n"]) -> tuple[np.ndarray, np.ndarray]:
        """The units' outputs and their derivatives."""
        active = np.tanh(_SLOPE * fractions[:, None] + self.biases)
        outputs = np.column_stack([fractions, active - np.tanh(self.biases)])
        return outputs, np.column_stack([np.ones(len(fractions)), _SLOPE * (1 - active**2)])

    def at(
        self, fractions: Float[np.ndarray, " n"]
    ) -> tuple[Float[np.ndarray, "n units"], Float[np.ndarray, "n units"]]:
        """The matrices that take the weights to the network's values and to its derivatives."""
        own = self._hidden(self.points)[0]
        values, slopes = (np.linalg.solve(own.T, hidden.T).T for hidden in self._hidden(fractions))
        return values, slopes
