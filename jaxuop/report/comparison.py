"""The result of `compare`: its tables and its figure."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from ..data.clock import Clock
from ..data.names import join_label, listed, match, suggest
from ..infer.result import Fit
from .figures import MOST_PANELS, add_legend, label_time, panels, plain
from .metrics import r2, relative_error, varies
from .summary import without_math

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

TRAINING, FORECAST = "training", "forecast"
_STYLE: dict[str, Any] = {"float_format": "{:.4g}".format, "na_rep": "-"}


class Entry(NamedTuple):
    """One method in a comparison."""

    trained: Any
    """Its `Fit`, or its trained baseline."""
    predictions: dict[str, pd.DataFrame]
    """Under the inputs that it trained on, as `"training"`, and under each further load."""
    seconds: float

    @property
    def converged(self) -> bool:
        """False for a fit that failed its checks."""
        return not isinstance(self.trained, Fit) or self.trained.converged

    @property
    def size(self) -> int:
        """How many numbers it fitted."""
        if not isinstance(self.trained, Fit):
            return self.trained.weight_count
        return sum(not member.is_shift for member in self.trained.problem.unknowns.members)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """Methods side by side. Print it for the table; `comparison["PINN"]` is that method's fit.

    Attributes:
        entries: Each method by its label.
        samples: The observations that score each span: `"training"`, `"forecast"`, and each further load.
    """

    entries: dict[str, Entry]
    samples: dict[str, pd.DataFrame]
    units: dict[str, str | None]
    clock: Clock

    def __getitem__(self, label: str) -> Any:
        return self.entries[_one_of(label, self.entries, "method")].trained

    def predicted(self, label: str, span: str) -> pd.DataFrame:
        """A span's samples, with a method's value for each. It is NaN for what the method cannot give."""
        predictions = self.entries[_one_of(label, self.entries, "method")].predictions
        span = _one_of(span, self.samples, "span")
        samples = self.samples[span]
        table = predictions.get(span, predictions[TRAINING]).reindex(columns=samples["sensor"].unique())
        places = (
            table.index.get_indexer(pd.Index(samples["t"])),
            table.columns.get_indexer(pd.Index(samples["sensor"])),
        )
        return samples.assign(predicted=table.to_numpy(float)[places])

    @functools.cached_property
    def scores(self) -> pd.DataFrame:
        """R2 and the relative L2 error, by method, span and sensor, for the sensors that vary."""
        rows = [
            (label, span, sensor, r2(*pair), relative_error(*pair))
            for label in self.entries
            for span in self.samples
            for sensor, own in self.predicted(label, span).groupby("sensor", sort=False)
            if sensor in self._varying(span)
            for pair in [(own["value"], own["predicted"])]
        ]
        names = ["method", "span", "sensor"]
        # As categories they keep this order and still count as sorted, which pandas needs to select rows.
        orders = zip(names, (self.entries, self.samples, self.units), strict=True)
        kinds = {name: pd.CategoricalDtype(list(order)) for name, order in orders}
        return pd.DataFrame(rows, columns=[*names, "R2", "error"]).astype(kinds).set_index(names)

    @property
    def table(self) -> pd.DataFrame:
        """For each method: the sensors' mean R2 and worst error on each span, its size and its time."""
        by_span, columns = self.scores.groupby(["span", "method"], observed=True), {}
        summaries = {
            "R2": by_span["R2"].agg(lambda scores: scores.mean(skipna=False)),
            "error": by_span["error"].agg(lambda scores: scores.max(skipna=False)),
        }
        for score, summary in summaries.items():
            for span in self.samples:
                columns[f"{span} {score}"] = [summary.get((span, label)) for label in self.entries]
        for title, field in {"parameters": "size", "seconds": "seconds", "converged": "converged"}.items():
            columns[title] = [getattr(entry, field) for entry in self.entries.values()]
        return pd.DataFrame(columns, pd.Index(list(self.entries), name="method"))

    @property
    def estimates(self) -> pd.DataFrame:
        """The physical parameters, with a column for each method that estimates any."""
        fits = {
            label: entry.trained for label, entry in self.entries.items() if isinstance(entry.trained, Fit)
        }
        return pd.DataFrame(
            {label: fit.parameters["estimate"] for label, fit in fits.items() if len(fit.parameters)}
        )

    def to_frame(self) -> pd.DataFrame:
        """The table, as `export` takes it."""
        return self.table

    def plot(self, names: str | Sequence[str] | None = None) -> "Figure":
        """Every method against the observations: a panel for each sensor, and for each further load."""
        loads = [span for span in self.samples if span != FORECAST]
        default = list(dict.fromkeys(name for span in self.samples for name in self._varying(span)))
        asked = listed(names) or default[: max(MOST_PANELS // len(loads), 1)]
        pairs = [(_one_of(name, self.units, "sensor"), load) for name in asked for load in loads]
        figure, axes = panels(len(pairs), columns=1 if len(pairs) < 3 else 2 if len(pairs) in (4, 8) else 3)
        for axis, (name, load) in zip(axes, pairs, strict=True):
            self.draw(axis, name, load)
            if len(loads) > 1:
                axis.set_title(plain(load), fontsize="medium")
        add_legend(figure)
        return figure

    def draw(self, axis: "Axes", name: str, load: str = TRAINING) -> None:
        """One panel of `plot`, on axes of your own."""
        self.draw_observed(axis, name, load)
        (low, high), observed = axis.get_ylim(), bool(axis.lines)
        for place, (label, entry) in enumerate(self.entries.items()):
            if name in (table := entry.predictions[load]):
                text = plain(label) + ", NOT CONVERGED" * (not entry.converged)
                axis.plot(
                    self.clock.index(table.index.to_numpy()), table[name], f"C{place}", lw=1, label=text
                )
        if observed:
            # A method that runs away must not flatten the rest.
            axis.set_ylim(*np.clip(axis.get_ylim(), 2 * low - high, 2 * high - low))

    def draw_observed(self, axis: "Axes", name: str, load: str = TRAINING) -> None:
        """That panel's observations, training span and labels, with no method."""
        spans = (TRAINING, FORECAST) if load == TRAINING else (load,)
        for span in filter(self.samples.__contains__, spans):
            own = self.samples[span].query("sensor == @name")
            colour, label = ("k", "observed") if span == TRAINING else ("0.6", "held back")
            if len(own):
                times, size = self.clock.index(np.asarray(own["t"])), 7 if len(own) < 30 else 3.5
                axis.plot(times, own["value"], ".", ms=size, color=colour, label=label)
        if load == TRAINING:
            ends = np.array([self.samples[load]["t"].min(), self.samples[load]["t"].max()])
            axis.axvspan(*self.clock.index(ends), color="0.94", zorder=0, label="training span")
        axis.set_ylabel(plain(join_label(name, self.units[name])))
        label_time(axis, self.clock)

    def _varying(self, span: str) -> list[str]:
        by_sensor = self.samples[span].groupby("sensor", sort=False)["value"]
        return [str(name) for name, values in by_sensor if varies(values)]

    @property
    def _shown(self) -> list[pd.DataFrame]:
        return [table.rename_axis(None) for table in (self.table, self.estimates) if len(table)]

    def __repr__(self) -> str:
        return "\n\n".join(table.to_string(**_STYLE) for table in self._shown)

    def _repr_html_(self) -> str:
        return without_math("".join(table.to_html(border=0, **_STYLE) for table in self._shown))


def _one_of(name: str, choices: Any, what: str) -> str:
    found = name if name in choices else match(name, choices)
    if found is None:
        raise ValueError(f"The comparison has no {what} {name!r}. {suggest(name, choices)}")
    return found
