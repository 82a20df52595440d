"""Whether the mesh that a bed was fitted on suits the estimate, judged by a run on one that does."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float

from ..physics.bed import Bed
from ..physics.bed_mesh import MOST_ELEMENTS, Mesh
from ..physics.model import Model
from ..solve.refinement import resolved
from ..solve.resolution import FEW, ROUGH, finer, finest, first_mesh, mesh_of, on_mesh, roughness
from ..solve.setup import Setup
from ..solve.steppers import Stepper
from .estimate import Estimate
from .noise import likelihood, misfit
from .posterior import Posterior
from .problem import Problem
from .uncertainty import covariance
from .unknowns import Point

TIGHT = 1e-6
"""A tolerance at which the error of a bed's steps is far under that of its mesh."""

# The mesh's error may be this share of the noise, or else move an estimate by this share of itself.
_HIDDEN, _HARMLESS = 0.2, 5e-4
_LARGEST_GAP = 5e-3
_PRECISE = 3e-3
# A relative misfit in this range is too large for the equations' own error, and too small for a sensor's.
_SUSPECT = (5e-5, 1e-3)


class Referee:
    """Solves each experiment on a mesh that resolves it at the estimate, and keeps what that shows."""

    def __init__(self, problem: Problem, estimate: Estimate) -> None:
        self.problem, self.estimate = problem, estimate
        self.own, self.predicted = mesh_of(problem.experiments[0].model), estimate.evaluation[0].copy()
        self.solved: list[Model] = []
        self.is_rough = False

    def solve(
        self, place: int, setup: Setup, stepper: Stepper, times: Float[np.ndarray, " times"]
    ) -> tuple[Float[np.ndarray, "times states"], Float[np.ndarray, "times names"]]:
        """As `integrate`, for `times` that hold those of the experiment's samples."""
        model = on_mesh(setup.model, mesh_of(first_mesh(setup.model, setup.signals, setup.mean, setup.given)))
        if mesh_of(model).elements == self.own.elements and is_precise(self.problem, self.estimate):
            model = finer(model) or model
        fine, states, readings = resolved(setup.with_model(model), stepper, times)
        states = mesh_of(fine.model).transfer(states, self.own)
        self.solved.append(fine.model)
        self.is_rough |= roughness(setup.model, states, setup.beginning[1]) > ROUGH

        observations, order = self.problem.observations, np.argsort(times)
        own = observations.experiment == place
        columns = observations.per_sample(
            [list(model.measurables).index(name) for name in observations.names]
        )
        self.predicted[own] = readings[
            order[np.searchsorted(times[order], observations.times[own])], columns[own]
        ]
        return states, readings

    def widened(self, posterior: Posterior) -> Posterior:
        """The posterior with the mesh's error counted as uncertainty, which matters for very precise data."""
        pull = self._errors()[1] * posterior.effective
        return dataclasses.replace(posterior, scatter=posterior.scatter + np.outer(pull, pull))

    def verdict(self, posterior: Posterior, gap: float | None) -> Mesh | None:
        """The mesh to fit again on, if the present one spoils the fields or biases the estimate."""
        size, pull = self._errors()
        total = posterior.curvature + np.diag(self.problem.unknowns.prior[1])
        shifts = abs(covariance(total, total) @ pull) * posterior.identifiable
        biased = size > _HIDDEN and shifts.max() > _HARMLESS
        fine, elements = finest(self.solved), self.own.elements
        if biased or self.is_rough or (gap or 0) > _LARGEST_GAP:
            elements = min(max(fine.elements // 2, 2 * elements, FEW), MOST_ELEMENTS)
        bed: Any = self.problem.experiments[0].model.core
        needed = dataclasses.replace(fine, elements=bed.elements or elements)
        return None if needed == self.own else needed

    def _errors(self) -> tuple[float, Point]:
        """The mesh's error as a share of the noise, and what it adds to the gradient of the cost."""
        predicted, jacobian = self.estimate.evaluation
        noise, observations = self.estimate.noise, self.problem.observations
        weights, error = likelihood(noise, observations, predicted)[2], self.predicted - predicted
        # Not by the weights: a smooth misfit lowers them, and the mesh's error is itself such a misfit.
        shares = error / noise.deviations(observations)
        return np.sqrt(np.mean(shares[noise.counted] ** 2)), (weights * error) @ jacobian


def relative_misfit(problem: Problem, estimate: Estimate) -> float:
    """The root mean square of the misfit, as a share of each sensor's size."""
    shares = misfit(problem.observations, estimate.evaluation[0]) / problem.observations.sizes
    return float(np.sqrt(np.mean(shares[problem.used] ** 2)))


def is_precise(problem: Problem, estimate: Estimate) -> bool:
    """Whether the data fit so closely that they could show the error of a default simulation."""
    return relative_misfit(problem, estimate) < _PRECISE


def other_basins(problem: Problem, estimate: Estimate, posterior: Posterior) -> list[Point]:
    """Where to search again, if a bed's fit to very precise data has stopped just short of them.

    Dispersion and slow uptake widen a front almost alike, so the valley along which they trade off can hold
    a false minimum. These points lie one way and the other along it.
    """
    free = np.flatnonzero(posterior.effective & problem.unknowns.reported)
    is_bed = isinstance(problem.experiments[0].model.core, Bed)
    if not (is_bed and len(free) > 1 and _SUSPECT[0] < relative_misfit(problem, estimate) < _SUSPECT[1]):
        return []
    valley = np.zeros(len(estimate.point))
    valley[free] = np.linalg.eigh(posterior.curvature[np.ix_(free, free)])[1][:, 0]
    return [np.clip(estimate.point + way * valley, *problem.unknowns.bounds) for way in (-1.5, 1.5)]
