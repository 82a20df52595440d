"""What the dose does to one downstream quality, learned from the operator's own variation.

Everything here is in logarithms of the quality and the dose. Records are confounded in two ways. The
operator doses more in storms, so the raw water is an input beside the dose. The operator also knows
things that no sensor logs, which linger for hours, so the fit is to what is new in each reading once the
errors before it are allowed for.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.optimize
import scipy.sparse
from jaxtyping import Float

from .delay import Kernel, blending, estimate_kernel, estimate_memory, whitening
from .surface import FOLDS, Rows, Surface, Values, fit_network, fit_surface, folds

_PASSES = 4
_NUDGE = 0.1
# A reading counts if this share of its water has known sensors and doses.
_COVERED = 0.8
_KNEES = (0.05, 0.15, 0.5)
_BLOCKS = 40
_FEWEST_READINGS = 200


class Refusal(ValueError):
    """The records cannot show what the dose does."""


@dataclass(frozen=True)
class Response:
    """The expected quality and its spread, for any raw water and dose.

    Attributes:
        surface: The quality from the raw water and the dose, which is the last input.
        kernel: The share of a reading that each earlier row makes up.
        variance: The coefficients of the variance: a constant, and one of the squared slope with the dose.
        evidence: Student's t for "less than the usual dose gives a worse reading".
        insight: The share of the operator's departure from the usual dose that met a real, unlogged demand.
    """

    surface: Surface
    kernel: Kernel
    variance: Float[np.ndarray, "2"]
    evidence: float
    insight: float

    @property
    def delay(self) -> int:
        """The rows after which a dose shows most."""
        return int(self.kernel.argmax())

    def __call__(self, rows: Rows) -> tuple[Values, Values]:
        """The mean and the standard deviation, which includes the members' disagreement."""
        members = self.surface(rows)
        mean = members.mean(axis=0)
        scatter = _variance_terms(self.surface, rows, mean) @ self.variance
        return mean, np.sqrt(scatter + members.var(axis=0) * (FOLDS - 1))

    def recent_surprise(self, rows: Rows, quality: Values) -> Values:
        """By how many standard deviations the readings before each row ran above expectation."""
        mean, spread = self(rows)
        known = ~np.isnan(mean)
        blend, covered = blending(self.kernel, known)
        with np.errstate(all="ignore"):
            surprise = (quality - blend @ np.nan_to_num(mean)) / (blend @ np.nan_to_num(spread))
        # A running mean, which fades once the readings stop.
        surprise = pd.Series(np.where(covered > _COVERED, surprise, np.nan)).ffill(limit=12).fillna(0)
        return surprise.ewm(halflife=2).mean().shift(fill_value=0).to_numpy()


def _variance_terms(surface: Surface, rows: Rows, mean: Values) -> Float[np.ndarray, "rows 2"]:
    # Unlogged changes in the water act as changes in the dose would: most where the curve is steep.
    lower = rows - _NUDGE * np.eye(rows.shape[1])[-1]
    return np.column_stack([np.ones(len(rows)), np.maximum(surface(lower).mean(axis=0) - mean, 0) ** 2])


def fit_response(
    rows: Rows, usual: Values, quality: Values, delay: int, longest: int, seed: int
) -> tuple[Response, Values]:
    """Learn a response, and return with it each row's error in standard deviations, out of fold.

    Args:
        rows: The raw water and the dose on a regular clock, with NaN in the gaps.
        usual: The operator's usual dose for each row's water.
        quality: The readings, at the time when they were made.
        delay: The first guess of the rows between a dose and its reading.
        longest: The longest delay to consider.
        seed: Fixes the first weights.
    """
    known, fold = np.isfinite(rows.sum(axis=1)), folds(len(rows))
    rows, usual = np.nan_to_num(rows), np.nan_to_num(usual)
    kernel, memory, weights = np.eye(delay + 1)[delay], np.array([0.5]), seed
    noise = np.nanstd(quality) / 2

    def pair_readings() -> tuple[np.ndarray, scipy.sparse.csr_array, scipy.sparse.csr_array]:
        blend, covered = blending(kernel, known)
        read = np.flatnonzero(~np.isnan(quality) & (covered > _COVERED))
        if len(read) < _FEWEST_READINGS:
            raise Refusal(
                f"only {len(read)} downstream readings follow rows that have every raw sensor and the dose, "
                f"and at least {_FEWEST_READINGS} are needed. Give longer records, with fewer gaps."
            )
        return read, blend[read], whitening(memory, len(read))

    # The curve, the errors' memory and the delay each sharpen the others.
    for _ in range(_PASSES):
        read, blend, whiten = pair_readings()
        weights = fit_network(rows, whiten @ quality[read] / noise, whiten @ blend / noise, weights, steps=12)
        effect = Surface(weights[None])(rows)[0]
        errors = quality[read] - blend @ effect
        memory = estimate_memory(errors)
        noise = max(np.std(whitening(memory, len(read)) @ errors), 1e-3)
        kernel = estimate_kernel(np.where(known, effect, np.nan), quality, memory, longest)

    read, blend, whiten = pair_readings()
    surface = fit_surface(rows, whiten @ quality[read] / noise, whiten @ blend / noise, fold[read], seed)
    errors = quality[read] - blend @ surface.unseen(rows, fold)
    terms = _variance_terms(surface, rows, surface(rows).mean(axis=0))
    variance = _fit_variance(blend @ terms, errors)

    at_usual = surface.unseen(np.column_stack([rows[:, :-1], usual]), fold)
    evidence = _evidence(blend @ (rows[:, -1] - usual), quality[read] - blend @ at_usual, whiten)

    exposure = blend @ (np.sqrt(terms[:, 1]) / _NUDGE * (rows[:, -1] - usual))
    insight = float(np.clip(exposure @ errors / max(exposure @ exposure, 1e-12), 0, 1))

    response, surprise = Response(surface, kernel, variance, evidence, insight), np.full(len(rows), np.nan)
    surprise[read] = errors / (blend @ response(rows)[1])
    return response, pd.Series(surprise).shift(-response.delay).to_numpy()


def _fit_variance(terms: Float[np.ndarray, "rows 2"], errors: Values) -> Float[np.ndarray, "2"]:
    """The non-negative coefficients of the variance, by reweighted least squares."""
    expected, variance = np.full(len(errors), np.mean(errors**2)), np.zeros(2)
    for _ in range(5):
        variance = scipy.optimize.nnls(terms / expected[:, None], np.minimum(errors**2 / expected, 25))[0]
        variance[0] = max(variance[0], 1e-6)
        expected = terms @ variance
    return variance


def _evidence(departure: Values, harm: Values, whiten: scipy.sparse.csr_array) -> float:
    """Student's t for harm from the lowest doses, whatever the higher ones do."""
    harm, found = whiten @ harm, []
    for knee in np.quantile(departure, _KNEES):
        shortfall = whiten @ np.maximum(knee - departure, 0)
        others = whiten @ np.column_stack([np.maximum(departure - knee, 0), np.ones(len(harm))])
        both = np.column_stack([shortfall, harm])
        found.append(_t_statistic((both - others @ np.linalg.lstsq(others, both)[0]).prod(axis=1)))
    return max(found)


def _t_statistic(scores: Values) -> float:
    """How surely the scores' mean is positive, taking only long blocks of them to be independent."""
    means = np.array([block.mean() for block in np.array_split(scores, _BLOCKS)])
    return float(means.mean() / max(means.std(ddof=1), 1e-300) * np.sqrt(_BLOCKS))
