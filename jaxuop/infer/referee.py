"""Whether the mesh that a bed was fitted on suits the estimate, judged by a run on a finer one."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float

from ..physics.bed import Bed
from ..physics.bed_mesh import MOST_ELEMENTS, Mesh
from ..solve.refinement import resolved
from ..solve.resolution import ROUGH, finer, finest, first_mesh, on_mesh, roughness
from ..solve.setup import Setup
from ..solve.steppers import Stepper
from .estimate import Estimate
from .noise import likelihood, misfit
from .posterior import Posterior
from .problem import Problem
from .uncertainty import covariance
from .unknowns import Point

# The mesh's error may be this share of the noise, or else move an estimate by this share of itself.
_HIDDEN, _HARMLESS = 0.2, 5e-4
_LARGEST_GAP = 5e-3
# A relative misfit in this range is too large for the equations' own error, and too small for a sensor's.
_SUSPECT = (5e-5, 1e-3)


class Referee:
    """Solves each experiment on a finer mesh than the fit's, and keeps what that shows."""

    def __init__(self, problem: Problem, estimate: Estimate) -> None:
        self.problem, self.estimate = problem, estimate
        self.own = finest([problem.experiments[0].model])
        self.needed, self.predicted = self.own, estimate.evaluation[0].copy()

    def solve(
        self, place: int, setup: Setup, stepper: Stepper, times: Float[np.ndarray, " times"]
    ) -> tuple[Float[np.ndarray, "times states"], Float[np.ndarray, "times names"]]:
        """As `integrate`, for `times` that hold those of the experiment's samples."""
        model, shells = finer(setup.model) or setup.model, self.own.shells
        if shells > 1:
            shells = finest([first_mesh(model, setup.signals, setup.mean, {})]).shells
            model = on_mesh(model, dataclasses.replace(finest([model]), shells=shells))
        fine, states, readings = resolved(setup.with_model(model), stepper, times)
        mesh = finest([fine.model])
        states = mesh.transfer(states, self.own)
        rough = mesh.elements > 2 * self.own.elements or (
            roughness(setup.model, states, setup.beginning[1]) > ROUGH
        )
        self._need(max(mesh.elements // 2, 2 * self.own.elements) if rough else 1, shells)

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
        if biased or (gap or 0) > _LARGEST_GAP:
            self._need(2 * self.own.elements, 1)
        return None if self.needed == self.own else self.needed

    def _errors(self) -> tuple[float, Point]:
        """The mesh's error as a share of the noise, and what it adds to the gradient of the cost."""
        predicted, jacobian = self.estimate.evaluation
        noise, observations = self.estimate.noise, self.problem.observations
        weights, error = likelihood(noise, observations, predicted)[2], self.predicted - predicted
        # Not by the weights: a smooth misfit lowers them, and the mesh's error is itself such a misfit.
        shares = error / noise.deviations(observations)
        return np.sqrt(np.mean(shares[noise.counted] ** 2)), (weights * error) @ jacobian

    def _need(self, elements: int, shells: int) -> None:
        bed: Any = self.problem.experiments[0].model.core
        elements = bed.elements or min(max(elements, self.needed.elements), MOST_ELEMENTS)
        self.needed = dataclasses.replace(
            self.needed, elements=elements, shells=max(shells, self.needed.shells)
        )


def relative_misfit(problem: Problem, estimate: Estimate) -> float:
    """The root mean square of the misfit, as a share of each sensor's size."""
    shares = misfit(problem.observations, estimate.evaluation[0]) / problem.observations.sizes
    return float(np.sqrt(np.mean(shares[problem.used] ** 2)))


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
