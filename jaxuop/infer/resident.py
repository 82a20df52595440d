"""A descent as one program, which stays on an accelerator from its first step to its last.

Records are padded to a power of two, so that those of similar length share the program.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from ..solve.compiled import room_for
from ..solve.system import System
from .launch import Launch, Opening
from .noise import Noise
from .objective import Descent, Evaluation, Objective
from .problem import Predictor, Problem, Readings
from .progress import Log, Progress
from .unknowns import Point


class _Experiment(NamedTuple):
    system: System
    steady: bool
    opening: Opening
    members: Int[np.ndarray, " own"]
    predict: Callable[[Launch], Readings]
    rows: Int[np.ndarray, " samples"]
    """The piece that ends on each of its samples, and -1 for the samples of others."""


def descend_on_device(
    problem: Problem,
    predictors: Sequence[Predictor],
    objective: Objective,
    start: tuple[Point, Noise],
    descent: Descent,
    progress: Progress,
) -> tuple[Point, Noise, int]:
    """The point and the noise that `Objective.minimise` reaches from the start, and the steps it took.

    A point at which a predictor would have to grow, or to change its solver, counts as having no solution.
    """
    (point, noise), count = start, len(problem.used)
    size, experiments = room_for(count), []
    for one, predictor, (_, own, pieces, _) in zip(
        problem.experiments, predictors, problem.schedules, strict=True
    ):
        rows, setup = np.full(size, -1), one.setup
        rows[own] = pieces
        experiments.append(
            _Experiment(setup.system, setup.is_steady, one.opening, one.members, predictor.traceable(), rows)
        )
    log = Log.of(descent.max_steps + 1, len(point), ["data"])
    descent = descent._replace(rough=np.asarray(descent.rough), max_steps=np.asarray(descent.max_steps))
    point, (noise, log), steps = jax.device_get(
        _descend(experiments, _padded(objective, size), point, _resized(noise, size), descent, log)
    )
    progress.take(log._replace(length=log.length - 1))  # The host goes on from the last, and notes it.
    return point.astype(float), _resized(noise, count), int(steps)


def _sized(samples: np.ndarray, size: int, fill: Any) -> np.ndarray:
    return np.append(samples[:size], np.full(max(size - len(samples), 0), fill))


def _resized(noise: Noise, size: int) -> Noise:
    shape, trust = (_sized(samples, size, 1.0) for samples in (noise.shape, noise.trust))
    return noise._replace(shape=shape, trust=trust, counted=_sized(noise.counted, size, False))


def _padded(objective: Objective, size: int) -> Objective:
    """With further samples that count for nothing, of a sensor past the last."""
    measured = objective.measured
    fills = {"values": 0.0, "sizes": 1.0, "censored": 0.0, "sensor": len(measured.typical)}
    samples = {name: _sized(getattr(measured, name), size, fill) for name, fill in fills.items()}
    measured = measured._replace(**samples, ranks=np.arange(room_for(len(measured.ranks))))
    return Objective(measured, _sized(objective.used, size, False), objective.coordinates)


@eqx.filter_jit
def _descend(
    experiments: list[_Experiment], objective: Objective, point: Any, noise: Noise, descent: Descent, log: Log
) -> tuple:
    measured, _, coordinates = objective

    def evaluate(point: Point) -> Evaluation:
        predicted: Any = measured.values
        jacobian: Any = jnp.zeros((len(predicted), len(point)))
        for system, steady, opening, members, predict, rows in experiments:
            own = coordinates.values(point)[members], coordinates.slopes(point)[members]
            readings, slopes = predict(opening.traced_launch(system, steady, *own))
            predicted = jnp.where(rows < 0, predicted, readings[rows, measured.sensor])
            block = jnp.where(rows[:, None] < 0, 0, slopes[rows, :, measured.sensor])
            jacobian = jacobian.at[:, members].add(block)
        return predicted, jacobian

    found = objective.minimise(evaluate, point, noise, descent, log)
    return found.x, found.weights, found.steps
