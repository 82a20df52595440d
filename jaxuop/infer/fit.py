"""Calibrate a model."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..data.columns import Table
from ..data.names import suggest
from ..physics.bed import Bed
from ..physics.bed_mesh import Mesh
from ..physics.model import Model
from ..solve.choice import stepper_for
from ..solve.cores import serial_algebra
from ..solve.resolution import on_mesh
from ..solve.setup import Start
from ..solve.simulate import SimulationError, integrate
from .checks import failures, network_gap
from .estimate import Estimator, has_effect
from .flexibility import best_width, with_width
from .methods import PINN, Solver
from .pinn.curriculum import train
from .pinn.mlp import MLP
from .posterior import Posterior
from .problem import Problem, pose
from .progress import Progress
from .referee import Referee
from .result import Fit
from .sensitivities import Integrator
from .training import Trained
from .unknowns import Interval, Point

_REFINEMENTS = 3
_METHODS = {"pinn": PINN, "solver": Solver}


def fit(
    model: Model,
    inputs: Table | Sequence[Table],
    observed: Table | Sequence[Table],
    unknown: str | Sequence[str],
    start: Start | Sequence[Start] = None,
    times: Any = None,
    method: str | PINN | Solver = "pinn",
    *,
    noise: Mapping[str, float] | float | None = None,
    limits: Mapping[str, float | Interval] | None = None,
    bounds: Mapping[str, Interval] | None = None,
    priors: Mapping[str, Interval] | None = None,
    starts: int | None = None,
    seed: int = 0,
    origin: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Estimate a model's unknowns, and its states, from measurements.

    For several experiments that share parameters, give `observed` as a list, and `inputs`, `start` and
    `times` as lists too where they differ.

    Args:
        model: A unit or a plant, whose present values are the first guess.
        inputs: As for `simulate`. Where they go on past the observations, the fit's states are a forecast.
        observed: A frame, or a mapping to Series, of anything that the model measures. NaN is a gap.
        unknown: Names of parameters, of start states such as `"S_S(0)"`, or `"network"` for a neural ODE's.
        start: As for `simulate`. States left out start near the steady state, by as much as the data say.
        times: When to report the states, by default at the inputs' times.
        method: `"pinn"`, `"solver"`, or their settings.
        noise: Each sensor's standard deviation, in its column's unit. By default it is estimated.
        limits: A sensor's detection limit, or the pair of limits between which it reads.
        bounds: The lowest and highest value of an unknown.
        priors: The range in which an unknown lies with 95% probability. `(0, None)` removes a default prior.
        starts: How many first guesses to try. By default there are more only if the first is in doubt.
        seed: For those guesses.
        origin: The datetime of time zero, where datetimes and numeric times are mixed.
        progress: Whether to show a bar, by default in terminals and notebooks.

    Raises:
        ValueError: For a mistake in the arguments, or if the model has no solution at any start.
    """
    if isinstance(method, str) and method.casefold() in _METHODS:
        method = _METHODS[method.casefold()]()
    if not isinstance(method, PINN | Solver):
        raise ValueError(f"There is no method {method!r}. {suggest(str(method), _METHODS)}")
    if starts is not None and starts < 1:
        raise ValueError(f"`starts` is {starts}, but must be at least 1.")
    settings = {"noise": noise, "limits": limits, "bounds": bounds, "priors": priors}
    run: Any = train if isinstance(method, PINN) else _solve
    posed = functools.partial(
        pose,
        inputs=inputs,
        observed=observed,
        unknown=unknown,
        start=start,
        times=times,
        origin=origin,
        settings=settings,
    )
    problem = posed(model)
    with serial_algebra(), Progress(problem.unknowns, progress) as recorder:

        def resume(problem: Problem, trained: Trained) -> Trained:
            again = run(problem, method, recorder, 1, seed, trained.estimate.point)
            return again._replace(starts=trained.starts, felt_at_first=trained.felt_at_first)

        trained = run(problem, method, recorder, starts, seed, problem.unknowns.first)
        width = 1.0
        # A network's prior was a guess too. The search goes on with the one that the data support.
        for _ in range(_REFINEMENTS):
            if (better := best_width(problem, trained.estimate)) == width:
                break
            width, problem = better, with_width(problem, better)
            trained = resume(problem, trained)
        result, mesh = _conclude(problem, method, trained, recorder)
        # A bed's mesh suited the first guess. If the estimate needs a finer one, the search goes on with it.
        for _ in range(_REFINEMENTS):
            if mesh is None:
                break
            problem = with_width(posed(on_mesh(model, mesh)), width)
            trained = resume(problem, trained)
            result, mesh = _conclude(problem, method, trained, recorder)
    return result


def _solve(
    problem: Problem, method: Solver, progress: Progress, starts: int | None, seed: int, point: Point
) -> Trained:
    progress.stage = "solver"
    stepper = stepper_for(problem.experiments[0].model, method.solver, method.tolerance)
    estimator = Estimator(
        problem, problem.evaluator(functools.partial(Integrator, stepper)), progress, method.steps
    )
    first = estimator.evaluate(point)
    return Trained(*estimator.search(point, starts, seed), has_effect(problem, first[1]), None)


def _conclude(
    problem: Problem, method: PINN | Solver, trained: Trained, progress: Progress
) -> tuple[Fit, Mesh | None]:
    """Judge the estimate, and check a network's states against the solver's.

    Also returns the mesh that a bed needs at the estimate, if its own was too coarse.
    """
    effective = trained.felt_at_first | has_effect(problem, trained.estimate.evaluation[1])
    point = np.where(effective, trained.estimate.point, problem.unknowns.first)
    posterior = Posterior.of(problem, trained.estimate._replace(point=point), effective)
    model, runs, gaps, starts, unsolved = problem.model_at(point), [], [], [], []
    solver = (method.solver, method.tolerance) if isinstance(method, Solver) else ()
    referee = Referee(problem, trained.estimate) if isinstance(model.core, Bed) else None
    # A bed's network is more accurate than the solver is by default.
    stepper = stepper_for(model, *solver or (None, 1e-6 if referee else None))
    for place, experiment in enumerate(problem.experiments):
        launch = experiment.launch(problem.unknowns, point)
        starts.append(dict(zip(model.states, launch.start.tolist(), strict=True)))
        own = experiment.setup.system.model(launch.values) if referee else model
        setup = dataclasses.replace(experiment.setup, model=own, values=launch.values, given=starts[-1])
        # The check covers the observed span too, whatever times the user asked for.
        times = np.append(
            setup.times, np.unique(problem.observations.times[problem.observations.experiment == place])
        )
        try:
            solve = functools.partial(referee.solve, place) if referee else integrate
            states, readings = solve(setup, stepper, times)
        except SimulationError as error:
            unsolved.append(str(error))
            states, readings = (
                np.full((len(times), len(names)), np.nan) for names in (model.states, model.measurables)
            )
        if trained.network is not None:
            solved, (states, readings) = states, trained.network(place, launch, times)
            gaps.append(network_gap(states, solved, launch.scales))
        readings = readings[: len(setup.times)]
        runs.append(setup.result(readings, np.isfinite(readings).all(), states[: len(setup.times)]))
    gap = float(np.max(gaps)) if gaps else None
    mesh = referee.verdict(posterior, gap) if referee and not unsolved else None
    if isinstance(method, PINN) and isinstance(method.network, MLP):
        mesh = None  # It has none, and would gain nothing by training again.
    posterior = referee.widened(posterior) if referee else posterior
    result = Fit(
        method="pinn" if isinstance(method, PINN) else "solver",
        model=model,
        parameters=posterior.table(),
        runs=tuple(runs),
        starts=tuple(starts),
        failures=(*unsolved, *failures(problem, trained.estimate, posterior, gap)),
        gap=gap,
        history=progress.history(),
        tally=trained.starts,
        problem=problem,
        posterior=posterior,
        predicted=trained.estimate.evaluation[0],
    )
    return result, mesh
