import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxuop as uop

CASE = runpy.run_path(str(Path(__file__).parents[1] / "cases/bed.py"))
TRUE, GUESS = CASE["bench_column"](), CASE["bench_column"](0.02, 1e-5)
TIMES, FEED = np.linspace(0, 12 * 3600, 145), 0.5e-3


def error(values, true):
    return np.linalg.norm(values - true) / np.linalg.norm(true)


def curve(bed=TRUE, feed=FEED, times=TIMES):
    return uop.simulate(bed, {"C": feed}, times=times, tolerance=1e-6).to_frame()[["C"]]


@pytest.fixture(scope="module")
def fit():
    return uop.fit(GUESS, pd.DataFrame({"C": FEED}, TIMES), curve(), ["k_f", "D_h"])


def test_the_pinn_finds_the_parameters_and_the_unobserved_loading(fit):
    assert fit.converged
    assert fit.parameters["estimate"].to_numpy() == pytest.approx([0.06, 3e-6], rel=3e-4)
    assert error(fit.states.field("q"), uop.simulate(TRUE, {"C": FEED}, times=TIMES).field("q")) < 1e-3
    assert error(fit.predict({"C": 10 * FEED})["C"], curve(feed=10 * FEED)["C"]) < 1e-4
    assert "overshoots" not in str(fit)


def test_the_solver_agrees_within_the_intervals(fit):
    other = uop.fit(GUESS, pd.DataFrame({"C": FEED}, TIMES), curve(), ["k_f", "D_h"], method="solver")
    assert (other.parameters["low"] < fit.parameters["high"]).all()
    assert (fit.parameters["low"] < other.parameters["high"]).all()


def test_a_forecast_goes_on_from_the_fitted_state(fit, tmp_path):
    fit.save(tmp_path / "bed.uop")
    later, loaded = pd.DataFrame({"C": FEED}, TIMES + TIMES[-1]), uop.load(tmp_path / "bed.uop")
    true = curve(times=later.index.to_numpy())["C"]
    assert error(loaded.predict(later)["C"], true) < 1e-4
    assert error(loaded.bands(later)["C"]["estimate"], true) < 1e-4
    assert loaded.states.field("q") == pytest.approx(fit.states.field("q"))


def test_the_band_on_the_breakthrough_covers_the_truth():
    true, random, covered = (
        uop.breakthrough(TRUE, {"C": FEED}, 0.3)["time"].item(),
        np.random.default_rng(0),
        [],
    )
    for _ in range(6):
        observed = curve() * (1 + 0.02 * random.normal(size=(len(TIMES), 1)))
        band = uop.fit(GUESS, {"C": FEED}, observed, ["k_f", "D_h"]).breakthrough(0.3)["time"].iloc[0]
        assert 0.9 * true < band["low"] < band["estimate"] < band["high"] < 1.1 * true
        covered.append(band["low"] < true < band["high"])
    assert sum(covered) >= 5


def test_the_mesh_follows_an_estimate_far_sharper_than_the_guess():
    sharp = TRUE.replace({"k_f": 0.4, "D_h": 1e-6})
    feeds = [{"C": 2e-3}, {"C": 4e-3}]
    found = uop.fit(GUESS, feeds, [curve(sharp, feed["C"]) for feed in feeds], ["k_f", "D_h"])
    assert found.converged
    assert found.model.mesh.elements > 1
    assert found.parameters["estimate"].to_numpy() == pytest.approx([0.4, 1e-6], rel=1e-3)


def test_a_false_minimum_with_too_much_dispersion_is_left():
    """At Peclet 900 and 160 transfer units, four times the dispersion and faster uptake fit to 2e-4."""
    law, times = uop.Langmuir(1e-3, 840, 1.14), np.linspace(0, 2.1e5, 145)
    true = uop.Bed(law, 1.0, 0.4, 1 / 360, 7.7e-6, bulk_density=500, elements=8)
    guess = true.replace({"k_f": 1.82, "D_h": 3.1e-5})
    observed = uop.simulate(true, {"C": 1e-3}, times=times).to_frame()[["C"]]
    found = uop.fit(guess, {"C": 1e-3}, observed, ["k_f", "D_h"], method="solver")
    assert found.converged
    assert found.parameters["estimate"].to_numpy() == pytest.approx([1.14, 7.7e-6], rel=1e-3)


def test_a_steep_power_law_is_fitted_with_honest_intervals():
    """Under an exponent of a half, Newton's method swings about zero, and so could an implicit step."""
    true = uop.Bed(uop.Freundlich(3e-4, 1e-3, 0.35, 3.5e-4), 1.0, 0.4, 1 / 360, 2.3e-4, bulk_density=500)
    observed = curve(true, 1e-3, np.linspace(0, 1.4e5, 100))
    observed += np.random.default_rng(0).normal(0, 1e-5, observed.shape)
    guess = true.replace({"k": 2e-4, "q_ref": 2e-4})
    table = uop.fit(guess, {"C": 1e-3}, observed, ["k", "q_ref"], method="solver").parameters
    widths = table["high"] - table["low"]
    assert (abs(table["estimate"] - [3.5e-4, 3e-4]) < widths).all()
    assert (widths < 0.2 * table["estimate"]).all()


def test_an_overshoot_is_named():
    observed = curve(feed=5e-3)
    observed.iloc[40:80] *= 1.2
    summary = str(uop.fit(GUESS, {"C": 5e-3}, observed, ["k_f", "D_h"], starts=1))
    assert "A single solute cannot explain" in summary


def test_the_papers_perceptron_trains_on_all_four_losses():
    method = uop.PINN(
        uop.MLP(width=8, depth=2, points=100), [uop.Stage("adam", 600, physics=1.0, learning_rate=0.03)]
    )
    found = uop.fit(GUESS, {"C": FEED}, curve()[::6], ["k_f", "D_h"], times=TIMES, method=method)
    losses = found.history[["data loss", "start loss", "boundary loss", "physics loss"]]
    assert (losses.iloc[-1] < 0.1 * losses.iloc[0]).all()
    assert error(found.states["C"], curve()["C"]) < 0.1
    assert found.states.bed_volumes[-1] == pytest.approx(TIMES[-1] * TRUE.velocity / TRUE.length)


def test_the_case_simulates_its_own_curve(tmp_path):
    found = CASE["main"](["--out", str(tmp_path)])
    assert found.parameters.loc["k_f", "low"] < 0.06 < found.parameters.loc["k_f", "high"]
    assert len(list(tmp_path.glob("bed_*.png"))) == 3


def test_the_case_takes_a_users_curve(tmp_path):
    days = np.linspace(10, 200, 20)
    bed = CASE["carbon_filter"](1e-7, 1e7, 0.1, 360, 450, 1e-3).replace({"D_s": 4e-15})
    outlet = 1e9 * curve(bed, 1e-7, days * 86400)["C"].to_numpy()
    pd.DataFrame({"t [d]": days, "C [ng/L]": outlet.round(1)}).to_csv(tmp_path / "pilot.csv", index=False)
    column = ["--feed", "1e-7", "--length", "0.1", "--ebct", "360", "--bulk-density", "450"]
    found = CASE["main"](
        ["--curve", str(tmp_path / "pilot.csv"), *column, "--method", "solver", "--out", str(tmp_path)]
    )
    true = uop.breakthrough(bed, {"C": 1e-7})["bed_volumes"].to_numpy()
    assert found.breakthrough()["bed_volumes", "estimate"].to_numpy() == pytest.approx(true, rel=0.01)
