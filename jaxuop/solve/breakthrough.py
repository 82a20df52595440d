"""When a bed's outlet first reaches a share of its feed."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from ..data.columns import Table
from ..physics.bed import Bed
from ..physics.model import Model
from .choice import stepper_for
from .integrate import integrate
from .refinement import resolved
from .setup import Setup, Start, is_timed

Limits = Float[np.ndarray, "solutes fractions"]

_SEARCH = 250
# A constant feed is followed for up to this many bed volumes.
_LONGEST = 1e9


def breakthrough(
    model: Model,
    inputs: Table,
    fractions: float | Sequence[float] = (0.1, 0.5),
    start: Start = None,
    *,
    origin: Any = None,
) -> pd.DataFrame:
    """When a bed's outlet first reaches each fraction of its flow-weighted mean feed.

    Args:
        model: A bed.
        inputs: As for `simulate`. If all are numbers, the bed runs for as long as it takes.
        fractions: Of the feed, as 0.1 for 10% breakthrough.
        start: As for `simulate`.
        origin: As for `simulate`.

    Returns:
        By fraction: the `time` in seconds, as in `run.t`, and the `bed_volumes` treated. They are NaN for a
        fraction that is not reached within the inputs' span.
    """
    return crossings(lambda times: Setup.of(model, inputs, start, times, origin), inputs, fractions)[0]


def crossings(
    arrange: Callable[[Any], Setup], inputs: Table, fractions: float | Sequence[float]
) -> tuple[pd.DataFrame, Limits]:
    """The table of `breakthrough` and the concentrations that it is about, given the setup for any times."""
    shares, timed = np.atleast_1d(fractions), is_timed(inputs)
    if not (len(shares) and ((shares > 0) & (shares < 1)).all()):
        raise ValueError(f"The fractions {fractions} must lie between 0 and 1, as 0.1 does for 10%.")
    setup = arrange(None if timed else [1.0])
    bed, mean = setup.model.core, setup.model.core_inputs(setup.mean_inputs)
    if not isinstance(bed, Bed):
        raise ValueError(f"Only a Bed breaks through, and this is a {type(bed).__name__}.")
    feeds, velocity = (
        np.array([mean[f"{name}_in"] for name in bed.sorption.solutes], float),
        mean.get("velocity", bed.velocity),
    )
    if not (feeds.max() > 0 and velocity > 0):
        raise ValueError("Nothing is fed to the bed, so nothing breaks through. Check `C` and `velocity`.")
    limits = np.outer(np.where(feeds > 0, feeds, np.inf), shares)
    if timed:
        found = _search(setup, limits)
    else:
        medium = bed.medium(mean)
        held = bed.density * np.max(np.asarray(bed.sorption.capacity(medium.feed, medium)) / bed.feed)
        volumes, found = min(2 * (bed.porosity + held), _LONGEST), np.full((limits.size, 2), np.nan)
        while np.isnan(found[np.isfinite(limits).ravel()]).any() and volumes <= _LONGEST:
            later = _search(arrange([volumes * bed.length / velocity]), limits)
            found, volumes = np.where(np.isnan(found), later, found), 10 * volumes
    index = pd.MultiIndex.from_product([bed.sorption.solutes, shares], names=["solute", "fraction"])
    table = pd.DataFrame(found, index, ["time", "bed_volumes"])
    return table.droplevel("solute") if len(feeds) == 1 else table, limits


def first_passage(
    progress: Float[np.ndarray, "times measures"], outlets: Float[np.ndarray, "times solutes"], limits: Limits
) -> Float[np.ndarray, "solutes*fractions measures"]:
    """The progress at which each outlet first reaches each of its limits, or NaN."""
    found = np.full((*limits.shape, progress.shape[1]), np.nan)
    for (solute, place), limit in np.ndenumerate(limits):
        outlet = outlets[:, solute]
        index = int((outlet >= limit).argmax())
        if outlet[index] >= limit:
            back = (
                np.nan_to_num(1 - (limit - outlet[index - 1]) / (outlet[index] - outlet[index - 1]))
                if index
                else 0.0
            )
            found[solute, place] = progress[index] - back * (progress[index] - progress[index - 1])
    return found.reshape(limits.size, -1)


def _search(setup: Setup, limits: Limits) -> Float[np.ndarray, "solutes*fractions 2"]:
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
    return first_passage(np.stack([times, states[:, -1]], axis=1), readings, limits)
