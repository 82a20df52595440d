"""What flows in a pipe, and how rows of it are gathered without the scatter that would slow a gradient."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..kinetics import Kinetics
from ..parameters import Scalar

Water = Float[Array, " species"]


class Row(NamedTuple):
    """A row of an array, not yet taken out of it."""

    array: Any
    place: int

    @classmethod
    def of(cls, value: Any) -> "Row":
        """A lone value as a row."""
        return cls(jnp.asarray(value)[None], 0)

    @property
    def value(self) -> Any:
        """The row itself."""
        return self.array[self.place]


class Stream(NamedTuple):
    """A flow, and the concentrations in it."""

    flow: Scalar
    water: Water


def gather(rows: Sequence[Row]) -> Array:
    """The rows as one array. Neighbours are cut out together, so a long series costs no more to compile."""
    runs: list[list] = []
    for array, place in rows:
        if runs and runs[-1][0] is array and runs[-1][2] == place:
            runs[-1][2] += 1
        else:
            runs.append([array, place, place + 1])
    return jnp.concatenate([array[first:last] for array, first, last in runs])


def spread(values: Sequence[Scalar]) -> Float[Array, " values"]:
    """The values as a vector, in which one that is repeated is handled once."""
    vector = jnp.full(len(values), values[-1])
    for last in reversed(range(len(values) - 1)):
        if values[last] is not values[last + 1]:
            vector = jnp.where(np.arange(len(values)) <= last, values[last], vector)
    return vector


def mix(flows: Sequence[Scalar], waters: Sequence[Row]) -> Row:
    """The water that several pipes make together. With no flow it is clean."""
    if len(waters) == 1:
        return waters[0]
    total = sum(flows)
    inverse = 1 / jnp.where(total > 0, total, 1)
    return Row.of(sum(flow * inverse * water.value for flow, water in zip(flows, waters, strict=True)))


def settles(kinetics: Kinetics) -> Bool[np.ndarray, " species"]:
    """Which species are particles."""
    return np.isin(kinetics.species, kinetics.particulates)


def by_species(kinetics: Kinetics, weights: Mapping[str, Any]) -> Float[Array, " species"]:
    """The weights of a sum, such as one of the kinetics' totals, as a vector."""
    return jnp.asarray([weights.get(name, 0.0) for name in kinetics.species], float)


def solids(kinetics: Kinetics, water: Water) -> Scalar:
    """The suspended solids: the kinetics' total `TSS`, or else the sum of the particles."""
    weights = kinetics.totals().get("TSS") or dict.fromkeys(kinetics.particulates, 1.0)
    return (water * by_species(kinetics, weights)).sum()
