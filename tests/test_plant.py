"""Flowsheets: balances, closed forms, controllers, transformations and mistakes."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.integrate
import scipy.linalg

import jaxuop as uop
from tests.plants import FEED, PIPES, growth, small_plant, varying_feed


def test_a_network_of_first_order_tanks_follows_its_matrix_exponential():
    """A step feed, a pumped recycle, a side inlet and a mixer, with a pulse that no step may miss."""
    units = {name: uop.Tank(uop.Decay(k), volume) for name, k, volume in [("a", 2, 50), ("b", 1, 80)]}
    units |= {"step": uop.Splitter(0.25), "back": uop.Pump(300), "join": uop.Mixer()}
    units |= {"dose": uop.Inlet(10, {"Y": 500})}
    pipes = ["influent > step > a > join > b > effluent", "step.side > join", "b > back > a", "dose > b"]
    inputs = {"Q": 400, "Y": pd.Series([20, 20, 900, 900, 20, 20], [0, 0.3, 0.3, 0.301, 0.301, 1])}
    run = uop.simulate(uop.Plant(units, pipes), inputs, {"Y": 0}, [0.3, 0.301, 0.4, 1])

    state, expected = np.array([0, 0, 1.0]), []
    for days, fed in [(0.3, 20), (0.001, 900), (0.099, 20), (0.6, 20)]:
        rates = [
            [-600 / 50 - 2, 300 / 50, 300 * fed / 50],
            [600 / 80, -710 / 80 - 1, (100 * fed + 5000) / 80],
        ]
        expected.append(state := scipy.linalg.expm(days * np.array([*rates, [0, 0, 0]])) @ state)
    np.testing.assert_allclose(run.to_frame()[["a.Y", "b.Y"]], np.array(expected)[:, :2], rtol=1e-3)
    np.testing.assert_allclose(run["effluent.Q"], 410)
    np.testing.assert_allclose(run["join.Y"][-1], (600 * run["a.Y"][-1] + 100 * 20) / 700)


@pytest.mark.parametrize("seed", range(4))
def test_a_steady_plant_conserves_cod_and_grows_what_it_wastes(seed):
    plant, random = small_plant(), np.random.default_rng(seed)
    names = ["mu", "K", "first.kla", "second.volume", "recycle.flow", "back.flow", "wastage.flow"]
    plant = plant.replace({name: plant.find(name)[0].value * random.uniform(0.6, 1.6) for name in names})
    end = uop.simulate(plant, varying_feed().assign(**FEED)).to_frame().iloc[-1]

    def leaving(species):
        return sum(end[f"{place}.Q"] * end[f"{place}.{species}"] for place in ("effluent", "waste"))

    air = sum(
        tank.volume * tank.kla * (8 - end[f"{name}.S_O"]) for name, tank in plant.of_kind(uop.Tank).items()
    )
    assert end["second.X"] > 500
    assert leaving("S") + leaving("X") - leaving("S_O") + air == pytest.approx(1000 * 200, rel=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_a_layered_settler_conserves_solids_and_solubles_in_any_state(seed):
    plant, random = (
        small_plant(settler=uop.Settler(100, 3, layers=6, feed_layer=2)),
        np.random.default_rng(seed),
    )
    plant = plant.replace({"mu": 0, "b": 0, "kla": 0})
    state, inputs = random.uniform(10, 6000, len(plant.states)), {"Q": 1000.0, "S_in": 200.0}
    inputs |= {"X_in": 70.0, "S_O_in": 0.0}
    rate, read = jax.device_get(_rate_and_readings(jax.tree.map(np.asarray, plant), state, inputs))
    volumes = {"first": 100, "second": 200, "settler": 300 / 6}
    for species, held_as in [("S", ".S"), ("X", (".X", ".TSS"))]:
        pairs = zip(plant.states, rate, strict=True)
        gain = sum(volumes[name.split(".")[0]] * change for name, change in pairs if name.endswith(held_as))
        out = 980 * read[f"effluent.{species}"] + 20 * read[f"waste.{species}"]
        assert gain == pytest.approx(1000 * inputs[f"{species}_in"] - out, rel=1e-9)


@jax.jit
def _rate_and_readings(plant, state, inputs):
    return plant.rate(state, inputs), plant.measure(state, inputs)


def test_calls_leave_no_trace_on_each_other():
    plant = small_plant()
    before = uop.simulate(plant, varying_feed())
    uop.steady_state(plant, FEED | {"Q": 700})
    np.testing.assert_array_equal(uop.simulate(plant, varying_feed()).values, before.values)


def test_a_plant_that_wastes_too_much_washes_out():
    state = uop.steady_state(small_plant().replace({"wastage.flow": 700, "mu": 1.0}), FEED)
    assert state["second.X"] == pytest.approx(0, abs=1e-6) and state["second.S"] == pytest.approx(200)


def test_a_controller_saturates_and_recovers_as_an_independent_solution_does():
    """The setpoint is out of reach for a while. Without anti-windup, the air would stay on long after."""
    water = uop.Reactions("S_O", {"uptake": {"S_O": -1}}, {"uptake": "50 * S_O"})
    air = uop.PI("tank.S_O", "tank.kla", 2, gain=20, integral_time=0.01, high=100, sensor_lag=0.001)
    plant = uop.Plant({"tank": uop.Tank(water, 100), "air": air}, "influent > tank > effluent")
    setpoint, times = uop.schedule([(0.1, 2), (0.2, 7), (0.2, 2)], 0.5), np.linspace(0, 0.5, 51)
    start = {"S_O": 2, "sensor1": 2, "integral": 20}
    run = uop.simulate(plant, {"Q": 1000, "S_O": 0, "air.setpoint": setpoint}, start, times)

    def rate(t, state):
        oxygen, sensed, integral = state
        gap = (7 if 0.1 <= t < 0.3 else 2) - sensed
        kla = np.clip(integral + 20 * gap, 0, 100)
        unwinding = (kla - integral - 20 * gap) / 0.005
        return kla * (8 - oxygen) - 60 * oxygen, (oxygen - sensed) / 0.001, 2000 * gap + unwinding

    exact = scipy.integrate.solve_ivp(rate, (0, 0.5), [2, 2, 20], "LSODA", times, rtol=1e-9, max_step=0.01).y
    np.testing.assert_allclose(run["tank.S_O"], exact[0], atol=5e-3)
    assert run["tank.kla"].max() == 100 and run["tank.S_O"][29] == pytest.approx(5, abs=1e-3)
    assert run["tank.S_O"][38] == pytest.approx(2, abs=0.05)


def test_a_controller_that_empties_a_pipe_is_named():
    units = {"tank": uop.Tank(uop.Decay(1), 100), "pump": uop.Pump(0)}
    units["level"] = uop.PI("tank.Y", "pump.flow", 50, gain=1, integral_time=0.01, high=2000)
    plant = uop.Plant(units, ["influent > tank > effluent", "tank > pump > waste"])
    with pytest.raises(ValueError, match="water balance of 'tank' is impossible, since a controller"):
        uop.simulate(plant, {"Q": 1000, "Y": 10}, dict.fromkeys(plant.states, 0), [0, 1])


def test_a_tank_with_held_oxygen_reports_the_air_that_it_takes():
    state = uop.steady_state(small_plant(), FEED)
    held = small_plant(second=uop.Tank(growth(), 200, oxygen=state["second.S_O"]))
    run = uop.simulate(held, FEED, state, [0, 1])
    np.testing.assert_allclose(run["second.kla"], 120, rtol=1e-6)


def test_a_schedule_repeats_its_phases_with_jumps():
    air = uop.schedule([(1, 240), (0.5, 0)], over=2.75)
    assert air.index[air.index.duplicated()].tolist() == [1, 1.5, 2.5] and air.index[-1] == 2.75
    assert np.interp([0, 0.99, 1.01, 1.49, 1.51, 2.6], air.index, air).tolist() == [240, 240, 0, 0, 240, 0]
    rows = pd.Series(0, np.round(np.arange(97) / 96, 9))
    air = uop.schedule([(1 / 24, 240), (0.5 / 24, 0)], rows)
    assert air.index[air.index.duplicated()].isin(rows.index).all()
    days = pd.Series(0, pd.date_range("2024-03-01", periods=2, tz="UTC"))
    assert uop.schedule([(0.25, 1), (0.75, 0)], days).index[2] == pd.Timestamp("2024-03-01 06:00", tz="UTC")


def test_the_mean_of_a_scheduled_setting_holds_with_no_other_rows():
    run = uop.simulate(small_plant(), FEED | {"second.kla": uop.schedule([(0.2, 120), (0.05, 0)], 1)})
    assert np.trapezoid(run["second.kla"], run.t) == pytest.approx(96, rel=1e-3)


def test_a_plant_is_drawn_with_every_unit():
    plant = uop.bsm1(control=True)
    labels = {text.get_text().split("\n")[0] for text in plant.draw().axes[0].texts}
    assert labels >= {*plant.names, "influent", "effluent", "waste"}


def without(line):
    return [kept for kept in PIPES.splitlines() if line not in kept]


def control(sensor="second.S_O", moves="second.kla", **settings):
    return uop.PI(sensor, moves, 2, 25, 0.002, **{"high": 300} | settings)


class Pond(uop.Unit):
    def states(self, kinetics):
        return dict.fromkeys(kinetics.species)


class Weir(uop.Unit):
    def outflows(self, kinetics, state, feed, drawn):
        return {"crest": feed.water}


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: small_plant(PIPES.replace("settler > effluent", "settler")),
            "'settler.overflow' is not conn",
        ),
        (lambda: small_plant(without("recycle")), "Nothing flows into 'recycle'"),
        (lambda: small_plant(PIPES.replace("wastage > waste", "wastage")), "'wastage' is not connected"),
        (
            lambda: small_plant(PIPES + "settler.underflow > second"),
            "'settler.underflow'.*straight to 'second'",
        ),
        (lambda: small_plant(PIPES + "first > settler"), "'first' flows to 'second' and 'settler'"),
        (lambda: small_plant(PIPES.replace("> second", "> secnd")), "no unit 'secnd'.*'second'"),
        (lambda: small_plant(PIPES.replace("underflow", "under")), "'settler' has no port 'under'"),
        (lambda: small_plant(PIPES.replace("> effluent", "> first")), "'influent' has no way out"),
        (lambda: small_plant(PIPES.replace("back > first", "back > settler")), "pass through a tank"),
        (lambda: small_plant(second=uop.Tank(uop.ASM1(), 1)), "'second' has the species S_I"),
        (lambda: small_plant(PIPES + "dose > first", dose=uop.Inlet(1, {"Z": 1})), "'dose' holds 'Z'"),
        (lambda: small_plant(settler=uop.Decay(1)), "'settler' is a Decay"),
        (lambda: small_plant(air=control(sensor="second.DO")), "'air' cannot read 'second.DO'"),
        (lambda: small_plant(air=control(moves="second.volume")), "'air' cannot move 'second.volume'"),
        (lambda: small_plant(air=control(), more=control()), "'air' and 'more' both move"),
        (lambda: small_plant(air=control(), second=uop.Tank(growth(), 1, oxygen=2)), "'air' cannot move"),
        (lambda: small_plant(PIPES + "dose > u > first", dose=uop.Inlet(1), u=Pond()), "'u' has states"),
        (
            lambda: uop.steady_state(
                small_plant(PIPES.replace("> effluent", "> u > effluent"), u=Weir()), FEED
            ),
            "'u' gives water",
        ),
        (lambda: control(low=400), "low=400"),
        (lambda: uop.Settler(100, 4, feed_layer=11), "feed_layer is 11"),
        (lambda: uop.Splitter(1.5), "fraction is 1.5"),
        (lambda: uop.schedule([(0, 1)], 1), "positive duration"),
        (lambda: uop.simulate(small_plant(), varying_feed().assign(Q=15)), "balance of 'settler'.* 5 m3/d"),
        (lambda: uop.indices(uop.Tank(growth(), 1), None), "for a Plant, not a Tank"),
    ],
)
def test_a_mistake_in_a_plant_names_the_unit(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize("method", ["solver", "pinn"])
def test_a_plant_is_fitted_stored_and_read_back(method, tmp_path):
    plant, feed, truth = small_plant(), varying_feed(), {"mu": 2.2, "second.kla": 90.0}
    exact = uop.simulate(plant.replace(truth), feed).to_frame()[["effluent.S", "second.S_O"]]
    observed = exact * np.random.default_rng(0).normal(1, 0.01, exact.shape)
    fit = uop.fit(plant, feed, observed, list(truth), method=method)
    assert fit.converged
    np.testing.assert_allclose(fit.parameters.estimate[list(truth)], list(truth.values()), rtol=0.03)
    assert fit.model.parameters["first.mu"] == fit.model.parameters["second.mu"]
    assert fit.model.parameters["first.kla"] == 30

    fit.save(tmp_path / "plant.uop")
    loaded = uop.load(tmp_path / "plant.uop")
    assert str(loaded) == str(fit)
    np.testing.assert_array_equal(loaded.predict(feed).values, fit.predict(feed).values)
