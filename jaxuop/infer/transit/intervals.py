"""What users ask of a fitted transit, each with an interval."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from .convolution import Times
from .trend import State

_ARRIVAL = 0.05


def intervals(
    facts: Callable[[State], dict], state: State, covariance: np.ndarray, positive: bool
) -> pd.DataFrame:
    """Linearised 95% intervals, which for `positive` facts are symmetric in the logarithm."""
    centre, nudge = facts(state), 1e-3
    estimate = np.array(list(centre.values()))
    moved = np.array([list(facts(state + step).values()) for step in nudge * np.eye(len(state))])
    slopes = (moved - estimate) / nudge
    margin = 1.96 * np.sqrt(np.maximum(np.sum(slopes * (covariance @ slopes), axis=0), 0))
    low, high = estimate - margin, estimate + margin
    if positive:
        with np.errstate(all="ignore"):  # A hat's weight may be zero, and so may what the data know.
            factor = np.exp(margin / estimate)
            low = np.where(estimate == 0, 0, low)
            low, high = np.where(estimate > 0, [estimate / factor, estimate * factor], [low, high])
    return pd.DataFrame({"estimate": estimate, "low": low, "high": high}, pd.Index(centre))


def arrival_and_peak(t: Times, curve: np.ndarray) -> dict[str, float]:
    """When a finely sampled curve first reaches 5% of its peak, and when it peaks."""
    top = int(curve.argmax())
    rise = int((curve > _ARRIVAL * curve[top]).argmax())
    arrival = np.interp(
        _ARRIVAL * curve[top], curve[max(rise - 1, 0) : rise + 1], t[max(rise - 1, 0) : rise + 1]
    )
    # The centre of the top hundredth moves smoothly, where the highest sample would jump about.
    crest = np.maximum(curve - 0.99 * curve[top], 0)
    return {"arrival_time": arrival, "peak_time": crest @ t / crest.sum()}
