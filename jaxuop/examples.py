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


def plant_records(days: float = 10.0, seed: int = 0) -> tuple[pd.DataFrame, pd.Series]:
    """What a large plant logs every 15 minutes, and the composition of its sewage in dry weather.

    The log has the flow `Q_inf` and the air `Q_air_3` to `Q_air_5` in m3/h, and `Temp` in C. A second pump
    starts now and then, and the blowers surge about every ten hours.

    Args:
        days: The length of the log.
        seed: Fixes the times of the showers and the surges.
    """
    t, random = np.arange(round(96 * days) + 1) / 96, np.random.default_rng(seed)

    def pulses(spacing: float, width: float) -> Any:
        centres = np.cumsum(spacing * random.uniform(0.7, 1.3, round(2 * days / spacing) + 1))
        return np.exp(-(((t[:, None] - centres) / width) ** 4)).sum(axis=1)

    showers, surges = pulses(2.2, 0.08), pulses(0.42, 0.07)
    log = {"Q_inf": (1770 + 3200 * showers) * random.normal(1, 0.05, len(t)), "Temp": 16 + t / 10}
    for tank, (least, more) in {3: (650, 1000), 4: (1350, 1300), 5: (550, 1500)}.items():
        log[f"Q_air_{tank}"] = least + more * np.maximum(surges, showers)
    sewage = CONSTANT_INFLUENT | {"S_S": 200.0, "X_S": 100.0, "X_I": 20.0, "S_NH": 45.0, "S_ALK": 12.0}
    return pd.DataFrame(log, pd.Index(t, name="t")), pd.Series(sewage).drop("Q")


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
