"""The one loop that trains every PINN, stage by stage."""

import functools
from typing import Any

import numpy as np

from ...solve.choice import stepper_for
from ...solve.compiled import chunk_size, chunks
from ...solve.integrate import read_chunk
from ...solve.resolution import as_network
from ..estimate import Estimate, Estimator, Starts
from ..methods import PINN
from ..noise import first_noise, relearn
from ..problem import Experiment, Launch, Problem
from ..progress import Progress
from ..sensitivities import Integrator
from ..training import NetworkOutput, Trained
from ..unknowns import Point
from .windows import Chain, Windows


def train(
    problem: Problem, method: PINN, progress: Progress, starts: int | None, seed: int, point: Point
) -> Trained:
    """Run the stages in order, each from where the last ended."""
    joint, felt = None, np.zeros(len(problem.unknowns), bool)
    for stage in method.stages:
        progress.stage = stage.name
        if not stage.is_exact:
            from .joint import Joint  # It needs optax, which is slow to import.

            joint = joint or Joint(problem, method.network, point)
            point = joint.train(point, stage, progress)
            continue
        assert isinstance(method.network, Windows)
        chain = functools.partial(Chain, method.network)
        estimator = Estimator(problem.until(stage.horizon), chain, progress, stage.max_steps)
        felt |= estimator.felt_at(point)
        if stage is method.stages[-1]:
            states = functools.partial(_chain_states, problem, method.network)
            return Trained(
                *estimator.search(point, starts, seed), felt, functools.partial(_output, problem, states)
            )
        point = estimator.approach(point).point
    assert joint is not None
    # The solver only judges these parameters and gives their intervals. It does not move them.
    solver = functools.partial(Integrator, stepper_for(problem.experiments[0].model))
    evaluation = tuple(map(np.nan_to_num, Estimator(problem, solver, progress).evaluate(point)))
    noise = first_noise(problem.observations, problem.used)
    noise = relearn(noise, problem.observations.arrays, evaluation[0], alike=False)
    output = functools.partial(_output, problem, lambda _, launch, times: joint.states(launch, times))
    return Trained(Estimate(point, evaluation, noise, True), Starts(), felt, output)  # pyright: ignore


def _chain_states(problem: Problem, network: Windows, place: int, launch: Launch, times: Any) -> Any:
    """Train the networks over the forecast too, with the parameters held."""
    experiment: Experiment = problem.experiments[place]
    pieces, _, rows = experiment.signals.pieces(times)
    chain = Chain(network, experiment.setup.system, problem.observations.names, pieces)
    solved = np.isfinite(chain(launch)[0][-1]).all()
    return chain.states[rows] if solved else np.full((len(times), len(launch.start)), np.nan)


def _output(problem: Problem, network: Any, place: int, launch: Launch, times: Any) -> NetworkOutput:
    experiment, states = problem.experiments[place], network(place, launch, times)
    pieces, _, rows = experiment.signals.pieces(times)
    system, names = as_network(experiment.setup.system), tuple(experiment.model.measurables)
    read = functools.partial(read_chunk, system, names, launch.values)
    parts = chunks((states, pieces.final[rows]), chunk_size(states.shape[1], 2048))
    return states, np.concatenate([np.asarray(read(*part, count))[:count] for count, part in parts])
