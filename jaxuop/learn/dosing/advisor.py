"""The least dose that meets the limits."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float

from .response import Response
from .surface import Rows, Surface, Values
from .water import Compression, SeenWater

Curves = Float[np.ndarray, "rows doses"]

# The doses tried for each water: this many below the usual one, that one, and this many above.
BELOW, ABOVE = 14, 12
_CHUNK = 1024
# Doses enter the networks in units of a 25% change, about as large as a standardised sensor's.
DOSE_UNIT = 0.25


@dataclass(frozen=True)
class Practice:
    """How the plant has dosed, in scaled logarithms: its usual dose for any water, and its departures."""

    typical: float
    bounds: tuple[float, float]
    usual: Surface
    departures: Float[np.ndarray, " doses"]

    def options(self, water: Rows) -> Curves:
        """The doses that the records cover for each water, in rising order."""
        doses = self.usual(water).mean(axis=0)[:, None] + self.departures
        return np.clip(doses, *encode_dose(np.array(self.bounds), self.typical))

    def decode(self, doses: np.ndarray) -> np.ndarray:
        """Doses in the plant's own unit."""
        return np.clip(self.typical * np.exp(DOSE_UNIT * doses), *self.bounds)


@dataclass(frozen=True)
class Guard:
    """One limit, the response that it bounds, and the standard deviations by which to clear it."""

    limit: float
    response: Response
    margin: float
    operator_compliance: float
    expected_compliance: float

    def __str__(self) -> str:
        return (
            f"a dose shows after {self.response.delay} rows (t = {self.response.evidence:.0f}); met in "
            f"{self.operator_compliance:.1%} of the records, and {self.expected_compliance:.1%} on replay"
        )


@dataclass(frozen=True)
class Advisor:
    """All that a recommendation draws on."""

    compression: Compression
    seen: SeenWater
    practice: Practice
    guards: dict[str, Guard]

    def advise(
        self, raw: pd.DataFrame, dose: pd.Series, quality: pd.DataFrame, wanted: np.ndarray
    ) -> pd.DataFrame:
        """The dose for each wanted row, with its flags. Of `dose` and `quality`, only earlier rows count."""
        water = self.compression(raw)
        trusted = np.where(self.seen.outside(water), np.nan, water)
        stand_ins, distance = self.seen.stand_ins(trusted)
        unfamiliar = self.seen.outside(water).any(axis=1) | (distance > self.seen.reach)
        margins = self._margins(np.where(unfamiliar[:, None], np.nan, water), dose, quality)
        latest = pd.DataFrame(trusted).ffill().fillna(pd.DataFrame(stand_ins[:, 0])).to_numpy()
        water, trusted, stand_ins, unfamiliar, margins, latest = (
            part[wanted] for part in (water, trusted, stand_ins, unfamiliar, margins, latest)
        )
        missing = np.isnan(water)
        held, doubtful = np.where(missing, latest, water), unfamiliar | missing.any(axis=1)
        chosen, usual, meets = self._choose(held, margins)
        chosen = np.where(doubtful, np.fmax(chosen, usual), chosen)

        # With a sensor in doubt, the dose must also serve its last sound reading, the nearest within its
        # range, and each recorded water that fits the other sensors.
        rows = np.flatnonzero(np.isnan(trusted).any(axis=1))
        within = np.clip(held[rows], self.seen.low, self.seen.high)
        for each in [latest[rows], within, *np.swapaxes(stand_ins[rows], 0, 1)] if len(rows) else []:
            chosen[rows] = np.fmax(chosen[rows], self._choose(each, margins[rows])[0])
        chosen[missing.all(axis=1)] = np.nan

        advice = {"dose": self.practice.decode(chosen), "usual dose": self.practice.decode(usual)}
        for name, guard in self.guards.items():
            expected = guard.limit * np.exp(guard.response(np.column_stack([held, chosen]))[0])
            advice[f"expected {name}"] = np.where(doubtful, np.nan, expected)
        flags = {"at risk": ~meets & ~doubtful, "unfamiliar": unfamiliar, "missing": missing.any(axis=1)}
        return pd.DataFrame(advice | flags, index=raw.index[wanted])

    def curve(self, raw: pd.DataFrame, name: str) -> pd.DataFrame:
        """The expected quality and its upper bound, by dose, for the water of one row."""
        water, guard = self.compression(raw), self.guards[name]
        doses = self.practice.options(water)
        mean, spread = outcomes(guard.response, water, doses)
        values = {"expected": mean[0], "upper bound": (mean + guard.margin * spread)[0]}
        return pd.DataFrame(
            {label: guard.limit * np.exp(each) for label, each in values.items()},
            self.practice.decode(doses[0]),
        )

    def _margins(
        self, water: Rows, dose: pd.Series, quality: pd.DataFrame
    ) -> Float[np.ndarray, "rows guards"]:
        """Feedback: readings that have run above expectation widen the margin. Nothing narrows it."""
        rows = np.column_stack([water, encode_dose(dose.where(dose > 0).to_numpy(), self.practice.typical)])
        margins = []
        for name, guard in self.guards.items():
            surprise = guard.response.recent_surprise(rows, logarithm(quality.loc[:, name], guard.limit))
            margins.append(guard.margin + np.maximum(surprise - 1, 0))
        return np.column_stack(margins)

    def _choose(self, water: Rows, margins: Float[np.ndarray, "rows guards"]) -> tuple[np.ndarray, ...]:
        """The least safe dose, the usual dose, and whether the former clears every limit."""
        parts = []
        for rows in np.array_split(np.arange(len(water)), len(water) // _CHUNK + 1):
            doses = self.practice.options(water[rows])
            curves = [outcomes(guard.response, water[rows], doses) for guard in self.guards.values()]
            excess = np.max(
                [mean + margins[rows, i, None] * sd for i, (mean, sd) in enumerate(curves)], axis=0
            )
            place, meets = least_safe(excess)
            parts.append((at(doses, place), doses[:, BELOW], meets))
        return tuple(np.concatenate(part) for part in zip(*parts, strict=True))


def encode_dose(dose: Values, typical: float) -> Values:
    """Doses as the networks see them."""
    return logarithm(dose, typical) / DOSE_UNIT


def logarithm(values: Values | pd.Series, unit: float) -> Values:
    """The logarithm of the values in this unit, which is finite at zero."""
    return np.log(np.maximum(np.asarray(values) / unit, 0.02))


def outcomes(response: Response, water: Rows, doses: Curves) -> tuple[Curves, Curves]:
    """The mean and spread of the quality. No dose below the usual one is believed to do better than it."""
    rows = np.column_stack([np.repeat(water, doses.shape[1], axis=0), doses.ravel()])
    mean, spread = (part.reshape(doses.shape) for part in response(rows))
    mean[:, BELOW::-1] = np.maximum.accumulate(mean[:, BELOW::-1], axis=1)
    return mean, spread


def least_safe(excess: Curves) -> tuple[Values, np.ndarray]:
    """The place on each curve down to which all doses clear the limit, and whether any does.

    Where the usual dose fails, it is the first higher dose that passes, or else the best of them.
    """
    below = np.maximum.accumulate(excess[:, BELOW::-1], axis=1)[:, :0:-1]
    falling = np.column_stack([below, np.minimum.accumulate(excess[:, BELOW:], axis=1)])
    meets = falling[:, -1] <= 0
    first = np.argmax(falling <= np.maximum(falling[:, -1:], 0), axis=1)
    rows = np.arange(len(excess))
    before, after = falling[rows, np.maximum(first - 1, 0)], falling[rows, first]
    crossing = first + np.divide(after, before - after, out=np.zeros(len(rows)), where=meets & (first > 0))
    return np.where(meets, crossing, np.maximum(first, BELOW)), meets


def at(curves: Curves, place: Values) -> Values:
    """Each curve's value at a fractional place."""
    rows, left = np.arange(len(curves)), np.minimum(place.astype(int), curves.shape[1] - 2)
    return curves[rows, left] + (place - left) * (curves[rows, left + 1] - curves[rows, left])
