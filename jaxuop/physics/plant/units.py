"""The units of a plant that only route water."""

from collections.abc import Mapping
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp

from ..kinetics import Kinetics
from ..model import State
from ..parameters import Parametrised, Scalar, parameter
from .streams import Stream, Water


class Unit(Parametrised):
    """A part of a plant other than a tank or a controller. By default it passes its feed on unchanged."""

    ports: ClassVar[tuple[str, ...]] = ("outlet",)
    """A pipe that names no port leaves by the first."""
    pumped_ports: ClassVar[tuple[str, ...]] = ()
    """The ports that give only what pumps draw from them."""
    settings: ClassVar[dict[str, str]] = {}
    """The parameters that an input or a controller may move, with their units."""

    def shares(self, **settings: Any) -> dict[str, Any]:
        """How the water that no pumped port takes is divided among the other ports."""
        return {self.ports[0]: 1.0}

    def outflows(self, kinetics: Kinetics, state: State, feed: Stream, drawn: Scalar) -> dict[str, Water]:
        """The water at each port, while pumps draw the flow `drawn` from the pumped ports."""
        return dict.fromkeys(self.ports, feed.water)

    def states(self, kinetics: Kinetics) -> dict[str, str | None]:
        """The name and unit of each state. A unit that has any also defines `rate` and `guess`."""
        return {}

    def rate(self, kinetics: Kinetics, state: State, feed: Stream, drawn: Scalar) -> State:
        """The time derivative of its state."""
        return state

    def pace(self, flow: Scalar) -> Scalar:
        """The fastest rate at which it exchanges its contents, under this feed."""
        return 0.0

    def guess(self, kinetics: Kinetics, feed: Stream, drawn: Scalar) -> State:
        """A state near the steady one under this feed."""
        return jnp.zeros(0)


class Mixer(Unit):
    """A junction without volume. Any unit mixes the pipes that enter it; here the mix can be measured."""


class Outlet(Unit):
    """A place where water leaves the plant. `effluent` and `waste` need not be declared."""

    ports = ()

    def shares(self, **settings: Any) -> dict[str, Any]:
        return {}


class Splitter(Unit):
    """Sends a fraction of its feed out of the port `side`, and the rest onwards."""

    fraction: Scalar = parameter(high=1.0)

    ports = ("rest", "side")
    settings: ClassVar[dict[str, str]] = {"fraction": ""}

    def shares(self, **settings: Any) -> dict[str, Any]:
        return {"rest": 1 - settings["fraction"], "side": settings["fraction"]}


class Pump(Unit):
    """Draws a set flow from the port before it, whatever the influent. The rest stays in that port's pipe."""

    flow: Scalar = parameter(unit="m3/d")

    settings: ClassVar[dict[str, str]] = {"flow": "m3/d"}


class Inlet(Unit):
    """A feed beside the influent, such as a carbon dose. Inputs like `dose.S_S` override what it holds.

    Attributes:
        flow: Its flow.
        holds: Its concentrations by species. Those left out are zero.
    """

    flow: Scalar = parameter(unit="m3/d")
    holds: Any = eqx.field(default=(), static=True, converter=lambda holds: _pairs(dict(holds)))

    settings: ClassVar[dict[str, str]] = {"flow": "m3/d"}


def _pairs(holds: Mapping[str, float]) -> tuple[tuple[str, float], ...]:
    for name, value in holds.items():
        if not 0 <= value < float("inf"):
            raise ValueError(f"An inlet's {name} is {value:g}, but must be finite and at least 0.")
    return tuple((name, float(value)) for name, value in holds.items())
