"""A table of how well a forecast follows each sensor."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .metrics import paired, r2, rmse


def scores(pairs: Mapping[str, tuple[ArrayLike, ArrayLike]]) -> pd.DataFrame:
    """`R2`, `rmse` and `bias` by name, from each sensor's observed and predicted values."""
    rows = {
        name: (r2(*pair), rmse(*pair), -np.subtract(*paired(*pair)).mean()) for name, pair in pairs.items()
    }
    return pd.DataFrame.from_dict(rows, "index", columns=["R2", "rmse", "bias"])
