"""The search for the most probable unknowns, whichever method supplies the predictions."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from ..solve.choice import stepper_for
from ..solve.integrate import SimulationError, integrate, traced_rows
from ..solve.march import Marcher
from .least_squares import Quadratic, least_squares
from .noise import FLOOR, Noise, first_noise, likelihood, misfit, relearn, reshape, set_aside
from .observations import Samples
from .problem import Problem
from .progress import Progress
from .unknowns import Point

Evaluation = tuple[Samples, Float[np.ndarray, "samples unknowns"]]

_STARTS = 8
# Further starts cost a fit each, so a doubt alone calls for them only where states x pieces is below this.
_CHEAP = 50_000
# A fall in the negative log-posterior that moves the estimate by a third of a standard error.
_NEGLIGIBLE = 0.05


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


@dataclasses.dataclass
class Estimator:
    """Least squares on one problem, with the noise learned along the way."""

    problem: Problem
    evaluate: Callable[[Point], Evaluation]
    progress: Progress
    max_steps: int = 100

    def quadratic(self, point: Point, evaluation: Evaluation, noise: Noise) -> Quadratic:
        """The negative log-posterior about a point."""
        (predicted, jacobian), centre = evaluation, self.problem.unknowns.prior[0]
        precision = self.problem.unknowns.pull(noise.worth(self.problem.observations))
        cost, slope, curvature = likelihood(noise, self.problem.observations, predicted)
        # A prior must not move what the data do not feel, which then keeps its first guess.
        precision = precision * has_effect(self.problem, jacobian)
        # The constant makes a relative tolerance on the cost one in standard errors, for exact data too.
        cost += precision @ (point - centre) ** 2 / 2 + noise.worth(self.problem.observations).sum() / 2
        gradient = slope @ jacobian + precision * (point - centre)
        return Quadratic(cost, gradient, (jacobian.T * curvature) @ jacobian + np.diag(precision))

    def descend(self, point: Point, noise: Noise, rough: bool, **settings: Any) -> Estimate:
        """One run of least squares. A rough one stops early, and takes all sensors to be alike."""
        observations = self.problem.observations

        def reweigh(point: Point, evaluation: Evaluation, noise: Noise) -> Noise:
            if not np.isfinite(evaluation[0]).all():
                return noise
            share = misfit(observations, evaluation[0]) / observations.sizes
            self.progress.record(
                self.problem.unknowns.values(point), data=float(np.mean(share[self.problem.used] ** 2))
            )
            return relearn(noise, observations, evaluation[0], alike=rough)

        defaults = {"reweigh": reweigh, "bounds": self.problem.unknowns.bounds, "max_steps": self.max_steps}
        found = least_squares(
            self.evaluate,
            point,
            quadratic=self.quadratic,
            weights=noise,
            max_change=1.0,
            jitter=_NEGLIGIBLE,
            step_tolerance=1e-3 if rough else 1e-8,
            # Where the model is astray, the adaptive steps jitter the cost by more than the finest tolerance.
            cost_tolerance=1e-3 if rough else 3e-4 if noise.astray.any() else 2e-7,
            **defaults | settings,
        )
        return Estimate(np.asarray(found.x), found.evaluation, found.weights, bool(found.converged))

    def approach(self, point: Point) -> Estimate:
        """Get near the optimum that a point leads to."""
        return self.descend(point, first_noise(self.problem.observations, self.problem.used), rough=True)

    def finish(self, estimate: Estimate) -> Estimate:
        """Converge, with each sensor's own noise, and again without what turned out to be outliers."""
        observations = self.problem.observations
        noise = reshape(estimate.noise, observations, estimate.evaluation[0])
        estimate = self.descend(estimate.point, noise, rough=False)
        noise = set_aside(
            reshape(estimate.noise, observations, estimate.evaluation[0]),
            observations,
            estimate.evaluation[0],
        )
        return self.descend(estimate.point, noise, rough=False)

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
        values = np.array([self.problem.unknowns.values(point) for point in points])
        for one, (pieces, own, rows, sensor) in zip(
            self.problem.experiments, self.problem.schedules, strict=True
        ):
            marcher = Marcher(one.setup.system, stepper_for(one.model, tolerance=1e-4))
            readings = _together(
                marcher, one.setup.is_steady, observations.names, one.opening, pieces, values[:, one.members]
            )
            total += abs(
                (np.asarray(readings)[:, rows, sensor] - observations.values[own]) / observations.sizes[own]
            ).sum(axis=1)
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


def has_effect(
    problem: Problem, jacobian: Float[np.ndarray, "samples unknowns"]
) -> Bool[np.ndarray, " unknowns"]:
    """Which unknowns change any prediction by more than rounding."""
    return (1 / problem.observations.sizes) @ abs(jacobian) > 1e-11 * len(jacobian)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _together(
    marcher: Marcher, steady: bool, names: tuple[str, ...], opening: Any, pieces: Any, unknowns: Any
) -> Any:
    def simulate(unknown: Any) -> Any:
        values, start, scales = opening.at(marcher.system, steady, unknown)
        return traced_rows(marcher, names, values, scales, pieces, start, jnp.arange(len(pieces.length)))[1]

    return jax.vmap(simulate)(unknowns)
