import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.integrate

import jaxuop as uop
from tests.tanks import EMPTY, LOAD, SEWAGE, Source, decay_tank, filling, influent, sludge_tank

TIMES = np.linspace(0, 1, 11)


@pytest.mark.parametrize("solver", [None, diffrax.Tsit5()])
def test_a_tank_fills_as_its_closed_form(solver):
    run = uop.simulate(decay_tank(), LOAD, EMPTY, TIMES, solver=solver)
    assert run.ok
    np.testing.assert_allclose(run["Y"], filling(TIMES), rtol=1e-5)


def test_sludge_matches_the_reference(shared):
    inputs, truth = (
        uop.read(shared / "reference" / f"sludge_rain_{name}.csv") for name in ("influent", "solution")
    )
    run = uop.simulate(sludge_tank(), inputs, truth.iloc[0])
    np.testing.assert_allclose(run.to_frame()[truth.columns], truth, rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("wave", [np.sin, jnp.sin, lambda t: np.sin(float(t))])
def test_any_function_of_time_serves_as_an_input(wave):
    run = uop.simulate(decay_tank(), {"Q": 4000, "Y": lambda t: 20 + 10 * wave(30 * t)}, EMPTY, TIMES)
    forced = 40 / 936 * (6 * np.sin(30 * TIMES) - 30 * np.cos(30 * TIMES) + 30 * np.exp(-6 * TIMES))
    np.testing.assert_allclose(run["Y"], filling(TIMES) + forced, rtol=1e-5, atol=1e-12)


def test_a_brief_pulse_in_a_long_record_is_seen_whole():
    pulse = pd.Series([0, 0, 1e4, 1e4, 0, 0], [0, 500, 500, 500.001, 500.001, 1000])
    run = uop.simulate(decay_tank(), {"Q": 4000, "Y": pulse}, EMPTY, [500.101])
    np.testing.assert_allclose(run["Y"], 1e4 * 4 / 6 * -np.expm1(-0.006) * np.exp(-0.6), rtol=1e-5)


def test_rows_are_joined_by_straight_lines():
    inlet = pd.Series([0, 0, 0, 100, 0, 0, 0], np.arange(7) / 24)
    run = uop.simulate(decay_tank(0), {"Q": 4000, "Y": inlet}, EMPTY, np.linspace(0, 0.25, 3001))
    assert run["Y"].min() >= 0
    left = 4 * np.trapezoid(run["Y"], run.t) + run["Y"][-1]
    assert left == pytest.approx(4 * 100 / 24, rel=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_random_inputs_with_gaps_agree_with_scipy(seed):
    random = np.random.default_rng(seed)
    t = np.append(0, np.sort(random.uniform(0, 2, 30)))
    frame = pd.DataFrame({"Q": random.uniform(0, 9000, 31), "Y_in": random.uniform(0, 50, 31)}, t)
    frame.iloc[random.integers(1, 30, 4), 1] = np.nan
    inlet = frame.Y_in.dropna()

    def rate(time, y):
        return np.interp(time, t, frame.Q) / 1000 * (np.interp(time, inlet.index, inlet) - y) - 2 * y

    truth = scipy.integrate.solve_ivp(
        rate, (0, t[-1]), [5.0], t_eval=t, rtol=1e-10, atol=1e-10, max_step=2e-3
    )
    np.testing.assert_allclose(uop.simulate(decay_tank(), frame, {"Y": 5})["Y"], truth.y[0], rtol=2e-5)


def test_a_record_longer_than_one_chunk_is_continuous():
    t = np.linspace(0, 1, 5000)
    np.testing.assert_allclose(uop.simulate(decay_tank(), LOAD, EMPTY, t)["Y"], filling(t), rtol=1e-9)


def test_a_dose_makes_the_state_jump():
    run = uop.simulate(decay_tank(), {"Q": 0, "Y_dose": pd.Series({0.0: 1.0, 0.5: 3.0})}, EMPTY, [0, 0.5, 1])
    np.testing.assert_allclose(run["Y"], [1, np.exp(-1) + 3, np.exp(-2) + 3 * np.exp(-1)], rtol=1e-5)


def test_units_and_datetimes_are_converted_and_come_back():
    dates = pd.date_range("2024-03-31", periods=5, freq="6h", tz="Europe/Amsterdam")
    frame = pd.DataFrame({"Q [m3/h]": 4000 / 24, "y in [mg/L]": 20.0}, dates)
    table = uop.simulate(decay_tank(), frame, EMPTY).to_frame()
    assert (table.index == dates).all()
    np.testing.assert_allclose(table.Y, filling(np.arange(5) / 4), rtol=1e-5)


def test_a_stiff_batch_stays_non_negative_and_conserves_nitrogen():
    run = uop.simulate(
        uop.Tank(uop.ASM1(), 1), {"Q": 0}, {"X_BH": 2500, "S_S": 60, "S_O": 2, "S_ALK": 5}, TIMES
    )
    assert run.to_frame().min().min() > -1e-5
    np.testing.assert_allclose(run["TN"], run["TN"][0], rtol=1e-9)
    assert run["COD"][0] - run["COD"][-1] == pytest.approx(2 - run["S_O"][-1], rel=1e-6)


def test_a_very_stiff_tank_falls_back_on_an_implicit_solver():
    np.testing.assert_allclose(
        uop.simulate(decay_tank(1e9), LOAD, EMPTY, TIMES)["Y"], filling(TIMES, 1e9), rtol=1e-4
    )


def test_the_default_start_is_the_steady_state_under_the_flow_weighted_load():
    frame = pd.DataFrame({"Q": [2000, 2000, 6000, 6000], "Y": [10, 10, 30, 30]}, [0, 1, 1, 2])
    assert uop.steady_state(decay_tank(), frame)["Y"] == pytest.approx(25 * 4 / 6)
    assert uop.simulate(decay_tank(), frame)["Y"][0] == pytest.approx(25 * 4 / 6)


def test_the_steady_state_is_where_a_long_run_ends_and_leaves_no_trace():
    tank, inputs = sludge_tank().replace({"volume": 2e5}), SEWAGE | {"Q": 18000.0}
    seeded = SEWAGE | {"X_BA": 1.0}
    before = uop.simulate(tank, inputs, seeded, [600.0])
    steady = uop.steady_state(tank, inputs)
    assert steady["X_BA"] > 1
    np.testing.assert_allclose(list(steady.values()), [before[name][0] for name in steady], rtol=1e-4)
    np.testing.assert_array_equal(before.values, uop.simulate(tank, inputs, seeded, [600.0]).values)


def test_derivatives_equal_the_closed_form_in_both_modes_and_batches():
    def final(k, inlet):
        return uop.simulate(decay_tank(k), {"Q": 4000.0, "Y": inlet}, EMPTY, TIMES)["Y"][3]

    by_k = (filling(0.3, 2 + 1e-6) - filling(0.3, 2 - 1e-6)) / 2e-6
    for derivative in (jax.grad, jax.jacfwd):
        np.testing.assert_allclose(derivative(final, (0, 1))(2.0, 20.0), [by_k, filling(0.3) / 20], rtol=1e-4)
    batch = jax.jit(jax.vmap(jax.value_and_grad(final), (0, None)))(jnp.array([2.0, 5.0]), 20.0)
    np.testing.assert_allclose([batch[0][1], batch[1][0]], [filling(0.3, 5), by_k], rtol=1e-4)
    assert jax.grad(lambda k: uop.steady_state(decay_tank(k), LOAD)["Y"])(2.0) == pytest.approx(-80 / 36)


def test_the_path_for_an_accelerator_gives_a_batch_of_gradients(monkeypatch):
    def final(square):
        return uop.simulate(uop.Tank(Source(square=square), 1000), LOAD, None, TIMES[:4])["Y"][-1]

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    squares = np.array([-0.1, -0.5])
    slopes = jax.jit(jax.vmap(jax.grad(final)))(squares)
    steady = (4 - np.sqrt(16 - 320 * squares)) / (2 * squares)
    np.testing.assert_allclose(slopes, steady**2 / (4 - 2 * squares * steady), rtol=1e-6)


def test_a_gradient_goes_back_through_checkpoints_and_is_nan_past_the_last():
    """At such a rate of decay a day takes 50,000 steps, which is over three tapes."""

    def total(k):
        return uop.simulate(decay_tank(k), LOAD, EMPTY, np.linspace(0, 1, 201))["Y"].sum()

    slope = jax.jit(jax.grad(total))
    assert slope(2e5) == pytest.approx(float(jax.jit(jax.jacfwd(total))(2e5)), rel=1e-8, abs=0)
    assert np.isnan(slope(2e7))


def test_gradients_are_finite_from_a_start_without_sludge():
    def substrate(k_h):
        start = SEWAGE | {"X_S": 0.0, "X_BH": 0.0}
        return uop.simulate(sludge_tank().replace({"k_h": k_h}), influent(0.25), start)["S_S"][-1]

    assert jax.grad(substrate)(3.0) == pytest.approx((substrate(3.001) - substrate(2.999)) / 0.002, rel=1e-4)


def test_a_blow_up_names_the_state_and_the_time_or_gives_nan_when_traced():
    tank = uop.Tank(Source(square=1.0), 1000)
    with pytest.raises(ValueError, match=r"t = 0\.095.*Y grows"):
        uop.simulate(tank, LOAD, {"Y": 10}, TIMES)
    runs = jax.vmap(lambda square: uop.simulate(tank.replace({"square": square}), LOAD, {"Y": 10}, TIMES))(
        jnp.array([1.0, 0.0])
    )
    assert runs.ok.tolist() == [False, True]
    assert np.isnan(runs["Y"][0]).all() and np.isfinite(runs["Y"][1]).all()


def test_an_unphysical_root_is_no_steady_state():
    with pytest.raises(ValueError, match="no steady state"):
        uop.steady_state(uop.Tank(Source(linear=5.0), 1000), LOAD)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({"Y": 1}, EMPTY, TIMES), "no column 'Q'"),
        (({"Q": 1, "Yinn": 1}, EMPTY, TIMES), "Did you mean 'Yinn'"),
        (({"Q": -1, "Y": 1}, EMPTY, TIMES), "'Q' cannot be negative"),
        (({"Q [kg]": 1, "Y": 1}, EMPTY, TIMES), "cannot be converted"),
        (({"q": 1, " Q": 1, "Y": 1}, EMPTY, TIMES), "ambiguous"),
        (({"Q": 0}, None, TIMES), "Give `start`"),
        ((LOAD, {"Z": 1}, TIMES), "no state 'Z'"),
        ((LOAD, {"Y": -3}, TIMES), "cannot be negative"),
        ((LOAD, EMPTY), "give `times`"),
        ((pd.DataFrame(LOAD, [0.0, 0.5]), EMPTY, TIMES), "outside the inputs' span"),
        ((pd.DataFrame({"Q": ["1", "Bad"], "Y": 1}, [0.0, 1.0]), EMPTY), "'Q' must hold numbers"),
    ],
)
def test_a_mistake_in_the_arguments_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        uop.simulate(decay_tank(), *arguments)


@pytest.mark.parametrize("mode", [jax.grad, jax.jacfwd])
def test_the_gradient_of_a_fast_tank_at_rest_follows_the_closed_form(mode):
    slope = jax.jit(mode(lambda k: uop.simulate(decay_tank(k), LOAD, times=[0.5, 1.0])["Y"][-1]))
    for k in (2e2, 2e5):
        assert slope(k) == pytest.approx(-80 / (4 + k) ** 2, rel=1e-6)
