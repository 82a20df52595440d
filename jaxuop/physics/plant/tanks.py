"""Like tanks as one vector, so that compiling and running them costs little more than for one."""

from collections.abc import Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..model import Inputs
from ..stored import stored
from ..tank import Tank

Contents = Float[Array, "tanks species"]


class Bank(eqx.Module):
    """Tanks of one structure, whose numbers are stacked along a first axis."""

    tanks: Tank
    names: tuple[str, ...] = eqx.field(static=True)

    @classmethod
    def of(cls, tanks: Mapping[str, Tank], names: Sequence[str]) -> "Bank":
        """Stack the named tanks."""
        members = [tanks[name] for name in names]
        # A model's numbers come as one vector. In this order XLA sees that the table is a slice of it.
        numbers = [leaf for leaf in jax.tree.leaves(members) if _is_number(leaf)]
        columns = iter(jnp.unstack(jnp.stack(numbers).reshape(len(names), -1), axis=1))

        def stack(*leaves: Any) -> Any:
            if _is_number(leaves[0]):
                return next(columns)
            return jnp.stack(leaves) if _is_numeric(leaves[0]) else leaves[0]

        return cls(jax.tree.map(stack, *members), tuple(names))

    def each(self, method: str, contents: Contents, feeds: Contents, flows: Array, settings: Inputs) -> Any:
        """A method of `Tank` that takes a state and inputs, for every tank."""
        shared = {"temperature": settings["temperature"]} if "temperature" in settings else {}
        kla = self.tanks.kla
        for place, name in enumerate(self.names):
            if f"{name}.kla" in settings:
                kla = jnp.where(np.arange(len(self.names)) == place, settings[f"{name}.kla"], kla)

        def call(tank: Tank, state: Array, feed: Array, flow: Array, kla: Any) -> Any:
            fed = {f"{name}_in": value for name, value in zip(tank.states, jnp.unstack(feed), strict=True)}
            return getattr(tank, method)(state, fed | shared | {"Q": flow, "kla": kla})

        axes = jax.tree.map(lambda leaf: 0 if _is_numeric(leaf) else None, self.tanks)
        return jax.vmap(call, (axes, 0, 0, 0, 0))(self.tanks, stored(contents), stored(feeds), flows, kla)


def alike(tanks: Mapping[str, Tank]) -> list[list[str]]:
    """The names of the tanks, in groups that can be stacked."""
    groups: dict[Any, list[str]] = {}
    for name, tank in tanks.items():
        leaves, tree = jax.tree.flatten(tank)
        forms = tuple(getattr(leaf, "shape", ()) if _is_numeric(leaf) else id(leaf) for leaf in leaves)
        groups.setdefault((tree, forms), []).append(name)
    return list(groups.values())


def _is_number(leaf: Any) -> bool:
    return _is_numeric(leaf) and np.ndim(leaf) == 0 and jnp.result_type(leaf).kind == "f"


def _is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, float) or eqx.is_array(leaf)
