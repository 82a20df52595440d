"""What the data determine: intervals, identifiability, and the unknowns that only move together."""

import dataclasses
import functools
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse.csgraph
import scipy.special
from jaxtyping import Bool, Float

from .estimate import Estimate
from .noise import FLOOR, Noise, likelihood, misfit
from .problem import Problem
from .uncertainty import covariance, gradient_covariance
from .unknowns import Point, Unknowns

Matrix = Float[np.ndarray, "unknowns unknowns"]


@dataclasses.dataclass(frozen=True)
class Posterior:
    """The estimate and its linearised uncertainty, in the coordinates of the search."""

    unknowns: Unknowns
    point: Point
    effective: Bool[np.ndarray, " unknowns"]
    curvature: Matrix
    """Of the data's cost alone."""
    scatter: Matrix
    """The covariance of that cost's gradient."""
    gradient: Point
    """Of the whole cost, with the priors."""
    freedom: float
    """How many independent samples the noise was estimated from."""
    noise: Noise

    @classmethod
    def of(
        cls, problem: Problem, estimate: Estimate, effective: Bool[np.ndarray, " unknowns"]
    ) -> "Posterior":
        """The uncertainty about an estimate, with each sensor's noise corrected for what the fit absorbed."""
        observations, noise = problem.observations, estimate.noise
        predicted, jacobian = estimate.evaluation[0], estimate.evaluation[1] * effective
        _, slope, weight = likelihood(noise, observations, predicted)
        weighted = jacobian * np.sqrt(weight)[:, None]
        curvature = weighted.T @ weighted
        total = curvature + np.diag(problem.unknowns.prior[1])
        leverage = ((weighted @ covariance(total, total)) * weighted).sum(axis=1).clip(0, 1)
        residual = misfit(observations, predicted) / noise.deviations(observations)
        counted = noise.trust * noise.counted
        scatter, level, freedoms, shares = np.zeros_like(curvature), noise.level.copy(), [], []
        for place, sensor in enumerate(observations.sensors):
            part, worth, given = sensor.part, noise.independence[place], noise.weights[place]
            count, absorbed = counted[part].sum(), leverage[part].sum()
            if not count:
                continue
            free = max(count - absorbed / given, count * given - absorbed, 1e-3 * count)
            excess = count / free
            if sensor.noise:
                # The user's figure holds, unless the residuals plainly exceed it.
                found = counted[part] @ residual[part] ** 2 / free
                excess = found if found > 1 + 4 * np.sqrt(2 / (free * worth)) else 1.0
            elif level[place] <= FLOOR * sensor.size and count - absorbed > 0.5:
                excess = 1.0
            scatter += excess * given * gradient_covariance(weighted[part], noise.correlation[place])
            # The equations' own error does not average out, however many exact samples there are.
            scatter += count * (FLOOR * sensor.size / level[place]) ** 2 * weighted[part].T @ weighted[part]
            level[place] *= np.sqrt(excess)
            freedoms.append(
                np.inf if sensor.noise else max(count * worth - absorbed, min(count - absorbed, 3), 1e-3)
            )
            shares.append(absorbed + 1e-12)
        # Welch and Satterthwaite's rule, with each sensor weighted by how much it decides.
        freedom = 1 / max(np.sum((np.array(shares) / np.sum(shares)) ** 2 / freedoms), 1e-9)
        pull = problem.unknowns.coordinates.pull(noise.worth(observations))
        gradient = slope @ jacobian + pull * (estimate.point - problem.unknowns.prior[0])
        return cls(
            problem.unknowns,
            estimate.point,
            effective,
            curvature,
            scatter,
            gradient,
            freedom,
            noise._replace(level=level),
        )

    def _covariance(self, precision: Point, extra: Any = 0.0) -> Matrix:
        """With this precision from priors, and `extra` information from a further sensor."""
        known = np.diag(precision) + extra
        return covariance(self.curvature + known, self.scatter + known) * np.outer(
            self.effective, self.effective
        )

    @functools.cached_property
    def covariance(self) -> Matrix:
        """From the data and the priors."""
        return self._covariance(self.unknowns.prior[1])

    @functools.cached_property
    def data_covariance(self) -> Matrix:
        """From the data alone. How far a record may start from its steady state is part of the model."""
        return self._covariance(self.unknowns.prior[1] * ~self.unknowns.reported)

    def covariance_with(self, information: Matrix) -> Matrix:
        """As `covariance`, had there been more data."""
        return self._covariance(self.unknowns.prior[1], information)

    @functools.cached_property
    def quantile(self) -> float:
        """How many standard errors make a 95% interval. With no freedom left, the noise is unknown."""
        return float(scipy.special.stdtrit(self.freedom, 0.975)) if self.freedom > 0.5 else np.inf

    def _interval(self, matrix: Matrix) -> tuple[Point, Point]:
        values = self.unknowns.values(self.point)
        with np.errstate(over="ignore", invalid="ignore"):
            reach = self.quantile * np.sqrt(matrix.diagonal())
            linear = reach * self.unknowns.slopes(self.point)
            low, high = (
                np.where(self.unknowns.logarithmic, values * np.exp(sign * reach), values + sign * linear)
                for sign in (-1, 1)
            )
        return low, high

    @functools.cached_property
    def at_bound(self) -> Bool[np.ndarray, " unknowns"]:
        """Which unknowns a bound stopped."""
        low, high = self.unknowns.bounds
        return self.effective & ((self.point <= low + 1e-9) | (self.point >= high - 1e-9))

    @functools.cached_property
    def identifiable(self) -> Bool[np.ndarray, " unknowns"]:
        """Which unknowns the data alone hold within a factor of two either way."""
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.array(self._interval(self.data_covariance)) / self.unknowns.values(self.point)
        return self.effective & ~self.at_bound & ((ratios >= 0.5) & (ratios <= 2)).all(axis=0)

    def table(self) -> pd.DataFrame:
        """The estimates that the user asked for, with their 95% intervals."""
        members, (low, high) = self.unknowns.members, self._interval(self.covariance)
        limits = [member.low for member in members], [member.high for member in members]
        numbers = {"estimate": self.unknowns.values(self.point), "low": low, "high": high}
        columns = {
            name: np.where(self.effective, np.clip(value, *limits), np.nan) for name, value in numbers.items()
        }
        count = self.unknowns.reported.sum()
        columns = {
            name: column[:count] for name, column in (columns | {"identifiable": self.identifiable}).items()
        }
        return pd.DataFrame(columns, pd.Index([member.name for member in members[:count]], name="name"))

    def correlations(self, matrix: Matrix) -> pd.DataFrame:
        """A covariance as correlations between the reported unknowns that have an effect."""
        kept = np.flatnonzero(self.effective & self.unknowns.reported)
        names, errors = (
            [self.unknowns.members[place].name for place in kept],
            np.sqrt(matrix.diagonal()[kept]),
        )
        return pd.DataFrame((matrix[np.ix_(kept, kept)] / np.outer(errors, errors)).clip(-1, 1), names, names)

    def entangled(self) -> list[list[str]]:
        """Groups that hold an undetermined unknown, and in which a change of one can offset another's."""
        table = self.correlations(self.data_covariance)
        loose = ~self.identifiable[self.effective & self.unknowns.reported]
        linked = (abs(table.to_numpy()) > 0.9) & (loose | loose[:, None])
        count, labels = scipy.sparse.csgraph.connected_components(linked)
        groups = [list(table.index[labels == label]) for label in range(count)]
        return [group for group in groups if len(group) > 1]

    def remaining_step(self) -> float:
        """How far the optimum still is, in units of what would matter: a standard error, or 1%."""
        precision = self.unknowns.prior[1]
        free = self.effective & ~self.at_bound
        total = (self.curvature + np.diag(precision))[np.ix_(free, free)]
        step = covariance(total, total) @ self.gradient[free]
        tolerable = np.maximum(np.sqrt(self.covariance.diagonal()[free]), 0.01)
        return float((abs(step) / tolerable)[self.unknowns.reported[free]].max(initial=0.0))
