"""How far each sample is trusted: its sensor's noise, its neighbours' correlation, and outliers.

What a search calls at every step takes NumPy and JAX arrays alike.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.special
from jaxtyping import Bool, Float

from .observations import Measurements, Observations, Samples
from .series import PerSensor, Rows, Series

Observed = Observations | Measurements

# No reading is trusted beyond this share of its sensor's size, which is about how well equations are solved.
FLOOR = 1e-6
# Noise is constant, or proportional to the reading down to one of these shares of the sensor's size.
_KNEES = np.array([1.0, 0.3, 0.1, 0.03, 0.01])
_OUTLIER = 5.0
_FEW = 12
# A misfit of over this share of the sensor's size, which lasts from sample to sample, is the model's own.
_ASTRAY, _LASTING = 0.1, 0.5


class Noise(NamedTuple):
    """The noise of every sample, as its sensor's `level` times its own `shape`."""

    level: Float[np.ndarray, " sensors"]
    correlation: Float[np.ndarray, " sensors"]
    shape: Samples
    trust: Samples
    """One for a good sample, and near zero for an outlier."""
    counted: Bool[np.ndarray, " samples"]
    """False for samples that are set aside."""
    astray: Bool[np.ndarray, " sensors"]
    """Where the model's own error is far over the sensor's noise, as is usual on a real plant."""

    def deviations(self, observations: Observed) -> Samples:
        """The standard deviation of each sample."""
        return observations.per_sample(self.level) * self.shape

    @property
    def independence(self) -> Float[np.ndarray, " sensors"]:
        """The share of each sensor's samples that are as good as independent."""
        return (1 - self.correlation) / (1 + self.correlation)

    @property
    def weights(self) -> Float[np.ndarray, " sensors"]:
        """What a sample of each sensor counts for in the search.

        One fault of a model shows in all its sensors. Those that show it smoothly, as ammonia does, know no
        less of it than those that show it in spikes, as oxygen does, so they share one weight.
        """
        own, xp = self.independence, self.astray.__array_namespace__()
        shared = xp.exp((xp.log(own) * self.astray).sum() / xp.maximum(self.astray.sum(), 1))
        return xp.where(self.astray, shared, own)

    def worth(self, observations: Observed) -> Samples:
        """How many independent samples each one counts for."""
        return self.trust * self.counted * observations.per_sample(self.weights)


def first_noise(observations: Observations, used: Bool[np.ndarray, " samples"]) -> Noise:
    """Noise of constant size, about which nothing has been learned yet."""
    level = observations.arrays.typical
    return Noise(level, 0 * level, np.ones(len(used)), np.ones(len(used)), used, np.zeros(len(level), bool))


def misfit(observations: Observed, predicted: Samples) -> Samples:
    """Predicted less observed, which is nothing where both lie past a sensor's limit."""
    gap = predicted - observations.values
    return gap.__array_namespace__().where(gap * observations.censored > 0, 0.0, gap)


def relearn(noise: Noise, measured: Measurements, predicted: Samples, alike: Any) -> Noise:
    """The noise that these predictions leave. With `alike`, all sensors have one relative level.

    Far from the optimum that keeps a sensor which happens to fit early from outweighing the rest.
    """
    sizes = noise.shape * measured.sizes
    residual = misfit(measured, predicted) / sizes
    series = Series.of(measured, noise.counted & (residual != 0))
    xp, shares = series.xp, series.rows(residual)
    spread = series.spread(shares)
    astray = noise.astray & _is_astray(series, shares, spread)
    shares = shares * (abs(shares).max(axis=1, keepdims=True) > FLOOR)
    least = xp.maximum(spread, xp.where(astray, 2.0, FLOOR))[:, None]
    trust = _trust(series, shares, xp.maximum(least, series.rows(_timing(measured, predicted) / sizes)))
    powers, correlations = (trust * shares**2).sum(axis=1), series.correlation(shares * trust)
    trust = series.flat(trust, otherwise=1.0)
    counts = measured.totals(trust * noise.counted * (measured.censored == 0))
    total = powers.sum()
    pooled = total / xp.maximum((counts * (powers > 0)).sum(), 1)
    # A sensor with few samples could be fitted exactly, and would then seem to have no noise.
    variances = xp.where(alike | (counts < _FEW), pooled, powers / xp.maximum(counts, 1))
    correlations = xp.where(alike, correlations @ powers / (total + (total == 0)), correlations)
    level = measured.typical * xp.sqrt(xp.maximum(variances, xp.maximum(FLOOR**2, 1e-6 * pooled)))
    level = xp.where(measured.stated > 0, measured.stated, level)
    return noise._replace(level=level, correlation=correlations, trust=trust, astray=astray)


def reshape(noise: Noise, measured: Measurements, predicted: Samples) -> Noise:
    """Let the noise of each sensor grow with its reading, where the residuals clearly show that it does.

    A model's own error is largest at the peaks too, but to discount it there would give up the peaks.
    """
    residual, series = misfit(measured, predicted) / measured.sizes, Series.of(measured, noise.counted)
    shares = series.rows(residual)
    astray = _is_astray(series, shares, series.spread(shares))
    series = Series.of(measured, noise.counted & (measured.censored == 0))
    shapes = np.hypot(_KNEES[:, None], predicted / measured.sizes) / np.hypot(_KNEES[:, None], 1)
    shapes = np.vstack([np.ones(len(predicted)), shapes])
    surprise = np.array([_surprise(series, residual, shape) for shape in shapes])
    surprise[1:] += 2 * (1 + noise.correlation**2) / (1 - noise.correlation**2)
    shows = measured.totals(abs(residual) >= 10 * FLOOR) > 0
    best = surprise.argmin(axis=0) * (shows & ~astray & (measured.stated == 0) & (series.counts >= _FEW))
    return noise._replace(shape=shapes[measured.per_sample(best), np.arange(len(predicted))], astray=astray)


def set_aside(noise: Noise, measured: Measurements, predicted: Samples) -> Noise:
    """Stop counting a few samples that a converged fit misses grossly, even if they come in a run."""
    residual, series = abs(misfit(measured, predicted)) / noise.shape, Series.of(measured, noise.counted)
    spread = np.maximum(series.spread(series.rows(residual)), 1e-3 * measured.typical)
    leeway = np.maximum(measured.per_sample(spread), _timing(measured, predicted) / noise.shape)
    # A model that is astray misses real peaks, so only a reading far past all its own is a fault.
    least = measured.per_sample(2 * noise.astray * abs(series.rows(predicted)).max(axis=1))
    gross = noise.counted & (residual > 2 * _OUTLIER * leeway) & (abs(measured.values) >= least)
    few = (series.counts >= _FEW) & (measured.totals(gross) <= 0.05 * series.counts)
    return noise._replace(counted=noise.counted & ~(gross & measured.per_sample(few)))


def likelihood(noise: Noise, observations: Observed, predicted: Samples) -> tuple[Any, Samples, Samples]:
    """The negative log-likelihood, and its first and second derivatives by each prediction."""
    deviations, worth, side = noise.deviations(observations), noise.worth(observations), observations.censored
    slope = (predicted - observations.values) / deviations
    terms = slope**2 / 2, slope, 1.0
    if isinstance(slope, jax.Array) or side.any():
        where = slope.__array_namespace__().where
        terms = (where(side != 0, *pair) for pair in zip(_past_limit(side, slope), terms, strict=True))
    cost, slope, curvature = terms
    return worth @ cost, worth * slope / deviations, worth * curvature / deviations**2


def _past_limit(side: Samples, slope: Samples) -> tuple[Samples, Samples, Samples]:
    """The terms of the likelihood for a sample that says only on which side of a limit the value lies."""
    special: Any = jax.scipy.special if isinstance(slope, jax.Array) else scipy.special
    margin = side * slope
    hazard = (2 / np.pi) ** 0.5 / special.erfcx(-margin / 2**0.5)
    return -special.log_ndtr(margin), -side * hazard, (hazard * (hazard + margin)).clip(0, 1)


def _is_astray(series: Series, shares: Rows, spread: PerSensor) -> Any:
    limit = _OUTLIER * spread[:, None]
    lasting = series.correlation(shares.clip(-limit, limit)) > _LASTING
    return (series.counts >= _FEW) & (spread >= _ASTRAY) & lasting


def _timing(measured: Measurements, predicted: Samples) -> Samples:
    """How far a lag of a tenth of a sample moves each reading. On a front, such a miss is no outlier."""
    xp: Any = predicted.__array_namespace__()
    steps = xp.pad(abs(xp.diff(predicted)) * (xp.diff(measured.sensor) == 0), 1)
    return 0.1 * xp.maximum(steps[:-1], steps[1:])


def _trust(series: Series, residual: Rows, spread: Rows) -> Rows:
    """Distrust what stands out from its neighbours. A misfit that lasts is the model's, and must count."""
    xp, residual = series.xp, residual * (series.counts[:, None] >= _FEW)
    if xp is np and (abs(residual) < 0.6 * _OUTLIER * spread).all():
        return np.ones(residual.shape)
    spike = abs(residual - series.running_median(residual, 7))
    nearby = 1.5 * series.running_median(spike, 15)
    excess = xp.minimum(spike, abs(residual)) / (_OUTLIER * xp.maximum(spread, nearby))
    return ((1 - excess) / 0.4).clip(0, 1)


def _surprise(series: Series, residual: Samples, shape: Samples) -> PerSensor:
    """The negative log-likelihood of a shape, under tails so heavy that outliers do not choose."""
    spread = np.maximum(series.spread(series.rows(residual / shape)), FLOOR)
    deviations = shape * series.measured.per_sample(spread)
    return series.rows(np.log(deviations) + 3 * np.log1p((residual / deviations) ** 2 / 5)).sum(axis=1)
