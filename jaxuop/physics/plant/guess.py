"""Rough sizes of a plant's states, from its layout and its load."""

from typing import TYPE_CHECKING, Any

import jax.numpy as jnp
import numpy as np

from ..model import Inputs, State
from ..parameters import Scalar
from ..tank import Tank
from .control import PI
from .instant import feeds, split
from .layout import INFLUENT, solve
from .streams import Stream, Water, settles
from .units import Outlet, Unit

if TYPE_CHECKING:
    from .flowsheet import Plant

# The share of a settler's feed concentration that is taken to escape over the weir.
_ESCAPE = 0.004


def first_guess(plant: "Plant", inputs: Inputs) -> State:
    """A plant full of live sludge, as thick as its settlers and its wastage would keep an inert solid."""
    kinetics, layout = plant.kinetics, plant.layout
    outputs = {
        c.moves: jnp.clip(plant.setting(c.moves, inputs), c.low, c.high) for c in plant.of_kind(PI).values()
    }
    flows = plant.flows({**inputs, **outputs})
    influent = feeds(plant, inputs)[INFLUENT]
    alive = np.isin(kinetics.species, kinetics.biomass)
    seeded = influent + 0.05 * influent.max() * alive
    thickening = _thickening(plant, flows)
    water: Water = jnp.where(settles(kinetics), 0.5 * thickening * seeded, seeded)
    states = [jnp.tile(water, len(plant.of_kind(Tank)))]
    for name, unit in _others(plant).items():
        if isinstance(unit, Unit):
            drawn = sum(flows[pump] for pump in layout.pumps_under(name))
            states.append(unit.guess(kinetics, Stream(flows[name], water), drawn))
        else:
            states.append(unit.resting(plant.setting(f"{name}.setpoint", inputs), outputs[unit.moves]))
    return plant.constrain(jnp.concatenate(states), inputs)


def typical_sizes(plant: "Plant", start: State, inputs: Inputs) -> State:
    """For each state, the most of its species in the influent or in any tank, or its controller's range."""
    contents, parts = split(plant, abs(start))
    water = jnp.maximum(contents.max(axis=0), feeds(plant, inputs)[INFLUENT])
    least = jnp.where(water.max() > 0, 1e-4 * water.max(), 1e-12)
    water = jnp.maximum(water, least)
    sizes = [jnp.tile(water, len(contents))]
    for name, unit in _others(plant).items():
        if isinstance(unit, Unit):
            size = unit.guess(plant.kinetics, Stream(1.0, water), 1.0)
        else:
            size = unit.resting(jnp.maximum(plant.setting(f"{name}.setpoint", inputs), least), unit.high)
        sizes.append(jnp.maximum(size, parts[name]))
    return jnp.concatenate(sizes)


def _others(plant: "Plant") -> dict[str, Any]:
    return {name: plant.units[name] for name in plant.parts if not isinstance(plant.units[name], Tank)}


def _thickening(plant: "Plant", flows: dict[Any, Any]) -> Scalar:
    """How many times thicker than in the influent an inert solid gets, in the tank where it is thickest."""
    layout, sums = plant.layout, {}
    for pipe in layout.pipes:
        gain = 1.0
        if pumps := layout.pumps_under(pipe.source):
            drawn = jnp.maximum(sum(flows[pump] for pump in pumps), 1e-9 * flows[pipe.source] + 1e-30)
            under = pipe.target in pumps
            gain = _ESCAPE + under * (1 - _ESCAPE) * flows[pipe.source] / drawn
        if pipe.target not in layout.of_kind(Outlet):
            alone = len(layout.into(pipe.target)) == 1
            share = gain if alone else gain * flows[pipe] / jnp.maximum(flows[pipe.target], 1e-30)
            terms = sums.setdefault(pipe.target, {})
            terms[pipe.source] = terms.get(pipe.source, 0.0) + share
    found = solve(sums, {name: float(name == INFLUENT) for name in layout.kinds if name not in sums})
    thickest = {id(found[name]): found[name] for name in plant.of_kind(Tank)}
    return jnp.clip(jnp.stack(list(thickest.values())).max(), 2, 200)
