"""A chain's figures."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from ...report import metrics
from ...report.figures import panels, plain
from .. import features

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from .stages import Chain


def over_time(chain: "Chain", frame: pd.DataFrame, level: float) -> "Figure":
    """A panel for each output, and for each ratio that has a limit."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    frame = frame.sort_index(kind="stable")
    bands = chain.intervals(frame, level)
    table = features.columns(frame, chain.columns, optional=True)
    measured = chain.with_ratios(table)
    predicted = chain.with_ratios(table.assign(**{name: bands[name, "predicted"] for name in chain.outputs}))
    names = list(dict.fromkeys([*chain.outputs, *chain.lower, *chain.upper]))
    times: Any = frame.index.to_timestamp() if isinstance(frame.index, pd.PeriodIndex) else frame.index
    label = plain(times.name or "time")
    if isinstance(times, pd.TimedeltaIndex):
        times, label = times / pd.Timedelta(days=1), f"{label} [d]"

    figure, axes = panels(len(names), share_x=True)
    legend = {}
    for axis, name in zip(axes, names, strict=True):
        (legend["measured"],) = axis.plot(times, measured[name], ".", color="0.25", markersize=3, zorder=3)
        (legend["predicted"],) = axis.plot(times, predicted[name], linewidth=1.2)
        if name in chain.outputs:
            band = axis.fill_between(times, bands[name, "low"], bands[name, "high"], alpha=0.25, linewidth=0)
            legend[f"{100 * level:g}% interval"] = band
        for limit in (limits[name] for limits in (chain.lower, chain.upper) if name in limits):
            legend["limit"] = axis.axhline(limit, color="C3", linestyle="--", linewidth=1)
        axis.set(xlabel=label, ylabel=_label(chain, name))
    if isinstance(times, pd.DatetimeIndex):
        locator = AutoDateLocator(tz=times.tz, minticks=3, maxticks=7)
        axes[0].xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator, tz=times.tz))
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=4, frameon=False)
    return figure


def parity(chain: "Chain", frame: pd.DataFrame, rows: Any) -> "Figure":
    """A panel for each output, with the line on which a perfect prediction would lie."""
    predicted, measured = chain.predict(frame).iloc[rows], features.columns(frame, chain.outputs).iloc[rows]
    figure, axes = panels(len(chain.outputs))
    for axis, name in zip(axes, chain.outputs, strict=True):
        axis.plot(measured[name], predicted[name], ".", markersize=4)
        middle = float(predicted[name].mean())
        axis.axline((middle, middle), slope=1, color="0.5", linewidth=0.8)
        score = metrics.r2(measured[name], predicted[name])
        axis.set_title(plain(f"{chain.forecasters[name].choice}, R² {score:.3f}"), fontsize="medium")
        axis.set(xlabel=f"measured {_label(chain, name)}", ylabel=f"predicted {_label(chain, name)}")
    return figure


def _label(chain: "Chain", name: str) -> str:
    unit = chain.units.get(name)
    return plain(f"{name} [{unit}]" if unit and not name.endswith("]") else name)
