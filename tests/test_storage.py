import dataclasses
import datetime
import functools
import json
import zipfile
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import openpyxl
import pandas as pd
import pytest

from jaxuop.data.names import loosely
from jaxuop.infer.least_squares import Quadratic
from jaxuop.report import storage
from jaxuop.report.export import export
from jaxuop.report.storage import load, save


class Growth(eqx.Module):
    rate: object
    k: jax.Array
    name: str = eqx.field(static=True, default="growth")


def monod(substrate):
    return substrate / (1 + substrate)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "stored.uop"


def again(value, path, **options):
    save(value, path)
    return load(path, **options)


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["jaxuop.json"] = json.dumps(change(json.loads(members["jaxuop.json"])))
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def test_plain_values_keep_their_types(path):
    values = [
        *(None, True, 3, float("inf"), "µ", b"\0", (1, [2.0]), {("a", 1): {2: None}}, {1}, slice(1, None)),
        *(np.float32(1.5), np.float64(0.1), np.bool_(True), np.str_("a"), datetime.date(2024, 2, 29)),
        *(pd.Timestamp("2024-10-27 00:30Z").tz_convert("Europe/Amsterdam"), pd.Timestamp("2024-01-01")),
        *(pd.Timestamp("2024-01-01 00:00+05:30"), pd.Timedelta("90s"), loosely, jnp.tanh, Quadratic),
    ]
    for before, after in zip(values, again(values, path), strict=True):
        assert (after, type(after), str(after)) == (before, type(before), str(before))


def test_arrays_and_modules(path):
    stored = Quadratic(np.arange(6).reshape(2, 3).T, jnp.ones((0, 2)), Growth(monod, jnp.arange(2.0)))
    assert eqx.tree_equal(again(stored, path, own=[Growth, monod]), stored, typematch=True)
    assert again(jax.random.key(3), path) == jax.random.key(3)
    assert again(functools.partial(monod, 1.0), path, own=[monod])() == 0.5


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(3),
        pd.Index([0.0, 1.0, 1.0], name="t [h]"),
        pd.Index(["a", "b", "c"]),
        pd.date_range("2024-10-27 01:00", periods=3, freq="h", tz="Europe/Amsterdam"),
        pd.to_timedelta([1, 2, 4], unit="h"),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)], names=["x", None]),
    ],
)
def test_tables(path, index):
    columns = {
        "=x": [1.0, np.nan, 3.0],
        "flag": [True, False, True],
        "text": ["a", None, "c"],
        "mixed": ["a", 1, None],
        "kind": pd.Categorical(["u", "v", "u"]),
        "count": pd.array([1, None, 3], "Int64"),
        7: pd.to_datetime(["2024-01-01", None, "2024-01-03"]),
    }
    frame = pd.DataFrame(columns, index)
    frame.attrs["notes"] = ["one"]
    table, series, empty = again([frame, frame["=x"], frame[[]]], path)
    pd.testing.assert_frame_equal(table, frame)
    pd.testing.assert_series_equal(series, frame["=x"])
    pd.testing.assert_frame_equal(empty, frame[[]])
    assert table.attrs == frame.attrs


def test_own_code_is_asked_for_by_name(path):
    save({"one": Growth(monod, jnp.ones(())), "two": Growth(lambda s: 2 * s, jnp.ones(()))}, path)
    with pytest.raises(ValueError, match=r"your own monod, two\.rate.*own="):
        load(path, own=[Growth])
    assert load(path, own={"Growth": Growth, "monod": monod, "two.rate": abs})["two"].rate is abs


def test_later_classes_open_earlier_files(path):
    @dataclasses.dataclass(frozen=True)
    class Later:
        rate: object
        k: jax.Array
        name: str
        notes: list = dataclasses.field(default_factory=list)

        def __post_init__(self):
            raise AssertionError("the constructor ran")

    class Earlier(NamedTuple):
        k: jax.Array

    assert again(Growth(None, jnp.ones(())), path, own={"Growth": Later}).notes == []
    with pytest.raises(ValueError, match=r"fields \['name', 'rate'\]"):
        load(path, own={"Growth": Earlier})


def test_a_class_is_found_after_it_moves(path):
    save(Quadratic(1, 2, 3), path)
    rewrite(path, lambda manifest: json.loads(json.dumps(manifest).replace("infer.least_squares", "gone")))
    assert type(load(path)) is Quadratic


@pytest.mark.parametrize("node", [["jaxuop", "system", "os"], ["jaxuop", "Path", "jaxuop.report.atomic"]])
def test_a_file_cannot_name_foreign_code(path, node):
    save(None, path)
    rewrite(path, lambda manifest: manifest | {"content": node})
    with pytest.raises(ValueError, match="lacks"):
        load(path)


def test_truncated_newer_and_oversized_files(path, monkeypatch):
    save(np.zeros(1000), path)
    whole = path.read_bytes()
    for length in range(0, len(whole), 23):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="truncated"):
            load(path)
    path.write_bytes(whole)
    rewrite(path, lambda manifest: {"format": 2})
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        load(path)
    monkeypatch.setattr(storage, "MAX_BYTES", 5000)
    with pytest.raises(ValueError, match="limit"):
        load(path)
    with pytest.raises(ValueError, match="limit"):
        save(np.zeros(1000), path)


def test_a_failed_save_leaves_the_old_file(path):
    save("old", path)
    path.chmod(0o600)
    with pytest.raises(ValueError, match=r"Cannot save parts\.1, a object"):
        save({"parts": [np.ones(3), object()]}, path)
    assert load(path) == "old"
    assert list(path.parent.iterdir()) == [path]
    assert again("new", path) == "new"
    assert path.stat().st_mode & 0o777 == 0o600


def test_estimators_predict_the_same(path):
    pytest.importorskip("skops")
    from sklearn import ensemble, gaussian_process, linear_model, pipeline, preprocessing, svm
    from xgboost import XGBRegressor

    x = np.random.default_rng(0).normal(size=(40, 2))
    models = [
        linear_model.RidgeCV(),
        svm.SVR(),
        ensemble.RandomForestRegressor(3),
        ensemble.GradientBoostingRegressor(n_estimators=3),
        ensemble.HistGradientBoostingRegressor(max_iter=3),
        gaussian_process.GaussianProcessRegressor(optimizer=None),
        pipeline.make_pipeline(preprocessing.StandardScaler(), XGBRegressor(n_estimators=3, n_jobs=1)),
    ]
    models = [model.fit(x, x.prod(axis=1)) for model in models]
    for before, after in zip(models, again(models, path), strict=True):
        np.testing.assert_array_equal(after.predict(x), before.predict(x))
    assert again(XGBRegressor(max_depth=2), path).max_depth == 2
    with pytest.raises(ValueError, match="cannot be loaded safely"):
        save(preprocessing.FunctionTransformer(monod), path)


def test_exporting_what_is_no_table_names_the_tables(tmp_path):
    with pytest.raises(ValueError, match=r"A dict is no table.*fit\.states"):
        export({}, tmp_path / "out.csv")


def test_exported_text_is_never_a_formula(tmp_path):
    frame = pd.DataFrame(
        {"=1+1": [-1.5, 2.0], "note": ["@SUM(A1)", "#N/A"]}, pd.Index(["=A1", "k"], name="+x")
    )
    export(frame, tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_text("utf-8-sig").splitlines()
    assert lines == ["'+x,'=1+1,note", "'=A1,-1.5,'@SUM(A1)", "k,2.0,#N/A"]
    export(frame, tmp_path / "out.xlsx")
    cells = [cell for row in openpyxl.load_workbook(tmp_path / "out.xlsx").active for cell in row]
    assert [cell.value for cell in cells[:6]] == ["+x", "=1+1", "note", "=A1", -1.5, "@SUM(A1)"]
    assert {cell.data_type for cell in cells} == {"s", "n"}
    with pytest.raises(ValueError, match=r"\.csv or \.xlsx"):
        export(frame, tmp_path / "out.txt")


@pytest.mark.parametrize(
    ("column", "message"), [(np.zeros(2**20), "1,048,576 rows"), (["a\x00"], "control character")]
)
def test_a_table_that_no_sheet_can_hold_is_refused(tmp_path, column, message):
    with pytest.raises(ValueError, match=message):
        export(pd.DataFrame({"a": column}), tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())
