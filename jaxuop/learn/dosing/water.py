"""The raw water that the records cover, and what to assume where a reading is missing or unlike them."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy.spatial import KDTree

from ..training import Scale
from .surface import FOLDS, Rows, Values, folds

_MOST_KEPT = 2000
_STAND_INS = 32
# How far past its range a sensor may read, in its own standard deviations.
_RANGE_MARGIN = 0.75


def without_strays(table: pd.DataFrame) -> pd.DataFrame:
    """Blank the readings, such as an error code of -999, that lie several ranges beyond all others."""
    low, high = table.quantile(0.005), table.quantile(0.995)
    return table.where(table.ge(low - 3 * (high - low)) & table.le(high + 3 * (high - low)))


@dataclass(frozen=True)
class Compression:
    """Standardises columns, after a logarithm for those with a long upper tail, such as turbidity."""

    knee: Float[np.ndarray, " columns"]
    scale: Scale

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Compression":
        """The compression that suits these rows."""
        skewed = (table.skew() > 1) & (table.min() >= 0)
        knee = np.where(skewed, table.where(table > 0).median() / 10, np.nan)
        scale = Scale.of(_soft_log(table.to_numpy(), knee))
        # A sensor that never moved is out of its range as soon as it does.
        least = np.maximum(1e-3 * abs(scale.mean), 1e-9)
        return cls(knee, Scale(scale.mean, np.where(scale.deviation > 0, scale.deviation, least)))

    def __call__(self, table: pd.DataFrame | Rows) -> Rows:
        return self.scale.standardise(_soft_log(np.asarray(table), self.knee))


def _soft_log(rows: Rows, knee: Float[np.ndarray, " columns"]) -> Rows:
    return np.where(np.isnan(knee), rows, np.arcsinh(rows / knee))


@dataclass(frozen=True)
class SeenWater:
    """The range of each compressed sensor, a sample of complete rows, and how far apart such rows lie."""

    low: Float[np.ndarray, " columns"]
    high: Float[np.ndarray, " columns"]
    sample: Rows
    reach: float

    @classmethod
    def of(cls, water: Rows) -> "SeenWater":
        """Summarise complete rows."""
        sample = water[:: math.ceil(len(water) / _MOST_KEPT)]
        fold = folds(len(sample))
        gaps = [KDTree(sample[fold != each]).query(sample[fold == each])[0] for each in range(FOLDS)]
        return cls(
            water.min(axis=0), water.max(axis=0), sample, max(np.quantile(np.concatenate(gaps), 0.99), 0.5)
        )

    def outside(self, water: Rows) -> Bool[np.ndarray, "rows columns"]:
        """Which readings lie well outside their sensor's range in the records."""
        return (water < self.low - _RANGE_MARGIN) | (water > self.high + _RANGE_MARGIN)

    def stand_ins(self, water: Rows) -> tuple[Float[np.ndarray, "rows stand_ins columns"], Values]:
        """Each row with its NaN taken from the nearest recorded rows, and its distance from the nearest."""
        filled, distance = np.repeat(water[:, None], _STAND_INS, axis=1), np.zeros(len(water))
        patterns, pattern_of = np.unique(np.isnan(water), axis=0, return_inverse=True)
        for number, missing in enumerate(patterns):
            rows = np.flatnonzero(pattern_of == number)
            if not missing.all():
                gaps, nearest = KDTree(self.sample[:, ~missing]).query(water[rows][:, ~missing], _STAND_INS)
                filled[rows], distance[rows] = (
                    np.where(missing, self.sample[nearest], filled[rows]),
                    gaps[:, 0],
                )
        return filled, distance
