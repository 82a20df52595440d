"""A back-propagation network whose first weights are the best that a particle swarm finds.

The method is that of "Application of a New Architecture Neural Network in Determination of Flocculant
Dosing for Better Controlling Drinking Water Quality".
"""

import functools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from ...solve.compiled import program
from ...solve.cores import available_cores
from ..shelf import Shelf

Population = Float[np.ndarray, "repetitions weights"]

# With the paper's inertia of one, only a cap on their speed holds the particles together.
TOP_SPEED = 0.2
LEARNING_RATE = 0.03
# As many repetitions under one vmap as fit in a core's cache.
_BATCH = 25
_TRAINING_BLOCK, _VALIDATION_BLOCK = 128, 96


class Sample(NamedTuple):
    """Scaled inputs over a last row of ones, their targets, and each one's share of the loss."""

    inputs: Float[Array | np.ndarray, "inputs+1 rows"]
    targets: Float[Array | np.ndarray, " rows"]
    shares: Float[Array | np.ndarray, " rows"]

    @classmethod
    def of(cls, rows: np.ndarray, targets: np.ndarray, emphasis: np.ndarray) -> "Sample":
        """A sample from rows of inputs. The rows run along the last axis, where the processor is fastest."""
        parts = np.vstack([rows.T, np.ones(len(rows))]), targets, emphasis / emphasis.sum()
        return cls(*(np.ascontiguousarray(part, np.float32) for part in parts))

    def shelved(self) -> Shelf:
        """The sample on the device."""
        return Shelf.of(self._replace(inputs=self.inputs.T))


class Draws(NamedTuple):
    """The random numbers of each repetition: first positions, first speeds, and the two pulls."""

    positions: Float[Array | np.ndarray, "*repetitions particles weights"]
    speeds: Float[Array | np.ndarray, "*repetitions particles weights"]
    pulls: Float[Array | np.ndarray, "*repetitions generations 2 particles 1"]


@dataclass(frozen=True)
class Swarm:
    """The settings of the swarm and of the network that it starts. The first four are the paper's.

    Attributes:
        hidden: The tanh units of the one hidden layer.
        particles: The size of the swarm.
        generations: How many times it moves.
        learning_factor: The pull towards a particle's own best place, and towards the swarm's.
        epochs: The passes of back-propagation, with Adam, that follow. The best on validation is kept.
    """

    hidden: int = 6
    particles: int = 20
    generations: int = 20
    learning_factor: float = 1.4
    epochs: int = 300

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not value > 0:
                raise ValueError(f"{name} is {value!r}. Give a positive number.")

    def draw(self, inputs: int, repetitions: int, seed: int) -> Draws:
        """The random numbers for networks with this many inputs."""
        random, weights = np.random.default_rng(seed), self.hidden * (inputs + 2) + 1
        positions, speeds = 2 * random.random((2, repetitions, self.particles, weights), np.float32) - 1
        pulls = random.random((repetitions, self.generations, 2, self.particles, 1), np.float32)
        return Draws(positions, TOP_SPEED * speeds, pulls)

    def train(
        self, training: Sample, validation: Sample, repetitions: int = 1, seed: int = 0
    ) -> tuple[Population, Float[np.ndarray, "repetitions generations"]]:
        """Each repetition's trained weights, and its swarm's least error at each generation."""
        if repetitions < 1:
            raise ValueError(f"repetitions is {repetitions}. Give at least 1.")
        draws = self.draw(len(training.inputs) - 1, repetitions, seed)
        shelves = training.shelved(), validation.shelved()

        def run(first: int) -> tuple[np.ndarray, np.ndarray]:
            batch = Draws(*(part[first : first + _BATCH] for part in draws))
            return jax.device_get(_repeat(self, batch, *shelves))

        # XLA keeps such small operations on one core, so the batches take a core each.
        with ThreadPoolExecutor(available_cores()) as pool:
            weights, errors = zip(*pool.map(run, range(0, repetitions, _BATCH)), strict=True)
        return np.concatenate(weights), np.concatenate(errors)

    def predict(self, population: Population, rows: np.ndarray) -> Float[np.ndarray, "repetitions rows"]:
        """Each network's output."""
        inputs = np.vstack([rows.T, np.ones(len(rows))])
        layers = (_layers(self.hidden, weights) for weights in population)
        return np.stack([outer @ np.tanh(inner @ inputs) + bias for inner, outer, bias in layers])

    def olden(self, population: Population) -> Float[np.ndarray, "repetitions inputs"]:
        """Olden's importance: each input's summed products of weights, as a signed share of all inputs'."""
        layers = (_layers(self.hidden, weights) for weights in population)
        products = np.stack([outer @ inner[:, :-1] for inner, outer, _ in layers])
        return products / abs(products).sum(axis=1, keepdims=True)


def _layers(hidden: int, weights: Array | np.ndarray) -> tuple:
    return weights[: -hidden - 1].reshape(hidden, -1), weights[-hidden - 1 : -1], weights[-1]


def _error(hidden: int, block: Sample, weights: Array) -> Array:
    inner, outer, bias = _layers(hidden, weights)
    return (outer @ jnp.tanh(inner @ block.inputs.T) + bias - block.targets) ** 2 @ block.shares


@program(static=1, wide=True)
def _repeat(swarm: Swarm, draws: Draws, training: Shelf, validation: Shelf) -> tuple[Array, Array]:
    def once(draws: Draws) -> tuple[Array, Array]:
        start, errors = _fly(swarm, draws, training)
        return _back_propagate(swarm, start, training, validation), errors

    return jax.vmap(once)(draws)


def _fly(swarm: Swarm, draws: Draws, training: Shelf) -> tuple[Array, Array]:
    def generation(state: tuple, pulls: Array) -> tuple[tuple, Array]:
        positions, speeds, best, least = state
        towards = pulls[0] * (best - positions) + pulls[1] * (best[least.argmin()][None] - positions)
        speeds = jnp.clip(speeds + swarm.learning_factor * towards, -TOP_SPEED, TOP_SPEED)
        positions = positions + speeds
        errors = errors_at(positions)
        best, least = jnp.where((errors < least)[:, None], positions, best), jnp.minimum(errors, least)
        return (positions, speeds, best, least), least.min()

    def errors_at(positions: Array | np.ndarray) -> Array:
        # One particle at a time, across all repetitions, stays within the processor's cache.
        return training.total(
            lambda block: jax.lax.map(functools.partial(_error, swarm.hidden, block), positions),
            _TRAINING_BLOCK,
        )

    first = (draws.positions, draws.speeds, draws.positions, errors_at(draws.positions))
    (_, _, best, least), history = jax.lax.scan(generation, first, jnp.asarray(draws.pulls))
    return best[least.argmin()], history


def _back_propagate(swarm: Swarm, start: Array, training: Shelf, validation: Shelf) -> Array:
    adam = optax.adam(LEARNING_RATE)

    def validated(weights: Array) -> Array:
        return validation.total(lambda block: _error(swarm.hidden, block, weights), _VALIDATION_BLOCK)

    def epoch(state: tuple, _: None) -> tuple[tuple, None]:
        weights, optimiser, best, least = state
        gradient = training.total(
            lambda block: jax.grad(_error, 2)(swarm.hidden, block, weights), _TRAINING_BLOCK
        )
        update, optimiser = adam.update(gradient, optimiser)
        weights = weights + update
        error = validated(weights)
        return (weights, optimiser, jnp.where(error < least, weights, best), jnp.fmin(error, least)), None

    first = (start, adam.init(start), start, validated(start))
    return jax.lax.scan(epoch, first, length=swarm.epochs)[0][2]
