import dataclasses
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxuop import learn
from jaxuop.learn import dosing
from jaxuop.learn.dosing import Refusal, SimulatedPlant, Swarm
from jaxuop.learn.dosing.knowledge import emphasis
from jaxuop.learn.dosing.models import Learner, shapley
from jaxuop.learn.dosing.swarm import Sample
from jaxuop.report.metrics import r2, rmse
from jaxuop.report.storage import load

RAW, DOSE, SETTLED = list(SimulatedPlant.RAW), SimulatedPlant.DOSE, SimulatedPlant.SETTLED
TURBIDITY = RAW[0]
PLANT = SimulatedPlant(hours=6000, seed=3, generosity=1.3)
PAST, FUTURE = PLANT.records.iloc[:5000], PLANT.records.iloc[5000:]


def new_tool(**settings):
    return learn.Dosing(RAW, DOSE, {SETTLED: 0.8}, **settings)


@pytest.fixture(scope="module")
def tool():
    return new_tool(budgets={"power": 0.25, "cost": 14}).fit(PAST)


@pytest.fixture(scope="module")
def advice(tool):
    return tool.advise(FUTURE[RAW])


def met(plant, doses):
    return np.mean(plant.settled(doses) <= 0.8)


@pytest.mark.parametrize(
    "settings", [{"response": "sigmoid", "delay": 0}, {"response": "power", "delay": 4, "mixing": 0.5}]
)
def test_less_coagulant_meets_the_limit_as_often(settings):
    plant = SimulatedPlant(seed=7, generosity=1.3, **settings)
    past, future = plant.records.iloc[:7000], plant.records.iloc[7000:]
    assert past[DOSE].corr(past[TURBIDITY]) > 0.5
    tool = new_tool().fit(past)
    doses = tool.advise(future[RAW])["dose"]
    assert tool.fitted.delays == {SETTLED: plant.delay}
    assert met(plant, doses) >= max(met(plant, future[DOSE]), 0.95)
    assert doses.sum() < 0.9 * future[DOSE].sum()


def test_the_least_dose_matches_a_closed_form_on_confounded_records():
    random = np.random.default_rng(0)
    turbidity = random.lognormal(2, 0.6, 3000)
    dose = 5 * turbidity**0.5 * random.lognormal(0, 0.2, 3000)
    settled = 5 * turbidity**1.2 / dose**2 * random.lognormal(0, 0.02, 3000) * 2
    frame = pd.DataFrame({"turbidity": turbidity, "dose": dose, "settled": settled})
    water = pd.DataFrame({"turbidity": [4.0, 8.0, 16.0]})
    least = np.sqrt(10 * water["turbidity"] ** 1.2 / 0.8)
    excess = learn.Dosing(["turbidity"], "dose", {"settled": 0.8}).fit(frame).recommend(water) / least
    assert excess.between(1.0, 1.08).all()


def test_storms_get_more_though_high_doses_go_with_high_turbidity():
    random = np.random.default_rng(1)
    turbidity = random.lognormal(2, 0.8, 3000)
    dose = 5 * turbidity**0.4 * random.lognormal(0, 0.12, 3000)
    settled = 0.8 * turbidity / dose**1.2 * random.lognormal(0, 0.05, 3000)
    assert np.corrcoef(dose, settled)[0, 1] > 0.5
    frame = pd.DataFrame({"turbidity": turbidity, "dose": dose, "settled": settled})
    tool = learn.Dosing(["turbidity"], "dose", {"settled": 0.8}).fit(frame)
    advice = tool.advise(pd.DataFrame({"turbidity": np.geomspace(2, 60, 30)}))
    assert advice["dose"].is_monotonic_increasing
    assert advice["at risk"].iloc[-1] and not advice["at risk"].iloc[0]
    assert (advice["dose"] >= advice["usual dose"])[advice["at risk"]].all()


@pytest.mark.parametrize(
    ("records", "reason"),
    [
        (PAST.assign(**{DOSE: np.repeat([19.0, 17, 19, 21, 19], 1000)}), "changes only 4 times"),
        (SimulatedPlant(3000, variation=0, unseen=0).records, "follows the raw water"),
        (SimulatedPlant(3000, variation=0, unseen=0.2).records, "operator goes by"),
        (SimulatedPlant(7000, seed=7, variation=0.08, unseen=0.15).records, "operator goes by"),
        (PAST.assign(**{SETTLED: PAST[SETTLED].to_numpy()[::-1]}), "do not show that a lower dose"),
        (PAST.iloc[:200], "at least 300"),
        (PAST.assign(**{SETTLED: 0.3}), "new reading"),
    ],
)
def test_records_that_cannot_show_the_effect_predict_but_refuse_to_recommend(records, reason):
    tool = new_tool().fit(records)
    assert tool.predict(records.iloc[-50:]).notna().all()
    assert "will not recommend" in str(tool)
    with pytest.raises(Refusal, match=reason):
        tool.recommend(records)


def test_any_water_gets_a_dose_that_was_seen(tool):
    wild = FUTURE[RAW].iloc[:200] * np.random.default_rng(0).lognormal(0, 1, (200, 5))
    doses = tool.advise(wild)[["dose", "proposed dose"]].to_numpy()
    assert ((doses >= PAST[DOSE].min()) & (doses <= PAST[DOSE].max())).all()


@pytest.mark.parametrize("turbidity", [0.0, 3 * PAST[TURBIDITY].max()])
def test_unfamiliar_water_is_flagged_and_gets_more(tool, advice, turbidity):
    strange = FUTURE[RAW].iloc[:100].assign(**{TURBIDITY: turbidity})
    assert advice["unfamiliar"].mean() < 0.1 and tool.advise(strange)["unfamiliar"].all()
    with pytest.warns(UserWarning, match="100 have raw water unlike"):
        doses = tool.recommend(strange)
    assert doses.mean() > 1.1 * advice["dose"].iloc[:100].mean()
    assert turbidity or met(PLANT, doses) > 0.95


def test_a_sensor_lost_through_a_storm_is_not_read_as_zero(tool):
    peak = int(PAST[TURBIDITY].iloc[100:].argmax()) + 100
    storm = PAST[RAW].iloc[peak - 30 : peak + 30]
    blind = tool.advise(storm.assign(**{TURBIDITY: np.nan}))
    assert blind["missing"].all()
    assert met(PLANT, blind["dose"]) > 0.85
    assert tool.advise(storm * np.nan)["dose"].isna().all()


def test_feedback_only_raises_a_dose(tool, advice):
    worse, better = (tool.advise(FUTURE.assign(**{SETTLED: k * FUTURE[SETTLED]}))["dose"] for k in (1.6, 0.5))
    assert (worse >= advice["dose"] - 1e-9).all() and worse.mean() > 1.03 * advice["dose"].mean()
    np.testing.assert_allclose(better.iloc[20:], advice["dose"].iloc[20:])


def test_the_proposed_dose_is_never_under_the_least(advice):
    assert (advice["proposed dose"] >= advice["dose"]).all()


def test_no_row_draws_on_its_own_dose_or_on_later_rows(tool):
    changed = FUTURE.iloc[:200].copy()
    changed.iloc[101:] *= 1.3
    changed.loc[changed.index[100], [DOSE, SETTLED]] *= 2
    for method in (tool.advise, tool.predict):
        assert method(changed).iloc[:101].equals(method(FUTURE.iloc[:200]).iloc[:101])
    assert tool.forecast(changed).iloc[:102].equals(tool.forecast(FUTURE.iloc[:200]).iloc[:102])


def test_forecasts_beat_the_last_value_and_continue_the_records(tool):
    last = PLANT.records.shift(2).loc[FUTURE.index, SETTLED]
    assert rmse(FUTURE[SETTLED], tool.forecast(FUTURE)) < 0.9 * rmse(FUTURE[SETTLED], last)
    np.testing.assert_allclose(tool.predict(FUTURE), tool.predict(PLANT.records).iloc[5000:])


def test_gaps_shutdowns_and_a_limit_that_the_dose_does_not_help():
    gappy = PAST[PAST.index.hour < 16].assign(aluminium=lambda frame: 0.002 * frame[DOSE])
    gappy.loc[gappy.index[500:560], DOSE] = 0.0
    tool = learn.Dosing(RAW, DOSE, {SETTLED: 0.8, "aluminium": 0.2}).fit(gappy)
    doses = tool.advise(FUTURE[RAW])["dose"]
    assert tool.fitted.delays[SETTLED] == 2 and "sets no dose" in str(tool)
    assert met(PLANT, doses) > 0.99 and doses.mean() < FUTURE[DOSE].mean()


def test_sparse_constant_and_faulty_sensors_in_the_records():
    def sampled(frame):
        return frame.assign(pH=frame["pH"].where(frame.index.hour % 4 == 0), alkalinity=55.0)

    past, future = sampled(PAST), sampled(PLANT.records.iloc[5000:]).reset_index(drop=True)
    past.loc[past.index[77], "temperature [C]"] = -999
    tool = learn.Dosing([*RAW, "alkalinity"], DOSE, {SETTLED: 0.8}).fit(past)
    advice = tool.advise(future).set_axis(FUTURE.index)
    assert not advice["missing"].any()
    assert met(PLANT, advice["dose"]) > 0.99 and advice["dose"].mean() < 0.9 * FUTURE[DOSE].mean()
    assert tool.advise(future.iloc[:20].assign(alkalinity=20))["unfamiliar"].all()


def test_cost_is_the_price_of_the_flow_weighted_dose(tool):
    cost = tool.cost(FUTURE, price=2, flow="flow")
    mean = np.average(FUTURE[DOSE], weights=FUTURE["flow [m3/h]"])
    assert cost.loc["plant", "cost per 1000 m3"] == pytest.approx(2 * mean)
    assert cost.loc["recommended", "saving [%]"] > 10


def test_rows_close_under_their_thresholds_weigh_most():
    weights = emphasis(pd.DataFrame({"settled": [0.8, 0.7, 0.5, 0.2, 0.9]}), {"settled": 0.8})
    assert weights[0] == 1 and weights[1] > weights[2] >= weights[3] and weights[1] > weights[4]


@pytest.mark.parametrize("model", dosing.MODELS)
def test_every_model_learns_from_the_rows_that_knowledge_favours(model):
    random = np.random.default_rng(0)
    features = pd.DataFrame({"x": random.normal(size=400), "noise": random.normal(size=400)})
    wasteful = pd.Series(np.arange(400) % 2 == 0).sample(frac=1, random_state=0, ignore_index=True)
    learner = Learner.fit(model, features, features["x"] + 2 * wasteful, 1 - 0.999 * wasteful)
    assert r2(features["x"], learner(features)) > 0.75


@pytest.mark.parametrize("model", ["ridge", "xgboost"])
def test_shap_values_add_up_and_a_stored_tool_is_the_same(model, tmp_path):
    tool = new_tool(model=model).fit(PAST.iloc[:1500])
    parts = tool.explain(FUTURE, rows=5)
    np.testing.assert_allclose(parts.sum(axis=1), tool.predict(FUTURE)[parts.index], rtol=1e-4)
    tool.save(tmp_path / "tool")
    for method in ("predict", "advise"):
        assert getattr(load(tmp_path / "tool"), method)(FUTURE.iloc[:50]).equals(
            getattr(tool, method)(FUTURE.iloc[:50])
        )


def test_shapley_splits_a_product_evenly():
    def predict(rows):
        return 2 * rows[:, 0] + rows[:, 1] * rows[:, 2]

    for seed in range(4):
        parts = shapley(predict, np.array([1.0, 3, 4, 9]), np.zeros((2, 4)), np.random.default_rng(seed))
        np.testing.assert_allclose(parts, [2, 6, 6, 0])


def test_the_swarm_improves_and_olden_finds_the_signs():
    rows = np.random.default_rng(0).uniform(-1, 1, (300, 3))
    targets = 0.6 * rows[:, 0] - 0.3 * rows[:, 1]
    samples = [Sample.of(rows[k], targets[k], np.ones(len(k))) for k in np.split(np.arange(300), [240])]
    population, fitness = Swarm().train(*samples, repetitions=10)
    assert (np.diff(fitness) <= 0).all() and (fitness[:, -1] < fitness[:, 0]).all()
    assert min(r2(targets, each) for each in Swarm().predict(population, rows)) > 0.99
    np.testing.assert_allclose(np.median(Swarm().olden(population), axis=0), [2 / 3, -1 / 3, 0], atol=0.12)


def test_losing_sensors_costs_a_little_accuracy(tool):
    errors = dosing.missing_sensors(tool, FUTURE, shares=[0, 0.5], runs=3)
    assert (errors[0] == rmse(FUTURE[DOSE], tool.predict(FUTURE))).all()
    assert errors[0].mean() < errors[0.5].mean() < 1.2 * errors[0].mean()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: new_tool(model="xgbost"), "Did you mean 'xgboost'"),
        (lambda: new_tool(delay=1.5), "in rows.*whole number"),
        (lambda: learn.Dosing(RAW, DOSE, {SETTLED: -1}), "positive number"),
        (lambda: new_tool().recommend(FUTURE), "not fitted"),
        (lambda: new_tool().fit(PAST.iloc[:20]), "at least 50 rows"),
        (lambda: new_tool().fit(PAST.assign(pH=np.nan)), "'pH' has no values"),
        (lambda: dataclasses.replace(new_tool(), raw=["turbidty"]).fit(PAST), "Did you mean"),
        (lambda: dataclasses.replace(new_tool(), raw=["dose"]).fit(PAST), "one role"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_other_units_and_other_steps_are_refused(tool):
    with pytest.raises(ValueError, match=r"no column 'flow \[m3/h\]'"):
        tool.advise(FUTURE.rename(columns={"flow [m3/h]": "flow [m3/d]"}))
    with pytest.raises(ValueError, match="Resample"):
        tool.advise(FUTURE.resample("10min").ffill())


@pytest.mark.parametrize("own_table", [False, True])
def test_the_case_runs(own_table, tmp_path, capsys):
    PAST.iloc[:250].to_csv(tmp_path / "plant.csv")
    source = [
        str(tmp_path / "plant.csv"),
        "--raw",
        "turbidity",
        "pH",
        "--dose",
        "dose",
        "--limit",
        "settled",
        "0.8",
    ]
    options = ["--models", "ridge", "--runs", "3", "--out", str(tmp_path)]
    main = runpy.run_path(str(Path(__file__).parents[1] / "cases/dosing.py"))["main"]
    main((source if own_table else ["--hours", "1500"]) + options)
    assert ("will not recommend" if own_table else "simulated") in capsys.readouterr().out
    assert len(list(tmp_path.glob("*.png"))) == 2 - own_table


def test_measured_records(shared):
    ontario = pd.read_csv(shared / "data/plants/ontario_daily.csv", index_col="Date", parse_dates=True)
    raw = ["[Raw] Flow", "[Raw] Mean Turbidity", "[Raw] Temperature", "[Raw] pH"]
    tool = learn.Dosing(raw, "[Chem] Polyaluminum Chloride Dose", {})
    errors = dosing.compare(tool, ontario.loc["2017":], "ridge")["RMSE"]
    assert errors["ridge"] < errors["last value"] == pytest.approx(2.52, abs=0.01)

    scada = pd.read_excel(
        shared / "data/plants/scada_export.xlsx", header=1, skiprows=[2], index_col=0, engine="openpyxl"
    )
    scada.index, settled = pd.to_datetime(scada.index), "Settled Water Turbidity"
    tool = learn.Dosing(
        ["Raw Water Turbidity", "Raw Water pH"], "Aluminum Sulfate Dose", {settled: 0.8}, horizon=8
    )
    future = scada.iloc[966:].rename(columns=str.strip)
    assert (
        rmse(future[settled], tool.fit(scada.iloc[:966].rename(columns=str.strip)).forecast(future)) < 0.057
    )
    with pytest.raises(Refusal, match="changes only 4 times"):
        tool.recommend(future)
