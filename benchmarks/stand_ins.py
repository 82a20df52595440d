"""Stand-ins for the reference solutions, simulated at a tight tolerance. Usage: stand_ins.py FOLDER

They let the benchmarks run with no outside data. Errors against them are not independent checks.
"""

import dataclasses
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from plant import STATES

import jaxuop as uop
from jaxuop.physics.plant.bsm1 import CONSTANT_INFLUENT


def tanks():
    for loading, k in [(1, 1), (2, 1), (3, 1), (4, 1), (4, 5)]:
        model, times = uop.Tank(uop.Decay(k), volume=1), np.linspace(0, 20, 2001)
        run = uop.simulate(model, uop.examples.tank_load(loading), {"Y": 0}, times, tolerance=1e-12)
        yield f"tank_loading{loading}_k{k}", run.to_frame()


def sludge(influent):
    tank = uop.Tank(uop.ASM1(), volume=1333, kla=84)
    start = uop.steady_state(tank, influent.iloc[0].to_dict())
    states = uop.simulate(tank, influent, start, tolerance=1e-11).to_frame()[list(tank.states)]
    return {"sludge_rain_influent": influent, "sludge_rain_solution": states.round(12)}


def bed():
    column = runpy.run_path(str(Path(__file__).parents[1] / "cases/bed.py"))["bench_column"]
    model, times = column(inlet="fixed"), np.linspace(0, 12 * 3600, 145)
    model = dataclasses.replace(model, elements=8)
    runs = {
        feed: uop.simulate(model, {"C": feed / 1e3}, times=times, tolerance=1e-9) for feed in (0.5, 1, 2.5, 5)
    }
    return pd.DataFrame({feed: 1e3 * run["C"] for feed, run in runs.items()}, times)


def main(folder):
    influent = uop.examples.rain_influent()
    for part in ("reference", "peers", "data/bsm1"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for name, table in (dict(tanks()) | sludge(influent) | {"bed_breakthrough": bed()}).items():
        table.to_csv(folder / "reference" / f"{name}.csv")
    influent.to_excel(folder / "data/bsm1/Inf_dry_2006.xlsx")
    run = uop.simulate(uop.bsm1(), influent, uop.steady_state(uop.bsm1(), CONSTANT_INFLUENT), tolerance=1e-6)
    np.save(folder / "peers/plant_reference.npy", run.to_frame()[STATES].to_numpy())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
