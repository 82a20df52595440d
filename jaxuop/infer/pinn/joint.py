"""Training at a finite physics weight: the network's weights and the unknowns together, on one loss."""

import functools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.sparse
from jaxtyping import Array, Float

from ...physics.bed import Bed
from ..least_squares import Search, least_squares
from ..methods import Stage
from ..problem import Launch, Problem
from ..progress import Progress
from ..unknowns import Point
from .field import FieldLosses
from .losses import Losses, PerceptronLosses, Trainable, WindowLosses
from .mlp import MLP
from .windows import Windows

_REPORT_EVERY = 100
# An adaptive weight stays within these factors of its stage's, so that no loss can drop out.
_ADAPTATION = (0.1, 100.0)
_MAX_DENSE_WEIGHTS = 5000


class Joint:
    """A network in training. It keeps its weights from stage to stage."""

    def __init__(self, problem: Problem, network: Windows | MLP, point: Point) -> None:
        experiment, *others = problem.experiments
        if others:
            raise ValueError(
                "Stages with a finite physics weight take one experiment. Use the default stages."
            )
        self.problem = problem
        whole = FieldLosses if isinstance(experiment.model.core, Bed) else PerceptronLosses
        kind = WindowLosses if isinstance(network, Windows) else whole
        self.losses, self.weights = kind.of(problem, network, point)  # pyright: ignore[reportArgumentType]
        self.balance: dict[str, float] = {}

    def states(self, launch: Launch, times: Float[np.ndarray, " times"]) -> Float[np.ndarray, "times states"]:
        """The network's output."""
        return np.asarray(self.losses.states(self.weights, launch.start, times))

    def train(self, point: Point, stage: Stage, progress: Progress) -> Point:
        """Run one stage, and return where it leaves the unknowns."""
        losses = self.losses.for_stage(self.problem, stage).over_devices()
        run = self._gauss_newton if stage.optimiser == "gauss-newton" else self._descend
        self.weights, found = run(losses, Trainable(self.weights, jnp.asarray(point)), stage, progress)
        return np.clip(np.asarray(found, float), *self.problem.unknowns.bounds)

    def _review(
        self, losses: Losses, trainable: Trainable, stage: Stage, progress: Progress, steps: int
    ) -> dict:
        """Record the losses, and return the weight of each from here on."""
        means = {name: float(mean) for name, mean in _mean_squares(losses, trainable).items()}
        progress.record(self.problem.unknowns.values(np.asarray(trainable.point, float)), steps, **means)
        for name, mean in means.items() if stage.adapt else ():
            wanted = np.clip(means["data"] / (mean + 1e-30), *_ADAPTATION)
            self.balance[name] = (
                self.balance.get(name, 1.0) ** 0.8 * float(np.nan_to_num(wanted, nan=1.0)) ** 0.2
            )
        factors = {name: self.balance.get(name, 1.0) if stage.adapt else 1.0 for name in means}
        return {name: np.float64(1.0 if name == "data" else stage.physics * factors[name]) for name in means}

    def _descend(self, losses: Losses, trainable: Trainable, stage: Stage, progress: Progress) -> Trainable:
        optimiser = _optimiser(stage.optimiser, stage.learning_rate, stage.max_steps)
        state, weights = optimiser.init(trainable), self._review(losses, trainable, stage, progress, 0)
        for done in range(0, stage.max_steps, _REPORT_EVERY):
            steps = min(_REPORT_EVERY, stage.max_steps - done)
            after, state = _steps(optimiser, losses, weights, trainable, state, np.asarray(steps))
            if not all(np.isfinite(leaf).all() for leaf in after):
                break
            trainable = after
            renewed = self._review(losses, trainable, stage, progress, steps)
            # L-BFGS remembers the curvature of one loss, so its weights must stay put.
            weights = weights if stage.optimiser == "lbfgs" else renewed
        return trainable

    def _gauss_newton(
        self, losses: Losses, trainable: Trainable, stage: Stage, progress: Progress
    ) -> Trainable:
        shape = trainable.weights.shape
        if shape[1] > _MAX_DENSE_WEIGHTS:
            raise ValueError(
                f"Gauss-Newton takes up to {_MAX_DENSE_WEIGHTS} weights, not {shape[1]}. Use L-BFGS."
            )
        weights = self._review(losses, trainable, stage, progress, 0)

        def unpack(vector: Any) -> Trainable:
            return Trainable(vector[: np.prod(shape)].reshape(shape), vector[np.prod(shape) :])

        def evaluate(vector: Any) -> tuple:
            residual, packed, blocks = map(np.asarray, _linearise(losses, weights, unpack(vector)))
            return residual, packed if shape[0] == 1 else _unpacked(packed, blocks, shape)

        def report(search: Search) -> None:
            self._review(losses, unpack(search.x), stage, progress, 1)

        first = np.concatenate([np.ravel(leaf) for leaf in trainable])
        low, high = (
            np.append(np.full(np.prod(shape), sign * np.inf), bound).astype(first.dtype)
            for sign, bound in zip((-1, 1), self.problem.unknowns.bounds, strict=True)
        )
        return unpack(
            least_squares(evaluate, first, bounds=(low, high), max_steps=stage.max_steps, on_step=report).x
        )


@functools.cache
def _optimiser(choice: Any, learning_rate: float, steps: int) -> optax.GradientTransformationExtraArgs:
    if choice == "adam":
        choice = optax.adam(optax.cosine_decay_schedule(learning_rate, steps, 0.01))
    return optax.lbfgs(memory_size=50) if choice == "lbfgs" else optax.with_extra_args_support(choice)


@eqx.filter_jit
def _mean_squares(losses: Losses, trainable: Trainable) -> dict[str, Array]:
    return {name: jnp.mean(term.residual**2) for name, term in losses.terms(trainable).items()}


def _residual(losses: Losses, weights: dict, trainable: Trainable) -> tuple[Array, Array]:
    """All residuals, scaled so that their squares add up to the loss, and the block that each ends in."""
    terms = losses.terms(trainable)
    scaled = [
        (term.residual * jnp.sqrt(weights[name] / term.residual.size)).ravel() for name, term in terms.items()
    ]
    blocks = [jnp.repeat(term.blocks, term.residual.size // len(term.blocks)) for term in terms.values()]
    return jnp.concatenate(scaled), jnp.concatenate(blocks)


@eqx.filter_jit
def _steps(
    optimiser: Any, losses: Losses, weights: dict, trainable: Trainable, state: Any, count: Any
) -> tuple:
    def loss(trainable: Trainable) -> Array:
        # The logarithm keeps gradients of order one, far above the optimisers' own epsilons.
        return jnp.log(jnp.sum(_residual(losses, weights, trainable)[0] ** 2) + 1e-30)

    def step(_: Any, carry: tuple) -> tuple:
        trainable, state = carry
        value, gradient = jax.value_and_grad(loss)(trainable)
        updates, state = optimiser.update(
            gradient, state, trainable, value=value, grad=gradient, value_fn=loss
        )
        return optax.apply_updates(trainable, updates), state

    return jax.lax.fori_loop(0, count, step, (trainable, state))


@eqx.filter_jit
def _linearise(losses: Losses, weights: dict, trainable: Trainable) -> tuple:
    """The residuals and their Jacobian.

    A residual involves two neighbouring blocks of weights at most, so all even blocks share one set of
    columns, and all odd blocks another.
    """
    blocks, width = trainable.weights.shape

    def moved(shared: Array, change: Array) -> tuple:
        found = _residual(
            losses,
            weights,
            Trainable(trainable.weights + shared[np.arange(blocks) % 2], trainable.point + change),
        )
        return found[0], found

    zeros = jnp.zeros((min(blocks, 2), width)), jnp.zeros(len(trainable.point))
    slopes, (residual, ends) = jax.jacfwd(moved, (0, 1), has_aux=True)(*zeros)
    return residual, jnp.hstack([slope.reshape(len(residual), -1) for slope in slopes]), ends


def _unpacked(packed: Any, ends: Any, shape: tuple[int, ...]) -> scipy.sparse.csr_array:
    """The sparse Jacobian that `_linearise` packed."""
    (rows, columns), (blocks, width) = np.nonzero(packed), shape
    block = ends[rows] - (ends[rows] + columns // width) % 2
    places = np.where(columns < 2 * width, block * width + columns % width, columns + (blocks - 2) * width)
    return scipy.sparse.csr_array(
        (packed[rows, columns], (rows, places)), (len(packed), packed.shape[1] + (blocks - 2) * width)
    )
