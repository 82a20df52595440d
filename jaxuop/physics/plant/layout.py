"""How a plant's units are joined, and the flow in each pipe that follows from it."""

import dataclasses
import functools
import graphlib
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...data.names import suggest
from ..tank import Tank
from .units import Inlet, Outlet, Pump, Unit

INFLUENT = "influent"
_BUILT_IN = {INFLUENT: Inlet, "effluent": Outlet, "waste": Outlet}

Linear = dict[str, Any]
"""A sum of named quantities, by the coefficient of each."""


class Pipe(NamedTuple):
    """From a port of one unit into another unit."""

    source: str
    port: str
    target: str


@dataclasses.dataclass(frozen=True)
class Layout:
    """The kind of each unit, and the pipes between them."""

    kinds: dict[str, Any]
    pipes: tuple[Pipe, ...]

    def of_kind(self, kind: Any) -> list[str]:
        """The names of the units of a kind."""
        return [name for name, found in self.kinds.items() if issubclass(found, kind)]

    def into(self, name: str) -> list[Pipe]:
        """The pipes that enter a unit."""
        return [pipe for pipe in self.pipes if pipe.target == name]

    def leaving(self, name: str, ports: tuple[str, ...], pumped: bool) -> list[Pipe]:
        """The pipes from some ports of a unit that lead to pumps, or else those that do not."""
        found = (pipe for pipe in self.pipes if pipe.source == name and pipe.port in ports)
        return [pipe for pipe in found if issubclass(self.kinds[pipe.target], Pump) == pumped]

    def pumps_under(self, name: str) -> list[str]:
        """The pumps that set the flow of a unit's pumped ports."""
        return [pipe.target for pipe in self.leaving(name, _as_unit(self.kinds[name]).pumped_ports, True)]

    @functools.cached_property
    def passing(self) -> tuple[str, ...]:
        """The units whose outflow depends on their feed at that instant, each after those that feed it."""
        names = [name for name in self.of_kind(Unit) if name not in self.of_kind(Inlet)]
        feeders = {name: [pipe.source for pipe in self.into(name) if pipe.source in names] for name in names}
        try:
            return tuple(graphlib.TopologicalSorter(feeders).static_order())
        except graphlib.CycleError as error:
            loop = " > ".join(error.args[1])
            raise ValueError(f"Every loop must pass through a tank, but {loop} does not.") from None

    def flows(self, driven: Mapping[str, Any], shares: Mapping[str, Mapping[str, Any]]) -> dict[Any, Any]:
        """The flow in each pipe and through each unit.

        Args:
            driven: The flow of each pump and inlet.
            shares: For each other unit that is no tank, the share of its water that each port gives.
        """
        sums: dict[Any, Linear] = {}
        for pipe in self.pipes:
            if pipe.target in driven:
                sums[pipe] = {pipe.target: 1.0}
                continue
            share = shares[pipe.source][pipe.port] if pipe.source in shares else 1.0
            sums[pipe] = {pipe.source: share} | {pump: -share for pump in self.pumps_under(pipe.source)}
            sums[pipe] |= {drawn.target: -1.0 for drawn in self.leaving(pipe.source, (pipe.port,), True)}
        for name in self.kinds:
            if name not in driven:
                sums[name] = dict.fromkeys(self.into(name), 1.0)  # pyright: ignore[reportArgumentType]
        return dict(driven) | solve(sums, driven)

    def check(self) -> None:
        """Refuse a layout in which water has nowhere to go, or comes from nowhere."""
        for name, kind in self.kinds.items():
            feeds = self.into(name)
            if issubclass(kind, Inlet) and feeds:
                raise ValueError(f"{name!r} is an inlet, so {feeds[0].source!r} cannot flow into it.")
            if not issubclass(kind, Inlet) and not feeds:
                raise ValueError(f"Nothing flows into {name!r}. Add a pipe to it, or remove it.")
            if issubclass(kind, Pump) and len(feeds) > 1:
                raise ValueError(f"Pump {name!r} has {len(feeds)} feeds. Join them in a Mixer first.")
            for port in _as_unit(kind).ports:
                self._check_port(name, port)
        drained, pumps = set(self.of_kind(Outlet)), self.of_kind(Pump)
        free = [pipe for pipe in self.pipes if pipe.target not in pumps]
        while more := {pipe.source for pipe in free if pipe.target in drained} - drained:
            drained |= more
        for name in (name for name in self.kinds if name not in drained):
            raise ValueError(
                f"The water in {name!r} has no way out but through pumps, so it cannot balance. "
                "Add a pipe that leads to 'effluent', and put a Pump or a Splitter in each recycle."
            )
        self.passing  # noqa: B018

    def _check_port(self, name: str, port: str) -> None:
        kind = _as_unit(self.kinds[name])
        label = f"{name}.{port}" if len(kind.ports) > 1 else name
        free = [pipe.target for pipe in self.leaving(name, (port,), pumped=False)]
        if port in kind.pumped_ports:
            if free or not self.leaving(name, (port,), pumped=True):
                raise ValueError(
                    f"{label!r} gives only what pumps draw from it, but "
                    f"{f'leads straight to {free[0]!r}' if free else 'is not connected'}. "
                    f"Write a pipe such as '{label} > pump > {free[0] if free else 'waste'}', with a Pump."
                )
        elif not free:
            raise ValueError(
                f"{label!r} is not connected: the water that no pump takes needs a pipe, "
                f"as in '{label} > effluent'."
            )
        elif len(free) > 1:
            raise ValueError(
                f"{label!r} flows to {' and '.join(map(repr, free))}, with nothing to divide the water. "
                "Put a Pump in all but one of those pipes, or use a Splitter."
            )


@functools.lru_cache(maxsize=256)
def layout_of(declared: tuple[tuple[str, type], ...], lines: tuple[str, ...]) -> Layout:
    """Read lines such as `"influent > tank > effluent"`, and check the result."""
    known: dict[str, Any] = _BUILT_IN | dict(declared)
    pipes = []
    for line in lines:
        stops = [stop.strip() for stop in line.replace("->", ">").split(">")]
        if len(stops) < 2:
            raise ValueError(f"The pipe {line!r} must join at least two units, as in 'tank1 > tank2'.")
        for source, target in itertools.pairwise(stops):
            (source, _, port), target = source.partition("."), target.partition(".")[0]
            for name in (name for name in (source, target) if name not in known):
                raise ValueError(f"The pipe {line!r} names no unit {name!r}. {suggest(name, known)}")
            ports = _as_unit(known[source]).ports
            if not ports:
                raise ValueError(f"Water leaves the plant at {source!r}, so it cannot flow on to {target!r}.")
            if port and port not in ports:
                raise ValueError(f"{source!r} has no port {port!r}. {suggest(port, ports)}")
            pipes.append(Pipe(source, port or ports[0], target))
    used = {INFLUENT, *dict(declared), *(pipe.target for pipe in pipes)}
    layout = Layout({name: kind for name, kind in known.items() if name in used}, tuple(dict.fromkeys(pipes)))
    layout.check()
    return layout


def solve(sums: Mapping[Any, Linear], known: Mapping[str, Any]) -> dict[Any, Any]:
    """The unknowns, each a sum of the others and of what is known.

    The elimination happens in Python, so compiled code gets a few additions and no linear solver.
    """
    sums = {name: dict(terms) for name, terms in sums.items()}
    for name, terms in sums.items():
        if name in terms:
            looped = 1 - terms.pop(name)
            terms.update({other: weight / looped for other, weight in terms.items()})
        for user in (user for user in sums.values() if name in user):
            factor = user.pop(name)
            for other, weight in terms.items():
                term = weight if _is(factor, 1) else factor if _is(weight, 1) else factor * weight
                user[other] = user[other] + term if other in user else term
    # Equal sums give the very same value, by which later steps know that they are equal.
    values: dict[frozenset, Any] = {}
    solved = {}
    for name, terms in sums.items():
        used = {other: weight for other, weight in terms.items() if not _is(weight, 0)}
        key = frozenset((other, w if isinstance(w, float) else id(w)) for other, w in used.items())
        if key not in values:
            parts = [
                known[other] if _is(weight, 1) else weight * known[other] for other, weight in used.items()
            ]
            values[key] = sum(parts[1:], parts[0]) if parts else 0.0
        solved[name] = values[key]
    return solved


def _is(weight: Any, number: float) -> bool:
    return isinstance(weight, float) and weight == number


def _as_unit(kind: Any) -> Any:
    """A tank has the ports of a plain unit."""
    return Unit if issubclass(kind, Tank) else kind
