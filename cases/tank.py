"""A stirred tank with first-order decay: the PINN against three networks that know no physics.

It makes the counterparts of Figures 3, 4 and 9 in Li, Spelman and Sansalone (2024), and of their fit to
four data points. All data are simulated: the first ten days train, and the next ten are forecast.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import jaxuop as uop
from jaxuop import learn
from jaxuop.report.figures import add_legend, panels

GUESS = uop.Tank(uop.Decay(0.1), volume=1)
EMPTY = {"Y": 0.0}
TRAINING, FORECAST = np.linspace(0, 10, 101), np.linspace(10.1, 20, 100)


def outlet(loading, times, k=1):
    run = uop.simulate(
        GUESS.replace({"k": k}), uop.examples.tank_load(loading), EMPTY, times, tolerance=1e-10
    )
    return run.to_frame()


def contest(loading, methods, times=TRAINING, **settings):
    inputs, observed, test = (
        uop.examples.tank_load(loading),
        outlet(loading, times),
        outlet(loading, FORECAST),
    )
    return uop.compare(GUESS, inputs, observed, "k", EMPTY, methods, test=test, **settings)


def loadings(schedule):
    """Figure 3. On the left the baselines see the time as an input, as the paper's do."""
    kinds = {"MLP": learn.MLP, "lagged MLP": learn.LaggedMLP, "LSTM": learn.LSTM}
    methods = {label: kind(schedule=schedule) for label, kind in kinds.items()} | {"PINN": "pinn"}
    figure, axes = panels(8, columns=2)
    scores = {}
    for place, axis in enumerate(axes):
        loading, timed = 1 + place // 2, place % 2 == 0
        comparison = contest(loading, methods, time_input=timed)
        comparison.draw(axis, "Y")
        features = "with time as an input" if timed else "without"
        axis.set_title(f"loading {loading}, {features}", fontsize="medium")
        scores[features, loading] = comparison.table["forecast R2"]
    add_legend(figure)
    return figure, pd.DataFrame(scores).T.sort_index().rename_axis(["forecast R2", "loading"])


def convergence(schedule):
    """Figure 4: the losses and k, step by step, by the paper's recipe and by the default one."""
    recipes = {
        "Adam, then L-BFGS": uop.PINN.paper(schedule.steps, schedule.steps),
        "Gauss-Newton": uop.PINN(),
    }
    figure, axes = panels(4, columns=2)
    rows = {}
    for column, (label, recipe) in enumerate(recipes.items()):
        losses, estimates = axes[column], axes[2 + column]
        for colour, k in (("C0", 1), ("C1", 5)):
            fit = uop.fit(GUESS, uop.examples.tank_load(4), outlet(4, TRAINING, k), "k", EMPTY, method=recipe)
            history = fit.history
            for name, style in zip(history.filter(like=" loss"), ("-", "--", ":"), strict=False):
                losses.semilogy(history[name], style, color=colour, label=f"{name}, k = {k}")
            estimates.plot(history["k"], color=colour)
            estimates.axhline(k, color="0.8", zorder=0)
            estimate = fit.parameters.loc["k", "estimate"]
            rows[label, k] = estimate, abs(estimate / k - 1), history.index[-1], fit.converged
        losses.set(title=label, xlabel="step", ylabel="scaled loss [-]")
        estimates.set(xlabel="step", ylabel="k [1/d]")
    add_legend(figure)
    table = pd.DataFrame(rows.values(), pd.MultiIndex.from_tuples(rows, names=["recipe", "k"]))
    return figure, table.set_axis(["estimate", "relative error", "steps", "converged"], axis=1)


def four_points(schedule):
    """Four samples are enough for the PINN, and too few for any baseline."""
    times = np.array([2.0, 4.0, 6.0, 8.0])
    try:
        contest(4, {"MLP": learn.MLP(schedule=schedule)}, times)
    except ValueError as refusal:
        print(refusal)
    comparison = contest(4, "PINN", times)
    return comparison.plot(), comparison.table.assign(k=comparison.estimates.loc["k"])


def lstm_sweep(schedule):
    """Figure 9: whether a larger LSTM, or denser data, does better under loading 4."""
    sizes = {f"{depth} x {width}": (depth, width) for depth, width in ((1, 8), (1, 32), (2, 32), (3, 32))}
    networks = {
        f"LSTM {label}": learn.LSTM(depth=d, width=w, schedule=schedule) for label, (d, w) in sizes.items()
    }
    figure, axes = panels(4, columns=2)
    scores = {}
    for column, (timed, features) in enumerate(((True, "with time as an input"), (False, "without"))):
        by_size, by_data = axes[column], axes[2 + column]
        comparison = contest(4, networks, time_input=timed)
        comparison.draw(by_size, "Y")
        scores[features] = {
            f"{label}, 101 samples": r2 for label, r2 in comparison.table["forecast R2"].items()
        }
        comparison.draw_observed(by_data, "Y")
        for colour, count in (("C4", 26), ("C9", 401), ("C6", 1601)):
            label = f"LSTM 2 x 32, {count} samples"
            dense = contest(4, {label: networks["LSTM 2 x 32"]}, np.linspace(0, 10, count), time_input=timed)
            by_data.plot(dense.entries[label].predictions["training"], colour, lw=1, label=f"{count} samples")
            scores[features][label] = dense.table.loc[label, "forecast R2"]
        by_size.set_title(f"layers x units, {features}", fontsize="medium")
        by_data.set_title(f"training data, {features}", fontsize="medium")
    add_legend(figure)
    return figure, pd.DataFrame(scores).rename_axis("forecast R2")


PARTS = {"figure3": loadings, "figure4": convergence, "four_points": four_points, "figure9": lstm_sweep}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS), help="by default all")
    parser.add_argument("--steps", type=int, default=4000, help="the most for Adam, and for L-BFGS")
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    print("All data are simulated.")
    for name in options.only:
        print(f"\n{PARTS[name].__doc__}")
        figure, table = PARTS[name](learn.Schedule(steps=options.steps))
        print(table.to_string(float_format="{:.6g}".format))
        figure.savefig(options.out / f"tank_{name}.png", dpi=150)
        uop.export(table, options.out / f"tank_{name}.csv")


if __name__ == "__main__":
    main()
