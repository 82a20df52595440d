"""Each feature on fresh simulated data, of the usual size and ten times that. Usage: growth.py [FEATURE ...]

`growth.py scripts` times each case and notebook as a whole instead. Every part runs in a new process.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from harness import measured, report, timed

import jaxuop as uop

ROOT = Path(__file__).parents[1]
RANDOM = np.random.default_rng(7)
TANK = uop.Tank(uop.ASM1(), volume=2000, kla=120)
UNKNOWN = ["mu_H", "K_S", "k_a"]
FOLDER = tempfile.TemporaryDirectory()


def noisy(frame):
    return frame * RANDOM.normal(1, 0.02, frame.shape)


def influent(size):
    return uop.examples.rain_influent(14 * size, seed=size + 40)


def sludge(size):
    """The arguments of a fit to three sensors over the whole record."""
    inputs = influent(size)
    run = uop.simulate(TANK.replace({"mu_H": 3.1, "k_a": 0.07}), inputs, tolerance=1e-7)
    return TANK, inputs, noisy(run.to_frame()[["S_O", "S_NH", "COD"]]), UNKNOWN


def after_a_fit(use):
    def prepare(size):
        fit = uop.fit(*sludge(size), method="solver")
        return lambda: use(fit, size)

    return prepare


def read(size):
    influent(size).to_csv(path := Path(FOLDER.name) / "influent.csv")
    return lambda: uop.read(path)


def simulate(size, model=TANK):
    inputs = influent(size)
    return lambda: uop.simulate(model, inputs)


def gradient(size):
    inputs = influent(size)
    slope = jax.jit(jax.grad(lambda mu: uop.simulate(TANK.replace({"mu_H": mu}), inputs)["S_S"].mean()))
    return lambda: float(slope(4.0))


def fit(size, method):
    arguments = sludge(size)
    return lambda: uop.fit(*arguments, method=method)


def store(fit, _):
    fit.save(path := Path(FOLDER.name) / "fit.uop")
    return uop.load(path)


def bed(size, method):
    column = uop.Bed(uop.Freundlich(2e-4, 1e-3, 0.6, 4e-4), 0.5, 0.4, 2e-3, 4e-5, bulk_density=450)
    observed = noisy(
        uop.simulate(column, {"C": 1e-3}, times=np.linspace(0, 6e4, 100 * size)).to_frame()[["C"]]
    )
    guess = column.replace({"k": 1e-3, "q_ref": 1e-4})
    return lambda: uop.fit(guess, {"C": 1e-3}, observed, ["k", "q_ref"], method=method)


def ensemble(size):
    inputs, draws = influent(1), {"mu_A": RANDOM.uniform(0.4, 0.7, 20 * size)}
    return lambda: uop.ensemble(uop.bsm1(), inputs, draws, keep=["effluent.S_NH"])


def waves(size):
    t = np.arange(200 * size) / 20
    inputs = pd.DataFrame({"Q": 900 + 300 * np.sin(1.7 * t), "Y_in": 18 + 12 * np.sin(2.2 * t)}, t)
    return inputs, noisy(uop.simulate(uop.Tank(uop.Decay(2.5), 1000), inputs).to_frame())


def hybrid(size):
    data = waves(size)
    return lambda: uop.fit(uop.Tank(uop.Hybrid(uop.Decay(1)), 1000), *data, "network")


def lstm(size):
    data = waves(size)
    return lambda: uop.learn.LSTM().fit(*data)


def transit(size):
    t = np.linspace(0, 60, 600 * size)
    curves = [pd.Series(np.exp(-(((t - peak) / width) ** 2)) / width, t) for peak, width in ((9, 2), (27, 4))]
    upstream, downstream = (curve + RANDOM.normal(0, 0.002, len(t)) for curve in curves)
    return lambda: uop.transit(upstream, downstream)


def chain(size):
    records = uop.learn.granular_reactor(475 * size, seed=11).measured
    inputs = ["OLR", "NH4_in", "pH", "temperature", "settling_time", "exchange_ratio"]
    return lambda: uop.learn.Chain(inputs, [["NH4_out"]], quick=True).fit(records)


def dosing(size):
    from jaxuop.learn.dosing import SimulatedPlant

    records = SimulatedPlant(hours=4000 * size, seed=11).records
    raw = ["turbidity", "temperature", "pH", "UV254", "flow"]
    return lambda: uop.learn.Dosing(raw, "dose", {"settled": 0.8}).fit(records).advise(records)


FEATURES = {
    "read": read,
    "simulate": simulate,
    "gradient": gradient,
    "pinn": lambda size: fit(size, "pinn"),
    "solver": lambda size: fit(size, "solver"),
    "predict": after_a_fit(lambda fit, size: fit.predict(influent(size))),
    "bands": after_a_fit(lambda fit, _: fit.bands()),
    "rank_sensors": after_a_fit(lambda fit, _: fit.rank_sensors()),
    "profile": after_a_fit(lambda fit, _: fit.profile("mu_H")),
    "plot": after_a_fit(lambda fit, _: fit.plot().savefig(Path(FOLDER.name) / "fit.png")),
    "store": after_a_fit(store),
    "export": after_a_fit(lambda fit, _: uop.export(fit.states, Path(FOLDER.name) / "fit.xlsx")),
    "bed_pinn": lambda size: bed(size, "pinn"),
    "bed_solver": lambda size: bed(size, "solver"),
    "plant": lambda size: simulate(size, uop.bsm1()),
    "ensemble": ensemble,
    "hybrid": hybrid,
    "lstm": lstm,
    "transit": transit,
    "chain": chain,
    "dosing": dosing,
}


def grow(name):
    """A call of over ten seconds is not repeated."""
    figures, compiled = {}, []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append(event))
    for size in (1, 10):
        call = FEATURES[name](size)
        compiled.clear()
        first = timed(call)[1]
        figures[f"x{size}"] = {"first_s": first, "compiled": sum("backend_compile" in e for e in compiled)}
        figures[f"x{size}"]["warm_s"] = timed(call, 3 if first < 2 else 1)[1] if first < 10 else None
    report(name, **figures)


def scripts():
    """Wall time, imports included, on whatever cores there are."""
    os.chdir(FOLDER.name)
    commands = {f"cases/{path.name}": [path] for path in sorted(ROOT.glob("cases/*.py"))}
    commands |= {
        f"cases/{name}.py --paper": [ROOT / f"cases/{name}.py", "--paper"] for name in ("sludge", "bed")
    }
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        commands[f"notebooks/{path.name}"] = ["-c", "import nbclient.cli; nbclient.cli.main()", path]
    for name, command in commands.items():
        (_, peak), seconds = timed(lambda: measured(sys.executable, *command), clock=time.perf_counter)  # noqa: B023
        print(json.dumps({"name": name, "wall_s": seconds, "peak_mb": peak}), flush=True)


if __name__ == "__main__":
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "0"
    jax.config.update("jax_enable_compilation_cache", False)
    if len(chosen := sys.argv[1:] or list(FEATURES)) > 1:
        for name in chosen:
            print(json.dumps(measured(sys.executable, __file__, name)[0][-1]), flush=True)
    else:
        scripts() if chosen == ["scripts"] else grow(*chosen)
