"""A plant as one model."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...data.names import suggest
from ...data.signals import Input
from ..formula import names_in
from ..kinetics import Kinetics
from ..model import Inputs, Model, State
from ..parameters import Scalar
from ..tank import Tank
from .control import PI
from .guess import first_guess, typical_sizes
from .instant import Instant
from .layout import INFLUENT, Layout, Pipe, layout_of
from .settlers import Settler
from .tanks import Bank, alike
from .units import Inlet, Mixer, Outlet, Pump, Unit

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Plant(Model):
    """Tanks, settlers, pumps and controllers, joined by pipes. It is a model like any other.

    Its inputs are those of a tank. A column such as `tank3.kla` or `recycle.flow` overrides that parameter.

    Args:
        units: The units and controllers, by name.
        pipes: Lines such as `"influent > tank1 > settler > effluent"`, where `influent`, `effluent` and
            `waste` need no declaring. A unit with two ports is left as in `"settler.underflow > pump"`.
    """

    units: dict[str, Any]
    names: tuple[str, ...] = eqx.field(static=True)
    """The units in the order given, which JAX does not keep in a dict."""
    pipes: tuple[str, ...] = eqx.field(static=True)
    stacked: tuple[Bank, ...] | None = None

    def __init__(self, units: Mapping[str, Tank | Unit | PI], pipes: str | Sequence[str]) -> None:
        self.units, self.names, self.stacked = dict(units), tuple(units), None
        lines = pipes.splitlines() if isinstance(pipes, str) else pipes
        self.pipes = tuple(line.strip() for line in lines if line.strip())

    def __check_init__(self) -> None:
        for name, unit in self.units.items():
            if not (isinstance(name, str) and name.isidentifier()) or name == INFLUENT:
                raise ValueError(
                    f"A unit cannot be called {name!r}. Use letters, digits and _, as in 'tank1'."
                )
            if not isinstance(unit, Tank | Unit | PI):
                raise ValueError(
                    f"{name!r} is a {type(unit).__name__}, not a tank, a plant's unit or a controller."
                )
        if not self.of_kind(Tank):
            raise ValueError("A plant needs at least one Tank, whose kinetics say what its water holds.")
        species = self.kinetics.species
        for name, tank in self.of_kind(Tank).items():
            if tank.kinetics.species != species:
                raise ValueError(
                    f"{name!r} has the species {', '.join(tank.kinetics.species)}, but the streams that "
                    f"reach it have {', '.join(species)}. "
                    "Give every tank kinetics with the same species, in one order."
                )
        for name, inlet in self.of_kind(Inlet).items():
            for held in dict(inlet.holds).keys() - set(species):
                raise ValueError(
                    f"{name!r} holds {held!r}, a species that the tanks lack. {suggest(held, species)}"
                )
        for name, unit in self.of_kind(Unit).items():
            lacks = [key for key in ("rate", "guess") if getattr(type(unit), key) is getattr(Unit, key)]
            if lacks and unit.states(self.kinetics):
                raise ValueError(f"{name!r} has states, so {type(unit).__name__} must define `{lacks[0]}`.")
        self.layout  # noqa: B018
        self._check_controllers()

    def _check_controllers(self) -> None:
        moved: dict[str, str] = {}
        for name, controller in self.of_kind(PI).items():
            if (target := controller.moves) not in self.settings:
                raise ValueError(f"{name!r} cannot move {target!r}. {suggest(target, self.settings)}")
            if moved.setdefault(target, name) != name:
                raise ValueError(f"{moved[target]!r} and {name!r} both move {target!r}. Keep one.")
            for read in set(names_in(controller.sensor)) - self.measurables.keys():
                raise ValueError(f"{name!r} cannot read {read!r}. {suggest(read, self.measurables)}")
        self.controllers  # noqa: B018

    def of_kind(self, kind: Any) -> dict[str, Any]:
        """The units of a class, by name."""
        return {name: self.units[name] for name in self.names if isinstance(self.units[name], kind)}

    @property
    def layout(self) -> Layout:
        """How the units are joined."""
        return layout_of(
            tuple((name, type(unit)) for name, unit in self.of_kind(Tank | Unit).items()), self.pipes
        )

    @property
    def kinetics(self) -> Kinetics:
        """The first tank's kinetics, which say what the streams hold."""
        return next(iter(self.of_kind(Tank).values())).kinetics

    @property
    def controllers(self) -> dict[str, PI]:
        """The controllers, each after the one that moves its setpoint."""
        waiting, ordered = self.of_kind(PI), {}
        while waiting:
            moved = {controller.moves for controller in waiting.values()}
            ready = [name for name in waiting if f"{name}.setpoint" not in moved]
            if not ready:
                raise ValueError(
                    f"The controllers {', '.join(waiting)} move each other's setpoints in a circle."
                )
            ordered |= {name: waiting.pop(name) for name in ready}
        return ordered

    @property
    def settings(self) -> dict[str, str | None]:
        """The parameters that an input or a controller may move, with their units."""
        aerated = self.kinetics.oxygen in self.kinetics.species
        tanks = self.of_kind(Tank).items()
        air = {f"{name}.kla": "1/d" for name, tank in tanks if aerated and tank.oxygen is None}
        flows = {
            f"{name}.{key}": by
            for name, unit in self.of_kind(Unit).items()
            for key, by in unit.settings.items()
        }
        return air | flows | {f"{name}.setpoint": None for name in self.of_kind(PI)}

    @property
    def banks(self) -> tuple[Bank, ...]:
        """The tanks, in groups that are evaluated together."""
        tanks = self.of_kind(Tank)
        return self.stacked or tuple(Bank.of(tanks, names) for names in alike(tanks))

    def prepared(self) -> "Plant":
        return eqx.tree_at(lambda plant: plant.stacked, self, self.banks, is_leaf=lambda node: node is None)

    def calmed(self) -> "Plant":
        calm = {
            name: dataclasses.replace(unit, ripples=False) for name, unit in self.of_kind(Settler).items()
        }
        return eqx.tree_at(lambda plant: plant.units, self, self.units | calm)

    @property
    def parts(self) -> dict[str, dict[str, str | None]]:
        """For each unit that has states, their names and units, in the order of the state vector."""
        kinetics = self.kinetics
        parts = dict.fromkeys(self.of_kind(Tank), {name: kinetics.unit(name) for name in kinetics.species})  # noqa: RUF024
        parts |= {
            name: states for name, unit in self.of_kind(Unit).items() if (states := unit.states(kinetics))
        }
        return parts | {
            name: dict.fromkeys(controller.states) for name, controller in self.of_kind(PI).items()
        }

    @property
    def states(self) -> dict[str, str | None]:
        return {f"{name}.{state}": unit for name, part in self.parts.items() for state, unit in part.items()}

    @property
    def inputs(self) -> tuple[Input, ...]:
        tanks, moved = (
            self.of_kind(Tank).values(),
            {controller.moves for controller in self.of_kind(PI).values()},
        )
        kinds = {type(tank.kinetics): tank for tank in tanks}.values()
        specs = {spec.name: spec for tank in kinds for spec in tank.inputs if spec.name != "kla"}
        optional = {name: unit for name, unit in self.settings.items() if name not in moved}
        for name in self.of_kind(Inlet):
            optional |= {f"{name}.{held}": self.kinetics.unit(held) for held in self.kinetics.species}
        return (
            *specs.values(),
            *(Input(name, unit or None, optional=True) for name, unit in optional.items()),
        )

    @property
    def sampled(self) -> list[str]:
        """The places, other than tanks, where everything in the water is measured."""
        return self.layout.of_kind(Inlet | Mixer | Outlet)

    @property
    def measurables(self) -> dict[str, str | None]:
        kinetics, tanks, found = self.kinetics, self.of_kind(Tank), self.states
        for names in alike(tanks):
            measured = tanks[names[0]].measurables
            found |= {f"{name}.{key}": unit for name in names for key, unit in measured.items()}
        for keys in (kinetics.species, kinetics.totals()):
            units = {key: kinetics.unit(key) for key in keys}
            found |= {f"{name}.{key}": unit for name in self.sampled for key, unit in units.items()}
        found |= {f"{name}.TSS": "g/m3" for name in self.of_kind(Pump) if kinetics.particulates}
        return found | {f"{name}.Q": "m3/d" for name in self.layout.kinds} | self.settings

    @property
    def stiffness(self) -> str:
        return "diagonal"

    @property
    def error_weights(self) -> Float[np.ndarray, " states"]:
        """How much an error in each state counts. A settler's inner layers ripple, to no outer effect."""
        settlers = self.of_kind(Settler).items()
        inner = {f"{name}.layer{layer}.TSS" for name, unit in settlers for layer in range(2, unit.layers)}
        return np.array([0.1 if name in inner else 1.0 for name in self.states])

    def flows(self, settings: Inputs) -> dict[str | Pipe, Any]:
        """The flow through each unit and in each pipe, under the inputs and whatever controllers set."""
        driven, shares = {INFLUENT: settings["Q"]}, {}
        for name, unit in self.of_kind(Unit).items():
            now = {key: self.setting(f"{name}.{key}", settings) for key in unit.settings}
            if isinstance(unit, Pump | Inlet):
                driven[name] = now["flow"]
            else:
                shares[name] = unit.shares(**now)
        return self.layout.flows(driven, shares)

    def setting(self, name: str, settings: Inputs) -> Scalar:
        """The present value of a parameter that may be moved."""
        unit, _, key = name.partition(".")
        return settings[name] if name in settings else getattr(self.units[unit], key)

    def check_inputs(self, inputs: Mapping[str, Any]) -> None:
        next(iter(self.of_kind(Tank).values())).check_inputs(inputs)
        # What is impossible with every controller at either limit is refused here; the rest, if it happens.
        controllers = self.of_kind(PI).values()
        least = {**inputs, **{controller.moves: controller.low for controller in controllers}}
        cases = [self.flows(least), *(self.flows(least | {c.moves: c.high}) for c in controllers)]
        for pipe in self.layout.pipes:
            if any(isinstance(flows[pipe], jax.core.Tracer) for flows in cases):
                continue
            if (lack := min(-np.min(np.asarray(flows[pipe])) for flows in cases)) > 1e-6:
                raise ValueError(
                    f"The water balance of {pipe.source!r} is impossible: up to {lack:.6g} m3/d more is "
                    f"drawn from it than reaches it, which leaves less than nothing for {pipe.target!r}. "
                    "Lower the pumps' flows, or check the unit of Q."
                )

    def obstacle(self, state: State, inputs: Inputs) -> str | None:
        """What a controller has made impossible in this state, if anything."""
        flows = Instant(self, state, inputs).flows
        for pipe in (pipe for pipe in self.layout.pipes if flows[pipe] < 0):
            return (
                f"the water balance of {pipe.source!r} is impossible, since a controller draws more from it "
                "than reaches it. Lower that controller's `high`."
            )
        return None

    def rate(self, state: State, inputs: Inputs) -> State:
        return Instant(self, state, inputs).rate()

    def relaxation(self, state: State, inputs: Inputs) -> tuple[State, Scalar]:
        """How fast each state returns by itself after a nudge, and the fastest rate of transport."""
        return Instant(self, state, inputs).relaxation()

    def measure(self, state: State, inputs: Inputs) -> dict[str, Scalar]:
        return Instant(self, state, inputs).measure()

    def readings(self, state: State, inputs: Inputs) -> Float[Array, " measurables"]:
        return jnp.concatenate(Instant(self, state, inputs).readings())

    def guess(self, inputs: Inputs) -> State:
        return first_guess(self, inputs)

    def scales(self, start: State, inputs: Inputs) -> State:
        return typical_sizes(self, start, inputs)

    def starts_steady(self, inputs: Inputs) -> Array | bool:
        return inputs["Q"] > 0

    def constrain(self, start: State, inputs: Inputs) -> State:
        states = np.array(list(self.states))
        for name, tank in self.of_kind(Tank).items():
            if tank.oxygen is not None:
                start = jnp.where(states == f"{name}.{tank.kinetics.oxygen}", tank.oxygen, start)
        return start

    def retention_times(self, inputs: Inputs) -> dict[str, float]:
        """Each volume over the influent's flow, so that they add up to the plant's retention time."""
        vessels = self.of_kind(Tank | Settler).items()
        return {
            name: float(unit.volume / inputs["Q"]) if inputs["Q"] > 0 else math.inf for name, unit in vessels
        }

    def draw(self) -> "Figure":
        """A diagram of the units, pipes and controllers."""
        from ...report.flowsheet import draw

        return draw(self)
