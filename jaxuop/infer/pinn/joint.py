"""Training at a finite physics weight: the network's weights and the unknowns together, on one loss."""

import functools

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ...physics.bed import Bed
from ...solve.compiled import chunks
from ..methods import Stage
from ..problem import Launch, Problem
from ..progress import Progress
from ..unknowns import Point
from .field import FieldLosses
from .losses import ByLoss, PerceptronLosses, Trainable, WindowLosses, mean_squares
from .mlp import MLP
from .newton import gauss_newton
from .rounds import Weighting, descend
from .windows import Windows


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
        self.balance: ByLoss = {}

    def states(self, launch: Launch, times: Float[np.ndarray, " times"]) -> Float[np.ndarray, "times states"]:
        """The network's output."""
        states = functools.partial(self.losses.states, self.weights, launch.start)
        return np.concatenate([np.asarray(states(part))[:count] for count, part in chunks(times, 1024)])

    def train(self, point: Point, stage: Stage, progress: Progress) -> Point:
        """Run one stage, and return where it leaves the unknowns."""
        losses = self.losses.for_stage(self.problem, stage).over_devices()
        first = Trainable(self.weights, jnp.asarray(point))
        means = mean_squares(losses, first)
        progress.noting(self.problem.unknowns.values(point), 0, **means)
        balance = self.balance or dict.fromkeys(means, np.ones(()))
        weighting = Weighting(np.asarray(float(stage.physics)), np.asarray(stage.adapt), balance).after(means)
        if stage.optimiser == "gauss-newton":
            last = gauss_newton(losses, weighting.weights, first, stage.max_steps, progress)
        else:
            last, weighting = descend(losses, weighting, first, stage, progress)
        self.weights, self.balance = last.weights, weighting.balance
        return np.clip(np.asarray(last.point, float), *self.problem.unknowns.bounds)
