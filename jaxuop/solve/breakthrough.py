"""When a bed's outlet first reaches a share of its feed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from ..data.columns import Table, columns_of
from ..physics.bed import Bed
from ..physics.model import Model
from .choice import stepper_for
from .setup import Setup, Start
from .simulate import integrate, resolved

_SEARCH = 250
# A constant feed is followed for up to this many bed volumes.
_LONGEST = 1e9


def crossings(
    model: Model, inputs: Table, fractions: Sequence[float], start: Start = None, origin: Any = None
) -> pd.DataFrame:
    """The time and the bed volumes at which each solute first reaches each share of its mean feed.

    Both are NaN where that does not happen within the inputs' span. Constant inputs have no end.
    """
    bed = getattr(model, "core", None)
    if not isinstance(bed, Bed):
        raise ValueError(f"Only a Bed breaks through, and this is a {type(model).__name__}.")
    for fraction in fractions:
        if not 0 < fraction < 1:
            raise ValueError(
                f"The fraction is {fraction}, but must lie between 0 and 1, as 0.1 does for 10%."
            )
    columns = columns_of(inputs, "the inputs").values()
    timed = any(column.index is not None for column in columns)
    if not timed and any(callable(column.values) for column in columns):
        raise ValueError("A function of time has no mean without a span. Give a number or a Series instead.")
    setup = Setup.of(model, inputs, start, None if timed else [1.0], origin)
    mean = model.core_inputs(setup.mean_inputs)
    feeds = np.array([mean[f"{name}_in"] for name in bed.sorption.solutes], float)
    if not (feeds.max() > 0 and mean.get("velocity", bed.velocity) > 0):
        raise ValueError("Nothing is fed to the bed, so nothing breaks through. Check `C` and `velocity`.")
    limits = np.where(feeds > 0, feeds, np.inf)[:, None] * np.array(fractions)[None]
    if timed:
        found = _search(setup, limits)
    else:
        medium = setup.model.core.medium(mean)  # pyright: ignore[reportAttributeAccessIssue]
        held = np.max(bed.density * bed.sorption.capacity(medium.feed, medium) / medium.feed)
        volumes, found = 2 * float(bed.porosity + held), np.full((*limits.shape, 2), np.nan)
        while np.isnan(found[feeds > 0]).any() and volumes < 10 * _LONGEST:
            end = volumes * float(bed.length / medium.velocity)
            later = _search(Setup.of(model, inputs, start, [end]), limits)
            found, volumes = np.where(np.isnan(found), later, found), 10 * volumes
    index = pd.MultiIndex.from_product([bed.sorption.solutes, fractions], names=["solute", "fraction"])
    table = pd.DataFrame(found.reshape(-1, 2), index, ["time", "bed_volumes"])
    return table.droplevel("solute") if len(feeds) == 1 else table


def _search(
    setup: Setup, limits: Float[np.ndarray, "solutes fractions"]
) -> Float[np.ndarray, "solutes fractions 2"]:
    """Bracket each crossing on a grid that holds every row of the inputs, and then look closer."""
    stepper, edges = stepper_for(setup.model), setup.signals.edges
    # A leak soon after the start is looked for as closely as a late one.
    early = edges[0] + (edges[-1] - edges[0]) * np.geomspace(1e-6, 1, _SEARCH // 5)[:-1]
    times = np.unique(np.concatenate([edges, early, np.linspace(edges[0], edges[-1], _SEARCH - len(early))]))
    setup, _, readings = resolved(setup, stepper, times)
    after = (readings[:, : len(limits), None] >= limits[None]).argmax(axis=0).ravel()
    closer = [np.linspace(times[max(index - 1, 0)], times[index], 50) for index in after]
    times = np.unique(np.concatenate([times, *closer]))
    states, readings = integrate(setup, stepper, times)
    progress, found = np.stack([times, states[:, -1]], axis=1), np.full((*limits.shape, 2), np.nan)
    for (solute, place), limit in np.ndenumerate(limits):
        outlet = readings[:, solute]
        index = int((outlet >= limit).argmax())
        if outlet[index] >= limit:
            back = (outlet[index] - limit) / (outlet[index] - outlet[index - 1]) if index else 0.0
            found[solute, place] = progress[index] - back * (progress[index] - progress[index - 1])
    return found
