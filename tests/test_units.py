import subprocess
import sys

import pytest

from jaxuop.data.names import match, split_label, suggest
from jaxuop.data.units import conversion, is_unit

US_GALLON = 3.785411784e-3

FACTORS = {
    "m3/d": {
        24: ["m3/h", "m³/h", "M3/H", "m^3/hr", "m3 h-1", "m³·h⁻¹", "Nm3/h", "m3 per hour", "m**3/h"],
        1: ["m³/d", "m3/day", "kL/d"],
        86.4: ["L/s", "l/sec"],
        1000: ["ML/d", "MLD", "Ml/day"],
        1.44e-3: ["mL/min", "ml/min"],
        1e6 * US_GALLON: ["MGD", "mgd", "Mgal/d"],
        1440 * US_GALLON: ["gpm", "gal/min"],
        0.3048**3 * 86400: ["cfs", "ft3/s"],
    },
    "g/m3": {
        1: ["mg/L", "MG/L", "mg N/l", "g COD/m3", "gO2/m3", "mgN/L", "mg NH4-N/L", "mg/L as N", "ppm"],
        1e-3: ["ug/L", "µg/L", "μg/l", "ppb", "mg/m3"],
        1e3: ["g/L", "kg/m3", "g TSS/L", "g(COD)/L"],
        1e-6: ["ng/L"],
    },
    "mol/m3": {1: ["mmol/L", "meq/L", "mM", "mol HCO3-/m3"], 1 / 50.04: ["mg CaCO3/L", "mg/L as CaCO3"]},
    "d": {1: ["days", "Day"], 1 / 24: ["h", "Hours", "hrs"], 1 / 1440: ["min", "mins", "minutes"]},
    "s": {1: ["sec", "seconds"], 1e-3: ["ms"], 86400: ["d"]},
    "1/d": {24: ["1/h", "/h", "h-1", "h^-1", "h⁻¹", "per hour"]},
    "g/m3/d": {24: ["mg/L/h", "mg O2/(L h)", "g/m3.h", "mg L-1 h-1"]},
    "kg/m3": {1000: ["g/cm3", "g/mL", "Mg/m3", "t/m3"]},
    "m/s": {1 / 3600: ["m/h", "m3/m2/h"], 1 / 6000: ["cm/min"]},
    "": {1: ["-", "1", "g/g"], 0.01: ["%"]},
}


@pytest.mark.parametrize("target", FACTORS)
def test_engineers_spellings(target):
    for factor, units in FACTORS[target].items():
        for unit in units:
            assert conversion(f"x [{unit}]", target) == pytest.approx((factor, 0), rel=1e-12), unit
            assert conversion(f"x ({unit})", target) == pytest.approx((factor, 0)) or unit == "1", unit


@pytest.mark.parametrize(
    ("unit", "boiling"),
    [("°C", 100), ("ºC", 100), ("℃", 100), ("C", 100), ("deg C", 100), ("Deg F", 212), ("K", 373.15)],
)
def test_temperatures(unit, boiling):
    factor, offset = conversion(f"T [{unit}]", "degC")
    assert boiling * factor + offset == pytest.approx(100)


@pytest.mark.parametrize(
    ("label", "target", "cause"),
    [
        ("Q [mg/L]", "m3/d", "cannot be converted"),
        ("Q [m3 (dag)]", "m3/d", "unknown"),
        ("t (m)", "d", "cannot be converted"),
        ("t (ticks)", "d", "unknown"),
        ("S_NO [mg NO3/L]", "g/m3", "unknown"),
        ("S_NH [mg/L as NH4]", "g/m3", "unknown"),
        ("Q [ML/MIN]", "m3/d", "unknown"),
        ("Q [1000 m3/d]", "m3/d", "unknown"),
        ("S_ALK [mg/L]", "mol/m3", "cannot be converted"),
        ("T [C/h]", "degC", "cannot be converted"),
    ],
)
def test_units_that_do_not_fit_are_refused(label, target, cause):
    with pytest.raises(ValueError, match=cause) as error:
        conversion(label, target)
    assert label in str(error.value)


def test_pint_is_not_imported_when_there_is_nothing_to_convert():
    script = """
import sys
from jaxuop.data.units import conversion
assert conversion("Q", "m3/d") == conversion("Q [m3/d]", "m3/d") == conversion("Q [odd]", None) == (1, 0)
assert "pint" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_words_are_not_units():
    assert not any(map(is_unit, ["raw", "Lane 1", "UTC", "hh:mm", "nan"]))


@pytest.mark.parametrize(
    ("label", "parts"),
    [
        ("Q [m3/h]", ("Q", "m3/h")),
        ("t(min)", ("t", "min")),
        ("OUR (mg/(L h))", ("OUR", "mg/(L h)")),
        ("Flow (lane 1) (m3/h)", ("Flow (lane 1)", "m3/h")),
        ("[Raw] Flow [m3/d]", ("[Raw] Flow", "m3/d")),
        ("[Raw] pH", ("[Raw] pH", None)),
        ("S_S(0)", ("S_S(0)", None)),
        ("Pump ()", ("Pump", None)),
        (3, ("3", None)),
    ],
)
def test_split_label(label, parts):
    assert split_label(label) == parts


def test_match_is_exact_first_and_refuses_ambiguity():
    assert match("S_NH", ["Snh (mg/L)", "Q"]) == "Snh (mg/L)"
    assert match("S_S", ["SS", "S_S [g/m3]"]) == "S_S [g/m3]"
    assert match("S_O", ["Q"]) is None
    with pytest.raises(ValueError, match="ambiguous"):
        match("Q", ["Q [m3/h]", "Q [L/s]"])
    assert "'mu_H'" in suggest("muh", ["mu_H", "K_S"])
