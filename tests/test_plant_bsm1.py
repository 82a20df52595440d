"""The benchmark plant against its published results (Alex et al. 2008, and the IWA's Simulink release)."""

import numpy as np
import pandas as pd
import pytest

import jaxuop as uop
from jaxuop.physics.plant.bsm1 import CONSTANT_INFLUENT

SPECIES = list(uop.ASM1.species)
AVERAGES = {f"effluent.{name}": f"{name.replace('_', '')}_e" for name in [*SPECIES, *uop.ASM1().totals()]}
AVERAGES |= {"effluent.Q": "Qe", "SP": "SP_disposal"}
AVERAGES |= {name: name for name in ("IQ", "EQ", "SP_total", "AE", "PE", "ME", "OCI")}


@pytest.fixture(scope="module")
def published(shared):
    return lambda name: pd.read_csv(shared / "data" / "bsm1" / f"{name}.csv", index_col=0)


def protocol(plant, published, weather):
    """The steady state, 14 dry days, and then the 14 days of which the last 7 count."""
    start = uop.steady_state(plant, CONSTANT_INFLUENT)
    for name in ("dry", weather):
        run = uop.simulate(plant, published(f"simulink_{name}_influent"), start)
        start = run.to_frame().iloc[-1]
    return uop.indices(plant, run, since=7)


@pytest.mark.parametrize(
    ("control", "table", "column"),
    [
        (False, "steady_openloop_converged", "TSS_open_simulink200d"),
        (True, "steady_closedloop", "TSS_closed_settler1dinit"),
    ],
)
def test_the_steady_state_is_the_published_one(published, control, table, column):
    state = uop.steady_state(uop.bsm1(control), CONSTANT_INFLUENT)
    found = [[state[f"tank{number}.{name}"] for name in SPECIES] for number in range(1, 6)]
    np.testing.assert_allclose(found, published(table).iloc[:, :13], rtol=1e-4)
    layers = [state[f"settler.layer{number}.TSS"] for number in range(1, 11)]
    np.testing.assert_allclose(layers, published("steady_settler_layers")[column], rtol=1e-4)


@pytest.mark.parametrize(
    ("control", "weather", "within"), [(False, "dry", 0.002), (False, "rain", 0.01), (True, "dry", 0.05)]
)
def test_the_averages_and_indices_are_the_published_ones(published, control, weather, within):
    found = protocol(uop.bsm1(control), published, weather)
    figures = published("dynamic_averages")[f"{'closed' if control else 'open'}_{weather}"]
    expected = {name: figures[label] for name, label in AVERAGES.items()}
    expected |= {f"{name}.p95": figures[f"{name.replace('_', '')}_e95"] for name in ("S_NH", "TN", "TSS")}
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=within)
    for name in () if control else ("S_NH", "TN"):
        label = f"{name.replace('_', '')}_violation"
        assert found[f"{name}.times_over"] == figures[f"{label}_count"]
        assert found[f"{name}.days_over"] == pytest.approx(figures[f"{label}_days"], abs=2.1 / 96)


def test_a_run_follows_an_independent_solution(shared):
    influent = uop.read(shared / "data" / "bsm1" / "Inf_dry_2006.xlsx")
    run = uop.simulate(uop.bsm1(), influent, uop.steady_state(uop.bsm1(), CONSTANT_INFLUENT))
    truth = np.load(shared / "peers" / "plant_reference.npy")[:, :66]
    gaps = np.sqrt(((run.values[:, :66] - truth) ** 2).mean(axis=0))
    assert (gaps < 1e-3 * np.maximum(np.sqrt((truth**2).mean(axis=0)), 0.1)).all()


def test_pumps_keep_their_flows_at_any_influent():
    influent = uop.examples.rain_influent(10)
    run = uop.simulate(uop.bsm1(), influent)
    for name, flow in {"recycle": 55338, "sludge_return": 18446, "waste": 385}.items():
        np.testing.assert_allclose(run[f"{name}.Q"], flow)
    np.testing.assert_allclose(run["effluent.Q"], influent.Q - 385)
    with pytest.raises(ValueError, match="water balance of 'settler' is impossible"):
        uop.steady_state(uop.bsm1(), CONSTANT_INFLUENT | {"Q": 300})


def test_the_indices_of_a_steady_plant_are_those_worked_out_by_hand():
    plant = uop.bsm1()
    run = uop.simulate(plant, uop.examples.rain_influent(2).assign(**CONSTANT_INFLUENT))
    found, end = uop.indices(plant, run), run.to_frame().iloc[-1]
    assert found["AE"] == pytest.approx(8 / 1800 * 1333 * (240 + 240 + 84))
    assert found["PE"] == pytest.approx(0.004 * 55338 + 0.008 * 18446 + 0.05 * 385)
    assert found["SP"] == pytest.approx(0.385 * end["settler.layer10.TSS"], rel=1e-5)
    assert found["OCI"] == pytest.approx(found["AE"] + found["PE"] + 240 + 5 * found["SP"])
    assert end["tank5.S_NH"] == pytest.approx(1.73, abs=0.005) and found["S_NH.days_over"] == 0
    assert uop.indices(plant, run, limits={"S_NH": 1})["S_NH.days_over"] == pytest.approx(2)


@pytest.mark.parametrize("velocity", [100, 130, 160, 190])
def test_an_overloaded_settler_has_a_steady_blanket(velocity):
    plant, load = uop.bsm1().replace({"v0": velocity}), CONSTANT_INFLUENT | {"Q": 36000.0}
    run = uop.simulate(plant, uop.examples.rain_influent(1).assign(**load))
    assert run["settler.layer4.TSS"][0] > 500
    np.testing.assert_allclose(run["effluent.TSS"], run["effluent.TSS"][0], rtol=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_the_steady_state_is_found_for_other_sludges_and_loads(seed):
    plant, random = uop.bsm1(control=seed % 2 == 1), np.random.default_rng(seed)
    names = [*list(uop.ASM1().parameters)[:14], "wastage.flow", "tank3.kla", "v0"]
    plant = plant.replace({name: plant.find(name)[0].value * 1.6 ** random.uniform(-1, 1) for name in names})
    load = uop.examples.rain_influent(1).assign(**CONSTANT_INFLUENT | {"Q": random.uniform(1e4, 3e4)})
    tanks = uop.simulate(plant, load).values[:, :65]
    assert tanks.min() > -1e-9
    np.testing.assert_allclose(tanks[-1], tanks[0], rtol=1e-3, atol=1e-4)
