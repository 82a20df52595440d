import jax
import numpy as np
import pytest
from scipy.stats import multivariate_normal
from sklearn.datasets import make_friedman1
from sklearn.linear_model import BayesianRidge, LinearRegression
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.estimator_checks import check_estimator

from jaxuop.learn import ANFIS, BayesianNetwork, TunedSVR
from jaxuop.learn.chain import anfis, evidence, perceptrons, selection
from jaxuop.learn.shelf import Shelf
from jaxuop.report.metrics import r2, rmse

SMALL = [BayesianNetwork(layers=2, nodes=3), TunedSVR(trials=2), ANFIS(grid_inputs=1)]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("regressor", SMALL, ids=lambda regressor: type(regressor).__name__)
def test_scikit_learn_estimator_checks(regressor):
    check_estimator(regressor)


@pytest.mark.parametrize(
    "regressor",
    [BayesianNetwork(layers=2, nodes=5), TunedSVR(trials=10), ANFIS("gaussian"), ANFIS("triangular")],
    ids=repr,
)
def test_each_learns_a_curved_function_in_any_unit(regressor):
    inputs, truth = make_friedman1(750, 5, random_state=0)
    noisy = truth + np.random.default_rng(0).normal(size=750)
    inputs = 1e6 + inputs * [1e-3, 1, 1e3, 1, 1]
    predicted = regressor.fit(inputs[:250], 1e-9 * noisy[:250]).predict(inputs[250:])
    assert r2(truth[250:], 1e9 * predicted) > 0.9  # A plane reaches 0.75.


def test_regularisation_keeps_a_large_network_from_learning_noise():
    random = np.random.default_rng(0)
    inputs, noise = random.normal(size=(300, 2)), random.normal(size=60)
    network = BayesianNetwork((10,)).fit(inputs[:60], inputs[:60, 0] + noise)
    assert rmse(inputs[60:, 0], network.predict(inputs[60:])) < 0.4


def test_evidence_updates_reach_bayesian_ridge_on_a_linear_model():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(40, 8))
    target = inputs @ random.normal(size=8) + random.normal(size=40)
    ridge = BayesianRidge(fit_intercept=False, tol=1e-9).fit(inputs, target)

    def linearise(weights):
        return lambda block: (block[0] @ weights - block[1], block[0].T)

    start = jax.numpy.zeros(8), np.zeros(8, int), np.ones(1)
    trained = jax.jit(lambda shelf: evidence.train(linearise, *start, shelf, 100))(Shelf.of((inputs, target)))
    assert trained.penalties[0] == pytest.approx(ridge.lambda_ / ridge.alpha_, rel=0.02)
    np.testing.assert_allclose(trained.weights, ridge.coef_, atol=3e-3)


@pytest.mark.parametrize("shape", [(3,), (2, 10), (4, 1, 3)])
def test_packed_slopes_match_finite_differences_of_the_plain_network(shape):
    random = np.random.default_rng(1)
    inputs, sizes = random.normal(size=(7, 2)), list(zip([*shape, 1], [2, *shape], strict=True))
    ends = np.cumsum([nodes * (1 + fed) for nodes, fed in sizes])
    weights = random.normal(size=ends[-1])

    def output(weights):
        parts = zip(np.split(weights, ends[:-1]), sizes, strict=True)
        return perceptrons.predict([part.reshape(nodes, -1) for part, (nodes, _) in parts], inputs)

    places, block = perceptrons._places(shape, 2, 2), (np.c_[np.ones(7), inputs], np.zeros(7))
    residual, slopes = jax.jit(lambda weights: perceptrons._linearise(weights, places, 3)(block))(weights)
    steps = 1e-6 * np.eye(len(weights))
    np.testing.assert_allclose(residual, output(weights), atol=1e-12)
    np.testing.assert_allclose(
        slopes, [(output(weights + h) - output(weights - h)) / 2e-6 for h in steps], atol=1e-7
    )


def test_an_accelerators_vmap_trains_the_same_networks_as_a_cpus_loop(monkeypatch):
    inputs, target = make_friedman1(120, 5, noise=1, random_state=0)
    looped = BayesianNetwork((2,)).fit(inputs, target).predict(inputs)
    untraced = perceptrons._train_batch.__wrapped__
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(perceptrons, "_train_batch", jax.jit(lambda *arguments: untraced(*arguments)))
    np.testing.assert_allclose(BayesianNetwork((2,)).fit(inputs, target).predict(inputs), looped, atol=0.02)


def test_the_full_search_has_the_papers_1110_shapes():
    shapes = perceptrons.shapes_up_to(BayesianNetwork().layers, BayesianNetwork().nodes)
    assert len(set(shapes)) == 8880 // 8


def test_fuzzy_sets_and_rules_follow_their_definitions():
    positions, unshifted = np.array([[0.0], [0.25], [0.5]]), np.zeros((4, 1, 2))
    np.testing.assert_allclose(
        anfis.grades(positions, unshifted, True)[:, 0], [[1, 0], [0.75, 0.25], [0.5, 0.5]]
    )
    np.testing.assert_allclose(anfis.grades(positions, unshifted, False)[[0, 2], 0, 0], [1, 0.5])
    # If low then 2, and if high then 10 x.
    weights = np.r_[unshifted.ravel(), 0, 0, 2, 0, 0, 10]
    output = anfis.infer(weights, positions, np.c_[np.ones(3), positions], anfis.rule_table(1, 2), True)
    np.testing.assert_allclose(output, [2, 0.75 * 2 + 0.25 * 2.5, 0.5 * 2 + 0.5 * 5], atol=1e-3)


def test_a_wide_table_puts_its_best_columns_on_the_grid_and_a_huge_grid_is_refused():
    inputs = np.random.default_rng(0).uniform(-1, 1, size=(250, 12))
    target = inputs[:, 3] * inputs[:, 9]
    assert {3, 9} <= set(ANFIS().fit(inputs, target).grid_)
    with pytest.raises(ValueError, match="4096 rules"):
        ANFIS(grid_inputs=12).fit(inputs, target)


@pytest.mark.parametrize(
    ("regressor", "cause"),
    [
        (BayesianNetwork((11,)), "size is 11"),
        (BayesianNetwork(layers=4), "layers is 4"),
        (ANFIS("gausian"), "Did you mean 'gaussian'"),
        (TunedSVR(trials=0), "trials is 0"),
    ],
)
def test_bad_settings_are_named(regressor, cause):
    with pytest.raises(ValueError, match=cause):
        regressor.fit(np.eye(9), np.arange(9))


def test_collinear_columns_go_until_every_factor_is_at_most_five():
    free = np.random.default_rng(0).normal(size=(200, 4))
    inputs = np.c_[free[:, :3], free[:, 0] + free[:, 1] + 0.1 * free[:, 3]]
    explained = LinearRegression().fit(inputs[:, 1:], inputs[:, 0]).score(inputs[:, 1:], inputs[:, 0])
    assert selection.variance_inflation(inputs)[0] == pytest.approx(1 / (1 - explained))
    assert selection.independent(inputs) == [0, 1, 2]
    assert len(selection.independent(free[:, [0, 0, 1]])) == 2


def test_rrelieff_matches_the_published_sums():
    random = np.random.default_rng(0)
    inputs, target = random.uniform(size=(30, 3)), random.uniform(size=30)
    inputs[:2], target[:2] = [[0], [1]], [0, 1]
    influence = np.exp(-((4 * np.arange(1, 9) / 8) ** 2))
    target_differs, input_differs, both_differ = 0, 0, 0
    for row, value in zip(inputs, target, strict=True):
        nearest = np.argsort(abs(inputs - row).sum(axis=1))[1:9]
        for other, share in zip(nearest, influence / influence.sum(), strict=True):
            target_differs += share * abs(value - target[other])
            input_differs += share * abs(row - inputs[other])
            both_differ += share * abs(value - target[other]) * abs(row - inputs[other])
    expected = both_differ / target_differs - (input_differs - both_differ) / (30 - target_differs)
    np.testing.assert_allclose(selection.rrelieff(inputs, target, 8), expected)


@pytest.mark.parametrize("noise", [0.3, 2e-4])
def test_the_judges_likelihood_is_a_gaussians_in_either_precision(noise):
    random = np.random.default_rng(0)
    inputs, target = random.normal(size=(50, 3)), random.normal(size=50)
    kernel = 1 + inputs @ inputs.T + rbf_kernel(inputs, gamma=0.5) + noise * np.eye(50)
    amplitude = target @ np.linalg.solve(kernel, target) / 50
    expected = multivariate_normal(cov=amplitude * kernel).logpdf(target) + 25 * np.log(2 * np.pi * np.e / 50)
    assert selection._log_likelihood(inputs, target, noise) == pytest.approx(expected, abs=1e-3)


def test_the_walk_keeps_helpful_columns_and_no_twin():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(200, 8))
    inputs[:, 7] = inputs[:, 2] + 0.05 * random.normal(size=200)
    target = np.sin(inputs[:, 2]) + 0.2 * inputs[:, 5] + 0.1 * random.normal(size=200)
    assert selection.helpful(inputs, target, range(8))[0] == [2, 5]
