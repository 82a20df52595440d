"""Which stepper integrates a model."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..physics.model import Model
from .exponential import Exponential
from .march import Marcher, Status
from .rosenbrock import Rosenbrock
from .steppers import Diffrax, Explicit, Stepper
from .stride import Strider
from .system import System

_BY_STIFFNESS: dict[str, type[Stepper]] = {"mild": Explicit, "banded": Rosenbrock, "diagonal": Exponential}
# With so few states the steps cost less than the call, so accuracy is free.
_TINY = 4


def stepper_for(model: Model, solver: Any = None, tolerance: float | None = None) -> Stepper:
    """The user's choice of solver and tolerance, with the model's own where they made none."""
    if solver is None:
        stepper = _BY_STIFFNESS[model.stiffness]()
    else:
        stepper = solver if isinstance(solver, Stepper) else Diffrax(solver=solver)
    if tolerance is not None and not 0 < tolerance < 1:
        raise ValueError(f"The tolerance is {tolerance}, but must be a small positive number, such as 1e-8.")
    if tolerance is None and type(stepper) is Explicit and solver is None and len(model.states) <= _TINY:
        tolerance = stepper.tolerance / 1000
    floor = 100 * float(jnp.finfo(jnp.result_type(float)).eps)
    return dataclasses.replace(stepper, tolerance=max(tolerance or stepper.tolerance, floor))


def marcher_for(system: System, stepper: Stepper) -> Marcher:
    """The fastest way to `run` a stepper, or to `run_with_tangents`."""
    return Strider(system, stepper) if isinstance(stepper, Rosenbrock) else Marcher(system, stepper)


def over_a_net(program: Callable, system: System, stepper: Stepper, *arguments: Any) -> tuple:
    """Run `program(marcher, *arguments)`, and again with an implicit solver if the model is too stiff.

    Returns the stepper that served, and the program's results, of which the first is a cursor.
    """
    cursor, *results = program(marcher_for(system, stepper), *arguments)
    cursor, net = jax.tree.map(np.asarray, cursor), Diffrax(stepper.tolerance)
    # The net is dense, and so of no use to a bed.
    if cursor.status == Status.TOO_STIFF and stepper != net and not isinstance(stepper, Rosenbrock):
        return over_a_net(program, system, net, *arguments)
    return stepper, cursor, *results
