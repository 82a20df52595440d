"""A user's own kinetics as a table, and the effect of temperature."""

import numpy as np
import pandas as pd
import pytest

import jaxuop as uop
from jaxuop.report.storage import save
from tests.plants import growth
from tests.tanks import SEWAGE


def test_a_table_gives_the_rates_worked_out_by_hand():
    made = growth().conversion({"S": 60, "X": 1000, "S_O": 0.6})
    grown, decayed = 3 * 0.5 * 0.75 * 1000, 0.1 * 0.75 * 1000
    assert made == pytest.approx({"S": -grown / 0.6, "X": grown - decayed, "S_O": -grown / 1.5 - decayed})
    assert growth().biomass == growth().particulates == ("X",)


def test_a_frame_and_functions_serve_as_a_table_and_rates():
    table = pd.DataFrame({"A": [-1, np.nan], "B": [1, -1]}, ["first", "second"])
    laws = {"first": lambda A, k: k * A, "second": lambda B: B**2}
    kinetics = uop.Reactions(["A", "B"], table, laws, {"k": 2}).replace({"k": 5})
    assert kinetics.conversion({"A": 1.0, "B": 2.0}) == {"A": -5, "B": 1}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"composition": {"COD": {"S": 1, "X": 1.2, "S_O": -1}}}, r"'growth' does not conserve COD.* 0\.2 "),
        ({"rates": {"growth": "mu * S"}}, "'decay' has no rate"),
        ({"rates": {"growth": "muu * S", "decay": "b"}}, "no species or parameter 'muu'.*'mu'"),
        ({"stoichiometry": {"growth": {"Z": 1}, "decay": {}}}, "'growth' names no species 'Z'"),
        ({"species": "S X S_O K"}, "'K' is both"),
        ({"theta": {"nu": 1.07}}, "no parameter 'nu'"),
    ],
)
def test_a_mistake_in_a_table_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        growth(**changes)


def test_asm1_at_ten_degrees_has_the_rates_of_bsm2():
    at_ten = {"mu_H": 3.0, "b_H": 0.2, "mu_A": 0.3, "b_A": 0.03, "k_h": 2.5, "k_a": 0.04}
    assert uop.ASM1().warming(10) == pytest.approx(at_ten)
    tank, state = uop.Tank(uop.ASM1(), 1000, kla=100), {name: 1 + value for name, value in SEWAGE.items()}
    inputs = {f"{name}_in": value for name, value in SEWAGE.items()} | {"Q": 500.0}
    # Fresh water holds 11.29 g/m3 of oxygen at 10 C, and 10.08 at 15 C.
    cold = tank.replace(at_ten | {"saturation": 8 * 11.29 / 10.08})
    for degrees, same in {10: cold, 15: tank}.items():
        found, expected = tank.change(state, inputs | {"temperature": degrees}), same.change(state, inputs)
        np.testing.assert_allclose([*found.values()], [*expected.values()], rtol=1e-3)


def test_asm1_takes_other_factors_for_temperature_and_keeps_them_in_a_file(tmp_path):
    save(uop.ASM1(theta={"k_h": 1.12, "K_S": 0.9}).replace({"k_h": 2}), tmp_path / "kinetics.uop")
    found = uop.load(tmp_path / "kinetics.uop").warming(17)
    assert found == pytest.approx(uop.ASM1().warming(17) | {"k_h": 2 * 1.12**2, "K_S": 8.1})
    for theta, message in [({"kh2": 1.1}, "no parameter 'kh2'"), ({"k_h": 0}, "theta of k_h is 0")]:
        with pytest.raises(ValueError, match=message):
            uop.ASM1(theta=theta)


def test_a_plant_takes_a_temperature_and_refuses_kelvin():
    kinetics = uop.Reactions("Y", {"loss": {"Y": -1}}, {"loss": "k * Y"}, {"k": 2}, theta={"k": 1.1})
    plant = uop.Plant({"a": uop.Tank(kinetics, 1), "b": uop.Tank(kinetics, 1)}, "influent > a > b > effluent")
    state = uop.steady_state(plant, {"Q": 1, "Y": 10, "temperature [K]": 298.15})
    assert state["b.Y"] == pytest.approx(10 / (1 + 2 * 1.1**10) ** 2)
    with pytest.raises(ValueError, match="must be in C"):
        uop.steady_state(plant, {"Q": 1, "Y": 10, "temperature": 298.15})
