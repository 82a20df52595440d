import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxuop.infer.least_squares import least_squares
from jaxuop.infer.uncertainty import covariance, gradient_covariance


def rosenbrock(x):
    xp = x.__array_namespace__()
    return xp.array([10 * (x[1] - x[0] ** 2), 1 - x[0]]), xp.array([[-20 * x[0], 10], [-1, 0]])


@pytest.mark.parametrize("max_change", [None, 0.5])
def test_finds_the_rosenbrock_minimum_on_the_host_and_under_vmap(max_change):
    starts = np.array([[-1.2, 1.0], [2.0, -1.0]])
    found = least_squares(rosenbrock, starts[0], max_change=max_change)
    batch = jax.vmap(lambda x: least_squares(rosenbrock, x, max_change=max_change))(jnp.array(starts))
    assert found.converged and batch.converged.all()
    np.testing.assert_allclose([found.x, *batch.x], 1, atol=1e-6)


def test_stops_on_a_bound():
    found = least_squares(rosenbrock, np.zeros(2), bounds=(-np.inf, np.array([0.5, np.inf])))
    np.testing.assert_allclose(found.x, [0.5, 0.25], atol=1e-5)


def test_a_start_that_is_not_finite_does_not_converge():
    assert not least_squares(rosenbrock, np.array([np.nan, 1.0])).converged


def test_gradient_covariance_equals_the_dense_product():
    jacobian = np.random.default_rng(0).normal(size=(30, 3))
    noise = 0.7 ** abs(np.subtract.outer(np.arange(30), np.arange(30)))
    np.testing.assert_allclose(gradient_covariance(jacobian, 0.7), jacobian.T @ noise @ jacobian)


def test_a_direction_without_information_has_a_huge_variance():
    assert (covariance(np.ones((2, 2)), np.ones((2, 2))).diagonal() > 1e9).all()
