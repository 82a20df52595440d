"""Predicted failures, and the inputs behind them.

The rows before a failure are replayed once for each input, with that input held at its usual value. Each
replayed measurement moves as its prediction did, so an effect can build up over days and pass from stage
to stage. The result is what the chain has learned, which is association: only an experiment proves a cause.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..features import require_count
from .records import MEMORY, Known, Values

if TYPE_CHECKING:
    from .stages import Chain

MAX_WINDOW = 100
_LEAD_IN = 3 * max(MEMORY)
# An input is named only if it explains this share of the way from the usual value to the predicted one.
_MIN_SHARE = 0.15
_MOVES_WITH = 0.8


@dataclass(frozen=True, repr=False)
class Trace:
    """A predicted failure, and what each input added to it.

    Attributes:
        quantity: What failed.
        at: When.
        predicted: Its predicted value.
        limit: The limit that it passes.
        causes: By input, the most harmful first: its `usual` value, its `recent` median, its `effect` on the
            prediction, the `path` through the stages if the effect is large, and the inputs that it
            `moves with` in the training rows, which the record cannot well tell from it.
    """

    quantity: str
    at: Hashable
    predicted: float
    limit: float
    causes: pd.DataFrame

    @property
    def cause(self) -> str | None:
        """The input that did the most harm, or None if none explains much of the failure."""
        return str(self.causes.index[0]) if self.causes["path"].iloc[0] else None

    def __repr__(self) -> str:
        side = "below" if self.predicted < self.limit else "above"
        lines = [f"{self.quantity} is predicted at {self.predicted:.4g} at {self.at}, {side} {self.limit:g}."]
        for name, (usual, recent, effect, path, partners) in self.causes.iterrows():
            if path:
                reading = f"{name} was {recent:.4g}, not its usual {usual:.4g}"
                lines.append(f"  {reading}: {effect:+.3g} by {' -> '.join(path)}")
                lines += [f"    It moves with {', '.join(partners)}."] * bool(partners)
        return "\n".join(lines + ["  No input explains it."] * (self.cause is None))


def failures(chain: "Chain", predicted: pd.DataFrame) -> pd.DataFrame:
    """The predictions that pass a limit, oldest first."""
    if not (chain.lower or chain.upper):
        raise ValueError("The chain has no limits. Give it some, as in Chain(..., upper={'NH4': 10}).")
    found = []
    for limits, passes in ((chain.lower, np.less), (chain.upper, np.greater)):
        for name, limit in limits.items():
            values = predicted.loc[passes(predicted[name].to_numpy(), limit), name]
            found.append(values.to_frame("predicted").assign(quantity=name, limit=float(limit)))
    return pd.concat(found).sort_index(kind="stable").loc[:, ["quantity", "predicted", "limit"]]


def trace(chain: "Chain", frame: pd.DataFrame, quantity: str, at: Hashable | None, window: int) -> Trace:
    """See `Chain.trace`."""
    require_count("window", window, 1, MAX_WINDOW)
    table, steps, rows = chain.aligned(frame)
    low, high = chain.lower.get(quantity, -np.inf), chain.upper.get(quantity, np.inf)
    values = chain.forecast(table, steps, rows)[quantity].to_numpy()[rows]
    excess = np.nan_to_num(np.maximum(low - values, values - high), nan=-np.inf)
    if at is not None and at not in frame.index:
        raise ValueError(f"The table has no row at {at!r}. Give a time from chain.failures(frame).")
    among = np.atleast_1d(np.arange(len(frame))[slice(None) if at is None else frame.index.get_loc(at)])
    place = among[excess[among].argmax()]
    if excess[place] <= 0:
        raise ValueError(
            f"{quantity!r} is not predicted to fail {'in this table' if at is None else f'at {at}'}. "
            "See chain.failures(frame) for what is."
        )

    usual = _usual(chain, quantity, low, high)
    # A table too short for the replay is lengthened with its first row.
    span = np.maximum(rows[place] + np.arange(1 - window - _LEAD_IN, 1), 0)
    replay = _Replay.of(chain, table.iloc[span], steps[span], usual, window)
    final = replay.predicted[quantity].to_numpy()[replay.rows[:, -1]]
    effect = final[0] - final[1:]
    harm = effect if values[place] > high else -effect
    named = harm >= _MIN_SHARE * max(abs(values[place] - usual[quantity]), excess[place])
    inputs = list(chain.inputs)
    together = chain.records.loc[:, inputs].corr().abs() > _MOVES_WITH
    causes = {
        "usual": usual[inputs],
        "recent": table.iloc[span[-window:]][inputs].median(),
        "effect": effect,
        "path": [replay.path(quantity, number + 1) if named[number] else () for number in range(len(inputs))],
        "moves with": [tuple(b for b in inputs if b != a and together.at[a, b]) for a in inputs],
    }
    ranked = pd.DataFrame(causes).iloc[np.argsort(-harm, kind="stable")]
    limit = high if values[place] > high else low
    return Trace(quantity, frame.index[int(place)], float(values[place]), float(limit), ranked)


def _usual(chain: "Chain", quantity: str, low: float, high: float) -> Any:
    """Each column's median over the training rows on which the quantity was sound, or else over them all."""
    records = chain.with_ratios(chain.records)
    return records[records[quantity].between(low, high)].median().fillna(records.median())


@dataclass(frozen=True)
class _Replay:
    """The real rows, then a copy for each input, stacked in one table so as to predict all at once."""

    chain: "Chain"
    rows: np.ndarray
    """By copy, the positions of its window."""
    predicted: pd.DataFrame
    known: dict[str, Known]

    @classmethod
    def of(cls, chain: "Chain", block: pd.DataFrame, steps: Values, usual: Any, window: int) -> "_Replay":
        copies = np.tile(block.to_numpy(), (1 + len(chain.inputs), 1, 1))
        for number, name in enumerate(chain.inputs):
            copies[1 + number, -window:, number] = usual[name]
        # So far apart in time, no copy's last measurement counts in the next.
        times = np.add.outer(1e6 * np.arange(len(copies)), steps - steps[0]).ravel()
        rows = np.arange(times.size).reshape(len(copies), -1)[:, -window:]
        values, known = copies.reshape(times.size, -1), {}
        for moment in rows.T[:-1]:
            predicted = chain.forecast(pd.DataFrame(values, columns=block.columns), times, moment)
            for name, forecaster in chain.forecasters.items():
                column, scale = chain.columns.index(name), forecaster.scale
                level = scale.warp(predicted[name].to_numpy()[moment])
                values[moment, column] = scale.unwarp(scale.warp(values[moment, column]) + level - level[0])
        predicted = chain.forecast(pd.DataFrame(values, columns=block.columns), times, rows.ravel(), known)
        return cls(chain, rows, predicted, known)

    def path(self, quantity: str, copy: int) -> tuple[str, ...]:
        """From the copy's input to the quantity, by the link that carried the most at each stage."""
        if quantity in self.chain.inputs:
            return (quantity,)
        real, replayed = (self.predicted.iloc[self.rows[which]].reset_index(drop=True) for which in (0, copy))
        moved = [
            name for name in real if (real[name] - replayed[name]).abs().sum() > 1e-9 * real[name].abs().sum()
        ]
        if quantity in self.chain.computed:
            terms = [name for name in self.chain.computed[quantity].terms if name in moved]
            carried = {
                name: (real[name] - replayed[name]).abs().sum() / real[name].abs().sum() for name in terms
            }
        else:
            known, direction = self.known[quantity], np.sign((real[quantity] - replayed[quantity]).sum())
            base, other = known.take(self.rows[0]), known.take(self.rows[copy])
            carried = {}
            for name in (name for name in known.levels if name in moved):
                swapped = {each: other.candidates[each].to_numpy() for each in known.resting_on(name)}
                partial = base._replace(candidates=base.candidates.assign(**swapped))
                carried[name] = direction * np.sum(
                    real[quantity] - self.chain.forecasters[quantity].predict(partial)
                )
        source = max(carried, key=carried.__getitem__, default=self.chain.inputs[copy - 1])
        return (*self.path(source, copy), quantity)
