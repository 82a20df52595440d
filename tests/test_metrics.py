import numpy as np
import pytest
import scipy.stats

from jaxuop.report import metrics

OBSERVED, PREDICTED = np.array([1.0, 2, 3, 6]), np.array([2.0, 2, 2, 4])
BY_FORMULA = {
    metrics.r2: 1 - 6 / 14,
    metrics.efficiency: 1 - 6 / 14,
    metrics.rmse: 1.5**0.5,
    metrics.nrmse: 1.5**0.5 / 5,
    metrics.relative_rmse: 100 * 1.5**0.5 / 3,
    metrics.relative_error: (6 / 50) ** 0.5,
    metrics.smape: 25 * (2 / 3 + 0 + 2 / 5 + 2 / 5),
    metrics.pbias: 100 * 2 / 12,
    metrics.index_of_agreement: 1 - 6 / (9 + 4 + 1 + 16),
    metrics.t_test: scipy.stats.ttest_ind(OBSERVED, PREDICTED).pvalue,
}


@pytest.mark.parametrize("metric", BY_FORMULA, ids=lambda metric: metric.__name__)
def test_each_metric_follows_its_formula_and_skips_only_missing_observations(metric):
    expected = pytest.approx(BY_FORMULA[metric])
    assert metric(OBSERVED, PREDICTED) == expected
    assert metric(OBSERVED[:, None], PREDICTED) == expected
    assert metric([*OBSERVED, np.nan], [*PREDICTED, 7]) == expected
    assert np.isnan(metric([*OBSERVED, 7], [*PREDICTED, np.nan]))
    assert np.isnan(metric([np.nan], [1.0]))
    with pytest.raises(ValueError, match=r"\(4,\).*\(3,\)"):
        metric(OBSERVED, PREDICTED[:3])


def test_undefined_scores_are_nan_and_zero_for_zero_is_exact():
    assert np.isnan(metrics.r2([0.1] * 3, [1, 2, 3]))
    assert np.isnan(metrics.relative_error([0, 0], [1, 2]))
    assert metrics.smape([0, 1], [0, 1]) == 0
