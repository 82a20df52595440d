"""A tank whose state a random load disturbs is linear, so its exact filter is known."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import scipy.signal

import jaxuop as uop
from jaxuop.infer.tracking import Drift
from tests.tanks import LOAD, decay_tank

STEP, WALK, NOISE, REST = 0.02, 3.0, 0.2, 80 / 6
DECAY = np.exp(-6 * STEP)
SHOCK = WALK * np.sqrt((1 - DECAY**2) / 12)
TRUE_DRIFT = Drift({"Y": NOISE}, {"Y": WALK})
T = STEP * np.arange(1200)
INPUTS = pd.DataFrame(LOAD, T)
RANDOM = np.random.default_rng(0)
TRUTH = pd.Series(REST + scipy.signal.lfilter([SHOCK], [1, -DECAY], RANDOM.normal(size=len(T))), T)
READINGS = (TRUTH + RANDOM.normal(0, NOISE, len(T))).to_frame("Y")
NEW = READINGS.iloc[600:700]


@pytest.fixture(scope="module")
def fit():
    return uop.fit(decay_tank(1.5), INPUTS, READINGS.iloc[:600], "k", method="solver")


@pytest.fixture(scope="module")
def learned(fit):
    return tracked(fit, NEW.iloc[:1], drift=None).drift


def tracked(fit, readings=NEW, horizon=3 * STEP, inputs=INPUTS, **settings):
    return fit.track(inputs.iloc[600:], readings, horizon, **{"drift": TRUE_DRIFT} | settings)


def test_states_forecasts_and_bands_are_kalmans(fit):
    readings = NEW.copy()
    readings.iloc[[5, 40, 41]] = np.nan
    track = tracked(fit, readings, start={"Y": 12.0})
    rate = 4 + fit.model.kinetics.k
    rest, mean, variance, rows = 80 / rate, 12.0, 0.2**2 * np.mean(fit.states["Y"] ** 2), []

    def after(time):
        kept = np.exp(-rate * time)
        return rest + kept * (mean - rest), kept**2 * variance + WALK**2 * (1 - kept**2) / (2 * rate)

    for seen in readings["Y"]:
        if not np.isnan(seen):
            gain = variance / (variance + NOISE**2)
            mean, variance = mean + gain * (seen - mean), (1 - gain) * variance
            ahead, doubt = after(3 * STEP)
            rows.append([mean, mean + 1.96 * variance**0.5, ahead, ahead - 1.96 * (doubt + NOISE**2) ** 0.5])
        mean, variance = after(STEP)
    found = np.hstack([track.states["Y"][["estimate", "high"]], track.forecast["Y"][["estimate", "low"]]])
    np.testing.assert_allclose(found, rows, rtol=1e-5)
    np.testing.assert_allclose(track.forecast.index, readings.dropna().index + 3 * STEP)
    assert track.start["Y"] == pytest.approx(rows[-1][0])


@pytest.mark.parametrize("hold", [False, True])
def test_a_forecast_knows_no_later_reading_and_if_held_no_later_input(fit, learned, hold):
    readings, inputs = NEW.copy(), INPUTS.copy()
    readings.iloc[50:] += 3
    inputs.iloc[650 if hold else 653 :, 0] *= 2
    drift = dataclasses.replace(learned, widened_for=None)
    before = tracked(fit, hold=hold, drift=drift)
    after = tracked(fit, readings, inputs=inputs, hold=hold, drift=drift)
    pd.testing.assert_frame_equal(before.forecast.iloc[:50], after.forecast.iloc[:50])
    pd.testing.assert_frame_equal(before.states.iloc[:50], after.states.iloc[:50])
    assert (after.forecast["Y", "estimate"] - before.forecast["Y", "estimate"]).iloc[50] > 0.3


def test_the_learned_drift_forecasts_as_well_as_the_true_one_with_honest_bands(fit, learned):
    found, exact = (tracked(fit, READINGS.iloc[600:], drift=drift) for drift in (learned, TRUE_DRIFT))
    assert found.scores.rmse["Y"] < 1.03 * exact.scores.rmse["Y"]
    assert 0.91 < found.scores.covered["Y"] < 0.98
    assert found.scores.ratio["Y"] < 1
    assert tracked(fit, horizon="1h", drift=learned).drift.widened_for == (1 / 24, False)
    assert found.plot().axes[0].get_ylabel() == "Y [g/m3]"


def test_bands_adapt_to_a_plant_that_grows_rougher(fit, learned):
    rougher = REST + 2 * (READINGS.iloc[600:] - REST)
    assert 0.9 < tracked(fit, rougher, drift=learned).scores.covered["Y"] < 0.97


def test_tracking_sets_out_from_the_fitted_state(fit):
    inputs = INPUTS.assign(Y_in=np.where(T < 13, 20.0, 200.0))
    first = tracked(fit, inputs=inputs, drift=Drift({"Y": 1e4})).states["Y", "estimate"].iloc[0]
    assert first == pytest.approx(fit.states["Y"][600], rel=1e-4)


def test_readings_one_at_a_time_give_what_all_at_once_do(fit):
    drift = Drift({"Y": NOISE}, {"Y": WALK}, {"k": (0.2, 0.5), "Y": (0.1, 1.0)})
    whole, track = tracked(fit, NEW.iloc[:12], drift=drift), tracked(fit, NEW.iloc[:9], drift=drift)
    for row in (9, 10, 11):
        track = fit.track(INPUTS.iloc[599 + row :], NEW.iloc[[row]], 3 * STEP, start=track)
    np.testing.assert_allclose(track.states, whole.states.tail(1), rtol=1e-6)
    np.testing.assert_allclose(track.forecast, whole.forecast.tail(1), rtol=1e-6)
    with pytest.raises(ValueError, match="No reading is later"):
        tracked(fit, NEW.iloc[:12], start=track)


def test_dates_serve_as_times():
    inputs, readings = (
        table.set_axis(pd.Timestamp("2024-05-01") + pd.to_timedelta(np.arange(len(T)), "h")).iloc[:90]
        for table in (INPUTS, READINGS)
    )
    fit = uop.fit(decay_tank(), inputs, readings.iloc[:60], "k", method="solver")
    first = fit.track(inputs.iloc[60:], readings.iloc[60:70], "2h", drift=TRUE_DRIFT)
    second = fit.track(inputs.iloc[65:], readings.iloc[65:80], "2h", start=first)
    assert list(second.forecast.index) == list(inputs.index[72:82])


def test_a_fault_code_barely_moves_the_state(fit):
    readings = NEW.copy()
    readings.iloc[30] = 9999.0
    moved = tracked(fit, readings).states["Y", "estimate"] - tracked(fit).states["Y", "estimate"]
    assert moved.abs().max() < 4 and moved.abs().iloc[40:].max() < 0.01


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"horizon": -1}, "positive time"),
        ({"horizon": "2"}, "such as '2h'"),
        ({"drift": Drift({"Z": 1.0})}, "cannot name 'Z'"),
        ({"drift": Drift({})}, "lacks the sensor 'Y'"),
        ({"readings": READINGS}, "the observations"),
    ],
)
def test_mistakes_are_named(fit, settings, message):
    with pytest.raises(ValueError, match=message):
        tracked(fit, **settings)


def test_constant_inputs_last_as_long_as_the_readings(fit):
    constant = fit.track(LOAD, NEW, 3 * STEP, drift=TRUE_DRIFT)
    np.testing.assert_allclose(
        constant.states["Y"].iloc[-50:], tracked(fit).states["Y"].iloc[-50:], rtol=1e-5
    )
