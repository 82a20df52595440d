"""Measurements, matched to what a model can measure."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int

from ..data.clock import Clock
from ..data.columns import Column, Table, columns_of
from ..data.names import loosely, match, split_label, suggest
from ..data.units import conversion
from ..physics.model import Model

Samples = Float[np.ndarray, " samples"]


@dataclasses.dataclass(frozen=True)
class Sensor:
    """What is known about one measured quantity, in the model's units."""

    name: str
    unit: str | None
    first: int
    count: int
    """With `first`, where its samples lie among all."""
    size: float
    """A typical reading."""
    noise: float | None = None
    """The standard deviation of its noise, if the user gave it."""
    limits: tuple[float, float] = (-np.inf, np.inf)
    """A reading at or past either limit says only that the value is."""

    @property
    def part(self) -> slice:
        """Its samples."""
        return slice(self.first, self.first + self.count)


class Measurements(NamedTuple):
    """What the search needs of `Observations`, as arrays alone, so that it can go to a device."""

    values: Samples
    sizes: Samples
    censored: Samples
    sensor: Int[np.ndarray, " samples"]
    edges: Int[np.ndarray, " sensors+1"]
    """Where each sensor's samples begin, and the last one's end."""
    ranks: Int[np.ndarray, " longest"]
    """Counts the samples of the sensor that has the most."""
    typical: Float[np.ndarray, " sensors"]
    stated: Float[np.ndarray, " sensors"]
    """The noise that the user gave, or zero."""

    def per_sample(self, values: Any) -> Any:
        """One value for each sensor, repeated for its samples."""
        return values[self.sensor]

    def totals(self, values: Any) -> Float[Array | np.ndarray, " sensors"]:
        """The sum over each sensor's samples."""
        xp = values.__array_namespace__()
        return xp.diff(xp.cumulative_sum(values, include_initial=True)[self.edges])


@dataclasses.dataclass(frozen=True)
class Observations:
    """Every sample of every experiment, ordered by sensor, then experiment, then time."""

    sensors: tuple[Sensor, ...]
    values: Samples
    times: Samples
    experiment: Int[np.ndarray, " samples"]
    missing: int
    """How many samples were NaN, and left out."""
    unused: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """The sensors' names."""
        return tuple(sensor.name for sensor in self.sensors)

    def per_sample(self, values: Sequence[Any] | np.ndarray) -> Any:
        """One value for each sensor, repeated for its samples."""
        return np.repeat(values, [sensor.count for sensor in self.sensors], axis=0)

    def table(self, kept: Bool[np.ndarray, " samples"]) -> pd.DataFrame:
        """Some of the samples by time, with a column for each sensor. Repeats are averaged."""
        keys = [self.times[kept], self.per_sample(self.names)[kept]]
        means: Any = pd.Series(self.values[kept]).groupby(keys).mean()
        return means.unstack().reindex(columns=self.names)

    @functools.cached_property
    def sizes(self) -> Samples:
        """The typical reading of each sample's sensor."""
        return self.per_sample([sensor.size for sensor in self.sensors])

    @functools.cached_property
    def censored(self) -> Samples:
        """-1 for a sample at its sensor's lower limit, 1 at the upper, and otherwise 0."""
        low, high = self.per_sample([sensor.limits for sensor in self.sensors]).T
        return (self.values >= high) * 1.0 - (self.values <= low)

    @functools.cached_property
    def arrays(self) -> Measurements:
        """Its numbers."""
        counts = [sensor.count for sensor in self.sensors]
        return Measurements(
            self.values,
            self.sizes,
            self.censored,
            self.per_sample(range(len(counts))),
            np.cumsum([0, *counts]),
            np.arange(max(counts)),
            np.array([sensor.size for sensor in self.sensors]),
            np.array([sensor.noise or 0.0 for sensor in self.sensors]),
        )


def measured_columns(model: Model, observed: Table) -> tuple[dict[str, Column], list[str]]:
    """The columns that hold something the model can measure, by its name; and the labels of the others."""
    columns, names = columns_of(observed, "the observations"), model.measurables
    bare = {loosely(split_label(label)[0]) for label in columns}
    labels = {name: match(name, columns) for name in names if loosely(name) in bare or name in columns}
    found = {name: columns[label] for name, label in labels.items() if label}
    unused = [label for label in columns if label not in labels.values()]
    if not found:
        hint = suggest(split_label(unused[0])[0] if unused else "", names)
        raise ValueError(
            f"None of the observed columns {unused} is something that the model measures. {hint}"
        )
    for column in found.values():
        if column.index is None:
            raise ValueError(f"The observations of {column.label!r} have no times. Give them as a Series.")
    return found, unused


def gather(
    model: Model,
    tables: Sequence[tuple[Mapping[str, Column], Sequence[str]]],
    clocks: Sequence[Clock],
    noise: Mapping[str, float] | float | None,
    limits: Mapping[str, Any] | None,
) -> Observations:
    """The observations of all experiments, from what `measured_columns` found in each."""
    units = {
        name: unit for name, unit in model.measurables.items() if any(name in found for found, _ in tables)
    }
    noise = _by_sensor(
        noise if isinstance(noise, Mapping | None) else dict.fromkeys(units, noise), units, "noise"
    )
    limits = _by_sensor(limits, units, "limits")
    sensors, parts, missing, first = [], [], 0, 0
    for name, unit in units.items():
        series, factor, shift = [], 1.0, 0.0
        for experiment, ((found, _), clock) in enumerate(zip(tables, clocks, strict=True)):
            if (column := found.get(name)) is not None and column.index is not None:
                factor, shift = conversion(column.label, unit)
                values, times = (
                    column.numeric() * factor + shift,
                    clock.numbers(column.index, "the observations"),
                )
                order = np.argsort(times, kind="stable")
                order = order[~np.isnan(values[order])]
                series.append(np.stack([values[order], times[order], np.full(len(order), experiment)]))
                missing += len(values) - len(order)
        samples = np.concatenate(series, axis=1)
        if count := samples.shape[1]:
            ends = _limits(name, limits.get(name), factor, shift)
            samples[0] = samples[0].clip(*ends)
            deviation = _noise(name, noise.get(name), factor)
            sensors.append(Sensor(name, unit, first, count, _typical(samples[0]), deviation, ends))
            parts.append(samples)
            first += count
    if not sensors:
        raise ValueError(f"Every observation of {', '.join(units)} is NaN, so there is nothing to fit.")
    # A sensor that reads nothing but zero has no size of its own.
    smallest = min((sensor.size for sensor in sensors if sensor.size), default=1.0)
    sensors = [dataclasses.replace(sensor, size=sensor.size or smallest) for sensor in sensors]
    values, times, experiment = np.concatenate(parts, axis=1)
    unused = tuple(dict.fromkeys(label for _, labels in tables for label in labels))
    return Observations(tuple(sensors), values, times, experiment.astype(int), missing, unused)


def _typical(values: Samples) -> float:
    """The root mean square, but for the largest values, which may be a fault's code."""
    sizes = np.sort(abs(values[values != 0]))
    return (
        float(np.sqrt(np.mean(np.minimum(abs(values), sizes[int(0.9 * len(sizes))]) ** 2)))
        if len(sizes)
        else 0.0
    )


def _by_sensor(settings: Any, names: Mapping[str, Any], what: str) -> dict[str, Any]:
    found = {}
    for label, setting in (settings or {}).items():
        name = label if label in names else match(split_label(label)[0], names)
        if name is None:
            raise ValueError(f"`{what}` names {label!r}, which is not observed. {suggest(label, names)}")
        found[name] = setting
    return found


def _noise(name: str, deviation: Any, factor: float) -> float | None:
    if deviation is not None and not (np.ndim(deviation) == 0 and 0 < deviation < np.inf):
        raise ValueError(f"The noise of {name} is {deviation}, but must be one positive standard deviation.")
    return None if deviation is None else float(deviation * factor)


def _limits(name: str, limits: Any, factor: float, shift: float) -> tuple[float, float]:
    low, high = limits if np.ndim(limits) else (limits, None)
    low, high = -np.inf if low is None else low, np.inf if high is None else high
    if not low < high:
        raise ValueError(f"The limits of {name} are {limits}, but the lower must be under the upper.")
    return float(low * factor + shift), float(high * factor + shift)
