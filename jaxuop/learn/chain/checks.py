"""What a chain refuses, and why."""

from collections import Counter
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...data.names import suggest
from .. import features
from .records import Ratio

if TYPE_CHECKING:
    from .stages import Chain

MIN_MEASUREMENTS = 30
MAX_ROWS = 10_000
MAX_INPUTS = 50


def require_among(name: str, choices: Sequence[str], rule: str) -> None:
    """Refuse a name that is not one of the choices."""
    if name not in choices:
        raise ValueError(f"{rule}, and {name!r} is not among them. {suggest(str(name), choices)}")


def require_distinct(names: Iterable[str | None]) -> None:
    """Refuse a column that plays two parts, as an output that is also an input would."""
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{name!r} is named twice among the inputs, outputs and ratios. Name it once.")


def require_coherent(chain: "Chain") -> None:
    """Refuse settings that contradict each other."""
    if not (chain.inputs and chain.stages and all(chain.stages)):
        raise ValueError("A chain needs at least one input and one stage, and an output in every stage.")
    if len(chain.inputs) > MAX_INPUTS:
        raise ValueError(f"There are {len(chain.inputs)} inputs, and the limit is {MAX_INPUTS}. Drop some.")
    for name in chain.columns:
        if not isinstance(name, str):
            raise ValueError(f"The column name {name!r} is not text. Give names, such as {str(name)!r}.")
    require_distinct([*chain.columns, *chain.computed])
    for name, ratio in chain.computed.items():
        if not isinstance(ratio, Ratio):
            raise ValueError(f"computed[{name!r}] is {ratio!r}. Give a Ratio, such as Ratio('OLR', 'MLVSS').")
        for term in ratio.terms:
            require_among(term, chain.columns, f"The ratio {name!r} can use only inputs and outputs")
    for name, limit in [*chain.lower.items(), *chain.upper.items()]:
        require_among(name, [*chain.outputs, *chain.computed], "Limits apply to outputs and ratios")
        if not isinstance(limit, Real) or not np.isfinite(float(limit)):
            raise ValueError(f"A limit of {name!r} is {limit!r}. Give a finite number.")
    for name, low in chain.lower.items():
        if low >= chain.upper.get(name, np.inf):
            raise ValueError(f"The lower limit of {name!r}, {low}, is not below its upper one. Swap them.")
    require_among(chain.split, ["forward", "shuffled"], "There are two ways to split the rows")


def require_trainable(chain: "Chain", table: pd.DataFrame) -> None:
    """Refuse a table that is too long, or from which an output cannot be learned."""
    if len(table) > MAX_ROWS:
        raise ValueError(
            f"The table has {len(table):,} rows, and the limit is {MAX_ROWS:,}. "
            "Average it to a longer step with frame.resample, or keep the latest rows."
        )
    varying = features.varying(table)
    for name in chain.outputs:
        values = table[name].dropna().to_numpy()
        if len(values) < MIN_MEASUREMENTS:
            raise ValueError(
                f"The output {name!r} has {len(values)} measurements, and needs {MIN_MEASUREMENTS} to be "
                "trained and validated. Give a longer record, or take it out of the stages."
            )
        if name not in varying:
            raise ValueError(f"The output {name!r} is constant at {values[0]:g}. Take it out of the stages.")
    if not set(chain.inputs) & set(varying):
        raise ValueError(f"Every input is constant or empty: {list(chain.inputs)}. Give one that varies.")
