"""The stirred tank and the ASM1 tank. Usage: tanks.py PART [ARGUMENT]; run each part in a new process."""

import functools
import sys
import time

import jax
import numpy as np
import pandas as pd
from harness import cold_and_warm, report, timed
from problems import (
    FIRST_GUESS,
    JUDGED,
    KINETICS,
    TRAINING_ROWS,
    error,
    reference,
    sludge,
    worst_parameter,
)

import jaxuop as uop
from jaxuop.report.metrics import r2

FORECAST = slice(TRAINING_ROWS - 1, None)


def tank(method="pinn"):
    model = uop.Tank(uop.Decay(0.1), volume=1)
    for loading, k, sparse in [(4, 1, 0), (1, 1, 0), (2, 1, 0), (3, 1, 0), (4, 5, 0), (4, 1, 1)]:
        truth = reference(f"tank_loading{loading}_k{k}")[["Y"]]
        observed = truth.iloc[200:801:200] if sparse else truth.iloc[:1001:10]
        arguments = (model, uop.examples.tank_load(loading), observed, ["k"], {"Y": 0}, truth.index, method)
        fit, seconds = cold_and_warm(lambda: uop.fit(*arguments))  # noqa: B023
        name = (
            "tank-sparse"
            if sparse
            else "tank"
            if (loading, k) == (4, 1)
            else f"tank, loading {loading}, k = {k}"
        )
        report(
            f"{name} by {method}",
            **seconds,
            error=error(fit.states, truth, slice(1001, None)),
            worst_parameter=worst_parameter(fit, {"k": k}, ["k"]),
        )


def forward():
    model, influent, solution, start = sludge()
    run, seconds = cold_and_warm(lambda: uop.simulate(model, influent, start))
    report("sludge, simulate", **seconds, error=error(run, solution))


def fitted(name, method, spoil):
    """Timed on the five days that the peers fit, and judged on the nine that follow."""
    model, influent, solution, start = sludge()
    observed = spoil(solution.iloc[:TRAINING_ROWS])

    def call(inputs):
        return uop.fit(model.replace(FIRST_GUESS), inputs, observed, list(KINETICS), start, method=method)

    _, seconds = cold_and_warm(lambda: call(influent.iloc[:TRAINING_ROWS]))
    fit, forecast_s = timed(lambda: call(influent))
    hidden = min(
        r2(solution[state].iloc[FORECAST], fit.states[state][FORECAST])
        for state in ("S_S", "X_BH", "X_S", "X_I", "X_ND")
    )
    report(
        f"{name} by {method}",
        **seconds,
        with_forecast_s=forecast_s,
        error=error(fit.states, solution, FORECAST),
        worst_parameter=worst_parameter(fit, KINETICS, JUDGED),
        hidden_r2=hidden,
        converged=fit.converged,
        not_identifiable=[name for name in JUDGED if not fit.parameters.identifiable[name]],
    )


def full(method="pinn"):
    fitted("sludge", method, lambda observed: observed)


def partial(method="pinn"):
    fitted("sludge-partial", method, lambda observed: observed[["S_O", "S_NH"]])


def noisy(method="pinn"):
    noise = np.random.default_rng(0).normal(size=(TRAINING_ROWS, 13))
    fitted("sludge-noisy", method, lambda observed: observed * (1 + 0.02 * noise))


def growth(method="pinn"):
    """The whole record and ten of them end to end, with five days in fourteen observed."""
    model, influent, _, start = sludge()
    for copies in (1, 10):
        inputs = pd.concat([influent.set_axis(influent.index + 14 * copy) for copy in range(copies)])
        observed = (
            uop.simulate(model, inputs, start, tolerance=1e-9).to_frame().iloc[: TRAINING_ROWS * copies, :13]
        )
        arguments = (model.replace(FIRST_GUESS), inputs, observed, list(KINETICS), start, None, method)
        fit, seconds = cold_and_warm(lambda: uop.fit(*arguments), 2)  # noqa: B023
        report(
            f"sludge x {copies} by {method}",
            **seconds,
            worst_parameter=worst_parameter(fit, KINETICS, JUDGED),
        )


def collocation(points=100_000, steps=100):
    """Adam on the paper's perceptron with a large batch, on the wall's clock and any devices."""
    model, load = uop.Tank(uop.Decay(1), volume=1), uop.examples.tank_load(4)
    observed = uop.simulate(model, load, {"Y": 0}, np.linspace(0, 10, 101)).to_frame()
    method = uop.PINN(uop.MLP(points=int(points)), [uop.Stage("adam", int(steps), physics=1)])
    call = functools.partial(uop.fit, model.replace({"k": 0.1}), load, observed, "k", {"Y": 0}, method=method)
    cold, warm = (timed(call, clock=time.perf_counter)[1] for _ in range(2))
    devices = [device.device_kind for device in jax.local_devices()]
    report(f"{steps} steps on {points} points", devices=devices, cold_wall_s=cold, warm_wall_s=warm)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tank, forward, full, partial, noisy, growth, collocation)}
    parts[sys.argv[1]](*sys.argv[2:])
