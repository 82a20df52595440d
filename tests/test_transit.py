import runpy
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.integrate
from scipy import stats

import jaxuop as uop
from jaxuop.infer.transit import convolve, release_network
from jaxuop.infer.transit.kernels import KERNELS, quantile
from jaxuop.report.storage import load

SHAPES = {"dispersion": (30.0,), "tanks": (2.5,), "dead_zone": (200.0, 0.3), "hats": (1.5, 0.5, 0.2, 0.3)}
T = np.linspace(0, 60, 601)


def gamma_pair(t_up=T, t_down=T, tanks=12, recovery=0.8):
    """A gamma curve through equal tanks of the same time constant, one hour, is again a gamma curve."""
    up = pd.Series(stats.gamma(4, loc=5).pdf(t_up), pd.Index(t_up, name="t [h]"), name="dye [mg/L]")
    down = recovery * stats.gamma(4 + tanks, loc=5).pdf(t_down)
    return up, pd.Series(down, pd.Index(t_down, name="t [h]"), name="dye [mg/L]")


@pytest.mark.parametrize("name", SHAPES)
def test_kernels_have_their_stated_moments_and_extent(name):
    kernel, parameters = KERNELS[name], (10.0, *SHAPES[name])
    edges = np.linspace(*kernel.extent(*parameters), 20_001)
    masses, lags = np.diff(kernel.passed(edges, *parameters)), (edges[1:] + edges[:-1]) / 2
    assert masses.min() > -1e-14
    assert masses.sum() == pytest.approx(1, abs=1e-6)
    assert masses @ lags == pytest.approx(10, rel=1e-5)
    assert masses @ (lags - 10) ** 2 == pytest.approx(kernel.spread(*parameters) ** 2, rel=1e-3)


def test_dispersion_is_the_inverse_gaussian():
    expected = stats.invgauss(2 / 30, scale=10 * 30 / 2).ppf(0.1)
    assert quantile(KERNELS["dispersion"], 0.1, 10.0, 30.0) == pytest.approx(expected)


@pytest.mark.parametrize("name", SHAPES)
def test_convolution_and_its_gradient_on_uneven_samples(name):
    random = np.random.default_rng(0)
    times, at = np.sort(random.uniform(0, 8, 12)), np.sort(random.uniform(-5, 30, 9))
    values, parameters, passed = (
        random.uniform(0, 1, 12),
        np.array([10.0, *SHAPES[name]]),
        KERNELS[name].passed,
    )

    def model(values, parameters):
        return convolve(times, values, at, lambda lag: passed(lag, *parameters))

    fine = np.linspace(times[0], times[-1], 20_001)
    weights = -np.diff(passed(at[:, None] - fine, *parameters))
    expected = weights @ np.interp((fine[1:] + fine[:-1]) / 2, times, values)
    np.testing.assert_allclose(model(values, parameters), expected, atol=1e-5)

    gradient = jax.jit(jax.grad(lambda *x: jnp.sum(model(*x) ** 2), (0, 1)))(values, parameters)
    along = random.normal(size=12), random.normal(size=len(parameters))
    ends = [np.sum(model(values + h * along[0], parameters + h * along[1]) ** 2) for h in (1e-6, -1e-6)]
    assert gradient[0] @ along[0] + gradient[1] @ along[1] == pytest.approx(
        (ends[0] - ends[1]) / 2e-6, rel=1e-5
    )


def test_closed_form_with_baselines_losses_gaps_and_uneven_samples():
    random = np.random.default_rng(1)
    up, down = gamma_pair(np.sort(random.uniform(0, 30, 500)), random.uniform(2, 60, 80))
    down.iloc[3] = np.nan
    result = uop.transit(up + 3, down - 1, "tanks")
    estimate = result.parameters["estimate"]
    expected = [12, 0.8, 12, stats.gamma(12).ppf(0.1)]
    np.testing.assert_allclose(estimate[["travel_time", "recovery", "tanks", "t10"]], expected, rtol=2e-3)
    assert list(result.parameters) == ["estimate", "low", "high", "identifiable"]
    assert "1 missing" in repr(result)

    truth, passage = stats.gamma(16, loc=5), result.passage()["estimate"]
    assert passage["peak_time"] == pytest.approx(20, abs=0.02)
    assert passage["peak_height"] == pytest.approx(0.8 * truth.pdf(20), rel=2e-3)
    assert truth.pdf(passage["arrival_time"]) == pytest.approx(0.05 * truth.pdf(20), rel=0.01)
    predicted = result.predict(2 * up + 7)
    assert predicted.index[-1] > 40
    np.testing.assert_allclose(predicted, 1.6 * truth.pdf(predicted.index) - 1, atol=5e-4)


def test_units_and_datetimes_change_nothing():
    up, down = gamma_pair()
    minutes = (1000 * up).set_axis(pd.Index(T * 60, name="t (min)")).rename("dye [ug/L]")
    assert list(uop.transit(minutes, down, "tanks").parameters["estimate"][:2]) == pytest.approx(
        [12, 0.8], rel=1e-3
    )
    start = pd.Timestamp("2024-10-26 12:00", tz="Europe/Amsterdam")
    dated = [curve.set_axis(start + pd.to_timedelta(T, unit="h")) for curve in (up, down)]
    result = uop.transit(*dated, "tanks")
    assert result.parameters.loc["travel_time", "estimate"] == pytest.approx(0.5, rel=1e-3)
    assert abs(result.passage().loc["peak_time", "estimate"] - start - pd.Timedelta("20h")) < pd.Timedelta(
        "2min"
    )
    assert result.predict(dated[0]).index.equals(dated[0].index)
    assert result.plot().axes[0].get_ylabel() == "dye [mg/L]"
    with pytest.raises(ValueError, match="origin="):
        uop.transit(up, dated[1])


@pytest.mark.parametrize("noise", ["white", "proportional", "correlated"])
def test_intervals_cover_the_truth(noise):
    random, (up, down) = np.random.default_rng(2), gamma_pair(T[::3], T[::3])
    truth = pd.Series({"travel_time": 12, "recovery": 0.8, "t10": stats.gamma(12).ppf(0.1)})

    def noisy(curve):
        errors = random.normal(size=len(curve))
        if noise == "correlated":
            errors = scipy.signal.lfilter([0.7], [1, -0.7], errors)
        return 1 + curve + errors * (0.0003 + 0.05 * curve if noise == "proportional" else 0.003)

    tables = [uop.transit(noisy(up), noisy(down), "tanks").parameters.loc[truth.index] for _ in range(150)]
    coverage = np.mean([(table["low"] < truth) & (truth < table["high"]) for table in tables], axis=0)
    assert 0.88 < coverage.min() <= coverage.max() < 1


def test_pulse_into_a_tank():
    t = np.linspace(0, 50, 101)
    washout = pd.Series(2 + 9 * np.exp(-t / 10), t)
    result = uop.transit(None, washout, "tanks", dose=100)
    expected = [10, 0.9, -10 * np.log(0.9)]
    np.testing.assert_allclose(result.parameters["estimate"][:3], expected, rtol=1e-3)
    assert result.predict(5.0, times=[4.0, 15.0]).to_list() == pytest.approx([2, 2 + 9 / np.e], rel=1e-3)
    later = washout.set_axis(t + 100)
    assert np.isnan(uop.transit(100, later, "tanks").parameters.loc["recovery", "estimate"])
    with pytest.raises(ValueError, match="time of the pulse"):
        uop.transit(None, later, "tanks")
    with pytest.raises(ValueError, match="kernel='tanks'"):
        uop.transit(None, washout)
    with pytest.raises(ValueError, match="cut off"):
        uop.transit(None, washout[:10.0], "tanks")


def test_travel_time_follows_the_flow():
    def release(flow):
        t = np.linspace(0, 80, 400)
        return pd.Series(stats.gamma(8, scale=20 / 8 * flow**-0.6).pdf(t), t)

    result = uop.transit(None, [release(1), release(4)], "tanks", flow=[1, 4])
    assert result.parameters.loc["flow_exponent", "estimate"] == pytest.approx(0.6, rel=1e-4)
    np.testing.assert_allclose(result.predict(0, flow=2, times=release(2).index), release(2), atol=1e-4)
    low, high = result.passage(0, flow=2).loc["mean_residence_time", ["low", "high"]]
    assert high / low > 1.2  # Two flows cannot show that the law holds between them.
    with pytest.raises(ValueError, match="had flows"):
        result.predict(0)


@pytest.fixture(scope="module")
def hat_releases():
    """Three hats whose delay grows by 0.3 h for each hour later in the day, on days apart."""

    def release(start, random):
        delay, t = 6 + 0.3 * ((start - 12) % 24 - 10), start + np.arange(0, 24, 0.5)
        lags = np.linspace(0, 6, 3001)
        density = np.interp(lags, 1.5 * np.arange(5), [0, 0.6, 0.1, 0.3, 0]) / 1.5
        passed = scipy.integrate.cumulative_trapezoid(density, lags, initial=0)
        down = np.interp(t - start - delay, lags, passed) - np.interp(t - start - 1 - delay, lags, passed)
        up = pd.Series([0, 1, 1, 0], pd.Index(start + np.array([0, 0, 1, 1]), name="t [h]"))
        return up, pd.Series(0.7 * down + random.normal(0, 0.002, len(t)), pd.Index(t, name="t [h]"))

    random = np.random.default_rng(3)
    return list(zip(*(release(start, random) for start in (21.0, 47.0, 97.0, 147.0, 194.0)), strict=True))


def test_hats_find_their_number_weights_and_delays(hat_releases, tmp_path):
    ups, downs = hat_releases
    result = uop.transit(ups[:4], downs[:4], "best")
    estimate = result.parameters["estimate"]
    assert result.kernel == "hats"
    np.testing.assert_allclose(estimate.filter(like="weight"), [0.6, 0.1, 0.3], atol=0.01)
    assert estimate["delay_slope"] == pytest.approx(0.3, abs=0.01)
    predicted = result.predict(ups[4], times=downs[4].index)
    np.testing.assert_allclose(predicted, downs[4], atol=0.01)

    result.save(tmp_path / "transit.uop")
    again = load(tmp_path / "transit.uop")
    pd.testing.assert_frame_equal(again.passage(ups[4]), result.passage(ups[4]))
    assert repr(again) == repr(result)


def test_more_hats_are_less_stable_and_smoothing_steadies_them():
    def worst(**options):
        result = uop.transit(*gamma_pair(T[::6], T[::6]), "hats", **options)
        return result.stability(draws=10)["std"].filter(like="weight").max()

    assert worst(hats=10, smoothing=0) > 2 * max(worst(hats=2), worst(hats=10, smoothing=0.1))


def test_bad_curves_get_a_cause_and_no_number():
    up, down = gamma_pair()
    random = np.random.default_rng(4)
    twice = down + down.shift(300, fill_value=0)
    cases = [
        (up, down[:24.0], "downstream curve is cut off"),
        (up, down[:17.0], "downstream curve is cut off"),
        (up[:10.0], down, "upstream curve is cut off before its tail"),
        (up[8.0:] + 1, down, "upstream curve is cut off before its rise"),
        (up, 0 * down + 2, "downstream curve is flat"),
        (up, -down, "flat"),
        *((0 * up[::step] + random.normal(5, 1, len(up[::step])), down, "flat") for step in (1, 5, 10)),
        (down, up, "swapped"),
        (up, twice, "does not explain|cut off"),
        (up, down.to_frame(), "Series"),
        ([up, up], [down], "pairs"),
        (up.rename("dye [V]"), down, "cannot be converted"),
    ]
    for upstream, downstream, cause in cases:
        with pytest.raises(ValueError, match=cause):
            uop.transit(upstream, downstream)
    with pytest.raises(ValueError, match="Did you mean 'dead_zone'"):
        uop.transit(up, down, "deadzone")


def test_network_learns_a_map_of_its_own_form(tmp_path):
    random = np.random.default_rng(5)
    facts = pd.DataFrame(random.uniform(0, 1, (30, 4)), columns=list("abcd"))
    curves = np.exp(-((facts @ random.uniform(-0.1, 0.1, (4, 16)) + 1.2) ** 2))
    curves *= 5
    network = release_network(facts[:25], curves[:25])
    np.testing.assert_allclose(network.predict(facts[25:]), curves[25:], rtol=0.02)
    assert network.stability(draws=3).shape == (80, 3)
    network.save(tmp_path / "network.uop")
    pd.testing.assert_frame_equal(load(tmp_path / "network.uop").predict(facts), network.predict(facts))


def test_case(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["transit.py", "--out", str(tmp_path), *arguments])
        runpy.run_path(str(Path(__file__).parents[1] / "cases/transit.py"), run_name="__main__")
        return capsys.readouterr().out

    tests = [line for line in run("--draws", "2").splitlines() if "(test)" in line]
    assert len(tests) == 2
    assert float(tests[0].split()[4]) > 0.9
    path = tmp_path / "curves.csv"
    pd.concat(gamma_pair(), axis=1, keys=["Up [V]", "Down [V]"]).to_csv(path)
    assert "tanks kernel" in run("--upstream", f"{path}::up", "--downstream", f"{path}::Down")


def test_measured_tracers(shared):
    pipe = uop.read(shared / "data/tracer/sheffield_pipe.csv")
    result = uop.transit(pipe["Upstream [V]"], pipe["Downstream [V]"], distance=4.4)
    # Hart, Sonnenwald and Guymer 2021.
    assert result.parameters.loc["travel_time", "estimate"] == pytest.approx(9.4, rel=0.01)
    assert result.parameters.loc["dispersion", "estimate"] == pytest.approx(0.005, rel=0.15)
    assert result.releases["r2"][0] > 0.99

    creek = uop.read(shared / "data/tracer/antietam_creek.csv").groupby(["station", "release"])
    names = ["3-24-70", "8-18-70A", "5-27-69"]
    ups, downs = ([creek.get_group((n, name))["concentration"] for name in names] for n in (3, 4))
    assert min(uop.transit(*pair, "best").releases["r2"][0] for pair in zip(ups, downs, strict=True)) > 0.99
    flows = [np.mean([creek.get_group((n, name))["flow_m3_s"].iloc[0] for n in (3, 4)]) for name in names]
    predicted = uop.transit(ups[::2], downs[::2], flow=flows[::2]).predict(ups[1], flow=flows[1])
    assert predicted.idxmax() == pytest.approx(downs[1].idxmax(), rel=0.1)
