import os
from pathlib import Path

import jax
import matplotlib
import matplotlib.pyplot as plt
import pytest

matplotlib.use("Agg")
jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data and reference solutions."""
    folder = os.environ.get("JAXUOP_SHARED")
    if not folder or not Path(folder).is_dir():
        pytest.skip("JAXUOP_SHARED does not name the folder of outside data")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")
