"""The least-squares problem of one kernel and several releases.

The releases share the kernel's shape. Each has its own travel time, recovery and downstream baseline. The
fit runs in NumPy: it takes a millisecond or so, and compiling it would take a thousand times as long.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy
from jaxtyping import Float

from ..least_squares import least_squares
from ..uncertainty import covariance, gradient_covariance, lag_one_correlation
from .convolution import Convolution, Times, typical_step
from .curves import Curve
from .kernels import KERNELS, natural, quantile

Unknowns = Float[np.ndarray, " unknowns"]

# With less of the tracer on record, the mean and the recovery would rest on the kernel's guess at a tail.
LEAST_SEEN = 0.8

_FINE = 0.05
_NUDGE = 1e-7
_HAT_COUNTS = (1, 2, 3, 5, 7, 10)
_SMOOTHINGS = (0.0, 0.01, 0.1)


def responder(upstream: Curve, at: Times) -> Callable[..., Any]:
    """A function from a kernel's `passed` and `extent` to the downstream curve at the times `at`."""
    if not upstream.is_pulse:
        return Convolution(upstream.t, upstream.excess, at)
    lags, width = at - upstream.onset, typical_step(at) / 20 if len(at) > 1 else 1e-6
    return lambda passed, extent: (
        upstream.area * (passed(lags + width / 2) - passed(lags - width / 2)) / width
    )


class Solution(NamedTuple):
    """A fitted kernel."""

    kernel: str
    shape: Float[np.ndarray, " shape"]
    """Logarithms of the shape's parameters, and then any weights of hats."""
    releases: Float[np.ndarray, "releases 3"]
    """Logarithms of the travel time and recovery, and a correction to the baseline in peak heights."""
    smoothing: float = 0.0

    @property
    def unknowns(self) -> Unknowns:
        return np.concatenate([self.shape, self.releases.ravel()])

    def at(self, unknowns: Unknowns) -> "Solution":
        size = len(self.shape)
        return Solution(self.kernel, unknowns[:size], unknowns[size:].reshape(-1, 3), self.smoothing)

    def parameters(self, release: int) -> Float[np.ndarray, " mean_and_shape"]:
        """The arguments of the kernel for one release."""
        return natural(KERNELS[self.kernel], np.concatenate([self.releases[release, :1], self.shape]))


class Attempt(NamedTuple):
    """Where a search ended. The rows for the samples come first, and then those of any penalties."""

    solution: Solution
    residual: Float[np.ndarray, " rows"]
    jacobian: Float[np.ndarray, "rows unknowns"]
    converged: bool


class Problem:
    """Pairs of curves, and the search for a kernel that turns each first one into its second."""

    def __init__(self, upstream: Sequence[Curve], downstream: Sequence[Curve]) -> None:
        self.upstream, self.downstream = upstream, downstream
        self.responders = [responder(up, down.t) for up, down in zip(upstream, downstream, strict=True)]
        self.rows, self.count = [], 0
        for curve in downstream:
            self.rows.append(slice(self.count, self.count + len(curve.t)))
            self.count += len(curve.t)

    def evaluate(self, solution: Solution) -> tuple[Float[np.ndarray, " rows"], Float[np.ndarray, "rows x"]]:
        """The residual in peak heights, and its Jacobian from one batch of nudged kernels a release."""
        kernel, size = KERNELS[solution.kernel], len(solution.shape)
        weights = solution.shape[len(kernel.limits) :]
        penalty = _penalty(len(weights), solution.smoothing) * self.count**0.5
        residual = np.empty(self.count + len(penalty))
        slopes = np.zeros((size + solution.releases.size, len(residual)))
        for release, (rows, down) in enumerate(zip(self.rows, self.downstream, strict=True)):
            log_time, log_recovery, shift = solution.releases[release]
            batch = natural(kernel, np.array([log_time, *solution.shape])[:, None] + _nudges(size + 1))
            extent = kernel.extent(*batch[:, 0])
            curves = self.responders[release](lambda lag, p=batch[..., None]: kernel.passed(lag, *p), extent)
            scale, own = np.exp(log_recovery) / down.height, size + 3 * release
            changes = (curves[1:] - curves[0]) * (scale / _NUDGE)
            slopes[:size, rows], slopes[own, rows] = changes[1:], changes[0]
            slopes[own + 1, rows] = scale * curves[0]
            # A curve that starts at exactly zero has had its baseline taken off already.
            slopes[own + 2, rows] = down.baseline != 0 or down.quiet == 0
            residual[rows] = slopes[own + 1, rows] + shift - down.excess / down.height
        if len(weights):
            slopes[size - len(weights) : size, self.count :] = penalty.T
            residual[self.count :] = penalty @ weights
            residual[-1] -= self.count**0.5
        return residual, slopes.T

    def solve(self, start: Solution, precision: float = 1.0) -> Attempt:
        """Search until the next step would be under `precision` standard errors."""
        low, high = _bounds(start.kernel, len(start.shape), len(self.rows))
        search = least_squares(
            lambda unknowns: self.evaluate(start.at(unknowns)),
            np.minimum(np.maximum(start.unknowns, low), high),
            bounds=(low, high),
            max_change=0.7,
            max_steps=200,
            step_tolerance=1e-6,
            cost_tolerance=precision**2 / self.count,
        )
        unknowns, (residual, jacobian), (_, gradient, curvature) = search.x, search.evaluation, search.model
        if precision > _FINE and search.converged:
            # That next step is taken unchecked if it is short enough to be linear, to save evaluations.
            step = -np.linalg.solve(curvature + 1e-12 * curvature.trace() * np.eye(len(low)), gradient)
            if not ((abs(step) < 0.01) & (low <= unknowns + step) & (unknowns + step <= high)).all():
                return self.solve(start.at(np.asarray(unknowns)), _FINE)
            unknowns, residual = unknowns + step, residual + jacobian @ step
        return Attempt(start.at(np.asarray(unknowns)), residual, jacobian, bool(search.converged))

    def from_moments(self, kernel: str) -> Solution:
        """A first guess: the centres, variances and areas of two curves differ by the kernel's."""
        releases, variance = [], 0.0
        for up, down in zip(self.upstream, self.downstream, strict=True):
            lag = down.centre - up.centre
            releases.append([np.log(lag), np.log(down.area / up.area), 0.0])
            added = max(down.variance - up.variance, 0.02 * down.variance, 1e-6 * lag**2)
            variance += added / lag**2 / len(self.rows)
        return Solution(kernel, np.log(KERNELS[kernel].guess(variance)), np.array(releases))

    def fit(self, kernel: str, hats: int | None, smoothing: float | None) -> Attempt:
        """Fit the kernel. What is left open is chosen by the Bayesian information criterion."""
        if kernel not in ("hats", "best"):
            return self.solve(self.from_moments(kernel))
        physical = [self.solve(self.from_moments(name)) for name in KERNELS if name != "hats"]
        guide = min(physical, key=self.misfit).solution
        attempts = physical if kernel == "best" else []
        spare = self.count // 2 - guide.releases.size
        for count in [hats] if hats else [count for count in _HAT_COUNTS if count <= max(spare, 1)]:
            start = _hats_like(guide, count)
            for strength in (_SMOOTHINGS if count > 2 else [0.0]) if smoothing is None else [smoothing]:
                attempts.append(self.solve(start._replace(smoothing=strength)))
        attempts = list(filter(self._is_sound, attempts)) or attempts
        independent = self.independent_samples(min(attempts, key=self.misfit))

        def criterion(attempt: Attempt) -> float:
            # Misfits under a thousandth of the peak are the grid's as much as the kernel's.
            fit = independent * np.log(self.misfit(attempt) / self.count + 1e-7)
            return fit + self.freedom(attempt) * np.log(independent)

        return min(attempts, key=criterion)

    def share_seen(self, solution: Solution, release: int) -> float:
        """The share of a release that has passed downstream when its record ends."""
        lag = self.downstream[release].t[-1:] - self.upstream[release].centre
        return KERNELS[solution.kernel].passed(lag, *solution.parameters(release))[0]

    def _is_sound(self, attempt: Attempt) -> bool:
        seen = min(self.share_seen(attempt.solution, release) for release in range(len(self.rows)))
        return attempt.converged and seen >= LEAST_SEEN

    def misfit(self, attempt: Attempt) -> float:
        return float(attempt.residual[: self.count] @ attempt.residual[: self.count])

    def freedom(self, attempt: Attempt) -> float:
        """How many unknowns the data, rather than the penalties, determine."""
        data, curvature = attempt.jacobian[: self.count], attempt.jacobian.T @ attempt.jacobian
        ridge = 1e-10 * np.diag(curvature.diagonal() + 1e-10)
        return float(np.trace(np.linalg.solve(curvature + ridge, data.T @ data)))

    def independent_samples(self, attempt: Attempt) -> float:
        """The number of samples, less for those whose errors follow their neighbours'."""
        correlations = [lag_one_correlation(attempt.residual[rows]) for rows in self.rows]
        counts = [
            (rows.stop - rows.start) * (1 - c) / (1 + c)
            for rows, c in zip(self.rows, correlations, strict=True)
        ]
        return max(sum(counts), min(self.count, 20 * len(self.rows)))

    def covariance(self, solution: Solution) -> Float[np.ndarray, "unknowns unknowns"]:
        """The covariance, widened so that two standard errors make a 95% interval with few samples too.

        It allows for errors that grow with the signal, follow their neighbours, or lie in the upstream curve.
        """
        attempt = Attempt(solution, *self.evaluate(solution), True)
        spare = max(self.count - self.freedom(attempt), 1)
        penalties = attempt.jacobian[self.count :]
        scatter = penalties.T @ penalties * self.misfit(attempt) / spare
        for release, rows in enumerate(self.rows):
            residual, jacobian = attempt.residual[rows], attempt.jacobian[rows]
            power = scipy.ndimage.uniform_filter1d(residual**2, max(len(residual) // 20, 7), mode="reflect")
            local = np.sqrt(np.maximum(power, np.mean(residual**2) / 2) * self.count / spare)
            scatter += gradient_covariance(jacobian * local[:, None], lag_one_correlation(residual))
            scatter += self._upstream_scatter(solution, release, jacobian)
        # Only the samples on the peak say how large the errors are there.
        on_peak = sum(np.count_nonzero(down.excess > 0.05 * down.height) for down in self.downstream)
        widening = (
            scipy.special.stdtrit(max(min(on_peak, self.independent_samples(attempt)) - 3, 3), 0.975) / 1.96
        )
        variance = max(self.misfit(attempt) / spare, 1e-24)
        return widening**2 * variance * covariance(attempt.jacobian.T @ attempt.jacobian, scatter / variance)

    def _upstream_scatter(self, solution: Solution, release: int, jacobian: np.ndarray) -> np.ndarray | float:
        up, convolution = self.upstream[release], self.responders[release]
        if len(up.t) < 20 or not isinstance(convolution, Convolution):
            return 0.0
        kernel, parameters = KERNELS[solution.kernel], solution.parameters(release)
        pull = np.array(
            convolution.transposed(
                lambda lag: kernel.passed(lag, *parameters), kernel.extent(*parameters), jacobian.T, up.t
            ).T
        )
        pull *= np.exp(solution.releases[release, 1]) / self.downstream[release].height
        # Fourth differences show the noise on the peak too, and their median ignores steps and kinks.
        wiggles = np.pad(abs(np.diff(up.excess, 4)), 2, "edge")
        local = (scipy.ndimage.median_filter(wiggles, 11) / 0.6745) ** 2 / 70
        steady, correlation = 0.0, 0.0
        if up.quiet >= 5:
            pull[: up.quiet] -= pull.sum(axis=0) / up.quiet  # Through the baseline.
            noise = up.excess[: up.quiet] - up.excess[: up.quiet].mean()
            steady, correlation = noise.var(ddof=1), lag_one_correlation(noise)
        return steady * gradient_covariance(pull, correlation) + pull.T * np.maximum(local - steady, 0) @ pull


@functools.cache
def _nudges(size: int) -> Float[np.ndarray, "size size+1"]:
    return _NUDGE * np.eye(size, size + 1, 1)


@functools.cache
def _bounds(kernel: str, shape_size: int, releases: int) -> tuple[Unknowns, Unknowns]:
    limits = np.log(list(KERNELS[kernel].limits.values())).tolist()
    limits += [[0, np.inf]] * (shape_size - len(limits)) + [[-np.inf, np.inf]] * (3 * releases)
    return tuple(np.array(limits).T)


def _penalty(count: int, smoothing: float) -> Float[np.ndarray, "rows count"]:
    """Tikhonov's penalty on the bends between weights, and a last row that holds their sum at one."""
    if not count:
        return np.zeros((0, 0))
    return np.vstack([smoothing * np.diff(np.eye(count), 2, axis=0), np.ones(count)])


def _hats_like(guide: Solution, count: int) -> Solution:
    kernel, parameters = KERNELS[guide.kernel], guide.parameters(0)
    share = 0.1 / count
    nodes = np.linspace(
        quantile(kernel, share / 4, *parameters), quantile(kernel, 1 - share, *parameters), 2 * count + 3
    )
    weights = np.diff(kernel.passed(nodes[1::2], *parameters)) + 0.01
    return Solution("hats", np.array([np.log(nodes[2] - nodes[0]), *weights / weights.sum()]), guide.releases)
