"""A user's function of time as polynomial pieces.

Sampled once on the host, any Python function will do, and a new one needs no new compilation.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.core
import numpy as np
from jaxtyping import Float

DEGREE = 7
NODES = (1 - np.cos(np.pi * (np.arange(DEGREE + 1) + 0.5) / (DEGREE + 1))) / 2
"""Chebyshev points of a piece, as fractions of it. None is on an edge, where a function may jump."""

COEFFICIENTS_FROM_VALUES = np.linalg.inv(np.vander(NODES, increasing=True))

_TOLERANCE = 1e-9
_FIRST_PIECES = 64
_PROBES = np.concatenate([[1e-9], (np.arange(126) + 0.5) / 126, [1 - 1e-9]])
_PROBE_WEIGHTS = np.vander(_PROBES, DEGREE + 1, increasing=True) @ COEFFICIENTS_FROM_VALUES
_MAX_PIECES = 200_000
_BATCH = 8192


def sample(function: Callable, times: Float[np.ndarray, "*shape"], label: str) -> Any:
    """The function at `times`, whether it is written with NumPy, JAX or plain Python."""
    # One batch size, since JAX compiles each operation of an uncompiled function for every new shape.
    batches = np.resize(times, (-(-times.size // _BATCH), _BATCH))
    with jax.ensure_compile_time_eval():
        try:
            values = [function(batch) + np.zeros(_BATCH) for batch in batches]
        except (TypeError, ValueError):
            values = [np.array([float(function(time)) for time in times.ravel()])]
    if isinstance(values[0], jax.core.Tracer):
        raise ValueError(
            f"The function for {label!r} depends on a traced value. Give its samples instead, "
            f"as in {{'t': times, {label!r}: values}}."
        )
    found = np.concatenate(values)[: times.size].reshape(times.shape)
    if not np.isfinite(found).all():
        raise ValueError(
            f"The function for {label!r} is not finite at t = {times[~np.isfinite(found)][0]:g}."
        )
    return found


def edges_for(function: Callable, first: float, last: float, label: str) -> Float[np.ndarray, " edges"]:
    """Edges between which a polynomial matches the function, found by halving the pieces where none does."""
    edges = [np.linspace(first, last, _FIRST_PIECES + 1)]
    starts, width, size = edges[0][:-1], (last - first) / _FIRST_PIECES, 0.0
    while len(starts) and width > _TOLERANCE * (last - first):
        values = sample(function, starts[:, None] + width * np.append(NODES, _PROBES), label)
        size = max(size, abs(values).max())
        gap = abs(values[:, : DEGREE + 1] @ _PROBE_WEIGHTS.T - values[:, DEGREE + 1 :]).max(axis=1)
        tolerance = max(_TOLERANCE, 1e3 * np.finfo(jax.dtypes.canonicalize_dtype(float)).eps)
        starts, width = starts[gap > tolerance * size], width / 2
        edges.append(starts + width)
        starts = np.append(starts, starts + width)
        if sum(map(len, edges)) > _MAX_PIECES:
            raise ValueError(
                f"The function for {label!r} needs over {_MAX_PIECES:,} smooth pieces. Give it as a Series."
            )
    return np.unique(np.concatenate(edges))
