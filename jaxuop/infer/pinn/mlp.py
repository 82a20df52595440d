"""The network of Li, Spelman and Sansalone (2024): one tanh perceptron over the whole span."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Layers = list[tuple[Float[Array | np.ndarray, "outputs inputs"], Float[Array | np.ndarray, " outputs"]]]


@dataclasses.dataclass(frozen=True)
class MLP:
    """A fully connected tanh network from time to the states.

    Attributes:
        width: Units in each hidden layer.
        depth: Hidden layers.
        points: Collocation points, drawn as a Latin hypercube.
        seed: For those points and the first weights.
    """

    width: int = 32
    depth: int = 3
    points: int = 1000
    seed: int = 0

    def __post_init__(self) -> None:
        if min(self.width, self.depth, self.points) < 1:
            raise ValueError(f"{self} needs a width, a depth and a number of points of at least 1.")

    def first_weights(self, inputs: int, outputs: int) -> Layers:
        """Glorot's weights, but for a first layer whose units switch all over the domain."""
        random = np.random.default_rng(self.seed)
        sizes = [self.width] * self.depth + [outputs]
        slopes = random.normal(size=(self.width, inputs)) * self.width ** (1 / inputs) / 2
        layers: Layers = [(slopes, -(slopes * random.uniform(-1, 1, slopes.shape)).sum(axis=1))]
        for before, after in itertools.pairwise(sizes):
            layers.append(
                (random.normal(size=(after, before)) * np.sqrt(2 / (before + after)), np.zeros(after))
            )
        return [*layers[:-1], (0.1 * layers[-1][0], layers[-1][1])]

    def collocation(self, dimensions: int) -> Float[np.ndarray, "points dimensions"]:
        """Points in the unit cube, one in each stratum of each axis."""
        random = np.random.default_rng(self.seed)
        shape = (self.points, dimensions)
        return (np.argsort(random.random(shape), axis=0) + random.random(shape)) / self.points

    @staticmethod
    def apply(layers: Layers, place: Float[Array, " dimensions"]) -> Float[Array, " outputs"]:
        """The network's output at a place in the unit cube."""
        signal = 2 * place - 1
        for weights, biases in layers[:-1]:
            signal = jax.nn.tanh(weights @ signal + biases)
        return jnp.asarray(layers[-1][0] @ signal + layers[-1][1])
