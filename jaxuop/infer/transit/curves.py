"""Tracer curves: their clock, their baselines and moments, and whether they can be fitted at all."""

import datetime
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from ...data.clock import Clock
from ...data.names import split_label
from ...data.units import conversion
from .convolution import Times, median

# A record may end at up to this share of its peak.
_TAIL = 0.1


def clock_for(curves: Sequence[Any], origin: Any) -> Clock:
    """A clock in the unit of the first curve's index, or in days if any curve has dates."""
    indices = [curve.index for curve in curves if isinstance(curve, pd.Series)]
    dated = not indices or any(index.dtype.kind in "mM" for index in indices)
    unit: Any = "d" if dated else split_label(indices[0].name)[1]  # With None, numbers stay as they are.
    return Clock.for_times(unit, indices, origin)


class Curve(NamedTuple):
    """One sensor's record of one release. A pulse has a single time and no values."""

    t: Times
    excess: Float[np.ndarray, " samples"]
    """The values above the baseline."""
    baseline: float
    quiet: int
    """How many samples from the start gave the baseline."""
    height: float
    onset: float
    area: float
    centre: float
    variance: float
    """With `centre`, that of a Gaussian like the curve's top, which is what least squares heeds most."""
    missing: int = 0

    @property
    def is_pulse(self) -> bool:
        return len(self.t) == 1


def pulse(time: Any, area: float, clock: Clock, role: str) -> Curve:
    """A release that is over in an instant."""
    if not isinstance(time, int | float | np.number | datetime.datetime | np.datetime64 | str):
        raise ValueError(f"{role} is a {type(time).__name__}. Give a pandas Series, or the time of a pulse.")
    t = clock.numbers(pd.Index([pd.Timestamp(time) if isinstance(time, str) else time]), role)
    return Curve(t, np.zeros(0), 0.0, 0, np.nan, t[0], area, t[0], 0.0)


def measured(series: Any, clock: Clock, unit: str | None, role: str, whole: bool = True) -> Curve:
    """A Series as a curve, refused if it is flat or, when it must be `whole`, cut off."""
    if not isinstance(series, pd.Series):
        raise ValueError(f"{role} is a {type(series).__name__}. Give a pandas Series, such as frame['dye'].")
    factor, offset = conversion(series.name, unit)
    t, values = clock.numbers(series.index, role.lower()), series.to_numpy(float) * factor + offset
    known = np.isfinite(values)
    if not known.all():
        t, values = t[known], values[known]
    if (t[1:] < t[:-1]).any():
        order = np.argsort(t, kind="stable")
        t, values = t[order], values[order]
    if len(t) < 3 or t[0] == t[-1]:
        raise ValueError(f"{role} has {len(t)} usable samples. Give the whole curve.")

    smooth, noise = smoothed(values), _noise(values)
    blur = noise / np.sqrt(len(values) - len(smooth) + 1)
    # A peak may come so early that it lifts the first average.
    start, end, top = min(smooth[0], values[0] + 3 * noise), smooth[-1], smooth.max()
    level = min(start, end)
    if not top - level > max(6 * blur, 1e-12 * abs(top)) or top - level < level - smooth.min():
        raise ValueError(
            f"{role} is flat: no peak stands out from a baseline of {level:.4g} and noise of {noise:.2g}. "
            "Check the column, and that the record starts before the tracer and ends after it."
        )
    margin = _TAIL * (top - level) + 4 * blur
    if whole and end - start > margin:
        raise ValueError(
            f"{role} is cut off before its tail: it ends at {(end - start) / (top - start):.0%} of its peak. "
            f"Give a record that falls back below {_TAIL:.0%}."
        )
    baseline, quiet = float(end), 0
    if start - end <= margin:
        quiet = max(int((smooth > start + 4 * blur + 0.01 * (top - start)).argmax()) * 2 // 3, 1)
        # A few noisy samples at the start say less than the average at the end, if the two agree.
        if quiet > len(values) - len(smooth) or abs(end - start) > 4 * noise:
            baseline = median(values[:quiet])
    if values[0] == 0 or values[-1] == 0:
        baseline = 0.0 if values.min() == 0 else baseline
    excess, height = values - baseline, top - baseline

    lost = len(values) - len(smooth)
    onset = t[int((smooth > baseline + _TAIL * height).argmax()) + lost // 2]
    # Moments over the peak alone, where the noise of a long baseline cannot swamp them.
    high = np.flatnonzero(smooth > baseline + max(0.01 * height, min(4 * blur, 0.5 * height))) + lost // 2
    tracer = np.zeros(len(values))
    tracer[high] = np.maximum(excess[high], 0)
    peak = slice(max(high[0] - 1, 0), high[-1] + 2)
    area, centre, variance = _moments(t[peak], tracer[peak])
    return Curve(t, excess, baseline, quiet, height, onset, area, centre, variance, len(known) - len(t))


def _moments(t: Times, tracer: Float[np.ndarray, " samples"]) -> tuple[float, float, float]:
    middles, levels = (t[1:] + t[:-1]) / 2, (tracer[1:] + tracer[:-1]) / 2
    masses = (t[1:] - t[:-1]) * levels
    area, power = float(masses.sum()), float(masses @ levels)
    return (
        area,
        float(masses * levels @ middles) / power,
        (area * (area / power)) ** 2 / (4 * np.pi),
    )


def smoothed(values: Float[np.ndarray, " samples"]) -> Float[np.ndarray, " fewer"]:
    """A moving average over a two-hundredth of the record."""
    window = len(values) // 200 + 1
    if window == 1:
        return values
    sums = np.concatenate([[0.0], np.cumsum(values - values[0])])
    return (sums[window:] - sums[:-window]) / window + values[0]


def _noise(values: Float[np.ndarray, " samples"]) -> float:
    """The noise of one sample, from third differences, which a smooth peak hardly moves."""
    if len(values) < 12:
        return 0.0
    return median(abs(values[3:] - values[:-3] - 3 * (values[2:-1] - values[1:-2]))) / (0.6745 * 20**0.5)


def check_pair(upstream: Curve, downstream: Curve, which: str) -> None:
    """Refuse a release whose curves cannot be cause and effect."""
    if downstream.centre <= upstream.centre:
        raise ValueError(
            f"The downstream curve{which} passes before the upstream one, not after it. They may be "
            "on different clocks, or swapped: the order is transit(upstream, downstream)."
        )
    if len(downstream.t) < 8:
        raise ValueError(
            f"The downstream curve{which} has {len(downstream.t)} samples. A fit needs at least 8."
        )
    # A dosing schedule, which ends at exactly zero, may start at full strength.
    if not (upstream.is_pulse or upstream.quiet or upstream.baseline == 0):
        raise ValueError(
            f"The upstream curve{which} is cut off before its rise. Start its record at the baseline."
        )
