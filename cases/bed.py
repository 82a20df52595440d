"""From one breakthrough curve to the change-out time, and to the curves at other feeds.

With no file, the curve is simulated for the bench column of Li, Spelman and Sansalone (2024), with 2% noise.
With --curve, it is your own carbon filter's: a table of times and of `C` at the outlet, with their units.
With --paper, it adds the counterparts of that paper's Figures 7 and 8, with its three baselines.

    python cases/bed.py --curve pilot.csv --feed 9e-8 --length 0.1 --ebct 366 --bulk-density 450
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import jaxuop as uop
from jaxuop.data.clock import Clock
from jaxuop.report.figures import add_legend, panels

CARBON_UNKNOWNS = ["q_ref", "exponent", "D_s"]


def bench_column(k_f=0.06, D_h=3e-6, inlet="fixed"):
    """Phosphorus on coated clay."""
    return uop.Bed(uop.Langmuir(4e-4, 1500, k_f), 0.0434, 0.74, 40e-3 / 60, D_h, 2460, inlet=inlet)


def carbon_filter(feed, duration, length, ebct, bulk_density, diameter, porosity=0.4):
    """A first guess in SI units: carbon that would just hold all that the test fed it."""
    isotherm = uop.Freundlich(q_ref=feed * duration / ebct / bulk_density, C_ref=feed, exponent=0.7)
    velocity = length / ebct
    # In a packed bed, the dispersivity is about a grain's radius.
    dispersion = velocity / porosity * diameter / 2
    grains = uop.Grains(isotherm, diameter, D_s=1e-15)
    return uop.Bed(grains, length, porosity, velocity, dispersion, bulk_density=bulk_density)


def simulated(method):
    print("The observations are simulated, with k_f = 0.06 1/s and D_h = 3e-6 m2/s.")
    feed, times = 0.5e-3, np.linspace(0, 12 * 3600, 145)
    clean = uop.simulate(bench_column(), {"C": feed}, times=times).to_frame()[["C"]]
    observed = clean * (1 + 0.02 * np.random.default_rng(0).normal(size=clean.shape))
    return feed, uop.fit(bench_column(0.02, 1e-5), {"C": feed}, observed, ["k_f", "D_h"], method=method)


def measured(options):
    observed = uop.read(options.curve)
    duration = Clock.for_times("s", [observed.index], None).numbers(observed.index, "the curve").max()
    geometry = options.length, options.ebct, options.bulk_density, options.diameter, options.porosity
    bed = carbon_filter(options.feed, duration, *geometry)
    return options.feed, uop.fit(bed, {"C": options.feed}, observed, CARBON_UNKNOWNS, method=options.method)


def plot_other_feeds(fit, feed):
    figure, (axis,) = panels(1)
    for factor in (1, 2, 5, 10):
        inputs = pd.DataFrame({"C": factor * feed}, fit.states.t)
        volumes, band = fit.predict(inputs).bed_volumes, fit.bands(inputs)["C"] / (factor * feed)
        axis.plot(volumes, band["estimate"], label=f"{1e3 * factor * feed:.3g} mg/L")
        axis.fill_between(volumes, band["low"], band["high"].clip(upper=1.2), alpha=0.25, lw=0)
    axis.set(xlabel="bed volumes treated [-]", ylabel="outlet over feed [-]")
    axis.legend(title="feed", frameon=False)
    return figure


def reproduce_paper(method, out):
    """Train on the exact curve at 0.5 mg/L, then draw the fields and predict three stronger feeds."""
    times = np.linspace(0, 12 * 3600, 145)
    feeds = {f"{mg_per_litre:g} mg/L": {"C": 1e-3 * mg_per_litre} for mg_per_litre in (0.5, 1, 2.5, 5)}
    loads = {
        name: (feed, uop.simulate(bench_column(), feed, times=times).to_frame()[["C"]])
        for name, feed in feeds.items()
    }
    feed, observed = loads.pop("0.5 mg/L")
    methods = ["MLP", "lagged MLP", "LSTM", method]
    result = uop.compare(bench_column(0.02, 1e-5), feed, observed, ["k_f", "D_h"], None, methods, loads=loads)
    print(f"\nFigure 8: trained at 0.5 mg/L, without noise\n{result}")
    uop.export(result, out / "bed_figure8.csv")
    result.plot().savefig(out / "bed_figure8.png", dpi=150)

    fields = result[method].states.plot_fields()
    outlet = np.full(len(times), bench_column().length)
    fields.axes[0].plot(times / 3600, outlet, "C3x", ms=3, clip_on=False, label="observed", scalex=False)
    add_legend(fields)
    fields.savefig(out / "bed_figure7.png", dpi=150)


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--curve", type=Path, help="your own curve, from a clean bed at time zero")
    needed = {"feed": "kg/m3", "length": "m", "ebct": "empty-bed contact time, s", "bulk-density": "kg/m3"}
    for name, unit in needed.items():
        parser.add_argument(f"--{name}", type=float, help=unit)
    parser.add_argument("--diameter", type=float, default=1e-3, help="of a grain, m")
    parser.add_argument("--porosity", type=float, default=0.4)
    parser.add_argument("--method", default="pinn", choices=["pinn", "solver"])
    parser.add_argument("--paper", action="store_true", help="add the baselines and the paper's figures")
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args(arguments)
    missing = [f"--{name}" for name in needed if not (vars(options)[name.replace("-", "_")] or 0) > 0]
    if options.curve and missing:
        parser.error(f"--curve also needs a positive {', '.join(missing)}")

    feed, fit = measured(options) if options.curve else simulated(options.method)
    print(fit)
    print(f"\nBed volumes to breakthrough:\n{fit.breakthrough([0.1, 0.2, 0.5])['bed_volumes'].round(1)}")
    options.out.mkdir(parents=True, exist_ok=True)
    figures = {"fit": fit.plot(), "fields": fit.states.plot_fields(), "feeds": plot_other_feeds(fit, feed)}
    for name, figure in figures.items():
        figure.savefig(options.out / f"bed_{name}.png", dpi=150)
    if options.paper:
        reproduce_paper(options.method, options.out)
    return fit


if __name__ == "__main__":
    try:
        main()
    except (ValueError, OSError) as error:
        raise SystemExit(f"Error: {error}") from None
