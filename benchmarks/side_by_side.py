"""Time jaxuop beside its rivals, each in a new process on one core, and write results/benchmarks.md.

`--quick` leaves the rivals out. Without JAXUOP_SHARED it then runs on simulated stand-ins for the data.
"""

import argparse
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import rivals
from harness import measured

HERE = Path(__file__).parent
RESULTS = HERE.parent / "results"

# Each job's script with its arguments, and its rivals.
JOBS = {
    "tank, PINN fit": (
        "tanks.py tank pinn",
        {
            "jinns": partial(rivals.trained, "jinns", "jinns_tank", 30, "error", 1e-6),
            "SciPy, a solver fit": rivals.scipy_tank,
        },
    ),
    "sludge, simulate": (
        "tanks.py forward",
        {"CasADi, RK4": partial(rivals.casadi, "forward", "rk4"), "aquakin": rivals.aquakin_forward},
    ),
    "sludge, PINN fit": (
        "tanks.py full pinn",
        {
            "DeepXDE": partial(rivals.trained, "torch", "deepxde_sludge", 130, "error", 1e-4),
            "CasADi, collocation": partial(rivals.casadi, "fit", "collocation"),
        },
    ),
    "sludge, solver fit": (
        "tanks.py full solver",
        {"CasADi, RK4": partial(rivals.casadi, "fit", "rk4"), "aquakin": rivals.aquakin_fit},
    ),
    "sludge from two sensors, PINN fit": (
        "tanks.py partial pinn",
        {"CasADi, RK4": partial(rivals.casadi, "fit", "rk4", "partial")},
    ),
    "sludge from two sensors, solver fit": (
        "tanks.py partial solver",
        {"CasADi, RK4": partial(rivals.casadi, "fit", "rk4", "partial")},
    ),
    "bed, simulate four curves": ("bed.py danckwerts", {"CADET": rivals.cadet_forward}),
    "bed, the same with a fixed inlet": (
        "bed.py forward",
        {"CADET, with its own inlet": rivals.cadet_forward},
    ),
    "bed, PINN fit": (
        "bed.py pinn",
        {"jinns": partial(rivals.trained, "jinns", "jinns_bed", 60, "param_error", 1e-3)},
    ),
    "bed, solver fit": ("bed.py solver", {"CADET": rivals.cadet_fit}),
    "BSM1, simulate": (
        "plant.py forward",
        {"aquakin": rivals.aquakin_plant, "SciPy and numba": rivals.scipy_plant},
    ),
    "BSM1, steady state": ("plant.py steady", {"aquakin": rivals.aquakin_steady}),
}
HEADER = ["job", "tool", "cold (s)", "warm (s)", "peak (MB)", "error", "our lead, cold", "our lead, warm"]


def ours(command):
    """The first figures that one of our scripts prints. The error of a fit is its worst parameter's."""
    script, *arguments = command.split()
    found = measured(sys.executable, HERE / script, *arguments)[0][0]
    return found | {"error": found.get("worst_parameter", found.get("error"))}


def cells(found):
    seconds = (f"{found[key]:.3g}" if found.get(key) else "" for key in ("cold_s", "warm_s"))
    return [*seconds, str(found["peak_mb"]), f"{found['error']:.0e}"]


def leads(own, rival):
    """The rival's time over ours, in bold where we lose."""
    ratios = (rival.get(key, rival["cold_s"]) / own[key] for key in ("cold_s", "warm_s"))
    return [f"{ratio:.3g}x" if ratio >= 1 else f"**{ratio:.2g}x**" for ratio in ratios]


def rows(chosen, quick):
    yield from (HEADER, ["---"] * len(HEADER))
    for job, (command, others) in JOBS.items():
        if chosen in job:
            own = ours(command)
            yield [job, "jaxuop", *cells(own), "", ""]
            for tool, measure in () if quick else others.items():
                found = measure()
                yield ["", tool, *cells(found), *leads(own, found)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave the rivals out")
    parser.add_argument("--only", default="", help="the jobs with this in their name, such as bed")
    options, lines = parser.parse_args(), []
    RESULTS.mkdir(exist_ok=True)
    if options.quick and "JAXUOP_SHARED" not in os.environ:
        print("JAXUOP_SHARED is not set, so the data and the reference solutions are simulated.\n")
        subprocess.run([sys.executable, HERE / "stand_ins.py", RESULTS / "stand_ins"], check=True)
        os.environ["JAXUOP_SHARED"] = str(RESULTS / "stand_ins")
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "0"
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    for row in rows(options.only, options.quick):
        lines.append(f"| {' | '.join(row)} |\n")
        print(lines[-1], end="", flush=True)
    (RESULTS / "benchmarks.md").write_text("".join(lines))


if __name__ == "__main__":
    main()
