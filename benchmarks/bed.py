"""The fixed bed: python benchmarks/bed.py [PART ...] [--method solver]

Timings, each in a new process with no compilation cache; with no argument the first four run:
    forward    four curves, with the fixed inlet
    danckwerts the same with the inlet that CADET has
    solver     the fit of k_f and D_h by the solver
    pinn       the same by the PINN
    noisy      first fits of noisy curves of 6 random beds, with the programs that each compiles
Accuracy:
    cadet      the four curves against a converged run of CADET
    exact      linear beds against their closed form
    sharp      hard beds against a finer solution
    random     fits of 20 random beds
    bands      how often the band on the breakthrough time holds the truth
    pfas       26 measured curves
    forecast   the same from each curve's first half
    paper      the fit by the paper's one perceptron
"""

import argparse
import dataclasses
import functools
import itertools
import runpy
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import rivals
from harness import cold_and_warm, report, shared, timed

import jaxuop as uop
from jaxuop.physics.bed_mesh import MOST_ELEMENTS
from jaxuop.report.metrics import r2
from jaxuop.solve.breakthrough import first_passage

ROOT = Path(__file__).parents[1]
CASE = runpy.run_path(str(ROOT / "cases/bed.py"))
FEEDS = (0.5e-3, 1e-3, 2.5e-3, 5e-3)
HOUR = 3600.0


def error(values, true):
    return float(np.linalg.norm(values - true) / np.linalg.norm(true))


def reference():
    """The inputs and the outlet at each of the four feeds."""
    table = pd.read_csv(shared() / "reference/bed_breakthrough.csv", index_col=0)
    times = table.index.to_numpy(float)
    return [pd.DataFrame({"C": feed}, times) for feed in FEEDS], 1e-3 * table.to_numpy().T


def forward(inlet="fixed"):
    inputs, true = reference()
    bed = CASE["bench_column"](inlet=inlet)
    found, seconds = cold_and_warm(lambda: [uop.simulate(bed, frame)["C"] for frame in inputs], 200)
    if inlet == "danckwerts":
        true = [
            converged_outlet(bed, feed, frame.index)["C"] for feed, frame in zip(FEEDS, inputs, strict=True)
        ]
    report(f"four curves, {inlet} inlet", **seconds, error=max(map(error, found, true)))


def cadet():
    bed, converged = CASE["bench_column"](inlet="danckwerts"), 1e-3 * np.array(rivals.cadet()[0]["curves"]).T
    found = [uop.simulate(bed, frame)["C"] for frame in reference()[0]]
    report("four curves against CADET", error=max(map(error, found, converged)))


def calibrate(method, repeats=10):
    inputs, true = reference()
    observed, bed = pd.DataFrame({"C": true[0]}, inputs[0].index), CASE["bench_column"](0.02, 1e-5)

    def run():
        return uop.fit(bed, inputs[0], observed, ["k_f", "D_h"], method=method)

    fit, cold = timed(run)
    misses = fit.parameters["estimate"] / [0.06, 3e-6] - 1
    report(
        f"bed by {method if isinstance(method, str) else 'one MLP'}",
        cold_s=cold,
        warm_s=timed(run, repeats)[1] if repeats else None,
        converged=fit.converged,
        worst_parameter=misses.abs().max(),
        by_parameter=misses.to_dict(),
        other_feeds=max(
            error(fit.predict(frame)["C"], curve) for frame, curve in zip(inputs[1:], true[1:], strict=True)
        ),
    )


def metre_bed(law, peclet, **options):
    """One metre at 10 m/h, which water crosses in 144 s."""
    return uop.Bed(law, 1.0, 0.4, 1 / 360, 1 / 144 / peclet, bulk_density=500, **options)


def converged_outlet(bed, feed, times):
    """On four times the elements that the bed would take, and at a tolerance of 1e-8."""
    elements = 4 * uop.simulate(bed, {"C": feed}, times=times).profiles.mesh.elements
    fine = dataclasses.replace(bed, elements=min(elements, MOST_ELEMENTS))
    return uop.simulate(fine, {"C": feed}, times=times, tolerance=1e-8).to_frame()[["C"]]


def exact():
    closed_form = runpy.run_path(str(ROOT / "tests/test_bed.py"))["closed_form"]
    times, errors = np.linspace(0.5, 12, 47) * HOUR, {}
    for peclet, rate in itertools.product((1, 10, 100, 1000, 5000), (1, 10, 100)):
        bed = metre_bed(uop.Linear(0.1, rate / HOUR), peclet)
        true = closed_form(bed, lambda s, k=rate / HOUR: 125 / (1 + s / k), times)
        found = uop.simulate(bed, {"C": 1}, times=times)["C"]
        errors[f"Peclet {peclet}, k {rate} /h"] = error(found, true)
    report("linear beds against the closed form", error=max(errors.values()), each=errors)


def sharp():
    beds = {
        "Langmuir, K C = 10,000": (uop.Langmuir(1e-4, 1e7, 1.0), 5000, 10),
        "Freundlich, exponent 0.2": (uop.Freundlich(1e-4, 1e-3, 0.2, 2 / HOUR), 5000, 10),
        "100,000 bed volumes": (uop.Grains(uop.Freundlich(0.1, 1e-3, 0.4), 1e-3, 1e-14), 1000, 1e4),
    }
    for name, (law, peclet, hours) in beds.items():
        bed, times = metre_bed(law, peclet), np.linspace(0, hours * HOUR, 201)
        found, warm = timed(functools.partial(uop.simulate, bed, {"C": 1e-3}, times=times), 2)
        report(
            name,
            elements=found.profiles.mesh.elements,
            warm_s=warm,
            error=error(found["C"], converged_outlet(bed, 1e-3, times)["C"]),
            mass_balance_error=found.mass_balance_error,
        )


def drawn(draws):
    """A Peclet number from 3 to 1,000, 2 to 200 transfer units, K C from 0.3 to 300, and a retention."""
    return np.exp(draws.uniform(*np.log([[3, 2, 0.3, 50], [1e3, 200, 300, 5e3]])))


def noisy(method, count=6):
    """Langmuir and Freundlich beds in turn, with 2% noise. The rate and the capacity are guessed badly."""
    draws, compiled, rows = np.random.default_rng(1), [], []
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append(event))
    for place in range(count):
        peclet, units, favour, retention = drawn(draws)
        held, rate = retention * 1e-3 / 1250, units / 144
        if place % 2:
            law = uop.Freundlich(held, 1e-3, draws.uniform(0.4, 0.9), rate / retention)
        else:
            law = uop.Langmuir(held * (1 + 1 / favour), favour / 1e-3, rate)
        true, unknown = metre_bed(law, peclet), ["k", "q_ref"] if place % 2 else ["k_f", "q_max"]
        clean = uop.simulate(true, {"C": 1e-3}, times=np.linspace(0, 360 * retention, 100)).to_frame()[["C"]]
        truth = pd.Series(true.parameters)[unknown]
        guess = true.replace(dict(truth * [3, 2] ** draws.uniform(-1, 1, 2)))
        given = guess, {"C": 1e-3}, clean * draws.normal(1, 0.02, clean.shape), unknown
        jax.clear_caches()
        compiled.clear()
        fit, cold = timed(functools.partial(uop.fit, *given, method=method))
        rows.append({"cold_s": cold, "programs": sum("backend_compile" in event for event in compiled)})
        miss = abs(fit.parameters["estimate"] / truth - 1).max()
        report(type(law).__name__, **rows[-1], converged=fit.converged, worst_parameter=miss)
    report(f"noisy random beds by {method}", median=pd.DataFrame(rows).median().to_dict())


def random(method, count=20):
    """Exact curves of Langmuir beds."""
    draws, rows = np.random.default_rng(0), []
    for _ in range(count):
        peclet, units, favour, retention = drawn(draws)
        law = uop.Langmuir(retention * 1e-3 / 1250 * (1 + 1 / favour), favour / 1e-3, units / 144)
        true = metre_bed(law, peclet, inlet=str(draws.choice(["fixed", "danckwerts"])))
        times, truth = np.linspace(0, 2.5 * 144 * retention, 145), {"k_f": law.k_f, "D_h": true.D_h}
        guess = true.replace({name: value * 3.0 ** draws.choice([-1, 1]) for name, value in truth.items()})
        given = guess, {"C": 1e-3}, converged_outlet(true, 1e-3, times), list(truth)
        fit, seconds = timed(functools.partial(uop.fit, *given, method=method))
        others = [
            error(fit.predict({"C": feed}, times=times)["C"], converged_outlet(true, feed, times)["C"])
            for feed in (2e-3, 5e-3, 1e-2)
        ]
        worst = abs(fit.parameters["estimate"] / list(truth.values()) - 1).max()
        rows.append({"worst_parameter": worst, "other_feeds": max(others), "converged": fit.converged})
        bed = {"peclet": peclet, "units": units, "favour": favour, "elements": fit.model.mesh.elements}
        report("random bed", **bed, **rows[-1], seconds=seconds)
    table = pd.DataFrame(rows)
    report(
        f"random beds by {method}",
        count=count,
        parameters_within_a_thousandth=(table["worst_parameter"] < 1e-3).sum(),
        other_feeds_within_1e_4=(table["other_feeds"] < 1e-4).sum(),
        converged=table["converged"].sum(),
        worst=table[["worst_parameter", "other_feeds"]].max().to_dict(),
    )


def bands(method, repeats=200):
    """The times to 30% and 50% of a feed twice that of the fitted curve, which has 2% noise."""
    draws, times, held = np.random.default_rng(0), np.linspace(0, 12 * HOUR, 145), []
    for _ in range(repeats):
        true = CASE["bench_column"](*(np.array([0.06, 3e-6]) * 1.6 ** draws.uniform(-1, 1, 2)))
        clean = uop.simulate(true, {"C": FEEDS[0]}, times=times).to_frame()[["C"]]
        observed = clean * (1 + 0.02 * draws.normal(size=clean.shape))
        guess = CASE["bench_column"](0.02, 1e-5)
        fit = uop.fit(guess, {"C": FEEDS[0]}, observed, ["k_f", "D_h"], method=method)
        band = fit.breakthrough([0.3, 0.5], {"C": FEEDS[1]})["time"]
        time = uop.breakthrough(true, {"C": FEEDS[1]}, [0.3, 0.5])["time"]
        held.append(time.between(band["low"], band["high"]))
    report(f"band on breakthrough, {method}", repeats=repeats, covered=pd.DataFrame(held).mean().to_dict())


def pfas(method, half=False):
    folder, rows = shared() / "data/pfas", []
    curves = pd.read_csv(folder / "curves.csv").sort_values("bed_volumes").groupby("curve_id")
    for number, column in pd.read_csv(folder / "columns.csv", index_col=0).iterrows():
        volumes, shares = curves.get_group(number)[["bed_volumes", "c_over_c0"]].to_numpy().T
        times, feed = volumes * column.ebct_s, column.c0_kg_m3
        observed = pd.DataFrame({"C": feed * shares}, times)[: (len(times) + 1) // 2 if half else None]
        geometry = column.bed_length_m_derived, column.ebct_s, column.carbon_kg / column.bed_volume_m3
        bed = CASE["carbon_filter"](feed, observed.index[-1], *geometry, column.particle_size_m)
        given = bed, {"C": feed}, observed, CASE["CARBON_UNKNOWNS"]
        fit, seconds = timed(functools.partial(uop.fit, *given, method=method))
        # A measured crossing is the first, between two samples joined by a straight line.
        true = first_passage(volumes[:, None], shares[:, None], np.array([[0.1, 0.5]]))[:, 0]
        true[shares[0] >= np.array([0.1, 0.5])] = np.nan
        misses = uop.breakthrough(fit.model, {"C": feed})["bed_volumes"].to_numpy() / true - 1
        misses[np.isnan(misses) & ~np.isnan(true)] = np.inf
        score = r2(shares, fit.predict({"C": feed}, times=times)["C"] / feed)
        unseen = np.where(true > volumes[len(observed) - 1], misses, np.nan)
        rows.append(
            {"R2": score, "to_10": misses[0], "to_50": misses[1], "unseen_to_50": unseen[1]}
            | {"converged": fit.converged, "overshoots": "overshoots" in str(fit), "seconds": seconds}
        )
        report(f"{column.study} {column.species}", **rows[-1], failures=fit.failures)
    table = pd.DataFrame(rows)
    misses = table.filter(like="to_").dropna(axis=1, how="all").abs()
    report(
        f"PFAS by {method}, {'from each first half' if half else 'whole curves'}",
        median_R2=table["R2"].median(),
        median_miss=misses.median().to_dict(),
        within_a_quarter=(misses < 0.25).sum().to_dict(),
        curves_that_cross=misses.count().to_dict(),
        **table[["converged", "overshoots", "seconds"]].sum(),
    )


TIMINGS = {
    "forward": forward,
    "danckwerts": lambda: forward("danckwerts"),
    "solver": lambda: calibrate("solver"),
    "pinn": lambda: calibrate("pinn"),
}
PLAIN = TIMINGS | {
    "cadet": cadet,
    "exact": exact,
    "sharp": sharp,
    "paper": lambda: calibrate(uop.PINN.paper(), repeats=0),
}
BY_METHOD = {
    "noisy": noisy,
    "random": random,
    "bands": bands,
    "pfas": pfas,
    "forecast": functools.partial(pfas, half=True),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=[*PLAIN, *BY_METHOD, []])
    parser.add_argument("--method", default="pinn", choices=["pinn", "solver"])
    options = parser.parse_args()
    if len(options.parts) == 1:
        (part,) = options.parts
        if part in (*TIMINGS, "noisy"):
            jax.config.update("jax_enable_compilation_cache", False)
        PLAIN[part]() if part in PLAIN else BY_METHOD[part](options.method)
    else:
        for part in options.parts or TIMINGS:
            subprocess.run([sys.executable, __file__, part, "--method", options.method], check=True)
