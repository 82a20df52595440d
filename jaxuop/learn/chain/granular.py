"""The chain for aerobic granular sludge of Zaghloul et al. (2021), and a simulated reactor to try it on."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from ...data.names import suggest
from .records import Ratio
from .stages import Chain

_INPUT_UNITS = {
    "COD_in": "mg/L",
    "NH4_in": "mg/L",
    "PO4_in": "mg/L",
    "flow": "L/d",
    "volume": "L",
    "pH": "-",
    "OLR": "kg/m3/d",
    "HRT": "h",
    "exchange_ratio": "-",
    "air_velocity": "cm/s",
    "temperature": "degC",
    "settling_time": "min",
    "aeration_time": "min",
}
_STAGE_UNITS = [
    {"MLSS": "mg/L", "MLVSS": "mg/L"},
    {"SVI5": "mL/g", "SVI30": "mL/g"},
    {"granule_size": "um"},
    {"COD_out": "mg/L", "NH4_out": "mg/L", "PO4_out": "mg/L"},
]
# What the operator or the sewer sets: the lowest and highest level, and the daily scatter about it.
_SETTINGS = {
    "COD_in": (1300, 5500, 150),
    "NH4_in": (60, 200, 6),
    "PO4_in": (15, 70, 3),
    "pH": (6.7, 7.9, 0.08),
    "exchange_ratio": (0.4, 0.56, 0),
    "air_velocity": (1.5, 3.0, 0),
    "temperature": (14, 24, 0.5),
    "settling_time": (4, 25, 0),
    "aeration_time": (165, 220, 0),
}
_VOLUME, _OTHER_MINUTES = 19.0, 15.0


def granular_chain(**settings: Any) -> Chain:
    """The paper's thirteen inputs, four predicted stages, ratios and failure thresholds.

    Args:
        **settings: Any of `Chain`'s arguments, to add or override.
    """
    preset = {
        "inputs": list(_INPUT_UNITS),
        "stages": [list(stage) for stage in _STAGE_UNITS],
        "computed": {"F/M": Ratio("OLR", "MLVSS", 1000), "granulation": Ratio("SVI30", "SVI5")},
        "lower": {"MLSS": 4000, "granule_size": 200, "granulation": 0.5},
        "upper": {"COD_out": 20, "NH4_out": 10, "PO4_out": 0.5},
    }
    return Chain(**preset | settings)


class GranularRecord(NamedTuple):
    """A simulated record as measured, and its outputs without the noise of measurement."""

    measured: pd.DataFrame
    truth: pd.DataFrame


def granular_reactor(
    days: int = 475,
    *,
    seed: int = 0,
    noise: float = 0.04,
    upset: Mapping[str, float] | None = None,
    upset_days: int = 10,
) -> GranularRecord:
    """A daily record of a simulated sequencing batch reactor, whose settings change every week or two.

    Its laws are invented. They have the directions, delays and ranges that granular sludge shows, and serve
    to test a method, not to design a reactor.

    Args:
        days: The length of the record.
        seed: Fixes the settings and the noise.
        noise: The relative standard deviation of each measured output.
        upset: Inputs mapped to the values that they take for the last `upset_days`. Over those days and the
            three weeks before, the other inputs stay about the middle of their ranges.
        upset_days: The length of the upset.
    """
    random = np.random.default_rng(seed)
    for name in upset or {}:
        if name not in _SETTINGS:
            raise ValueError(f"The simulated reactor has no setting {name!r}. {suggest(name, _SETTINGS)}")
    inputs = pd.DataFrame(index=pd.date_range("2024-01-01", periods=days, name="date"))
    for name, (low, high, scatter) in _SETTINGS.items():
        levels = np.repeat(random.uniform(low, high, days), random.integers(6, 18, days))[:days]
        if upset:
            levels[-upset_days - 21 :] = (low + high) / 2
            levels[-upset_days:] = upset.get(name, levels[-1])
        inputs[name] = levels + scatter * random.normal(size=days)
    cycle = inputs["aeration_time"] + inputs["settling_time"] + _OTHER_MINUTES
    inputs["volume"], inputs["HRT"] = _VOLUME, cycle / 60 / inputs["exchange_ratio"]
    inputs["flow"] = 24 * _VOLUME / inputs["HRT"]
    inputs["OLR"] = inputs["COD_in"] * inputs["flow"] / _VOLUME / 1000

    truth = _respond(inputs)
    measured = inputs[list(_INPUT_UNITS)].join(truth * random.lognormal(-(noise**2) / 2, noise, truth.shape))
    units = _INPUT_UNITS | {name: unit for stage in _STAGE_UNITS for name, unit in stage.items()}
    return GranularRecord(measured.rename(columns=lambda name: f"{name} [{units[name]}]"), truth)


def _respond(day: pd.DataFrame) -> pd.DataFrame:
    def delayed(level: Any, days: float) -> pd.Series:
        return level.ewm(alpha=1 - np.exp(-1 / days), adjust=False).mean()

    warmth = 1.07 ** (day["temperature"] - 20)
    # A short settling time, or a deep draw, washes sludge out with the effluent.
    retained = 1 - np.exp(-day["settling_time"] / day["exchange_ratio"] / 18)
    volatile = delayed(1900 * day["OLR"] ** 0.65 * retained * warmth**0.3, 3)
    solids = volatile / delayed(0.88 - day["PO4_in"] / 500, 3)
    loading = 1000 * day["OLR"] / volatile
    # Shear and a short settling time select granules. Overloading grows flocs.
    flocs = delayed(
        expit(1.1 * (loading - 1.8) - 1.6 * (day["air_velocity"] - 2.2) + day["settling_time"] / 20 - 1), 2
    )
    svi30 = 25 + 130 * flocs
    size = delayed(1000 * (1 - flocs) ** 1.3 * (day["OLR"] / 12) ** 0.25, 3) + 60
    contact = day["aeration_time"] / 190
    nitrifying = (volatile / 6000) ** 0.8 * contact * warmth**1.5 * expit(3 * (day["pH"] - 6.6))
    uptake = (size / 450) ** 0.5 * (day["COD_in"] / day["PO4_in"] / 80) ** 0.4
    return pd.DataFrame(
        {
            "MLSS": solids,
            "MLVSS": volatile,
            "SVI5": svi30 * (1.05 + 1.3 * flocs),
            "SVI30": svi30,
            "granule_size": size,
            "COD_out": 4 + 0.002 * day["COD_in"] * loading / contact / warmth**0.5,
            "NH4_out": 0.3 + 0.4 * day["NH4_in"] * np.exp(-2.8 * nitrifying),
            "PO4_out": 0.05 + 0.06 * day["PO4_in"] * np.exp(-2.2 * uptake),
        }
    )
