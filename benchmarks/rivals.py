"""The rivals: an environment for each, and the figures that their tuned scripts print."""

import functools
import shutil
import subprocess
import sys
from pathlib import Path

from harness import measured, shared

HOME = Path(__file__).parents[1] / ".peers"
PACKAGES = {
    "casadi": ["casadi", "scipy", "numba", "pandas", "openpyxl"],
    "aquakin": ["aquakin==0.1.0", "pandas", "openpyxl"],
    "jinns": ["jinns==1.10.*"],
    "torch": ["torch==2.13.0", "deepxde==1.15.0"],
    "cadet": ["cadet-python", "scipy"],
}
# CADET's script times each call once. This repeats its fastest settings as often as ours are repeated.
REPEAT_CADET = """
import json, runpy, sys
sys.argv = sys.argv[1:]
peer = runpy.run_path(sys.argv[0])
forward = min(peer["timed"](lambda: peer["curves"](peer["P_TRUE"], 1, 4, 1e-4))[1] for _ in range(200))
fit = min(peer["fit"](peer["converged"], 2, 5, 1e-7)["fit_s"] for _ in range(10))
print(json.dumps({"curves": peer["converged"].tolist(), "best_forward_s": forward, "best_fit_s": fit}))
"""


def python(name):
    """The Python of a rival's environment, which is made on first use. CADET-Core comes from conda-forge."""
    folder = HOME / name
    if not (folder / "ready").exists():
        if name == "cadet" and not shutil.which("micromamba"):
            raise SystemExit("CADET-Core needs micromamba. Install that, or run `make bench-quick`.")
        conda = [
            "micromamba",
            "create",
            "-qy",
            "-p",
            folder,
            "-c",
            "conda-forge",
            "python=3.11",
            "pip",
            "cadet",
        ]
        subprocess.run(conda if name == "cadet" else [sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "-q", *PACKAGES[name]], check=True)
        (folder / "ready").touch()
    return folder / "bin/python"


@functools.cache
def run(environment, script, *arguments):
    """The last line that a rival's script prints, and its peak memory."""
    lines, peak = measured(
        python(environment), shared() / "peers" / f"{script}.py", shared() / "reference", *arguments
    )
    return lines[-1], peak


def trained(environment, script, budget, key, level):
    """When a PINN library came to stay under an error. It has no warm start, and may not get there at all."""
    found, peak = run(environment, script, str(budget))
    seconds = found[f"cpu_s_excl_imports_to_{key}"][f"{level:.0e}"]
    cold = seconds or found["cpu_s_excl_imports"]
    return {"cold_s": cold, "error": level if seconds else found["final"][key], "peak_mb": peak}


def scipy_tank():
    found, peak = run("casadi", "scipy_tank")
    cold, warm = found["loading 4 k 1"]["cold_and_warm_s"]
    return {"cold_s": cold, "warm_s": warm, "error": found["loading 4 k 1"]["k_error"], "peak_mb": peak}


def casadi(task, *variant):
    found, peak = run("casadi", "casadi_sludge", *variant)
    cold, warm = found[f"{task}_build_s"] + found[f"{task}_cold_s"], found.get(f"{task}_warm_s")
    error = found["forward_error"] if task == "forward" else _worst(found["parameter_errors"])
    return {"cold_s": cold, "warm_s": warm, "error": error, "peak_mb": peak}


def aquakin_forward():
    found, peak = run("aquakin", "aquakin_sludge", "forward")
    return found["Bosh3 rtol 1e-5"] | {"peak_mb": peak}


def aquakin_fit():
    found, peak = run("aquakin", "aquakin_sludge", "sensitivity")
    error = _worst(found["parameter_errors"])
    return {"cold_s": found["fit_cold_s"], "warm_s": found["fit_warm_s"], "error": error, "peak_mb": peak}


@functools.cache
def cadet():
    script = shared() / "peers/cadet_bed.py"
    lines, peak = measured(python("cadet"), "-c", REPEAT_CADET, script, shared() / "reference")
    return lines[-2] | lines[-1], peak


def cadet_forward():
    found, peak = cadet()
    seconds = {"cold_s": found["first_call_s"], "warm_s": found["best_forward_s"]}
    return seconds | {"error": found["forward (1, 4, 0.0001)"]["error"], "peak_mb": peak}


def cadet_fit():
    found, peak = cadet()
    fit = found["fit to its own curve"]
    error = max(map(abs, fit["k_f_and_D_h_errors"]))
    return {"cold_s": fit["fit_s"], "warm_s": found["best_fit_s"], "error": error, "peak_mb": peak}


def aquakin_plant():
    found, peak = run("aquakin", "aquakin_plant", "explicit", "1e-4")
    tried = found["explicit rtol 0.0001"]
    return tried | {"error": tried["tank5_S_NH"], "peak_mb": peak}


def aquakin_steady():
    found, peak = run("aquakin", "aquakin_plant", "explicit", "1e-4")
    seconds = {"cold_s": found["steady_cold_s"], "warm_s": found["steady_warm_s"]}
    return seconds | {"error": found["steady_errors"]["worst"], "peak_mb": peak}


def scipy_plant():
    found, peak = run("casadi", "scipy_plant")
    tried = found["rtol 0.0001"]
    return tried | {
        "cold_s": found["compile_s"] + tried["warm_s"],
        "error": tried["tank5_S_NH"],
        "peak_mb": peak,
    }


def _worst(errors):
    return max(map(abs, errors.values()))
