"""What every plot shares. matplotlib is imported only when a figure is made."""

import itertools
import math
from collections.abc import Hashable
from typing import TYPE_CHECKING

from ..data.clock import Clock

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS = 15


def plain(text: Hashable) -> str:
    """A user's text as a label that matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")


def mark_failed(figure: "Figure", converged: bool) -> "Figure":
    """The figure, under a warning if it shows a fit that failed its checks."""
    if not converged:
        figure.suptitle("NOT CONVERGED", color="C3", fontweight="bold")
    return figure


def panels(count: int, columns: int = 3, share_x: bool = False) -> tuple["Figure", list["Axes"]]:
    """A figure with `count` panels, row by row."""
    import matplotlib.pyplot as plt

    columns = min(columns, count)
    rows = math.ceil(count / columns)
    size = (max(4.4 * columns, 7.0), max(2.6 * rows, 3.6))
    figure = plt.figure(figsize=size, layout="constrained")
    axes: list[Axes] = []
    for place in range(1, count + 1):
        axes.append(figure.add_subplot(rows, columns, place, sharex=axes[0] if axes and share_x else None))
        axes[-1].spines[["top", "right"]].set_visible(False)
    # Left open, a notebook would show the returned figure twice.
    if "inline" in plt.get_backend():
        plt.close(figure)
    return figure, axes


def add_legend(figure: "Figure") -> None:
    """One legend under all the panels, with each label once."""
    entries = {
        label: handle
        for axis in figure.axes
        for handle, label in zip(*axis.get_legend_handles_labels(), strict=True)
    }
    # Each entry takes about this many inches, and the longest decide how many fit in a row.
    widths = itertools.accumulate(sorted((0.68 + 0.075 * len(label) for label in entries), reverse=True))
    columns = max(sum(width <= figure.get_figwidth() for width in widths), 1)
    figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=columns, frameon=False)


def label_time(axis: "Axes", clock: Clock) -> None:
    """Name the time axis, or give it short dates."""
    if clock.origin is None:
        axis.set_xlabel(f"t [{clock.unit}]")
        return
    import matplotlib.dates

    locator = matplotlib.dates.AutoDateLocator(minticks=3, maxticks=7, tz=clock.origin.tz)
    axis.xaxis.set_major_locator(locator)
    axis.xaxis.set_major_formatter(matplotlib.dates.ConciseDateFormatter(locator, tz=clock.origin.tz))
