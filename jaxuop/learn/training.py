"""The one compiled loop that trains every network: Adam on shuffled batches, with early stopping."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike

from ..solve.compiled import program
from .networks import Architecture, Weights, Windows, assemble, evaluate, initial_weights
from .shelf import Shelf

STEPS_PER_CHECK = 50
_MOST_VALIDATION_ROWS = 2048
_VALIDATION_BLOCK = 64


@dataclass(frozen=True)
class Scale:
    """The mean and standard deviation of each column. One that never varied standardises to zero."""

    mean: Float[np.ndarray, " columns"]
    deviation: Float[np.ndarray, " columns"]

    @classmethod
    def of(cls, rows: ArrayLike) -> "Scale":
        """The scale of these rows, with NaN left out."""
        rows = np.asarray(rows, float)
        mean, deviation = np.nanmean(rows, axis=0), np.nanstd(rows, axis=0)
        return cls(mean, np.where(deviation > 1e-12 * abs(mean), deviation, 0.0))

    def standardise(self, rows: ArrayLike) -> Float[np.ndarray, "... columns"]:
        """Values as standard deviations from the mean."""
        return (np.asarray(rows, float) - self.mean) / np.where(self.deviation > 0, self.deviation, np.inf)

    def restore(self, rows: Float[np.ndarray, "... columns"]) -> Float[np.ndarray, "... columns"]:
        """Standardised values in their own units again."""
        return self.mean + self.deviation * rows


class Examples(NamedTuple):
    """Scaled windows, their targets, and how much each target counts: zero where it is missing."""

    windows: Float[Array | np.ndarray, "rows ..."]
    targets: Float[Array | np.ndarray, "rows outputs"]
    emphasis: Float[Array | np.ndarray, "rows outputs"]

    def take(self, rows: Int[Array | np.ndarray, " taken"] | np.ndarray) -> "Examples":
        """The examples in the given rows."""
        return Examples(*(part[rows] for part in self))


@dataclass(frozen=True)
class Schedule:
    """How long and how fast a network trains.

    Attributes:
        steps: The most batches, rounded up to a multiple of 50. The learning rate follows a cosine over them.
        batch: Rows in a batch.
        learning_rate: Adam's highest rate.
        weight_decay: The decoupled decay of AdamW.
        patience: Training stops once this share of `steps` has passed with no better validation loss.
    """

    steps: int = 4000
    batch: int = 32
    learning_rate: float = 1e-2
    weight_decay: float = 1e-2
    patience: float = 0.3

    def __post_init__(self) -> None:
        for name in ("steps", "batch", "learning_rate", "patience"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} is {getattr(self, name)!r}. Give a positive number.")


@dataclass(frozen=True)
class Trained:
    """A network at its best validation loss, with the training and validation loss at each check."""

    architecture: Architecture
    weights: Weights
    losses: Float[np.ndarray, "checks 2"]

    def __call__(self, windows: Windows) -> Float[np.ndarray, "batch outputs"]:
        return evaluate(self.architecture, self.weights, windows)

    @property
    def history(self) -> pd.DataFrame:
        """The losses by step."""
        steps = pd.Index(STEPS_PER_CHECK * np.arange(1, len(self.losses) + 1), name="step")
        return pd.DataFrame(self.losses, index=steps, columns=["training", "validation"])


def train(
    architecture: Architecture, training: Examples, validation: Examples, schedule: Schedule, seed: int = 0
) -> Trained:
    """Train a network from random weights, and keep those that do best on `validation`."""
    random = np.random.default_rng(seed)
    start = initial_weights(architecture, random)
    rows, checks = len(training.targets), math.ceil(schedule.steps / STEPS_PER_CHECK)
    draws = checks * STEPS_PER_CHECK * schedule.batch
    epochs = random.permuted(np.tile(np.arange(rows, dtype=np.int32), (math.ceil(draws / rows), 1)), axis=1)
    batches = epochs.ravel()[:draws].reshape(checks, STEPS_PER_CHECK, schedule.batch)
    held = len(validation.targets)
    validation = validation.take(np.arange(0, held, math.ceil(held / _MOST_VALIDATION_ROWS)))
    settings = np.array(
        [schedule.learning_rate, schedule.weight_decay, schedule.patience * checks], np.float32
    )
    weights, losses, done = jax.device_get(
        _descend(architecture, start, Shelf.of(training).rows, Shelf.of(validation), batches, settings)
    )
    if not np.isfinite(losses[:done, 1]).any():
        raise ValueError(
            f"Training diverged at a learning_rate of {schedule.learning_rate}. Give a lower one."
        )
    return Trained(architecture, weights, losses[:done].astype(float))


class _Best(NamedTuple):
    weights: Array
    loss: Array
    check: Array


class _Progress(NamedTuple):
    weights: Array
    optimiser: optax.OptState
    best: _Best
    losses: Array
    check: Array


@program(static=1, wide=True)
def _descend(
    architecture: Architecture,
    start: Float[Array, " weights"],
    training: Examples,
    validation: Shelf,
    batches: Int[Array, "checks steps batch"],
    settings: Float[Array, "3"],
) -> tuple[Array, Array, Array]:
    """The best weights, the losses at each check, and the number of checks made."""
    learning_rate, weight_decay, patience = settings
    steps = len(batches) * STEPS_PER_CHECK
    shape = optax.warmup_cosine_decay_schedule(0.0, 1.0, steps // 40, steps, 1e-3)
    adam = optax.chain(
        optax.clip_by_global_norm(1.0),
        optax.adamw(lambda step: learning_rate * shape(step), b2=0.99, weight_decay=weight_decay),
    )

    def errors(weights: Array, examples: Examples) -> tuple[Array, Array]:
        """The sum of the weighted squared errors, and that of their weights."""
        squares = (assemble(architecture, weights)(examples.windows) - examples.targets) ** 2
        return jnp.sum(examples.emphasis * squares), jnp.sum(examples.emphasis)

    def step(state: tuple, rows: Array) -> tuple[tuple, Array]:
        weights, optimiser, summed = state
        value, gradient = jax.value_and_grad(lambda w: jnp.divide(*errors(w, training.take(rows))))(weights)
        update, optimiser = adam.update(gradient, optimiser, weights)
        return (weights + update, optimiser, summed + weights), value

    def advance(now: _Progress) -> _Progress:
        state = (now.weights, now.optimiser, jnp.zeros_like(start))
        (weights, optimiser, summed), values = jax.lax.scan(step, state, batches[now.check])
        # The mean of the recent weights is free of the jitter that would stop training by chance.
        mean = summed / STEPS_PER_CHECK
        score = jnp.divide(*validation.total(functools.partial(errors, mean), _VALIDATION_BLOCK))
        best = jax.tree.map(
            functools.partial(jnp.where, score < now.best.loss), _Best(mean, score, now.check), now.best
        )
        losses = now.losses.at[now.check].set(jnp.stack([values.mean(), score]))
        return _Progress(weights, optimiser, best, losses, now.check + 1)

    def improving(now: _Progress) -> Array:
        return (now.check < len(batches)) & (now.check - now.best.check <= jnp.maximum(patience, 1))

    zero, losses = jnp.int32(0), jnp.zeros((len(batches), 2), start.dtype)
    first = _Progress(start, adam.init(start), _Best(start, jnp.float32(jnp.inf), zero), losses, zero)
    last = jax.lax.while_loop(improving, advance, first)
    return last.best.weights, last.losses, last.check
