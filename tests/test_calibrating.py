"""What a real plant needs of a fit, on the simulated plant of cases/plant.py and on small tanks."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.signal

import jaxuop as uop
from tests.tanks import EMPTY, LOAD, decay_tank, filling, samples

CASE = Path(__file__).parents[1] / "cases" / "plant.py"
TRUTH = {"carbon": 1.7, "kla4": 45, "mu_A": 0.8}


@pytest.fixture(scope="module")
def case():
    return runpy.run_path(str(CASE))


@pytest.fixture(scope="module")
def calibrated(case):
    inputs, sensors, _ = case["records"]()
    return inputs, sensors, uop.fit(case["plant"](), inputs, sensors.loc[:4], list(TRUTH), method="solver")


def test_the_script_is_short():
    assert len(CASE.read_text().splitlines()) < 60


def test_the_simulated_plant_is_recovered(calibrated):
    _, sensors, fit = calibrated
    assert fit.converged and "more the model's than noise" not in repr(fit)
    np.testing.assert_allclose(fit.parameters.estimate, list(TRUTH.values()), rtol=0.05)
    noise = 0.05 * np.sqrt((sensors.loc[4:] ** 2).mean())
    assert (fit.score(sensors.loc[4:]).rmse < 1.3 * noise).all()


def test_the_balances_agree_with_hand_calculations(calibrated):
    fit = calibrated[2]
    found, run = fit.balances()["value"], fit.states.to_frame().loc[:4]
    # The settler thickens the sludge by its feed over its underflow. The sewer's tank holds none.
    thickening = (run["influent.Q"] + 38400) / (38400 + 732)
    age = 54557 / (732 * thickening + 0.001 * run["effluent.Q"]).mean()
    assert found["sludge age"] == pytest.approx(age, rel=0.03)
    assert found["mixed liquor"] == pytest.approx(run["tank3.TSS"].mean(), rel=0.02)
    gas, kinetics = 0.0, fit.model.core.kinetics
    for name in ["tank1", "tank2", "tank3", "tank4", "tank5"]:
        warm = kinetics.replace(kinetics.warming(calibrated[0]["temperature"][:4.0].mean()))
        growth = warm.rates({key: run[f"{name}.{key}"].to_numpy() for key in warm.species})["anoxic growth"]
        gas += fit.model.core.units[name].volume * growth.mean() * (1 - 0.67) / (2.86 * 0.67) / 1000
    assert found["nitrogen to gas, by difference"] == pytest.approx(float(gas), rel=0.02)


def test_tracking_follows_a_load_that_no_input_shows(calibrated, case):
    inputs, _, fit = calibrated
    random, inputs = np.random.default_rng(1), inputs.loc[:7]
    hidden = np.exp(scipy.signal.lfilter([0.04], [1, -0.98], random.normal(size=len(inputs))))
    truth = uop.simulate(fit.model, inputs.assign(S_NH=inputs["S_NH"] * hidden)).to_frame()
    sensors = truth[["DO_2", "NH4", "NO3"]] + random.normal(0, 0.05, (len(truth), 3))
    fit = uop.fit(case["plant"]().replace(TRUTH), inputs, sensors.loc[:4], "nitrogen", method="solver")
    track = fit.track(inputs.loc[4:], sensors.loc[4:], "1h")
    assert track.scores.rmse["NH4"] < 0.5 * fit.score(sensors.loc[4:]).rmse["NH4"]
    assert 0.88 < track.scores.covered.mean() < 0.99
    for unseen in ("tank1.S_NH", "tank5.S_NO"):
        errors = [found - truth[unseen] for found in (track.states[unseen, "estimate"], fit.states[unseen])]
        assert errors[0].loc[4.5:].abs().mean() < 0.25 * errors[1].loc[4.5:].abs().mean()


def test_peaks_that_the_model_lacks_are_not_taken_for_noise_or_outliers():
    t = np.linspace(1, 11, 1000)
    peaks = 25 * np.sin(2.5 * t) ** 40 + 3 * np.sin(4 * t)
    fit = uop.fit(decay_tank(), LOAD, pd.DataFrame({"Y": 10 + peaks}, t), "k", EMPTY, method="solver")
    assert fit.sensors.outliers["Y"] == 0 and "more the model's than noise" in repr(fit)
    assert 80 / (4 + fit.model.kinetics.k) == pytest.approx(10 + peaks.mean(), rel=0.01)


def test_a_score_compares_at_the_readings_own_times():
    fit = uop.fit(decay_tank(1), LOAD, samples(), "k", EMPTY, method="solver")
    t = np.array([0.013, 0.4, 0.77])
    score = fit.score(pd.DataFrame({"Y": filling(t) + 0.5}, t)).loc["Y"]
    assert (score.rmse, score.bias) == pytest.approx((0.5, -0.5), rel=1e-4)
    with pytest.raises(ValueError, match="returns sludge"):
        fit.balances()


def test_formulas_share_terms():
    model = decay_tank().derive(
        {"half": "share * COD", "Y_in": "half + half"}, {"twice": "4 * half"}, share=0.25
    )
    run = uop.simulate(model, {"Q": 4000, "COD": 40}, EMPTY, [0.3])
    assert (run["Y"][0], run["twice"][0]) == pytest.approx((filling(0.3), 40), rel=1e-5)
    with pytest.raises(ValueError, match="before its formula"):
        decay_tank().derive({"Q": "half", "half": "COD", "Y_in": "half"})


def test_a_correction_learns_what_the_model_misses():
    t = np.arange(0, 30, 0.05)
    inputs = pd.DataFrame(
        {"Q": 4000.0, "Y_in": 20 + 8 * np.sin(2 * t), "air": np.sin(3.3 * t) + np.sin(t)}, t
    )
    observed = uop.simulate(decay_tank(), inputs).to_frame().add(2 * inputs["air"], axis=0).iloc[::2]
    fit = uop.fit(decay_tank(1), inputs, observed.loc[:22], "k", method="solver")
    logged = inputs[["Y_in", "air"]]
    correction = uop.learn.Correction(networks=1).fit(fit, logged)
    # The model keeps one vote in four, and so a quarter of its error.
    assert (
        correction.score(logged, observed.loc[22:]).rmse["Y"] < 0.35 * fit.score(observed.loc[22:]).rmse["Y"]
    )
    later = correction.predict(logged, fit.predict(inputs.loc[22:]))
    np.testing.assert_allclose(later.loc[26:], correction.predict(logged).loc[26:], atol=0.01)
    with pytest.raises(ValueError, match="must cover the run"):
        correction.predict(logged.loc[:25])
