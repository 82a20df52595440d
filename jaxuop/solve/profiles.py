"""What a run of a bed holds beyond its outlet."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..physics.bed import Bed
from ..physics.bed_mesh import POSITIONS, Contents, Mesh
from ..physics.model import Model


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Profiles:
    """A bed's states over time. Its fields and its mass balance are worked out from them when asked for."""

    states: Float[Array | np.ndarray, "*batch times states"]
    geometry: Float[Array | np.ndarray, "*batch 3"]
    """The length, the porosity and the bulk density."""
    mesh: Mesh = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, model: Model, states: Float[Array | np.ndarray, "times states"]) -> "Profiles | None":
        """The profiles in these states, if they are a bed's."""
        bed = model.core
        if not isinstance(bed, Bed):
            return None
        geometry = [bed.length, bed.porosity, bed.density]
        xp: Any = np if all(isinstance(value, float) for value in geometry) else jnp
        return cls(states, xp.array(geometry), bed.mesh)

    @property
    def contents(self) -> Contents:
        """The states, taken apart."""
        return self.mesh.contents(self.states)

    @property
    def x(self) -> Float[Array | np.ndarray, "*batch places"]:
        """The distances from the inlet at which `field` is given."""
        return self.geometry[..., :1] * POSITIONS.reshape((1,) * (self.geometry.ndim - 1) + (-1,))

    def field(self, index: int) -> Float[Array | np.ndarray, "*batch times places"]:
        """A solute's concentration, or past the last solute, its loading."""
        loading, solute = divmod(index, self.mesh.solutes)
        values = self.contents.mean_loading() if loading else self.contents.C
        return self.mesh.sample(values[..., solute, :, :], POSITIONS).clip(0)

    @property
    def mass_balance_error(self) -> Float[Array | np.ndarray, "*batch"]:
        """The largest gap in any solute's balance, as a share of all that was fed."""
        contents = self.contents
        held = contents.held(self.geometry[..., None, 1:2], self.geometry[..., None, 2:])
        fed = contents.fed.max(axis=-2)
        return (abs(contents.fed - contents.passed - held).max(axis=-2) / (fed + (fed == 0))).max(axis=-1)

    def on(self, mesh: Mesh) -> "Profiles":
        """The same profiles on another mesh."""
        return dataclasses.replace(self, states=self.mesh.transfer(self.states, mesh), mesh=mesh)
