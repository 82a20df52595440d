"""What a fit minimises, and one descent on it: in NumPy on the host, or compiled whole for a device."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from .least_squares import Quadratic, Search, least_squares
from .noise import Noise, Observed, likelihood, misfit, relearn
from .observations import Measurements, Samples
from .unknowns import Coordinates, Point

Evaluation = tuple[Samples, Float[np.ndarray, "samples unknowns"]]

# A fall in the negative log-posterior that moves the estimate by a third of a standard error.
_NEGLIGIBLE = 0.05


class Descent(NamedTuple):
    """How one run of least squares goes."""

    rough: Any
    """Whether it stops early, and takes all sensors to be alike."""
    max_steps: Any
    learns_noise: bool


class Objective(NamedTuple):
    """The negative log-posterior of the unknowns."""

    measured: Measurements
    used: Bool[np.ndarray, " samples"]
    coordinates: Coordinates

    def quadratic(self, point: Point, evaluation: Evaluation, noise: Noise) -> Quadratic:
        """Its model about a point."""
        (predicted, jacobian), worth = evaluation, noise.worth(self.measured)
        cost, slope, curvature = likelihood(noise, self.measured, predicted)
        # A prior must not move what the data do not feel, which then keeps its first guess.
        precision = self.coordinates.pull(worth) * has_effect(self.measured, jacobian)
        offset, xp = point - self.coordinates.prior[0], point.__array_namespace__()
        # The constant makes a relative tolerance on the cost one in standard errors, for exact data too.
        cost += precision @ offset**2 / 2 + worth.sum() / 2
        gradient = slope @ jacobian + precision * offset
        return Quadratic(cost, gradient, (jacobian.T * curvature[None]) @ jacobian + xp.diag(precision))

    def minimise(
        self, evaluate: Callable[[Point], Evaluation], point: Point, noise: Noise, descent: Descent, log: Any
    ) -> Search:
        """Descend from a point. The search's weights are the noise, and the `log` with each step noted."""
        xp = point.__array_namespace__()

        def reweigh(point: Point, evaluation: Evaluation, learned: tuple[Noise, Any]) -> tuple[Noise, Any]:
            (noise, log), predicted = learned, evaluation[0]
            if xp is np and not np.isfinite(predicted).all():
                return learned
            shares = misfit(self.measured, predicted) / self.measured.sizes
            log = log.noting(self.coordinates.values(point), data=xp.mean(shares**2, where=self.used))
            return relearn(noise, self.measured, predicted, alike=descent.rough), log

        if_rough = functools.partial(xp.where, descent.rough)
        return least_squares(
            evaluate,
            point,
            quadratic=lambda point, evaluation, learned: self.quadratic(point, evaluation, learned[0]),
            reweigh=reweigh if descent.learns_noise else None,
            weights=(noise, log),
            bounds=self.coordinates.bounds,
            max_change=1.0,
            max_steps=descent.max_steps,
            jitter=_NEGLIGIBLE,
            step_tolerance=if_rough(1e-3, 1e-8),
            # A model that is astray creeps for half as long again, to move by a third of a standard error.
            cost_tolerance=if_rough(1e-3, xp.where(noise.astray.any(), 3e-4, 2e-7)),
        )


def has_effect(
    observed: Observed, jacobian: Float[np.ndarray, "samples unknowns"]
) -> Bool[np.ndarray, " unknowns"]:
    """Which unknowns change any prediction by more than rounding."""
    return (1 / observed.sizes) @ abs(jacobian) > 1e-11 * len(jacobian)
