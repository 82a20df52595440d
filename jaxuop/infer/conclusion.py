"""From an estimate to a `Fit`: its intervals, its states and its checks."""

import dataclasses
import functools

import numpy as np

from ..physics.bed import Bed
from ..physics.bed_mesh import Mesh
from ..solve.choice import stepper_for
from ..solve.integrate import SimulationError, integrate
from .checks import failures, network_gap
from .methods import PINN, Solver
from .objective import has_effect
from .pinn.mlp import MLP
from .posterior import Posterior
from .problem import Problem
from .progress import Progress
from .referee import TIGHT, Referee
from .result import Fit
from .training import Trained


def conclude(
    problem: Problem, method: PINN | Solver, trained: Trained, progress: Progress
) -> tuple[Fit, Mesh | None]:
    """Judge the estimate, and check a network's states against the solver's.

    Also returns the mesh that a bed needs at the estimate, if its own was too coarse.
    """
    effective = trained.felt_at_first | has_effect(problem.observations, trained.estimate.evaluation[1])
    point = np.where(effective, trained.estimate.point, problem.unknowns.first)
    posterior = Posterior.of(problem, trained.estimate._replace(point=point), effective)
    model, runs, gaps, starts, unsolved = problem.model_at(point), [], [], [], []
    solver = (method.solver, method.tolerance) if isinstance(method, Solver) else ()
    referee = Referee(problem, trained.estimate) if isinstance(model.core, Bed) else None
    # A bed's network is more accurate than the solver is by default.
    stepper = stepper_for(model, *solver or (None, TIGHT if referee else None))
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
