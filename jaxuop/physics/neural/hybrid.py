"""Hybrids: a known law, times positive factors that a network learns."""

import abc
import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...data.names import match, suggest
from ..bed import per_solute
from ..kinetics import Concentrations, Kinetics, Matrix
from ..sorption import Isotherm, Medium, Solutes
from .factors import Factors
from .learner import Learner, Record, Weights

Sizes = Float[Array | np.ndarray, " inputs"]


class Corrected(Learner):
    """A known law with learned factors on it."""

    known: eqx.AbstractVar[Any]
    network: eqx.AbstractVar[Factors]
    sizes: eqx.AbstractVar[Sizes]

    @property
    def deviations(self) -> Float[np.ndarray, " weights"]:
        return self.network.deviations

    def factors(self, c: Concentrations) -> dict[str, Any]:
        """What the known law is multiplied by at the concentrations `c`."""
        return self.network(self.weights, self.sizes, c)

    def scaled(self, record: Record) -> Self:
        return self.having(sizes=np.array([record.size(name) for name in self.network.inputs]))

    @abc.abstractmethod
    def learned(self, c: Concentrations) -> dict[str, Any]:
        """What each output of the network has made of the law at the concentrations `c`."""

    @abc.abstractmethod
    def describe(self, output: str) -> str:
        """The name and unit of what `learned` gives for an output."""


class MassAction(Kinetics):
    """The first guess at reactions whose rates are not known: first order in all that they need."""

    rows: tuple[tuple[str, tuple[tuple[str, float], ...]], ...] = eqx.field(static=True)
    constants: Float[Array | np.ndarray, " processes"]

    @classmethod
    def of(cls, matrix: Matrix) -> "MassAction":
        """The reactions of a Petersen matrix."""
        for process, row in matrix.items():
            amounts = list(row.values()) if isinstance(row, Mapping) else []
            if not (any(amounts) and all(isinstance(made, Real) and math.isfinite(made) for made in amounts)):
                raise ValueError(
                    f"Process {process!r} is {row!r}, but must map species to numbers, as in {{'S': -1}}."
                )
        return cls(tuple((name, tuple(row.items())) for name, row in matrix.items()), np.ones(len(matrix)))

    @property
    def species(self) -> tuple[str, ...]:  # pyright: ignore[reportIncompatibleVariableOverride]
        return tuple(dict.fromkeys(name for _, row in self.rows for name, _ in row))

    def stoichiometry(self) -> Matrix:
        return {process: dict(row) for process, row in self.rows}

    def rates(self, c: Concentrations) -> dict[str, Any]:
        return {
            process: self.constants[place] * math.prod(jnp.where(c[name] < 0, 0.0, c[name]) for name in names)
            for place, (process, names) in enumerate(_needs(self).items())
        }

    def paced(self, record: Record) -> "MassAction":
        """With each process turning its scarcest species over as fast as the record changes."""
        constants = [
            min(record.size(name) / abs(made) for name, made in row if made)
            / (record.time * math.prod(map(record.size, _needs(self)[process])))
            for process, row in self.rows
        ]
        return MassAction(self.rows, np.array(constants))


class Hybrid(Kinetics, Corrected):
    """Kinetics whose rates a network learns or corrects. Fit it with `unknown="network"`.

    The stoichiometry is kept, so what the reactions conserved they still do. The network's factor is
    positive, so a rate still stops where a reactant runs out.

    Args:
        known: Kinetics to correct. Or only a Petersen matrix, as in `{"uptake": {"S": -1, "P": 0.6}}`.
        learn: The processes to learn, by default all. Each reads the species that it consumes, unless it is
            mapped to those it should read, as in `{"nitrification": ["S_NH", "S_O"]}`.
    """

    known: Kinetics
    network: Factors = eqx.field(static=True)
    sizes: Sizes = eqx.field(repr=False)
    weights: Weights

    def __init__(
        self, known: Kinetics | Matrix, learn: str | Sequence[str] | Mapping[str, Sequence[str]] | None = None
    ) -> None:
        if isinstance(known, Mapping) and known:
            known = MassAction.of(known)
        if not isinstance(known, Kinetics) or isinstance(known, Hybrid):
            raise ValueError(
                f"Hybrid takes plain kinetics, such as Decay(1), or a Petersen matrix, not {known!r}. "
                "For a bed, use HybridIsotherm."
            )
        self.known, self.network = known, _factors(learn, _needs(known), known.species)
        self.sizes, self.weights = np.ones(len(self.network.inputs)), 0 * self.network.deviations

    species = property(lambda self: self.known.species)  # pyright: ignore[reportAssignmentType]
    units = property(lambda self: self.known.units)  # pyright: ignore[reportAssignmentType]
    oxygen = property(lambda self: self.known.oxygen)  # pyright: ignore[reportAssignmentType]
    biomass = property(lambda self: self.known.biomass)  # pyright: ignore[reportAssignmentType]
    theta = property(lambda self: self.known.theta)  # pyright: ignore[reportAssignmentType]
    reference_temperature = property(lambda self: self.known.reference_temperature)  # pyright: ignore

    @property
    def particulates(self) -> tuple[str, ...]:
        return self.known.particulates

    def stoichiometry(self) -> Matrix:
        return self.known.stoichiometry()

    def composition(self) -> Matrix:
        return self.known.composition()

    def totals(self) -> Matrix:
        return self.known.totals()

    def rates(self, c: Concentrations) -> dict[str, Any]:
        rates = self.known.rates(c)
        return rates | {process: rates[process] * factor for process, factor in self.factors(c).items()}

    def scaled(self, record: Record) -> Self:
        known = self.known.paced(record) if isinstance(self.known, MassAction) else self.known
        return super().scaled(record).having(known=known)

    def learned(self, c: Concentrations) -> dict[str, Any]:
        return self.rates(c)

    def describe(self, output: str) -> str:
        return f"{output} [g/m3/d]"


class HybridIsotherm(Isotherm, Corrected):
    """A bed's sorption law, corrected by a network. Fit it with `unknown="network"`.

    One factor scales the concentration that the known law sees, which reshapes its isotherm. Another scales
    its rate. What the media gain the water loses, and clean media take nothing from clean water.

    Args:
        known: The law to correct, such as `Linear(K, k)`.
        learn: `"equilibrium"`, `"rate"`, or by default both.
    """

    known: Isotherm
    network: Factors = eqx.field(static=True)
    sizes: Sizes = eqx.field(repr=False)
    weights: Weights

    def __init__(self, known: Isotherm, learn: str | Sequence[str] | None = None) -> None:
        if not isinstance(known, Isotherm) or isinstance(known, HybridIsotherm):
            raise ValueError(f"HybridIsotherm takes a plain isotherm, such as Linear(K, k), not {known!r}.")
        solutes = known.solutes
        parts = _factors(learn, dict.fromkeys(("equilibrium", "rate"), solutes), solutes).reads
        self.known = known
        self.network = Factors(
            tuple((name, read) for part, read in parts for name in per_solute(part, solutes))
        )
        self.sizes, self.weights = np.ones(len(self.network.inputs)), 0 * self.network.deviations

    solutes = property(lambda self: self.known.solutes)  # pyright: ignore[reportAssignmentType]

    def check(self) -> None:
        self.known.check()

    def _factor(self, part: str, C: Solutes) -> Solutes:
        factors = self.factors(dict(zip(self.solutes, C, strict=True)))
        return jnp.stack([factors.get(name, 1.0) for name in per_solute(part, self.solutes)])

    def equilibrium(self, C: Solutes) -> Solutes:
        return self.known.equilibrium(C * self._factor("equilibrium", C))

    def uptake(self, C: Solutes, q: Solutes, medium: Medium) -> Solutes:
        return self._factor("rate", C) * self.known.uptake(C * self._factor("equilibrium", C), q, medium)

    def scaled(self, record: Record) -> Self:
        # The outlet may see little of a solute, but the bed's first layers see the whole feed.
        sizes = [max(record.size(name), record.size(f"{name}_in")) / 2 for name in self.network.inputs]
        return self.having(sizes=np.array(sizes))

    def learned(self, c: Concentrations) -> dict[str, Any]:
        loadings = self.equilibrium(jnp.stack([c[name] for name in self.solutes]))
        return self.factors(c) | dict(zip(per_solute("equilibrium", self.solutes), loadings, strict=True))

    def describe(self, output: str) -> str:
        return (
            f"{output} loading [kg/kg]" if output.startswith("equilibrium") else f"factor on the {output} [-]"
        )


def _needs(kinetics: Kinetics) -> dict[str, tuple[str, ...]]:
    """The species that each process consumes."""
    rows = kinetics.rows if isinstance(kinetics, MassAction) else kinetics.stoichiometry().items()
    return {
        process: tuple(name for name, made in dict(row).items() if made < 0 and name in kinetics.species)
        for process, row in rows
    }


def _factors(learn: Any, defaults: Mapping[str, tuple[str, ...]], species: Iterable[str]) -> Factors:
    """The network for a user's choice of what to learn, and from which species."""
    asked = _listed(defaults if learn is None else learn)
    if not asked:
        raise ValueError(f"`learn` is empty. {suggest('', defaults)}")
    reads = {}
    for name in asked:
        output = _one_of(name, defaults)
        read = _listed(learn[name]) if isinstance(learn, Mapping) else defaults[output]
        reads[output] = tuple(dict.fromkeys(_one_of(each, species) for each in read))
    return Factors(tuple(reads.items()))


def _listed(names: Any) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _one_of(name: str, choices: Iterable[str]) -> str:
    found = match(name, choices)
    if found is None:
        raise ValueError(f"`learn` names {name!r}, which the known law lacks. {suggest(name, choices)}")
    return found
