"""Whole plants. Usage: plant.py PART [ARGUMENT]; run each part in a new process.

The parts are forward, steady, gradient, fit, pinn [three | bsm1], scaling and ensemble [MEMBERS].
"""

import functools
import os
import sys
import time

import jax
import numpy as np
from harness import cold_and_warm, report, shared, timed
from problems import KINETICS

import jaxuop as uop
from jaxuop.physics.plant.bsm1 import CONSTANT_INFLUENT

SPECIES = list(uop.ASM1.species)
SOLUBLE = [name for name in SPECIES if name.startswith("S")]
TANKS = [f"tank{number}.{name}" for number in range(1, 6) for name in SPECIES]
# The order of the columns of plant_reference.npy.
STATES = TANKS + [f"settler.layer{layer}.{name}" for name in ["TSS", *SOLUBLE] for layer in range(1, 11)]
SENSORS = ["tank5.S_O", "tank5.S_NH", "tank2.S_NO"]
TRUTH = {"mu_H": 5.0, "b_H": 0.22, "mu_A": 0.65, "K_NH": 0.7, "K_OA": 0.55}


@functools.cache
def dry_weather():
    """The benchmark's dry influent, or a simulated one where that file is not at hand."""
    if "JAXUOP_SHARED" not in os.environ:
        return uop.examples.rain_influent()
    influent = uop.read(shared() / "data" / "bsm1" / "Inf_dry_2006.xlsx")
    return influent.set_axis(np.arange(len(influent)) / 96)


def reference():
    return dict(zip(STATES, np.load(shared() / "peers" / "plant_reference.npy").T, strict=True))


def error(run, truth):
    """The worst relative L2 error in the tanks and the effluent. An RMS under 0.1 counts as 0.1."""
    gaps = {
        name: np.linalg.norm(run[name] - truth[name])
        / max(np.linalg.norm(truth[name]), 0.1 * len(run.t) ** 0.5)
        for name in run.names
        if name.startswith(("tank", "effluent")) and name.partition(".")[2] in SPECIES
    }
    return {"error": max(gaps.values()), "at": max(gaps, key=gaps.get)}


def series(count, settler=None):
    """BSM1's volume and air in `count` tanks, of which the first third are anoxic."""
    tanks = {
        f"tank{place + 1}": uop.Tank(uop.ASM1(), 6000 / count, kla=190 * (place >= round(count / 3)))
        for place in range(count)
    }
    pumps = {"recycle": uop.Pump(55338), "sludge_return": uop.Pump(18446), "wastage": uop.Pump(385)}
    pipes = [
        f"influent > {' > '.join(tanks)} > settler > effluent",
        f"tank{count} > recycle > tank1",
        "settler.underflow > sludge_return > tank1",
        "settler.underflow > wastage > waste",
    ]
    return uop.Plant({**tanks, "settler": settler or uop.Settler(1500, 4), **pumps}, pipes)


def two_lanes():
    """Two unequal lanes of three tanks, each with its own recycle, and one settler."""
    units = {"divider": uop.Splitter(0.4), "settler": uop.Settler(1500, 4)}
    units |= {"sludge_return": uop.Pump(18446), "wastage": uop.Pump(385)}
    pipes = [
        "influent > divider",
        "settler > effluent",
        "settler.underflow > sludge_return > divider",
        "settler.underflow > wastage > waste",
    ]
    for lane, port, volume in [("A", "rest", 1200), ("B", "side", 800)]:
        tanks = {f"tank{lane}{n}": uop.Tank(uop.ASM1(), volume, kla) for n, kla in enumerate([0, 240, 140])}
        units |= tanks | {f"recycle{lane}": uop.Pump(28 * volume)}
        pipes += [
            f"divider.{port} > {' > '.join(tanks)} > settler",
            f"tank{lane}2 > recycle{lane} > tank{lane}0",
        ]
    return uop.Plant(units, pipes)


def forward():
    """From the steady state that the reference starts at, as the peers' runs are."""
    plant, truth, influent = uop.bsm1(), reference(), dry_weather()
    start = {name: values[0] for name, values in truth.items()}
    run, seconds = cold_and_warm(lambda: uop.simulate(plant, influent, start), 20)
    thinning = truth["settler.layer1.TSS"] / sum(0.75 * truth[f"tank5.{name}"] for name in SPECIES[2:7])
    for name in SPECIES:
        truth[f"effluent.{name}"] = truth.get(f"settler.layer1.{name}", thinning * truth[f"tank5.{name}"])
    report("plant, simulate", **seconds, **error(run, truth))


def steady():
    plant = uop.bsm1()
    state, seconds = cold_and_warm(lambda: uop.steady_state(plant, CONSTANT_INFLUENT), 20)
    worst = max(abs(state[name] / values[0] - 1) for name, values in reference().items())
    report("plant, steady state", **seconds, error=worst)
    influent = dry_weather()
    _, more = cold_and_warm(lambda: uop.simulate(plant, influent, state))
    report("plant, steady state and simulate", **{name: seconds[name] + more[name] for name in seconds})


def gradient():
    """Of the quality index by all kinetic parameters, through the steady state that the run starts from."""
    plant, influent, first = uop.bsm1(), dry_weather(), np.array(list(KINETICS.values()))

    def quality(logs, **options):
        values = first * (np if isinstance(logs, np.ndarray) else jax.numpy).exp(logs)
        model = plant.replace(dict(zip(KINETICS, values, strict=True)))
        return uop.indices(model, uop.simulate(model, influent, **options), since=7)["EQ"]

    zero, slope = np.zeros(len(first)), jax.jit(jax.grad(quality))
    found, seconds = cold_and_warm(lambda: np.asarray(slope(zero)))
    _, run_s = timed(lambda: uop.simulate(plant, influent), 10)
    gaps = {}
    for label, options in {"error": {}, "error_against_tight_runs": {"tolerance": 1e-6}}.items():
        steps = 1e-5 * np.eye(len(first))
        differences = (
            np.array([quality(step, **options) - quality(-step, **options) for step in steps]) / 2e-5
        )
        gaps[label] = np.linalg.norm(found - differences) / np.linalg.norm(differences)
        gaps[f"{label}_of_worst_component"] = abs(found / differences - 1).max()
    report("plant, gradient", **seconds, forward_runs=seconds["warm_s"] / run_s, **gaps)


def fitted(name, plant, sensors, method):
    """Seven days of three sensors with 2% noise, from ASM1's defaults as the first guess."""
    influent = dry_weather().iloc[: 7 * 96 + 1]
    exact = uop.simulate(plant.replace(TRUTH), influent, tolerance=1e-6).to_frame()[sensors]
    observed = exact * np.random.default_rng(0).normal(1, 0.02, exact.shape)
    jax.clear_caches()
    result, cold = timed(lambda: uop.fit(plant, influent, observed, list(TRUTH), method=method))
    table = result.parameters
    report(
        f"{name}, fit by {result.method}",
        cold_s=cold,
        worst_parameter=max(abs(table.estimate[name] / value - 1) for name, value in TRUTH.items()),
        covered=sum(int(table.low[name] < value < table.high[name]) for name, value in TRUTH.items()),
        converged=result.converged,
        gap_to_the_solver=result.gap,
    )


def fit():
    fitted("plant", uop.bsm1(), SENSORS, "solver")


def pinn(which="three"):
    """On BSM1 it takes minutes."""
    if which != "three":
        return fitted("plant", uop.bsm1(), SENSORS, "pinn")
    plant = series(3, uop.IdealSettler(0.004))
    fitted("three tanks", plant, ["tank3.S_O", "tank3.S_NH", "tank1.S_NO"], "pinn")


def scaling():
    """Other layouts, each judged against a run at a tight tolerance."""
    plants = {"BSM1": uop.bsm1(), "closed loop": uop.bsm1(control=True), "two lanes": two_lanes()}
    plants |= {"three tanks, ideal settler": series(3, uop.IdealSettler(0.004))}
    plants |= {f"{count} tanks": series(count) for count in (5, 30)}
    for name, plant in plants.items():
        start = uop.steady_state(plant, dry_weather())
        call = functools.partial(uop.simulate, plant, dry_weather(), start)
        run, seconds = cold_and_warm(call)
        per_tank = seconds["warm_s"] / len(plant.of_kind(uop.Tank))
        report(f"plant, {name}", **seconds, warm_per_tank_s=per_tank, **error(run, call(tolerance=1e-6)))


def ensemble(members="1000"):
    """Each member has its own kinetics, steady state and 14 days. Compare `taskset -c 0` with two cores."""
    plant, influent, random = uop.bsm1(), dry_weather(), np.random.default_rng(0)
    draws = {name: value * random.lognormal(0, 0.1, int(members)) for name, value in KINETICS.items()}
    keep = ["effluent.S_NH", "effluent.TN"]

    def call(count):
        return uop.ensemble(plant, influent, {name: row[:count] for name, row in draws.items()}, keep=keep)

    _, first_s = timed(lambda: call(8), clock=time.perf_counter)
    result, seconds = timed(lambda: call(None), clock=time.perf_counter)
    last = uop.simulate(plant.replace({name: row[-1] for name, row in draws.items()}), influent)
    report(
        f"plant, ensemble of {members}",
        device=jax.devices()[0].device_kind,
        cores=len(os.sched_getaffinity(0)),
        first_eight_wall_s=first_s,
        wall_s=seconds,
        members_per_s=len(result) / seconds,
        failed=len(result.failures),
        gap_to_a_plain_run=abs(result["effluent.TN"][-1] / last["effluent.TN"] - 1).max(),
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (forward, steady, gradient, fit, pinn, scaling, ensemble)}
    parts[sys.argv[1]](*sys.argv[2:])
