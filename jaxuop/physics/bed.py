"""The fixed bed: advection, dispersion and sorption along one axis."""

import functools
import math
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..data.names import suggest
from ..data.signals import Input
from .bed_mesh import MOST_ELEMENTS, Jacobian, Mesh, along, shells
from .model import Inputs, Model, State
from .parameters import Scalar, parameter
from .sorption import Medium, Solutes, Sorption

LEEWAY = 10
"""A state's scale over its typical size: a front's foot matters as a share of the feed, not of itself."""

LastElement = Float[Array | np.ndarray, "solutes nodes"]

_LEAST_LASTING = 0.01
_INLETS = ("danckwerts", "fixed")


class Bed(Model):
    """A fixed bed of sorbing media, in SI units. It starts clean.

    Its input `C` is the concentration at the inlet, and an input `velocity` overrides the parameter. It
    measures `C` at the outlet and `q`, the mean loading of the media.

    Attributes:
        sorption: The law of uptake.
        length: Of the bed.
        porosity: The share of its volume that water fills.
        velocity: The flow over the whole cross-section.
        D_h: The coefficient of axial dispersion.
        solid_density: The mass of media in each volume of solid. Give this or `bulk_density`.
        bulk_density: The mass of media in each volume of bed.
        inlet: `"danckwerts"` conserves mass. `"fixed"` holds the inlet at the feed's concentration, which
            lets in more than the feed carries.
        elements: The resolution along the bed, in place of the one chosen from the problem.
    """

    sorption: Sorption
    length: Scalar = parameter(unit="m", exclusive=True)
    porosity: Scalar = parameter(high=1.0, exclusive=True)
    velocity: Scalar = parameter(unit="m/s", exclusive=True)
    D_h: Scalar = parameter(unit="m2/s")
    solid_density: Scalar | None = parameter(None, "kg/m3", exclusive=True)
    bulk_density: Scalar | None = parameter(None, "kg/m3", exclusive=True)
    inlet: str = eqx.field(default="danckwerts", static=True)
    elements: int | None = eqx.field(default=None, static=True)
    # A simulation sets these two, on its own copy.
    mesh: Mesh = eqx.field(default=Mesh(), static=True, repr=False, kw_only=True)
    feed: Solutes | None = eqx.field(default=None, repr=False, kw_only=True)

    time_unit = "s"

    def __check_init__(self) -> None:
        if not isinstance(self.sorption, Sorption):
            raise ValueError(
                f"A bed's first argument is its sorption law, such as Linear(K, k), not {self.sorption!r}."
            )
        self.sorption.check()
        if (self.solid_density is None) == (self.bulk_density is None):
            raise ValueError("Give a bed either its `solid_density` or its `bulk_density`, and not both.")
        if self.inlet not in _INLETS:
            raise ValueError(f"There is no inlet {self.inlet!r}. {suggest(str(self.inlet), _INLETS)}")
        if self.elements is not None and not (
            isinstance(self.elements, int) and 0 < self.elements <= MOST_ELEMENTS
        ):
            raise ValueError(
                f"elements is {self.elements!r}, but must be a whole number from 1 to {MOST_ELEMENTS}."
            )

    def meshed(self, mesh: Mesh, feed: Solutes | None) -> Self:
        """A copy at this resolution, for concentrations of about this size."""
        changed = object.__new__(type(self))
        vars(changed).update(vars(self), mesh=mesh, feed=feed)
        return changed

    @property
    def stiffness(self) -> str:
        return "banded"

    @property
    def states(self) -> dict[str, str | None]:
        return _states(self.sorption.solutes, self.mesh.points, self.mesh.shells)

    @property
    def inputs(self) -> tuple[Input, ...]:
        feeds = [Input(f"{name}_in", "kg/m3", alias=name, flow="velocity") for name in self.sorption.solutes]
        return (Input("velocity", "m/s", optional=True), *feeds)

    @property
    def measurables(self) -> dict[str, str | None]:
        solutes = self.sorption.solutes
        return {**dict.fromkeys(solutes, "kg/m3"), **dict.fromkeys(per_solute("q", solutes), "kg/kg")}

    @property
    def density(self) -> Any:
        """The bulk density, whichever density was given."""
        return self.bulk_density if self.solid_density is None else self.solid_density * (1 - self.porosity)

    def medium(self, inputs: Inputs) -> Medium:
        """The bed as its sorption law sees it."""
        feed = self.influent(inputs) if self.feed is None else jax.lax.stop_gradient(self.feed)
        return Medium(self.porosity, self.density, inputs.get("velocity", self.velocity), feed)

    def influent(self, inputs: Inputs) -> Solutes:
        """The concentration of each solute in the feed."""
        return jnp.stack([inputs[f"{name}_in"] for name in self.sorption.solutes])

    def transport(self, C_x: Any, C_xx: Any, medium: Medium) -> Any:
        """What flow and dispersion add to a concentration's rate, from its derivatives in x / length."""
        return self.D_h / self.length**2 * C_xx - medium.velocity / (self.porosity * self.length) * C_x

    def exchange(self, local: Float[Array, " components"], medium: Medium) -> Float[Array, " components"]:
        """What sorption adds to the rates of the concentrations and loadings at one point."""
        local = local.reshape(1 + self.mesh.shells, -1)
        gained = self.sorption.exchange(local[0], local[1:], medium)
        lost = medium.solids * sum(
            share * gained[shell] for shell, share in enumerate(shells(len(gained))[0])
        )
        return jnp.concatenate([-lost, gained.ravel()])

    def _throughput(self, last: LastElement, inputs: Inputs) -> Float[Array, " totals"]:
        """The rates of the running totals, from the concentrations in the last element."""
        carried = jnp.concatenate([self.influent(inputs), self._outlet(last), jnp.ones(1)])
        return self.medium(inputs).velocity / self.length * carried

    def _outlet(self, last: LastElement) -> Solutes:
        return jnp.sum(last * self.mesh.outlet[None], axis=1)

    def rate(self, state: State, inputs: Inputs) -> State:
        C, medium = self.mesh.contents(state).C, self.medium(inputs)
        moved = self.transport(
            *self.mesh.derivatives(C, self.influent(inputs), self.inlet == "fixed"), medium
        )
        exchanged = jax.vmap(lambda local: self.exchange(local, medium), 1, 1)(self.mesh.local(state)).ravel()
        parts = [moved.ravel() + exchanged[: C.size], exchanged[C.size :], self._throughput(C[:, -1], inputs)]
        return jnp.concatenate(parts)

    def jacobian(self, state: State, inputs: Inputs) -> Jacobian:
        """The derivative of `rate` by the state."""
        medium, (slope, curve) = self.medium(inputs), self.mesh.bands(self.inlet == "fixed")
        return Jacobian(
            self.transport(slope, curve, medium),
            jax.vmap(jax.jacfwd(lambda local: self.exchange(local, medium)), 1, 2)(self.mesh.local(state)),
            jax.jacfwd(self._throughput)(self.mesh.contents(state).C[:, -1], inputs),
        )

    def measure(self, state: State, inputs: Inputs) -> dict[str, Scalar]:
        contents = self.mesh.contents(state)
        values = jnp.concatenate([self._outlet(contents.C[:, -1]), along(contents.mean_loading())])
        # Ahead of a front, a series dips under zero by about its error.
        return dict(zip(self.measurables, jnp.where(values < 0, 0.0, values), strict=True))

    def guess(self, inputs: Inputs) -> State:
        return jnp.zeros(len(self.states))

    def scales(self, start: State, inputs: Inputs) -> State:
        medium = self.medium(inputs)
        loading = jnp.maximum(self.sorption.capacity(medium.feed, medium), medium.feed / medium.solids)
        loading = jnp.maximum(loading, self.mesh.contents(start).q.max(axis=(0, 2, 3)))
        fields = jnp.concatenate([medium.feed, jnp.tile(loading, self.mesh.shells)])
        mass = medium.bulk_density * loading
        return LEEWAY * jnp.concatenate([jnp.repeat(fields, self.mesh.points), mass, mass, jnp.ones(1)])

    def flushing(self, inputs: Inputs) -> Scalar:
        """How often in a second the water in the bed is replaced."""
        return inputs.get("velocity", self.velocity) / (self.porosity * self.length)

    def lasting(self, wait: Scalar, inputs: Inputs, scales: State) -> State:
        """The share of an error in each state that still shows after a wait.

        An error in the water leaves with it, or is sorbed and then counts against the media's capacity.
        """
        solutes, sizes = self.mesh.solutes, self.mesh.local(scales)[:, 0]
        sorbed = (sizes[:solutes] / (self.medium(inputs).solids * sizes[-solutes:])).max()
        share = jnp.clip(jnp.exp(-wait * self.flushing(inputs)) + sorbed, _LEAST_LASTING, 1)
        return jnp.where(np.arange(len(scales)) < solutes * self.mesh.points, share, 1)

    def starts_steady(self, inputs: Inputs) -> bool:
        return False

    def needs_start(self, inputs: Inputs) -> bool:
        return False

    def constrain(self, start: State, inputs: Inputs) -> State:
        contents = self.mesh.contents(start)
        fed = contents.held(self.porosity, self.density) + contents.passed
        return jnp.concatenate([self.mesh.local(start).ravel(), fed, contents.passed, start[-1:]])

    def retention_times(self, inputs: Inputs) -> dict[str, float]:
        velocity = inputs.get("velocity", self.velocity)
        return {"empty bed": float(self.length / velocity) if velocity > 0 else math.inf}


def per_solute(name: str, solutes: tuple[str, ...]) -> list[str]:
    """The name of a quantity for each solute. With only one, it is the bare name."""
    return [name] if len(solutes) == 1 else [f"{name}_{solute}" for solute in solutes]


@functools.cache
def _states(solutes: tuple[str, ...], points: int, shell_count: int) -> dict[str, str | None]:
    """A bare `C` or `q` means every point, as in a uniform start."""
    loadings = [f"r{shell}.{name}" for shell in range(shell_count) for name in per_solute("q", solutes)]
    fields = dict.fromkeys(solutes, "kg/m3") | dict.fromkeys(loadings, "kg/kg")
    totals = dict.fromkeys(per_solute("fed", solutes) + per_solute("passed", solutes), "kg/m3")
    places = {f"x{point}.{name}": unit for name, unit in fields.items() for point in range(points)}
    return places | totals | {"bed_volumes": None}
