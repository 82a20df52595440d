import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.integrate import trapezoid

import jaxuop as uop
from jaxuop.physics.bed_mesh import Mesh
from jaxuop.physics.sorption import Medium
from jaxuop.solve import banded

HOUR, FEED = 3600.0, 1e-3
VELOCITY = 10 / HOUR


def column(law, peclet=100.0, **options):
    return uop.Bed(law, 1.0, 0.4, VELOCITY, VELOCITY / 0.4 / peclet, bulk_density=500.0, **options)


def outlet(bed, times, feed=FEED):
    return uop.simulate(bed, {"C": feed}, times=times)["C"] / feed


def error(values, true):
    return np.linalg.norm(values - true) / np.linalg.norm(true)


def closed_form(bed, retention, times):
    """The outlet of a linear bed under Danckwerts' conditions, by inverting its Laplace transform."""
    speed, period = bed.velocity / bed.porosity, 4 * times.max()
    peclet, damping = speed * bed.length / bed.D_h, 20 / period
    s = damping + 2j * np.pi * np.arange(4000) / period
    root = np.sqrt(1 + 4 * bed.D_h / speed**2 * s * (1 + retention(s)))
    passed = 4 * root * np.exp(peclet * (1 - root) / 2)
    transform = passed / ((1 + root) ** 2 - (1 - root) ** 2 * np.exp(-peclet * root)) / s
    transform[0] /= 2
    window = np.exp(-36 * (np.arange(len(s)) / len(s)) ** 8)
    return 2 / period * (np.exp(np.outer(times, s)) @ (transform * window)).real


@pytest.mark.parametrize(("peclet", "rate"), [(1, 1), (100, 1), (5000, 100)])
def test_a_linear_bed_matches_its_closed_form(peclet, rate):
    bed, times = column(uop.Linear(0.1, rate / HOUR), peclet), np.linspace(0.5, 12, 47) * HOUR
    true = closed_form(bed, lambda s: 500 / 0.4 * 0.1 / (1 + s * HOUR / rate), times)
    assert error(outlet(bed, times), true) < 1e-4


@pytest.mark.parametrize("diffusivity", [1e-13, 2e-15])
def test_grains_match_their_closed_form(diffusivity):
    bed = column(uop.Grains(uop.Linear(10.0), 1e-3, diffusivity, k_film=3e-5))

    def retention(s):
        depth = 5e-4 * np.sqrt(s / diffusivity)
        grain = 500 * 10.0 * 3 * (depth / np.tanh(depth) - 1) / depth**2
        return 1 / (1 / grain + s / (3e-5 * 6 / 1e-3 * 0.6)) / 0.4

    times = np.linspace(20, 1000, 50) * HOUR
    assert error(outlet(bed, times), closed_form(bed, retention, times)) < 2e-4


def test_the_film_follows_grain_size_and_velocity():
    # Re = 4, Sc = 1000: Sh = 1.9 (2 + 0.644 * 2 * 10).
    grains = uop.Grains(uop.Linear(1.0), 1e-3, 1e-14, D_m=1e-9)
    assert grains.film(Medium(0.4, 500.0, 1.6e-3, None)) == pytest.approx(1.9 * 14.88 * 1e-6)


def test_the_reference_curves(shared):
    reference = pd.read_csv(shared / "reference/bed_breakthrough.csv", index_col=0)
    bed = uop.Bed(uop.Langmuir(4e-4, 1500, 0.06), 0.0434, 0.74, 40e-3 / 60, 3e-6, 2460, inlet="fixed")
    for feed, label in zip((0.5, 1, 2.5, 5), reference, strict=True):
        run = uop.simulate(bed, {"C [mg/L]": feed}, times=reference.index.to_numpy(float))
        assert error(1e3 * run["C"], reference[label]) < 1e-4
        assert run.mass_balance_error > 1e-3


def test_a_faster_rate_sharpens_the_front_and_keeps_the_capacity():
    slow, times = column(uop.Linear(0.1, 1 / HOUR)), np.linspace(0, 40, 4001) * HOUR
    curves = [outlet(bed, times) for bed in (slow, slow.replace({"k": 10 / HOUR}))]
    for curve in curves:
        assert trapezoid(1 - curve, times) / HOUR == pytest.approx(5.04, rel=1e-4)
    assert np.diff(curves[1]).max() > 2 * np.diff(curves[0])[20:].max()


@pytest.mark.parametrize(
    ("law", "peclet", "capacity", "hours"),
    [
        (uop.Langmuir(1e-4, 1e7, 0.3), 5000, 1e-4 * 1e4 / (1 + 1e4), 10),
        (uop.Freundlich(0.1, FEED, 0.4, 1 / 300 / HOUR), 100, 0.1, 10_000),
    ],
)
def test_sharp_fronts_stay_non_negative_and_conserve_mass(law, peclet, capacity, hours):
    times = np.linspace(0, hours, 1001) * HOUR
    run = uop.simulate(column(law, peclet), {"C": FEED}, times=times)
    assert run.bed_volumes[-1] == pytest.approx(10 * hours)
    assert trapezoid(1 - run["C"] / FEED, run.bed_volumes) == pytest.approx(
        0.4 + 500 * capacity / FEED, rel=2e-4
    )
    assert run.mass_balance_error < 1e-9
    assert run.field("C").min() >= 0
    assert run.field("C").max() < 1.002 * FEED
    assert run.field("q")[-1] == pytest.approx(capacity, rel=1e-3)


def test_the_fields_hold_the_mass_that_was_fed():
    run = uop.simulate(column(uop.Linear(0.1, 10 / HOUR)), {"C": FEED}, times=[0, HOUR])
    held = trapezoid(0.4 * run.field("C")[-1] + 500 * run.field("q")[-1], run.x)
    assert held == pytest.approx(10 * FEED, rel=1e-3)
    assert [axis.get_ylabel() for axis in run.plot_fields().axes[2:]] == ["C [kg/m3]", "q [kg/kg]"]


def test_a_pulse_between_flat_rows_is_seen_whole():
    bed = column(uop.Linear(0.1, 10 / HOUR))
    feed = pd.Series([0, 0, FEED, FEED, 0, 0], np.array([0, 20, 20, 20.01, 20.01, 40]) * HOUR)
    times = np.linspace(0, 40, 801) * HOUR
    run = uop.simulate(bed, {"C": feed}, times=times)
    assert trapezoid(run["C"], times) == pytest.approx(0.01 * HOUR * FEED, rel=2e-3)


def test_varying_inputs_agree_with_an_independent_stepper():
    bed, times = column(uop.Linear(0.001, 10 / HOUR), elements=2), np.linspace(0, 1, 13) * HOUR
    inputs = pd.DataFrame(
        {"C": FEED * (1 + np.sin(np.arange(13))), "velocity [m/h]": 10 - np.arange(13) % 11}, times
    )
    ours, theirs = (
        uop.simulate(bed, inputs, solver=solver) for solver in (None, uop.solve.steppers.Explicit())
    )
    assert error(ours["C"], theirs["C"]) < 1e-4
    assert ours.bed_volumes[-1] == pytest.approx(trapezoid(inputs["velocity [m/h]"], times) / HOUR)
    assert ours.mass_balance_error < 1e-9


@pytest.mark.parametrize("K", [0.0, 1e-3, 0.1])
def test_the_outlet_does_not_depend_on_when_else_it_is_read(K):
    """Steps far ahead of a reading may be rough, but must leave no trace in it."""
    bed, often = column(uop.Linear(K, 1 / HOUR), 1), np.geomspace(0.01, 1e4, 241)
    dense = outlet(bed, often)
    for row in (140, 170, 190, 210, 240):
        assert outlet(bed, often[[row]]) == pytest.approx(dense[row], abs=5e-5)


def test_a_loaded_bed_gives_back_what_it_holds():
    times = np.linspace(0, 40, 2001) * HOUR
    run = uop.simulate(column(uop.Linear(0.1, 1 / HOUR)), {"C": 0}, {"C": FEED, "q": 1e-4}, times)
    assert trapezoid(run["C"] / FEED, times) / HOUR == pytest.approx(5.04, rel=1e-4)


def test_breakthrough_is_where_the_closed_form_crosses():
    bed = column(uop.Linear(0.1, 1 / HOUR))
    endless = uop.breakthrough(bed, {"C": FEED}, [0.1, 0.5])
    assert closed_form(bed, lambda s: 125 / (1 + s * HOUR), endless["time"].to_numpy()) == pytest.approx(
        [0.1, 0.5], abs=5e-5
    )
    assert endless["bed_volumes"].to_numpy() == pytest.approx(endless["time"].to_numpy() * VELOCITY)
    for rows in (2, 37):
        table = uop.breakthrough(bed, pd.DataFrame({"C": FEED}, np.linspace(0, 9 * HOUR, rows)), [0.5, 0.99])
        assert table["time"][0.5] == pytest.approx(endless["time"][0.5], rel=1e-4)
        assert np.isnan(table["time"][0.99])


class Competing(uop.Isotherm):
    k: float = uop.parameter(10 / HOUR, "1/s")

    solutes = ("weak", "strong")

    def equilibrium(self, C):
        bound = jnp.array([1e3, 5e3]) * C
        return 2e-4 * bound / (1 + bound.sum())


def test_a_stronger_solute_drives_a_weaker_one_over_its_feed():
    run = uop.simulate(
        column(Competing()), {"weak": FEED, "strong": FEED}, times=np.linspace(0, 20 * HOUR, 101)
    )
    assert run["weak"].max() > 1.2 * FEED
    assert [run["q_weak"][-1], run["q_strong"][-1]] == pytest.approx([2e-4 / 7, 1e-3 / 7], rel=1e-4)


class Root(uop.Isotherm):
    k: float = 1.0

    def equilibrium(self, C):
        return 0.1 * C**0.5


@pytest.mark.parametrize("law", [uop.Freundlich(0.1, 1.0, 0.5, 1.0), Root()])
@pytest.mark.parametrize("C", [0.0, -1e-12])
def test_a_power_law_is_finite_at_zero_and_takes_up_nothing(law, C):
    medium = Medium(0.4, 500.0, VELOCITY, jnp.array([FEED]))
    uptake, slope = jax.value_and_grad(lambda C: law.exchange(C[None], jnp.zeros((1, 1)), medium).sum())(
        jnp.array(C)
    )
    assert -1e-7 < uptake < 1e-30
    assert 0 < slope < np.inf


def test_a_power_law_has_finite_derivatives_by_its_parameters():
    class Scaled(uop.Isotherm):
        k: float

        def equilibrium(self, C):
            return (self.k * C) ** 0.7

    medium = Medium(0.4, 500.0, VELOCITY, jnp.array([FEED]))
    slope = jax.jit(jax.jacfwd(lambda k: Scaled(k).exchange(medium.feed, jnp.zeros((1, 1)), medium)))(1.0)
    assert slope.item() == pytest.approx(1.7 * FEED**0.7)


def test_an_isotherm_is_inverted_for_its_user():
    def inverse(q):
        return Root().concentration(q[None])[0]

    found = jax.jit(lambda q: [inverse(q), jax.grad(inverse)(q), jax.hessian(inverse)(q)])(1e-4)
    assert found == pytest.approx([1e-6, 2e-2, 200], rel=1e-6)


def test_the_banded_solve_matches_a_dense_one():
    random = np.random.default_rng(0)
    bed = column(Competing()).meshed(Mesh(4, 1, 2), np.full(2, FEED))
    inputs = {"weak_in": FEED, "strong_in": FEED, "velocity": VELOCITY}
    states, target = FEED * random.random((2, 2, len(bed.states)))
    coupling = np.array([[0.3, 0.1], [-0.2, 0.4]])

    @jax.jit
    def gap(states, target):
        solution = banded.solver(coupling, jax.vmap(lambda state: bed.jacobian(state, inputs))(states))(
            target
        )
        pushed = jax.vmap(lambda *pair: jax.jvp(lambda state: bed.rate(state, inputs), pair[:1], pair[1:])[1])
        return coupling @ solution - pushed(states, solution) - target

    assert abs(gap(states, target)).max() < 1e-12


def test_gradients_match_finite_differences():
    bed, times = column(uop.Linear(0.1, 1 / HOUR), 3), np.array([2, 5, 8]) * HOUR

    def total(logs):
        changed = bed.replace({"k": jnp.exp(logs[0]) / HOUR, "D_h": bed.D_h * jnp.exp(logs[1])})
        return uop.simulate(changed, {"C": FEED}, times=times, tolerance=1e-8)["C"][0] / FEED

    differences = [(total(step) - total(-step)) / 2e-3 for step in 1e-3 * np.eye(2)]
    assert jax.grad(total)(jnp.zeros(2)) == pytest.approx(np.array(differences), rel=1e-4)


def test_a_batch_refines_the_members_that_need_it():
    bed, times = column(uop.Linear(0.1, 1 / HOUR), 5000), np.linspace(1, 8, 15) * HOUR
    rates = np.array([1, 300]) / HOUR
    runs = jax.vmap(lambda k: uop.simulate(bed.replace({"k": k}), {"C": FEED}, times=times))(rates)
    assert runs.ok.all()
    assert runs.field("q").shape == (2, 15, 101)
    assert runs.mass_balance_error.max() < 1e-9
    for rate, curve in zip(rates, runs["C"], strict=True):
        assert error(curve / FEED, closed_form(bed, lambda s, k=rate: 125 / (1 + s / k), times)) < 2e-4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"porosity": 1.2}, "porosity is 1.2"),
        ({"porosity": 0}, "porosity is 0"),
        ({"length": -1}, "length is -1"),
        ({"solid_density": 2000}, "not both"),
        ({"bulk_density": None}, "bulk_density"),
        ({"inlet": "dankwerts"}, "Did you mean 'danckwerts'"),
        ({"elements": 10**6}, "elements is"),
        ({"sorption": uop.Linear(0.1)}, "no rate `k`"),
        ({"sorption": uop.Decay(1)}, "sorption law"),
    ],
)
def test_an_impossible_bed_is_named(change, message):
    sound = {
        "sorption": uop.Linear(0.1, 1),
        "length": 1,
        "porosity": 0.4,
        "velocity": 1e-3,
        "D_h": 1e-5,
        "bulk_density": 500,
    }
    with pytest.raises(ValueError, match=message):
        uop.Bed(**sound | change)
