"""An unevenly sampled curve convolved with a kernel, by FFT on an even grid."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from jaxtyping import Array, Float

from .kernels import Lags, namespace

Times = Float[np.ndarray, " samples"]
Values = Float[Array | np.ndarray, "*batch samples"]

_LEAST_CELLS = 1000


class Convolution:
    """One upstream curve, ready to be convolved with many kernels and sampled at the times `at`.

    The curve's samples are joined by straight lines, and it is zero outside its record.
    """

    def __init__(self, times: Times, values: Values, at: Times) -> None:
        span, usual = times[-1] - times[0], typical_step(times)
        # A whole number of cells to a sample keeps even records on the grid.
        self.step = max(
            usual / math.ceil(usual * _LEAST_CELLS / span), span / (8 * len(times) + _LEAST_CELLS)
        )
        self.origin = times[0]
        edges = self.origin + self.step * (np.arange(math.ceil(span / self.step) + 2) - 0.5)
        integral = _integral(times, values, edges)
        self.cells = (integral[1:] - integral[:-1]) / self.step
        place = (at - self.origin) / self.step
        self.below = np.floor(place).astype(int)
        self.beyond = place - self.below
        self.lags = int(self.below.min()) - len(self.cells), int(self.below.max()) + 2
        self._spectra: dict[int, Any] = {}

    def __call__(self, passed: Callable[[Any], Lags], extent: tuple[float, float] | None = None) -> Values:
        """The downstream curve, or a batch of them.

        Args:
            passed: The share of a pulse that has passed by each lag.
            extent: The lags outside which the kernel is known to vanish.
        """
        first, weights = self._weights(passed, extent)
        xp = namespace(weights, self.cells)
        fft = scipy.fft if xp is np else xp.fft
        length = len(self.cells) + weights.shape[-1]
        size = scipy.fft.next_fast_len(-(-length // 64) * 64, real=True)
        if size not in self._spectra:
            self._spectra[size] = fft.rfft(self.cells, size)
        curves = fft.irfft(fft.rfft(weights, size) * self._spectra[size], size)
        # The first weight is zero and so is the padding, so that clipped places read as zero.
        low, high = (xp.take(curves, self.below + (k - first), axis=-1, mode="clip") for k in (0, 1))
        return low + self.beyond * (high - low)

    def transposed(
        self, passed: Callable[[Any], Lags], extent: tuple[float, float], rows: Values, times: Times
    ) -> Values:
        """How `rows @ downstream` changes with the upstream's sample at each of `times`."""
        first, weights = self._weights(passed, extent)
        length = len(self.cells) + len(weights) - 1
        place = np.clip(self.below - first, 0, length)
        gathered = [
            np.bincount(place, row * (1 - self.beyond), length + 1)[:length]
            + np.bincount(place + 1, row * self.beyond, length + 1)[:length]
            for row in rows
        ]
        size = scipy.fft.next_fast_len(length, real=True)
        spectra = np.fft.rfft(gathered, size) * np.fft.rfft(weights, size).conj()
        by_cell = np.fft.irfft(spectra, size)[:, : len(self.cells)]
        grid = self.origin + self.step * np.arange(len(self.cells))
        share = np.diff(np.concatenate([times[:1], (times[1:] + times[:-1]) / 2, times[-1:]])) / self.step
        return np.array([np.interp(times, grid, row) for row in by_cell]) * share

    def _weights(self, passed: Callable[[Any], Lags], extent: tuple[float, float] | None) -> tuple[int, Lags]:
        first, last = self.lags
        if extent:
            first, last = (int(min(max(lag / self.step, first), last)) for lag in extent)
        shares = passed(self.step * (np.arange(first - 2, last + 3) - 0.5))
        weights = shares[..., 1:] - shares[..., :-1]
        return first - 2, weights * (np.arange(weights.shape[-1]) > 0)


def convolve(times: Times, values: Values, at: Times, passed: Callable[[Any], Lags]) -> Values:
    """The curve downstream of `values`. JAX can differentiate it by them and by the kernel's parameters.

    Args:
        times: The times of the upstream samples, in order.
        values: The samples, with no baseline.
        at: The times wanted downstream.
        passed: The share of a pulse that has passed by each lag, such as `lambda lag: tanks(lag, 5.0, 3.0)`.
    """
    return Convolution(times, values, at)(passed)


def typical_step(times: Times) -> float:
    """The median step between distinct times."""
    steps = times[1:] - times[:-1]
    return median(steps[steps > 0])


def median(values: Float[np.ndarray, " samples"]) -> float:
    """The upper median, which NumPy's `median` takes several times as long to find."""
    return float(np.partition(values, len(values) // 2)[len(values) // 2])


def _integral(times: Times, values: Values, until: Times) -> Values:
    """The exact area under the joined samples, so that no pulse is too brief to count."""
    xp, widths = namespace(values), times[1:] - times[:-1]
    rises = values[1:] - values[:-1]
    areas = widths * (values[:-1] + rises / 2)
    place = np.interp(until, times, np.arange(len(times), dtype=float))
    piece = np.minimum(place.astype(int), len(widths) - 1)
    part = place - piece
    return (xp.cumsum(areas) - areas)[piece] + widths[piece] * part * (
        values[piece] + part / 2 * rises[piece]
    )
