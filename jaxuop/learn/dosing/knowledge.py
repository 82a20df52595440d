"""Thresholds on quality, power and cost, as the weight of each row in a model's loss."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

_BREACH = 4.0
_LEAST_WEIGHT = 0.01


def emphasis(outcomes: pd.DataFrame, thresholds: Mapping[str, float], strength: float = 1.0) -> pd.Series:
    """How much each row's dose is worth imitating: 1 where its outcomes sat right at their thresholds.

    Each outcome's distance from its threshold is measured in the column's typical distance. Room to spare
    is waste, and a breach counts four times as far. The weight falls as a Gaussian of these distances.

    Args:
        outcomes: What followed from each row's dose. A missing outcome counts as a typical one.
        thresholds: The upper threshold of each column.
        strength: Scales the squared distances. Zero weighs all rows alike.
    """
    gaps = outcomes[list(thresholds)] - pd.Series(thresholds, dtype=float)
    distances = gaps.where(gaps < 0, _BREACH * gaps) / gaps.abs().median().replace(0, 1)
    penalty = (distances**2).fillna(1).sum(axis=1) / max(len(thresholds), 1)
    return pd.Series(np.exp(-2 * strength * penalty)).clip(lower=_LEAST_WEIGHT)
