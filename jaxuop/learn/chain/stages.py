"""The staged ensemble: each stage's outputs are forecast from the inputs and the stages before it."""

import textwrap
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from ...data.names import match, split_label
from ...report import metrics, storage
from ...solve.cores import serial_algebra
from .. import features, validation
from . import checks, plots, tracing
from .anfis import ANFIS
from .ensemble import LAST_VALUE, Forecaster
from .records import Known, Ratio, Scale, Values, clock, known_before, listed
from .regressors import BayesianNetwork, TunedSVR

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(repr=False, eq=False)
class Chain:
    """Forecasts a reactor one row ahead from its records alone, stage by stage.

    For each output it trains a network, a support vector machine, a fuzzy system and five ensembles of
    them, and keeps whichever of these and the last value validates best.

    Args:
        inputs: The columns that are known for the row to be predicted, such as influent and settings.
        stages: The columns to predict, in lists from cause to effect.
        computed: Ratios of inputs and outputs, by name. Each is offered to the stages after its terms.
        lower: Outputs and ratios mapped to the values below which the process has failed.
        upper: The same, for values above which it has failed.
        split: `"forward"` validates on rows later than those trained on. `"shuffled"` validates on random
            rows, which flatters a forecast.
        history: Whether past outputs, and changes since then, are features.
        quick: Search 20 network shapes and 8 SVR settings, instead of 1,110 and 25.
        learners: scikit-learn regressors by name, to take the place of the three learners.
        seed: Fixes every random choice.

    Attributes:
        forecasters: Each output's fitted candidates.
        units: The unit in each training column's label.
        unnamed: The training table's other columns.
        records: The training rows.
    """

    inputs: Sequence[str]
    stages: Sequence[Sequence[str]]
    _: KW_ONLY
    computed: Mapping[str, Ratio] = field(default_factory=dict)
    lower: Mapping[str, float] = field(default_factory=dict)
    upper: Mapping[str, float] = field(default_factory=dict)
    split: str = "forward"
    history: bool = True
    quick: bool = False
    learners: Mapping[str, Any] | None = None
    seed: int = 0
    forecasters: dict[str, Forecaster] = field(default_factory=dict, init=False)
    units: dict[str, str | None] = field(default_factory=dict, init=False)
    unnamed: list[str] = field(default_factory=list, init=False)
    records: pd.DataFrame = field(default_factory=pd.DataFrame, init=False)

    def __post_init__(self) -> None:
        stages = [self.stages] if isinstance(self.stages, str) else self.stages
        self.inputs, self.stages = listed(self.inputs), [listed(stage) for stage in stages]
        checks.require_coherent(self)

    @property
    def outputs(self) -> list[str]:
        """The columns predicted, stage by stage."""
        return [name for stage in self.stages for name in stage]

    @property
    def columns(self) -> list[str]:
        """The inputs, then the outputs."""
        return [*self.inputs, *self.outputs]

    def fit(self, frame: pd.DataFrame) -> Self:
        """Train on a table indexed by time, in which any cell may be empty, and return the chain."""
        table = _in_time_order(features.columns(frame, self.columns))[0]
        labels = {name: match(name, map(str, frame.columns)) for name in self.columns}
        checks.require_distinct(labels.values())
        checks.require_trainable(self, table)
        shuffle, seed = self.split == "shuffled", self.seed
        svr = TunedSVR(trials=8 if self.quick else 25, shuffle=shuffle, random_state=seed)
        layers, nodes = (2, 4) if self.quick else (3, 10)
        network = BayesianNetwork(layers=layers, nodes=nodes, shuffle=shuffle, random_state=seed)
        learners = self.learners or {"network": network, "SVR": svr, "ANFIS": ANFIS()}
        stackers = {
            "network": BayesianNetwork((1,), random_state=seed),
            "SVR": svr,
            "ANFIS": ANFIS("gaussian"),
        }
        forecasters = {}

        def train(name: str, known: Known) -> Values:
            target = table[name].to_numpy()
            forecasters[name], out_of_fold = Forecaster.fit(known, target, learners, stackers, shuffle, seed)
            return out_of_fold

        times = clock(table.index)[1]
        scales = {name: Scale.fit(table[name].to_numpy()) for name in self.outputs}
        self._through_stages(table, times / features.usual_step(times), train, scales)
        self.forecasters, self.records = forecasters, table
        self.units = {name: split_label(label)[1] for name, label in labels.items()}
        self.unnamed = [str(label) for label in frame.columns if str(label) not in labels.values()]
        return self

    def predict(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Each output for each row, from inputs up to that row and measured outputs of earlier rows.

        A table that begins after the training rows carries on from them. Outputs may be missing or absent.
        """
        table, steps, rows = self.aligned(frame)
        return self.forecast(table, steps)[self.outputs].iloc[rows].set_axis(frame.index)

    def intervals(self, frame: pd.DataFrame, level: float = 0.9) -> pd.DataFrame:
        """The columns `low`, `predicted` and `high` under each output, from its validation errors."""
        table, steps, rows = self.aligned(frame)
        bands = {}

        def bound(name: str, known: Known) -> Values:
            low, middle, high = self.forecasters[name].interval(known, level)
            bands[name] = pd.DataFrame({"low": low, "predicted": middle, "high": high})
            return middle

        self._through_stages(table, steps, bound)
        return pd.concat(bands, axis=1).iloc[rows].set_axis(frame.index)

    def score(self, frame: pd.DataFrame, rows: Any = slice(None)) -> pd.DataFrame:
        """Each output's scores beside the last value's, on the rows that have a value and an earlier one.

        Args:
            frame: Rows that the chain was not trained on, or a record that includes them.
            rows: The positions of the rows to score, if not all.
        """
        table, steps, places = self.aligned(frame)
        parts = (table, validation.last_value(table), self.forecast(table, steps))
        measured, last, predicted = (part.iloc[places[rows]] for part in parts)
        measured = measured.where(last.notna())
        return self._scores({name: (measured[name], predicted[name], last[name]) for name in self.outputs})

    @property
    def validation(self) -> pd.DataFrame:
        """The same scores on the training record's validation rows, on which the choices were made."""
        trials = {name: (each.trials, each.choice) for name, each in self._fitted().items()}
        return self._scores(
            {name: (t["measured"], t[best], t[LAST_VALUE]) for name, (t, best) in trials.items()}
        )

    @property
    def candidates(self) -> pd.DataFrame:
        """Each output's validation RMSE for the last value, the three learners and the five ensembles."""
        return pd.DataFrame({name: each.errors for name, each in self._fitted().items()}).T

    @property
    def ranking(self) -> pd.DataFrame:
        """By output and feature, the RReliefF `weight` and whether each learner uses it."""
        tables = {}
        for name, each in self._fitted().items():
            weights = pd.Series(each.panel.ranking, dtype=float)
            uses = {learner: weights.index.isin(used) for learner, used in each.panel.used.items()}
            tables[name] = pd.DataFrame({"weight": weights, **uses})
        return pd.concat(tables, names=["output", "feature"])

    def failures(self, frame: pd.DataFrame) -> pd.DataFrame:
        """The predictions that pass a limit, by time: the `quantity`, `predicted` and the `limit`."""
        table, steps, rows = self.aligned(frame)
        return tracing.failures(self, self.forecast(table, steps).iloc[rows].set_axis(frame.index))

    def trace(
        self, frame: pd.DataFrame, quantity: str, at: Hashable | None = None, window: int = 14
    ) -> "tracing.Trace":
        """Follow a predicted failure back through the stages to the inputs behind it.

        Args:
            frame: The record, with the rows that led up to the failure.
            quantity: An output or ratio that has a limit.
            at: The time of the failure. By default, the one that passes the limit furthest.
            window: The number of rows, up to that time, in which causes are sought.
        """
        limited = list({**self.lower, **self.upper})
        checks.require_among(quantity, limited, "Only quantities with a limit can fail")
        return tracing.trace(self, frame, quantity, at, window)

    def plot(self, frame: pd.DataFrame, level: float = 0.9) -> "Figure":
        """Measurements, predictions, intervals and limits against time."""
        return plots.over_time(self, frame, level)

    def plot_parity(self, frame: pd.DataFrame, rows: Any = slice(None)) -> "Figure":
        """Predictions against measurements, for the rows at the positions given."""
        return plots.parity(self, frame, rows)

    def save(self, path: str | Path) -> None:
        """Store the chain, with its training rows, in a file that `jaxuop.load` opens."""
        storage.save(self, path)

    def __repr__(self) -> str:
        head = f"Chain of {len(self.inputs)} inputs and {len(self.stages)} stages"
        if not self.forecasters:
            return f"{head}, not yet fitted"
        how = "forward in time" if self.split == "forward" else "on shuffled rows, which flatters a forecast"
        lines = [f"{head}, trained on {len(self.records)} rows and validated {how}"]
        lines.append(self.validation.to_string(float_format="{:.3g}".format))
        offered = {name for each in self.forecasters.values() for name in each.panel.offered}
        idle = [name for name in self.inputs if name not in offered]
        for reason, names in (("constant or mostly empty", idle), ("not named", self.unnamed)):
            if names:
                lines.append(textwrap.fill(f"Columns left out as {reason}: {', '.join(names)}", 110))
        return "\n".join(lines)

    def aligned(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, Values, np.ndarray]:
        """The chain's columns in order of time, their times in steps, and where each given row lies.

        The training rows come first if the table carries on from them.
        """
        self._fitted()
        parts = [features.columns(frame, self.inputs), features.columns(frame, self.outputs, optional=True)]
        if not len(frame):
            raise ValueError("The table has no rows. Give at least one.")
        for name, unit in self.units.items():
            label = match(name, map(str, frame.columns))
            if unit and split_label(label)[1] not in (None, unit):
                raise ValueError(
                    f"The chain was trained on {name!r} in {unit}, not on {label!r}. Convert it."
                )
        table, rows = _in_time_order(pd.DataFrame(np.hstack(parts), frame.index, pd.Index(self.columns)))
        (kind, times), (trained_kind, trained) = clock(table.index), clock(self.records.index)
        if kind != trained_kind:
            return table.reset_index(drop=True), np.arange(len(table), dtype=float), rows
        if times[0] > trained[-1]:
            table, times, rows = pd.concat([self.records, table]), np.r_[trained, times], rows + len(trained)
        return table.reset_index(drop=True), times / features.usual_step(trained), rows

    def forecast(
        self,
        table: pd.DataFrame,
        steps: Values,
        rows: np.ndarray | None = None,
        seen: dict[str, Known] | None = None,
    ) -> pd.DataFrame:
        """The inputs, predictions and ratios of a table from `aligned`.

        Only `rows` are predicted, if given, and `seen` receives each output's features.
        """
        wanted, seen = np.arange(len(table)) if rows is None else rows, {} if seen is None else seen

        def predict(name: str, known: Known) -> Values:
            values, seen[name] = np.full(len(table), np.nan), known
            values[wanted] = self.forecasters[name].predict(known.take(wanted))
            return values

        return self._through_stages(table, steps, predict)

    def with_ratios(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table, and each computed ratio whose terms it holds."""
        ready = {
            name: each.of(table) for name, each in self.computed.items() if set(each.terms) <= set(table)
        }
        return pd.concat([table, pd.DataFrame(ready, index=table.index)], axis=1)

    def _through_stages(
        self,
        table: pd.DataFrame,
        steps: Values,
        estimate: Callable[[str, Known], Values],
        scales: Mapping[str, Scale] | None = None,
    ) -> pd.DataFrame:
        scales = scales or {name: each.scale for name, each in self.forecasters.items()}
        inputs = list(self.inputs)
        measured, predicted = self.with_ratios(table), table.loc[:, inputs]
        with serial_algebra():
            for stage in self.stages:
                present = self.with_ratios(predicted)
                for name in stage:
                    known = known_before(name, scales[name], present, measured, steps, inputs, self.history)
                    predicted[name] = estimate(name, known)
        return self.with_ratios(predicted)

    def _fitted(self) -> dict[str, Forecaster]:
        if not self.forecasters:
            raise ValueError("The chain is not fitted yet. Call chain.fit(frame) first.")
        return self.forecasters

    def _scores(self, series: Mapping[str, tuple[Any, Any, Any]]) -> pd.DataFrame:
        rows = {
            name: {
                "model": self.forecasters[name].choice,
                "rows": measured.count(),
                "R2": metrics.r2(measured, predicted),
                "nRMSE": metrics.nrmse(measured, predicted),
                "sMAPE [%]": metrics.smape(measured, predicted),
                "RMSE": metrics.rmse(measured, predicted),
                "last value's RMSE": metrics.rmse(measured, last),
            }
            for name, (measured, predicted, last) in series.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index")


def _in_time_order(table: pd.DataFrame) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows oldest first, and the place that each has moved to."""
    order = table.index.argsort(kind="stable")
    features.require_time_order(table.iloc[order])
    if table.index.has_duplicates:
        raise ValueError(
            f"The table has several rows at {table.index[table.index.duplicated()][0]}. Keep one for each "
            "time. Put several reactors one after another, with pandas.concat(..., ignore_index=True)."
        )
    return table.iloc[order], np.argsort(order)
