"""What a run of a bed holds beyond its outlet."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..physics.bed import Bed
from ..physics.bed_mesh import POSITIONS
from ..physics.model import Model


class Profiles(eqx.Module):
    """A bed's fields over time and length, and its running totals."""

    x: Float[Array | np.ndarray, "*batch places"]
    values: Float[Array | np.ndarray, "*batch times fields places"]
    bed_volumes: Float[Array | np.ndarray, "*batch times"]
    mass_balance_error: Float[Array | np.ndarray, "*batch"]

    @classmethod
    def of(cls, model: Model, states: Float[Array | np.ndarray, "times states"]) -> "Profiles | None":
        """The profiles in these states, if they are a bed's."""
        bed = model.core
        if not isinstance(bed, Bed):
            return None
        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((states, bed)))
        xp: Any = jnp if traced else np
        contents = bed.contents(xp.asarray(states))
        fields = bed.mesh.sample(xp.concatenate([contents.C, contents.mean_loading()], axis=1), POSITIONS)
        gap = abs(contents.fed - contents.passed - bed.held(contents)).max(axis=0)
        fed = contents.fed.max(axis=0)
        return cls(
            bed.length * POSITIONS,
            xp.maximum(fields, 0),
            contents.bed_volumes,
            (gap / xp.where(fed > 0, fed, 1)).max(),
        )
