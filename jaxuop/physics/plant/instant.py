"""A plant at one instant: what its controllers set, what flows in its pipes, and how its states change."""

import functools
import itertools
from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
from jaxtyping import Array

from ..formula import evaluate, names_in
from ..model import Inputs, State
from ..parameters import Scalar
from ..tank import Tank
from .layout import INFLUENT
from .streams import Row, Stream, gather, mix, solids, spread, weighted
from .tanks import Bank
from .units import Inlet, Pump, Unit

if TYPE_CHECKING:
    from .flowsheet import Plant


class Instant:
    """Works from the states downstream: controllers, then flows, then the water in every pipe."""

    def __init__(self, plant: "Plant", state: State, inputs: Inputs) -> None:
        self.plant, self.layout, self.kinetics, self.state = plant, plant.layout, plant.kinetics, state
        self.tanks = list(plant.of_kind(Tank))
        self.contents, self.parts = split(plant, state)
        self.settings = dict(inputs)
        for name, controller in plant.controllers.items():
            self.settings[controller.moves] = controller.output(self.parts[name], self._setpoint(name))
        self.flows = plant.flows(self.settings)
        self.waters = {(name, "outlet"): Row(self.contents, place) for place, name in enumerate(self.tanks)}
        self.waters |= {(name, "outlet"): Row.of(water) for name, water in feeds(plant, inputs).items()}
        self.feeds: dict[str, Stream] = {INFLUENT: Stream(inputs["Q"], self.waters[INFLUENT, "outlet"].value)}
        for name in self.layout.passing:
            self.feeds[name] = feed = Stream(self.flows[name], self._entering(name).value)
            if name in plant.units:
                leaving = plant.units[name].outflows(
                    self.kinetics, self.parts.get(name), feed, self._drawn(name)
                )
                self.waters |= {(name, port): Row.of(water) for port, water in leaving.items()}

    def rate(self) -> State:
        """The time derivative of the plant's state. It is NaN while a flow is negative."""
        changes = {}
        for bank in self.plant.banks:
            change = self._each(bank, "rate")
            changes |= {name: Row(change, place) for place, name in enumerate(bank.names)}
        rates = [gather([changes[name] for name in self.tanks]).ravel()]
        for name, part in self.parts.items():
            unit = self.plant.units[name]
            if isinstance(unit, Unit):
                rates.append(unit.rate(self.kinetics, part, self.feeds[name], self._drawn(name)))
            else:
                read = {sensed: self._read(sensed) for sensed in names_in(unit.sensor)}
                rates.append(unit.rate(part, self._setpoint(name), evaluate(unit.sensor, read)))
        flows = {id(flow): flow for flow in self.flows.values()}.values()
        possible = functools.reduce(jnp.minimum, flows) >= -1e-6 * self.flows[INFLUENT]
        return jnp.concatenate(rates) + jnp.where(possible, 0.0, jnp.nan)

    def measure(self) -> dict[str, Scalar]:
        """Everything that a sensor could read."""
        plant, kinetics = self.plant, self.kinetics
        measured: dict[str, Any] = dict(zip(plant.states, self.state, strict=True))
        for bank in plant.banks:
            for key, values in self._each(bank, "measure").items():
                if key not in kinetics.species:
                    measured |= {
                        f"{name}.{key}": value for name, value in zip(bank.names, values, strict=True)
                    }
        for name in plant.sampled:
            water = self.feeds[name].water
            measured |= {f"{name}.{key}": value for key, value in zip(kinetics.species, water, strict=True)}
            measured |= {
                f"{name}.{key}": weighted(kinetics, row, water) for key, row in kinetics.totals().items()
            }
        if kinetics.particulates:
            measured |= {
                f"{name}.TSS": solids(kinetics, self.feeds[name].water) for name in plant.of_kind(Pump)
            }
        measured |= {f"{name}.Q": self.flows[name] for name in self.layout.kinds}
        return measured | {name: plant.setting(name, self.settings) for name in plant.settings}

    def _read(self, name: str) -> Scalar:
        """One reading. Most are of a state, for which nothing else need be traced."""
        states = list(self.plant.states)
        return self.state[states.index(name)] if name in states else self.measure()[name]

    def _setpoint(self, controller: str) -> Scalar:
        return self.plant.setting(f"{controller}.setpoint", self.settings)

    def _drawn(self, name: str) -> Scalar:
        return sum(self.flows[pump] for pump in self.layout.pumps_under(name))

    def _entering(self, name: str) -> Row:
        pipes = self.layout.into(name)
        return mix(
            [self.flows[pipe] for pipe in pipes], [self.waters[pipe.source, pipe.port] for pipe in pipes]
        )

    def _each(self, bank: Bank, method: str) -> Any:
        contents = gather([self.waters[name, "outlet"] for name in bank.names])
        entering = gather([self._entering(name) for name in bank.names])
        return bank.each(
            method, contents, entering, spread([self.flows[name] for name in bank.names]), self.settings
        )


def split(plant: "Plant", state: State) -> tuple[Array, dict[str, State]]:
    """The tanks' contents, a row for each, and the states of every other unit that has any."""
    tanks, width = plant.of_kind(Tank), len(plant.kinetics.species)
    sizes = {name: len(states) for name, states in plant.parts.items() if name not in tanks}
    edges = itertools.pairwise(itertools.accumulate(sizes.values(), initial=len(tanks) * width))
    parts = {name: state[first:last] for name, (first, last) in zip(sizes, edges, strict=True)}
    return state[: len(tanks) * width].reshape(len(tanks), width), parts


def feeds(plant: "Plant", inputs: Inputs) -> dict[str, Array]:
    """The water that enters at the influent and at each inlet."""
    species = plant.kinetics.species
    waters = {INFLUENT: jnp.stack([inputs[f"{name}_in"] for name in species])}
    for name, inlet in plant.of_kind(Inlet).items():
        waters[name] = jnp.stack(
            [inputs.get(f"{name}.{held}", dict(inlet.holds).get(held, 0.0)) for held in species]
        )
    return waters
