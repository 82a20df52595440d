"""Inputs that switch by the clock, such as intermittent aeration."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from .clock import indexed_by_time

_MOST_SWITCHES = 1_000_000
_NOTICE = 1e-3


def schedule(phases: Sequence[tuple[float, float]], over: Any) -> pd.Series:
    """A cycle of constant values, repeated, as an input. Each switch is a jump, which no step passes over.

    Args:
        phases: Pairs of a duration and a value. `[(1 / 24, 240), (0.5 / 24, 0)]` aerates for an hour in every
            hour and a half. Durations are in the unit of the times, or in days beside datetimes.
        over: The frame or Series whose times it covers, from the first one on. Or the last time, from zero.
    """
    try:
        table = np.array(phases, float)
    except (TypeError, ValueError):
        table = np.array(np.nan)
    if table.ndim != 2 or table.shape[1] != 2 or not np.isfinite(table).all() or (table[:, 0] <= 0).any():
        raise ValueError(
            f"`phases` is {phases!r}, but must list pairs of numbers: a positive duration and a value."
        )
    if isinstance(over, pd.DataFrame | pd.Series):
        index: Any = indexed_by_time(pd.DataFrame(over)).index
    elif np.ndim(over) == 0 and np.asarray(over).dtype.kind in "fiu":
        index = pd.Index([0.0, float(over)])
    else:
        raise ValueError(f"`over` must be a frame, a Series or the last time, not a {type(over).__name__}.")
    first, last, (durations, values) = index.min(), index.max(), table.T
    unit = pd.Timedelta(days=1) if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) else 1.0
    span = (last - first) / unit
    cycles = np.ceil(span / durations.sum())
    if not 0 < cycles * len(durations) <= _MOST_SWITCHES:
        raise ValueError(
            f"The schedule has {cycles * len(durations):g} phases over a span of {span:g}, but must have "
            f"from 1 to {_MOST_SWITCHES:,}. Check the unit of the durations."
        )
    begins = (np.arange(cycles)[:, None] * durations.sum() + np.cumsum(durations) - durations).ravel()
    begins = begins[begins < span * (1 - 1e-12)]
    # A run shows the value after a jump. With a row just before it, its plots and means see both sides.
    offsets = (begins[1:, None] - np.array([_NOTICE * durations.min(), 0, 0])).ravel()
    switches, rows = pd.Index(offsets * unit + first), index.unique().sort_values()
    # A switch that differs from a row only by rounding is on that row.
    near = rows.get_indexer(switches, "nearest", tolerance=_NOTICE / 100 * durations.min() * unit)
    times = pd.Index([first]).append([switches.where(near < 0, rows[near]), pd.Index([last])])
    return pd.Series(np.repeat(np.resize(values, len(begins)), 3)[:-1], times.rename(index.name))
