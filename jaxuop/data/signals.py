"""A model's inputs as polynomial pieces in time, on the model's own clock and in its own units."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from . import functions
from .clock import Clock
from .columns import Column, find
from .names import split_label, suggest
from .units import conversion

# Times that differ only by their rounding in a file are the same time.
_SAME_TIME = 1e-6


@dataclasses.dataclass(frozen=True)
class Input:
    """An input that a model reads."""

    name: str
    unit: str | None = None
    alias: str | None = None
    """A second column name, used when there is no column `name`."""
    flow: str | None = None
    """The flow that carries it. It weights the mean, and while it is zero this input is not needed."""
    optional: bool = False
    signed: bool = False


class Pieces(NamedTuple):
    """Stretches of time with smooth inputs, in order. The first has no length, and ends on the start."""

    length: Float[Array | np.ndarray, "*pieces"]
    offset: Float[Array | np.ndarray, "*pieces"]
    pace: Float[Array | np.ndarray, "*pieces"]
    coefficients: Float[Array | np.ndarray, "*pieces powers inputs"]
    """Of the inputs, as polynomials in `offset + pace * elapsed`."""
    dose: Float[Array | np.ndarray, "*pieces dosed"]
    """What is added to the dosed states at the end of the piece."""
    final: Float[Array | np.ndarray, "*pieces inputs"]
    """The inputs at the end of the piece, after any jump there."""

    def inputs(self, elapsed: Any) -> Float[Array, " inputs"]:
        """The inputs of a single piece, some time into it."""
        return _polynomial(self.coefficients, self.offset + self.pace * elapsed)


def _polynomial(coefficients: Any, place: Any) -> Any:
    value = coefficients[-1]
    for power in reversed(range(len(coefficients) - 1)):
        value = value * place + coefficients[power]
    return value


@dataclasses.dataclass(frozen=True)
class Signals:
    """Inputs over a span. Their times are always plain numbers; their values may be traced."""

    names: tuple[str, ...]
    edges: Float[np.ndarray, " edges"]
    coefficients: Float[Array | np.ndarray, "edges-1 powers inputs"]
    dosed: tuple[str, ...]
    doses: Float[Array | np.ndarray, "edges dosed"]
    rows: Float[np.ndarray, " rows"]
    """The times of the user's samples."""
    unused: tuple[str, ...]

    def pieces(self, times: Float[np.ndarray, " times"]) -> tuple[Pieces, Any, Int[np.ndarray, " times"]]:
        """Pieces as far as the last of `times`, the time at which each ends, and which ends on each time."""
        edges, widths = self.edges, self.edges[1:] - self.edges[:-1]
        if len(times) == len(edges) and (times == edges).all():
            ends, doses = edges, self.doses
            edge = rows = np.arange(len(edges))
        else:
            after = edges.searchsorted(times).clip(1, len(widths))
            left, right, slack = edges[after - 1], edges[after], _SAME_TIME * widths[after - 1]
            times = np.where(times - left <= slack, left, np.where(right - times <= slack, right, times))
            ends = np.union1d(edges[edges <= times.max()], times)
            edge, rows = edges.searchsorted(ends, "right") - 1, ends.searchsorted(times)
            doses = self.doses[edge] * (edges[edge] == ends)[:, None]
        following, before = np.minimum(edge, len(widths) - 1), np.maximum(np.arange(-1, len(ends) - 1), 0)
        place, own = (ends - edges[following]) / widths[following], following[before]
        final = _polynomial(self.coefficients.take(following, axis=0).swapaxes(0, 1), place[:, None])
        coefficients = self.coefficients.take(own, axis=0)
        return (
            Pieces(ends - ends[before], place[before], 1 / widths[own], coefficients, doses, final),
            ends,
            rows,
        )

    def at_edges(self) -> dict[str, Any]:
        """Each input on both sides of every edge, which is where straight lines have their extremes."""
        ends = [self.coefficients[:, 0], _polynomial(self.coefficients.swapaxes(0, 1), 1.0)]
        return dict(zip(self.names, _namespace(*ends).concatenate(ends).T, strict=True))

    def mean(self, wanted: Sequence[Input]) -> Float[Array | np.ndarray, " inputs"]:
        """The mean of each input over the span, weighted by the flow that carries it."""
        xp, (count, powers, width) = _namespace(self.coefficients), self.coefficients.shape
        flows = {spec.name: spec.flow for spec in wanted if spec.flow in self.names}
        shares = (self.edges[1:] - self.edges[:-1]) / (self.edges[-1] - self.edges[0])
        integrals = 1 / (1 + np.add.outer(np.arange(powers), np.arange(powers)))
        table = self.coefficients.reshape(count, powers * width)
        plain = integrals[0] @ (shares @ table).reshape(powers, width)
        if not flows:
            return plain
        carrier = np.array([self.names.index(flows.get(name) or name) for name in self.names], int)
        carriers, own = np.unique(carrier, return_inverse=True)
        weights = self.coefficients[..., carriers].reshape(count, -1) * shares[:, None]
        products = (weights.T @ table).reshape(powers, len(carriers), powers, width)
        load = (products[:, own, :, np.arange(width)] * integrals[None]).sum(axis=(1, 2))
        carried = np.array([name in flows for name in self.names], bool) & (plain[carrier] > 0)
        return xp.where(carried, load / xp.where(carried, plain[carrier], 1), plain)

    def require_within(self, times: Float[np.ndarray, " times"], what: str, clock: Clock) -> None:
        """Refuse times for which there are no inputs."""
        first, last = self.edges[[0, -1]]
        slack = _SAME_TIME * (last - first)
        if times.min() < first - slack or times.max() > last + slack:
            raise ValueError(
                f"{what.capitalize()} run from {clock.show(times.min())} to {clock.show(times.max())}, "
                f"outside the inputs' span of {clock.show(first)} to {clock.show(last)}. Extend the inputs, "
                f"cut {what}, or check that both count time alike."
            )


def signals(
    columns: Mapping[str, Column],
    wanted: Sequence[Input],
    states: Mapping[str, str | None],
    clock: Clock,
    times: Float[np.ndarray, " times"] | None,
) -> Signals:
    """Gather a model's inputs, and doses of its `states` (names with units) from columns `<state>_dose`.

    The span is the one that every sampled input covers. With none, it runs from zero to the last of `times`.
    """
    labels = tuple(columns)
    inputs = {spec: find((spec.name, spec.alias or spec.name), labels) for spec in wanted}
    dosing = tuple(label for label in labels if "dose" in label.casefold())
    doses = {name: label for name in states if dosing and (label := find((f"{name}_dose",), dosing))}
    sampler = _Sampler(clock)
    known = {spec.name: sampler.read(columns[label], spec) for spec, label in inputs.items() if label}
    absent = [spec for spec, label in inputs.items() if not (label or spec.optional)]
    if needed := [spec for spec in absent if spec.flow not in known or not _is_zero(known[spec.flow])]:
        raise _lacking(needed, labels, inputs)
    known |= {spec.name: _Source(spec.name, 0.0, None) for spec in absent}
    events = [
        sampler.read(columns[label], Input(name, states[name]), gaps=0) for name, label in doses.items()
    ]
    if any(event.times is None for event in events):
        raise ValueError("A dose must be a Series of amounts, indexed by the times at which they are added.")

    edges, rows = _edges(list(known.values()), events, times, clock)
    powers = functions.DEGREE + 1 if any(callable(source.values) for source in known.values()) else 2
    # Columns that share their times are interpolated together, and so stand together.
    groups: dict[int, dict[str, _Source]] = {}
    for name, source in known.items():
        groups.setdefault(id(source if source.times is None else source.times), {})[name] = source
    blocks = [_coefficients(list(group.values()), edges, powers) for group in groups.values()]
    blocks = blocks or [np.zeros((len(edges) - 1, powers, 0))]
    amounts = [_amounts(event, edges) for event in events]
    used = {*inputs.values(), *doses.values()}
    return Signals(
        tuple(name for group in groups.values() for name in group),
        edges,
        _namespace(*blocks).concatenate(blocks, axis=-1),
        tuple(doses),
        _namespace(*amounts).stack(amounts, axis=-1) if amounts else np.zeros((len(edges), 0)),
        rows,
        tuple(label for label in labels if label not in used),
    )


class _Source(NamedTuple):
    label: str
    values: Any
    times: Any
    """Those of its samples, or None for a number or a function."""


class _Sampler:
    """Converts and checks columns, doing the work on times once for the columns that share them."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.sorted_times: dict[int, tuple] = {}

    def read(self, column: Column, spec: Input, gaps: float | None = None) -> _Source:
        factor, shift = conversion(column.label, spec.unit)
        if callable(column.values):
            function: Any = column.values
            return _Source(column.label, lambda t: factor * function(t) + shift, None)
        values, times = column.numeric(), None
        values = values if (factor, shift) == (1, 0) else values * factor + shift
        if column.index is not None:
            if id(column.index) not in self.sorted_times:
                times = self.clock.numbers(column.index, f"input {column.label!r}")
                order = np.argsort(times, kind="stable")
                self.sorted_times[id(column.index)] = times[order], order
            times, order = self.sorted_times[id(column.index)]
            values = values[order]
        if isinstance(values, jax.core.Tracer):
            return _Source(column.label, values, times)
        if values.size and values.min() >= 0:
            return _Source(column.label, values, times)
        missing = np.isnan(values)
        if missing.any() or not missing.size:
            if missing.all() and gaps is None:
                raise ValueError(f"Input {column.label!r} has no values.")
            if times is not None:
                values, times = values[~missing], times[~missing]
        # A sensor may read a little under zero; more than that is a wrong sign or a code for a fault.
        if not spec.signed and values.size and values.min() < 0:
            if values.min() < -0.02 * values.max():
                raise ValueError(
                    f"Input {column.label!r} cannot be negative, but reaches {values.min():g}. "
                    "Correct it, or make it NaN to bridge the gap."
                )
            values = np.maximum(values, 0)
        return _Source(column.label, values, times)


def _edges(sources: list[_Source], events: list[_Source], times: Any, clock: Clock) -> tuple[Any, Any]:
    """The times at which any input has a kink, and those of the user's rows."""
    sampled = list({id(source.times): source for source in sources if source.times is not None}.values())
    grids = [source.times for source in sampled if source.times is not None]
    if grids:
        first, last = max(grid[0] for grid in grids), min(grid[-1] for grid in grids)
        if not first < last:
            spans = [
                f"{s.label!r} {clock.show(g[0])} to {clock.show(g[-1])}"
                for s, g in zip(sampled, grids, strict=True)
            ]
            raise ValueError(
                f"The inputs share no span of time: {'; '.join(spans)}. Give a constant as a number."
            )
    elif times is None:
        raise ValueError("The inputs have no times of their own, so give `times`.")
    else:
        first = min(0.0, times.min())
        last = times.max() if times.max() > first else first + 1.0
    rows = grids[0] if len(grids) == 1 else np.unique(np.concatenate([[], *grids]))
    curves = [functions.edges_for(s.values, first, last, s.label) for s in sources if callable(s.values)]
    if len(grids) == 1 and not curves and not events and (rows[1:] > rows[:-1]).all():
        return rows, rows
    edges = np.unique(np.concatenate([[first, last], rows, *curves, *(event.times for event in events)]))
    return edges[(edges >= first) & (edges <= last)], rows[(rows >= first) & (rows <= last)]


def _coefficients(sources: list[_Source], edges: Any, powers: int) -> Float[Any, "pieces powers sources"]:
    """The polynomials of one number, one function, or columns that share their times."""
    label, first, times = sources[0]
    if callable(first):
        nodes = edges[:-1, None] + np.diff(edges)[:, None] * functions.NODES
        return (functions.sample(first, nodes, label) @ functions.COEFFICIENTS_FROM_VALUES.T)[..., None]
    xp, flat = _namespace(*(source.values for source in sources)), np.zeros((len(edges) - 1, len(sources)))
    if times is None:
        return xp.stack([first + flat] + [flat] * (powers - 1), axis=1)
    values = xp.stack([source.values for source in sources], axis=1)
    if np.array_equal(times, edges):
        line = [values[:-1], values[1:] - values[:-1]]
    else:
        row = np.clip(np.searchsorted(times, edges[:-1], "right") - 1, 0, len(times) - 2)
        slope = (values[row + 1] - values[row]) / (times[row + 1] - times[row])[:, None]
        line = [values[row] + slope * (edges[:-1] - times[row])[:, None], slope * np.diff(edges)[:, None]]
    return xp.stack(line + [flat] * (powers - 2), axis=1)


def _amounts(event: _Source, edges: Any) -> Any:
    inside = (event.times >= edges[0]) & (event.times <= edges[-1])
    places = np.searchsorted(edges, event.times)[inside]
    if isinstance(event.values, jax.core.Tracer):
        return jnp.zeros(len(edges)).at[places].add(event.values[inside])
    return np.bincount(places, event.values[inside], len(edges))


def _is_zero(source: _Source) -> bool:
    return not (callable(source.values) or isinstance(source.values, jax.core.Tracer) or source.values.any())


def _lacking(needed: Sequence[Input], labels: Sequence[str], found: Mapping[Input, str | None]) -> ValueError:
    first, others = needed[0], ", ".join(spec.alias or spec.name for spec in needed[1:])
    spare = [split_label(label)[0] for label in labels if label not in found.values()]
    hints = (suggest(name, spare) for name in (first.name, first.alias or first.name))
    return ValueError(
        f"The inputs have no column {first.name!r}"
        + f" (or {first.alias!r})" * bool(first.alias)
        + f", and none for {others}" * bool(others)
        + f". They have: {', '.join(labels) or 'nothing'}. "
        + next((f"{hint} " for hint in hints if hint.startswith("Did")), "")
        + f"Rename a column, as in `read(path, columns={{'its name': {first.alias or first.name!r}}})`, "
        "or add one, of zeros if there is none."
    )


def _namespace(*arrays: Any) -> Any:
    """NumPy unless an array is traced, since JAX would compile each small operation."""
    return jnp if any(isinstance(array, jax.core.Tracer) for array in arrays) else np
