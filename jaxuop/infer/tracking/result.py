"""The result of tracking."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...data.clock import Clock
from ...report.metrics import rmse
from .drift import Drift
from .kalman import Belief

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Track:
    """Updated states and forecasts. In both tables, `table[name]` has `estimate`, `low` and `high` (95%).

    Attributes:
        states: At each reading, given it and those before: the sensors, every state, and the parameters.
        forecast: By the time that it is for, from the readings up to one horizon earlier. A sensor's band
            is for its reading, with the noise.
        observed: The readings, in the model's units.
        scores: For each sensor, the forecasts' `rmse`, that of the `last value`, their `ratio`, and the
            share of readings `covered` by the band.
        start: The states after the last reading, as a `start` for `simulate`.
        drift: What the model was taken to leave out. Another call that is given it need not learn it.
        units: The unit of each name.
    """

    states: pd.DataFrame
    forecast: pd.DataFrame
    observed: pd.DataFrame
    scores: pd.DataFrame
    start: dict[str, float]
    drift: Drift
    units: Mapping[str, str | None]
    clock: Clock
    last: tuple[float, Belief]
    """The time of the last reading, and all that the filter knew then."""

    def plot(self) -> "Figure":
        """The forecasts and their bands against the readings."""
        from ...report.tracking import plot_track

        return plot_track(self)

    def __repr__(self) -> str:
        scores = self.scores.to_string(float_format="{:.3g}".format)
        scores = (
            scores if len(self.scores) else "No forecast is for the time of a reading, so none is scored."
        )
        return f"{len(self.states)} updates and {len(self.forecast)} forecasts\n{scores}"


def scored(forecast: pd.DataFrame, observed: pd.DataFrame, last: pd.DataFrame) -> pd.DataFrame:
    """Each sensor's forecasts against its readings, beside the `last` reading before each was made."""
    scores = {}
    for name in observed:
        band = forecast[name].assign(seen=observed[name], last=last[name].to_numpy())
        band = band.dropna()
        if len(band):
            errors = [rmse(band["seen"], band[column]) for column in ("estimate", "last")]
            covered = band["seen"].between(band["low"], band["high"]).mean()
            scores[name] = [*errors, errors[0] / errors[1] if errors[1] else np.nan, covered]
    return pd.DataFrame.from_dict(scores, "index", columns=["rmse", "last value", "ratio", "covered"])
