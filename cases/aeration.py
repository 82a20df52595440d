"""Tune BSM1's aeration and recycle by gradient: the least energy that keeps the effluent within its limits.

The limits hold for flow-weighted means over the second half of the influent. With no file it is simulated.
"""

import argparse
import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scipy.optimize

import jaxuop as uop

# Under a KLa of 20 /d a tank needs a mixer, so the energy would jump.
RANGES = {"tank3.kla": (20, 360), "tank4.kla": (20, 360), "tank5.kla": (20, 360), "recycle.flow": (0, 92230)}


def performance(plant, influent, settings):
    """The run under these settings, and its energy and effluent."""
    tuned = plant.replace(dict(zip(RANGES, settings, strict=True)))
    run = uop.simulate(tuned, influent)
    found = uop.indices(tuned, run, since=(run.t[0] + run.t[-1]) / 2)
    return run, found | {"energy": found["AE"] + found["PE"] + found["ME"]}


def tune(plant, influent, first, limits):
    """The best settings. The search sees each setting and each figure on a scale of about one."""
    lowest, highest = np.array(list(RANGES.values()), float).T
    sizes = {"energy": performance(plant, influent, first)[1]["energy"]} | limits

    def figures(shares):
        found = performance(plant, influent, shares * highest)[1]
        scaled = jnp.stack([found[name] / size for name, size in sizes.items()])
        return scaled, scaled

    derive = jax.jit(jax.jacfwd(figures, has_aux=True))
    cached = functools.cache(lambda shares: jax.device_get(derive(np.array(shares))))
    slopes, values = (lambda shares, part=part: cached(tuple(shares))[part] for part in (0, 1))
    result = scipy.optimize.minimize(
        lambda shares: (values(shares)[0], slopes(shares)[0].copy()),
        first / highest,
        jac=True,
        method="SLSQP",
        bounds=[(share, 1) for share in lowest / highest],
        constraints={"type": "ineq", "fun": lambda x: 1 - values(x)[1:], "jac": lambda x: -slopes(x)[1:]},
        tol=1e-5,
    )
    if not result.success or values(result.x)[1:].max() > 1.001:
        raise SystemExit(f"Found no settings that keep the limits {limits}: {result.message}.")
    print(f"The search took {cached.cache_info().misses} runs with their gradients.")
    return result.x * highest


def plot(runs, limits):
    figure, panels = plt.subplots(len(limits), sharex=True, figsize=(9, 5), layout="constrained")
    for axes, (name, limit) in zip(panels, limits.items(), strict=True):
        for label, run in runs.items():
            axes.plot(run.t, run[name], label=label)
        axes.hlines(limit, (run.t[0] + run.t[-1]) / 2, run.t[-1], "k", "--", label="limit on the mean")
        axes.set_ylabel(f"{name} [g/m3]")
    panels[-1].set_xlabel("t [d]")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("influent", nargs="?", type=Path, help="a table of Q and ASM1's species")
    parser.add_argument("--ammonia", type=float, default=4.0, help="the limit on S_NH, in g/m3")
    parser.add_argument("--nitrogen", type=float, default=18.0, help="the limit on total nitrogen")
    parser.add_argument("--out", type=Path, default=Path("results"), help="the folder for the figure")
    arguments = parser.parse_args()
    if arguments.influent is None:
        print("No file was given, so the influent is simulated.")
    influent = uop.read(arguments.influent) if arguments.influent else uop.examples.rain_influent(7)

    plant, limits = uop.bsm1(), {"effluent.S_NH": arguments.ammonia, "effluent.TN": arguments.nitrogen}
    first = np.array([plant.parameters[name] for name in RANGES])
    runs, columns = {}, {}
    for label, settings in {"benchmark": first, "tuned": tune(plant, influent, first, limits)}.items():
        runs[label], found = performance(plant, influent, settings)
        columns[label] = dict(zip(RANGES, settings, strict=True))
        columns[label] |= {name: found[name] for name in ("energy", *limits, "S_NH.days_over", "EQ", "OCI")}
    table = pd.DataFrame(columns)

    arguments.out.mkdir(parents=True, exist_ok=True)
    plot(runs, limits).savefig(arguments.out / "aeration.png", dpi=120)
    print(table.round(2), f"\nThe figure is in {arguments.out}.", sep="\n")
    return table


if __name__ == "__main__":
    try:
        main()
    except (ValueError, OSError) as error:
        raise SystemExit(f"Error: {error}") from None
