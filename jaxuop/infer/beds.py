"""What only the fit of a bed can tell: when it breaks through, and whether one solute explains it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import scipy.ndimage

from ..data.columns import Table
from ..physics.bed import Bed
from ..solve.breakthrough import crossings, first_passage
from ..solve.setup import Start, is_timed
from . import forecast

if TYPE_CHECKING:
    from .result import Fit

_OVERSHOOT = 1.05


def breakthrough(
    fit: "Fit", fractions: float | Sequence[float], inputs: Table | None, start: Start
) -> pd.DataFrame:
    """See `Fit.breakthrough`."""
    own = inputs is None
    inputs = fit.problem.experiments[0].setup.mean_inputs if inputs is None else inputs
    start = fit.starts[0] if own and start is None else start
    table, limits = crossings(lambda times: forecast.prepared(fit, inputs, start, times), inputs, fractions)
    setup = forecast.prepared(fit, inputs, start, None if is_timed(inputs) else [1.0])
    first, last = setup.signals.edges[[0, -1]]
    found = table["time"].dropna().to_numpy()
    if not is_timed(inputs):
        last = 30 * found.max(initial=1.0)
    # The band on the outlet crosses the limit early with its upper edge, and late with its lower one.
    near = first + np.outer(found - first, 1 + np.sinh(np.linspace(-3, 3, 41)) / 20).ravel()
    times = np.concatenate([[first], first + (last - first) * np.geomspace(1e-5, 1, 200), near])
    times = np.unique(times.clip(first, last))
    bed: Any = fit.model.core
    bands = forecast.bands(fit, inputs, start, times, bed.sorption.solutes, noise=False)
    volumes = forecast.predict(fit, inputs, start, times).bed_volumes
    progress, columns = np.stack([times, volumes], axis=1), {"estimate": table.to_numpy()}
    for name, edge in (("low", "high"), ("high", "low")):
        columns[name] = first_passage(progress, bands.xs(edge, axis=1, level=1).to_numpy(), limits)
    columns["high"] = np.where(np.isnan(columns["high"]) & ~np.isnan(columns["low"]), np.inf, columns["high"])
    labels = pd.MultiIndex.from_product([table.columns, list(columns)])
    return pd.DataFrame(
        np.stack(list(columns.values()), axis=-1).reshape(len(table), -1), table.index, labels
    )


def overshoot(fit: "Fit") -> list[str]:
    """A sentence for each experiment whose outlet rises over anything that the bed was fed or held."""
    observations, found = fit.problem.observations, []
    for place, experiment in enumerate(fit.problem.experiments):
        bed = experiment.model.core
        if not isinstance(bed, Bed) or bed.feed is None or len(bed.feed) > 1:
            continue
        own = observations.per_sample(observations.names) == bed.sorption.solutes[0]
        values = observations.values[own & (observations.experiment == place)] / bed.feed[0]
        # In a long record, noise alone lifts a few samples over the feed.
        if len(values) and scipy.ndimage.median_filter(values, len(values) // 30 * 2 + 1).max() > _OVERSHOOT:
            which = f" of experiment {place + 1}" * (len(fit.problem.experiments) > 1)
            found.append(
                f"The outlet{which} overshoots its feed, reaching {values.max():.2f} times it. "
                "A single solute cannot explain that: another one displaces it from the media, "
                "or the feed was higher than stated."
            )
    return found
