import numpy as np
import pytest

import jaxuop as uop
from tests.tanks import SEWAGE, decay_tank, sludge_tank


def test_asm1_rates_equal_values_worked_out_by_hand():
    state = dict.fromkeys(SEWAGE, 1.0) | {"S_S": 10, "S_O": 0.6, "S_NO": 2, "S_NH": 3, "S_ND": 2}
    state |= {"X_BH": 2000, "X_BA": 100, "X_S": 50, "X_ND": 5}
    # Monod terms: substrate 0.5, oxygen 0.75 and 0.6, nitrate 0.8, ammonia 0.75, entrapped organics 0.2.
    hydrolysis = 3 * 0.2 * (0.75 + 0.8 * 0.25 * 0.8) * 2000
    expected = [3000, 640, 22.5, 600, 5, 200, hydrolysis, hydrolysis / 10]
    np.testing.assert_allclose(list(uop.ASM1().rates(state).values()), expected, rtol=1e-12)


@pytest.mark.parametrize("seed", range(5))
def test_asm1_conserves_cod_nitrogen_and_charge_for_any_yields(seed):
    values = np.random.default_rng(seed).uniform(0.05, 0.9, 5)
    kinetics = uop.ASM1(**dict(zip(["Y_H", "Y_A", "f_P", "i_XB", "i_XP"], values, strict=True)))
    assert kinetics.continuity().shape == (8, 3)
    np.testing.assert_allclose(kinetics.continuity(), 0, atol=1e-12)


def test_a_mistyped_coefficient_is_named_with_its_gap():
    class Mistyped(uop.ASM1):
        def stoichiometry(self):
            matrix = super().stoichiometry()
            matrix["anoxic growth"] |= {"S_NO": -0.0773, "N2": 0.0773}
            return matrix

    with pytest.raises(ValueError, match=r"anoxic growth.*COD.*0\.271"):
        uop.Tank(Mistyped(), volume=1)


def test_replace_copies_and_matches_names_loosely():
    tank = sludge_tank()
    changed = tank.replace({"muH": 6, "volume": 10})
    assert (changed.kinetics.mu_H, changed.volume, tank.kinetics.mu_H) == (6, 10, 4)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: uop.Tank(uop.Decay(1), volume=-5), "volume is -5"),
        (lambda: uop.Tank(uop.Decay(1), volume=np.nan), "volume is nan"),
        (lambda: uop.ASM1(Y_H=1.2), "Y_H is 1.2.*under 1"),
        (lambda: uop.ASM1(mu_h=1), "mu_H"),
        (lambda: decay_tank().replace({"volume": 0}), "volume is 0"),
        (lambda: sludge_tank().replace({"mu_HH": 1}), "Did you mean 'mu_H'"),
        (lambda: uop.Tank(uop.Decay(1), 1, kla=5), "no species 'S_O'"),
        (lambda: uop.Tank(uop.ASM1(), 1, kla=np.sin), "goes in the inputs"),
        (lambda: sludge_tank().derive(inputs={"klaa": "1"}), "Did you mean 'kla'"),
        (lambda: decay_tank().derive(outputs={"Z": "__import__('os')"}).inputs, "cannot hold"),
    ],
)
def test_a_mistake_in_a_model_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_an_output_that_adds_readings_has_their_unit():
    rules = {
        "probe": "S_NH + offset - 0.1",
        "mixed": "S_NH + S_ALK",
        "scaled": "1e3 * S_NH",
        "own [mg/L]": "S_NO",
    }
    units = sludge_tank().derive(outputs=rules, offset=0.0).measurables
    assert [units[name] for name in ("probe", "mixed", "scaled", "own")] == ["g/m3", None, None, "mg/L"]
