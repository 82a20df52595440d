"""The plot of a tracked model."""

from typing import TYPE_CHECKING

from ..data.names import join_label
from .figures import add_legend, label_time, panels, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ..infer.tracking import Track


def plot_track(track: "Track") -> "Figure":
    """A panel for each name that was forecast."""
    names = track.forecast.columns.unique(0)
    figure, axes = panels(len(names), columns=1 if len(names) < 3 else 2, share_x=True)
    for name, axis in zip(names, axes, strict=True):
        band = track.forecast[name]
        axis.fill_between(band.index, band["low"], band["high"], alpha=0.3, lw=0, label="95% band")
        axis.plot(band.index, band["estimate"], lw=1, label="forecast")
        if name in track.observed:
            axis.plot(track.observed.index, track.observed[name], ".", ms=2.5, color="C1", label="observed")
        axis.set_ylabel(plain(join_label(name, track.units[name])))
        label_time(axis, track.clock)
    add_legend(figure)
    return figure
