"""Statistics of every sensor's residuals at once, in arrays of fixed shape, for NumPy and JAX alike."""

from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.ndimage
from jaxtyping import Array, Bool, Float, Int

from .observations import Measurements, Samples
from .uncertainty import lag_one_correlation

Rows = Float[Array | np.ndarray, "sensors longest"]
PerSensor = Float[Array | np.ndarray, " sensors"]


class Series(NamedTuple):
    """Some of the samples, in a row for each sensor. The gaps are closed up, and zeros fill each row."""

    measured: Measurements
    kept: Bool[Array | np.ndarray, " samples"]
    counts: Int[Array | np.ndarray, " sensors"]
    samples: Int[Array | np.ndarray, "sensors longest"]
    """The sample at each place in a row."""
    places: Int[Array | np.ndarray, " samples"]
    """The place of each kept sample in its row."""

    @classmethod
    def of(cls, measured: Measurements, kept: Bool[Array | np.ndarray, " samples"]) -> "Series":
        """The series of the samples that are `kept`."""
        xp, counts = kept.__array_namespace__(), measured.totals(kept)
        firsts = counts.cumsum() - counts
        samples = xp.argsort(~kept, stable=True).take(firsts[:, None] + measured.ranks[None], mode="clip")
        return cls(measured, kept, counts, samples, kept.cumsum() - 1 - measured.per_sample(firsts))

    @property
    def xp(self) -> Any:
        """The library of its arrays."""
        return self.kept.__array_namespace__()

    def rows(self, values: Samples) -> Rows:
        """A value for each sample, in rows."""
        return self.xp.where(self.measured.ranks[None] < self.counts[:, None], values[self.samples], 0.0)

    def flat(self, rows: Rows, otherwise: float) -> Samples:
        """The inverse of `rows`, with `otherwise` for the samples that are not kept."""
        return self.xp.where(self.kept, rows[self.measured.sensor, self.places], otherwise)

    def spread(self, rows: Rows) -> PerSensor:
        """A standard deviation that the largest fifth of each row cannot change."""
        rank = rows.shape[1] - self.xp.maximum(self.counts, 1) + 4 * self.counts // 5
        return self.xp.sort(abs(rows), axis=1)[np.arange(len(rows)), rank] / 1.2816

    def correlation(self, rows: Rows) -> PerSensor:
        """That of neighbours in each row."""
        return lag_one_correlation(rows, self.counts)

    def running_median(self, rows: Rows, width: int) -> Rows:
        """The median of `width` neighbours, with each row mirrored at its ends."""
        xp, longest, last = self.xp, rows.shape[1], self.counts[:, None] - 1
        mirrored = last - abs(last - abs(np.arange(longest + width - 1)[None] - width // 2))
        wide = xp.take_along_axis(rows, xp.maximum(mirrored, 0), axis=1)
        if isinstance(wide, jax.Array):
            return xp.median(xp.stack([wide[:, first : first + longest] for first in range(width)]), axis=0)
        # SciPy's filter is ten times as fast in one dimension.
        medians = scipy.ndimage.median_filter(wide.ravel(), width).reshape(wide.shape)
        return medians[:, width // 2 : width // 2 + longest]
