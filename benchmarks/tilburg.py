"""The plant of cases/plant.py on the Tilburg record: calibrated on days 0 to 35, and judged on days 35 to 50.

Usage: tilburg.py [hybrid] [track] [DAY]
With a DAY under 35 it is calibrated until then and judged on up to 12 days more, none of them past day 35.
"""

import runpy
import sys
import time
from pathlib import Path

import pandas as pd
from harness import report, shared, timed

import jaxuop as uop
from jaxuop.report.metrics import r2

CASE = runpy.run_path(str(Path(__file__).parents[1] / "cases" / "plant.py"))
LOGGED = CASE["LOGGED"]


def measured(call):
    began = time.perf_counter()
    result, seconds = timed(call)
    return result, {"cpu_s": round(seconds, 1), "wall_s": round(time.perf_counter() - began, 1)}


def rounded(column):
    return column.round(3).to_dict()


def plausibility(fit, folder, today):
    run, origin = fit.states.to_frame().loc[:today], uop.read(folder / "sensors.csv").index[0]
    report("balances", **rounded(fit.balances()["value"]))
    for place, names in {"influent": ["COD", "TN", "TSS"], "effluent": ["S_NH", "S_NO", "TN", "COD"]}.items():
        flow = run[f"{place}.Q"]
        means = pd.Series({name: run[f"{place}.{name}"] @ flow / flow.sum() for name in names})
        laboratory = uop.read(folder / f"lab_{place}.csv").loc[: origin + pd.Timedelta(days=today)].mean()
        report(place, flow=flow.mean(), model=rounded(means), laboratory=rounded(laboratory))


def main(*parts):
    folder = shared() / "data" / "tilburg"
    inputs, sensors, today = CASE["records"](folder)
    for day in map(int, filter(str.isdigit, parts)):
        inputs, sensors, today = inputs.loc[:today], sensors.loc[: min(day + 12, today)], day
    past, future = sensors.loc[:today], sensors.loc[today:].iloc[1:]

    def judge(name, predicted, cost):
        scores = {
            sensor: round(r2(future[sensor], predicted[sensor].iloc[len(past) : len(sensors)]), 3)
            for sensor in future
        }
        report(name, R2=scores, **cost)

    def calibrate(name, model, unknown, **known):
        fit, cost = measured(lambda: uop.fit(model, inputs, past, unknown, method="solver", **known))
        cost |= {"converged": fit.converged, "training": rounded(fit.sensors["R2"])}
        judge(name, fit.states.to_frame()[list(future)].clip(upper=10), cost)
        return fit

    fit = calibrate("ASM1", CASE["plant"](), CASE["UNKNOWN"], **CASE["KNOWN"])
    report("parameters", **{name: list(row) for name, row in fit.parameters.round(3).iterrows()})
    plausibility(fit, folder, today)
    correction, cost = measured(lambda: uop.learn.Correction().fit(fit, inputs[LOGGED]))
    judge("ASM1, corrected", correction.predict(inputs[LOGGED]), cost)
    logs = {"LSTM": inputs.filter(regex="Q_inf|Q_air|temp"), "LSTM, chosen inputs": inputs[LOGGED]}
    for name, log in logs.items():
        judge(name, *measured(lambda log=log: uop.learn.LSTM().fit(log, past).predict(log)))
    if "hybrid" in parts:
        kinetics = uop.Hybrid(CASE["SLUDGE"], {"nitrification": ["S_NH", "S_O"]})
        model = CASE["plant"](kinetics).replace(fit.parameters["estimate"].to_dict())
        calibrate("hybrid", model, "network", limits=CASE["KNOWN"]["limits"])
    drift = None
    for hold in (False, True) if "track" in parts else ():
        track, cost = measured(
            lambda hold=hold, drift=drift: fit.track(inputs.loc[today:], future, "2h", hold=hold, drift=drift)
        )
        scores = {column: rounded(values) for column, values in track.scores.items()}
        report(f"two hours ahead, inputs {'held' if hold else 'known'}", **scores, **cost)
        # Its bands have adapted to these days, but those for held inputs are widened anew from the past.
        drift = track.drift


if __name__ == "__main__":
    main(*sys.argv[1:])
