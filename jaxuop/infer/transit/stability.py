"""The Monte Carlo test of stability: perturb the data, fit again, and see how far the result moves."""

from collections.abc import Callable

import numpy as np
import pandas as pd


def perturbed(values: np.ndarray, noise: float, random: np.random.Generator) -> np.ndarray:
    """The values, each with a normal error of `noise` times its size."""
    return values * (1 + noise * random.standard_normal(values.shape))


def spread_of(
    estimate: pd.Series, refit: Callable[[np.random.Generator], pd.Series], draws: int, seed: int
) -> pd.DataFrame:
    """Each estimate with its standard deviation over refits, also in percent unless the estimate is zero."""
    if draws < 2:
        raise ValueError(f"draws={draws} cannot show a spread. Use 2 or more.")
    random = np.random.default_rng(seed)
    deviation = pd.DataFrame([refit(random) for _ in range(draws)]).std()
    percent = 100 * deviation / estimate.abs().where(estimate != 0)
    return pd.DataFrame({"estimate": estimate, "std": deviation, "percent": percent})
