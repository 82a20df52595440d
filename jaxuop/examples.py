"""Simulated loads to try the library on. None of them is a measurement."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from .physics.plant.bsm1 import CONSTANT_INFLUENT


def rain_influent(days: float = 14.0, seed: int = 0) -> pd.DataFrame:
    """An ASM1 influent every 15 minutes, about BSM1's mean: daily cycles, weekends, and rain on days 8 to 10.

    Args:
        days: Its length.
        seed: Fixes how one day differs from the next.
    """
    t, random = np.arange(round(96 * days) + 1) / 96, np.random.default_rng(seed)

    def cycle(amplitude: float, peak: float) -> Any:
        phase = 2 * np.pi * (t - peak)
        drift = np.sin(2 * np.pi * t[:, None] / random.uniform(0.3, 3, 4) + random.uniform(0, 7, 4)).sum(
            axis=1
        )
        return (1 + amplitude * (np.cos(phase) + 0.45 * np.cos(2 * phase + 0.9))) * (1 + 0.03 * drift)

    weekend = (np.tanh(8 * (t % 7 - 5.1)) - np.tanh(8 * (t % 7 - 6.8))) / 2
    sewage = CONSTANT_INFLUENT["Q"] * cycle(0.3, 0.58) * (1 - 0.12 * weekend)
    flow = sewage + 10_000 * (np.tanh(20 * (t - 8.4)) - np.tanh(12 * (t - 10.4)))
    dissolved, solid, ammonia = cycle(0.2, 0.56), cycle(0.28, 0.6), cycle(0.22, 0.48)
    cycles = {"S_S": dissolved, "S_ND": dissolved, "S_NH": ammonia, "S_I": 1.0}
    columns = {
        name: mean * cycles.get(name, solid) * sewage / flow for name, mean in CONSTANT_INFLUENT.items()
    }
    return pd.DataFrame(columns | {"S_ALK": CONSTANT_INFLUENT["S_ALK"], "Q": flow}, pd.Index(t, name="t"))


def tank_load(loading: int) -> dict[str, Callable]:
    """The flow `Q` and the influent `Y_in` of a tank of unit volume, as functions of time.

    Args:
        loading: 1 is periodic. 2 adds fast waves to the flow, 3 to the influent, and 4 to both.
    """
    if loading not in (1, 2, 3, 4):
        raise ValueError(f"There is no loading {loading!r}: they count from 1 to 4.")

    def waves(*periods: float) -> Callable:
        pairs = list(zip((0.4, 0.3, 0.2), periods, strict=False))
        return lambda t: 1 + sum(size * np.sin(2 * np.pi * t / period) for size, period in pairs)

    return {
        "Q": waves(5, 1.7, 0.77) if loading in (2, 4) else waves(5),
        "Y_in": waves(2.5, 1.3, 0.59) if loading in (3, 4) else waves(2.5),
    }
