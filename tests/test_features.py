import numpy as np
import pandas as pd
import pytest

from jaxuop.learn import features, validation


def test_columns_match_loosely_and_refuse_with_the_cause():
    frame = pd.DataFrame({" Raw pH": [7, 8], "Q [m3/h]": ["1.5", None], "note": [1, "n/a"], "x": [1, np.inf]})
    found = features.columns(frame, ["raw_ph", "Q"])
    np.testing.assert_array_equal(found[["raw_ph", "Q"]], [[7, 1.5], [8, np.nan]])
    assert features.columns(frame, ["absent"], optional=True)["absent"].isna().all()
    for name, cause in {"raw_pj": "Did you mean ' Raw pH'", "note": "'n/a' at 1", "x": "'inf' at 1"}.items():
        with pytest.raises(ValueError, match=cause):
            features.columns(frame, [name])


def test_rows_out_of_order_are_refused():
    with pytest.raises(ValueError, match="2 follows 3"):
        features.require_time_order(pd.DataFrame(index=[1, 3, 2]))
    with pytest.raises(ValueError, match="index is text"):
        features.require_time_order(pd.DataFrame(index=["1/2/2020", "10/1/2019"]))


def test_lags_look_back_over_gaps():
    frame = pd.DataFrame({"y": [1, np.nan, 4, 6]})
    np.testing.assert_array_equal(features.lags(frame)["y (t-1)"], [np.nan, 1, 1, 4])
    np.testing.assert_array_equal(validation.last_value(frame["y"], 2), [np.nan, np.nan, 1, 1])
    assert features.varying(frame.assign(flat=0.1, empty=np.nan)) == ["y"]


def test_a_gap_is_filled_by_regression_on_training_rows():
    x = np.random.default_rng(0).normal(size=500)
    prepare = features.Preparation().fit(np.c_[x, 100 + 3 * x])
    filled = prepare.transform([[1.0, np.nan], [50.0, 0.0]])
    assert (filled * prepare.scale + prepare.mean)[0, 1] == pytest.approx(103, abs=0.05)


@pytest.mark.filterwarnings("ignore")
def test_gaps_are_filled_as_by_scikit_learns_imputer():
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer
    from sklearn.linear_model import Ridge
    from sklearn.preprocessing import scale

    random = np.random.default_rng(0)
    table = np.c_[random.standard_t(3, size=(80, 3)) @ random.normal(size=(3, 6)), np.full(80, 0.1)]
    table[random.random(table.shape) < [0.3, 0, 0.1, 0.5, 0, 0.1, 0.2]] = np.nan
    expected = IterativeImputer(Ridge(5.0), max_iter=1, min_value=-4, max_value=4).fit_transform(scale(table))
    np.testing.assert_allclose(features.Preparation().fit(table).transform(table), expected, atol=1e-9)


def test_splits_train_only_on_the_past():
    folds = validation.forward_folds(50, 3, gap=2)
    assert all(train.max() == held.min() - 3 for train, held in folds)
    np.testing.assert_array_equal(np.concatenate([held for _, held in folds]), np.arange(20, 50))
    np.testing.assert_array_equal(validation.holdout(10)[1], [8, 9])
    assert [len(rows) for rows in validation.holdout(475, 0.15, shuffle=True)] == [404, 71]
    with pytest.raises(ValueError, match="4 rows"):
        validation.forward_folds(4)


def test_margin_covers_its_level():
    errors = np.random.default_rng(0).standard_t(3, size=(2000, 20))
    covered = [abs(row[0]) <= validation.margin(row[1:], np.zeros(19), 0.9) for row in errors]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.02)
    assert validation.margin([1, 2], [0, 0], 0.9) == np.inf
