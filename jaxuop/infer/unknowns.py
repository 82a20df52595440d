"""What a fit estimates, and the coordinates in which it searches.

A positive unknown is searched by its logarithm. One that may be zero or negative is searched by its inverse
hyperbolic sine, which is linear near zero. Either way the search does not depend on the units. A network's
weight is searched as it is, since the model is nearly linear in it.
"""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ..data.names import match, suggest
from ..physics.model import Model
from ..physics.parameters import UNDECLARED, Range

Point = Float[np.ndarray, " unknowns"]
Interval = tuple[float | None, float | None]

# How far from its first guess the search follows an unknown: a factor of 1e8.
_REACH = 18.4
# A first guess this far outside the literature's range is in other units, where that range says nothing.
_OTHER_UNITS = 5.0


@dataclasses.dataclass(frozen=True)
class Unknown:
    """A parameter, a start state, a network's weight, or the relative shift of a start that was not named."""

    name: str
    guess: float
    unit: str = ""
    low: float = 0.0
    high: float = math.inf
    scale: float | None = None
    """Its size near zero, or None if it is searched by its logarithm."""
    prior: tuple[float, float] = (0.0, math.inf)
    """The centre and the standard deviation of its prior, in its coordinate."""
    states: tuple[str, ...] = ()
    """The start states that it sets or shifts. A parameter has none."""
    experiment: int | None = None
    """The one experiment that it belongs to."""
    is_shift: bool = False
    is_weight: bool = False

    @property
    def is_reported(self) -> bool:
        """Whether the user asked for it by name. These come first among the unknowns."""
        return not (self.is_shift or self.is_weight)

    def coordinate(self, value: float) -> float:
        """Where a value lies in the search."""
        if self.scale is not None:
            return value / self.scale if self.is_weight else math.asinh(value / self.scale)
        return math.log(value / self.guess) if value > 0 else -math.inf


class Coordinates(NamedTuple):
    """What the search needs of `Unknowns`, as arrays alone, so that it can go to a device."""

    sizes: Point
    logarithmic: Bool[np.ndarray, " unknowns"]
    weights: Bool[np.ndarray, " unknowns"]
    bounds: tuple[Point, Point]
    prior: tuple[Point, Point]

    def values(self, point: Any) -> Any:
        """The values at a point of the search."""
        xp = point.__array_namespace__()
        signed = xp.where(self.weights, point, xp.sinh(point))
        return self.sizes * xp.where(self.logarithmic, xp.exp(point), signed)

    def slopes(self, point: Any) -> Any:
        """The derivative of each value by its coordinate."""
        xp = point.__array_namespace__()
        return self.sizes * xp.where(self.logarithmic, xp.exp(point), xp.cosh(point * ~self.weights))

    def pull(self, worth: Any) -> Point:
        """The precision with which each prior draws the search, given what each sample is `worth`.

        An untrained network leaves a smooth misfit, whose samples count for little. Were its prior not
        discounted alike, it would hold the network there.
        """
        xp = worth.__array_namespace__()
        return self.prior[1] * xp.where(self.weights, worth.sum() / (worth > 0).sum(), 1.0)


@dataclasses.dataclass(frozen=True)
class Unknowns:
    """All the unknowns of a fit, as vectors."""

    members: tuple[Unknown, ...]

    def __len__(self) -> int:
        return len(self.members)

    def _each(self, attribute: Any) -> Any:
        return np.array([attribute(member) for member in self.members])

    @functools.cached_property
    def reported(self) -> Bool[np.ndarray, " unknowns"]:
        """Which ones the user asked for."""
        return self._each(lambda member: member.is_reported)

    @functools.cached_property
    def weights(self) -> Bool[np.ndarray, " unknowns"]:
        """Which ones are a network's weights."""
        return self._each(lambda member: member.is_weight)

    @functools.cached_property
    def logarithmic(self) -> Bool[np.ndarray, " unknowns"]:
        """Which ones are searched by their logarithm."""
        return self._each(lambda member: member.scale is None)

    @functools.cached_property
    def first(self) -> Point:
        """The first guess."""
        return self._each(lambda member: member.coordinate(member.guess))

    @functools.cached_property
    def bounds(self) -> tuple[Point, Point]:
        """The limits of the search."""
        low = self._each(lambda member: member.coordinate(member.low))
        high = self._each(lambda member: member.coordinate(member.high))
        return np.maximum(low, -_REACH), np.minimum(high, _REACH)

    @functools.cached_property
    def prior(self) -> tuple[Point, Point]:
        """The centre of each prior and its precision, which is zero where there is none."""
        return self._each(lambda member: member.prior[0]), self._each(lambda member: member.prior[1] ** -2)

    @functools.cached_property
    def coordinates(self) -> Coordinates:
        """Their numbers."""
        sizes = self._each(lambda member: member.scale or member.guess)
        return Coordinates(sizes, self.logarithmic, self.weights, self.bounds, self.prior)

    def values(self, point: Any) -> Any:
        """The values at a point of the search."""
        return self.coordinates.values(point)

    def slopes(self, point: Point) -> Point:
        """The derivative of each value by its coordinate."""
        return self.coordinates.slopes(point)

    def index(self, name: str) -> int:
        """The place of an unknown that the user asked for."""
        names = [member.name for member in self.members if member.is_reported]
        found = name if name in names else match(name, names)
        if found is None:
            raise ValueError(f"{name!r} is not among the unknowns. {suggest(name, names)}")
        return names.index(found)


def parameter_unknown(model: Model, name: str, bounds: Interval | None, prior: Interval | None) -> Unknown:
    """The unknown for a parameter. Copies that a bare name ties start from their mean."""
    copies = model.find(name)
    allowed, guess = copies[0].range, float(np.mean([copy.value for copy in copies]))
    name = ".".join(copies[0].name.split(".")[-name.count(".") - 1 :])
    if allowed is UNDECLARED and guess > 0 and not (bounds and (bounds[0] or 0) < 0):
        allowed = Range()
    return bounded(Unknown(name, guess), allowed, bounds, prior, size=1.0)


def bounded(
    unknown: Unknown, allowed: Range, bounds: Interval | None, prior: Interval | None, size: float
) -> Unknown:
    """The unknown with its limits, coordinate and prior. `size` serves where its first guess is zero."""
    low, high = allowed.low, allowed.high * (1 - 1e-9 * allowed.exclusive)
    if bounds is not None:
        asked = _pair(bounds, f"The bounds of {unknown.name}")
        low, high = max(low, asked[0]), min(high, asked[1])
        if not low < high:
            raise ValueError(f"The bounds {bounds} of {unknown.name} leave out every value that it may take.")
    guess = float(np.clip(unknown.guess, low, high))
    scale = None if low >= 0 and guess > 0 else abs(guess) or size
    unknown = dataclasses.replace(unknown, guess=guess, unit=allowed.unit, low=low, high=high, scale=scale)
    if prior is not None:
        # The user's range holds 95% of the prior; the literature's is weaker, and holds 68%.
        ends, deviations = _pair(prior, f"The prior of {unknown.name}"), 2 * 1.96
    elif allowed.typical and allowed.typical[0] / _OTHER_UNITS < guess < allowed.typical[1] * _OTHER_UNITS:
        ends, deviations = allowed.typical, 2.0
    else:
        return unknown
    first, last = map(unknown.coordinate, ends)
    if not math.isfinite(last - first):
        return unknown
    return dataclasses.replace(unknown, prior=((first + last) / 2, (last - first) / deviations))


def by_unknown(settings: Mapping[str, Any] | None, names: Sequence[str], what: str) -> dict[str, Any]:
    """A user's settings under the names by which they listed the unknowns."""
    found = {}
    for name, setting in (settings or {}).items():
        key = name if name in names else match(name, names)
        if key is None:
            raise ValueError(
                f"`{what}` names {name!r}, which is not among the unknowns. {suggest(name, names)}"
            )
        found[key] = setting
    return found


def _pair(interval: Any, what: str) -> tuple[float, float]:
    if np.shape(interval) == (2,):
        low, high = interval
        low, high = -math.inf if low is None else float(low), math.inf if high is None else float(high)
        if low < high:
            return low, high
    raise ValueError(f"{what} must be a pair (low, high) with low under high, not {interval!r}.")
