"""A simulated drinking-water plant, on which any dose can be tried. The dosing tool never reads it."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.signal import lfilter

from ...data.names import suggest

Hourly = Float[np.ndarray, " hours"]

# The turbidity that a shortfall leaves, against the dose as a multiple of the water's demand.
_RESPONSES = {
    "exponential": lambda ratio: np.exp(3.5 * (1 - ratio)),
    "sigmoid": lambda ratio: 11 / (1 + 10 * ratio**5),
    "power": lambda ratio: np.maximum(ratio, 0.1) ** -2.2,
}


@dataclass(frozen=True)
class SimulatedPlant:
    """Hourly records of a river with storms, and of an operator who doses more when it is worse.

    Attributes:
        hours: The length of the records.
        seed: Draws the weather, the chemistry's constants and the operator's habits.
        response: How turbidity falls with the dose: "exponential", "sigmoid" or "power".
        overdose: How fast it rises again past 1.5 times the demand.
        generosity: The operator's usual dose as a multiple of the demand.
        variation: The relative spread of the operator's own choices.
        unseen: The relative spread of a demand that the operator can tell and no sensor shows.
        delay: The hours from the dose to the settled water.
        mixing: The share of the settled water that stays for another hour.
    """

    RAW: ClassVar = ("turbidity [NTU]", "temperature [C]", "pH", "UV254 [1/cm]", "flow [m3/h]")
    DOSE: ClassVar = "dose [mg/L]"
    SETTLED: ClassVar = "settled [NTU]"

    hours: int = 8760
    seed: int = 0
    response: str = "exponential"
    overdose: float = 0.6
    generosity: float = 1.45
    variation: float = 0.13
    unseen: float = 0.03
    delay: int = 2
    mixing: float = 0.0

    def __post_init__(self) -> None:
        if self.response not in _RESPONSES:
            raise ValueError(f"There is no response {self.response!r}. {suggest(self.response, _RESPONSES)}")

    @cached_property
    def records(self) -> pd.DataFrame:
        """What the plant logs: noisy raw-water sensors, the dose, settled turbidity, power and cost."""
        water, random = self._water, np.random.default_rng([self.seed, 1])
        # A rule of thumb, which overlooks pH and temperature.
        rule = self._demand(water.assign(pH=7.4, temperature=14.0)) * water["unseen"] ** 0.7
        shifts = np.repeat(random.normal(size=self.hours // 8 + 1), 8)[: self.hours]
        own = self.variation * (0.7 * shifts + 0.7 * self._wander(random, 3))
        dose = (self.generosity * rule * np.exp(own)).round(1)
        settled = self.settled(dose)
        mixed = settled.ewm(alpha=1 - self.mixing).mean().shift(self.delay)

        def sensed(name: str, noise: float) -> pd.Series:
            return water.loc[:, name] * np.exp(noise * random.normal(size=self.hours))

        noise = {"turbidity": 0.03, "temperature": 0.005, "pH": 0.003, "organics": 0.02, "flow": 0.01}
        logged = {label: sensed(*pair) for label, pair in zip(self.RAW, noise.items(), strict=True)}
        logged |= {self.DOSE: dose, self.SETTLED: mixed}
        logged["power [kWh/m3]"] = 0.2 + 0.001 * dose + 0.03 * settled.clip(upper=3)
        logged["cost [$/ML]"] = 0.45 * dose + 2 * settled.clip(upper=3)
        return pd.DataFrame(logged)

    def settled(self, doses: pd.Series) -> pd.Series:
        """The settled turbidity, in NTU, that each dose would give the water of its hour."""
        water = self._water.loc[doses.index]
        ratio = doses / (self._demand(water) * water["unseen"])
        shortfall = 0.35 * _RESPONSES[self.response](ratio)
        excess = self.overdose * np.maximum(ratio - 1.5, 0) ** 2
        return (0.2 * water["turbidity"] ** 0.1 + shortfall + excess) * water["scatter"]

    def _demand(self, water: pd.DataFrame) -> pd.Series:
        base, solids, organics, cold = np.random.default_rng([self.seed, 2]).uniform(0.7, 1.3, 4)
        load = 5 * base + 1.8 * solids * water["turbidity"] ** 0.5 + 70 * organics * water["organics"]
        return load * (1 + 0.008 * cold * (14 - water["temperature"])) * (1 + 0.25 * (water["pH"] - 7.4) ** 2)

    @cached_property
    def _water(self) -> pd.DataFrame:
        random, hour = np.random.default_rng([self.seed, 0]), np.arange(self.hours)
        bursts = (random.random(self.hours) < 1 / 250) * random.lognormal(3.2, 0.7, self.hours)
        storms = np.convolve(bursts, np.exp(-hour[:200] / 20) - np.exp(-hour[:200] / 3))[: self.hours] * 1.6
        season = np.sin(2 * np.pi * (hour / 8760 + random.random()))
        water = {
            "turbidity": 7 * np.exp(0.35 * self._wander(random, 60)) + storms,
            "temperature": 14 + 7 * season + 1.5 * self._wander(random, 100),
            "pH": 7.5 + 0.18 * self._wander(random, 80) - 0.3 * storms / (storms + 50),
            "organics": 0.07 * np.exp(0.2 * self._wander(random, 90)) * (1 + storms / (storms + 60)),
            "flow": 2000 * (1 + 0.15 * np.sin(2 * np.pi * hour / 24) + 0.05 * self._wander(random, 24)),
            "unseen": np.exp(self.unseen * self._wander(random, 48)),
            "scatter": np.exp(0.07 * random.normal(size=self.hours)),
        }
        return pd.DataFrame(water, pd.date_range("2024-01-01", periods=self.hours, freq="h", name="time"))

    def _wander(self, random: np.random.Generator, memory: float) -> Hourly:
        """Noise of unit variance that takes about `memory` hours to forget itself."""
        kept = np.exp(-1 / memory)
        return np.asarray(lfilter([np.sqrt(1 - kept**2)], [1, -kept], random.normal(size=self.hours)))
