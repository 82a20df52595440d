"""Frames and keywords as someone used to pandas gives them."""

import numpy as np
import pandas as pd
import pytest

import jaxuop as uop
from jaxuop.data.columns import columns_of
from tests.tanks import LOAD, decay_tank, sludge_tank

DATES = pd.date_range("2024-05-13", periods=6, freq="6h")
NUMBERED = pd.DataFrame(LOAD, range(6))


@pytest.mark.parametrize(
    "column",
    [
        {"Day": np.arange(6) / 4},
        {"time_h": 6 * np.arange(6)},
        {"Sampled": DATES},
        {"Sampled": DATES.strftime("%d/%m/%Y %H:%M")},
        {"since": DATES - DATES[0]},
    ],
)
def test_row_numbers_do_not_pass_for_a_time_that_stands_in_a_column(column):
    frame = NUMBERED.assign(**column)
    with pytest.raises(ValueError, match=f"{min(column)!r} looks like their time"):
        uop.simulate(decay_tank(), frame)
    assert columns_of(frame.rename_axis("t"), "the inputs")["Q"].index.equals(frame.index)


@pytest.mark.parametrize("column", [{}, {"Day": range(6)}, {"hours": [3, 1, 4, 1, 5, 9]}, {"note": "dry"}])
def test_row_numbers_are_the_time_where_there_is_no_other(column):
    assert columns_of(NUMBERED.assign(**column), "the inputs")["Q"].index.equals(NUMBERED.index)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        (NUMBERED.assign(Date=DATES.normalize(), Time=DATES.time), "split between"),
        ({"Q": NUMBERED.Q.set_axis(DATES), "Y": NUMBERED.Q.set_axis(DATES.astype(str))}, "must be numbers"),
        (NUMBERED.mean(), "to_dict"),
        (NUMBERED.iloc[0], "to_dict"),
    ],
)
def test_mistaken_inputs_are_told_their_fix(inputs, cause):
    with pytest.raises(ValueError, match=cause):
        uop.simulate(decay_tank(), inputs)


def test_all_missing_columns_are_named_at_once():
    influent = uop.examples.rain_influent(1).drop(columns=["S_I", "X_P", "S_ALK"])
    with pytest.raises(ValueError, match=r"'S_I'\), and none for X_P, S_ALK\..*columns="):
        uop.simulate(sludge_tank(), influent)


@pytest.mark.parametrize(
    "keyword",
    [
        {"columns": ["Q"]},
        {"units": "m3/h"},
        {"time": 0},
        {"header": "t"},
        {"separator": "; "},
        {"encoding": "?"},
    ],
)
def test_read_names_a_keyword_of_the_wrong_form(tmp_path, keyword):
    (tmp_path / "flow.csv").write_text("t,Q\n0,1\n1,2\n")
    with pytest.raises(ValueError, match=f"{min(keyword)}="):
        uop.read(tmp_path / "flow.csv", **keyword)


def test_a_schedule_follows_a_time_that_stands_in_a_column():
    phases = [(0.25, 240), (0.1, 0)]
    assert uop.schedule(phases, NUMBERED.assign(t=DATES)).index[[0, -1]].equals(DATES[[0, -1]])
    for arguments, cause in {(("1h", 240), 1): "pairs of numbers", ((1, 240), "2d"): "`over`"}.items():
        with pytest.raises(ValueError, match=cause):
            uop.schedule([arguments[0]], arguments[1])
