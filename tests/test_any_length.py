"""What has learned from one record compiles nothing for another, however long."""

import jax
import numpy as np
import pytest

from jaxuop.learn.shelf import Shelf
from tests.processes import run_python

SCRIPT = """
import jax.monitoring, numpy as np, pandas as pd, jaxuop as uop
from jaxuop import learn
from jaxuop.learn import dosing
jax.monitoring.register_event_listener(lambda event, **_: print(event.split("/")[-1]))
scale = {scale}

t = np.linspace(0, 10, 40 * scale**2)
waves = pd.DataFrame(dict(Y_in=2 + np.sin(t), Y=2 + np.cos(t)), t)
learn.LSTM(width=4, depth=1, schedule=learn.Schedule(50)).fit(waves[["Y_in"]], waves[["Y"]]).predict(waves)

record = learn.granular_reactor(45 * scale).measured
learn.Chain(["pH", "temperature"], [["NH4_out"]], quick=True).fit(record).intervals(record)

plant = dosing.SimulatedPlant(hours=100 * scale)
learn.Dosing(plant.RAW, plant.DOSE, dict(), model="swarm").fit(plant.records).explain(plant.records, 2)

t = np.linspace(0, 60, 60 * scale**2)
uop.transit(*(pd.Series(np.exp(-(((t - at) / width) ** 2)) / width, t) for at, width in ((9, 2), (27, 4))))
"""


def test_a_second_script_compiles_nothing_for_far_longer_records(tmp_path):
    cache = {
        "JAX_ENABLE_COMPILATION_CACHE": "1",
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    # The LSTM trains and predicts, the chain has networks and fuzzy systems, and dosing has two swarms.
    assert run_python(SCRIPT.format(scale=1), **cache).count("cache_misses") == 6
    events = run_python(SCRIPT.format(scale=12), **cache)
    assert (events.count("cache_hits"), events.count("cache_misses")) == (6, 0)


@pytest.mark.parametrize(("rows", "width"), [(1, 2), (64, 2), (65, 2), (255, 2**16)])
def test_a_shelf_sums_each_row_once_even_when_the_rows_outgrow_it(rows, width):
    shelf = Shelf.of(np.broadcast_to(np.arange(1, rows + 1)[:, None], (rows, width)))
    total = jax.jit(lambda shelf: shelf.total(lambda block: block[:, -1].sum(), 64))(shelf)
    assert total == rows * (rows + 1) / 2
