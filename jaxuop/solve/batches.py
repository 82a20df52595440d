"""Many runs at once on this process's devices, by programs that serve a record of any length."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..data.signals import Pieces
from ..physics.model import State
from .compiled import chunks, fused, in_turn
from .integrate import read_chunk
from .march import Cursor, Marcher, Status
from .setup import begin
from .steady import settle
from .system import InputVector, System, Values

CHUNK = 256


def begin_together(system: System, steady: bool, *arguments: Any) -> tuple[Array, Array]:
    """The start state and the scales of each member, from its values, mean inputs and named states."""
    return _for_all(_begin, len(arguments[0]), system, steady)(*arguments)


def run_together(
    marcher: Marcher,
    names: tuple[str, ...],
    values: Float[Array | np.ndarray, "members values"],
    starts: Float[Array | np.ndarray, "members states"],
    scales: Float[Array | np.ndarray, "members states"],
    pieces: Pieces,
) -> tuple[Float[np.ndarray, "pieces members names"], Bool[np.ndarray, " members"]]:
    """What the named sensors read at the end of each piece, and whether each member got that far.

    `pieces` has the members on its second axis. Nothing leaves the devices until every chunk is queued.
    """
    members, parts = len(values), []
    advance = _for_all(_advance, members, marcher, names)
    carry = starts, np.full(members, np.inf), np.ones(members, bool)
    for count, part in chunks(pieces, CHUNK):
        part = jax.tree.map(lambda array: array.swapaxes(0, 1), part)
        *carry, readings = advance(values, scales, part, np.full(members, count), *carry)
        parts.append(readings)
    readings = np.concatenate(jax.device_get(parts), axis=1).swapaxes(0, 1)
    return readings[: len(pieces.length)], np.asarray(carry[-1])


def _begin(system: System, steady: bool, values: Values, mean: InputVector, named: Any, chosen: State) -> Any:
    return begin(system, values, mean, settle(system, values, mean) if steady else 0 * chosen, named, chosen)


def _advance(
    marcher: Marcher,
    names: tuple[str, ...],
    values: Values,
    scales: State,
    pieces: Pieces,
    count: Any,
    state: State,
    length: Any,
    ok: Any,
) -> tuple:
    count, cursor = count * (ok & jnp.isfinite(state).all()), Cursor.at(state, length)
    if jax.default_backend() == "cpu":
        cursor, states = fused(marcher.run)(values, scales, pieces, count, cursor)
    else:
        real = jnp.arange(CHUNK) < count
        pieces = pieces._replace(length=pieces.length * real, dose=pieces.dose * real[:, None])
        cursor, states = marcher.run_in_step(values, scales, pieces, cursor)
    readings = read_chunk(marcher.system, names, values, states, pieces.final, count)
    return cursor.state, cursor.length, (count > 0) & (cursor.status == Status.OK.value), readings


@functools.lru_cache(maxsize=32)
def _for_all(function: Callable, members: int, *static: Any) -> Callable:
    """`function` for every member, shared out if the devices can have equal shares."""
    batch = jax.vmap(in_turn(functools.partial(function, *static)))
    if jax.local_device_count() == 1 or members % jax.local_device_count():
        return jax.jit(batch)
    mesh = jax.sharding.Mesh(jax.local_devices(), ("members",))
    split, sharding = jax.P("members"), jax.NamedSharding(mesh, jax.P("members"))
    sharded = jax.jit(jax.shard_map(batch, mesh=mesh, in_specs=split, out_specs=split, check_vma=False))
    return lambda *arguments: sharded(*jax.device_put(arguments, sharding))
