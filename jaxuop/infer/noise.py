"""How far each sample is trusted: its sensor's noise, its neighbours' correlation, and outliers."""

from typing import Any, NamedTuple

import numpy as np
import scipy.ndimage
import scipy.special
from jaxtyping import Bool, Float

from .observations import Observations, Samples, Sensor
from .uncertainty import lag_one_correlation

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

    def deviations(self, observations: Observations) -> Samples:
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
        own = self.independence
        return np.where(self.astray, np.exp(np.log(own) @ self.astray / max(self.astray.sum(), 1)), own)

    def worth(self, observations: Observations) -> Samples:
        """How many independent samples each one counts for."""
        return self.trust * self.counted * observations.per_sample(self.weights)


def first_noise(observations: Observations, used: Bool[np.ndarray, " samples"]) -> Noise:
    """Noise of constant size, about which nothing has been learned yet."""
    level = np.array([sensor.size for sensor in observations.sensors])
    return Noise(level, 0 * level, np.ones(len(used)), np.ones(len(used)), used, np.zeros(len(level), bool))


def misfit(observations: Observations, predicted: Samples) -> Samples:
    """Predicted less observed, which is nothing where both lie past a sensor's limit."""
    gap = predicted - observations.values
    return np.where(gap * observations.censored > 0, 0.0, gap)


def relearn(noise: Noise, observations: Observations, predicted: Samples, alike: bool) -> Noise:
    """The noise that these predictions leave. With `alike`, all sensors have one relative level.

    Far from the optimum that keeps a sensor which happens to fit early from outweighing the rest.
    """
    residual, trust = misfit(observations, predicted) / noise.shape, np.ones(len(predicted))
    powers, counts, correlations = np.zeros((3, len(observations.sensors)))
    astray = noise.astray.copy()
    for place, sensor in enumerate(observations.sensors):
        own = sensor.first + np.flatnonzero(noise.counted[sensor.part] & (residual[sensor.part] != 0))
        values = residual[own] / sensor.size
        astray[place] = astray[place] and _is_astray(values)
        if len(own) and abs(values).max() > FLOOR:
            leeway = _timing(predicted[sensor.part])[own - sensor.first] / noise.shape[own] / sensor.size
            trust[own] = _trust(values, np.maximum(leeway, 2.0 if astray[place] else FLOOR))
            powers[place] = trust[own] @ values**2
            correlations[place] = lag_one_correlation(values * trust[own])
        counts[place] = (trust * noise.counted * (observations.censored == 0))[sensor.part].sum()
    pooled = powers.sum() / max(counts[powers > 0].sum(), 1)
    # A sensor with few samples could be fitted exactly, and would then seem to have no noise.
    variances = np.where(alike | (counts < _FEW), pooled, powers / np.maximum(counts, 1))
    if alike and powers.any():
        correlations[:] = np.average(correlations, weights=powers)
    level = np.sqrt(np.maximum(variances, max(FLOOR**2, 1e-6 * pooled)))
    level = np.array(
        [s.noise or s.size * share for s, share in zip(observations.sensors, level, strict=True)]
    )
    return noise._replace(level=level, correlation=correlations, trust=trust, astray=astray)


def reshape(noise: Noise, observations: Observations, predicted: Samples) -> Noise:
    """Let the noise of each sensor grow with its reading, where the residuals clearly show that it does.

    A model's own error is largest at the peaks too, but to discount it there would give up the peaks.
    """
    residual, shape = misfit(observations, predicted), np.ones(len(predicted))
    astray = [_is_astray(residual[s.part][noise.counted[s.part]] / s.size) for s in observations.sensors]
    for sensor, correlation, strays in zip(observations.sensors, noise.correlation, astray, strict=True):
        counted = (noise.counted & (observations.censored == 0))[sensor.part]
        if (
            sensor.noise
            or strays
            or counted.sum() < _FEW
            or abs(residual[sensor.part]).max() < 10 * FLOOR * sensor.size
        ):
            continue
        shapes = np.hypot(_KNEES[:, None], predicted[sensor.part] / sensor.size) / np.hypot(
            _KNEES[:, None], 1
        )
        shapes = np.vstack([np.ones(sensor.count), shapes])
        surprise = _surprise(residual[sensor.part][counted], shapes[:, counted], sensor)
        surprise[1:] += 2 * (1 + correlation**2) / (1 - correlation**2)
        shape[sensor.part] = shapes[surprise.argmin()]
    return noise._replace(shape=shape, astray=np.array(astray))


def set_aside(noise: Noise, observations: Observations, predicted: Samples) -> Noise:
    """Stop counting a few samples that a converged fit misses grossly, even if they come in a run."""
    residual, counted = abs(misfit(observations, predicted)) / noise.shape, noise.counted.copy()
    for sensor, astray in zip(observations.sensors, noise.astray, strict=True):
        own = sensor.first + np.flatnonzero(counted[sensor.part])
        if len(own) >= _FEW:
            leeway = _timing(predicted[sensor.part])[own - sensor.first] / noise.shape[own]
            spread = np.maximum(leeway, max(_spread(residual[own]), 1e-3 * sensor.size))
            gross = own[residual[own] > 2 * _OUTLIER * spread]
            # A model that is astray misses real peaks, so only a reading far past all its own is a fault.
            gross = gross[abs(observations.values[gross]) >= 2 * astray * abs(predicted[own]).max()]
            counted[gross] = len(gross) > 0.05 * len(own)
    return noise._replace(counted=counted)


def likelihood(
    noise: Noise, observations: Observations, predicted: Samples
) -> tuple[float, Samples, Samples]:
    """The negative log-likelihood, and its first and second derivatives by each prediction."""
    deviations, worth = noise.deviations(observations), noise.worth(observations)
    slope = (predicted - observations.values) / deviations
    cost, curvature = slope**2 / 2, np.ones(len(slope))
    if (censored := observations.censored != 0).any():
        side = observations.censored[censored]
        margin = side * slope[censored]
        hazard = np.sqrt(2 / np.pi) / scipy.special.erfcx(-margin / np.sqrt(2))
        cost[censored], slope[censored] = -scipy.special.log_ndtr(margin), -side * hazard
        curvature[censored] = np.clip(hazard * (hazard + margin), 0, 1)
    return float(worth @ cost), worth * slope / deviations, worth * curvature / deviations**2


def _spread(residual: Any) -> Any:
    """A standard deviation that the largest fifth of the residuals cannot change."""
    rank = int(0.8 * residual.shape[-1])
    return np.partition(abs(residual), rank, axis=-1)[..., rank] / 1.2816


def _is_astray(shares: Samples) -> bool:
    if len(shares) < _FEW or (spread := _spread(shares)) < _ASTRAY:
        return False
    return lag_one_correlation(shares.clip(-_OUTLIER * spread, _OUTLIER * spread)) > _LASTING


def _timing(predicted: Samples) -> Samples:
    """How far a lag of a tenth of a sample moves each reading. On a front, such a miss is no outlier."""
    steps = np.pad(abs(np.diff(predicted)), 1)
    return 0.1 * np.maximum(steps[:-1], steps[1:])


def _trust(residual: Samples, least_spread: Samples) -> Samples:
    """Distrust what stands out from its neighbours. A misfit that lasts is the model's, and must count."""
    if len(residual) < _FEW:
        return np.ones(len(residual))
    spread = np.maximum(_spread(residual), least_spread)
    if (abs(residual) < 0.6 * _OUTLIER * spread).all():
        return np.ones(len(residual))
    spike = abs(residual - scipy.ndimage.median_filter(residual, 7, mode="mirror"))
    nearby = 1.5 * scipy.ndimage.median_filter(spike, 15, mode="mirror")
    excess = np.minimum(spike, abs(residual)) / (_OUTLIER * np.maximum(spread, nearby))
    return np.clip((1 - excess) / 0.4, 0, 1)


def _surprise(residual: Samples, shapes: Float[np.ndarray, "shapes samples"], sensor: Sensor) -> Any:
    """The negative log-likelihood of each shape, under tails so heavy that outliers do not choose."""
    deviations = shapes * np.maximum(_spread(residual / shapes), FLOOR * sensor.size)[:, None]
    return (np.log(deviations) + 3 * np.log1p((residual / deviations) ** 2 / 5)).sum(axis=1)
