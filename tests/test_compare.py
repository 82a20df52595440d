"""The comparison call, and the cases that reproduce the main paper."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxuop as uop
from jaxuop import learn

CASES = Path(__file__).parents[1] / "cases"
T = np.linspace(0, 20, 201)
GUESS, EMPTY = uop.Tank(uop.Decay(0.1), 1), {"Y": 0.0}


def record(loading):
    inputs = pd.DataFrame({name: wave(T) for name, wave in uop.examples.tank_load(loading).items()}, T)
    return inputs, uop.simulate(GUESS.replace({"k": 1}), inputs, EMPTY).to_frame()


def run_case(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    return runpy.run_path(str(CASES / name))["main"]()


@pytest.fixture(scope="module")
def comparison():
    methods = {"MLP": learn.MLP(schedule=learn.Schedule(steps=100)), "hybrid": "hybrid", "PINN": "pinn"}
    return uop.compare(GUESS, *record(4), "k", EMPTY, methods, split=10, loads={"calm": record(1)})


def test_the_table_scores_each_span(comparison):
    table, forecast = comparison.table, record(4)[1].loc[10.05:, "Y"]
    assert (
        table.loc[["PINN", "hybrid"], ["training error", "forecast error", "calm error"]].max().max() < 1e-4
    )
    assert table["parameters"].to_dict() == {"MLP": comparison["MLP"].weight_count, "hybrid": 9, "PINN": 1}
    assert comparison.estimates.loc["k", "PINN"] == pytest.approx(1, rel=1e-5)
    miss = comparison["MLP"].predict(record(4)[0])["Y"].loc[10.05:] - forecast
    assert table.loc["MLP", "forecast R2"] == pytest.approx(
        1 - (miss**2).mean() / forecast.var(ddof=0), rel=1e-4
    )


def test_the_figure_has_units_and_marks_the_training_span(comparison):
    trained, calm = comparison.plot().axes
    assert (trained.get_xlabel(), trained.get_ylabel(), calm.get_title()) == ("t [d]", "Y [g/m3]", "calm")
    assert "training span" in trained.get_legend_handles_labels()[1]


def test_no_method_sees_what_is_held_back(comparison):
    inputs, observed = record(4)
    observed.loc[10.05:] *= 3
    methods = {"MLP": learn.MLP(schedule=learn.Schedule(steps=100)), "PINN": "pinn"}
    spoiled = uop.compare(GUESS, inputs, observed, "k", EMPTY, methods, split=10)
    for label in methods:
        np.testing.assert_allclose(
            *(c.predicted(label, "forecast")["predicted"] for c in (spoiled, comparison))
        )


def test_dates_and_units_are_converted_for_every_method():
    dates = pd.Timestamp("2024-05-01") + pd.to_timedelta(T, "D")
    inputs, observed = (frame.set_axis(dates) for frame in record(4))
    inputs = pd.DataFrame({"Q [m3/h]": inputs["Q"] / 24, "Y_in": inputs["Y_in"]})
    observed = 1000 * observed.rename(columns={"Y": "Y [ug/L]"})
    result = uop.compare(GUESS, inputs, observed, "k", EMPTY, ["neural ODE", "pinn"], split="2024-05-13")
    assert result.samples["training"]["t"].max() == pytest.approx(12)
    assert result.table.loc["PINN", "forecast error"] < 1e-5
    assert result.table.loc["neural ODE", "forecast error"] < 0.05


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"methods": "lsmt"}, "Did you mean 'LSTM'"),
        ({"split": 30}, "Leave some on each side"),
        ({"split": 0.35, "methods": "LSTM"}, "needs at least 18 observations"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        uop.compare(GUESS, *record(1), "k", EMPTY, **settings)


def test_the_sludge_case_recovers_the_parameters(monkeypatch, tmp_path, capsys):
    assert run_case(monkeypatch, "sludge.py", "--out", tmp_path) == 0
    estimates = pd.read_csv(tmp_path / "sludge_parameters.csv", index_col=0)["estimate"].dropna()
    true = {"mu_H": 4, "K_S": 10, "K_OH": 0.2, "b_H": 0.3, "k_h": 3, "K_X": 0.1, "k_a": 0.05}
    assert estimates.to_dict() == pytest.approx(true, rel=1e-3)
    assert "Influent: simulated" in capsys.readouterr().out
    assert (tmp_path / "sludge.png").exists()


def test_the_tank_case_finds_k_from_four_points(monkeypatch, tmp_path):
    run_case(monkeypatch, "tank.py", "--only", "four_points", "--out", tmp_path)
    assert pd.read_csv(tmp_path / "tank_four_points.csv")["k"].item() == pytest.approx(1, rel=1e-4)


def test_the_bed_case_predicts_other_feeds_where_the_baselines_cannot(tmp_path):
    runpy.run_path(str(CASES / "bed.py"))["reproduce_paper"]("pinn", tmp_path)
    table = pd.read_csv(tmp_path / "bed_figure8.csv", index_col=0)
    assert table.loc["PINN", "5 mg/L error"] < 1e-3
    assert (table.drop("PINN")["5 mg/L R2"] < 0).all()
