import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxuop as uop
from tests.plants import small_plant, varying_feed
from tests.tanks import EMPTY, LOAD, Source, decay_tank, filling

TIMES = np.linspace(0, 1, 5)


def test_members_equal_plain_runs_over_parameters_and_influents():
    plant, rates = small_plant(), np.linspace(2, 4, 6)
    feeds = [varying_feed().assign(S=strength) for strength in range(100, 400, 50)]

    def summary(model, run):
        return {"peak": run["effluent.S"].max(), "mu_seen": model.parameters["first.mu"]}

    result = uop.ensemble(plant, feeds, {"mu": rates}, keep="effluent.S", summary=summary, workers=2)
    plain = [uop.simulate(plant.replace({"mu": mu}), feed) for mu, feed in zip(rates, feeds, strict=True)]
    np.testing.assert_allclose(result["effluent.S"], [run["effluent.S"] for run in plain], rtol=1e-9)
    np.testing.assert_array_equal(result.table.peak, result["effluent.S"].max(axis=1))
    np.testing.assert_array_equal(result.table.mu_seen, rates)
    np.testing.assert_allclose(result.quantiles("effluent.S")[0.5], np.median(result["effluent.S"], axis=0))


def test_a_member_that_fails_is_reported_and_spoils_no_other():
    table = pd.DataFrame(
        {"square": [0, 1, 0, 0, 0], "linear": -2.0, "volume": [1000, 1000, -1, np.nan, 1000]}
    )
    result = uop.ensemble(uop.Tank(Source(), 1000), LOAD, table, {"Y": 10}, TIMES)
    assert result.ok.tolist() == [True, False, False, False, True]
    assert "Y grows without limit" in result.failures[1] and "volume is -1" in result.failures[2]
    assert np.isnan(result["Y"][1:4]).all() and "3 failed" in repr(result)
    np.testing.assert_allclose(result["Y"][[0, 4]], [filling(TIMES) + 10 * np.exp(-6 * TIMES)] * 2, rtol=1e-6)


def test_a_member_with_an_impossible_water_balance_says_so():
    flows = {"wastage.flow": [20, 900, 30, 40]}
    result = uop.ensemble(small_plant(), varying_feed(), flows, keep=(), summary=lambda *_: {})
    assert list(result.failures) == [1] and "water balance of 'settler'" in result.failures[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"parameters": {"kk": [1]}}, "no parameter 'kk'"),
        ({"parameters": {"k": [1, 2], "volume": [1]}}, "one value for each member"),
        ({"parameters": None}, "one value for each member"),
        ({"parameters": {"k": [-1, -2]}}, "No member can be run.*k is -1"),
        ({"keep": "Z"}, "no 'Z'"),
        ({"max_gigabytes": 1e-9}, "over the limit"),
        ({"workers": 0}, "`workers` is 0"),
    ],
)
def test_a_mistake_in_an_ensemble_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        uop.ensemble(decay_tank(), LOAD, start=EMPTY, times=TIMES, **{"parameters": {"k": [1]}} | arguments)


def test_the_path_for_an_accelerator_gives_the_same_members(monkeypatch):
    """On the CPU, with one true batch in place of members in turn."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    units = {"one": uop.Tank(uop.Decay(1), 1000), "two": uop.Tank(uop.Decay(1), 1000)}
    rates = np.arange(9.0)
    result = uop.ensemble(
        uop.Plant(units, "influent > one > two > effluent"), LOAD, {"k": rates}, {"one.Y": 0}, TIMES
    )
    np.testing.assert_allclose(result["one.Y"], [filling(TIMES, k) for k in rates], rtol=3e-3)
    np.testing.assert_allclose(result["two.Y"][:, 0], 20 * (4 / (4 + rates)) ** 2)


PROCESS = """
import json, sys, jax, numpy as np
address = sys.argv[1]
jax.distributed.initialize(address, 2, int(sys.argv[2]), coordinator_bind_address=address)
import jaxuop as uop
plant = uop.Plant({"tank": uop.Tank(uop.Decay(1), 1000)}, "influent > tank > effluent")
rates = np.where(np.arange(29) == 13, -1, np.arange(29) / 4)
result = uop.ensemble(
    plant, {"Q": 4000, "Y": 20}, {"k": rates}, {"Y": 0}, np.linspace(0, 1, 5),
    keep="effluent.Y", summary=lambda model, run: {"process": jax.process_index()}, tolerance=1e-7,
)
found = result["effluent.Y"].tolist(), result.table.process.tolist(), result.failures, jax.device_count()
print(json.dumps(found))
"""


def test_two_processes_of_three_devices_share_the_work_and_both_get_all_of_it():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "3"}
    options = {"env": environment, "stdout": subprocess.PIPE, "text": True, "cwd": Path(__file__).parents[1]}
    processes = [subprocess.Popen([sys.executable, "-c", PROCESS, address, rank], **options) for rank in "01"]
    try:
        outputs = [process.communicate(timeout=240)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    expected = [filling(TIMES, k / 4) * (np.nan if k == 13 else 1) for k in range(29)]
    for output in outputs:
        values, ran_in, failures, devices = json.loads(output.splitlines()[-1])
        np.testing.assert_allclose(values, expected, rtol=1e-5)
        assert devices == 6 and list(failures) == ["13"]
        assert min(ran_in.count(0), ran_in.count(1)) >= 11
