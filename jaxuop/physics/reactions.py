"""Kinetics written as a table and formulas, with no class to define."""

from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import pandas as pd

from ..data.names import suggest
from .formula import Formula, evaluate, names_in
from .kinetics import Concentrations, Kinetics, Matrix
from .parameters import Range, Scalar

Coefficient = Formula | float
Table = Mapping[str, Mapping[str, Coefficient]]
Rows = tuple[tuple[str, tuple[tuple[str, Coefficient], ...]], ...]


class Reactions(Kinetics):
    """A user's own kinetics. They are refused if a process makes or destroys what `composition` conserves.

    A formula is text such as `"mu * monod(S, K) * X"`, or a function whose arguments are named after
    species and parameters. Only text can be stored with a fit.

    Args:
        species: What the water holds.
        stoichiometry: For each process, how much of each species it makes: a number, or a formula of
            parameters. A DataFrame has a row for each process.
        rates: For each process, its rate as a formula of species and parameters.
        parameters: Their values by name.
        composition: For each conserved quantity, how much of it each species holds. It may name a product
            that is not followed, such as nitrogen gas.
        totals: Sums to measure, by the weight of each species in them. A settler uses `TSS`.
        biomass: The species that grow from an inoculum. By default, the particles that a process makes at
            a rate that depends on them.
        particulates: The species that settle: by default the biomass, and those whose names begin with X.
        units: The unit of each species or total that is not in g/m3.
        theta: The factor by which a parameter grows for each degree above 15 C.
        oxygen: The species that aeration supplies.
    """

    coefficients: dict[str, Scalar]
    species: tuple[str, ...] = eqx.field(static=True)  # pyright: ignore[reportIncompatibleVariableOverride]
    oxygen: str = eqx.field(static=True, default="S_O")  # pyright: ignore[reportIncompatibleVariableOverride]
    tables: tuple[Rows, Rows, Rows] = eqx.field(static=True, default=())
    laws: tuple[tuple[str, Formula], ...] = eqx.field(static=True, default=())
    traits: tuple[Any, ...] = eqx.field(static=True, default=())

    def __init__(
        self,
        species: Sequence[str],
        stoichiometry: Table | pd.DataFrame,
        rates: Mapping[str, Formula],
        parameters: Mapping[str, float] | None = None,
        *,
        composition: Table | pd.DataFrame | None = None,
        totals: Table | pd.DataFrame | None = None,
        biomass: Sequence[str] | None = None,
        particulates: Sequence[str] | None = None,
        units: Mapping[str, str] | None = None,
        theta: Mapping[str, float] | None = None,
        oxygen: str = "S_O",
    ) -> None:
        for name, value in (parameters or {}).items():
            Range(low=-float("inf")).check(name, value)
        self.coefficients = {name: 1.0 * value for name, value in (parameters or {}).items()}
        self.species, self.oxygen = _names(species), oxygen  # pyright: ignore[reportIncompatibleVariableOverride]
        self.laws = tuple(rates.items())
        self.tables = (_rows(stoichiometry), _rows(composition), _rows(totals))
        self._check_names()
        sinking = (
            [name for name in self.species if name.startswith("X")] if particulates is None else particulates
        )
        alive = self._growing(_names(sinking)) if biomass is None else _names(biomass)
        sinking = (*sinking, *alive) if particulates is None else _names(sinking)
        _require((*alive, *sinking), self.species, "`biomass` or `particulates`", "species")
        _require(theta or (), self.coefficients, "`theta`", "parameter")
        for name, value in (theta or {}).items():
            Range(exclusive=True).check(f"theta of {name}", value)
        self.traits = (
            alive,
            tuple(dict.fromkeys(sinking)),
            tuple((units or {}).items()),
            tuple((theta or {}).items()),
        )

    def __check_init__(self) -> None:
        self.check()

    biomass = property(lambda self: self.traits[0])  # pyright: ignore[reportAssignmentType]
    particulates = property(lambda self: self.traits[1])  # pyright: ignore[reportIncompatibleMethodOverride]
    units = property(lambda self: dict(self.traits[2]))  # pyright: ignore[reportAssignmentType]
    theta = property(lambda self: dict(self.traits[3]))  # pyright: ignore[reportAssignmentType]

    def stoichiometry(self) -> Matrix:
        return self._worked_out(self.tables[0])

    def composition(self) -> Matrix:
        return self._worked_out(self.tables[1])

    def totals(self) -> Matrix:
        return self._worked_out(self.tables[2])

    def rates(self, c: Concentrations) -> dict[str, Any]:
        return {process: evaluate(law, {**c, **self.coefficients}) for process, law in self.laws}

    def _worked_out(self, rows: Rows) -> Matrix:
        def value(cell: Coefficient) -> Any:
            return cell if isinstance(cell, float | int) else evaluate(cell, self.coefficients)

        return {label: {name: value(cell) for name, cell in row} for label, row in rows}

    def _growing(self, particles: tuple[str, ...]) -> tuple[str, ...]:
        """The particles that help to make more of themselves."""
        made = {process: dict(row) for process, row in self.tables[0]}
        return tuple(
            name
            for name in particles
            if any(name in names_in(law) and made[process].get(name) == 1 for process, law in self.laws)
        )

    def _check_names(self) -> None:
        if not self.species or len(set(self.species)) < len(self.species):
            raise ValueError(f"`species` is {list(self.species)}, but must name at least one, each once.")
        for name in self.coefficients.keys() & set(self.species):
            raise ValueError(f"{name!r} is both a species and a parameter. Rename one.")
        processes, laws = dict(self.tables[0]), dict(self.laws)
        _require(laws, processes, "`rates`", "process")
        for process in processes.keys() - laws.keys():
            raise ValueError(f"Process {process!r} has no rate. Add one to `rates`.")
        for process, law in self.laws:
            if not (isinstance(law, str) or callable(law)):
                raise ValueError(f"The rate of {process!r} is {law!r}, but must be text or a function.")
            known = [*self.species, *self.coefficients]
            _require(names_in(law), known, f"The rate of {process!r}", "species or parameter")
        for label, row in (row for table in self.tables for row in table):
            for cell in (cell for _, cell in row if not isinstance(cell, float | int)):
                _require(names_in(cell), self.coefficients, f"A coefficient of {label!r}", "parameter")
        for label, row in self.tables[2]:
            _require(dict(row), self.species, f"The total {label!r}", "species")


def _require(names: Any, known: Any, where: str, kind: str) -> None:
    for name in (name for name in names if name not in known):
        raise ValueError(f"{where} names no {kind} {name!r}. {suggest(name, known)}")


def _names(names: str | Sequence[str]) -> tuple[str, ...]:
    return tuple(names.split() if isinstance(names, str) else names)


def _rows(table: Table | pd.DataFrame | None) -> Rows:
    """A table in a form that can be hashed, without its empty cells."""
    rows: Any = table.to_dict("index") if isinstance(table, pd.DataFrame) else table or {}

    def cell(value: Any) -> Coefficient:
        return value if isinstance(value, str) or callable(value) else float(value)

    return tuple(
        (
            label,
            tuple((name, cell(value)) for name, value in row.items() if not pd.isna(value) and value != 0),
        )
        for label, row in rows.items()
    )
