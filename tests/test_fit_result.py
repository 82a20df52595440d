from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxuop as uop
from tests.tanks import EMPTY, LOAD, decay_tank, filling, samples

DATES = pd.date_range("2024-05-01", periods=49, freq="h")
DAYS = np.arange(49) / 24
INPUTS = pd.DataFrame({"Q": 4000.0, "Y_in": 20 + 10 * np.sin(9 * DAYS), "$a$ <b>": 1.0}, DATES)


@pytest.fixture(scope="module")
def fit():
    clean = uop.simulate(decay_tank(), INPUTS[:25], EMPTY).to_frame()
    noisy = clean + np.random.default_rng(0).normal(0, 0.2, clean.shape)
    return uop.fit(decay_tank(0.5), INPUTS[:25], noisy, ["k"], EMPTY)


@pytest.mark.parametrize("first", [3, 24, 25])
def test_a_prediction_continues_from_the_fitted_state(fit, first):
    whole = uop.simulate(fit.model, INPUTS, EMPTY).to_frame()
    pd.testing.assert_frame_equal(fit.predict(INPUTS[first:]).to_frame(), whole[first:], rtol=1e-5)


@pytest.mark.parametrize("first", [0, 30])
def test_other_predictions_start_from_the_steady_state(fit, first):
    assert fit.predict(INPUTS[first:])["Y"][0] == pytest.approx(
        uop.steady_state(fit.model, INPUTS[first:])["Y"]
    )


@pytest.mark.parametrize("inputs", [INPUTS[25:], INPUTS[30:]])
def test_bands_are_the_runs_at_the_ends_of_the_interval(fit, inputs):
    band = fit.bands(inputs)["Y"]
    continued = inputs.index[0] == DATES[25]
    for end, k in (("low", fit.parameters.high["k"]), ("high", fit.parameters.low["k"])):
        run = uop.simulate(decay_tank(k), *((INPUTS, EMPTY) if continued else (inputs,)))
        np.testing.assert_allclose(
            band[end] - band.estimate, run["Y"][-len(band) :] - band.estimate, rtol=0.03
        )
    assert (fit.bands(inputs, noise=True)["Y"].high - band.estimate).min() > 0.3


def test_the_profile_crosses_its_threshold_at_the_ends_of_the_interval():
    fit = uop.fit(
        decay_tank(1), LOAD, samples(200, 0.3), ["k", "Y(0)"], {"Y": 1}, noise=0.3, bounds={"Y(0)": (0, 9)}
    )
    profile = fit.profile("k", fit.parameters.loc["k", ["low", "estimate", "high"]].tolist())
    np.testing.assert_allclose(profile.deviance, [3.84, 0, 3.84], atol=0.5)


def test_names_come_singly_or_as_a_frames_columns(fit):
    assert list(fit.bands(names=pd.Index(["Y", "y"])).columns.unique(0)) == ["Y"]
    assert len(fit.plot(pd.Index(["Y", "y"])).axes) == 2
    assert len(fit.profile("k", 2.0)) == 1
    with pytest.raises(ValueError, match="no 'Yy'"):
        fit.rank_sensors("Yy")
    with pytest.raises(ValueError, match="Did you mean 'Y'"):
        fit.plot("Y [mg/L]")


def test_summaries_and_plots_keep_users_text_as_text(fit):
    assert "$a$ <b>" in str(fit) and "$a$ &lt;b&gt;" in fit._repr_html_()
    assert "Retention time: tank 0.25 d" in str(fit)
    for figure in (fit.plot(bands=True), fit.plot_convergence(), fit.states.plot()):
        figure.canvas.draw()
        assert all(axis.get_ylabel() and axis.lines for axis in figure.axes)


def test_a_stored_fit_comes_back_whole(fit, tmp_path):
    fit.save(tmp_path / "fit.uop")
    stored = uop.load(tmp_path / "fit.uop")
    assert str(stored) == str(fit)
    pd.testing.assert_frame_equal(stored.states.to_frame(), fit.states.to_frame())
    pd.testing.assert_frame_equal(stored.bands(INPUTS[25:]), fit.bands(INPUTS[25:]))


def test_a_fit_stored_in_format_1_still_opens():
    """The file holds k fitted to 20 exact samples of the filling tank. It must never be written anew."""
    stored = uop.load(Path(__file__).parent / "stored" / "format_1.uop")
    assert stored.converged and "PINN fit" in str(stored)
    assert stored.parameters.estimate["k"] == pytest.approx(2, rel=1e-5)
    later = pd.DataFrame(LOAD, [0.5, 0.75, 1.5])
    np.testing.assert_allclose(stored.predict(later)["Y"], filling(later.index), rtol=1e-5)
    np.testing.assert_allclose(stored.bands()["Y"].estimate, stored.states["Y"], rtol=1e-5)
