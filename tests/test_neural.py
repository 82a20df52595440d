"""Hybrid and black-box neural ODEs, against the laws that secretly made their data."""

import diffrax
import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import jaxuop as uop
from jaxuop.physics.neural.learner import learners, with_weights
from jaxuop.physics.sorption import Medium

T = np.linspace(0, 10, 201)
EMPTY = {"Y": 0.0}
TANK = uop.Tank(uop.Hybrid(uop.Decay(1)), 1000)
RATES = {"monod": lambda Y: 30 * Y / (4 + Y), "haldane": lambda Y: 40 * Y / (4 + Y + Y**2 / 6)}


def load(strength=20.0, pace=1.0):
    waves = np.sin(pace * T[:, None] * [1.3, 3.7, 2.5, 1.0])
    return pd.DataFrame(
        {"Q": 1000 + waves @ [400, 300, 0, 0], "Y_in": strength * (1 + waves @ [0, 0, 0.6, 0.35])}, T
    )


def outlet(rate, inputs):
    flow, influent = inputs.to_numpy().T

    def change(t, Y):
        return np.interp(t, T, flow) / 1000 * (np.interp(t, T, influent) - Y) - rate(Y)

    return pd.DataFrame({"Y": solve_ivp(change, (0, 10), [0.0], t_eval=T, rtol=1e-9, atol=1e-9).y[0]}, T)


def randomised(model, seed):
    deviations = np.concatenate([learner.deviations for learner in learners(model)])
    return with_weights(model, np.random.default_rng(seed).normal(0, deviations))


@pytest.fixture(scope="module")
def noisy():
    observed = outlet(RATES["monod"], load()) * np.random.default_rng(0).normal(1, 0.02, (len(T), 1))
    return uop.fit(TANK, load(), observed, "network", EMPTY)


@pytest.mark.parametrize("law", RATES)
@pytest.mark.parametrize("guess", [0.05, 20])
def test_a_hybrid_recovers_a_secret_rate_and_forecasts_a_new_load(law, guess):
    rate, new = RATES[law], load(26, 1.6)
    fit = uop.fit(TANK.replace({"k": guess}), load(), outlet(rate, load()), "network", EMPTY)
    learned = fit.learned().iloc[1:]
    assert fit.converged
    np.testing.assert_allclose(learned["estimate"], rate(learned.index.to_numpy()), rtol=2e-3)
    np.testing.assert_allclose(learned["known"], guess * learned.index)
    np.testing.assert_allclose(fit.predict(new, EMPTY)["Y"], outlet(rate, new)["Y"], atol=0.05)


def test_the_band_holds_the_true_rate_and_widens_past_the_data(noisy):
    learned = noisy.learned(values=[1.0, 4.0, 10.0, 100.0])
    true, width = RATES["monod"](learned.index), learned["high"] / learned["low"] - 1
    assert (abs(learned["estimate"] - true) < learned["high"] - learned["low"]).all()
    assert width[4.0] < 0.03 < 0.1 < width[100.0]
    assert noisy.plot_learned().axes[0].get_xlabel() == "Y [g/m3]"
    assert "weights trained: 9" in str(noisy)


def test_a_stored_hybrid_gives_the_same_rate(noisy, tmp_path):
    noisy.save(tmp_path / "fit.uop")
    pd.testing.assert_frame_equal(uop.load(tmp_path / "fit.uop").learned(), noisy.learned())


def test_the_result_does_not_depend_on_the_units(noisy):
    observed = pd.DataFrame({"Y": 1e-6 * noisy.problem.observations.values}, T)
    fit = uop.fit(TANK, load(20e-6), observed, "network", EMPTY)
    np.testing.assert_allclose(1e6 * fit.learned().to_numpy(), noisy.learned().to_numpy(), rtol=1e-3)


def test_a_diffrax_solver_trains_the_same_network(noisy):
    observed = pd.DataFrame({"Y": noisy.problem.observations.values}, T)
    fit = uop.fit(TANK, load(), observed, "network", EMPTY, method=uop.Solver(diffrax.Tsit5()))
    np.testing.assert_allclose(fit.learned()["estimate"], noisy.learned()["estimate"], rtol=1e-3)


def test_a_matrix_alone_learns_a_batch_and_conserves_its_mass():
    exact = solve_ivp(lambda _, S: -5 * S / (4 + S), (0, 10), [30.0], t_eval=T, rtol=1e-9, atol=1e-9).y[0]
    batch = uop.Tank(uop.Hybrid({"uptake": {"S": -1, "P": 0.6}}), 1)
    observed = pd.DataFrame({"S": exact}, T)
    fit = uop.fit(batch, {"Q": 0}, observed, "network", {"S": 30}, method="solver")
    np.testing.assert_allclose(fit.learned(values=[2, 20])["estimate"], [10 / 6, 100 / 24], rtol=2e-3)
    np.testing.assert_allclose(0.6 * fit.states["S"] + fit.states["P"], 18, rtol=1e-9)
    assert fit.states["S"].min() >= 0


@pytest.mark.parametrize("seed", range(2))
def test_any_weights_conserve_mass_and_consume_nothing_that_is_absent(seed):
    kinetics = randomised(uop.Hybrid(uop.ASM1()), seed)
    c = dict(zip(kinetics.species, np.random.default_rng(seed).uniform(0.1, 50, 13), strict=True))
    made = kinetics.conversion(c | {"S_NO": 0.0})
    assert made["S_S"] != pytest.approx(uop.ASM1().conversion(c | {"S_NO": 0.0})["S_S"])
    for held in kinetics.composition().values():
        terms = [held.get(name, 0) * rate for name, rate in made.items()]
        assert abs(sum(terms)) <= 1e-9 * sum(map(abs, terms))
    # ASM1 itself lets alkalinity run out.
    assert all(kinetics.conversion(c | {name: 0.0})[name] >= 0 for name in kinetics.species[:-1])


def test_the_tanks_of_a_plant_share_one_network():
    kinetics = uop.Hybrid(uop.Decay(1))
    plant = uop.Plant({name: uop.Tank(kinetics, 500) for name in "ab"}, "influent > a > b > effluent")
    observed = uop.simulate(plant.replace({"k": 3}), load(), EMPTY).to_frame()[["b.Y"]]
    fit = uop.fit(plant, load(), observed, "network", EMPTY, method="solver")
    learned = fit.learned()
    assert fit.problem.unknowns.weights.sum() == 9
    np.testing.assert_allclose(learned["estimate"], 3 * learned.index, rtol=1e-2)


def test_a_hybrid_isotherm_can_be_langmuirs_and_never_loads_from_clean_water():
    medium, C = Medium(0.4, 500.0, 1e-3, np.ones(1)), np.array([0.3])
    law = uop.HybridIsotherm(uop.Linear(2.0, 1e-3), "equilibrium")
    # The first unit is log((0.01 + C) / 1.01).
    langmuir = with_weights(law, np.array([-np.log(101), -1, *np.zeros(7)]))
    np.testing.assert_allclose(langmuir.equilibrium(C), uop.Langmuir(0.02, 100).equilibrium(C))
    for seed in range(5):
        law = randomised(uop.HybridIsotherm(uop.Langmuir(0.02, 100, 0.1)), seed)
        assert law.uptake(0 * C, 0 * C, medium) == 0 < law.uptake(C, 0 * C, medium)
        np.testing.assert_allclose(law.uptake(C, law.equilibrium(C), medium), 0, atol=1e-10)


def test_a_black_box_learns_a_tank_from_its_columns_alone():
    inputs, new = load(), load(19, 1.2)
    fit = uop.fit(
        uop.NeuralODE("Y", ["Q", "Y_in"]), inputs, outlet(lambda Y: 2 * Y, inputs), "network", EMPTY
    )
    assert fit.converged
    np.testing.assert_allclose(fit.predict(new, EMPTY)["Y"], outlet(lambda Y: 2 * Y, new)["Y"], atol=0.5)
    with pytest.raises(ValueError, match="Only a model with a Hybrid"):
        fit.learned()


@pytest.mark.parametrize(
    ("model", "rows", "message"),
    [
        (TANK, 5, "needs at least 9 samples.* has 5"),
        (uop.Tank(uop.Decay(1), 1000), 50, "has none.*Hybrid"),
        (uop.NeuralODE(["Y", "Z"], "Q", width=2), 50, "Observe 'Z'"),
        (uop.NeuralODE("Y", "Q", width=1000), 50, "past the limit of 600"),
    ],
)
def test_a_network_that_cannot_be_trained_is_refused(model, rows, message):
    with pytest.raises(ValueError, match=message):
        uop.fit(model, load(), pd.DataFrame({"Y": T}, T).iloc[:rows], "network", EMPTY)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: uop.Hybrid(uop.ASM1(), "nitrificaton"), "Did you mean 'nitrification'"),
        (lambda: uop.Hybrid(uop.ASM1(), {"nitrification": ["S_NH4"]}), "Did you mean 'S_NH'"),
        (lambda: uop.Hybrid(uop.Linear(1, 1)), "use HybridIsotherm"),
        (lambda: uop.Hybrid({"uptake": 1}), "must map species to numbers"),
        (lambda: uop.Hybrid({"uptake": {"S": "one"}}), "must map species to numbers"),
        (lambda: uop.NeuralODE("Y", "Y"), "a name of its own"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_the_prior_narrows_for_a_known_law_and_widens_for_a_sharp_one():
    noise, widths = np.random.default_rng(1).normal(1, 0.02, (len(T), 1)), []
    for rate in (lambda Y: Y, RATES["haldane"]):
        fit = uop.fit(TANK, load(), outlet(rate, load()) * noise, "network", EMPTY)
        widths.append(fit.problem.unknowns.members[-1].prior[1])
    assert widths[0] < 1 < widths[1]
