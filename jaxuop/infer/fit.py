"""Calibrate a model."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..data.columns import Table
from ..data.names import suggest
from ..physics.bed_mesh import Mesh
from ..physics.model import Model
from ..solve.choice import stepper_for
from ..solve.cores import serial_algebra
from ..solve.resolution import on_mesh
from ..solve.setup import Start
from .conclusion import conclude
from .estimate import Estimator
from .flexibility import best_width, with_width
from .methods import PINN, Solver
from .pinn.curriculum import train
from .problem import Problem, pose
from .progress import Progress
from .referee import TIGHT, is_precise, other_basins, relative_misfit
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

    def posed(model: Model) -> Problem:
        return pose(model, inputs, observed, unknown, start, times, origin, settings)

    problem = posed(model)
    with serial_algebra(), Progress(problem.unknowns, progress) as recorder:
        return _Course(method, recorder, seed, lambda mesh: posed(on_mesh(model, mesh))).run(problem, starts)


@dataclasses.dataclass
class _Course:
    """A search, and its resumptions where a choice made for the first guess does not suit the estimate."""

    method: PINN | Solver
    progress: Progress
    seed: int
    posed_on: Callable[[Mesh], Problem]
    width: float = 1.0
    """Of the prior on a neural rate's weights."""

    def run(self, problem: Problem, starts: int | None) -> Fit:
        trained = self.search(problem, problem.unknowns.first, starts)
        for _ in range(_REFINEMENTS):
            if (better := best_width(problem, trained.estimate)) == self.width:
                break
            self.width, problem = better, with_width(problem, better)
            trained = self.resume(problem, trained, trained.estimate.point)
        result, trained = self.on_a_fine_mesh(problem, trained)
        for point in other_basins(result.problem, trained.estimate, result.posterior) if starts != 1 else ():
            rival = self.resume(result.problem, trained, point)
            if relative_misfit(problem, rival.estimate) < 0.5 * relative_misfit(problem, trained.estimate):
                return self.on_a_fine_mesh(result.problem, rival)[0]
        return result

    def search(self, problem: Problem, point: Point, starts: int | None) -> Trained:
        if isinstance(self.method, PINN):
            return train(problem, self.method, self.progress, starts, self.seed, point)
        self.progress.stage = "solver"
        stepper = stepper_for(problem.experiments[0].model, self.method.solver, self.method.tolerance)
        estimator = Estimator(
            problem, functools.partial(Integrator, stepper), self.progress, self.method.steps
        )
        felt = estimator.felt_at(point)
        return Trained(*estimator.search(point, starts, self.seed), felt, None)

    def resume(self, problem: Problem, trained: Trained, point: Point) -> Trained:
        again = self.search(problem, point, 1)
        return again._replace(starts=trained.starts, felt_at_first=trained.felt_at_first)

    def on_a_fine_mesh(self, problem: Problem, trained: Trained) -> tuple[Fit, Trained]:
        """The fit. While a bed's mesh biases it, the search goes on with a finer one."""
        result, mesh = conclude(problem, self.method, trained, self.progress)
        for _ in range(_REFINEMENTS):
            if mesh is None:
                break
            if isinstance(self.method, Solver) and is_precise(problem, trained.estimate):
                # Or else the error of the steps would pass for the mesh's, however fine that became.
                self.method = dataclasses.replace(self.method, tolerance=self.method.tolerance or TIGHT)
            problem = with_width(self.posed_on(mesh), self.width)
            trained = self.resume(problem, trained, trained.estimate.point)
            result, mesh = conclude(problem, self.method, trained, self.progress)
        return result, trained
