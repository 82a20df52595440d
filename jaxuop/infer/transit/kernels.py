"""Distributions of the time that water takes through a reach, each set by its mean and its shape.

They take NumPy or JAX arrays. With JAX they are differentiable in every argument.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

Lags = Float[Array | np.ndarray, "*batch lags"]


_FRACTIONS = np.linspace(0, 1, 100)


def namespace(*values: Any) -> Any:
    """`jax.numpy` if any of the values is JAX's, and otherwise `numpy`."""
    return jnp if any(isinstance(value, jax.Array) for value in values) else np


def _special(xp: Any) -> Any:
    return jax.scipy.special if xp is jnp else scipy.special


def dispersion(lag: Lags, mean: Any, peclet: Any) -> Lags:
    """The share that advection and dispersion have carried past by `lag`: the inverse Gaussian."""
    xp = namespace(lag, mean, peclet)
    special, time = _special(xp), xp.maximum(lag / mean, 1e-9)
    scale = xp.sqrt(peclet / (2 * time))
    return special.ndtr(scale * (time - 1)) + xp.exp(peclet + special.log_ndtr(-scale * (time + 1)))


def tanks(lag: Lags, mean: Any, count: Any) -> Lags:
    """The share that has left `count` equal stirred tanks in series by `lag`. The count need not be whole."""
    xp = namespace(lag, mean, count)
    return xp.where(lag > 0, _special(xp).gammainc(count, count * xp.where(lag > 0, lag, 1.0) / mean), 0.0)


def dead_zone(lag: Lags, mean: Any, peclet: Any, dead_ratio: Any) -> Lags:
    """The share past by `lag` after Gaussian dispersion in a channel, then one stirred dead zone.

    `dead_ratio` is the time in the dead zone over the time in the channel.
    """
    xp = namespace(lag, mean, peclet, dead_ratio)
    special, width = _special(xp), xp.sqrt(2 / peclet)
    late, rate = (lag * (1 + dead_ratio) / mean - 1) / width, width / dead_ratio
    return special.ndtr(late) - xp.exp(rate * (rate / 2 - late) + special.log_ndtr(late - rate))


def hats(lag: Lags, mean: Any, spacing: Any, *weights: Any) -> Lags:
    """The share past by `lag` for evenly spaced hat functions, delayed so as to have the given mean."""
    xp = namespace(lag, mean, spacing, *weights)
    place, passed = (lag - mean) / spacing + _centre(weights), 0.0
    for node, weight in enumerate(weights):
        offset = xp.clip(place - node, -1, 1)
        passed = passed + weight * (0.5 + offset - offset * abs(offset) / 2)
    return xp.divide(passed, sum(weights))


def _centre(weights: tuple) -> Any:
    return sum(node * weight for node, weight in enumerate(weights)) / sum(weights)


def _hats_spread(mean: float, spacing: float, *weights: float) -> float:
    nodes = np.arange(len(weights)) - _centre(weights)
    return spacing * np.sqrt(1 / 6 + np.average(nodes**2, weights=weights))


def _hats_extent(mean: float, spacing: float, *weights: float) -> tuple[float, float]:
    delay = mean - spacing * (1 + _centre(weights))
    return delay, delay + spacing * (len(weights) + 1)


def _skewed_extent(mean: float, spread: float, tail: float) -> tuple[float, float]:
    return mean - 5.5 * spread, mean + 5.5 * spread + 12 * tail


class Kernel(NamedTuple):
    """A distribution, and what a fit needs to know of it. Each function takes the mean and then the shape."""

    passed: Callable[..., Any]
    spread: Callable[..., float]
    """The standard deviation."""
    extent: Callable[..., tuple[float, float]]
    """The lags between which all but a millionth passes."""
    limits: dict[str, tuple[float, float]]
    """The shape's positive parameters, which are fitted as logarithms."""
    guess: Callable[[float], tuple[float, ...]]
    """The shape, from the variance over the squared mean."""


KERNELS = {
    "dispersion": Kernel(
        dispersion,
        lambda mean, peclet: mean * (2 / peclet) ** 0.5,
        lambda mean, peclet: _skewed_extent(mean, mean * (2 / peclet) ** 0.5, 4 * mean / peclet),
        {"peclet": (0.05, 1e6)},
        lambda variance: (2 / variance,),
    ),
    "tanks": Kernel(
        tanks,
        lambda mean, count: mean / count**0.5,
        lambda mean, count: _skewed_extent(mean, mean / count**0.5, mean / count),
        {"tanks": (0.2, 1e5)},
        lambda variance: (1 / variance,),
    ),
    "dead_zone": Kernel(
        dead_zone,
        lambda mean, peclet, ratio: mean / (1 + ratio) * (2 / peclet + ratio**2) ** 0.5,
        lambda mean, peclet, ratio: _skewed_extent(
            mean, mean / (1 + ratio) * (2 / peclet + ratio**2) ** 0.5, mean * ratio / (1 + ratio)
        ),
        # Below a Peclet number of 20, a Gaussian would let tracer leave before it came.
        {"peclet": (20, 1e6), "dead_ratio": (1e-3, 1e3)},
        lambda variance: (5 / variance, min(0.8 * variance**0.5, 0.9) / (1 - min(0.8 * variance**0.5, 0.9))),
    ),
    "hats": Kernel(hats, _hats_spread, _hats_extent, {"spacing": (1e-12, 1e12)}, lambda variance: ()),
}


def natural(kernel: Kernel, unknowns: Float[np.ndarray, "shape *batch"]) -> Float[np.ndarray, "shape *batch"]:
    """A kernel's mean and shape from the unknowns of a fit: logarithms, and then any weights of hats."""
    values, logs = unknowns.copy(), 1 + len(kernel.limits)
    values[:logs] = np.exp(unknowns[:logs])
    return values


def quantile(kernel: Kernel, share: float, *parameters: float) -> float:
    """The lag by which `share` of the tracer has passed."""
    first, last = kernel.extent(*parameters)
    lags = first + (last - first) * _FRACTIONS
    for _ in range(2):
        above = min(max(int(kernel.passed(lags, *parameters).searchsorted(share)), 1), len(lags) - 1)
        lags = lags[above - 1] + (lags[above] - lags[above - 1]) * _FRACTIONS
    return float(np.interp(share, kernel.passed(lags, *parameters), lags))
