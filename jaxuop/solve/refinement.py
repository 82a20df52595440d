"""Runs in which a bed's mesh is refined until it resolves the front. Other models pass straight through."""

import contextlib
import dataclasses
import functools
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ..physics.bed import Bed
from .integrate import SimulationError, integrate, traced_rows
from .march import Marcher
from .resolution import ROUGH, SMOOTH, finer, is_resolved, mesh_of, on_mesh, revealed, roughness
from .run import Run
from .setup import Setup
from .steppers import Stepper

_TOO_SHARP = (
    "The bed's front is too sharp for the finest mesh. Check the units of D_h and of the rate of sorption, "
    "or raise D_h: a Peclet number over a few thousand hardly changes a breakthrough curve."
)


def resolved(
    setup: Setup, stepper: Stepper, times: Float[np.ndarray, " times"]
) -> tuple[Setup, Float[np.ndarray, "times states"], Float[np.ndarray, "times names"]]:
    """As `integrate`, with a bed's mesh refined until it resolves the front. Also returns that setup."""
    bed, coarse, failures = setup.model.core, None, 0
    if not isinstance(bed, Bed) or bed.elements:
        return setup, *integrate(setup, stepper, times)
    while True:
        try:
            states, readings = integrate(setup, stepper, times)
            rough = roughness(setup.model, states, setup.beginning[1])
            if is_resolved(setup.model, rough, coarse, readings):
                return setup, states, readings
        except SimulationError:
            # Too coarse a mesh can fail, but a faulty law fails on any.
            if (failures := failures + 1) == 3:
                raise
            rough, readings = np.inf, None
        if (model := finer(setup.model, rough)) is None:
            raise SimulationError(_TOO_SHARP)
        setup, coarse = setup.with_model(model), readings


def traced_run(setup: Setup, stepper: Stepper) -> Run:
    """The run under a transformation.

    Under `grad` alone a plain run picks a bed's mesh. Under `jit` or `vmap`, a fine one stands in reserve.
    """
    bed = setup.model.core
    if not isinstance(bed, Bed) or bed.elements:
        return _traced(setup, stepper)[0]
    parts = setup.model, setup.signals.coefficients, setup.signals.doses, setup.mean, setup.given
    if (known := revealed(parts)) is not None:
        model, coefficients, doses, mean, given = known
        signals = dataclasses.replace(setup.signals, coefficients=coefficients, doses=doses)
        failed = True
        with jax.core.eval_context(), contextlib.suppress(SimulationError):
            plain = dataclasses.replace(setup, signals=signals, mean=mean, stated=given or None).with_model(
                model
            )
            mesh = mesh_of(resolved(plain, stepper, setup.times)[0].model)
            bed, failed = bed.meshed(mesh, bed.feed), False
        run = _traced(setup.with_model(setup.model.with_core(bed)), stepper)[0]
        return _failed(run, failed)
    run, rough = _traced(setup, stepper)
    needed = rough >= SMOOTH
    mesh = dataclasses.replace(bed.mesh, elements=8 * bed.mesh.elements)
    fine, rough = _traced(setup.with_model(on_mesh(setup.model, mesh)), stepper, needed)
    assert run.profiles is not None
    run = dataclasses.replace(run, profiles=run.profiles.on(mesh))
    run = jax.tree.map(functools.partial(jnp.where, needed), fine, run)
    return _failed(run, needed & ~(rough < ROUGH))


def _traced(setup: Setup, stepper: Stepper, wanted: Any = None) -> tuple[Run, Any]:
    """The run under a transformation, and a bed's roughness. A run that is not `wanted` fails at once."""
    pieces, _, rows = setup.signals.pieces(setup.times)
    (state, scales), values = setup.start(), setup.values
    if wanted is not None:
        values, pieces, state = jax.tree.map(
            lambda leaf: jnp.where(wanted, leaf, jax.lax.stop_gradient(leaf)), (values, pieces, state)
        )
        state = jnp.where(wanted, state, jnp.nan)
        setup = dataclasses.replace(setup, model=setup.system.model(values))
    marcher, names = Marcher(setup.system, stepper), tuple(setup.model.measurables)
    states, readings, ok = traced_rows(marcher, names, values, scales, pieces, state, rows)
    rough = 0.0
    if isinstance(setup.model.core, Bed):
        rough = roughness(setup.model, jax.lax.stop_gradient(states), scales)
    return setup.result(readings, ok, states), rough


def _failed(run: Run, failed: Any) -> Run:
    spoil = functools.partial(jnp.multiply, jnp.where(failed, jnp.nan, 1.0))
    profiles = jax.tree.map(spoil, run.profiles)
    return dataclasses.replace(
        run, values=spoil(run.values), ok=run.ok & ~jnp.asarray(failed), profiles=profiles
    )
