"""A bed's fields as surfaces over time and length."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..data.names import join_label
from .figures import panels, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ..solve.run import Run

_MOST_TIMES = 400


def plot_fields(run: "Run", names: Sequence[str]) -> "Figure":
    """A panel of filled contours for each field."""
    index = run.to_frame().index
    if len(index) < 2:
        raise ValueError("A surface needs a run with at least two times.")
    shown = np.argsort(np.asarray(run.t))[:: -(-len(index) // _MOST_TIMES)]
    unit, seconds = ("d", 86400) if np.ptp(run.t) > 3 * 86400 else ("h", 3600)
    times = np.asarray(run.t)[shown] / seconds
    figure, axes = panels(len(names), columns=2)
    for name, panel in zip(names, axes, strict=True):
        surface = panel.contourf(times, run.x, np.asarray(run.field(name))[shown].T, levels=20)
        figure.colorbar(surface, label=plain(join_label(name, run.units[run.names.index(name)])))
        since = "" if run.origin is None else f" since {run.origin}"
        panel.set(xlabel=f"time{since} [{unit}]", ylabel="distance from the inlet [m]")
    return figure
