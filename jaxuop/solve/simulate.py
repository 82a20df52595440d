"""Run a model forwards, or find where it settles."""

from typing import Any

import jax
import jax.core

from ..data.columns import Table
from ..physics.model import Model
from .choice import stepper_for
from .compiled import is_traced
from .integrate import require_start
from .refinement import resolved, traced_run
from .run import Run
from .setup import Setup, Start, is_timed


def simulate(
    model: Model,
    inputs: Table,
    start: Start = None,
    times: Any = None,
    *,
    origin: Any = None,
    tolerance: float | None = None,
    solver: Any = None,
) -> Run:
    """Simulate a model. It works under `jit`, `vmap`, `grad` and `jacfwd`.

    Args:
        model: A unit or a plant.
        inputs: A frame indexed by time, or a mapping from names to numbers, Series or functions of time.
        start: States at the inputs' first time. Those left out take the model's default: the steady state
            under the mean load, or zero in a batch or a bed.
        times: When to report, by default at the inputs' times. Inputs with none begin at time zero.
        origin: The datetime of time zero, where datetimes and numeric times are mixed.
        tolerance: The relative error allowed in a step.
        solver: An adaptive diffrax solver, in place of the one chosen from the model.

    Raises:
        ValueError: For a mistake in the arguments, or if the equations cannot be solved. Under a
            transformation, the latter gives NaN and a false `run.ok`.
    """
    setup = Setup.of(model, inputs, start, times, origin)
    stepper = stepper_for(model, solver, tolerance)
    if not is_traced((setup.values, setup.signals.coefficients, setup.signals.doses, setup.given)):
        setup, states, readings = resolved(setup, stepper, setup.times)
        return setup.result(readings, states=states)
    return traced_run(setup, stepper)


def steady_state(model: Model, inputs: Table) -> dict[str, Any]:
    """The state that a model settles to under the flow-weighted mean load, by name. It serves as a `start`.

    Raises:
        ValueError: If there is none. Under a transformation the values are NaN instead.
    """
    setup = Setup.of(model, inputs, times=None if is_timed(inputs) else [0.0])
    if setup.is_steady is False:
        raise ValueError(f"This {type(model).__name__} starts clean, and has no steady state to find.")
    state = setup.start()[0]
    if isinstance(state, jax.core.Tracer):
        return dict(zip(model.states, state, strict=True))
    return dict(zip(model.states, require_start(state).tolist(), strict=True))
