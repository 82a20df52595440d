"""Plots of runs and fits."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.names import join_label, listed
from .figures import MOST_PANELS, add_legend, label_time, mark_failed, panels, plain
from .metrics import varies

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from ..infer.result import Fit
    from ..solve.run import Run


def plot_run(run: "Run", names: str | Sequence[str] | None) -> "Figure":
    """A panel for each name, by default for the first that vary."""
    default = [name for name in run.names if varies(run[name])] or run.names
    return _draw_run(run, _chosen(run, names, default[:MOST_PANELS]), None)[0]


def plot_fit(fit: "Fit", names: str | Sequence[str] | None, experiment: int, bands: bool) -> "Figure":
    """Observations and fitted states, with the training span shaded."""
    if not 1 <= experiment <= len(fit.runs):
        raise ValueError(f"There is no experiment {experiment}: they count from 1 to {len(fit.runs)}.")
    run, observations, noise = fit.runs[experiment - 1], fit.problem.observations, fit.posterior.noise
    chosen = _chosen(run, names, observations.names)
    figure, axes = _draw_run(run, chosen, "PINN" if fit.method == "pinn" else "solver fit")
    own = observations.experiment == experiment - 1
    outlier = ((noise.trust <= 0.5) | ~noise.counted) & fit.problem.used
    sensor = observations.per_sample(observations.names)
    span = run.clock.index(
        np.array([min(run.t[0], observations.times[own].min()), observations.times[own].max()])
    )
    if bands:
        from ..infer import forecast

        table = forecast.bands(fit, None, None, None, chosen, False, experiment - 1)
        for name, axis in zip(chosen, axes, strict=True):
            axis.fill_between(
                table.index, table[name]["low"], table[name]["high"], alpha=0.3, lw=0, label="95% band"
            )
    for name, axis in zip(chosen, axes, strict=True):
        axis.axvspan(*span, color="0.94", zorder=0, label="training span")
        for label, marker, mask in (("observed", ".", ~outlier), ("outlier", "x", outlier)):
            if (picked := own & mask & (sensor == name)).any():
                times, size = run.clock.index(observations.times[picked]), 7 if picked.sum() < 60 else 2.5
                # An outlier may be a code such as 9999, which must not set the scale.
                axis.plot(
                    times, observations.values[picked], marker, ms=size, color="C1", label=label, zorder=1
                )
                if label == "observed":
                    axis.set_ylim(axis.get_ylim())
    add_legend(figure)
    return mark_failed(figure, fit.converged)


def plot_convergence(fit: "Fit") -> "Figure":
    """The losses, and each unknown over its final value."""
    history: Any = fit.history
    estimates: Any = fit.parameters["estimate"].dropna()
    figure, (losses, unknowns) = panels(2, columns=2)
    for name in history.columns[history.columns.str.endswith(" loss")]:
        losses.semilogy(history[name].dropna(), label=name)
    for name, estimate in estimates[estimates != 0].items():
        unknowns.plot(history[name] / estimate, label=plain(name))
    losses.set(xlabel="step", ylabel="mean squared scaled residual")
    unknowns.set(xlabel="step", ylabel="value / estimate")
    for axis in (losses, unknowns):
        for step in history.index[history["stage"] != history["stage"].shift(-1)][:-1]:
            axis.axvline(step, color="0.8", zorder=0)
        if axis.get_legend_handles_labels()[0]:
            axis.legend(frameon=False, fontsize="small", ncols=1 + (len(estimates) > 6 and axis is unknowns))
    return mark_failed(figure, fit.converged)


def _chosen(run: "Run", names: str | Sequence[str] | None, default: Sequence[str]) -> list[str]:
    return [run.find(name) for name in listed(names) or default]


def _draw_run(run: "Run", names: Sequence[str], label: str | None) -> tuple["Figure", list["Axes"]]:
    figure, axes = panels(
        len(names), columns=1 if len(names) < 3 else 2 if len(names) == 4 else 3, share_x=True
    )
    frame = run.to_frame().sort_index(kind="stable")
    for name, axis in zip(names, axes, strict=True):
        axis.plot(frame.index, frame[name], lw=1.2, label=label)
        axis.set_ylabel(plain(join_label(name, run.units[run.names.index(name)])))
        values = frame[name].to_numpy()
        if not varies(values) and np.isfinite(values).all() and values.any():
            axis.set_ylim(*sorted((0.9 * values[0], 1.1 * values[0])))
        label_time(axis, run.clock)
    return figure, axes
