"""Linearised uncertainty of a least-squares estimate, whatever was fitted."""

from typing import Any

import numpy as np
import scipy.linalg
from jaxtyping import Array, Float

# Nearer to one, the lag-one estimate is too noisy for the variance that it implies to mean anything.
_MAX_CORRELATION = 0.995


def lag_one_correlation(residual: Float[Array | np.ndarray, "*series samples"], count: Any = None) -> Any:
    """The correlation of neighbouring residuals, corrected for its downward bias in short records.

    Each series may end in zeros, after its first `count` samples.
    """
    xp: Any = residual.__array_namespace__()
    count, power = residual.shape[-1] if count is None else count, xp.vecdot(residual, residual)
    raw = xp.vecdot(residual[..., 1:], residual[..., :-1]) / (power + (power == 0))
    corrected = xp.minimum(xp.fmax(raw + (1 + 4 * raw) / xp.maximum(count, 1), 0), _MAX_CORRELATION)
    return corrected * ((count >= 8) & (power > 0))


def gradient_covariance(
    jacobian: Float[np.ndarray, "samples unknowns"], correlation: float
) -> Float[np.ndarray, "unknowns unknowns"]:
    """The covariance of `jacobian.T @ noise` for unit noise with the given lag-one correlation."""
    # A first-order filter, as a bidiagonal solve: scipy.signal would take half a second to import.
    bands = np.tile([[1.0], [-correlation]], len(jacobian))
    solve: Any = scipy.linalg.get_lapack_funcs("tbtrs")
    past = solve(bands, jacobian, uplo="L", diag="U")[0] if jacobian.size else jacobian
    one_sided = jacobian.T @ past
    return one_sided + one_sided.T - jacobian.T @ jacobian


def covariance(
    curvature: Float[np.ndarray, "unknowns unknowns"], scatter: Float[np.ndarray, "unknowns unknowns"]
) -> Float[np.ndarray, "unknowns unknowns"]:
    """The sandwich covariance of an estimate, from its cost's curvature and its gradient's covariance.

    A direction that the data do not fix gets a huge variance, where a pseudo-inverse would give it none.
    """
    size = np.sqrt(np.where(curvature.diagonal() > 0, curvature.diagonal(), 1.0))
    scale = np.outer(size, size)
    ridge = 1e-13 * np.eye(len(size))
    inverse = np.linalg.inv(curvature / scale + ridge)
    excess = inverse @ ((scatter - curvature) / scale) @ inverse
    # Rounding in a direction with no information must not make its variance small or negative.
    return (inverse + excess if (excess.diagonal() > -0.9 * inverse.diagonal()).all() else inverse) / scale
