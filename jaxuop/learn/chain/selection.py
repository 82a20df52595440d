"""Choosing a learner's inputs: drop the collinear ones, rank the rest, and keep those that help."""

from collections.abc import Sequence

import numpy as np
import scipy.linalg
from jaxtyping import Float
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import minmax_scale

Inputs = Float[np.ndarray, "rows inputs"]
Target = Float[np.ndarray, " rows"]

MAX_VIF = 5.0
SEARCH_ROWS = 600
"""Searches use no more rows than this, so that their cost stops growing with the record."""

_MAX_INPUTS = 15
# The gain in log likelihood that earns an input its place, which chance alone seldom gives.
_ADMISSION = 2.0
_SCALES = (0.03, 0.1, 0.3, 0.9)
_SINGLE_PRECISION_NOISE = 1e-3


def sample(count: int) -> np.ndarray:
    """The positions of the rows that a search uses: all of them, or some spread evenly."""
    return np.linspace(0, count - 1, min(count, SEARCH_ROWS)).round().astype(int)


def variance_inflation(inputs: Inputs) -> Float[np.ndarray, " inputs"]:
    """Each column's variance inflation factor: 1 / (1 - R2) of its regression on the other columns."""
    correlation = np.atleast_2d(np.corrcoef(inputs, rowvar=False))
    return np.linalg.inv(correlation + 1e-10 * np.eye(len(correlation))).diagonal()


def independent(inputs: Inputs) -> list[int]:
    """The columns left after dropping the most inflated, one at a time, until no factor is over 5."""
    kept = list(range(inputs.shape[1]))
    while len(kept) > 1 and (factors := variance_inflation(inputs[:, kept])).max() > MAX_VIF:
        del kept[factors.argmax()]
    return kept


def rrelieff(inputs: Inputs, target: Target, neighbours: int = 200) -> Float[np.ndarray, " inputs"]:
    """Each column's RReliefF weight (Robnik-Sikonja and Kononenko 1997).

    A column scores well if, among neighbouring rows, it differs where the target differs and agrees where
    the target agrees. A neighbour counts for less the lower its rank.
    """
    inputs, target = minmax_scale(inputs), minmax_scale(target)
    neighbours = min(neighbours, len(target) - 1)
    search = NearestNeighbors(n_neighbors=neighbours, metric="manhattan", algorithm="brute").fit(inputs)
    nearest = np.asarray(search.kneighbors(return_distance=False))
    influence = np.exp(-((4 * np.arange(1, neighbours + 1) / neighbours) ** 2))
    differs = abs(target[:, None] - target[nearest])
    if not differs.any() or differs.all() * differs.min() == 1:
        return np.zeros(inputs.shape[1])
    unlike, alike = influence * differs, influence * (1 - differs)
    contrast = unlike / unlike.sum() - alike / alike.sum()
    return np.array([np.vdot(contrast, abs(column[:, None] - column[nearest])) for column in inputs.T])


def helpful(inputs: Inputs, target: Target, ranked: Sequence[int]) -> tuple[list[int], float]:
    """Walk down a ranking of standardised columns, and keep those that improve the forecast.

    A column that would lift any variance inflation factor over 5 is passed by.

    The judge is a Gaussian process, whose likelihood is that of predicting each row from the rows before
    it, and takes one factorisation. Each column's length scale is tried in turn too, since with a common
    one a column of slight effect would do more harm than good.

    Returns:
        The columns, the most influential first, and the log likelihood that they reach.
    """
    scales, noise, target = np.zeros(inputs.shape[1]), 0.3, target - target.mean()

    def merit(scales: np.ndarray, noise: float) -> float:
        used = scales > 0
        return _log_likelihood(inputs[:, used] * scales[used], target, noise) - _ADMISSION * used.sum()

    best = merit(scales, noise)
    for sweep in range(3):
        for column in ranked:
            if scales[column]:
                options = [0, scales[column] / 2, scales[column] * 2]
            else:
                joined = [*np.flatnonzero(scales), column]
                fits = len(joined) <= _MAX_INPUTS and variance_inflation(inputs[:, joined]).max() <= MAX_VIF
                options = _SCALES[sweep % 2 :: 2] if fits else []
            before = best
            for scale in options:
                trial = np.where(np.arange(len(scales)) == column, scale, scales)
                if (score := merit(trial, noise)) > best:
                    best, scales = score, trial
            for factor in (0.5, 2) if best > before else ():
                while 1e-4 < noise * factor < 30 and (score := merit(scales, noise * factor)) > best:
                    best, noise = score, noise * factor
    kept = [column for column in ranked if scales[column]]
    return sorted(kept, key=lambda column: -scales[column]) or list(ranked[:1]), best


def _log_likelihood(inputs: Inputs, target: Target, noise: float) -> float:
    """For a constant, a linear and a Gaussian kernel summed, at the amplitude that fits best."""
    half, ones = np.sum(inputs**2, axis=1, keepdims=True) / 2, np.ones((len(inputs), 1))
    # A chain spends more time here than anywhere else. Single precision halves it, if the noise hides that.
    precision = np.float32 if noise > _SINGLE_PRECISION_NOISE * (1 + half.max()) else np.float64
    left, right = (np.hstack([inputs, *ends], dtype=precision) for ends in ((ones, -half), (-half, ones)))
    kernel = left @ right.T
    np.exp(kernel, out=kernel)
    kernel.flat[:: len(target) + 1] += noise
    # These work in place, on one triangle.
    add_outer, solve = scipy.linalg.get_blas_funcs(("syrk", "trsv"), (kernel,))
    kernel = add_outer(1.0, left[:, :-1], beta=1.0, c=kernel.T, lower=True, overwrite_c=True)
    root = scipy.linalg.cho_factor(kernel, lower=True, overwrite_a=True, check_finite=False)[0]
    surprises = solve(root, target, lower=True).astype(float)
    return (
        -len(target) / 2 * np.log(surprises @ surprises + 1e-300) - np.log(root.diagonal(), dtype=float).sum()
    )
