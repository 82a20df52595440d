import numpy as np
import optax
import pytest

import jaxuop as uop
from jaxuop import MLP, PINN, Stage
from tests.processes import run_python
from tests.tanks import EMPTY, LOAD, decay_tank, filling, samples

SMALL = {"width": 12, "depth": 2, "points": 100}
TIMES = np.linspace(0, 1.5, 16)


@pytest.mark.parametrize(
    "method",
    [
        PINN(stages=[Stage(horizon=0.3), Stage()]),
        PINN(stages=[Stage(physics=0, steps=5), Stage(physics=1e-2), Stage(physics=1), Stage(physics=1e3)]),
        PINN(stages=[Stage("adam", 100, physics=1, ease={"k": 0.5}), Stage()]),
        PINN.paper(adam=500, lbfgs=800, **SMALL),
        PINN(MLP(**SMALL), [Stage(optax.adam(1e-2), 300, physics=0.1, horizon=0.5), Stage(physics=1)]),
    ],
    ids=["growing horizon", "rising weight", "easier physics", "paper", "perceptron by Gauss-Newton"],
)
def test_every_curriculum_finds_k_and_forecasts(method):
    fit = uop.fit(decay_tank(0.5), LOAD, samples(20), ["k"], EMPTY, TIMES, method)
    assert fit.converged, fit.failures
    assert fit.model.kinetics.k == pytest.approx(2, rel=5e-3)
    np.testing.assert_allclose(fit.states["Y"], filling(TIMES), atol=0.05)


@pytest.mark.parametrize("network", [uop.Windows(), MLP(**SMALL)])
def test_a_small_loss_with_no_physics_in_it_does_not_converge(network):
    method = PINN(network, [Stage("adam", 1000, physics=1e-6, learning_rate=0.02)])
    fit = uop.fit(decay_tank(20), LOAD, samples(5, noise=0.3), ["k"], EMPTY, TIMES, method)
    assert fit.history["data loss"].iloc[-1] < 1e-4
    assert not fit.converged and "does not obey the equations" in str(fit)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Stage("adamm", physics=1), "Did you mean 'adam'"),
        (lambda: Stage("adam"), "finite weight"),
        (lambda: PINN(MLP()), "finite weight"),
        (lambda: PINN(stages=[Stage(horizon=0.5)]), "all the data"),
    ],
)
def test_a_mistake_in_the_settings_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_every_method_runs_in_float32():
    script = f"""
import jax, jaxuop as uop
from tests.tanks import *
assert jax.numpy.ones(1).dtype == "float32"
for method in ("pinn", "solver", uop.PINN.paper(adam=500, lbfgs=500, **{SMALL})):
    fit = uop.fit(decay_tank(0.5), LOAD, samples(20), ["k"], EMPTY, method=method)
    assert fit.converged and abs(fit.model.kinetics.k / 2 - 1) < 0.01, fit
"""
    run_python(script, JAX_ENABLE_X64="0")


def test_collocation_points_shard_over_devices_and_give_the_same_steps():
    script = f"""
import jax, jaxuop as uop
from jaxuop.infer.pinn import rounds
from tests.tanks import *
steps, spread = rounds._steps, set()
rounds._steps = lambda *given: spread.add(len(given[1].points.devices())) or steps(*given)
method = uop.PINN(uop.MLP(**{SMALL}), [uop.Stage("adam", 100, physics=1)])
print(uop.fit(decay_tank(0.5), LOAD, samples(20), ["k"], EMPTY, method=method).model.kinetics.k, *spread)
"""
    alone, shared = (run_python(script, JAX_NUM_CPU_DEVICES=count) for count in "14")
    assert (alone[1:], shared[1:]) == (["1"], ["4"])
    assert float(shared[0]) == pytest.approx(float(alone[0]), rel=1e-8)


def test_a_plant_too_large_for_the_windows_is_refused_at_once():
    tanks = {f"tank{number}": decay_tank(1) for number in range(251)}
    plant = uop.Plant(tanks, [f"influent > {' > '.join(tanks)} > effluent"])
    with pytest.raises(ValueError, match=r"251 states.*method='solver'"):
        uop.fit(plant, LOAD, samples(5).add_prefix("tank0."), ["k"], EMPTY)
