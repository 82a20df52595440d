"""Calibrate ASM1 from a respirometer: batches with doses of substrate, and the oxygen uptake rate alone.

The measurements are simulated, with 3% noise, from parameters that the fit is not told.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import jaxuop as uop

HOUR = 1 / 24
TRUTH = {"mu_H": 5.2, "K_S": 7.0, "b_H": 0.42, "Y_H": 0.62, "mu_A": 0.7, "K_NH": 0.6}
SLUDGE = {"X_BH": 900.0, "X_BA": 60.0, "X_S": 10.0, "S_NH": 12.0, "S_ALK": 14.0}
# Heterotrophs need ammonia to grow, and the nitrifiers take 7 g/m3 of it an hour. So the first batch has
# enough to last. In the second it runs low once, which shows K_NH, and more comes with the substrate.
BATCHES = [
    {
        "Q": 0,
        "S_S_dose": pd.Series({1 * HOUR: 40.0, 3.5 * HOUR: 120.0}),
        "S_NH_dose": pd.Series({1 * HOUR: 55.0}),
    },
    {
        "Q": 0,
        "S_S_dose": pd.Series({5 * HOUR: 15.0}),
        "S_NH_dose": pd.Series({1 * HOUR: 8.0, 5 * HOUR: 20.0}),
    },
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=["pinn", "solver"], default="pinn")
    parser.add_argument("--out", type=Path, default=Path("results"), help="the folder for the figures")
    arguments = parser.parse_args()

    respirometer = uop.Tank(uop.ASM1(), volume=0.002, oxygen=4.0)
    times, random = np.linspace(0, 7 * HOUR, 211), np.random.default_rng(0)
    observed = []
    for doses in BATCHES:
        uptake = uop.simulate(respirometer.replace(TRUTH), doses, SLUDGE, times).to_frame()[["OUR"]]
        observed.append(uptake * random.normal(1, 0.03, uptake.shape))

    unknown = [*TRUTH, "X_BH(0)", "X_BA(0)"]
    start = SLUDGE | {"X_BH": 1500.0, "X_BA": 100.0}
    fit = uop.fit(respirometer, BATCHES, observed, unknown, start, times, arguments.method)
    print(
        "Simulated data. The truth:", TRUTH | {f"{name}(0)": SLUDGE[name] for name in ("X_BH", "X_BA")}, "\n"
    )
    print(fit, "\n\nThe most useful further sensors:", fit.rank_sensors().head(3), sep="\n")

    arguments.out.mkdir(parents=True, exist_ok=True)
    for batch in (1, 2):
        figure = fit.plot(["OUR", "S_S", "S_NH"], experiment=batch, bands=True)
        figure.savefig(arguments.out / f"respirometry_{batch}.png", dpi=120)
    print(f"\nThe figures are in {arguments.out}.")


if __name__ == "__main__":
    main()
