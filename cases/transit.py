"""When does a spill reach the plant, and how strong is it?

With no files, this simulates a sewer with a daily flow cycle. It trains on four releases, and predicts two
more with the hat kernel and with the network of Barry, Crawford and Airey (2000). As in their study, the
last release is the largest and longest, and both models predict it too high and too short.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.stats

import jaxuop as uop
from jaxuop.data.names import match
from jaxuop.infer.transit import release_network
from jaxuop.report.figures import panels
from jaxuop.report.metrics import r2

RELEASES = pd.DataFrame(
    {
        "start [h]": [7.0, 9.0, 11.0, 13.0, 10.0, 12.0],
        "duration [h]": [5.0, 4.0, 6.0, 3.0, 4.5, 7.0],
        "load [GBq]": [10.0, 6.0, 9.0, 5.0, 8.0, 13.0],
        "discharge [m3/h]": [60.0, 55.0, 65.0, 50.0, 60.0, 70.0],
    }
)
HOURS = np.arange(6.0, 22.0)


def sewer(start, duration, load, discharge, random):
    """One release's upstream and downstream loads, the second sampled hourly with 3% noise.

    Counted in the volume that has flowed, the sewer is a pipe and then three stirred wells, and it leaks.
    """
    t = np.arange(0, 72, 0.02)
    releasing = (t >= start) & (t < start + duration)
    flow = 1500 * (1 + 0.25 * np.sin(2 * np.pi * (t - 8) / 24)) + discharge * releasing
    volume = np.cumsum(flow) * 0.02
    hours = start + np.arange(1.0, 29.0)
    flowed = np.interp(hours, t, volume)[:, None] - volume[releasing]
    concentration = 0.85 * load * scipy.stats.gamma(3, loc=11_000, scale=1200).pdf(flowed).mean(axis=1)
    arriving = concentration * np.interp(hours, t, flow) * random.normal(1, 0.03, len(hours))
    edges = pd.Index([start, start, start + duration, start + duration], name="t [h]")
    upstream = pd.Series(np.array([0, 1, 1, 0]) * load / duration, edges, name="tritium [GBq/h]")
    return upstream, pd.Series(arriving, pd.Index(hours, name="t [h]"), name="tritium [GBq/h]")


def simulated(out, draws):
    print("The data are simulated. Releases 0 to 3 train both models, and 4 and 5 test them.\n")
    random = np.random.default_rng(0)
    upstream, downstream = zip(*(sewer(*facts, random) for facts in RELEASES.to_numpy()), strict=True)
    result = uop.transit(upstream[:4], downstream[:4], "hats")
    print(result, "\n\nRelease 4, predicted:", result.passage(upstream[4]).round(3), sep="\n")

    starts = RELEASES["start [h]"]
    curves = pd.DataFrame(
        [down[start + HOURS].to_numpy() for down, start in zip(downstream, starts, strict=True)],
        columns=HOURS,
    )
    network = release_network(RELEASES[:4], curves[:4])
    by_network = network.predict(RELEASES)
    figure, axes = panels(len(RELEASES))
    for release, axis in enumerate(axes):
        times, role = starts[release] + HOURS, "training" if release < 4 else "test"
        by_hats = result.predict(upstream[release], times=times)
        scores = [r2(curves.loc[release], guess) for guess in (by_hats, by_network.loc[release])]
        print(f"Release {release} ({role}): R2 {scores[0]:.3f} by the hats, {scores[1]:.3f} by the network")
        axis.plot(downstream[release], "k.", label="sampled")
        axis.plot(result.predict(upstream[release]), label="hats")
        axis.plot(times, by_network.loc[release], label="network")
        axis.set(title=f"Release {release} ({role}, simulated)", xlabel="t [h]", ylabel="tritium [GBq/h]")
    axes[0].legend(frameon=False)
    figure.savefig(out / "transit_predictions.png", dpi=120)

    print("\nStandard deviations in percent, when the data are perturbed by 1%:")
    fits = {
        f"{n} hats": uop.transit(upstream[:4], downstream[:4], "hats", hats=n, smoothing=0) for n in (7, 5, 3)
    }
    table = pd.DataFrame({name: fit.stability(draws=draws)["percent"] for name, fit in fits.items()})
    print(table.filter(regex=r"^(weight|travel_time)_", axis=0).round(2).to_string(na_rep="-"))
    weights = network.stability(draws=draws)["percent"]
    print(f"The network's weights: median {weights.median():.1f}, largest {weights.max():.0f}")
    return result


def column(text):
    """The Series that `FILE` or `FILE::COLUMN` names."""
    path, _, name = text.partition("::")
    frame = uop.read(path)
    label = match(name, frame) if name else frame.columns[0] if frame.shape[1] == 1 else None
    if label is None:
        raise ValueError(f"{path} has the columns {list(frame)}. Choose one with {path}::COLUMN.")
    return frame[label]


def measured(options):
    upstream = list(map(column, options.upstream)) if options.upstream else options.pulse
    downstream = list(map(column, options.downstream))
    result = uop.transit(upstream, downstream, options.kernel, flow=options.flow, distance=options.distance)
    print(result, "", result.passage(), sep="\n")
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--upstream", nargs="+", metavar="FILE[::COLUMN]", help="a curve for each release")
    parser.add_argument("--downstream", nargs="+", metavar="FILE[::COLUMN]", help="a curve for each release")
    parser.add_argument(
        "--pulse", nargs="+", type=float, help="with no upstream curves, when each pulse fell"
    )
    parser.add_argument("--kernel", default="best")
    parser.add_argument("--flow", nargs="+", type=float, help="the flow of each release")
    parser.add_argument("--distance", type=float, help="the length of the reach")
    parser.add_argument("--draws", type=int, default=30, help="refits in the test of stability")
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()
    if (options.upstream or options.pulse) and not options.downstream:
        parser.error("--downstream is missing")
    options.out.mkdir(parents=True, exist_ok=True)
    try:
        result = measured(options) if options.downstream else simulated(options.out, options.draws)
    except (ValueError, FileNotFoundError) as error:
        raise SystemExit(error) from None
    result.plot().savefig(options.out / "transit_fit.png", dpi=120)


if __name__ == "__main__":
    main()
