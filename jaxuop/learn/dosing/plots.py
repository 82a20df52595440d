"""Figures of the dosing tool's advice."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from ...report.figures import panels, plain
from .advisor import Advisor

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_advice(
    advisor: Advisor, advice: pd.DataFrame, raw: pd.DataFrame, own: pd.Series, labels: Mapping[str, str]
) -> "Figure":
    """The doses through time, then each limited column against the dose."""
    figure, (top, *others) = panels(1 + len(advisor.guards), columns=1)
    figure.set_size_inches(9, 3.2 * (1 + len(others)))
    dose_label = plain(labels[str(own.name)])
    top.plot(own, color="0.6", linewidth=0.7, label="plant")
    top.plot(advice["dose"], linewidth=1, label="recommended")
    flagged = advice["at risk"] | advice["unfamiliar"] | advice["missing"]
    if flagged.to_numpy().any():
        top.plot(advice.loc[flagged, "dose"], ".", color="C3", markersize=3, label="flagged")
    top.set(xlabel=plain(advice.index.name or "time"), ylabel=dose_label)
    top.legend(ncols=3)

    by_need = raw[~flagged].iloc[advice.loc[~flagged, "usual dose"].to_numpy().argsort()]
    waters = {"median water": 0.5, "demanding water (98th percentile)": 0.98} if len(by_need) else {}
    for axis, (name, guard) in zip(others, advisor.guards.items(), strict=True):
        for label, share in waters.items():
            curve = advisor.curve(by_need.iloc[[int(share * len(by_need))]], name)
            axis.plot(curve["expected"], label=label)
            axis.fill_between(curve.index, curve["expected"], curve["upper bound"], alpha=0.2)
        axis.axhline(guard.limit, color="k", linestyle="--", linewidth=1, label="limit")
        axis.set(xlabel=dose_label, ylabel=plain(labels[name]), ylim=(0, 2 * guard.limit))
        axis.set_title("The learned response, shaded up to its safety margin", fontsize="medium")
        axis.legend(ncols=3, loc="lower center")
    return figure
