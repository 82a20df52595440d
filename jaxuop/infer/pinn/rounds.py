"""Adam, L-BFGS or any optax optimiser on a network's losses, in rounds that stay on the device."""

import collections
import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from ..methods import Stage
from ..progress import Progress
from .losses import ByLoss, Losses, Trainable, mean_squares

_ROUND = 100
# How many rounds are queued ahead of the one whose losses the host reads, so that the device never waits.
_AHEAD = 2
# An adaptive weight stays within these factors of its stage's, so that no loss can drop out.
_ADAPTATION = (0.1, 100.0)


class Weighting(NamedTuple):
    """How much each loss counts."""

    physics: Any
    adapts: Any
    balance: ByLoss
    """The further factor on each, if it `adapts`."""

    @jax.jit
    def after(self, means: ByLoss) -> "Weighting":
        """Moved towards the balance that would make these mean squares equal."""

        def moved(factor: Array, mean: Array) -> Array:
            wanted = jnp.nan_to_num((means["data"] / (mean + 1e-30)).clip(*_ADAPTATION), nan=1.0)
            return jnp.where(self.adapts, factor**0.8 * wanted**0.2, factor)

        return self._replace(balance=jax.tree.map(moved, self.balance, means))

    @property
    def weights(self) -> ByLoss:
        """The weight of each."""
        factors = {name: jnp.where(self.adapts, factor, 1.0) for name, factor in self.balance.items()}
        return {name: self.physics * factor for name, factor in factors.items()} | {"data": np.ones(())}


def descend(
    losses: Losses, weighting: Weighting, trainable: Trainable, stage: Stage, progress: Progress
) -> tuple[Trainable, Weighting]:
    """Take the stage's steps. Should they diverge, the last round that did not is the result."""
    optimiser = _optimiser(stage.optimiser, stage.learning_rate, stage.max_steps)
    state, first, reports = optimiser.init(trainable), weighting, collections.deque()

    def note(steps: int, *report: Any) -> bool:
        finite, point, means = jax.device_get(report)
        if finite:
            progress.noting(losses.frame.coordinates.values(point), steps, **means)
        return finite

    for done in range(0, stage.max_steps, _ROUND):
        steps = min(_ROUND, stage.max_steps - done)
        # L-BFGS remembers the curvature of one loss, so its weights must stay put.
        current = first if stage.optimiser == "lbfgs" else weighting
        trainable, state, finite = _steps(optimiser, losses, current, trainable, state, np.asarray(steps))
        weighting = weighting.after(means := mean_squares(losses, trainable))
        reports.append((steps, finite, trainable.point, means))
        if len(reports) > _AHEAD and not note(*reports.popleft()):
            break
    for report in reports:
        note(*report)
    return trainable, weighting


@functools.cache
def _optimiser(choice: Any, learning_rate: float, steps: int) -> optax.GradientTransformationExtraArgs:
    if choice == "adam":
        choice = optax.adam(optax.cosine_decay_schedule(learning_rate, steps, 0.01))
    return optax.lbfgs(memory_size=50) if choice == "lbfgs" else optax.with_extra_args_support(choice)


@eqx.filter_jit
def _steps(
    optimiser: Any, losses: Losses, weighting: Weighting, first: Trainable, state: Any, count: Any
) -> tuple:
    def loss(trainable: Trainable) -> Array:
        # The logarithm keeps gradients of order one, far above the optimisers' own epsilons.
        return jnp.log(jnp.sum(losses.residual(weighting.weights, trainable)[0] ** 2) + 1e-30)

    def step(_: Any, carry: tuple) -> tuple:
        trainable, state = carry
        value, gradient = jax.value_and_grad(loss)(trainable)
        updates, state = optimiser.update(
            gradient, state, trainable, value=value, grad=gradient, value_fn=loss
        )
        return optax.apply_updates(trainable, updates), state

    last, state = jax.lax.fori_loop(0, count, step, (first, state))
    finite = jnp.isfinite(last.weights).all() & jnp.isfinite(last.point).all()
    return jax.tree.map(functools.partial(jnp.where, finite), last, first), state, finite
