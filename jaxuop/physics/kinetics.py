"""Reactions as a Petersen matrix: processes with rates, each turning some species into others."""

import abc
import math
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
import pandas as pd

from ..data.names import suggest
from .parameters import Parametrised, Scalar, parameter
from .stored import stored

Concentrations = Mapping[str, Any]
Matrix = dict[str, dict[str, Any]]

# Published coefficients are rounded: ASM1's 2.86 and 4.57 leave gaps of this order.
_CONTINUITY_TOLERANCE = 2e-3


class Kinetics(Parametrised):
    """Subclass it with `species`, `stoichiometry` and `rates`; its numeric fields are its parameters."""

    species: ClassVar[tuple[str, ...]]
    units: ClassVar[dict[str, str]] = {}
    """The unit of each species or total that is not in g/m3."""
    oxygen: ClassVar[str] = "S_O"
    """The species that aeration supplies, if there is one of this name."""
    biomass: ClassVar[tuple[str, ...]] = ()
    """Species that grow from an inoculum, which a steady state must not leave out."""
    theta: ClassVar[dict[str, float]] = {}
    """The factor by which each parameter grows for a degree of warming."""
    reference_temperature: ClassVar[float] = 15.0
    """The temperature, in C, for which the parameters are given."""

    @property
    def particulates(self) -> tuple[str, ...]:
        """The species that settle: by default the biomass, and those whose names begin with X."""
        return tuple(name for name in self.species if name.startswith("X") or name in self.biomass)

    def unit(self, name: str) -> str:
        """The unit of a species or a total."""
        return self.units.get(name, "g/m3")

    def warming(self, temperature: Scalar) -> dict[str, Scalar]:
        """The parameters that depend on temperature, at a temperature in C."""
        degrees, values = temperature - self.reference_temperature, self.parameters
        factors = dict(self.theta)
        exp = jnp.exp if isinstance(degrees, jax.Array) else math.exp
        return {name: values[name] * exp(math.log(theta) * degrees) for name, theta in factors.items()}

    @abc.abstractmethod
    def stoichiometry(self) -> Matrix:
        """For each process, the amount of each species that one unit of it makes."""

    @abc.abstractmethod
    def rates(self, c: Concentrations) -> dict[str, Any]:
        """The rate of each process at the concentrations `c`."""

    def composition(self) -> Matrix:
        """For each conserved quantity, how much of it each species holds."""
        return {}

    def totals(self) -> Matrix:
        """Sums that a laboratory measures, such as COD, by the weight of each species in them."""
        return {}

    def conversion(self, c: Concentrations) -> dict[str, Any]:
        """The net rate at which each species is made."""
        rates = {process: stored(rate) for process, rate in self.rates(c).items()}
        made = dict.fromkeys(self.species, 0.0 * c[self.species[0]])
        for process, row in self.stoichiometry().items():
            for name, coefficient in row.items():
                if name in made:
                    made[name] = made[name] + coefficient * rates[process]
        return made

    def feedback(self, c: Concentrations, name: str) -> Scalar:
        """The derivative of a species' net rate by its own concentration."""
        yields = {process: row[name] for process, row in self.stoichiometry().items() if name in row}

        def made(own: Scalar) -> Scalar:
            rates = self.rates({**c, name: own})
            return sum(coefficient * rates[process] for process, coefficient in yields.items())

        return jax.jvp(made, (c[name],), (1.0,))[1] if yields else 0.0

    def matrix(self) -> pd.DataFrame:
        """The Petersen matrix: a row for each process, a column for each species."""
        table = pd.DataFrame.from_dict(self.stoichiometry(), orient="index", dtype=float)
        return table.reindex(index=list(self.stoichiometry()), columns=list(self.species)).fillna(0.0)

    def continuity(self) -> pd.DataFrame:
        """What each process makes of each conserved quantity, which should be nothing."""
        return pd.DataFrame(self._gaps(), index=list(self.stoichiometry()))

    def check(self) -> None:
        """Refuse a matrix that names an unknown species, or that makes or destroys what is conserved."""
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(self)):
            return
        stoichiometry = self.stoichiometry()
        # A product that is not followed, such as nitrogen gas, is named in the composition only.
        known = {*self.species, *(name for held in self.composition().values() for name in held)}
        for process, row in stoichiometry.items():
            for name in row.keys() - known:
                raise ValueError(f"Process {process!r} names no species {name!r}. {suggest(name, known)}")
        sizes = np.array([max(map(abs, row.values()), default=0.0) for row in stoichiometry.values()])
        for quantity, gaps in self._gaps().items():
            for process, gap, size in zip(stoichiometry, gaps, sizes, strict=True):
                if abs(gap) > _CONTINUITY_TOLERANCE * size:
                    raise ValueError(
                        f"Process {process!r} does not conserve {quantity}: its gap is {abs(gap):.3g} "
                        f"({'made' if gap > 0 else 'lost'} per unit of rate). Check its coefficients."
                    )

    def _gaps(self) -> dict[str, list[float]]:
        rows = self.stoichiometry().values()
        return {
            quantity: [float(sum(held.get(name, 0.0) * made for name, made in row.items())) for row in rows]
            for quantity, held in self.composition().items()
        }


class Decay(Kinetics):
    """First-order loss of one species, `Y`, at the rate `k Y`."""

    k: Scalar = parameter(unit="1/d")

    species = ("Y",)

    def stoichiometry(self) -> Matrix:
        return {"decay": {"Y": -1.0}}

    def rates(self, c: Concentrations) -> dict[str, Any]:
        return {"decay": self.k * c["Y"]}
