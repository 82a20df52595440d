"""Train the LSTM baseline, and the same network in PyTorch, on the same cores.

    python benchmarks/lstm.py PYTHON_WITH_TORCH

Both make the same number of AdamW steps on batches of the same windows, in float32, with clipped
gradients and a validation check every 50 steps. Our time is that of the whole `fit`, from DataFrames.
PyTorch's is its loop alone, with its fused LSTM and optimiser, at its better thread count.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time

import numpy as np
from harness import report, timed

LAGS, BATCH, RATE = 8, 32, 1e-2


def record(rows=1000):
    """The flow and inlet concentration of a stirred tank, and its outlet."""
    t = 0.1 * np.arange(rows)
    inputs = np.column_stack([1 + 0.5 * np.sin(1.3 * t), 1 + 0.5 * np.sin(2.1 * t) * np.cos(0.37 * t)])
    outlet = np.full((rows, 1), 0.5)
    for row, (flow, inlet) in enumerate(inputs[1:], 1):
        steady = flow * inlet / (flow + 1)
        outlet[row] = steady + (outlet[row - 1] - steady) * math.exp(-0.1 * (flow + 1))
    return inputs, outlet


def cold_and_warm(fit):
    _, cold = timed(fit, clock=time.perf_counter)
    loss, warm = timed(fit, repeats=3, clock=time.perf_counter)
    return {"cold_s": cold, "warm_s": warm, "validation_mse": loss}


def ours(width, depth, steps):
    import pandas as pd

    from jaxuop import learn

    inputs, outlet = map(pd.DataFrame, record())
    schedule = learn.Schedule(steps, BATCH, RATE, patience=1)
    model = learn.LSTM(LAGS, width=width, depth=depth, spacing=1, schedule=schedule)
    return cold_and_warm(lambda: model.fit(inputs, outlet).history["validation"].min())


def rival(width, depth, steps):
    import torch

    inputs, outlet = (torch.tensor((part - part.mean(0)) / part.std(0)).float() for part in record())
    windows = inputs[(torch.arange(len(inputs))[:, None] + torch.arange(-LAGS, 1)).clamp(min=0)]
    torch.manual_seed(0)
    training, held = torch.randperm(len(inputs)).tensor_split([round(0.8 * len(inputs))])

    def fit():
        cells, head = torch.nn.LSTM(2, width, depth, batch_first=True), torch.nn.Linear(width, 1)
        weights = [*cells.parameters(), *head.parameters()]
        adam = torch.optim.AdamW(weights, RATE, betas=(0.9, 0.99), fused=True)
        cosine = torch.optim.lr_scheduler.CosineAnnealingLR(adam, steps)
        epochs = [training[torch.randperm(len(training))] for _ in range(steps * BATCH // len(training) + 1)]

        def loss(rows):
            return torch.nn.functional.mse_loss(head(cells(windows[rows])[0][:, -1]), outlet[rows])

        best = math.inf
        for step, rows in enumerate(torch.cat(epochs).split(BATCH)[:steps], 1):
            adam.zero_grad()
            loss(rows).backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            adam.step()
            cosine.step()
            if step % 50 == 0:
                with torch.no_grad():
                    best = min(best, loss(held).item())
        return best

    runs = []
    for threads in sorted({1, torch.get_num_threads()}):
        torch.set_num_threads(threads)
        runs.append({**cold_and_warm(fit), "threads": threads})
    return {**min(runs, key=lambda run: run["warm_s"]), "cold_s": runs[0]["cold_s"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("python", help="a Python that has torch and numpy")
    parser.add_argument("--sizes", nargs="+", default=["32x2", "16x1", "64x2"], help="width x depth")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--side", choices=["ours", "rival"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    for size in options.sizes:
        if options.side:
            side = ours if options.side == "ours" else rival
            print(json.dumps(side(*map(int, size.split("x")), options.steps), default=float))
            continue
        found = {}
        for side, python in (("ours", sys.executable), ("rival", options.python)):
            command = [
                python,
                __file__,
                python,
                "--side",
                side,
                "--sizes",
                size,
                "--steps",
                str(options.steps),
            ]
            uncached = {**os.environ, "JAX_ENABLE_COMPILATION_CACHE": "false"}
            found[side] = json.loads(subprocess.check_output(command, env=uncached))
        speedup = found["rival"]["warm_s"] / found["ours"]["warm_s"]
        report(f"lstm {size}", jaxuop=found["ours"], torch=found["rival"], warm_speedup=speedup)


if __name__ == "__main__":
    main()
