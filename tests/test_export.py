import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

from jaxuop import export


def cells(path):
    return list(openpyxl.load_workbook(path).active.iter_rows(values_only=True))


def test_a_workbook_holds_what_pandas_would_write(tmp_path):
    columns = {
        "date": pd.to_datetime(["2024-01-01 03:04:05", None, "1899-01-01 00:00:00"]),
        "number": [0.5, np.nan, -np.inf],
        "span": pd.to_timedelta([6, None, 36], "h"),
        "flag": pd.array([True, None, False], "boolean"),
        "count": pd.array([1, None, -7], "Int64"),
        3: [" <a> & °C\n", None, "1e5"],
        "month": pd.period_range("2024", periods=3, freq="M"),
        "mixed": [datetime.date(2020, 1, 2), datetime.time(3, 4), ("a", "b")],
    }
    export(pd.DataFrame(columns), tmp_path / "ours.xlsx")
    pd.DataFrame(columns).to_excel(tmp_path / "theirs.xlsx", index=False, engine="openpyxl")
    assert cells(tmp_path / "ours.xlsx") == cells(tmp_path / "theirs.xlsx")


def test_a_workbook_keeps_every_digit_and_survives_control_characters(tmp_path):
    export(pd.DataFrame({"a\x00": [0.1 + 0.2, 1e-300]}), tmp_path / "out.xlsx")
    assert cells(tmp_path / "out.xlsx") == [("a\ufffd",), (0.1 + 0.2,), (1e-300,)]


def test_a_table_too_long_for_a_sheet_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"1,048,576 rows.*\.csv"):
        export(pd.DataFrame({"a": np.zeros(2**20)}), tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())
