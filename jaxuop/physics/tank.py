"""The stirred tank."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..data.signals import Input
from .kinetics import Concentrations, Kinetics
from .model import Inputs, Model, State
from .parameters import Scalar, parameter

# Oxygen's solubility in fresh water is close to 468 / (31.6 + T) g/m3.
_SOLUBILITY_POLE = 31.6


class Tank(Model):
    """A stirred tank of constant volume, in days, m3 and g/m3.

    Its inputs are the flow `Q` and each species' influent concentration, as `<name>_in` or else `<name>`.
    An input `kla` overrides the parameter. An input `temperature`, in C, corrects the kinetics and the oxygen
    saturation, which are given for the kinetics' reference temperature.

    Attributes:
        kinetics: The reactions.
        volume: The liquid volume.
        kla: The oxygen transfer coefficient.
        saturation: The oxygen concentration that aeration tends to.
        oxygen: A concentration at which oxygen is held, as in a respirometer, whatever `kla` is. A run's
            `kla` is then the one that this takes.
    """

    kinetics: Kinetics
    volume: Scalar = parameter(unit="m3", exclusive=True)
    kla: Scalar = parameter(0.0, "1/d")
    saturation: Scalar = parameter(8.0, "g/m3")
    oxygen: Scalar | None = parameter(None, "g/m3")

    def __check_init__(self) -> None:
        if not isinstance(self.kinetics, Kinetics):
            raise ValueError(
                f"A tank's first argument is its kinetics, such as ASM1(), not {self.kinetics!r}."
            )
        self.kinetics.check()
        if not self._aerated and (self.oxygen is not None or (isinstance(self.kla, float) and self.kla > 0)):
            raise ValueError(
                f"The tank is aerated, but its kinetics have no species {self.kinetics.oxygen!r}. "
                "Leave `kla` at 0, or set `oxygen` on the kinetics to the species that air supplies."
            )

    @property
    def _aerated(self) -> bool:
        return self.kinetics.oxygen in self.kinetics.species

    @property
    def states(self) -> dict[str, str | None]:
        return {name: self.kinetics.unit(name) for name in self.kinetics.species}

    @property
    def inputs(self) -> tuple[Input, ...]:
        influent = [Input(f"{name}_in", unit, alias=name, flow="Q") for name, unit in self.states.items()]
        air = [Input("kla", "1/d", optional=True)] * self._aerated
        warmth = [Input("temperature", "°C", optional=True, signed=True)] * bool(self.kinetics.theta)
        return (Input("Q", "m3/d"), *influent, *air, *warmth)

    @property
    def measurables(self) -> dict[str, str | None]:
        totals = {name: self.kinetics.unit(name) for name in self.kinetics.totals()}
        air = {"OUR": "g/m3/d"} | ({} if self.oxygen is None else {"kla": "1/d"})
        return self.states | totals | (air if self._aerated else {})

    def change(self, c: Concentrations, inputs: Inputs) -> dict[str, Any]:
        """The rate of change of each species, by flow, reaction and aeration."""
        dilution = inputs["Q"] / self.volume
        kinetics, saturation = self._at(inputs.get("temperature"))
        made = kinetics.conversion(c)
        change = {name: dilution * (inputs[f"{name}_in"] - c[name]) + made[name] for name in made}
        gas = self.kinetics.oxygen
        if self.oxygen is not None:
            # Zero, since it starts there; this keeps the steady state unique.
            change[gas] = self.oxygen - c[gas]
        elif self._aerated:
            change[gas] += inputs.get("kla", self.kla) * (saturation - c[gas])
        return change

    def _at(self, temperature: Scalar | None) -> tuple[Kinetics, Scalar]:
        """The kinetics and the oxygen saturation at a temperature, if one is given."""
        if temperature is None:
            return self.kinetics, self.saturation
        solubility = (_SOLUBILITY_POLE + self.kinetics.reference_temperature) / (
            _SOLUBILITY_POLE + temperature
        )
        return self.kinetics.replace(self.kinetics.warming(temperature)), self.saturation * solubility

    def check_inputs(self, inputs: Mapping[str, Any]) -> None:
        temperature = inputs.get("temperature", 0.0)
        if (
            not isinstance(temperature, jax.core.Tracer)
            and not -5 < np.min(temperature) <= np.max(temperature) < 100
        ):
            raise ValueError(
                f"The temperature runs from {np.min(temperature):g} to {np.max(temperature):g}, "
                "but must be in C. Convert it, or give its unit, as in 'temperature [K]'."
            )

    def rate(self, state: State, inputs: Inputs) -> State:
        return jnp.stack(list(self.change(self._named(state), inputs).values()))

    def _named(self, state: State) -> dict[str, Scalar]:
        # Taken apart at once, so that a gradient is put together at once.
        return dict(zip(self.states, jnp.unstack(state), strict=True))

    def relaxation(self, state: State, inputs: Inputs) -> State:
        """How fast each dissolved species returns by itself after a nudge, through reaction and aeration."""
        c, kinetics = self._named(state), self._at(inputs.get("temperature"))[0]
        found = {name: 0.0 if name in kinetics.particulates else -kinetics.feedback(c, name) for name in c}
        if self._aerated:
            gas = kinetics.oxygen
            found[gas] = found[gas] + inputs.get("kla", self.kla) if self.oxygen is None else 1.0
        return jnp.stack(list(found.values()))

    def measure(self, state: State, inputs: Inputs) -> dict[str, Scalar]:
        c = super().measure(state, inputs)
        totals = self.kinetics.totals().items()
        measured = c | {total: sum(weight * c[name] for name, weight in row.items()) for total, row in totals}
        if not self._aerated:
            return measured
        (kinetics, saturation), gas = self._at(inputs.get("temperature")), self.kinetics.oxygen
        measured["OUR"] = -kinetics.conversion(c)[gas]
        if self.oxygen is not None:
            demand = measured["OUR"] + inputs["Q"] / self.volume * (c[gas] - inputs[f"{gas}_in"])
            measured["kla"] = jnp.maximum(demand, 0) / jnp.maximum(saturation - c[gas], 1e-3 * saturation)
        return measured

    def guess(self, inputs: Inputs) -> State:
        influent = jnp.stack([inputs[f"{name}_in"] for name in self.states])
        alive = jnp.array([name in self.kinetics.biomass for name in self.states])
        return self.constrain(influent + 0.05 * influent.max() * alive, inputs)

    def starts_steady(self, inputs: Inputs) -> Array | bool:
        return inputs["Q"] > 0

    def constrain(self, start: State, inputs: Inputs) -> State:
        if self.oxygen is None:
            return start
        return jnp.where(
            jnp.array([name == self.kinetics.oxygen for name in self.states]), self.oxygen, start
        )

    def retention_times(self, inputs: Inputs) -> dict[str, float]:
        return {"tank": float(self.volume / inputs["Q"]) if inputs["Q"] > 0 else math.inf}
