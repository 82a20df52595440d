"""Activated Sludge Model No. 1 (Henze et al. 1987), with the values of the IWA's BSM1 at 15 C."""

import dataclasses
import inspect
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp

from ..data.names import suggest
from .formula import inhibition, monod
from .kinetics import Concentrations, Kinetics, Matrix
from .parameters import Range, Scalar, parameter

# Oxygen equivalents of nitrogen, rounded as in the benchmark.
_NITRATE_TO_GAS = 2.86
_AMMONIA_TO_NITRATE = 4.57
_NITROGEN_PER_MOLE = 14.0
_SOLIDS_PER_COD = 0.75
# The ratio of each rate at 15 C to that at 10 C, as in the IWA's BSM2.
_FROM_10_TO_15_C = {"mu_H": 4 / 3, "b_H": 3 / 2, "mu_A": 5 / 3, "b_A": 5 / 3, "k_h": 6 / 5, "k_a": 5 / 4}
_THETA = tuple((name, ratio ** (1 / 5)) for name, ratio in _FROM_10_TO_15_C.items())


def _rate(default: float, unit: str, *typical: float) -> Any:
    return parameter(default, unit, typical=typical)


def _half_saturation(default: float, unit: str, *typical: float) -> Any:
    return parameter(default, unit, exclusive=True, typical=typical)


def _fraction(default: float, unit: str, *typical: float) -> Any:
    return parameter(default, unit, high=1.0, exclusive=True, typical=typical)


def _theta(changes: Any) -> tuple[tuple[str, float], ...]:
    factors = dict(_THETA) | dict(changes or ())
    for name, value in factors.items():
        Range(exclusive=True).check(f"theta of {name}", value)
    # The default itself is left out of a repr.
    return _THETA if factors == dict(_THETA) else tuple((name, float(by)) for name, by in factors.items())


class ASM1(Kinetics):
    """Carbon removal, nitrification and denitrification: 13 species and 8 processes.

    Each parameter carries the range reported for municipal sludge, which a fit uses as a weak prior.
    `theta={"k_h": 1.12}` sets the factor by which a parameter grows for a degree of warming. Those left out
    keep BSM2's.
    """

    mu_H: Scalar = _rate(4.0, "1/d", 0.6, 13.2)
    K_S: Scalar = _half_saturation(10.0, "g/m3", 5.0, 225.0)
    K_OH: Scalar = _half_saturation(0.2, "g/m3", 0.01, 0.5)
    K_NO: Scalar = _half_saturation(0.5, "g/m3", 0.1, 1.0)
    b_H: Scalar = _rate(0.3, "1/d", 0.05, 1.6)
    eta_g: Scalar = _rate(0.8, "", 0.4, 1.0)
    eta_h: Scalar = _rate(0.8, "", 0.3, 1.0)
    k_h: Scalar = _rate(3.0, "1/d", 1.0, 5.0)
    K_X: Scalar = _half_saturation(0.1, "", 0.01, 0.3)
    mu_A: Scalar = _rate(0.5, "1/d", 0.2, 1.0)
    K_NH: Scalar = _half_saturation(1.0, "g/m3", 0.3, 3.6)
    b_A: Scalar = _rate(0.05, "1/d", 0.02, 0.2)
    K_OA: Scalar = _half_saturation(0.4, "g/m3", 0.2, 2.0)
    k_a: Scalar = _rate(0.05, "m3/g/d", 0.02, 0.16)
    Y_H: Scalar = _fraction(0.67, "", 0.38, 0.75)
    Y_A: Scalar = _fraction(0.24, "", 0.07, 0.28)
    f_P: Scalar = _fraction(0.08, "", 0.04, 0.2)
    i_XB: Scalar = _fraction(0.08, "", 0.06, 0.1)
    i_XP: Scalar = _fraction(0.06, "", 0.02, 0.1)

    species = tuple("S_I S_S X_I X_S X_BH X_BA X_P S_O S_NO S_NH S_ND X_ND S_ALK".split())  # noqa: SIM905
    units: ClassVar[dict[str, str]] = {"S_ALK": "mol/m3"}
    biomass = ("X_BH", "X_BA")
    theta: Any = eqx.field(default=_THETA, static=True, kw_only=True, converter=_theta)  # pyright: ignore

    def __new__(cls, *_: Any, **parameters: Any) -> Self:
        """With so many keywords, a mistyped one gets a suggestion."""
        names = [field.name for field in dataclasses.fields(cls)]
        for name in parameters.keys() - {*names, *inspect.signature(cls.__init__).parameters}:
            raise ValueError(f"{cls.__name__} has no parameter {name!r}. {suggest(name, names)}")
        return super().__new__(cls)

    def __check_init__(self) -> None:
        names = [field.name for field in dataclasses.fields(self) if "range" in field.metadata]
        for name in dict(self.theta).keys() - set(names):
            raise ValueError(f"`theta` names no parameter {name!r}. {suggest(name, names)}")

    def stoichiometry(self) -> Matrix:
        denitrified = (1 - self.Y_H) / (_NITRATE_TO_GAS * self.Y_H)
        growth = {"S_S": -1 / self.Y_H, "X_BH": 1.0, "S_NH": -self.i_XB}
        decay = {"X_S": 1 - self.f_P, "X_P": self.f_P, "X_ND": self.i_XB - self.f_P * self.i_XP}
        matrix = {
            "aerobic growth": growth | {"S_O": -(1 - self.Y_H) / self.Y_H},
            "anoxic growth": growth | {"S_NO": -denitrified, "N2": denitrified},
            "nitrification": {
                "X_BA": 1.0,
                "S_O": -(_AMMONIA_TO_NITRATE - self.Y_A) / self.Y_A,
                "S_NO": 1 / self.Y_A,
                "S_NH": -self.i_XB - 1 / self.Y_A,
            },
            "decay of heterotrophs": decay | {"X_BH": -1.0},
            "decay of autotrophs": decay | {"X_BA": -1.0},
            "ammonification": {"S_ND": -1.0, "S_NH": 1.0},
            "hydrolysis of organics": {"X_S": -1.0, "S_S": 1.0},
            "hydrolysis of organic nitrogen": {"X_ND": -1.0, "S_ND": 1.0},
        }
        for row in matrix.values():
            if "S_NH" in row:
                row["S_ALK"] = (row["S_NH"] - row.get("S_NO", 0.0)) / _NITROGEN_PER_MOLE
        return matrix

    def rates(self, c: Concentrations) -> dict[str, Any]:
        aerobic = monod(c["S_O"], self.K_OH)
        anoxic = inhibition(c["S_O"], self.K_OH) * monod(c["S_NO"], self.K_NO)
        # As published, heterotrophs take up ammonia that is not there. This is 1 until it runs out.
        nourished = jnp.clip(c["S_NH"] * (100 / self.K_NH), 0, 1)
        growth = self.mu_H * monod(c["S_S"], self.K_S) * nourished * c["X_BH"]
        sludge = abs(self.K_X * c["X_BH"]) + abs(c["X_S"])
        hydrolysis = (
            self.k_h * c["X_BH"] / jnp.where(sludge > 1e-15, sludge, 1) * (aerobic + self.eta_h * anoxic)
        )
        return {
            "aerobic growth": growth * aerobic,
            "anoxic growth": growth * anoxic * self.eta_g,
            "nitrification": self.mu_A * monod(c["S_NH"], self.K_NH) * monod(c["S_O"], self.K_OA) * c["X_BA"],
            "decay of heterotrophs": self.b_H * c["X_BH"],
            "decay of autotrophs": self.b_A * c["X_BA"],
            "ammonification": self.k_a * c["S_ND"] * c["X_BH"],
            "hydrolysis of organics": hydrolysis * c["X_S"],
            "hydrolysis of organic nitrogen": hydrolysis * c["X_ND"],
        }

    def composition(self) -> Matrix:
        totals = self.totals()
        acceptors = {"S_O": -1.0, "S_NO": -_AMMONIA_TO_NITRATE, "N2": _NITRATE_TO_GAS - _AMMONIA_TO_NITRATE}
        return {
            "COD": totals["COD"] | acceptors,
            "nitrogen": totals["TN"] | {"N2": 1.0},
            "charge": {"S_NH": 1 / _NITROGEN_PER_MOLE, "S_NO": -1 / _NITROGEN_PER_MOLE, "S_ALK": -1.0},
        }

    def totals(self) -> Matrix:
        solids = ("X_I", "X_S", "X_BH", "X_BA", "X_P")
        kjeldahl = {"S_NH": 1.0, "S_ND": 1.0, "X_ND": 1.0}
        kjeldahl |= {"X_BH": self.i_XB, "X_BA": self.i_XB, "X_P": self.i_XP, "X_I": self.i_XP}
        return {
            "COD": dict.fromkeys(("S_I", "S_S", *solids), 1.0),
            "TSS": dict.fromkeys(solids, _SOLIDS_PER_COD),
            "TKN": kjeldahl,
            "TN": kjeldahl | {"S_NO": 1.0},
            "BOD5": {"S_S": 0.25, "X_S": 0.25} | dict.fromkeys(self.biomass, 0.25 * (1 - self.f_P)),
        }
