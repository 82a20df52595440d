import subprocess
import sys

import jax
import jax.test_util
import numpy as np
import pandas as pd
import pytest

from jaxuop import learn
from jaxuop.learn.networks import Architecture, assemble, evaluate, initial_weights
from jaxuop.learn.recurrence import ELMAN, LSTM, recur
from jaxuop.learn.training import Examples, Schedule, train
from jaxuop.report.metrics import r2
from jaxuop.report.storage import load

QUICK = {"width": 16, "depth": 1, "schedule": Schedule(steps=1500)}


def tank(times):
    """The inlet and the exact periodic outlet of dY/dt = inlet - Y."""
    waves = np.exp(1j * np.outer(times, [0.7, 1.9]))
    inlet, outlet = 3 + waves.sum(axis=1).real, 3 + (waves @ (1 / (1 + 1j * np.array([0.7, 1.9])))).real
    return pd.DataFrame({"Y_in": inlet}, index=times), pd.DataFrame({"Y": outlet}, index=times)


INPUTS, OUTLET = tank(np.arange(1200) / 20)
OBSERVED = OUTLET.iloc[:800:4]


@pytest.fixture(scope="module")
def lagged():
    return learn.LaggedMLP(**QUICK).fit(INPUTS.iloc[:800], OBSERVED)


def forecast_r2(model):
    return r2(OUTLET.iloc[800:], model.predict(INPUTS.iloc[800:]))


def test_only_networks_with_memory_forecast_a_tank(lagged):
    assert forecast_r2(lagged) > 0.99
    assert forecast_r2(learn.LSTM(**QUICK).fit(INPUTS, OBSERVED)) > 0.99
    assert 0.2 < forecast_r2(learn.MLP(**QUICK).fit(INPUTS, OBSERVED)) < 0.7


def test_a_forecast_continues_from_the_training_inputs(lagged):
    pd.testing.assert_frame_equal(
        lagged.predict(INPUTS.iloc[800:]), lagged.predict(INPUTS).iloc[800:], atol=1e-5
    )


def test_later_inputs_change_no_earlier_prediction(lagged):
    changed = INPUTS.copy()
    changed.iloc[900:] = 50.0
    pd.testing.assert_frame_equal(lagged.predict(changed).iloc[:900], lagged.predict(INPUTS).iloc[:900])


def test_a_stored_model_predicts_the_same(lagged, tmp_path):
    lagged.save(tmp_path / "model")
    pd.testing.assert_frame_equal(load(tmp_path / "model").predict(INPUTS), lagged.predict(INPUTS))


def test_dates_units_and_gaps():
    inputs, observed = 1e4 * INPUTS, 1e-3 * OBSERVED
    inputs.iloc[5::17], observed.iloc[3::7] = np.nan, np.nan
    for frame in (inputs, observed):
        frame.index = pd.Timestamp("2024-03-01") + pd.to_timedelta(frame.index, unit="h")
    model = learn.LaggedMLP(**QUICK).fit(inputs, observed)
    assert r2(OUTLET.iloc[800:], 1e3 * model.predict(inputs).iloc[800:]) > 0.99
    with pytest.raises(ValueError, match="one kind"):
        model.predict(INPUTS)


def test_hours_are_not_read_as_days(lagged):
    observed = OBSERVED.set_axis(pd.Index(24 * OBSERVED.index, name="t [h]"))
    model = learn.LaggedMLP(**QUICK).fit(INPUTS.rename_axis("t [d]"), observed)
    assert forecast_r2(model) > 0.99


@pytest.mark.parametrize(
    ("inputs", "observed", "message"),
    [
        (INPUTS, OBSERVED.iloc[:4], "at least 18 observations of 'Y'.* has 4"),
        (INPUTS.iloc[:100], OBSERVED, "Cut the observations"),
        (INPUTS * 0, OBSERVED, "No input varies"),
        (INPUTS.assign(Q=np.nan), OBSERVED, r"no values of \['Q'\]"),
        (INPUTS.iloc[::-1], OBSERVED, "forward in time"),
    ],
)
def test_unusable_records_are_refused(inputs, observed, message):
    with pytest.raises(ValueError, match=message):
        learn.LSTM().fit(inputs, observed)


def test_misuse_is_named(lagged):
    with pytest.raises(ValueError, match="Did you mean 'Y_inn'"):
        lagged.predict(INPUTS.set_axis(["Y_inn"], axis=1))
    with pytest.raises(ValueError, match="not trained"):
        learn.MLP().predict(INPUTS)
    with pytest.raises(ValueError, match="width is 0"):
        learn.LSTM(width=0)


def test_training_on_noise_stops_early_and_keeps_the_best_weights():
    random = np.random.default_rng(0)
    noise = Examples(random.normal(size=(200, 9, 1)), random.normal(size=(200, 1)), np.ones((200, 1)))
    held = noise.take(np.arange(160, 200))
    network = train(Architecture("dense", 9, 1, 1, 16, 1), noise.take(np.arange(160)), held, Schedule(1500))
    assert network.history.index[-1] < 1500
    error = np.mean((network(held.windows) - held.targets) ** 2)
    assert error == pytest.approx(network.history["validation"].min(), rel=1e-4)


def test_the_lstm_follows_its_equations():
    random = np.random.default_rng(1)
    size = Architecture("lstm", 4, 2, 1, 3, 1)
    weights, window = initial_weights(size, random) + np.float32(0.1), random.normal(size=(4, 2))
    network = assemble(size, weights)
    mix, head = (
        (np.array(part.kernel[...]), np.array(part.bias[...]))
        for part in (network.cells[0].mix, network.head)
    )
    hidden = memory = np.zeros(3)
    for row in window:
        admit, keep, fresh, emit = np.split(np.r_[row, hidden] @ mix[0] + mix[1], 4)
        memory = memory / (1 + np.exp(-keep - 1)) + np.tanh(fresh) / (1 + np.exp(-admit))
        hidden = np.tanh(memory) / (1 + np.exp(-emit))
    np.testing.assert_allclose(
        evaluate(size, weights, window[None])[0], hidden @ head[0] + head[1], rtol=1e-4
    )


@pytest.mark.parametrize("rule", [LSTM, ELMAN], ids=["lstm", "elman"])
def test_back_propagation_through_time_matches_finite_differences(rule):
    random = np.random.default_rng(2)
    shapes = [(2 + 3, 3 * rule.gates), (3 * rule.gates,), (4, 5, 2)]
    layer = jax.jit(lambda *arguments: recur(rule, *arguments))
    jax.test_util.check_grads(layer, [random.normal(size=shape) for shape in shapes], 1, ["rev"])


def test_baselines_need_no_extra():
    script = "import sys; from jaxuop.learn import LSTM; assert not {'sklearn', 'xgboost'} & {*sys.modules}"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
