"""Calibrate a full-scale plant on the first 70% of its log, and forecast the rest."""

import argparse

import numpy as np

import jaxuop as uop

SLUDGE = uop.ASM1(mu_A=0.7, b_A=0.1, K_NH=0.5, k_h=0.8, eta_h=0.4, theta={"k_h": 1.12, "b_H": 1.12})
VOLUMES = {"sewer": 20000, "tank1": 10920, "tank2": 10100, "tank3": 11179, "tank4": 11179, "tank5": 11179}
PUMPS = {"recycle": uop.Pump(9800 * 24), "sludge": uop.Pump(1600 * 24), "wastage": uop.Pump(30.5 * 24)}
PIPES = [f"influent > {' > '.join(VOLUMES)} > settler > effluent", "tank5 > recycle > tank1"]
PIPES += ["settler.underflow > sludge > tank1", "settler.underflow > wastage > waste"]
# The load follows the clock. Rain dilutes it, by the flow Q_inf over its 1,770 m3/h in dry weather.
WAVES = {f"{f.__name__}_{hours}h": (f, hours) for hours in (12, 24, 168) for f in (np.sin, np.cos)}
FEED = {"Q": "24 * Q_inf", "strength": f"1770 / Q_inf * (1 + {' + '.join(f'a_{w} * {w}' for w in WAVES)})"}
FEED |= {"organic": "carbon * strength * (1770 / Q_inf) ** wet * (S_S + X_S)", "S_S": "soluble * organic"}
FEED |= {"X_S": "(1 - soluble) * organic"} | {name: f"strength * {name}" for name in ("S_I", "X_I", "X_BH")}
FEED |= {name: f"nitrogen * strength * {name}" for name in ("S_NH", "S_ND", "X_ND")}
# Each KLa follows its air flow. NEW holds first guesses of the parameters that these formulas bring in.
AIR = {f"tank{n}.kla": f"kla{n} * (Q_air_{n}/1000)**power{n} * 1.024**(temperature - 15)" for n in "345"}
PROBES = {f"DO_{n}": f"tank{n + 2}.S_O" for n in (1, 2, 3)} | {"NH4": "tank4.S_NH", "NO3": "tank2.S_NO+zero"}
NEW = {"carbon": 1.5, "nitrogen": 1.3, "soluble": 0.4, "wet": 0.1, "zero": 0.5} | {f"a_{w}": 0 for w in WAVES}
NEW |= {"kla3": 100, "kla4": 50, "kla5": 50, "power3": 0.8, "power4": 0.8, "power5": 0.8}
UNKNOWN = [*NEW, "sewer.volume", "mu_A", "K_NH", "K_OA", "K_OH", "k_h", "eta_h"]
KNOWN = {"priors": {"carbon": (1.3, 1.7), "nitrogen": (1.3, 1.6)}, "limits": {"NH4": (None, 9.9)}}
LOGGED = ["Q_inf", "Q_lately", "Q_air_3", "Q_air_4", "Q_air_5"]


def plant(kinetics=SLUDGE):
    tanks = {name: uop.Tank(kinetics, volume, saturation=10) for name, volume in VOLUMES.items()}
    flowsheet = uop.Plant(tanks | PUMPS | {"settler": uop.IdealSettler(escape=0.001)}, PIPES)
    return flowsheet.derive(FEED | AIR, {f"{name} [g/m3]": rule for name, rule in PROBES.items()}, **NEW)


def records(folder=None):
    log, sewage = uop.examples.plant_records()
    if folder:
        log = uop.read(f"{folder}/sensors.csv")
        log.index = (log.index - log.index[0]) / np.timedelta64(1, "D")
        sewage = uop.read(f"{folder}/influent.csv", units={"S_ALK": "mol/m3"}).loc[:35].median()
    waves = {name: f(2 * np.pi * 24 * log.index / hours) for name, (f, hours) in WAVES.items()}
    smooth = {"temperature": log["Temp"].ewm(35).mean(), "Q_lately": log["Q_inf"].ewm(70).mean()}
    inputs = log.filter(like="Q_").assign(**sewage, **waves, **smooth)
    if not folder:
        print("The data are simulated, with", truth := {"carbon": 1.7, "kla4": 45, "mu_A": 0.8})
        log = uop.simulate(plant().replace(truth), inputs).to_frame()[list(PROBES)]
        log *= np.random.default_rng(0).normal(1, 0.05, log.shape)
    return inputs, log[list(PROBES)], round(0.7 * log.index[-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="with sensors.csv and influent.csv; by default, simulate")
    inputs, sensors, today = records(parser.parse_args().folder)
    fit = uop.fit(plant(), inputs, sensors.loc[:today], UNKNOWN, method="solver", **KNOWN)
    print(fit, fit.balances(), "From inputs alone:", fit.score(sensors.loc[today:]), "Corrected:", sep="\n\n")
    print(uop.learn.Correction().fit(fit, inputs[LOGGED]).score(inputs[LOGGED], sensors.loc[today:]))
    print("\nTwo hours ahead:", fit.track(inputs.loc[today:], sensors.loc[today:], "2h"))
