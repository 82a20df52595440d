"""Honest checks of a forecast: splits that run forward in time, the last value, and intervals."""

import itertools
import math
from typing import TypeVar, cast

import numpy as np
import pandas as pd
from jaxtyping import Int
from numpy.typing import ArrayLike

from ..report.metrics import paired

Rows = Int[np.ndarray, " rows"]
Table = TypeVar("Table", pd.Series, pd.DataFrame)


def holdout(count: int, share: float = 0.2, *, shuffle: bool = False, seed: int = 0) -> tuple[Rows, Rows]:
    """The positions of training rows and of held-out rows, which are the last unless shuffled."""
    held = round(count * share)
    if not 0 < held < count:
        raise ValueError(
            f"Holding out a share of {share} of {count} rows leaves one side empty. "
            "Give more rows, or a share between 0 and 1."
        )
    order = np.random.default_rng(seed).permutation(count) if shuffle else np.arange(count)
    return np.sort(order[:-held]), np.sort(order[-held:])


def forward_folds(count: int, folds: int = 4, *, start: float = 0.4, gap: int = 0) -> list[tuple[Rows, Rows]]:
    """Pairs of training and validation positions, each trained only on rows before its own.

    The list also serves as scikit-learn's `cv`.

    Args:
        count: The number of rows.
        folds: The number of validation blocks, which together cover every row after the start.
        start: The share of rows that is only ever trained on.
        gap: The rows left out before each block, for targets that lie that far ahead.
    """
    edges = np.linspace(round(start * count), count, max(folds, 1) + 1).round().astype(int)
    if folds < 1 or edges[0] - gap < 2 or np.diff(edges).min() < 1:
        raise ValueError(f"{count} rows cannot make {folds} folds in time. Give more rows, or fewer folds.")
    return [(np.arange(first - gap), np.arange(first, last)) for first, last in itertools.pairwise(edges)]


def last_value(observed: Table, horizon: int = 1) -> Table:
    """The forecast to beat: the latest measurement made at least `horizon` rows earlier."""
    return cast(Table, observed.ffill().shift(horizon))


def margin(observed: ArrayLike, predicted: ArrayLike, level: float = 0.9) -> float:
    """The half-width of a prediction interval, from predictions of rows that were not trained on.

    This is the split conformal interval. It holds a new value with a chance of at least `level` if new
    errors resemble these. It is infinite where there are too few errors to support that level.
    """
    if not 0 < level < 1:
        raise ValueError(f"The interval's level is {level}. Give a fraction between 0 and 1, such as 0.9.")
    errors = np.sort(abs(np.subtract(*paired(observed, predicted))))
    rank = math.ceil(level * (len(errors) + 1) - 1e-9)
    return float(errors[max(rank, 1) - 1]) if 0 < len(errors) >= rank else math.inf
