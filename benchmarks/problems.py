"""The benchmark problems, read from the folder of reference solutions."""

import functools

import numpy as np
import pandas as pd
from harness import shared

import jaxuop as uop

KINETICS = dict(list(uop.ASM1().parameters.items())[:14])
JUDGED = ["mu_H", "K_S", "K_OH", "b_H", "k_h", "K_X", "k_a"]
FIRST_GUESS = {
    name: value * factor for (name, value), factor in zip(KINETICS.items(), [2, 0.5] * 7, strict=True)
}
TRAINING_ROWS = 481


@functools.cache
def reference(name):
    return pd.read_csv(shared() / "reference" / f"{name}.csv", index_col=0)


def sludge():
    """The tank with its true parameters, its influent, its true states and its start."""
    solution = reference("sludge_rain_solution")
    tank = uop.Tank(uop.ASM1(), volume=1333, kla=84)
    return tank, reference("sludge_rain_influent"), solution, solution.iloc[0].to_dict()


def error(run, truth, rows=slice(None)):
    """The relative L2 error of the worst state that varies."""
    true = truth.to_numpy()[: len(run.t)][rows]
    gap = run.to_frame()[truth.columns].to_numpy()[rows] - true
    varies = true.std(axis=0) > 0
    return (np.linalg.norm(gap[:, varies], axis=0) / np.linalg.norm(true[:, varies], axis=0)).max()


def worst_parameter(fit, truth, names):
    return max(abs(fit.parameters.estimate[name] / truth[name] - 1) for name in names)
