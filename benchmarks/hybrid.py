"""A tank whose rate is secretly Monod or Haldane: the hybrid against the baselines, under a new load.

SciPy makes the data. Each method trains on ten days of the outlet, read every half hour, and is then run
under a load that is 30% stronger and has other periods. Errors are relative L2 against the exact outlet.
"""

import argparse
import functools

import numpy as np
import pandas as pd
from harness import report, timed
from scipy.integrate import solve_ivp

import jaxuop as uop

VOLUME, EMPTY = 1000, {"Y": 0.0}
RATES = {"monod": lambda Y: 30 * Y / (4 + Y), "haldane": lambda Y: 40 * Y / (4 + Y + Y**2 / 6)}
T = pd.Index(np.arange(481) / 48, name="t")


def load(strength, periods):
    slow, fast, daily, long = (np.sin(2 * np.pi * T.to_numpy() / period) for period in periods)
    flow, influent = 1000 * (1 + 0.4 * slow + 0.3 * fast), strength * (1 + 0.6 * daily + 0.35 * long)
    return pd.DataFrame({"Q": flow, "Y_in": influent}, T)


def outlet(rate, inputs):
    flow, influent = (functools.partial(np.interp, xp=T.to_numpy(), fp=inputs[c].to_numpy()) for c in inputs)

    def change(t, Y):
        return flow(t) / VOLUME * (influent(t) - Y) - rate(Y)

    solution = solve_ivp(change, (0, T[-1]), [0.0], t_eval=T, rtol=1e-10, atol=1e-10, max_step=T[1])
    return pd.DataFrame({"Y": solution.y[0]}, T)


def measure(law, noise, seeds):
    rate, old, new = RATES[law], load(20, (5, 1.7, 2.5, 6.3)), load(26, (3.1, 1.1, 1.9, 4.3))
    exact, tank = outlet(rate, old), uop.Tank(uop.Hybrid(uop.Decay(1)), VOLUME)
    records = [exact * np.random.default_rng(seed).normal(1, noise, exact.shape) for seed in range(seeds)]

    def train(observed=records[0]):
        return uop.fit(tank, old, observed, "network", EMPTY)

    first, warm = timed(train)[1], timed(train, repeats=3)[1]
    # At exactly zero both rates vanish, and have no ratio.
    seen = np.linspace(exact["Y"].iloc[1:].min(), exact["Y"].max(), 200)
    curves = [train(observed).learned(values=seen) for observed in records]
    worst = [abs(curve["estimate"] / rate(seen) - 1).max() for curve in curves]
    covered = [np.mean((curve["low"] <= rate(seen)) & (rate(seen) <= curve["high"])) for curve in curves]

    methods = ["MLP", "lagged MLP", "LSTM", "neural ODE", "hybrid"]
    loads = {"new": (new, outlet(rate, new))}
    errors = uop.compare(tank, old, records[0], "network", EMPTY, methods, loads=loads).table["new error"]
    report(
        f"hybrid {law}, noise {noise:g}",
        range_seen=[seen[0], seen[-1]],
        worst_rate_error_median=np.median(worst),
        worst_rate_error_max=max(worst),
        draws_within_2_percent=f"{np.sum(np.less(worst, 0.02))}/{seeds}",
        band_coverage=np.mean(covered),
        new_load_error=errors.to_dict(),
        best_baseline_over_hybrid=errors[methods[:3]].min() / errors["hybrid"],
        first_s=first,
        warm_s=warm,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("laws", nargs="*", default=list(RATES), help="monod, haldane, or by default both")
    for law in parser.parse_args().laws:
        measure(law, 0.0, seeds=1)
        measure(law, 0.02, seeds=20)


if __name__ == "__main__":
    main()
