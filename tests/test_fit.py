import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import jaxuop as uop
from tests.tanks import EMPTY, LOAD, SEWAGE, decay_tank, filling, influent, samples, sludge_tank

both_methods = pytest.mark.parametrize("method", ["pinn", "solver"])
KINETICS = dict(list(uop.ASM1().parameters.items())[:14])
FELT = ["mu_H", "K_S", "K_OH", "b_H", "k_h", "K_X", "k_a"]


def fit_k(observed, guess=0.1, **settings):
    return uop.fit(decay_tank(guess), LOAD, observed, ["k"], EMPTY, **settings)


@both_methods
def test_exact_samples_give_k_and_the_forecast(method):
    times = np.linspace(0, 2, 77)
    fit = fit_k(samples(4), times=times, method=method)
    assert fit.converged and fit.parameters.identifiable["k"]
    assert fit.parameters.low["k"] <= 2 <= fit.parameters.high["k"]
    assert fit.model.kinetics.k == pytest.approx(2, rel=2e-6)
    np.testing.assert_allclose(fit.states["Y"], filling(times), rtol=2e-6)


@both_methods
def test_asm1_is_recovered_and_what_has_no_effect_is_named(method):
    random = np.random.default_rng(0)
    truth = {name: value * 1.6 ** random.uniform(-1, 1) for name, value in KINETICS.items()}
    clean = uop.simulate(sludge_tank().replace(truth), influent(3), tolerance=1e-10).to_frame().iloc[:, :13]
    fit = uop.fit(sludge_tank(), influent(3), clean[:2.0], list(KINETICS), clean.iloc[0], method=method)
    assert fit.converged
    np.testing.assert_allclose(fit.parameters.estimate[FELT], [truth[name] for name in FELT], rtol=1e-3)
    assert (
        fit.parameters.estimate.drop(FELT).isna().all() and not fit.parameters.identifiable.drop(FELT).any()
    )
    assert fit.model.kinetics.mu_A == KINETICS["mu_A"] and "No effect" in str(fit)
    np.testing.assert_allclose(fit.states.to_frame()[clean.columns], clean, rtol=1e-5, atol=1e-9)


def test_hidden_states_follow_from_derived_sensors_on_their_own_clocks():
    truth = {"mu_H": 5.0, "b_H": 0.4, "k_a": 0.07}
    clean = uop.simulate(sludge_tank().replace(truth), influent()).to_frame()
    observed = {
        "OUR": clean.OUR[::3],
        "COD": clean.COD[1::20],
        "Snh": clean.S_NH[2::7],
        "TSS": clean.TSS[::9],
    }
    fit = uop.fit(sludge_tank(), influent(), observed, list(truth), clean.iloc[0])
    np.testing.assert_allclose(fit.parameters.estimate, list(truth.values()), rtol=1e-3)
    np.testing.assert_allclose(fit.states["X_BH"], clean.X_BH, rtol=1e-4)
    ranking = fit.rank_sensors(["X_P", "X_I"])
    assert list(ranking.index) == ["X_P", "X_I"] and ranking["mean width"]["X_I"] == pytest.approx(1)


def test_the_methods_agree_with_the_textbook_interval():
    observed = samples(400, noise=0.3)
    pinn, solver = (fit_k(observed, method=method, noise=0.3).parameters for method in ("pinn", "solver"))
    pd.testing.assert_frame_equal(pinn, solver, rtol=1e-4)
    k, t = pinn.estimate["k"], observed.index
    slope = (filling(t, k + 1e-6) - filling(t, k - 1e-6)) / 2e-6
    assert (pinn.high - pinn.low)["k"] == pytest.approx(2 * 1.96 * 0.3 / np.linalg.norm(slope), rel=0.2)


def test_neither_units_nor_a_far_guess_change_the_result():
    observed = samples(30, noise=0.3)
    days = fit_k(observed).parameters.iloc[0, :3].astype(float)
    far = fit_k(observed, guess=300).parameters.iloc[0, :3].astype(float)
    restated = 1e-6 * observed.set_axis(observed.index * 86400)
    seconds = uop.fit(decay_tank(1e-6), {"Q": 4000 / 86400, "Y": 20e-6}, restated, ["k"], EMPTY).parameters
    np.testing.assert_allclose(far, days, rtol=1e-4)
    np.testing.assert_allclose(86400 * seconds.iloc[0, :3].astype(float), days, rtol=1e-4)


def test_hours_are_not_read_as_days():
    observed = pd.DataFrame({"Y": filling([0.1, 0.25, 0.5])}, pd.Index([2.4, 6, 12], name="t [h]"))
    assert fit_k(observed).parameters.estimate["k"] == pytest.approx(2, rel=1e-5)


def test_samples_are_never_broadcast():
    t, y = samples(20).index, samples(20, 0.1).Y.to_numpy()
    assert fit_k({"t": t, "Y": y}).model.kinetics.k == fit_k({"t": t, "Y": y[:, None]}).model.kinetics.k
    with pytest.raises(ValueError, match=r"19 values.*20 times"):
        fit_k({"t": t, "Y": y[:19]})


def test_a_missing_sample_is_left_out_and_counted():
    observed = samples(20).assign(remark=1.0)
    observed.iloc[4, 0] = np.nan
    fit = fit_k(observed)
    assert fit.model.kinetics.k == pytest.approx(2, rel=1e-5)
    assert "Missing samples left out: 1." in str(fit) and "Unused observed columns: remark." in str(fit)


@pytest.mark.parametrize("rows", [[10, 50, 51, 99], [0], list(range(60, 65))])
@pytest.mark.parametrize("code", [0.0, 40.0, 9999.0])
def test_gross_outliers_do_not_move_the_estimate(rows, code):
    observed = samples(100, noise=0.1)
    clean = fit_k(observed).parameters.iloc[0]
    observed.iloc[rows, 0] = code
    fit = fit_k(observed)
    assert fit.converged
    assert abs(fit.model.kinetics.k - clean.estimate) < 0.25 * (clean.high - clean.low)


def test_readings_at_a_detection_limit_do_not_bias_the_estimate():
    t = np.linspace(0, 3, 60)
    readings = np.maximum(10 * np.exp(-2 * t) + np.random.default_rng(0).normal(0, 0.05, 60), 1.0)
    fit = uop.fit(
        decay_tank(1), {"Q": 0}, pd.DataFrame({"Y": readings}, t), "k", {"Y": 10}, limits={"Y": 1.0}
    )
    assert fit.converged and fit.model.kinetics.k == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize(("correlation", "least"), [(0.0, 0.88), (0.8, 0.85)])
def test_intervals_hold_the_truth(correlation, least):
    random, t, held = np.random.default_rng(0), np.linspace(0.01, 1, 100), []
    mixing = np.linalg.cholesky(correlation ** abs(np.subtract.outer(np.arange(100), np.arange(100))))
    for _ in range(80):
        observed = pd.DataFrame({"Y": filling(t) + 0.3 * mixing @ random.normal(size=100)}, t)
        row = fit_k(observed, method="solver", starts=1).parameters.iloc[0]
        held.append(row.low < 2 < row.high)
    assert least <= np.mean(held) < 1


def test_a_start_that_is_not_steady_does_not_bias_the_estimate():
    fit = uop.fit(
        decay_tank(0.1), LOAD, samples(20) + 5 * np.exp(-6 * samples(20).index.to_numpy())[:, None], ["k"]
    )
    assert fit.model.kinetics.k == pytest.approx(2, rel=1e-4)
    assert fit.starts[0]["Y"] == pytest.approx(5, rel=1e-4)


@both_methods
def test_experiments_share_parameters_and_have_their_own_starts(method):
    t = np.linspace(0.1, 1, 10)
    observed = [pd.DataFrame({"Y": first * np.exp(-2 * t)}, t) for first in (3, 40)]
    fit = uop.fit(decay_tank(1), {"Q": 0}, observed, ["k", "1.Y(0)", "2.Y(0)"], {"Y": 10}, method=method)
    np.testing.assert_allclose(fit.parameters.estimate, [2, 3, 40], rtol=1e-4)
    assert fit.runs[1]["Y"][0] == pytest.approx(40, rel=1e-4)


def test_input_factors_and_sensor_offsets_are_unknowns_too():
    model = decay_tank().derive({"Y_in": "share * COD"}, {"probe": "Y + offset"}, share=0.9, offset=0.0)
    observed = samples(20).rename(columns={"Y": "probe"}) - 1.5
    fit = uop.fit(model, {"Q": 4000, "COD": 50}, observed, ["share", "offset"], EMPTY)
    np.testing.assert_allclose(fit.parameters.estimate, [0.4, -1.5], rtol=1e-4)


class Product(uop.Kinetics):
    a: float
    b: float
    species = ("Y",)

    def stoichiometry(self):
        return {"loss": {"Y": -1.0}}

    def rates(self, c):
        return {"loss": self.a * self.b * c["Y"]}


@pytest.mark.parametrize(
    "settings", [{}, {"bounds": {"a": (0.9, 1.1), "b": (1.5, 2.5)}}, {"priors": {"a": (0.99, 1.01)}}]
)
@pytest.mark.parametrize("noise", [0.0, 0.1])
def test_neither_bound_nor_prior_poses_as_information(settings, noise):
    fit = uop.fit(uop.Tank(Product(1.0, 1.7), 1000), LOAD, samples(30, noise), ["a", "b"], EMPTY, **settings)
    assert fit.converged and not fit.parameters.identifiable.any()
    assert fit.parameters.estimate.prod() == pytest.approx(2, rel=0.02)
    assert "a and b only move together" in str(fit)


def test_an_estimate_stopped_by_a_bound_is_not_identifiable():
    fit = fit_k(samples(30, 0.1), bounds={"k": (None, 1.9)})
    assert fit.model.kinetics.k == pytest.approx(1.9) and not fit.parameters.identifiable["k"]


class Root(uop.Kinetics):
    k: float
    a: float
    species = ("Y",)

    def stoichiometry(self):
        return {"loss": {"Y": -1.0}}

    def rates(self, c):
        return {"loss": self.k * jnp.sqrt(c["Y"] - self.a)}


def test_failed_starts_are_counted_and_spoil_nothing():
    tank, t = uop.Tank(Root(3.0, 2.0), 1000), np.linspace(0.02, 1, 30)
    observed = uop.simulate(tank, LOAD, {"Y": 5}, t).to_frame()
    fit = uop.fit(tank.replace({"k": 1, "a": 8}), LOAD, observed, ["k", "a"], {"Y": 5}, starts=8)
    assert fit.converged and 1 < fit.tally.failed < 8 and f"of which {fit.tally.failed} failed" in str(fit)
    np.testing.assert_allclose(fit.parameters.estimate, [3, 2], rtol=1e-3)
    with pytest.raises(ValueError, match="no solution at the first guess"):
        uop.fit(tank.replace({"a": 8}), LOAD, observed, ["k", "a"], {"Y": 5}, starts=1)


def test_a_model_that_cannot_explain_the_data_does_not_converge():
    fit = fit_k(1000 * samples(30, 0.1))
    assert not fit.converged and "NOT CONVERGED" in str(fit)


def test_a_search_that_is_cut_short_does_not_converge():
    assert not fit_k(samples(30, 0.1), guess=1e-4, method=uop.Solver(steps=1), starts=1).converged


def test_one_sample_cannot_give_an_interval():
    fit = fit_k(samples(1))
    assert not fit.parameters.identifiable["k"] and "too few samples" in str(fit)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"unknown": ["kk"]}, "Did you mean 'k'"),
        ({"unknown": ["k", "K"]}, "twice"),
        ({"unknown": ["Z(0)"]}, "names no state"),
        ({"unknown": []}, "empty"),
        ({"observed": samples().rename(columns={"Y": "Z"})}, "None of the observed columns"),
        ({"observed": samples() * np.nan}, "nothing to fit"),
        ({"inputs": pd.DataFrame(LOAD, [0.0, 0.5])}, "outside the inputs' span"),
        ({"inputs": pd.DataFrame(LOAD, pd.date_range("2024", periods=3))}, "origin="),
        ({"method": "pin"}, "Did you mean 'pinn'"),
        ({"noise": {"Y": -1}}, "noise of Y"),
        ({"bounds": {"k": (3, 1)}}, "bounds of k"),
    ],
)
def test_a_mistake_in_the_arguments_is_named(changes, message):
    arguments = {"inputs": LOAD, "observed": samples(), "unknown": ["k"], "start": EMPTY} | changes
    with pytest.raises(ValueError, match=message):
        uop.fit(decay_tank(), **arguments)


def test_a_lasting_misfit_as_large_as_the_records_own_swings_does_not_converge():
    t = np.linspace(2, 4, 100)
    swinging = pd.DataFrame({"Y": 13 + 5 * np.sin(2 * np.pi * t)}, t)
    fit = fit_k(swinging, bounds={"k": (2.7, 2.8)})
    assert -0.5 < fit.sensors["R2"]["Y"] < 0
    assert not fit.converged and "no sensor better than" in str(fit)


def test_both_methods_give_one_interval_for_a_tank_that_lies_at_rest():
    tank, load = sludge_tank(), SEWAGE | {"Q": 18000.0}
    rest, t = uop.steady_state(tank, load), np.linspace(0.25, 2, 8)
    observed = pd.DataFrame({"S_O": rest["S_O"]}, t)
    solver, pinn = (
        uop.fit(tank, load, observed, "K_S", rest, method=method, noise=1e-4, priors={"K_S": (0, None)})
        for method in ("solver", "pinn")
    )
    widths = [fit.parameters.high["K_S"] - fit.parameters.low["K_S"] for fit in (solver, pinn)]
    assert widths[0] == pytest.approx(widths[1], rel=0.05)
