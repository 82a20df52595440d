import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxuop as uop

CASE = runpy.run_path(str(Path(__file__).parents[1] / "cases" / "respirometry.py"))


def test_the_case_holds_the_truth_within_its_intervals(tmp_path, monkeypatch):
    fits, fit = [], uop.fit
    monkeypatch.setattr(uop, "fit", lambda *arguments: fits.append(fit(*arguments)) or fits[0])
    monkeypatch.setattr(sys, "argv", ["respirometry", "--out", str(tmp_path)])
    CASE["main"]()
    table = fits[0].parameters
    assert fits[0].converged and table.identifiable[["K_S", "Y_H", "K_NH"]].all()
    assert sum(table.low[name] < value < table.high[name] for name, value in CASE["TRUTH"].items()) >= 5
    assert len(list(tmp_path.glob("*.png"))) == 2


@pytest.mark.parametrize("doses", CASE["BATCHES"])
def test_ammonia_never_holds_back_the_heterotrophs(doses):
    respirometer = uop.Tank(uop.ASM1(**CASE["TRUTH"]), volume=0.002, oxygen=4.0)
    run = uop.simulate(respirometer, doses, CASE["SLUDGE"], np.linspace(0, 7 / 24, 2000))
    assert run["S_NH"].min() > CASE["TRUTH"]["K_NH"] / 100 and run["S_ALK"].min() > 0
