"""From the fitted releases to a new one: how the travel time follows the flow or the time of release."""

from collections.abc import Sequence

import numpy as np
import scipy
from jaxtyping import Float

from .curves import Curve
from .problem import Solution

Releases = Float[np.ndarray, " releases"]
Covariance = Float[np.ndarray, "size size"]
State = Float[np.ndarray, " state"]
"""One release's log recovery and log travel time, and then the unknowns of the kernel's shape."""

# Two flows fit any power law exactly. Between and beyond them, the exponent is taken to stray by this much.
_EXPONENT_DOUBT = 0.15


def state_places(solution: Solution, release: int) -> list[int]:
    """Where one release's state lies among the solution's unknowns."""
    own = len(solution.shape) + 3 * release
    return [own + 1, own, *range(len(solution.shape))]


class Trend:
    """A straight line through the releases' timings, against a driver.

    With flows, it is the log travel time against the log flow. Without, it is the travel time itself:
    against the time of release for hats, and otherwise a constant.
    """

    def __init__(
        self, solution: Solution, upstream: Sequence[Curve], flows: Releases | None, day: float | None
    ) -> None:
        self.solution, self.by_flow, self.day, self.count = solution, flows is not None, day, len(upstream)
        self.onsets = np.array([curve.onset for curve in upstream])
        self.recoveries, logs = solution.releases[:, 1], solution.releases[:, 0]
        if flows is not None:
            self.timings, self.drivers, self.sloped = logs, np.log(flows), True
        else:
            self.timings, self.drivers = np.exp(logs), self._hours(self.onsets)
            # Releases at much the same hour cannot show a slope.
            apart = np.ptp(self.drivers) > 0.02 * self.timings.mean()
            self.sloped = solution.kernel == "hats" and self.count > 2 and apart
        offsets = self.drivers - self.drivers.mean()
        self.slope_weights = offsets / (offsets @ offsets) if self.sloped else 0 * offsets

    def driver(self, upstream: Curve, flow: float | None) -> float:
        """Where a new release lies along the line."""
        if (flow is not None) != self.by_flow or (flow is not None and not flow > 0):
            need = "had flows, so give a positive one" if self.by_flow else "had no flows, so give none"
            raise ValueError(f"flow={flow} does not suit this fit, which {need}.")
        return self._hours(np.array([upstream.onset]))[0] if flow is None else np.log(flow)

    def state(self, driver: float | None = None) -> State:
        """The state of a new release, or else of the average one."""
        timing = self._weights(driver) @ self.timings
        if not self.by_flow and timing <= 0:
            raise ValueError("This release is so far from the fitted ones that its delay would be negative.")
        return np.array(
            [self.recoveries.mean(), timing if self.by_flow else np.log(timing), *self.solution.shape]
        )

    def covariance(self, fitted: Covariance, driver: float | None = None) -> Covariance:
        """That state's covariance, from the solution's and from how much the releases differ."""
        size, weights, new = len(self.solution.shape), self._weights(driver), driver is not None
        timing = 1.0 if self.by_flow else weights @ self.timings
        slopes = np.zeros((size + 2, len(fitted)))
        slopes[0, size + 1 :: 3], slopes[2:, :size] = 1 / self.count, np.eye(size)
        slopes[1, size::3] = weights if self.by_flow else weights * self.timings / timing
        covariance = slopes @ fitted @ slopes.T
        differences = self.recoveries - self.recoveries.mean()
        scatter = _scatter(differences, self.count - 1, fitted[size + 1 :: 3, size + 1 :: 3])
        covariance[0, 0] += scatter * (1 / self.count + new)
        covariance[1, 1] += self._timing_errors(fitted)[1] / timing**2 * (weights @ weights + new)
        if new and self.by_flow and self.count == 2:
            covariance[1, 1] += (_EXPONENT_DOUBT * abs(self.drivers - driver).min()) ** 2
        return covariance

    def slope(self, fitted: Covariance) -> tuple[float, float]:
        """The line's slope, and its standard error."""
        (covariance, scatter), weights = self._timing_errors(fitted), self.slope_weights
        return weights @ self.timings, np.sqrt(weights @ (covariance @ weights + scatter * weights))

    def _weights(self, driver: float | None) -> Releases:
        return 1 / self.count + (0 if driver is None else driver - self.drivers.mean()) * self.slope_weights

    def _timing_errors(self, fitted: Covariance) -> tuple[Covariance, float]:
        size = len(self.solution.shape)
        covariance = fitted[size::3, size::3] * (1 if self.by_flow else np.outer(self.timings, self.timings))
        differences = self.timings - [self._weights(driver) @ self.timings for driver in self.drivers]
        return covariance, _scatter(differences, self.count - 1 - self.sloped, covariance)

    def _hours(self, times: Releases) -> Releases:
        """Times of day, counted so that the break falls opposite the usual hour rather than at midnight."""
        if self.day is None:
            return times
        usual = np.angle(np.exp(2j * np.pi * self.onsets / self.day).sum()) * self.day / (2 * np.pi)
        return (times - usual + self.day / 2) % self.day


def _scatter(differences: Releases, spare: int, covariance: Covariance) -> float:
    """The variance between releases that their own errors do not explain, widened by Student's t."""
    if spare < 1:
        return 0.0
    own = (covariance.diagonal().mean() - covariance.mean()) * len(covariance) / (len(covariance) - 1)
    return (
        max(differences @ differences / spare - own, 0.0)
        * (scipy.special.stdtrit(max(spare, 2), 0.975) / 1.96) ** 2
    )
