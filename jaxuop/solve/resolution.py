"""The resolution of a bed: guessed from the width of its front, and judged from its solution."""

import dataclasses
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float, PyTree

from ..data.signals import Signals
from ..physics.bed import LEEWAY, Bed
from ..physics.bed_mesh import MOST_ELEMENTS, NODES, Mesh
from ..physics.model import Model, State
from .compiled import program
from .system import InputVector, System, Values

# A solution is resolved if its series end in terms under the first share of the feed. Under the second it
# is too, if a finer mesh has changed the outlet by less than the third.
SMOOTH, ROUGH, _SETTLED = 3e-3, 3e-2, 2e-4
# Up to the first count, spare elements cost less than compiling another mesh. Past the second, a fit does
# better to get near its estimate on a coarser one.
FEW, _MANY = 4, 16
# Where `jit` or `vmap` hides the parameters.
_BLIND = Mesh(8, 16)
# The share of the feed at which the steepness of a front's foot is taken.
_FOOT = 0.1

_POINT = re.compile(r"x(\d+)\.(?:r(\d+)\.)?")


def first_mesh(model: Model, signals: Signals, mean: InputVector, given: Mapping[str, Any]) -> Model:
    """The model with its bed at the resolution that its front seems to need under these inputs."""
    bed: Any = model.core
    system, values = System.of(model.with_core(bed.meshed(Mesh(), None)), signals.names)
    held = [
        [value for name, value in given.items() if name.endswith(f".{field}")] for field in bed.measurables
    ]
    known = revealed((values, mean, signals.coefficients, held))
    xp: Any = jnp if known is None else np
    values, mean, coefficients, held = known or jax.lax.stop_gradient(
        (values, mean, signals.coefficients, held)
    )
    peak = xp.maximum(coefficients[:, 0], coefficients.sum(axis=1)).max(axis=0)
    most = xp.array([xp.array(amounts or [0.0]).max() for amounts in held], float)
    if known is None:
        feed, elements, shells = _survey(system, values, mean, peak, most)[2:], _BLIND.elements, _BLIND.shells
    else:
        with jax.core.eval_context():
            survey = np.asarray(_compiled_survey(system, values, mean, peak, most))
        (wanted, depth), feed = survey[:2].tolist(), survey[2:]
        elements = 2 ** math.ceil(math.log2(np.clip(wanted, FEW, _MANY))) if wanted > 1 else 1
        shells = 12 if depth > 0.015 else 24
    elements, shells = max(elements, bed.mesh.elements), max(shells, bed.mesh.shells)
    mesh = Mesh(bed.elements or elements, shells if bed.sorption.has_shells else 1, len(feed))
    return model.with_core(bed.meshed(mesh, feed))


def revealed(tree: PyTree) -> PyTree | None:
    """The plain values in a tree, which `grad` leaves in sight but `jit` and `vmap` do not."""
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree)):
        return tree
    tree = jax.tree.map(
        lambda leaf: jax.lax.stop_gradient(leaf) if isinstance(leaf, jax.core.Tracer) else leaf, tree
    )
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree)):
        return None
    return jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf, tree)


def _survey(system: System, values: Values, mean: InputVector, peak: InputVector, start: Array) -> Array:
    """The elements that the front needs, the grains' Fourier number, and then the highest concentrations."""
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
    capacity, foot = law.capacity(feed, medium), _FOOT * feed
    sorbed = medium.solids * capacity / feed
    favour = jnp.maximum(jnp.nan_to_num(law.capacity(foot, medium) / capacity / _FOOT), 1)
    # Each resistance widens the front by the inverse of its number of transfer units, in bed lengths.
    spread, depth = bed.D_h * residence / bed.length**2, jnp.inf
    lag = favour * foot / (residence * medium.solids * law.uptake(foot, 0 * foot, medium))
    if law.has_shells:
        depth = law.diffusion_rate * residence * sorbed
        lag = lag + 1 / (15 * depth)
    lag = jnp.nan_to_num(lag * (sorbed / (1 + sorbed)) ** 2)
    # Under a linear isotherm the front spreads as it goes. A favourable one holds it to a pattern whose foot
    # falls off at a steepness s, with (1 + s spread) (1 + s lag) = favour.
    width = spread + lag
    steepness = 2 * (favour - 1) / (width + jnp.sqrt(width**2 + 4 * spread * lag * (favour - 1)))
    wanted = jnp.fmax(0.3 * steepness, 0.62 / jnp.sqrt(width)).max()
    return jnp.concatenate([jnp.stack([wanted, jnp.min(depth)]), feed])


_compiled_survey = program(static=1, runs_briefly=True)(_survey)


def roughness(model: Model, states: Float[Array | np.ndarray, "times states"], scales: State) -> Any:
    """How much of a bed's profiles its mesh misses: the worst element's share, as a mean over time."""
    bed: Any = model.core
    # One JAX array would send each small operation below through JAX, which costs more than the run.
    sizes = np.asarray(scales) if isinstance(states, np.ndarray) else scales
    contents = bed.mesh.contents(states * (LEEWAY / sizes)[None])
    worst = [bed.mesh.roughness(field) for field in (contents.C, contents.mean_loading())]
    return ((worst[0] @ worst[0] + worst[1] @ worst[1]) / len(states)) ** 0.5


def is_resolved(model: Model, rough: float, coarse: np.ndarray | None, fine: np.ndarray) -> bool:
    """Whether a mesh will do, from its roughness and readings, and those of any coarser one."""
    if rough < SMOOTH or rough > ROUGH or coarse is None:
        return rough < SMOOTH
    bed: Any = model.core
    change = (fine - coarse)[:, : len(bed.feed)] / bed.feed
    return bool(np.sqrt((change**2).mean(axis=0)).max() < _SETTLED)


def finer(model: Model, rough: float = 0.0) -> Model | None:
    """The model with more elements in its bed, unless the user fixed them or they are at their limit."""
    bed = model.core
    if not isinstance(bed, Bed) or bed.elements or bed.mesh.elements >= MOST_ELEMENTS:
        return None
    elements = min((4 if rough > ROUGH else 2) * bed.mesh.elements, MOST_ELEMENTS)
    return on_mesh(model, dataclasses.replace(bed.mesh, elements=elements))


def regridded(model: Model, start: Mapping[str, Any] | pd.Series) -> dict[str, Any] | None:
    """If a start is the whole state of a bed on any mesh, that state on the model's own."""
    bed = model.core
    if not isinstance(bed, Bed) or "bed_volumes" not in start:
        return None
    places = [found.groups("0") for name in start.keys() if (found := _POINT.match(str(name)))]  # noqa: SIM118
    points, shells = np.array(places or [[0, 0]], int).max(axis=0) + 1
    source = bed.meshed(Mesh(max(int(points) // NODES, 1), int(shells), bed.mesh.solutes), None)
    if source.states.keys() != set(start.keys()):
        return None
    if source.mesh == bed.mesh:
        return dict(start)
    state = np.array([[start[name] for name in source.states]], float)
    return dict(zip(bed.states, source.mesh.transfer(state, bed.mesh)[0], strict=True))


def on_mesh(model: Model, mesh: Mesh) -> Model:
    """The model with its bed on this mesh. No simulation of it then takes a coarser one."""
    bed: Any = model.core
    return model.with_core(bed.meshed(mesh, bed.feed))


def as_network(system: System) -> System:
    """The system with tanh networks in its bed's elements, for the derivatives in x and for the outlet."""
    model = jax.tree.unflatten(system.tree, system.leaves)
    if not isinstance(bed := model.core, Bed):
        return system
    model = on_mesh(model, dataclasses.replace(bed.mesh, network=True))
    return dataclasses.replace(system, tree=jax.tree.structure(model))


def mesh_of(model: Model) -> Mesh:
    """The mesh of the model's bed."""
    bed: Any = model.core
    return bed.mesh


def finest(models: Iterable[Model]) -> Mesh:
    """A mesh that is as fine as that of any of these beds."""
    return Mesh(*map(max, zip(*(dataclasses.astuple(mesh_of(model)) for model in models), strict=True)))
