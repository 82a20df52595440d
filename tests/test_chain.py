import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import BayesianRidge

import jaxuop as uop
from cases import staged
from jaxuop.learn import Chain, Ratio, granular_chain, granular_reactor
from jaxuop.learn.chain import selection
from jaxuop.learn.chain.records import Scale
from jaxuop.report.metrics import r2

INPUTS = ["feed", "heat", "idle"]
LINEAR = {"line": BayesianRidge()}


def plant(days=260, seed=0):
    """Solids follow the feed with a delay. The effluent rises with heat, and falls with solids."""
    random = np.random.default_rng(seed)
    levels = np.repeat(random.uniform(-1, 1, (days, 3)), 5, axis=0)[:days]
    frame = pd.DataFrame(10 + levels, pd.date_range("2024-01-01", periods=days), INPUTS)
    return respond(frame + 0.2 * random.normal(size=frame.shape), random)


def respond(frame, random):
    solids = 10 * frame["feed"].ewm(alpha=0.4, adjust=False).mean()
    effluent = 20 - 0.6 * (solids - 100) + 2 * (frame["heat"] - 10)
    return frame.assign(
        **{"solids [g/L]": solids + 0.4 * random.normal(size=len(frame))},
        effluent=effluent + 0.4 * random.normal(size=len(frame)),
    )


@pytest.fixture(scope="module")
def record():
    return plant()


@pytest.fixture(scope="module")
def chain(record):
    ratio = {"load": Ratio("effluent", "solids", 100)}
    limits = {"upper": {"effluent": 21.5, "load": 24}, "lower": {"solids": 95}}
    return Chain(INPUTS, [["solids"], ["effluent"]], computed=ratio, quick=True, **limits).fit(record[:160])


def test_the_future_is_forecast_near_its_noise_and_beside_the_last_value(chain, record):
    scores = chain.score(record[160:])
    assert (scores["RMSE"] < 0.8).all()
    expected = np.sqrt((record["effluent"].diff()[160:] ** 2).mean())
    assert scores.at["effluent", "last value's RMSE"] == pytest.approx(expected)
    assert list(chain.candidates) == [
        *["last value", "network", "SVR", "ANFIS"],
        *["network ensemble", "SVR ensemble", "ANFIS ensemble", "mean", "weighted mean"],
    ]
    assert "last value's RMSE" in str(chain) and "forward in time" in str(chain)
    assert chain.ranking.loc[("solids", "feed"), "weight"] > chain.ranking.loc[("solids", "idle"), "weight"]


@pytest.mark.parametrize("row", [0, 1, 100, 200])
def test_changing_the_future_changes_no_earlier_prediction(chain, record, row):
    record = record.mask(np.random.default_rng(row).random(record.shape) < 0.15)
    changed = record.copy()
    changed.iloc[row + 1 :] *= 3
    changed.iloc[row, 3:] = 1e3  # Nor may a row see its own outputs, of any stage.
    before, after = chain.intervals(record), chain.intervals(changed)
    np.testing.assert_allclose(after[: row + 1], before[: row + 1], rtol=1e-10)
    np.testing.assert_allclose(chain.intervals(record[: row + 1]), before[: row + 1], rtol=1e-10)
    assert np.isfinite(after).all(axis=None) and not np.allclose(after[row + 1 :], before[row + 1 :])


def test_validation_rows_are_predicted_without_the_rows_after_them(record):
    changed = record[:100].copy()
    changed.iloc[90:, :3] += 5
    first, second = (
        Chain(INPUTS, [["solids"]], learners=LINEAR).fit(frame).forecasters["solids"].trials["line"]
        for frame in (record[:100], changed)
    )
    np.testing.assert_allclose(first[:-10], second[:-10])


def test_new_rows_carry_on_from_training_in_any_order(chain, record):
    whole = chain.predict(record)
    shuffled = record[160:].sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(chain.predict(shuffled), whole.loc[shuffled.index])
    tomorrow = record[160:161][INPUTS]
    np.testing.assert_allclose(chain.predict(tomorrow), whole[160:161])


def test_intervals_cover_their_level_and_widen_without_measurements(chain):
    later = plant(400, seed=1)
    bands, blind = (chain.intervals(frame)["effluent"] for frame in (later, later[INPUTS]))
    assert 0.85 < later["effluent"].between(bands["low"], bands["high"]).mean() < 0.99
    assert later["effluent"].between(blind["low"], blind["high"]).mean() > 0.8
    assert (blind["high"] - blind["low"]).mean() > 2 * (bands["high"] - bands["low"]).mean()
    assert r2(later["effluent"], blind["predicted"]) > 0.4


def test_no_learner_is_given_collinear_features(chain):
    table, steps, _ = chain.aligned(chain.records)
    seen = {}
    chain.forecast(table, steps, seen=seen)
    panel = chain.forecasters["solids"].panel
    prepared = panel.preparation.transform(seen["solids"].candidates[panel.offered][1:])
    for used in panel.used.values():
        columns = [panel.offered.index(name) for name in used]
        assert selection.variance_inflation(prepared[:, columns]).max() <= 5


@pytest.mark.parametrize(
    ("name", "value", "quantity", "path"),
    [
        ("feed", 9.1, "effluent", ("feed", "solids", "effluent")),
        ("heat", 11.1, "effluent", ("heat", "effluent")),
        ("feed", 9.1, "solids", ("feed", "solids")),
        ("feed", 9.1, "load", ("feed", "solids", "effluent", "load")),
    ],
)
def test_a_planted_cause_is_named_with_its_path(chain, name, value, quantity, path):
    calm = pd.DataFrame(10.0, pd.date_range("2030-01-01", periods=25), INPUTS)
    calm.loc[calm.index[-8:], name] = value
    calm.loc[calm.index[-8:], "idle"] = 11  # It changes at the same time, and is innocent.
    upset = respond(calm, np.random.default_rng(0))
    failures = chain.failures(upset).query("quantity == @quantity")
    assert failures.index.min() >= upset.index[-8]
    trace = chain.trace(upset, quantity)
    assert (trace.cause, trace.causes["path"].iloc[0]) == (name, path)
    assert trace.at in failures.index and " -> ".join(path) in str(trace)
    with pytest.raises(ValueError, match="not predicted to fail"):
        chain.trace(upset, quantity, at="2030-01-10")


def test_a_series_that_no_input_explains_keeps_its_last_value_and_blames_none(record):
    walk = record[:100].assign(level=np.r_[np.random.default_rng(0).normal(size=30), np.ones(70)])
    chain = Chain(INPUTS, [["level"]], quick=True, upper={"level": 0.5}).fit(walk)
    assert chain.validation.at["level", "model"] == "last value"
    np.testing.assert_array_equal(chain.predict(walk)["level"][1:], walk["level"][:-1])
    assert chain.trace(walk, "level", walk.index[-1]).cause is None


def test_a_saved_chain_predicts_the_same(chain, record, tmp_path):
    chain.save(tmp_path / "chain.uop")
    loaded = uop.load(tmp_path / "chain.uop")
    pd.testing.assert_frame_equal(loaded.intervals(record), chain.intervals(record))
    assert str(loaded) == str(chain)


def test_the_shortest_record_with_flat_empty_and_patchy_columns(record):
    frame = record[:30].assign(flat=1.0, empty=np.nan, patchy=record["heat"][::2], late=record["idle"][25:])
    frame["effluent"] = np.r_[np.zeros(20), frame["effluent"][20:]]
    chain = Chain(["feed", "flat", "empty", "patchy", "late"], ["solids", "effluent"], quick=True).fit(frame)
    assert np.isfinite(chain.predict(frame)).all(axis=None) and (chain.predict(frame) >= 0).all(axis=None)
    assert "constant or mostly empty: flat, empty, late" in str(chain) and "named: heat, idle" in str(chain)


def test_the_papers_split_needs_no_order_in_time(record):
    rows = record.assign(now=record["feed"] * record["heat"]).sample(frac=1, random_state=0)
    rows = rows.reset_index(drop=True)
    chain = Chain(INPUTS, [["now"]], split="shuffled", history=False, quick=True).fit(rows[:200])
    assert chain.validation.at["now", "rows"] == 199 and "flatters" in str(chain)
    assert r2(rows["now"][200:], chain.predict(rows[INPUTS][200:])["now"]) > 0.999


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda frame: frame[:29], "29 measurements, and needs 30"),
        (lambda frame: frame.assign(effluent=np.nan), "'effluent' has 0 measurements"),
        (lambda frame: frame.assign(effluent=2.5), "'effluent' is constant at 2.5"),
        (lambda frame: frame.assign(feed=1, heat=1, idle=np.nan), "Every input is constant or empty"),
        (lambda frame: frame.rename(columns={"heat": "heats"}), "Did you mean 'heats'"),
        (lambda frame: pd.concat([frame, frame]), "several rows at 2024-01-01"),
        (lambda frame: pd.concat([frame] * 40, ignore_index=True), "limit is 10,000"),
        (lambda frame: frame.set_axis(frame.index.astype(str)), "index is text"),
    ],
)
def test_a_table_that_cannot_be_learned_is_refused_with_its_cause(record, spoil, cause):
    with pytest.raises(ValueError, match=cause):
        Chain(INPUTS, [["effluent"]]).fit(spoil(record))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"stages": [["feed"]]}, "'feed' is named twice"),
        ({"stages": [[]]}, "an output in every stage"),
        ({"split": "shuffle"}, "Did you mean 'shuffled'"),
        ({"upper": {"efluent": 1}}, "Did you mean 'effluent'"),
        ({"upper": {"solids": 1}}, "not below its upper"),
        ({"computed": {"load": Ratio("feed", "solid")}}, "Did you mean 'solids'"),
    ],
)
def test_contradictory_settings_are_refused(chain, settings, cause):
    with pytest.raises(ValueError, match=cause):
        dataclasses.replace(chain, **settings)


def test_misuse_after_fitting_is_refused(chain, record):
    with pytest.raises(ValueError, match=r"in g/L, not on 'solids \[mg/L\]'"):
        chain.predict(record.rename(columns={"solids [g/L]": "solids [mg/L]"}))
    with pytest.raises(ValueError, match="not fitted"):
        dataclasses.replace(chain).predict(record)
    with pytest.raises(ValueError, match="named twice"):
        Chain(["Solids"], [["solids"]]).fit(record)


def test_the_scale_follows_how_an_output_moves():
    steps = np.sin(np.arange(400) / 30) + 0.1 * np.random.default_rng(0).normal(size=400)
    assert Scale.fit(steps).power == Scale.fit(steps + 1.5).power == 1
    scale = Scale.fit(np.exp(steps))
    assert scale.power == 0
    np.testing.assert_allclose(scale.unwarp(scale.warp(np.array([0, 0.1, 50]))), [0, 0.1, 50], atol=1e-12)


def test_the_preset_has_the_papers_thresholds_and_fits_the_simulated_columns():
    chain, (measured, truth) = granular_chain(), granular_reactor(2000)
    assert (len(chain.inputs), len(chain.outputs)) == (13, 8)
    assert chain.upper == {"COD_out": 20, "NH4_out": 10, "PO4_out": 0.5}
    assert chain.lower == {"MLSS": 4000, "granule_size": 200, "granulation": 0.5}
    assert (truth["MLVSS"] < truth["MLSS"]).all() and (truth["SVI30"] < truth["SVI5"]).all()
    assert (measured["MLSS [mg/L]"] / truth["MLSS"]).std() == pytest.approx(0.04, rel=0.1)


def test_the_case_names_the_cold_on_the_simulated_reactor(tmp_path, capsys):
    scores = staged.main(["--quick", "--days", "200", "--out", str(tmp_path)])
    assert (scores["RMSE"] / scores["last value's RMSE"]).mean() < 0.9
    assert "above 10.\n  temperature was" in capsys.readouterr().out
    assert (tmp_path / "staged_forecast.png").stat().st_size and (
        tmp_path / "staged_parity.png"
    ).stat().st_size


def test_the_case_takes_a_users_table(record, tmp_path):
    record[:80].rename_axis("date").rename(columns={"effluent": "cost $^$"}).to_csv(tmp_path / "plant.csv")
    options = ["--inputs", *INPUTS, "--stage", "cost $^$", "--upper", "cost $^$=22", "--paper", "--quick"]
    scores = staged.main([str(tmp_path / "plant.csv"), *options, "--out", str(tmp_path)])
    assert scores.at["cost $^$", "R2"] > 0.8
