"""The checks that a fit must pass to be called converged."""

from typing import Any

import numpy as np
from jaxtyping import Float

from .estimate import Estimate
from .noise import misfit
from .posterior import Posterior
from .problem import Problem

_LARGEST_GAP = 0.01


def network_gap(
    network: Float[np.ndarray, "times states"], solver: Float[np.ndarray, "times states"], scales: Any
) -> float:
    """The relative distance between a network's states and the solver's, for the worst state."""
    sizes = np.maximum(np.sqrt(np.mean(solver**2, axis=0)), 0.01 * np.asarray(scales))
    return float((np.sqrt(np.mean((network - solver) ** 2, axis=0)) / sizes).max())


def failures(problem: Problem, estimate: Estimate, posterior: Posterior, gap: float | None) -> list[str]:
    """A sentence for each check that failed."""
    found = []
    if gap is not None and not gap <= _LARGEST_GAP:
        found.append(
            f"The network does not obey the equations: it is {gap:.1%} from the solver's run with the same "
            "parameters."
            if np.isfinite(gap)
            else "The network and the solver do not both have a solution over the whole span."
        )
    if not estimate.converged:
        found.append("The search ran out of steps before it settled.")
    elif not posterior.remaining_step() <= 1:
        found.append("The search stopped short: other values would fit the data better.")
    if _explains_nothing(problem, estimate):
        found.append(
            "The calibrated model follows no sensor better than that sensor's mean does. "
            "Check the units, the inputs and the choice of unknowns."
        )
    return found


def _explains_nothing(problem: Problem, estimate: Estimate) -> bool:
    observations, noise = problem.observations, estimate.noise
    residual, trust = misfit(observations, estimate.evaluation[0]), noise.trust * noise.counted
    verdicts = []
    for sensor, astray in zip(observations.sensors, noise.astray, strict=True):
        weights, values = trust[sensor.part], observations.values[sensor.part]
        if weights.sum() > 1 and values.any():
            spread = np.average((values - np.average(values, weights=weights)) ** 2, weights=weights)
            error = np.average(residual[sensor.part] ** 2, weights=weights)
            # The margins leave room for a steady, noisy record, whose mean cannot be beaten.
            verdicts.append(error > (1.0 if astray else 1.5) * spread and error > (0.02 * sensor.size) ** 2)
    return bool(verdicts) and all(verdicts)
