"""The staged ensemble: its accuracy on a real and a simulated plant, and its speed.

    python benchmarks/staged.py [calumet] [reactor] [search] [--seeds N]

`reactor` and `search` each start with an empty compilation cache, if run on their own.
"""

import argparse
import functools
import tempfile
import time
import warnings

import jax
import numpy as np
import pandas as pd
from harness import report, shared, timed
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import scale

from jaxuop.learn import BayesianNetwork, Chain, features, granular_chain, granular_reactor
from jaxuop.learn.chain import perceptrons
from jaxuop.learn.validation import holdout
from jaxuop.report.metrics import r2, rmse
from jaxuop.solve.cores import serial_algebra

# MLPRegressor trains one shape in this many.
SAMPLE = 11
# An input, the value that it is set to, and the output that then fails.
UPSETS = [
    ("settling_time", 4, "NH4_out"),
    ("temperature", 14, "NH4_out"),
    ("pH", 6.7, "NH4_out"),
    ("PO4_in", 70, "PO4_out"),
    ("COD_in", 5500, "COD_out"),
]


def both_clocks(call):
    began = time.perf_counter()
    result, cpu = timed(call)
    return result, {"cpu_s": cpu, "wall_s": time.perf_counter() - began}


def coverage(chain, frame, rows):
    bands, measured = chain.intervals(frame).iloc[rows], features.columns(frame, chain.outputs).iloc[rows]
    inside = {name: measured[name].between(bands[name, "low"], bands[name, "high"]) for name in chain.outputs}
    return pd.DataFrame(inside).sum() / measured.count()


def calumet(seeds):
    """The last 20% of the 313 days that have MLSS, and of the days that have orthoP, which run on later."""
    long = pd.read_csv(shared() / "data/plants/calumet.csv", parse_dates=["date"])
    wide = long.assign(name=long["location"] + "." + long["variable"]).pivot(
        index="date", columns="name", values="value"
    )
    for lane in ("test", "control"):
        inputs = [name for name in wide if name.startswith(("primary_eff.", "air.", f"{lane}.flow_"))]
        outputs = [f"{lane}.{name}" for name in ("MLSS", "SVI", "orthoP")]
        for basis in (outputs[0], outputs[2]):
            days = wide[basis].dropna().index
            frame = wide.loc[wide[outputs[0]].first_valid_index() : days[-1]]
            held = np.flatnonzero(frame.index >= days[holdout(len(days))[1][0]])
            for seed in range(seeds):
                chain = Chain(inputs, [[name] for name in outputs], seed=seed).fit(frame.iloc[: held[0]])
                covered = coverage(chain, frame, held)
                for name, row in chain.score(frame, held).iterrows():
                    ours, last = row["RMSE"], row["last value's RMSE"]
                    figures = {"rmse": ours, "last_value_rmse": last, "ratio": ours / last}
                    details = {"days_of": basis, "seed": seed, "model": row["model"], "rows": row["rows"]}
                    report(f"calumet {name}", **details, **figures, covered_by_90=covered[name])


def reactor(seeds):
    """The default chain on 404 shuffled rows, scored on the other 71, and the causes that it names."""
    for seed in range(seeds):
        measured, truth = granular_reactor(seed=seed)
        train, held = holdout(len(measured), 0.15, shuffle=True, seed=seed)
        chain = granular_chain(split="shuffled")
        _, seconds = both_clocks(lambda chain=chain, rows=measured.iloc[train]: chain.fit(rows))
        scores, observed = chain.score(measured, held), features.columns(measured, chain.outputs).iloc[held]
        ceiling = np.mean([r2(observed[name], truth[name].iloc[held]) for name in chain.outputs])
        means = scores[["R2", "nRMSE", "sMAPE [%]"]].mean().to_dict()
        report("reactor training", seed=seed, cache="warm" if seed else "cold", **seconds)
        report(
            "reactor accuracy",
            seed=seed,
            **means,
            ceiling=ceiling,
            gap=ceiling - means["R2"],
            rmse_over_last_value=(scores["RMSE"] / scores["last value's RMSE"]).mean(),
            covered_by_90=coverage(chain, measured, held).mean(),
        )
        for name, value, output in UPSETS:
            upset = granular_reactor(60, seed=1000 + seed, upset={name: value}).measured
            failures = chain.failures(upset).loc[upset.index[-10] :].query("quantity == @output")
            trace = chain.trace(upset, output, failures.index[-1]) if len(failures) else None
            path = " -> ".join(trace.causes["path"].iloc[0]) if trace else "no failure predicted"
            named = {"named": trace.cause, "moves_with": trace.causes["moves with"].iloc[0]} if trace else {}
            report("reactor cause", seed=seed, planted=name, **named, path=path)


def search(seeds):
    """All 1,110 shapes for each effluent, on the paper's 284 rows, with 120 to validate and 71 to test."""
    measured, shapes = granular_reactor().measured, perceptrons.shapes_up_to(3, 10)
    names = [
        "COD_in",
        "NH4_in",
        "PO4_in",
        "pH",
        "HRT",
        "air_velocity",
        "temperature",
        "settling_time",
        "MLVSS",
    ]
    order = np.random.default_rng(0).permutation(len(measured))
    with serial_algebra(), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for number, output in enumerate(["COD_out", "NH4_out", "PO4_out"]):
            table = scale(features.columns(measured, [*names, output]))[order]
            parts = [(part[:, :-1], part[:, -1]) for part in np.split(table, [284, 404])]
            compare(f"search {output}", shapes, *parts, ["warm"] if number else ["cold", "warm"])


def compare(name, shapes, train, validation, test, caches):
    """Against MLPRegressor as it comes, and then tuned. All are scored on its sample of the shapes."""

    def errors_of(predictors):
        return [rmse(validation[1], predict(validation[0])) for predict in predictors]

    def describe(tool, predictors, seconds, **more):
        rates = {f"networks_per_{clock}": len(predictors) / spent for clock, spent in seconds.items()}
        predictors = predictors[::SAMPLE] if len(predictors) == len(shapes) else predictors
        errors = errors_of(predictors)
        accuracy = {"best_validation_rmse": min(errors), "median_validation_rmse": np.median(errors)}
        chosen = rmse(test[1], predictors[np.argmin(errors)](test[0]))
        report(name, tool=tool, **more, **rates, **accuracy, test_rmse_of_best=chosen)

    def rival(shapes, **settings):
        settings |= {"solver": "lbfgs", "random_state": 0}
        return [MLPRegressor(hidden_layer_sizes=shape, **settings).fit(*train).predict for shape in shapes]

    for cache in caches:
        networks, seconds = both_clocks(lambda: perceptrons.grow(shapes, *train, np.random.RandomState(0)))
        predictors = [functools.partial(perceptrons.predict, network.layers) for network in networks]
        describe("jaxuop", predictors, seconds, cache=cache)
    finished = BayesianNetwork(shuffle=True).fit(*train).predict
    errors = [rmse(target, finished(inputs)) for inputs, target in (validation, test)]
    report(name, tool="BayesianNetwork", validation_rmse=errors[0], test_rmse=errors[1])
    describe("MLPRegressor", *both_clocks(lambda: rival(shapes[::SAMPLE])))
    options = [{"activation": "tanh", "alpha": alpha} for alpha in (1e-4, 0.1, 0.3, 1.0, 3.0)]
    best = min(options, key=lambda settings: np.median(errors_of(rival(shapes[::91], **settings))))
    describe("MLPRegressor, tuned", *both_clocks(lambda: rival(shapes[::SAMPLE], **best)), **best)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (search, reactor, calumet)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=[*parts, []])
    parser.add_argument("--seeds", type=int, default=1, help="simulated reactors, or seeds of the chain")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        jax.config.update("jax_compilation_cache_dir", cache)
        for name in args.parts or parts:
            parts[name](args.seeds)
