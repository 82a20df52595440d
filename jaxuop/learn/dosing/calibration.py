"""Learning an `Advisor` from records, or the reason why they cannot show what the dose does."""

# pandas declares `frame[key]` as either a Series or a DataFrame.
# pyright: reportArgumentType=false

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
import scipy.sparse
from jaxtyping import Float

from .advisor import (
    ABOVE,
    BELOW,
    DOSE_UNIT,
    Advisor,
    Guard,
    Practice,
    at,
    encode_dose,
    least_safe,
    logarithm,
    outcomes,
)
from .response import Refusal, Response, fit_response
from .surface import Rows, Values, fit_surface, folds
from .water import Compression, SeenWater, without_strays

FEWEST_ROWS = 300
FEWEST_CHANGES = 30
LEAST_VARIATION = 0.03
LEAST_EVIDENCE = 4.0
MOST_INSIGHT = 0.5

_MARGINS = np.arange(17, 61) / 10
_MODEST_SAVING = 0.15
_MOST_REPLAYED = 10_000
_ADD_A_SENSOR = "Add whatever else the operator goes by to `raw`, or try planned changes of the dose."


def fit_advisor(
    raw: pd.DataFrame,
    dose: pd.Series,
    quality: pd.DataFrame,
    limits: Mapping[str, float],
    delays: Mapping[str, int],
    longest: int,
    compliance: float,
    seed: int,
) -> Advisor:
    """Learn the plant's practice and each response from records on a regular clock, or raise `Refusal`."""
    dose = dose.where(dose > 0)  # A plant that is off says nothing of a dose of zero.
    raw = without_strays(raw)
    known = (raw.notna().all(axis=1) & dose.notna()).to_numpy()
    _require_experiments(dose[known], quality[known])
    compression, typical = Compression.of(raw[known]), float(dose.loc[known].median())
    water, doses = compression(raw), encode_dose(dose.to_numpy(), typical)

    fold, noise = folds(int(known.sum())), np.std(doses[known])
    each_row = scipy.sparse.eye_array(len(fold), format="csr") / noise
    surface = fit_surface(water[known], doses[known] / noise, each_row, fold, seed)
    usual = np.full(len(raw), np.nan)
    usual[known] = surface.unseen(water[known], fold)
    departures = _departures((doses - usual)[known])

    responses, surprises = {}, {}
    for name, limit in limits.items():
        readings, rows = logarithm(quality[name], limit), np.column_stack([water, doses])
        response, surprises[name] = fit_response(rows, usual, readings, delays[name], longest, seed)
        if response.evidence >= LEAST_EVIDENCE:
            responses[name] = response
        elif not _met_at_low_doses(quality[name].shift(-delays[name]) - limit, doses - usual):
            raise _no_effect([name])
    if not responses:
        raise _no_effect(list(limits))

    departures[:BELOW] *= _trust(max(response.insight for response in responses.values()))
    practice = Practice(typical, (float(dose[known].min()), float(dose[known].max())), surface, departures)
    guards = {}
    for name, response in responses.items():
        met = float(np.mean(quality[name].dropna() <= limits[name]))
        allowed = min((1 - compliance) / len(responses), 1 - met)
        margin, expected = _calibrate(practice, response, water, surprises[name], allowed)
        if expected < met - 0.005:
            raise Refusal(
                f"doses set from these sensors would have met the limit of {name!r} in {expected:.1%} of the "
                f"records, where the plant's own did in {met:.1%}. {_ADD_A_SENSOR}"
            )
        guards[name] = Guard(limits[name], response, margin, met, expected)
    return Advisor(compression, SeenWater.of(water[known]), practice, guards)


def _require_experiments(dose: pd.Series, quality: pd.DataFrame) -> None:
    if quality.shape[1] == 0:
        raise Refusal("no limits were given. Name the downstream columns and their limits in `limits`.")
    changes = int((dose.diff().abs() > 0.01 * dose.median()).sum())
    if len(dose) >= FEWEST_ROWS and changes < FEWEST_CHANGES:
        raise Refusal(
            f"the dose changes only {changes} times in the records, and showing its effect takes at least "
            f"{FEWEST_CHANGES} changes. Vary it in small, safe steps for some weeks, then fit again."
        )
    for name, count in quality.count().items():
        if count < FEWEST_ROWS:
            raise Refusal(
                f"only {count} rows have every raw sensor, the dose and a new reading of {name!r}, and at "
                f"least {FEWEST_ROWS} are needed. Give longer records, or leave out a sparse sensor."
            )


def _departures(own: Values) -> Float[np.ndarray, " doses"]:
    """Steps from the usual dose, as far as the operator has gone each way."""
    variation = DOSE_UNIT * np.subtract(*np.quantile(own, [0.84, 0.16])) / 2
    if variation < LEAST_VARIATION:
        raise Refusal(
            f"the dose follows the raw water to within {variation:.1%}, so its effect cannot be told from "
            f"the water's. That takes at least {LEAST_VARIATION:.0%} of variation for the same water."
        )
    # Stray entries in the log are no experiments.
    low, high = np.clip(np.quantile(own, [0.005, 0.999]), *np.array([-4, 6]) * variation / DOSE_UNIT)
    return np.concatenate([np.linspace(low, 0, BELOW + 1), np.linspace(0, high, ABOVE + 1)[1:]])


def _no_effect(names: list[str]) -> Refusal:
    return Refusal(
        f"the records do not show that a lower dose makes {' or '.join(map(repr, names))} worse for the same "
        f"raw water. {_ADD_A_SENSOR}"
    )


def _trust(insight: float) -> float:
    """The share of the operator's lowest doses that is open to a tool without the operator's insight."""
    if insight >= MOST_INSIGHT:
        raise Refusal(
            f"about {insight:.0%} of the operator's departures from the usual dose answer a real demand "
            f"that no sensor in `raw` shows, so the low doses prove nothing. {_ADD_A_SENSOR}"
        )
    return 1 - (insight / MOST_INSIGHT) ** 2


def _met_at_low_doses(excess: pd.Series, departure: Values) -> bool:
    """Whether a limit that the dose does not help, such as on aluminium, is no obstacle to lowering it."""
    return bool(np.mean(excess.loc[departure < np.nanquantile(departure, 0.25)].dropna() > 0) <= 0.01)


def _calibrate(
    practice: Practice, response: Response, water: Rows, surprise: Values, allowed: float
) -> tuple[float, float]:
    """The margin, and the compliance to expect, from replaying the records with their out-of-fold errors.

    Some hours fail at any dose. Of the failures allowed beyond those, half are kept in reserve. The
    records are thinnest at the lowest doses, so a third of any saving past a modest one buys more margin.
    """
    rows = np.flatnonzero(~np.isnan(surprise + water.sum(axis=1)))
    rows = rows[:: math.ceil(len(rows) / _MOST_REPLAYED)]
    doses = practice.options(water[rows])
    mean, spread = outcomes(response, water[rows], doses)
    replayed, doses = mean + spread * surprise[rows, None], practice.decode(doses)
    places = [least_safe(mean + margin * spread)[0] for margin in _MARGINS]
    failures = np.array([np.mean(at(replayed, place) > 0) for place in places])
    savings = np.array([1 - at(doses, place).sum() / doses[:, BELOW].sum() for place in places])
    least = failures.min()
    enough = np.argmax(failures <= least + max((allowed - least) / 2, 2 / len(rows)))
    chosen = np.flatnonzero(savings >= savings[enough] - max(savings[enough] - _MODEST_SAVING, 0) / 3)[-1]
    return float(_MARGINS[chosen]), float(1 - failures[chosen])
