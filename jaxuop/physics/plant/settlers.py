"""Secondary settlers. Nothing reacts in them, and every particulate species settles alike."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..kinetics import Kinetics
from ..model import State
from ..parameters import Scalar, parameter
from ..stored import joined, stored
from .streams import Row, Stream, Water, gather, settles, solids
from .units import Unit

# Layers under the feed are equally thick at rest, so their fluxes tie. The derivative of the lower one's is
# unstable, and this lets the upper one win the tie.
_TIE_BREAK = 1 + 1e-6
# As published, hindrance begins at X_t with a jump, on which a sludge blanket chatters and never rests.
_BLANKET_EDGE = 0.01


class IdealSettler(Unit):
    """A settler without volume. Its `underflow` gives what pumps draw, and the rest overflows.

    Attributes:
        escape: The overflow's solids, as a fraction of the feed's concentration.
    """

    escape: Scalar = parameter(0.0, high=1.0)

    ports = ("overflow", "underflow")
    pumped_ports = ("underflow",)

    def outflows(self, kinetics: Kinetics, state: State, feed: Stream, drawn: Scalar) -> dict[str, Water]:
        # It cannot hold solids, so they all overflow while the pumps are off.
        escape = jnp.where(drawn > 0, self.escape, 1.0)
        thickening = escape + (1 - escape) * feed.flow / jnp.where(drawn > 0, drawn, 1.0)
        factors = {"overflow": escape, "underflow": thickening}
        return {port: feed.water * jnp.where(settles(kinetics), by, 1.0) for port, by in factors.items()}


class Settler(Unit):
    """The layered settler of Takacs, Patry and Nolasco (1991), by default with BSM1's sludge.

    Its `underflow` gives what pumps draw, and the rest overflows. Layers count from the top.

    Attributes:
        area: Its surface.
        height: Its depth.
        v0_max: The fastest that sludge settles.
        v0: The settling velocity in Vesilind's law.
        r_h: How thick sludge is hindered.
        r_p: How thin sludge is slowed, for want of flocs.
        f_ns: The fraction of the feed's solids that never settles.
        X_t: The solids over which a layer above the feed hinders the one over it. That sets in
            gradually, over 1% of it.
        layers: How many layers it has.
        feed_layer: The layer that the feed enters, by default the middle one.
        ripples: Whether a thin layer holds back a thicker one above it, as published. That makes the layers
            under the feed ripple when the load rises, and has no effect at rest.
    """

    area: Scalar = parameter(unit="m2", exclusive=True)
    height: Scalar = parameter(unit="m", exclusive=True)
    v0_max: Scalar = parameter(250.0, "m/d")
    v0: Scalar = parameter(474.0, "m/d")
    r_h: Scalar = parameter(0.000576, "m3/g")
    r_p: Scalar = parameter(0.00286, "m3/g")
    f_ns: Scalar = parameter(0.00228, high=1.0)
    X_t: Scalar = parameter(3000.0, "g/m3", exclusive=True)
    layers: int = eqx.field(default=10, static=True)
    feed_layer: int | None = eqx.field(default=None, static=True)
    ripples: bool = eqx.field(default=True, static=True)

    ports = ("overflow", "underflow")
    pumped_ports = ("underflow",)

    def __check_init__(self) -> None:
        if not (isinstance(self.layers, int) and 2 <= self.layers <= 100):
            raise ValueError(f"A settler has a whole number of layers from 2 to 100, not {self.layers!r}.")
        if self.feed_layer not in (None, *range(1, self.layers + 1)):
            raise ValueError(f"feed_layer is {self.feed_layer!r}, but must be from 1 to {self.layers}.")

    @property
    def volume(self) -> Scalar:
        """The water that it holds."""
        return self.area * self.height

    @property
    def _below_feed(self) -> np.ndarray:
        """How many layers each lies under the feed."""
        return np.arange(1, self.layers + 1) - (self.feed_layer or (self.layers + 1) // 2)

    def states(self, kinetics: Kinetics) -> dict[str, str | None]:
        layers = [f"layer{number + 1}" for number in range(self.layers)]
        units = {name: kinetics.unit(name) for name in kinetics.species if name not in kinetics.particulates}
        solubles = {f"{layer}.{name}": unit for layer in layers for name, unit in units.items()}
        return {**{f"{layer}.TSS": "g/m3" for layer in layers}, **solubles}

    def outflows(self, kinetics: Kinetics, state: State, feed: Stream, drawn: Scalar) -> dict[str, Water]:
        fed, particles = solids(kinetics, feed.water), settles(kinetics)
        places, width = np.cumsum(~particles) - 1, (~particles).sum()
        per_solid = feed.water * (1 / jnp.where(fed > 0, fed, 1.0))

        def leaving(layer: int) -> Water:
            sludge, first = per_solid * state[layer], self.layers + layer * width
            rows = enumerate(zip(particles, places.tolist(), strict=True))
            return gather(
                [Row(sludge, at) if sinks else Row(state, first + place) for at, (sinks, place) in rows]
            )

        return {"overflow": leaving(0), "underflow": leaving(self.layers - 1)}

    def rate(self, kinetics: Kinetics, state: State, feed: Stream, drawn: Scalar) -> State:
        sludge, solubles = map(stored, jnp.split(state, [self.layers]))
        solubles = solubles.reshape(self.layers, -1)
        fed = solids(kinetics, feed.water)
        per_layer = self.layers / self.volume
        rising, sinking = (feed.flow - drawn) * per_layer, drawn * per_layer
        exchange: Any = rising * (self._below_feed <= 0) + sinking * (self._below_feed >= 0)
        settling = self._settling(sludge, fed) * (self.layers / self.height)
        thickening = jnp.pad(settling, (1, 0)) - jnp.pad(settling, (0, 1))
        carried = exchange[:, None] * (self._upstream(solubles, _solubles(kinetics, feed.water)) - solubles)
        return joined([exchange * (self._upstream(sludge, fed) - sludge) + thickening, carried.ravel()])

    def _upstream(self, layers: Array, fed: Scalar | Array) -> Array:
        """What flows into each layer: water rises above the feed, and sinks below it."""
        feed = (self._below_feed < 0).sum()
        return joined([layers[1 : feed + 1], jnp.asarray(fed)[None], layers[feed:-1]])

    def _settling(self, sludge: Float[Array, " layers"], fed: Scalar) -> Float[Array, " layers-1"]:
        """The flux of solids from each layer into the next."""
        flocs = jnp.maximum(sludge - self.f_ns * fed, 0)
        velocity = self.v0 * (jnp.exp(-self.r_h * flocs) - jnp.exp(-self.r_p * flocs))
        velocity = jnp.where(velocity < self.v0_max, jnp.where(velocity > 0, velocity, 0), self.v0_max)
        flux = stored(sludge * velocity)
        excess = flux[:-1] - _TIE_BREAK * flux[1:]
        held = excess > 0 if self.ripples else (excess > 0) & (sludge[1:] >= sludge[:-1])
        blanket = jnp.clip((sludge[1:] / self.X_t - 1) / _BLANKET_EDGE, 0, 1)
        return flux[:-1] - jnp.where(held, excess, 0) * jnp.where(self._below_feed[:-1] < 0, blanket, 1)

    def pace(self, flow: Scalar) -> Scalar:
        return (flow / self.area + self.v0_max) * self.layers / self.height

    def guess(self, kinetics: Kinetics, feed: Stream, drawn: Scalar) -> State:
        fed = solids(kinetics, feed.water)
        clear = fed * (self.f_ns + 0.1 * 0.3 ** np.maximum(-self._below_feed, 0))
        thick = fed * feed.flow / jnp.maximum(drawn, 0.05 * feed.flow + 1e-30)
        sludge = jnp.where(np.arange(self.layers) == self.layers - 1, thick, clear)
        return jnp.concatenate([sludge, jnp.tile(_solubles(kinetics, feed.water), self.layers)])


def _solubles(kinetics: Kinetics, water: Water) -> Float[Array, " solubles"]:
    rows = [Row(water, place) for place in np.flatnonzero(~settles(kinetics)).tolist()]
    return gather(rows) if rows else water[:0]
