"""How often fits get there from random first guesses, and how often their intervals hold the truth.

Usage: reliability.py guesses | coverage PROBLEM [REPEATS] [METHOD]
"""

import sys

import numpy as np
import pandas as pd
import scipy.signal
from harness import report
from problems import JUDGED, KINETICS, TRAINING_ROWS, sludge, worst_parameter

import jaxuop as uop


def within(factor, values, random):
    return {name: value * factor ** random.uniform(-1, 1) for name, value in values.items()}


def guesses():
    tank, influent, solution, start = sludge()
    for method in ("pinn", "solver"):
        for label, columns in (("all states", solution.columns), ("S_O and S_NH", ["S_O", "S_NH"])):
            random, observed, outcomes = np.random.default_rng(1), solution[:5.0][columns], []
            for _ in range(20):
                model = tank.replace(within(3, KINETICS, random))
                fit = uop.fit(model, influent[:5.0], observed, list(KINETICS), start, method=method)
                outcomes.append((worst_parameter(fit, KINETICS, JUDGED), fit.converged))
            errors, converged = np.array(outcomes).T
            good = errors < 1e-3
            report(
                f"20 guesses, {method}, {label}",
                arrived=good.sum(),
                worst=errors.max(),
                converged=converged.sum(),
                silent_misses=(~good * converged).sum(),
            )


def tank_trial(random):
    times, truth = np.linspace(0, 10, 101), within(1.6, {"k": 1.0}, random)
    model = uop.Tank(uop.Decay(0.1), volume=1)
    return model, truth, uop.examples.tank_load(4), {"start": {"Y": 0}, "times": times}, ["Y"]


def sludge_trial(random):
    tank, influent, solution, start = sludge()
    return (
        tank,
        within(1.6, KINETICS, random),
        influent.iloc[:TRAINING_ROWS],
        {"start": start},
        list(solution),
    )


def bed_trial(random):
    law = uop.Langmuir(q_max=4e-4, K=1500, k_f=0.02)
    bed = uop.Bed(law, 0.0434, 0.74, 40e-3 / 60, 1e-5, solid_density=2460, inlet="fixed")
    truth = within(1.6, {"k_f": 0.06, "D_h": 3e-6}, random)
    return bed, truth, {"C": 0.5e-3}, {"times": np.linspace(0, 12 * 3600, 145)}, ["C"]


def coverage(problem, repeats=200, method="pinn"):
    trial = {"tank": tank_trial, "sludge": sludge_trial, "bed": bed_trial}[problem]
    for correlation in (0.0, 0.8):
        random, tables, converged = np.random.default_rng(2), [], 0
        for _ in range(int(repeats)):
            model, truth, inputs, settings, columns = trial(random)
            clean = uop.simulate(model.replace(truth), inputs, **settings).to_frame()[columns]
            shocks = random.normal(size=(len(clean) + 50, len(columns))) * np.sqrt(1 - correlation**2)
            noise = scipy.signal.lfilter([1], [1, -correlation], shocks, axis=0)[50:]
            fit = uop.fit(model, inputs, clean * (1 + 0.02 * noise), list(truth), method=method, **settings)
            table = fit.parameters.assign(truth=pd.Series(truth)).query("identifiable")
            tables.append(table.truth.between(table.low, table.high))
            converged += fit.converged
        held = pd.concat(tables)
        by_name = held.groupby(level=0).mean().round(2).to_dict()
        report(
            f"coverage, {problem}, {method}, correlation {correlation}",
            covered=held.mean(),
            intervals=len(held),
            converged=converged,
            by_name=by_name,
        )


if __name__ == "__main__":
    {"guesses": guesses, "coverage": coverage}[sys.argv[1]](*sys.argv[2:])
