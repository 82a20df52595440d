"""Calibrate an aerated ASM1 tank on five days with a PINN, and forecast the next nine through rain.

With no files, the influent and the observations are simulated. `--paper` adds the baselines and the
counterparts of Figures 5 and 6 and Table 1 in Li, Spelman and Sansalone (2024).
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import jaxuop as uop
from jaxuop.data.clock import Clock
from jaxuop.report.metrics import r2

KINETIC = "mu_H K_S K_OH K_NO b_H eta_g eta_h k_h K_X mu_A K_NH b_A K_OA k_a".split()  # noqa: SIM905
SHOWN = ["S_S", "S_NH", "S_ND", "S_O", "X_BH", "X_S", "X_I", "X_ND"]
HIDDEN = ["S_S", "X_BH", "X_S", "X_I", "X_ND"]
WEATHER = {"dry": (5, 7), "rain": (7, 11), "after": (11, np.inf)}
# The paper's Table 1.
PAPER = {"mu_H": 3.950, "K_S": 10.62, "K_OH": 0.060, "b_H": 0.309, "k_h": 2.908, "K_X": 0.008, "k_a": 0.050}


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--influent", type=Path, help="a table of the flow Q and the 13 species")
    parser.add_argument("--observed", type=Path, help="a table of what was measured in the tank")
    parser.add_argument("--volume", type=float, default=1333, help="in m3 (default %(default)s)")
    parser.add_argument("--kla", type=float, default=84, help="in 1/d (default %(default)s)")
    parser.add_argument("--days", type=float, default=5, help="how many to train on (default %(default)s)")
    parser.add_argument("--unknown", nargs="+", default=KINETIC, help="by default the 14 kinetic parameters")
    parser.add_argument("--noise", type=float, default=0, help="on simulated observations, such as 0.02")
    parser.add_argument("--paper", action="store_true", help="add the baselines and the paper's figures")
    parser.add_argument("--steps", type=int, default=12000, help="the most that a baseline trains for")
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()
    if options.observed and (not options.influent or options.paper or options.noise):
        parser.error("--observed needs its --influent, and goes with neither --paper nor --noise")
    if not (options.days > 0 and options.noise >= 0):
        parser.error("--days must be positive, and --noise cannot be negative")
    return options


def simulated(truth, influent, unknown):
    """The tank's true course from a known start, and a first guess with every unknown a factor of 2 off."""
    start = uop.steady_state(truth, influent.bfill().iloc[0].to_dict())
    states = uop.simulate(truth, influent, start, tolerance=1e-10).to_frame()[list(truth.states)]
    guesses = {name: truth.find(name)[0].value * (2, 0.5)[place % 2] for place, name in enumerate(unknown)}
    return states, start, truth.replace(guesses)


def against_truth(fit, truth):
    table = fit.parameters[["estimate"]].dropna()
    table.insert(0, "true", [truth.find(name)[0].value for name in table.index])
    return table.assign(**{"off [%]": 100 * abs(table["estimate"] / table["true"] - 1)})


def reproduce_paper(options, tank, influent, start, observed, later, table):
    """Table 1, the forecast against the baselines', and the states that two sensors reveal."""
    table = table.assign(paper=pd.Series(PAPER))
    table["paper off [%]"] = 100 * abs(table["paper"] / table["true"] - 1)
    show("Table 1: the parameters, beside the paper's", table)
    uop.export(table, options.out / "sludge_table1.csv")

    schedule = uop.learn.Schedule(steps=options.steps)
    networks = {"MLP": uop.learn.MLP, "lagged MLP": uop.learn.LaggedMLP, "LSTM": uop.learn.LSTM}
    methods = {label: kind(schedule=schedule) for label, kind in networks.items()} | {"PINN": "pinn"}
    comparison = uop.compare(tank, influent, observed, options.unknown, start, methods, test=later)
    show("Figure 5: all states observed", comparison.table)
    show("Mean R2 of the plotted states, by weather", by_weather(comparison))
    comparison.plot(SHOWN).savefig(options.out / "sludge_figure5.png", dpi=150)

    sensors = ["S_O", "S_NH"]
    partial = uop.compare(tank, influent, observed[sensors], options.unknown, start, "PINN", test=later)
    scores = partial.scores.xs(("PINN", "forecast")).loc[sensors + HIDDEN]
    show("Figure 6: the forecast, with only S_O and S_NH observed", scores)
    print(f"Mean R2 of the hidden states: {scores['R2'][HIDDEN].mean():.6f} (the paper: 0.82)")
    partial.plot(sensors + HIDDEN).savefig(options.out / "sludge_figure6.png", dpi=150)


def by_weather(comparison):
    rows, first = {}, comparison.samples["training"]["t"].min()
    for label in comparison.entries:
        samples = comparison.predicted(label, "forecast").query("sensor in @SHOWN")
        rows[label] = {}
        for weather, days in WEATHER.items():
            groups = samples[(samples["t"] - first).between(*days, "right")].groupby("sensor")
            rows[label][weather] = pd.Series([r2(own["value"], own["predicted"]) for _, own in groups]).mean()
    return pd.DataFrame(rows).T


def show(title, table):
    print(f"\n{title}\n{table.rename_axis(None).to_string(float_format='{:.5g}'.format)}")


def main():
    options = arguments()
    truth = uop.Tank(uop.ASM1(), options.volume, options.kla)
    influent = uop.read(options.influent) if options.influent else uop.examples.rain_influent()
    print(f"Influent: {options.influent or 'simulated'}. Observations: {options.observed or 'simulated'}.\n")
    if options.observed:
        record, start, tank = uop.read(options.observed), None, truth
    else:
        record, start, tank = simulated(truth, influent, options.unknown)

    clock = Clock.for_times("d", [influent.index])
    days = clock.numbers(record.index, "the observations")
    early = days <= days.min() + options.days + 1e-6
    observed, later = record[early], record[~early]
    if options.noise:
        observed = observed * np.random.default_rng(0).normal(1, options.noise, observed.shape)
    if len(later):
        result = uop.compare(tank, influent, observed, options.unknown, start, "PINN", test=later)
        fit = result["PINN"]
    else:
        result = fit = uop.fit(tank, influent, observed, options.unknown, start)
    print(fit)

    table = None if options.observed else against_truth(fit, truth)
    if table is not None:
        show("Against the values that made the observations", table)
    options.out.mkdir(parents=True, exist_ok=True)
    uop.export(fit.parameters, options.out / "sludge_parameters.csv")
    result.plot(None if options.observed else SHOWN).savefig(options.out / "sludge.png", dpi=110)
    if len(later):
        show("The forecast, against the observations held back", result.scores.xs(("PINN", "forecast")))
    if options.paper:
        reproduce_paper(options, tank, influent, start, observed, later, table)
    print(f"\nWrote the figures and tables to {options.out}/.")
    return 0 if fit.converged else 1


if __name__ == "__main__":
    try:
        raise SystemExit(main())
    except (ValueError, OSError) as error:
        raise SystemExit(f"Error: {error}") from None
