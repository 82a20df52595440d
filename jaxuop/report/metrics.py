"""Scores of a prediction, each called as `metric(observed, predicted)`.

Pairs in which the observation is NaN are left out. A NaN prediction of a measured value makes the score
NaN, so that a model cannot gain by skipping hard rows. A score that is undefined, such as the R2 of a
constant, is NaN too.
"""

import functools
from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

Values = Float[np.ndarray, " samples"]


def paired(observed: ArrayLike, predicted: ArrayLike) -> tuple[Values, Values]:
    """Both as flat arrays, by position, without the pairs that have no observation."""
    observed, predicted = (np.asarray(values, float).squeeze() for values in (observed, predicted))
    if observed.shape != predicted.shape:
        raise ValueError(
            f"The observations have shape {observed.shape} and the predictions {predicted.shape}. "
            "Give one prediction for each observation."
        )
    measured = ~np.isnan(observed)
    return observed[measured], predicted[measured]


def varies(values: ArrayLike) -> bool:
    """Whether the values differ by more than rounding."""
    values = np.asarray(values)
    return bool(np.ptp(values) > 1e-9 * abs(values).max())


def _metric(formula: Callable[[Values, Values], float]) -> Callable[[ArrayLike, ArrayLike], float]:
    @functools.wraps(formula)
    def metric(observed: ArrayLike, predicted: ArrayLike) -> float:
        observed, predicted = paired(observed, predicted)
        return float(formula(observed, predicted)) if observed.size else np.nan

    return metric


def _ratio(numerator: float | np.floating, denominator: float | np.floating) -> float:
    return float(numerator / denominator) if denominator else np.nan


@_metric
def r2(observed: Values, predicted: Values) -> float:
    """The coefficient of determination: 1 is perfect, and 0 is no better than the observations' mean."""
    spread = observed.var() if np.ptp(observed) else 0.0
    return 1 - _ratio(np.mean((observed - predicted) ** 2), spread)


def efficiency(observed: ArrayLike, predicted: ArrayLike) -> float:
    """Nash and Sutcliffe's model efficiency, which is hydrology's name for `r2`."""
    return r2(observed, predicted)


@_metric
def rmse(observed: Values, predicted: Values) -> float:
    """The root of the mean squared error, in the observations' unit."""
    return np.sqrt(np.mean((observed - predicted) ** 2))


@_metric
def nrmse(observed: Values, predicted: Values) -> float:
    """The RMSE as a fraction of the observations' range."""
    return _ratio(rmse(observed, predicted), np.ptp(observed))


@_metric
def relative_rmse(observed: Values, predicted: Values) -> float:
    """The RMSE in percent of the observations' mean."""
    return 100 * _ratio(rmse(observed, predicted), abs(observed.mean()))


@_metric
def relative_error(observed: Values, predicted: Values) -> float:
    """The L2 norm of the error as a fraction of the observations' L2 norm."""
    return _ratio(np.linalg.norm(observed - predicted), np.linalg.norm(observed))


@_metric
def smape(observed: Values, predicted: Values) -> float:
    """The symmetric mean absolute percentage error, from 0 to 200. Zero predicted as zero is no error."""
    size = (abs(observed) + abs(predicted)) / 2
    return float(100 * np.mean(abs(observed - predicted) / np.where(size == 0, 1, size)))


@_metric
def pbias(observed: Values, predicted: Values) -> float:
    """The percent bias, which is positive where the predictions are too low."""
    return 100 * _ratio(np.sum(observed - predicted), observed.sum())


@_metric
def index_of_agreement(observed: Values, predicted: Values) -> float:
    """Willmott's index of agreement, from 0 to a perfect 1."""
    potential = abs(predicted - observed.mean()) + abs(observed - observed.mean())
    return 1 - _ratio(np.sum((observed - predicted) ** 2), np.sum(potential**2))


@_metric
def t_test(observed: Values, predicted: Values) -> float:
    """The two-sided p-value of Student's test, for independent samples, that the two means are equal."""
    from scipy.special import stdtr

    if len(observed) < 2:
        return np.nan
    error = np.sqrt((observed.var(ddof=1) + predicted.var(ddof=1)) / len(observed))
    return float(2 * stdtr(2 * len(observed) - 2, -_ratio(abs(observed.mean() - predicted.mean()), error)))
