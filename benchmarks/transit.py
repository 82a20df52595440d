"""`transit` on the measured tracers, and its speed beside an FFT convolution under SciPy's least_squares."""

import argparse
import warnings
from functools import partial
from time import perf_counter

import numpy as np
import pandas as pd
import scipy.optimize
import scipy.signal
import scipy.stats
from harness import report, shared, timed

import jaxuop as uop


def with_scipy(upstream, downstream):
    """The same four unknowns from a good first guess, with no checks and no intervals."""
    t, up, down = upstream.index.to_numpy(), upstream.to_numpy(), downstream.to_numpy()
    step, up, level = (t[-1] - t[0]) / (len(t) - 1), up - np.median(up), np.median(down)
    lags = step * np.arange(len(t)) + 1e-9

    def residual(x):
        time, peclet = np.exp(x[:2])
        kernel = np.sqrt(peclet * time / (4 * np.pi * lags**3)) * np.exp(
            -peclet * (lags - time) ** 2 / (4 * time * lags)
        )
        return x[2] * step * scipy.signal.fftconvolve(up, kernel)[: len(t)] + x[3] - down

    start = [np.log(t[down.argmax()] - t[up.argmax()]), np.log(200), (down - level).sum() / up.sum(), level]
    return np.exp(scipy.optimize.least_squares(residual, start).x[0])


def sheffield():
    pipe = uop.read(shared() / "data/tracer/sheffield_pipe.csv")
    return pipe["Upstream [V]"], pipe["Downstream [V]"]


def speed():
    pair = sheffield()
    result, cold = timed(partial(uop.transit, *pair))
    _, warm = timed(partial(uop.transit, *pair), 100)
    _, table = timed(lambda: uop.transit(*pair).parameters, 100)
    _, scipy_cold = timed(partial(with_scipy, *pair))
    time, scipy_warm = timed(partial(with_scipy, *pair), 100)
    report(
        "transit/ours",
        cold_s=cold,
        warm_s=warm,
        with_intervals_s=table,
        travel_time=result.releases["travel_time"][0],
    )
    report("transit/scipy", cold_s=scipy_cold, warm_s=scipy_warm, travel_time=time, speedup=scipy_warm / warm)
    for count in (2_400, 24_000, 240_000):
        t, random = np.linspace(0, 80, count), np.random.default_rng(0)
        curves = [
            pd.Series(scipy.stats.gamma(n, loc=10).pdf(t) + random.normal(0, 1e-3, count), t) for n in (4, 24)
        ]
        _, seconds = timed(partial(uop.transit, *curves), 5, perf_counter)  # Idle BLAS threads burn CPU time.
        report(
            "transit/growth",
            samples=count,
            warm_s=seconds,
            ns_per_n_log2_n=1e9 * seconds / (count * np.log2(count)),
        )


def accuracy():
    result = uop.transit(*sheffield(), distance=4.4)
    estimates = result.parameters["estimate"][["travel_time", "velocity", "dispersion"]]
    report("transit/sheffield", **estimates, r2=result.releases["r2"][0])

    creek = uop.read(shared() / "data/tracer/antietam_creek.csv").groupby(["station", "release"])
    names = ["3-24-70", "8-18-70A", "5-27-69"]
    ups, downs = ([creek.get_group((n, name))["concentration"] for name in names] for n in (3, 4))
    for name, *pair in zip(names, ups, downs, strict=True):
        fits = {kernel: uop.transit(*pair, kernel) for kernel in ("dispersion", "dead_zone", "best")}
        scores = {f"r2_{kernel}": fit.releases["r2"][0] for kernel, fit in fits.items()}
        report("transit/antietam", release=name, best=fits["best"].kernel, **scores)
    at_3, at_4 = (
        np.array([creek.get_group((n, name))["flow_m3_s"].iloc[0] for name in names]) for n in (3, 4)
    )
    for gauge, flows in {"station 3": at_3, "station 4": at_4, "mean": (at_3 + at_4) / 2}.items():
        peak = (
            uop.transit(ups[::2], downs[::2], flow=flows[::2]).passage(ups[1], flow=flows[1]).loc["peak_time"]
        )
        seen = downs[1].idxmax()
        report("transit/middle_flow", flow=gauge, **peak, measured=seen, error=peak["estimate"] / seen - 1)

    with warnings.catch_warnings(action="ignore"):
        dye = uop.read(shared() / "data/tracer/cornell_tank.xls")["red dye [mg/L]"]
    dye.index = pd.Index(86400 * dye.index, name="t [s]")
    pulse = dye.index[dye.argmax() - 1]
    for record, curve in {"whole": dye, "from the peak": dye.iloc[dye.argmax() :]}.items():
        result = uop.transit(pulse, curve, "tanks")
        time = result.parameters.loc["travel_time", ["estimate", "low", "high"]]
        report("transit/cornell", record=record, **time, r2=result.releases["r2"][0])


if __name__ == "__main__":
    parts = {"speed": speed, "accuracy": accuracy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    chosen = parser.parse_args().part
    for part in [parts[chosen]] if chosen else parts.values():
        part()
