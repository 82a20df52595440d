"""How freely a network may bend: the width of its weights' prior, chosen by the evidence (MacKay 1992).

Too narrow a prior bends a sharp law and leaves it outside its band. Too wide a one lets noise through.
"""

import dataclasses
from typing import Any

import numpy as np

from .estimate import Estimate
from .noise import likelihood
from .problem import Problem
from .unknowns import Unknowns

_WIDTHS = 2.0 ** np.arange(-3, 4.5, 0.5)


def best_width(problem: Problem, estimate: Estimate) -> float:
    """The upper end of the widths that the data support, with the model linearised about the estimate."""
    # The evidence takes the misfit for noise. Where it is the model's, the network would bend to follow it.
    if not problem.unknowns.weights.any() or estimate.noise.astray.any():
        return 1.0
    (predicted, jacobian), (centre, precision) = estimate.evaluation, problem.unknowns.prior
    _, slope, weight = likelihood(estimate.noise, problem.observations, predicted)
    # A square root of the curvature, since exact data would square it past what a float resolves.
    root = np.linalg.qr(jacobian * np.sqrt(weight)[:, None], mode="r")
    gradient, offset = slope @ jacobian, estimate.point - centre

    def surprise(width: float) -> float:
        prior = np.where(problem.unknowns.weights, width**-2, np.maximum(precision, 1e-4))
        total: Any = np.linalg.qr(np.vstack([root, np.diag(np.sqrt(prior))]), mode="r")
        gain = np.linalg.solve(total.T, gradient + prior * offset)
        volume = 2 * np.log(abs(total.diagonal())).sum() - np.log(prior).sum()
        # The last term keeps the width near one where the data do not say.
        return prior @ offset**2 - gain @ gain + volume + np.log(width) ** 2

    surprises = np.array([surprise(width) for width in _WIDTHS])
    # The width is itself uncertain. Erring wide costs little, but erring narrow makes the band false.
    plausible = _WIDTHS[~(surprises > surprises.min() + 3.84)]
    return float(min(plausible[-1], 2 * _WIDTHS[surprises.argmin()]))


def with_width(problem: Problem, width: float) -> Problem:
    """The problem with a prior of this width on its weights."""
    members = (
        dataclasses.replace(m, prior=(0.0, width)) if m.is_weight else m for m in problem.unknowns.members
    )
    return dataclasses.replace(problem, unknowns=Unknowns(tuple(members)))
