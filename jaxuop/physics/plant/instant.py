"""A plant at one instant: what its controllers set, what flows in its pipes, and how its states change."""

import functools
import itertools
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from ..formula import evaluate, names_in
from ..model import Inputs, State
from ..parameters import Scalar
from ..stored import joined, stored
from ..tank import Tank
from .layout import INFLUENT
from .streams import Row, Stream, Water, by_species, gather, mix, solids, spread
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
        self.feeds = {name: Stream(self.flows[name], water) for name, water in feeds(plant, inputs).items()}
        self.waters |= {(name, "outlet"): Row.of(feed.water) for name, feed in self.feeds.items()}
        for name in self.layout.passing:
            self.feeds[name] = Stream(self.flows[name], self._entering(name).value)
            if name in plant.units:
                self.waters |= {(name, port): Row.of(water) for port, water in self._leaving(name).items()}

    def rate(self) -> State:
        """The time derivative of the plant's state. It is NaN while a flow is negative."""
        rates = [self._of_tanks("rate")]
        for name, part in self.parts.items():
            unit = self.plant.units[name]
            if isinstance(unit, Unit):
                rates.append(unit.rate(self.kinetics, part, self.feeds[name], self._drawn(name)))
            else:
                read = {sensed: self._read(sensed) for sensed in names_in(unit.sensor)}
                rates.append(unit.rate(part, self._setpoint(name), evaluate(unit.sensor, read)))
        flows = {id(flow): flow for flow in self.flows.values()}.values()
        possible = functools.reduce(jnp.minimum, flows) >= -1e-6 * self.flows[INFLUENT]
        return joined(rates) + jnp.where(possible, 0.0, jnp.nan)

    def relaxation(self) -> tuple[State, Scalar]:
        """As `Plant.relaxation`."""
        rates = [self._of_tanks("relaxation")]
        paces: list[Scalar] = [
            (self._flows_through(bank) / bank.tanks.volume).max() for bank in self.plant.banks
        ]
        for name, part in self.parts.items():
            unit = self.plant.units[name]
            rates.append(jnp.zeros_like(part) if isinstance(unit, Unit) else unit.relaxation())
            paces.append(unit.pace(self.flows[name]) if isinstance(unit, Unit) else unit.pace)
        return jnp.concatenate(rates), functools.reduce(jnp.maximum, paces)

    def readings(self) -> list[Array]:
        """Everything that a sensor could read, in a few vectors that follow `Plant.measurables`."""
        plant, kinetics = self.plant, self.kinetics
        blocks: list[Any] = [self.state]
        for bank in plant.banks:
            measured = self._each(bank, "measure")
            extras = [key for key in bank.tanks.measurables if key not in kinetics.species]
            blocks += [jnp.stack([measured[key] for key in extras], axis=1).ravel()] if extras else []
        waters = jnp.stack([self.feeds[name].water for name in plant.sampled])
        blocks.append(waters.ravel())
        if totals := kinetics.totals():
            weights = jnp.stack([by_species(kinetics, row) for row in totals.values()])
            blocks.append((waters[:, None] * weights[None]).sum(axis=2).ravel())
        if pumped := [self.feeds[name].water for name in plant.of_kind(Pump) if kinetics.particulates]:
            blocks.append(jax.vmap(functools.partial(solids, kinetics))(jnp.stack(pumped)))
        settings = [plant.setting(name, self.settings) for name in plant.settings]
        return [
            *blocks,
            spread([self.flows[name] for name in self.layout.kinds]),
            jnp.asarray(settings, float),
        ]

    def measure(self) -> dict[str, Scalar]:
        """The readings by name."""
        return dict(zip(self.plant.measurables, itertools.chain(*self.readings()), strict=True))

    def _read(self, name: str) -> Scalar:
        """One reading. Most are of a state, for which nothing else need be traced."""
        states = list(self.plant.states)
        return self.state[states.index(name)] if name in states else self.measure()[name]

    def _setpoint(self, controller: str) -> Scalar:
        return self.plant.setting(f"{controller}.setpoint", self.settings)

    def _drawn(self, name: str) -> Scalar:
        return sum(self.flows[pump] for pump in self.layout.pumps_under(name))

    def _leaving(self, name: str) -> dict[str, Water]:
        unit = self.plant.units[name]
        waters = unit.outflows(self.kinetics, self.parts.get(name), self.feeds[name], self._drawn(name))
        if not waters.keys() >= set(unit.ports):
            raise ValueError(
                f"The `outflows` of {name!r} gives water for {list(waters)}, but its ports are "
                f"{list(unit.ports)}. Give water for each, or set its `ports`."
            )
        return waters

    def _entering(self, name: str) -> Row:
        pipes = self.layout.into(name)
        return mix(
            [self.flows[pipe] for pipe in pipes], [self.waters[pipe.source, pipe.port] for pipe in pipes]
        )

    def _each(self, bank: Bank, method: str) -> Any:
        contents = gather([self.waters[name, "outlet"] for name in bank.names])
        entering = gather([self._entering(name) for name in bank.names])
        return bank.each(method, contents, entering, self._flows_through(bank), self.settings)

    def _flows_through(self, bank: Bank) -> Array:
        return spread([self.flows[name] for name in bank.names])

    def _of_tanks(self, method: str) -> Array:
        """A method that gives a number for each species, for the tanks' part of the state vector."""
        rows = {}
        for bank in self.plant.banks:
            found = self._each(bank, method)
            rows |= {name: Row(found, place) for place, name in enumerate(bank.names)}
        return gather([rows[name] for name in self.tanks]).ravel()


def split(plant: "Plant", state: State) -> tuple[Array, dict[str, State]]:
    """The tanks' contents, a row for each, and the states of every other unit that has any."""
    tanks, width = plant.of_kind(Tank), len(plant.kinetics.species)
    sizes = {name: len(states) for name, states in plant.parts.items() if name not in tanks}
    contents, *parts = map(stored, jax.lax.split(state, [len(tanks) * width, *sizes.values()]))
    return contents.reshape(len(tanks), width), dict(zip(sizes, parts, strict=True))


def feeds(plant: "Plant", inputs: Inputs) -> dict[str, Array]:
    """The water that enters at the influent and at each inlet."""
    species = plant.kinetics.species
    waters = {INFLUENT: jnp.stack([inputs[f"{name}_in"] for name in species])}
    for name, inlet in plant.of_kind(Inlet).items():
        waters[name] = jnp.stack(
            [inputs.get(f"{name}.{held}", dict(inlet.holds).get(held, 0.0)) for held in species]
        )
    return waters
