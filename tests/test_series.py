import jax
import numpy as np
import pytest
import scipy.ndimage

import jaxuop  # noqa: F401
from jaxuop.infer.observations import Observations, Sensor
from jaxuop.infer.series import Series

COUNTS = (40, 1, 25, 60)


def statistics(measured, kept, values):
    series = Series.of(measured, kept)
    rows = series.rows(values)
    return series.spread(rows), series.correlation(rows), series.flat(series.running_median(rows, 7), -1.0)


@pytest.mark.parametrize("compute", [statistics, jax.jit(statistics)], ids=["numpy", "jax"])
@pytest.mark.parametrize("seed", range(5))
def test_statistics_of_all_sensors_are_those_of_each_alone(compute, seed):
    random, firsts = np.random.default_rng(seed), np.cumsum([0, *COUNTS])
    sensors = tuple(Sensor("", None, first, count, 1.0) for first, count in zip(firsts, COUNTS, strict=False))
    values, kept = random.normal(size=firsts[-1]).cumsum(), random.random(firsts[-1]) < 0.7
    kept[sensors[1].part] = False
    measured = Observations(sensors, values, values, 0 * kept, 0, ()).arrays
    spreads, correlations, medians = map(np.asarray, compute(measured, kept, values))
    assert (spreads[1], correlations[1]) == (0, 0) and (medians[~kept] == -1).all()
    for place in (0, 2, 3):
        part = sensors[place].part
        own = values[part][kept[part]]
        raw = own[1:] @ own[:-1] / (own @ own)
        assert spreads[place] == pytest.approx(np.sort(abs(own))[int(0.8 * len(own))] / 1.2816)
        assert correlations[place] == pytest.approx(min(raw + (1 + 4 * raw) / len(own), 0.995))
        assert medians[part][kept[part]] == pytest.approx(scipy.ndimage.median_filter(own, 7, mode="mirror"))
