"""A model's networks as unknowns: scaled to the record, with a Gaussian prior on each weight."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..physics.model import Model
from ..physics.neural.learner import Learner, Record, learners, map_learners
from ..solve.setup import Setup
from .observations import Observations
from .unknowns import Unknown

NETWORK = "network"
# Each weight is one more direction for the sensitivities, and the search's matrices are dense.
MOST_WEIGHTS = 600


def scale_networks(setups: Sequence[Setup], observations: Observations) -> list[Setup]:
    """The experiments with their untrained networks scaled alike. A trained one keeps its scaling."""
    bare = [sensor.name.rpartition(".")[2] for sensor in observations.sensors]

    def values(name: str) -> Any:
        inputs = [setup.signals.at_edges()[name] for setup in setups if name in setup.signals.names]
        seen = [s for s, short in zip(observations.sensors, bare, strict=True) if name in (s.name, short)]
        # A fault's code must not set the scale.
        samples = [observations.values[s.part].clip(-10 * s.size, 10 * s.size) for s in seen]
        return np.concatenate(inputs or samples or [[_hidden_size(setup, name)] for setup in setups])

    record = Record(values, observations.names, _time_to_change(observations))

    def scale(learner: Learner) -> Learner:
        return learner if np.any(learner.weights) else learner.scaled(record)

    return [setup.with_model(map_learners(scale, setup.model)) for setup in setups]


def weight_unknowns(model: Model, observations: Observations) -> list[Unknown]:
    """An unknown for each weight, searched in standard deviations of its prior."""
    found = learners(model)
    if not found:
        raise ValueError(
            f"`unknown` names {NETWORK!r}, but this {type(model).__name__} has none. "
            "Wrap its kinetics in Hybrid, or its isotherm in HybridIsotherm."
        )
    weights = [pair for one in found for pair in zip(one.weights, one.deviations, strict=True)]
    smaller = "use a smaller network, with fewer processes, species or units"
    if len(weights) > MOST_WEIGHTS:
        raise ValueError(
            f"The network has {len(weights)} weights, past the limit of {MOST_WEIGHTS}: {smaller}."
        )
    if len(observations.values) < len(weights):
        raise ValueError(
            f"The network needs at least {len(weights)} samples, one for each of its weights, and has "
            f"{len(observations.values)}. Give more, {smaller}, or fit the parameters of a known law."
        )
    return [
        Unknown(
            f"{NETWORK}[{place}]",
            float(value),
            "",
            -math.inf,
            math.inf,
            float(size),
            (0.0, 1.0),
            is_weight=True,
        )
        for place, (value, size) in enumerate(weights)
    ]


def _hidden_size(setup: Setup, name: str) -> float:
    """A species' mean at the start or, where it starts at nothing, the model's own scale for it."""
    own = np.array([state.rpartition(".")[2] == name for state in setup.model.states])
    if not own.any():
        return 0.0
    start, scales = (float(np.asarray(vector)[own].mean()) for vector in setup.beginning)
    return start if start > 1e-3 * scales else float(np.nan_to_num(scales))


def _time_to_change(observations: Observations) -> float:
    """The median lag at which a sensor's correlation with itself falls to a half."""
    lags = []
    for sensor in observations.sensors:
        experiment = observations.experiment[sensor.part]
        own = experiment == np.bincount(experiment).argmax()
        times, values = observations.times[sensor.part][own], observations.values[sensor.part][own]
        if np.ptp(times) > 0 and np.ptp(values) > 1e-9 * sensor.size:
            grid = np.linspace(times[0], times[-1], min(4 * len(times), 2048))
            even = np.interp(grid, times, values)
            correlation = np.correlate(even - even.mean(), even - even.mean(), "full")[len(grid) - 1 :]
            lags.append(grid[np.argmax(correlation < correlation[0] / 2)] - grid[0])
    return float(np.median(lags) if lags else np.ptp(observations.times)) or 1.0
