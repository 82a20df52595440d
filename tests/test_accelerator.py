"""The paths for an accelerator, run on the CPU. That shows them to be right, and not that they are fast."""

import pytest

from tests.processes import run_python

SETUP = """
import jax, jax.monitoring, jaxuop as uop
from jaxuop.infer import estimate
from tests.tanks import *
jax.default_backend = lambda: "{backend}"
"""


def numbers(script, backend="gpu"):
    words = run_python(SETUP.format(backend=backend) + script, JAX_NUMPY_RANK_PROMOTION="raise")
    return list(map(float, words))


def test_simulations_and_their_gradients_follow_the_closed_form():
    script = """
def end(k):
    return uop.simulate(decay_tank(k), LOAD, EMPTY, [1.0, 9.0])["Y"][-1]
print(*jax.vmap(end)(np.array([1.0, 4.0])), jax.grad(end)(1.0))
"""
    assert numbers(script) == pytest.approx([16, 10, -3.2], rel=1e-5)


@pytest.mark.parametrize("method", ["pinn", "solver"])
def test_a_search_stays_on_the_device_and_ends_where_the_hosts_does(method):
    script = f"""
events, evaluate = [], estimate._evaluate
estimate._evaluate = lambda *given: events.append("host") or evaluate(*given)
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
for count in (40, 60):
    events.clear()
    spiked, steady = samples(count, 0.2), samples(15, 0.2) * 0 + 13.4
    spiked.iloc[20] *= 3
    given = [spiked, steady], ["k"], [EMPTY, None]
    fit = uop.fit(decay_tank(0.01), LOAD, *given, method="{method}", limits={{"Y": 4.0}}, starts=1)
    assert fit.converged and not fit.posterior.noise.counted[20]
    print(*fit.parameters.loc["k", ["estimate", "low", "high"]], *fit.posterior.noise.level)
print(events.count("host"), len(fit.history), sum("backend_compile" in event for event in events))
"""
    *found, evaluations, steps, compilations = numbers(script)
    *expected, evaluations_by_host, _, _ = numbers(script, "cpu")
    assert found == pytest.approx(expected, rel=1e-3)
    # The host evaluates the first guess and the end of each of three descents.
    assert evaluations <= 4 and min(steps, evaluations_by_host) >= 8
    assert compilations == 0


def test_the_host_takes_over_where_the_windows_outgrow_their_room():
    script = """
from jaxuop.infer.pinn import windows
ends, descend = [], estimate.descend_on_device
estimate.descend_on_device = lambda *given: ends.append(descend(*given)) or ends[-1]
windows.room_for = lambda rows: 256 if ends else rows // windows._GROWTH
observed = pd.DataFrame({"Y": 9 * np.exp(-2.001 * np.arange(1, 4))}, np.arange(1.0, 4))
fit = uop.fit(decay_tank(0.01), {"Q": 1, "Y_in": 0}, observed, ["k"], {"Y": 9}, starts=1)
print(fit.converged + 0, fit.model.kinetics.k, fit.problem.unknowns.values(ends[0][0])[0])
"""
    converged, k, reached_on_device = numbers(script)
    assert converged and k == pytest.approx(2, rel=1e-5) and reached_on_device < 1


def test_gauss_newton_at_a_finite_weight_is_one_program():
    script = """
import scipy.sparse.linalg
np.linalg.solve, solve = (lambda a, b: solve(a, b) if len(a) < 10 else None), np.linalg.solve
scipy.sparse.linalg.splu = None
for network in (uop.Windows(), uop.MLP(width=8, depth=1, points=50)):
    method = uop.PINN(network, [uop.Stage(physics=10)])
    fit = uop.fit(decay_tank(0.5), LOAD, samples(20), ["k"], EMPTY, method=method)
    print(fit.model.kinetics.k, fit.history["k"].iloc[-1])
"""
    assert numbers(script) == pytest.approx([2] * 4, rel=5e-3)
