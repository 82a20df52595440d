"""Derivatives of plants, and the two devices that make them fast."""

import runpy
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxuop as uop
from jaxuop.physics.stored import joined, stored
from jaxuop.solve.directions import jvp_of_many
from tests.plants import FEED, small_plant


def test_the_gradient_of_the_quality_index_by_every_kinetic_parameter_equals_differences():
    plant, influent = uop.bsm1(), uop.examples.rain_influent(2)
    kinetic = dict(list(uop.ASM1().parameters.items())[:14])

    def quality(values):
        model = plant.replace(values)
        return uop.indices(model, uop.simulate(model, influent), since=1)["EQ"]

    gradient = jax.jit(jax.grad(quality))(kinetic)
    for name, value in kinetic.items():
        rise = quality({name: value * (1 + 1e-6)}) - quality({name: value * (1 - 1e-6)})
        assert float(gradient[name]) == pytest.approx(rise / (2e-6 * value), rel=1e-4), name


def test_the_aeration_case_meets_its_limits_with_less_energy(tmp_path, monkeypatch):
    case = runpy.run_path(str(Path(__file__).parents[1] / "cases" / "aeration.py"))
    monkeypatch.setattr(sys, "argv", ["aeration", "--out", str(tmp_path)])
    table = case["main"]()
    assert table.tuned["effluent.S_NH"] == pytest.approx(4, abs=0.01) and table.tuned["effluent.TN"] < 18.01
    assert table.tuned["energy"] < table.benchmark["energy"] and (tmp_path / "aeration.png").exists()


def test_a_stored_array_has_the_values_and_derivatives_of_the_array():
    def function(x):
        return (joined([stored(x**2), x[:1]]) * np.arange(1, 5)).sum()

    x = np.arange(6.0).reshape(2, 3)
    for derivative in (jax.grad, jax.jacfwd):
        found = jax.jit(jax.vmap(derivative(function)))(x)
        np.testing.assert_allclose(found, 2 * x * [[1, 2, 3]] + [[4, 0, 0]])


def test_directions_side_by_side_equal_directions_one_by_one():
    def function(a, b):
        table = jnp.where(a > 0, a * b, 2.0).reshape(2, 3)
        looped = jax.lax.fori_loop(0, 2, lambda _, x: jnp.sin(x) @ np.eye(2), table.sum(axis=1))
        return jnp.concatenate(
            [jnp.stack([b, 1.0]), jax.nn.softplus(table.T.ravel()), looped / b, np.ones(2)]
        )

    random = np.random.default_rng(0)
    point, ways = (random.normal(size=6), 1.5), (random.normal(size=(6, 4)), random.normal(size=4))
    expected = jax.jit(jax.vmap(lambda *way: jax.jvp(function, point, way), -1, (None, -1)))(*ways)
    found = jax.jit(lambda point, ways: jvp_of_many(function, point, ways))(point, ways)
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-12)


@pytest.mark.parametrize("derivative", [jax.jacrev, jax.jacfwd])
def test_the_steady_state_follows_parameters_and_inputs_as_differences_say(derivative):
    def settled(factors):
        plant = small_plant().replace({"mu": 3 * factors[0], "wastage.flow": 20 * factors[1]})
        state = uop.steady_state(plant, FEED | {"Q": 1000 * factors[2]})
        return [state["second.S"], state["first.X"]]

    differences = [np.subtract(settled(1 + step), settled(1 - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
    np.testing.assert_allclose(jax.jit(derivative(settled))(np.ones(3)), np.transpose(differences), rtol=1e-5)
