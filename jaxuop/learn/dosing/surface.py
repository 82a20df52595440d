"""Smooth functions of a few inputs, of no set form: small networks, each blind to one fold of the records."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from ...infer.least_squares import Quadratic, least_squares

Rows = Float[np.ndarray, "rows inputs"]
Values = Float[np.ndarray, " rows"]
Weights = Float[np.ndarray, " weights"]

FOLDS = 5
_UNITS = 8
# A Gaussian prior of unit variance on each weight, against errors of unit variance.
_PRIOR = 1.0


def folds(count: int) -> Int[np.ndarray, " rows"]:
    """Each row's fold. Folds are long blocks of time, since neighbouring rows are near copies."""
    return np.arange(count) * 3 * FOLDS // count % FOLDS


@dataclass(frozen=True)
class Surface:
    """An ensemble of networks with one tanh layer beside a linear term."""

    members: Float[np.ndarray, "folds weights"]

    def __call__(self, rows: Rows) -> Float[np.ndarray, "folds rows"]:
        return np.stack([_network(weights, rows)[0] for weights in self.members])

    def unseen(self, rows: Rows, fold: Int[np.ndarray, " rows"]) -> Values:
        """Each row's value from the member that did not train on its fold."""
        return self(rows)[fold, np.arange(len(rows))]


def fit_network(rows: Rows, targets: Values, mix: Any, start: Weights | int, steps: int = 30) -> Weights:
    """Minimise `|mix @ network(rows) - targets|^2` with the prior, by Levenberg-Marquardt.

    Args:
        rows: Standardised inputs.
        targets: What to match, divided by its noise.
        mix: A sparse matrix from the rows' values to the targets.
        start: The first weights, or a seed to draw them from.
        steps: The most steps.
    """
    size = rows.shape[1] + 1
    if isinstance(start, int):
        hidden = np.random.default_rng(start).normal(0, size**-0.5, _UNITS * size)
        start = np.concatenate([hidden, np.resize([0.1, -0.1], _UNITS), np.zeros(size)])

    def evaluate(weights: Weights) -> tuple[Values, Rows]:
        values, hidden = _network(weights, rows)
        padded = np.column_stack([rows, np.ones(len(rows))])
        slopes = (1 - hidden**2) * weights[_UNITS * size : -size]
        inner = (padded[:, :, None] * slopes[:, None, :]).reshape(len(rows), -1)
        return mix @ values - targets, mix @ np.column_stack([inner, hidden, padded])

    def penalised(weights: Weights, evaluation: tuple[Values, Rows], _: None) -> Quadratic:
        error, jacobian = evaluation
        # A heavy-tailed loss, so that a sensor's spikes cannot bend the surface.
        soft = np.sqrt(1 + (error / 2) ** 2)
        scaled = jacobian / np.sqrt(soft)[:, None]
        return Quadratic(
            4 * (soft - 1).sum() + _PRIOR * weights @ weights / 2,
            jacobian.T @ (error / soft) + _PRIOR * weights,
            scaled.T @ scaled + _PRIOR * np.eye(len(weights)),
        )

    search = least_squares(evaluate, start, quadratic=penalised, max_steps=steps, cost_tolerance=1e-4)
    return np.asarray(search.x)


def fit_surface(
    rows: Rows, targets: Values, mix: Any, fold: Int[np.ndarray, " targets"], seed: int
) -> Surface:
    """One `fit_network` for each fold, from its own start and without that fold's targets."""
    kept = [np.flatnonzero(fold != each) for each in range(FOLDS)]
    return Surface(np.stack([fit_network(rows, targets[k], mix[k], seed + i) for i, k in enumerate(kept)]))


def _network(weights: Weights, rows: Rows) -> tuple[Values, Float[np.ndarray, "rows units"]]:
    size = rows.shape[1] + 1
    inner, outer, linear = np.split(weights, [_UNITS * size, -size])
    inner = inner.reshape(size, _UNITS)
    hidden = np.tanh(rows @ inner[:-1] + inner[-1])
    return hidden @ outer + rows @ linear[:-1] + linear[-1], hidden
