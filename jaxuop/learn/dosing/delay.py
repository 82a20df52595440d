"""When a dose shows downstream: the delay, its spread, and the memory of what no sensor explains."""

import numpy as np
import pandas as pd
import scipy.optimize
import scipy.sparse
from jaxtyping import Bool, Float

from .surface import Rows, Values

Kernel = Float[np.ndarray, " lags"]


def lagged(values: Values, count: int) -> Float[np.ndarray, "rows lags"]:
    """The values 0 to `count - 1` rows earlier, NaN before the start."""
    padded = np.concatenate([np.full(count - 1, np.nan), values])
    return np.lib.stride_tricks.sliding_window_view(padded, count)[:, ::-1]


def estimate_delay(water: Rows, dose: Values, quality: Values, longest: int) -> int:
    """The lag at which a higher dose is most surely followed by a lower reading.

    The quality is regressed on every lag of the dose at once, beside the raw water at the same lags, so
    that the storms to which the operator responds do not count.
    """
    measured = ~np.isnan(quality)
    table = (
        pd.DataFrame(np.column_stack([dose, water, np.ones(len(dose))])).ffill().bfill().fillna(0).to_numpy()
    )
    departure = table[:, 0] - table[:, 1:] @ np.linalg.lstsq(table[:, 1:], table[:, 0])[0]
    # An overdose may do the opposite, so doses above the usual get their own coefficients.
    series = np.column_stack([np.minimum(departure, 0), np.maximum(departure, 0), table[:, 1:-1]])
    steps = np.diff(np.column_stack([lagged(column, longest + 1)[measured] for column in series.T]), axis=0)
    complete = ~np.isnan(steps).any(axis=1)
    steps, outcome = steps[complete], np.diff(quality[measured])[complete]
    inverse = np.linalg.inv(steps.T @ steps + 0.1 * np.eye(steps.shape[1]))
    sureness = inverse @ (steps.T @ outcome) / np.sqrt(inverse.diagonal())
    return int(np.argmin(sureness[: longest + 1]))


def estimate_kernel(effect: Values, quality: Values, memory: Kernel, longest: int) -> Kernel:
    """The share of each earlier row's water in a reading, given what each row would yield alone."""
    earlier = lagged(pd.Series(effect).ffill().to_numpy(), longest + 1)
    usable = ~np.isnan(quality + earlier.sum(axis=1))
    whiten = whitening(memory, int(usable.sum()))
    earlier, quality = (whiten @ (part[usable] - part[usable].mean(axis=0)) for part in (earlier, quality))
    shares = scipy.optimize.nnls(earlier, quality)[0]
    shares = np.trim_zeros(shares * (shares > 0.04 * shares.max()), "b")
    return shares / shares.sum() if len(shares) else np.ones(1)


def _convolution(taps: Kernel, count: int) -> scipy.sparse.csr_array:
    lags = np.flatnonzero(taps)
    return scipy.sparse.diags_array(taps[lags], offsets=-lags, shape=(count, count)).tocsr()  # pyright: ignore


def blending(kernel: Kernel, known: Bool[np.ndarray, " rows"]) -> tuple[scipy.sparse.csr_array, Values]:
    """The matrix that mixes known rows into each reading, and the share of each that they cover."""
    matrix = _convolution(kernel, len(known)) @ scipy.sparse.diags_array(known * 1.0)
    covered = matrix.sum(axis=1)
    return scipy.sparse.csr_array(scipy.sparse.diags_array(1 / np.maximum(covered, 1e-9)) @ matrix), covered


def estimate_memory(errors: Values, order: int = 6) -> Kernel:
    """The autoregression that predicts an error from those before it."""
    table = lagged(errors, order + 1)[order:]
    return np.linalg.lstsq(table[:, 1:], table[:, 0])[0]


def whitening(memory: Kernel, count: int) -> scipy.sparse.csr_array:
    """The matrix that takes from each error what the earlier ones predict."""
    return _convolution(np.concatenate([[1.0], -memory]), count)
