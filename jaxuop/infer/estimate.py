"""The search for the most probable unknowns, whichever method supplies the predictions."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from ..data.signals import Pieces
from ..solve.batches import run_together
from ..solve.choice import stepper_for
from ..solve.integrate import SimulationError, integrate
from ..solve.march import Marcher
from ..solve.system import System
from .noise import FLOOR, Noise, first_noise, misfit, reshape, set_aside
from .objective import Descent, Evaluation, Objective, has_effect
from .problem import Predictor, Problem
from .progress import Progress
from .resident import descend_on_device
from .unknowns import Point

_STARTS = 8
# Further starts cost a fit each, so a doubt alone calls for them only where states x pieces is below this.
_CHEAP = 50_000


class Estimate(NamedTuple):
    """Where a search ended."""

    point: Point
    evaluation: Evaluation
    noise: Noise
    converged: bool


class Starts(NamedTuple):
    """How many starts were tried, and how many of them had no solution."""

    tried: int = 1
    failed: int = 0


class Estimator:
    """Least squares on one problem by a method's predictors, with the noise learned along the way."""

    def __init__(
        self,
        problem: Problem,
        predictor: Callable[[System, tuple[str, ...], Pieces], Predictor],
        progress: Progress,
        max_steps: int = 100,
    ) -> None:
        self.problem, self.progress, self.max_steps = problem, progress, max_steps
        self.objective = Objective(problem.observations.arrays, problem.used, problem.unknowns.coordinates)
        self.predictors = [
            predictor(one.setup.system, problem.observations.names, pieces)
            for one, (pieces, *_) in zip(problem.experiments, problem.schedules, strict=True)
        ]
        self._recent = functools.lru_cache(maxsize=4)(functools.partial(_evaluate, problem, self.predictors))

    def evaluate(self, point: Point) -> Evaluation:
        """The predicted samples and their Jacobian."""
        return self._recent(tuple(point.tolist()))

    def felt_at(self, point: Point) -> Bool[np.ndarray, " unknowns"]:
        """Which unknowns have an effect at a point."""
        return has_effect(self.problem.observations, self.evaluate(point)[1])

    def descend(self, point: Point, noise: Noise, rough: bool, held: int | None = None) -> Estimate:
        """One run of least squares. If an unknown is `held` where it starts, so is the noise."""
        objective, descent = self.objective, Descent(rough, self.max_steps, learns_noise=held is None)
        if held is not None:
            low, high = np.where(np.arange(len(point)) == held, point, objective.coordinates.bounds)
            objective = objective._replace(coordinates=objective.coordinates._replace(bounds=(low, high)))
        if jax.default_backend() != "cpu" and np.isfinite(self.evaluate(point)[0]).all():
            # The host then only confirms the end, unless the device's predictors could not follow.
            point, noise, steps = descend_on_device(
                self.problem, self.predictors, objective, (point, noise), descent, self.progress
            )
            descent = descent._replace(max_steps=self.max_steps - steps + 1)
        found = objective.minimise(self.evaluate, point, noise, descent, self.progress)
        return Estimate(np.asarray(found.x), found.evaluation, found.weights[0], bool(found.converged))

    def approach(self, point: Point) -> Estimate:
        """Get near the optimum that a point leads to."""
        return self.descend(point, first_noise(self.problem.observations, self.problem.used), rough=True)

    def finish(self, estimate: Estimate) -> Estimate:
        """Converge, with each sensor's own noise, and again without what turned out to be outliers."""
        measured = self.objective.measured
        noise = reshape(estimate.noise, measured, estimate.evaluation[0])
        point, (predicted, _), noise, _ = self.descend(estimate.point, noise, rough=False)
        noise = set_aside(reshape(noise, measured, predicted), measured, predicted)
        return self.descend(point, noise, rough=False)

    def search(self, point: Point, starts: int | None, seed: int) -> tuple[Estimate, Starts]:
        """The best estimate from a point and, if asked for or if that is in doubt, from others about it."""
        best, tally = self.approach(point), Starts()
        solved = self._badness(best) < np.inf
        if (
            starts != 1
            and self.problem.unknowns.reported.any()
            and (starts or not solved or self._in_doubt(best))
        ):
            others = self._scatter((starts or _STARTS) - 1, seed)
            badness = self._screen(others)
            tally = Starts(len(others) + 1, int((not solved) + np.isinf(badness).sum()))
            for other in others[np.argsort(badness)][: np.isfinite(badness).sum() if starts else 3]:
                rival = self.approach(other)
                gain = self._badness(best) - self._badness(rival)
                best = rival if gain > 0.01 else best
                if not starts and (abs(gain) <= 0.01 or (gain > 0 and not self._in_doubt(best))):
                    break
        if self._badness(best) == np.inf:
            self._explain_failure(tally)
        return self.finish(best), tally

    def _badness(self, estimate: Estimate) -> float:
        """The logarithm of the relative misfit, by which starts are compared."""
        observations = self.problem.observations
        share = abs(misfit(observations, estimate.evaluation[0]) / observations.sizes)[self.problem.used]
        finite = np.isfinite(share).all() and np.isfinite(estimate.evaluation[1]).all()
        return float(np.log(np.mean(share) + FLOOR)) if finite else np.inf

    def _in_doubt(self, estimate: Estimate) -> bool:
        """Whether the search stalled, or left a misfit too smooth to be noise, as a false minimum does."""
        size = sum(len(one.model.states) * len(one.signals.edges) for one in self.problem.experiments)
        few = self.problem.used.sum() < 8
        smooth = (few or estimate.noise.correlation.max() > 0.6) and self._badness(estimate) > np.log(1e-4)
        return not estimate.converged or (smooth and size < _CHEAP)

    def _scatter(self, count: int, seed: int) -> Float[np.ndarray, "starts unknowns"]:
        """A Latin hypercube within a factor of ten of the first guess."""
        unknowns, random = self.problem.unknowns, np.random.default_rng(seed)
        strata = np.argsort(random.random((count, len(unknowns))), axis=0) + random.random(
            (count, len(unknowns))
        )
        offsets = np.log(10) * (2 * strata / count - 1) * unknowns.reported
        return np.clip(unknowns.first + offsets, *unknowns.bounds)

    def _screen(self, points: Float[np.ndarray, "starts unknowns"]) -> Float[np.ndarray, " starts"]:
        """The misfit at every start, all simulated together. It is infinite where there is no solution."""
        observations, total = self.problem.observations, np.zeros(len(points))
        for one, (pieces, own, rows, sensor) in zip(
            self.problem.experiments, self.problem.schedules, strict=True
        ):
            marcher = Marcher(one.setup.system, stepper_for(one.model, tolerance=1e-4))
            launches = (one.launch(self.problem.unknowns, point)[:3] for point in points)
            values, starts, scales = map(np.stack, zip(*launches, strict=True))
            pieces = Pieces._make(np.stack([array] * len(points), axis=1) for array in pieces)
            readings, ok = run_together(marcher, observations.names, values, starts, scales, pieces)
            gaps = abs(readings[rows, :, sensor].T - observations.values[own]) / observations.sizes[own]
            total += np.where(ok, gaps.sum(axis=1), np.inf)
        return np.nan_to_num(total, nan=np.inf, posinf=np.inf)

    def _explain_failure(self, tally: Starts) -> None:
        reason = "The model or its derivatives are not finite there."
        try:
            for experiment in self.problem.experiments:
                integrate(experiment.setup, stepper_for(experiment.model), experiment.signals.edges[-1:])
        except SimulationError as error:
            reason = str(error)
        others = f", nor at {tally.tried - 1} other starts" * (tally.tried > 1)
        raise SimulationError(f"The fit found no solution at the first guess{others}. {reason}")


def _evaluate(problem: Problem, predictors: Sequence[Predictor], point: tuple[float, ...]) -> Evaluation:
    predicted, jacobian = problem.observations.values.copy(), np.zeros((len(problem.used), len(point)))
    for predict, experiment, (_, own, rows, sensor) in zip(
        predictors, problem.experiments, problem.schedules, strict=True
    ):
        readings, slopes = predict(experiment.launch(problem.unknowns, np.array(point)))
        predicted[own] = readings[rows, sensor]
        columns = slice(None) if len(experiment.members) == len(point) else experiment.members
        block = np.zeros((len(own), len(point)))
        block[:, columns] = slopes[rows, :, sensor]
        jacobian[own] = block
    return predicted, jacobian
