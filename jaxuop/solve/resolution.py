"""The resolution of a bed: guessed from the width of its front, and judged from its solution."""

import contextlib
import dataclasses
import functools
import math
import re
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from ..data.signals import Signals
from ..physics.bed import Bed
from ..physics.bed_mesh import MOST_ELEMENTS, NODES, POINTS, Mesh
from ..physics.model import Model, State
from ..physics.sorption import shell_nodes
from .system import InputVector, System, Values

# A solution is resolved if its series end in terms under this share of the feed...
SMOOTH = 4e-3
# ...or if twice the elements change what it measures by less than this share.
SETTLED = 2e-4
# Where the parameters are hidden by `jit` or `vmap`.
_BLIND = Mesh(16, 8)

_POINT = re.compile(r"x(\d+)\.(?:r(\d+)\.)?")


def first_mesh(model: Model, signals: Signals, mean: InputVector, given: Mapping[str, Any]) -> Model:
    """The model with its bed at the resolution that its front seems to need under these inputs."""
    bed = model.core
    assert isinstance(bed, Bed)
    plain = bed.meshed(Mesh(), None)
    system, values = System.of(model.with_core(plain), signals.names)
    ends = [signals.coefficients[:, 0], signals.coefficients.sum(axis=1)]
    held = [
        [value for name, value in given.items() if name.rpartition(".")[2] == field]
        for field in bed.measurables
    ]
    xp: Any = jnp if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((ends, held))) else np
    peak = xp.concatenate(ends).max(axis=0)
    most = xp.array([xp.array(values or [0.0]).max() for values in held], float)
    arguments = jax.tree.map(_constant, (values, mean, peak, most))
    with jax.core.eval_context() if not any(map(_hidden, arguments)) else contextlib.nullcontext():
        feed, width, depth = _survey(system, *arguments)
    grained = bed.sorption.diffusion_rate() is not None
    if _hidden(width):
        elements, shells = _BLIND.elements, _BLIND.shells
    else:
        feed, width, depth = jax.device_get((feed, width, depth))
        wanted = np.clip(np.nan_to_num(0.08 / width), 2, MOST_ELEMENTS // 8)
        elements, shells = 2 ** math.ceil(math.log2(wanted)), 8 if depth > 0.01 else 16
    return model.with_core(bed.meshed(Mesh(bed.elements or elements, shells if grained else 1), feed))


def _constant(value: Any) -> Any:
    """Under `grad` alone, this recovers the plain value."""
    return jax.lax.stop_gradient(value) if _hidden(value) else value


def _hidden(value: Any) -> bool:
    return isinstance(value, jax.core.Tracer)


@functools.partial(jax.jit, static_argnums=0)
def _survey(system: System, values: Values, mean: InputVector, peak: InputVector, start: Array) -> tuple:
    """The highest concentrations, the front's width in bed lengths, and the grains' Fourier number."""
    model = system.model(values)
    bed: Any = model.core
    law, medium = bed.sorption, bed.medium(model.core_inputs(system.named(mean)))
    dissolved, sorbed = start.reshape(2, -1)
    # A bed that starts loaded releases up to the concentration that would have loaded it so.
    trials = (medium.solids * sorbed)[None] * 10.0 ** -np.arange(12.0)[:, None]
    enough = jax.vmap(lambda C: law.capacity(C, medium) >= sorbed)(trials)
    released = jnp.where(enough, trials, trials[:1]).min(axis=0)
    feed = jnp.maximum(bed.influent(model.core_inputs(system.named(peak))), jnp.maximum(dissolved, released))
    feed = jnp.where(feed > 0, feed, jnp.where(feed.max() > 0, feed.max(), 1.0))
    medium = medium._replace(feed=feed)

    residence = bed.length * bed.porosity / medium.velocity
    capacity = law.capacity(feed, medium)
    # Each resistance widens the front by the inverse of its number of transfer units.
    width = bed.D_h * residence / bed.length**2 + feed / (
        residence * medium.solids * law.uptake(feed, 0 * feed, medium)
    )
    depth = jnp.inf
    if (diffusion := law.diffusion_rate()) is not None:
        depth = diffusion * residence * medium.solids * capacity / feed
        width = width + 1 / (15 * depth)
    # A favourable isotherm holds the front at that width; under a linear one it spreads.
    favour = jnp.nan_to_num(2 * law.capacity(feed / 2, medium) / capacity - 1).clip(1e-9, 1)
    return feed, jnp.minimum(width / favour, jnp.sqrt(width / 2)).min(), jnp.min(depth)


def roughness(model: Model, states: Float[Array | np.ndarray, "times states"], scales: State) -> Any:
    """How much of the profiles the mesh misses: the mean over time of its worst element's share."""
    bed = model.core
    if not isinstance(bed, Bed):
        return 0.0
    contents = bed.contents(10 * states / scales[None])
    worst = [bed.mesh.roughness(field).max(axis=(1, 2)) for field in (contents.C, contents.mean_loading())]
    return ((worst[0] ** 2 + worst[1] ** 2).mean()) ** 0.5


def is_settled(
    model: Model, coarse: Float[np.ndarray, "times names"], fine: Float[np.ndarray, "times names"]
) -> bool:
    """Whether two meshes agree on the outlet."""
    bed: Any = model.core
    change = (fine - coarse)[:, : len(bed.feed)] / bed.feed
    return bool(np.sqrt((change**2).mean(axis=0)).max() < SETTLED)


def finer(model: Model, factor: int = 2) -> Model | None:
    """The model with more elements in its bed, unless the user fixed them or they are at their limit."""
    bed = model.core
    if not isinstance(bed, Bed) or bed.elements or bed.mesh.elements >= MOST_ELEMENTS:
        return None
    mesh = dataclasses.replace(bed.mesh, elements=min(factor * bed.mesh.elements, MOST_ELEMENTS))
    return model.with_core(bed.meshed(mesh, bed.feed))


def regridded(model: Model, start: Any) -> Any:
    """The start on the model's own mesh, if it is the whole state of a bed on another."""
    bed = model.core
    if not isinstance(bed, Bed) or not isinstance(start, Mapping | pd.Series):
        return start
    places = [found.groups("0") for name in start.keys() if (found := _POINT.match(str(name)))]  # noqa: SIM118
    if not places:
        return start
    points, shells = np.array(places, int).max(axis=0) + 1
    source = bed.meshed(Mesh(max(int(points) // NODES, 1), int(shells)), None)
    if source.states.keys() == bed.states.keys() or source.states.keys() - set(start.keys()):
        return start
    state = np.array([start[name] for name in source.states], float)
    contents, mesh = source.contents(state), bed.mesh
    x = ((np.arange(mesh.elements)[:, None] + POINTS) / mesh.elements).ravel()
    C, q = source.mesh.sample(contents.C, x), source.mesh.sample(contents.q, x)
    legendre = np.polynomial.legendre
    modes = np.linalg.solve(legendre.legvander(shell_nodes(len(q)), len(q) - 1), q.reshape(len(q), -1))
    q = legendre.legvander(shell_nodes(mesh.shells), len(q) - 1) @ modes
    moved = np.concatenate([C.ravel(), q.ravel(), contents.fed, contents.passed, state[-1:]])
    return dict(zip(bed.states, moved, strict=True))
