"""Plots of what a hybrid has learned."""

from typing import TYPE_CHECKING

from ..data.names import join_label
from ..infer.learned import curve, outputs
from .figures import mark_failed, panels, plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from ..infer.result import Fit


def plot_learned(fit: "Fit") -> "Figure":
    """A panel for each thing learned and each concentration that it reads, over the range seen."""
    pairs = [
        (output, species, hybrid)
        for output, (_, hybrid) in outputs(fit).items()
        for species in dict(hybrid.network.reads)[output] or [None]
    ]
    units = {state.rpartition(".")[2]: unit for state, unit in fit.model.states.items()}
    figure, axes = panels(len(pairs))
    for axis, (output, species, hybrid) in zip(axes, pairs, strict=True):
        table = curve(fit, output, species, None)
        axis.plot(table["estimate"], label="learned")
        axis.plot(table["known"], "--", color="0.5", label="first guess")
        # Where the data say nothing the band is vast, and must not set the scale.
        top = 1.25 * table[["estimate", "known"]].max().max()
        axis.fill_between(table.index, table["low"], table["high"], alpha=0.3, lw=0, label="95% band")
        axis.set_ylim(0, top if top > 0 else None)
        axis.set_xlabel(plain(join_label(str(table.index.name), units[str(table.index.name)])))
        axis.set_ylabel(plain(hybrid.describe(output)))
    axes[0].legend(frameon=False)
    return mark_failed(figure, fit.converged)
