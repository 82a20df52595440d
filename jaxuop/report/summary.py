"""A fit in words and tables, as text or HTML."""

import html
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..infer.beds import overshoot
from .balances import balances, has_balances
from .metrics import r2

if TYPE_CHECKING:
    from ..infer.result import Fit


def sensor_table(fit: "Fit") -> pd.DataFrame:
    """How well each sensor is followed. Outliers and a burn-in do not count towards R2."""
    observations, noise, used = fit.problem.observations, fit.posterior.noise, fit.problem.used
    kept, rows = (noise.trust > 0.5) & noise.counted, {}
    for sensor, level, correlation in zip(observations.sensors, noise.level, noise.correlation, strict=True):
        own = kept[sensor.part]
        values, predicted = (
            observations.values[sensor.part][own],
            fit.predicted[sensor.part][own].clip(*sensor.limits),
        )
        rows[sensor.name] = {
            "samples": sensor.count,
            "R2": r2(values, predicted) if own.any() and np.ptp(values) > 1e-9 * sensor.size else np.nan,
            "noise": level,
            "correlation": correlation,
            "outliers": int((used[sensor.part] & ~own).sum()),
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def as_text(fit: "Fit") -> str:
    """The summary for a terminal."""
    tables = [table.to_string() for table in _tables(fit) if len(table)]
    return "\n\n".join(["\n".join([_headline(fit), *fit.failures]), *tables, "\n".join(_remarks(fit))])


def as_html(fit: "Fit") -> str:
    """The summary for a notebook."""

    def paragraphs(lines: tuple[str, ...] | list[str]) -> str:
        return "".join(f"<p>{html.escape(line)}</p>" for line in lines)

    tables = "".join(table.to_html(border=0) for table in _tables(fit) if len(table))
    body = f"<b>{_headline(fit)}</b>{paragraphs(fit.failures)}{tables}{paragraphs(_remarks(fit))}"
    return without_math(body)


def without_math(body: str) -> str:
    """HTML in which a notebook's MathJax will not read a dollar sign in a user's column name."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _headline(fit: "Fit") -> str:
    method = "PINN" if fit.method == "pinn" else "Solver"
    return (
        f"{method} fit: converged."
        if fit.converged
        else f"{method} fit: NOT CONVERGED. Do not use these values."
    )


def _tables(fit: "Fit") -> tuple[pd.DataFrame, pd.DataFrame]:
    table, members = fit.parameters, fit.problem.unknowns.members
    shown: Any = table[["estimate", "low", "high"]].map(
        lambda value: "-" if np.isnan(value) else f"{value:.5g}"
    )
    shown["unit"] = [member.unit for member in members[: len(table)]]
    shown["identifiable"] = np.where(
        table["estimate"].isna(), "no effect", np.where(table["identifiable"], "yes", "no")
    )
    sensors = sensor_table(fit)
    for column, style in {"R2": "{:.4f}", "noise": "{:.3g}", "correlation": "{:.2f}"}.items():
        sensors[column] = sensors[column].map(style.format).replace("nan", "-")
    return shown.rename_axis(None), sensors


def _remarks(fit: "Fit") -> list[str]:
    problem, posterior = fit.problem, fit.posterior
    table: Any = fit.parameters
    observations, first = problem.observations, problem.experiments[0]
    idle, at_bound = table["estimate"].isna(), posterior.at_bound[: len(table)]
    unused = dict.fromkeys(label for experiment in problem.experiments for label in experiment.signals.unused)
    retention = fit.model.retention_times(first.setup.mean_inputs)
    noisier = [
        s.name
        for s, level in zip(observations.sensors, posterior.noise.level, strict=True)
        if level > (s.noise or np.inf)
    ]
    undetermined = {
        "No effect on these data, so left at the first guess": table.index[idle],
        "The data alone do not hold these within a factor of 2": table.index[~idle & ~table["identifiable"]],
    }
    lists = {
        "Stopped by a bound, or by the limit of the search": table.index[at_bound],
        "Residuals exceed the stated noise, so the intervals use theirs": noisier,
        "The misfit of these is more the model's than noise, so take the intervals as a lower limit": [
            name for name, astray in zip(observations.names, posterior.noise.astray, strict=True) if astray
        ],
        "Unused input columns": [label for label in unused if label not in observations.names],
        "Unused observed columns": observations.unused,
        "Retention time": [
            f"{name} {_duration(time, fit.model.time_unit)}" for name, time in retention.items()
        ],
    }
    remarks = _lists(undetermined) + [
        f"{', '.join(group[:-1])} and {group[-1]} only move together: a change in one is offset by the "
        f"other{'s' * (len(group) > 2)}."
        for group in posterior.entangled()
    ]
    remarks += _lists(lists)
    counts = {
        "Network weights trained": int(problem.unknowns.weights.sum()),
        "Missing samples left out": observations.missing,
        "Samples at a sensor's limit": int((observations.censored != 0).sum()),
        "Samples left out while the start washes out": int((~problem.used).sum()),
    }
    remarks += [f"{title}: {count}." for title, count in counts.items() if count]
    remarks += overshoot(fit)
    if has_balances(fit) and fit.states.ok:
        figures = balances(fit).loc[["mixed liquor", "sludge age"]].itertuples()
        remarks.append(
            f"As fitted: {', '.join(f'{name} {value:.4g} {unit}' for name, value, unit in figures)}."
        )
    if not np.isfinite(posterior.quantile):
        remarks.append(
            "There are too few samples to tell the noise. Give `noise`, or more samples, for intervals."
        )
    if fit.tally.tried > 1:
        remarks.append(f"Best of {fit.tally.tried} starts, of which {fit.tally.failed} failed.")
    if fit.gap is not None:
        remarks.append(f"Relative gap between the network and the solver's run: {fit.gap:.1e}.")
    return remarks


def _lists(lists: dict[str, Any]) -> list[str]:
    return [f"{title}: {', '.join(names)}." for title, names in lists.items() if len(names)]


def _duration(time: float, unit: str) -> str:
    if not np.isfinite(time):
        return "none (no flow)"
    return f"{time:.3g} d ({24 * time:.3g} h)" if unit == "d" else f"{time:.3g} {unit}"
