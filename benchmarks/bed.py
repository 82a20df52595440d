"""The fixed bed: python benchmarks/bed.py [forward|solver|pinn|random|sharp|pfas|forecast|paper ...]

Each part runs in a new process with no compilation cache, so that its first call is cold. With no argument
it runs the first five. `forward` also compares with CADET if CADET_PYTHON names a Python that has it.
"""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from harness import report, shared, timed

import jaxuop as uop
from jaxuop.report.metrics import r2
from jaxuop.solve.breakthrough import first_passage

CASE = runpy.run_path(str(Path(__file__).parents[1] / "cases/bed.py"))
FEEDS = (0.5e-3, 1e-3, 2.5e-3, 5e-3)
HOUR = 3600.0

# Runs the peer's own script, and then prints the converged curves that it leaves behind.
CADET = """
import json, runpy, sys
sys.argv = sys.argv[1:]
print(json.dumps(runpy.run_path(sys.argv[0])["converged"].tolist()))
"""


def error(values, true):
    return float(np.linalg.norm(values - true) / np.linalg.norm(true))


def reference():
    """The inputs and the outlet at each of the four feeds."""
    table = pd.read_csv(shared() / "reference/bed_breakthrough.csv", index_col=0)
    times = table.index.to_numpy(float)
    return [pd.DataFrame({"C": feed}, times) for feed in FEEDS], 1e-3 * table.to_numpy().T


def forward():
    inputs, true = reference()
    for inlet in ("fixed", "danckwerts"):
        bed = CASE["bench_column"](inlet=inlet)

        def curves(bed=bed):
            return [uop.simulate(bed, frame)["C"] for frame in inputs]

        cold, (found, warm) = timed(curves)[1], timed(curves, 200)
        figures = {"error": max(map(error, found, true))} if inlet == "fixed" else {}
        if inlet == "danckwerts" and "CADET_PYTHON" in os.environ:
            script = [shared() / "peers/cadet_bed.py", shared() / "reference"]
            lines = subprocess.check_output([os.environ["CADET_PYTHON"], "-c", CADET, *script]).splitlines()
            peer, converged = map(json.loads, lines[-2:])
            figures = {
                "error_against_cadet": max(map(error, found, 1e-3 * np.array(converged).T)),
                "cadet_warm_s": min(
                    run["warm_s"] for name, run in peer.items() if name.startswith("forward")
                ),
                "cadet_fit_s": peer["fit to its own curve"]["fit_s"],
            }
        report(f"four curves, {inlet} inlet", cold_s=cold, warm_s=warm, **figures)


def calibrate(method, repeats=10):
    inputs, true = reference()
    observed, bed = pd.DataFrame({"C": true[0]}, inputs[0].index), CASE["bench_column"](0.02, 1e-5)

    def run():
        return uop.fit(bed, inputs[0], observed, ["k_f", "D_h"], method=method)

    fit, cold = timed(run)
    report(
        f"bed by {method if isinstance(method, str) else 'one MLP'}",
        cold_s=cold,
        warm_s=timed(run, repeats)[1] if repeats else None,
        converged=fit.converged,
        errors=(fit.parameters["estimate"] / [0.06, 3e-6] - 1).to_dict(),
        other_feeds=max(
            error(fit.predict(frame)["C"], curve) for frame, curve in zip(inputs[1:], true[1:], strict=True)
        ),
    )


def random(count=20):
    """Langmuir beds from Peclet 3 to 1,000, with 2 to 200 transfer units and K C from 0.3 to 300."""
    draws, rows = np.random.default_rng(0), []
    for _ in range(count):
        peclet, units, favour, retention = np.exp(
            draws.uniform(*np.log([[3, 2, 0.3, 50], [1e3, 200, 300, 5e3]]))
        )
        law = uop.Langmuir(retention * 1e-3 / 1250 * (1 + 1 / favour), favour / 1e-3, units / 144)
        true = uop.Bed(
            law,
            1.0,
            0.4,
            1 / 360,
            1 / 144 / peclet,
            bulk_density=500,
            inlet=str(draws.choice(["fixed", "danckwerts"])),
        )
        times = np.linspace(0, 2.5 * 144 * retention, 145)

        def exact(feed, true=true, times=times):
            return uop.simulate(true, {"C": feed}, times=times, tolerance=1e-8).to_frame()[["C"]]

        truth = {"k_f": law.k_f, "D_h": true.D_h}
        guess = true.replace({name: value * 3.0 ** draws.choice([-1, 1]) for name, value in truth.items()})
        observed = exact(1e-3)
        fit, seconds = timed(
            lambda guess=guess, observed=observed: uop.fit(guess, {"C": 1e-3}, observed, ["k_f", "D_h"])
        )
        others = [
            error(fit.predict({"C": feed}, times=times)["C"], exact(feed)["C"]) for feed in (2e-3, 5e-3, 1e-2)
        ]
        worst = abs(fit.parameters["estimate"] / list(truth.values()) - 1).max()
        rows.append(
            {
                "worst_parameter": worst,
                "other_feeds": max(others),
                "converged": fit.converged,
                "seconds": seconds,
            }
        )
        report(
            "random bed",
            peclet=peclet,
            units=units,
            favour=favour,
            elements=fit.model.mesh.elements,
            **rows[-1],
        )
    table = pd.DataFrame(rows)
    report(
        "random beds",
        count=count,
        parameters_within_a_thousandth=(table["worst_parameter"] < 1e-3).sum(),
        other_feeds_within_1e_4=(table["other_feeds"] < 1e-4).sum(),
        converged=table["converged"].sum(),
        worst=table[["worst_parameter", "other_feeds"]].max().to_dict(),
    )


def sharp():
    """Each error is against four times the elements and a hundredth of the tolerance."""
    beds = {
        "Peclet 1": (uop.Linear(0.1, 1 / HOUR), 1, 15),
        "Peclet 5,000": (uop.Linear(0.1, 100 / HOUR), 5000, 10),
        "Langmuir, K C = 10,000": (uop.Langmuir(1e-4, 1e7, 1.0), 5000, 10),
        "Freundlich, exponent 0.2": (uop.Freundlich(1e-4, 1e-3, 0.2, 2 / HOUR), 5000, 10),
        "100,000 bed volumes": (uop.Grains(uop.Freundlich(0.1, 1e-3, 0.4), 1e-3, 1e-14), 1000, 1e4),
    }
    for name, (law, peclet, hours) in beds.items():

        def run(elements=None, law=law, peclet=peclet, hours=hours, **options):
            bed = uop.Bed(law, 1.0, 0.4, 1 / 360, 1 / 144 / peclet, bulk_density=500, elements=elements)
            return uop.simulate(bed, {"C": 1e-3}, times=np.linspace(0, hours * HOUR, 201), **options)

        found, warm = timed(run, 2)
        elements = found.profiles.mesh.elements
        gap = error(found["C"], run(4 * elements, tolerance=2e-7)["C"])
        report(name, elements=elements, warm_s=warm, error=gap, mass_balance_error=found.mass_balance_error)


def pfas(half, method="pinn"):
    folder, rows = shared() / "data/pfas", []
    curves = pd.read_csv(folder / "curves.csv").sort_values("bed_volumes").groupby("curve_id")
    for number, column in pd.read_csv(folder / "columns.csv", index_col=0).iterrows():
        volumes, shares = curves.get_group(number)[["bed_volumes", "c_over_c0"]].to_numpy().T
        times, feed = volumes * column.ebct_s, column.c0_kg_m3
        observed = pd.DataFrame({"C": feed * shares}, times)[: (len(times) + 1) // 2 if half else None]
        geometry = column.bed_length_m_derived, column.ebct_s, column.carbon_kg / column.bed_volume_m3
        bed = CASE["carbon_filter"](feed, observed.index[-1], *geometry, column.particle_size_m)
        fit, seconds = timed(
            lambda given=(bed, {"C": feed}, observed): uop.fit(*given, CASE["CARBON_UNKNOWNS"], method=method)
        )
        # A measured crossing is the first, between two samples joined by a straight line.
        true = first_passage(volumes[:, None], shares[:, None], np.array([[0.1, 0.5]]))[:, 0]
        true[shares[0] >= np.array([0.1, 0.5])] = np.nan
        misses = uop.breakthrough(fit.model, {"C": feed})["bed_volumes"].to_numpy() / true - 1
        misses[np.isnan(misses) & ~np.isnan(true)] = np.inf
        score = r2(shares, fit.predict({"C": feed}, times=times)["C"] / feed)
        rows.append(
            {
                "R2": score,
                "to_10": misses[0],
                "to_50": misses[1],
                "converged": fit.converged,
                "overshoots": "overshoots" in str(fit),
                "seconds": seconds,
            }
        )
        report(f"{column.study} {column.species}", **rows[-1], failures=fit.failures)
    table = pd.DataFrame(rows)
    report(
        "PFAS, from each first half" if half else "PFAS, whole curves",
        median_R2=table["R2"].median(),
        median_miss=table[["to_10", "to_50"]].abs().median().to_dict(),
        curves_that_cross=table[["to_10", "to_50"]].count().to_dict(),
        **table[["converged", "overshoots", "seconds"]].sum(),
    )


PARTS = {
    "forward": forward,
    "solver": lambda: calibrate("solver"),
    "pinn": lambda: calibrate("pinn"),
    "random": random,
    "sharp": sharp,
    "pfas": lambda: pfas(half=False),
    "forecast": lambda: pfas(half=True),
    "paper": lambda: calibrate(uop.PINN.paper(), repeats=0),
}

if __name__ == "__main__":
    chosen = sys.argv[1:] or list(PARTS)[:5]
    if len(chosen) == 1:
        jax.config.update("jax_enable_compilation_cache", False)
        PARTS[chosen[0]]()
    else:
        for part in chosen:
            subprocess.run([sys.executable, __file__, part], check=True)
