"""The result of a fit."""

import dataclasses
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from ..data.columns import Table
from ..physics.model import Model
from ..solve.cores import serial_algebra
from ..solve.run import Run
from ..solve.setup import Start
from . import beds, design, forecast, learned, tracking
from .estimate import Starts
from .observations import Samples
from .posterior import Posterior
from .problem import Problem

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Fit:
    """A calibrated model, with what the data do and do not determine. Print it for a summary.

    Attributes:
        method: `"pinn"` or `"solver"`.
        model: The calibrated model.
        parameters: By name: `estimate`, the 95% interval `low` to `high`, and `identifiable`, which is true
            if the data alone hold it within a factor of two. What has no effect has the estimate NaN.
        runs: The states of each experiment, from the method itself.
        starts: The fitted start state of each experiment.
        failures: A sentence for each check that failed.
        gap: The relative distance between the network's states and the solver's.
        history: The losses and the unknowns at each step.
    """

    method: str
    model: Model
    parameters: pd.DataFrame
    runs: tuple[Run, ...]
    starts: tuple[dict[str, float], ...]
    failures: tuple[str, ...]
    gap: float | None
    history: pd.DataFrame
    tally: Starts
    problem: Problem
    posterior: Posterior
    predicted: Samples

    @property
    def converged(self) -> bool:
        """Whether the fit passed its checks."""
        return not self.failures

    @property
    def states(self) -> Run:
        """The states of the first experiment. For a PINN they are the network's own output."""
        return self.runs[0]

    @property
    def correlations(self) -> pd.DataFrame:
        """The correlations between the estimates."""
        return self.posterior.correlations(self.posterior.covariance)

    @property
    def sensors(self) -> pd.DataFrame:
        """For each sensor: its samples, R2, noise, the residuals' lag-one correlation, and its outliers."""
        from ..report.summary import sensor_table

        return sensor_table(self)

    def predict(self, inputs: Table, start: Start = None, times: Any = None) -> Run:
        """Simulate the calibrated model.

        Inputs that begin after the fit's first time and inside its span, or one row past it, continue from
        the fitted state. Others take the model's default start.
        """
        return forecast.predict(self, inputs, start, times)

    def bands(
        self,
        inputs: Table | None = None,
        start: Start = None,
        times: Any = None,
        *,
        names: str | Sequence[str] | None = None,
        noise: bool = False,
    ) -> pd.DataFrame:
        """95% bands on the fitted states, hidden ones too, or on a prediction for new inputs.

        Args:
            inputs: As for `predict`; by default the fit's own.
            start: As for `predict`.
            times: As for `predict`.
            names: What to give bands for, by default everything that the model measures.
            noise: Whether to add each sensor's noise, for a band that holds its future readings.

        Returns:
            A frame in which `bands["S_NH"]` has the columns `estimate`, `low` and `high`.
        """
        return forecast.bands(self, inputs, start, times, names, noise)

    def score(self, observed: Table) -> pd.DataFrame:
        """The `R2`, `rmse` and `bias` of the fit's states against other readings within their span."""
        return forecast.score(self, observed)

    def track(
        self,
        inputs: Table,
        observed: Table,
        horizon: Any = None,
        start: Start | tracking.Track = None,
        *,
        names: str | Sequence[str] = (),
        hold: bool = False,
        drift: tracking.Drift | None = None,
    ) -> tracking.Track:
        """Update the states at each new reading, and forecast from each, with 95% bands.

        Args:
            inputs: As for `predict`.
            observed: New readings of the fit's sensors. NaN is a gap.
            horizon: How far ahead to forecast, as a number or a text such as `"2h"`. By default one reading.
            start: As for `predict`, or an earlier result, from whose last reading the filter goes on.
            names: What to forecast beside the sensors.
            hold: Whether each forecast holds the inputs as they were when it was made. If not, it knows them.
            drift: How far the unit strays from its model. By default it is learned from the fit's own record.
        """
        with serial_algebra():
            return tracking.track(self, inputs, observed, horizon, start, names, hold, drift)

    def balances(self) -> pd.DataFrame:
        """A fitted plant's solids, sludge age and nitrogen balance, as means over the observed span."""
        from ..report.balances import balances

        return balances(self)

    def breakthrough(
        self,
        fractions: float | Sequence[float] = (0.1, 0.5),
        inputs: Table | None = None,
        start: Start = None,
    ) -> pd.DataFrame:
        """When a bed's outlet first reaches each fraction of its feed, with a 95% band.

        Args:
            fractions: Of the feed, as 0.1 for 10% breakthrough.
            inputs: As for `predict`. By default the fit's mean feed and flow go on for as long as it takes.
            start: As for `predict`.

        Returns:
            A frame in which `table["time"]` and `table["bed_volumes"]` each have the columns `estimate`,
            `low` and `high`. An infinite `high` means that the data set no limit.
        """
        return beds.breakthrough(self, fractions, inputs, start)

    def profile(self, name: str, values: Sequence[float] | None = None) -> pd.DataFrame:
        """The profile likelihood of an unknown: the best fit with it held at each of `values`.

        Values whose `deviance` is under 3.84 make the 95% interval, from the data alone.
        """
        with serial_algebra():
            return design.profile(self, name, values)

    def rank_sensors(
        self, candidates: str | Sequence[str] | None = None, noise: float = 0.02
    ) -> pd.DataFrame:
        """Which further sensor would tighten the estimates most, best first.

        Args:
            candidates: What could be measured, by default everything that is not yet.
            noise: Its noise as a share of its typical reading. It is read as often as the present sensors.

        Returns:
            By sensor: the `mean width` of the intervals with it, as a share of their present widths, the
            unknown that it `helps most`, and `its width`.
        """
        return design.rank_sensors(self, candidates, noise)

    def learned(
        self, name: str | None = None, against: str | None = None, values: Any = None
    ) -> pd.DataFrame:
        """A hybrid's learned rate or isotherm against one concentration, with the others at their medians.

        Args:
            name: A process, or a bed's `"equilibrium"` or `"rate"`. By default the first that is learned.
            against: A species, by default the first that it reads.
            values: Its concentrations, by default the range that the fit saw.

        Returns:
            The `estimate`, its 95% band `low` to `high`, and the `known` law without the network.
        """
        return learned.curve(self, name, against, values)

    def plot_learned(self) -> "Figure":
        """What a hybrid has learned, against each concentration that it reads."""
        from ..report.learned import plot_learned

        return plot_learned(self)

    def plot(
        self, names: str | Sequence[str] | None = None, experiment: int = 1, bands: bool = False
    ) -> "Figure":
        """The observations against the fitted states, by default a panel for each sensor."""
        from ..report.plots import plot_fit

        return plot_fit(self, names, experiment, bands)

    def plot_convergence(self) -> "Figure":
        """The losses and the unknowns, step by step."""
        from ..report.plots import plot_convergence

        return plot_convergence(self)

    def save(self, path: str | os.PathLike) -> None:
        """Store the fit in one file, which `load` reads back."""
        from ..report.storage import save

        save(self, path)

    def __repr__(self) -> str:
        from ..report.summary import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from ..report.summary import as_html

        return as_html(self)
