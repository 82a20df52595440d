import runpy
import sys
from pathlib import Path

import jaxuop as uop


def test_the_case_holds_the_truth_within_its_intervals(tmp_path, monkeypatch):
    case, fits, fit = (
        runpy.run_path(str(Path(__file__).parents[1] / "cases" / "respirometry.py")),
        [],
        uop.fit,
    )
    monkeypatch.setattr(uop, "fit", lambda *arguments: fits.append(fit(*arguments)) or fits[0])
    monkeypatch.setattr(sys, "argv", ["respirometry", "--out", str(tmp_path)])
    case["main"]()
    table = fits[0].parameters
    assert fits[0].converged and table.identifiable[["K_S", "Y_H", "K_NH"]].all()
    assert sum(table.low[name] < value < table.high[name] for name, value in case["TRUTH"].items()) >= 5
    assert len(list(tmp_path.glob("*.png"))) == 2
