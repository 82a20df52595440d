"""Networks beside a calibrated model, which learn what it misses."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Self

import pandas as pd

from ..report.scores import scores
from .baselines import LSTM
from .features import columns


@dataclass
class Correction:
    """The mean of a few LSTMs from the inputs and a model's readings to that model's error.

    It sharpens a forecast while the unit is run as it was in training. It conserves nothing, so ask the model
    alone what another way of running it would do. Readings stay within the range seen in training.

    Attributes:
        networks: How many LSTMs to average.
        seed: That of the first.
    """

    networks: int = 5
    seed: int = 0
    members: list[LSTM] = field(default_factory=list, repr=False)
    extremes: pd.DataFrame | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.networks, Integral) or self.networks < 1:
            raise ValueError(f"networks is {self.networks!r}. Give a whole number of at least 1.")

    def fit(self, modelled: pd.DataFrame, inputs: pd.DataFrame, observed: pd.DataFrame) -> Self:
        """Train on the observed span.

        Args:
            modelled: The model's run as a frame, with a column for each observed one.
            inputs: Those that the networks should see. Leave out any that will leave its training range.
            observed: The readings, at any times within the run.
        """
        self.extremes = observed.agg(["min", "max"])
        readings, features = self._features(modelled, inputs)
        errors = observed - _at(readings, observed.index)
        self.members = [LSTM(seed=self.seed + n).fit(features, errors) for n in range(self.networks)]
        return self

    def predict(self, modelled: pd.DataFrame, inputs: pd.DataFrame) -> pd.DataFrame:
        """The corrected readings at the run's times."""
        readings, features = self._features(modelled, inputs)
        errors = sum(member.predict(features) for member in self.members) / len(self.members)
        return self._within(readings + errors)

    def score(self, modelled: pd.DataFrame, inputs: pd.DataFrame, observed: pd.DataFrame) -> pd.DataFrame:
        """The `R2`, `rmse` and `bias` of the corrected readings against others, as `Fit.score` gives."""
        predicted = _at(self.predict(modelled, inputs), observed.index)
        seen = columns(observed, predicted.columns)
        return scores({name: (seen[name], predicted[name]) for name in predicted})

    def _features(self, modelled: pd.DataFrame, inputs: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        if self.extremes is None:
            raise ValueError("This Correction is not trained. Call fit(modelled, inputs, observed) first.")
        readings = self._within(columns(modelled, self.extremes.columns))
        return readings, pd.concat([readings.add_prefix("modelled "), _at(inputs, readings.index)], axis=1)

    def _within(self, readings: pd.DataFrame) -> pd.DataFrame:
        assert self.extremes is not None
        return readings.clip(self.extremes.loc["min"], self.extremes.loc["max"], axis=1)


def _at(table: pd.DataFrame, times: pd.Index) -> pd.DataFrame:
    """The table at other times, on straight lines between its rows, and NaN outside them."""
    rows = table[~table.index.duplicated("last")]
    return rows.reindex(rows.index.union(times.unique())).interpolate("index", limit_area="inside").loc[times]
