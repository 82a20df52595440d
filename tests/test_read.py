import datetime
import random
import warnings
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from jaxuop import read
from jaxuop.data.reading import sources
from jaxuop.report.export import export

TIMES = pd.date_range("2024-01-12 22:00", periods=6, freq="90min", unit="us")
CLEAN = pd.DataFrame(
    {"Q [m3/h]": [987, 21477, 1234.5, 1500, 1400, 1300], "T [°C]": [-0.5, 1.234, 2, 3, np.nan, 5]},
    pd.DatetimeIndex(TIMES, name="Time", freq=None),
)


@pytest.fixture
def reading(tmp_path):
    def write_and_read(text, stored_as="utf-8", **options):
        (tmp_path / "table.csv").write_bytes(text.encode(stored_as))
        return read(tmp_path / "table.csv", **options)

    return write_and_read


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def respelled(choose):
    """CLEAN, with every choice that an exporting program has made at random."""
    separator = choose([",", ";", "\t", "|"])
    mark, group = choose([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\xa0")])
    dates = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%b-%y", "%Y/%m/%d", "%b %d, %Y", "%d/%m/%y"]
    spelling = choose(dates) + choose([" %H:%M", " %H:%M:%S", " %I:%M:%S %p", "T%H:%M:%S.000"])

    def number(value):
        return "" if np.isnan(value) else f"{value:,}".translate({ord(","): group, ord("."): mark})

    rows = [[f"{time:{spelling}}", *map(number, values)] for time, values in CLEAN.iterrows()]
    rows = choose([rows, rows[::-1], rows[3:] + rows[:3]])
    rows.insert(2, choose([[], ["", "", ""], ["Pump stopped"], ["# a", "note", "of", "many", "parts"]]))
    header = choose(
        [
            [["Time", "Q [m3/h]", "T [°C]"]],
            [["Time", "Q (m3/h)", "T(°C)"]],
            [["Time", "Q", "T"], ["", "m3/h", "°C"]],
            [["", "101", "102"], ["", "Q", "T"], ["Time", "[m3/h]", "[°C]"]],
        ]
    )
    title = choose([[], [["Daily report"], []], [["Site", "North"], ["Interval", "90"]], [["# From SCADA"]]])
    pad, tail = choose(["", " "]), choose([[], [""]])
    lines = (
        separator.join(f'"{cell}"' if separator in cell else f"{pad}{cell}{pad}" for cell in row + tail)
        for row in title + header + rows
    )
    return choose(["\n", "\r\n", "\r"]).join(lines), choose(["utf-8", "utf-8-sig", "utf-16", "cp1252"])


@pytest.mark.filterwarnings("ignore:.*rows with no time")
def test_respelled_copies_give_the_clean_frame(reading):
    for seed in range(150):
        text, encoding = respelled(random.Random(seed).choice)
        pd.testing.assert_frame_equal(reading(text, encoding), CLEAN, obj=text)


def test_text_among_numbers_is_counted_and_retypes_nothing(reading):
    with pytest.warns(
        UserWarning, match=r"'NH4'.*2 x 'Bad' \(lines 2, 5\), 1 x '<0.1' \(line 4\), 1 x '#N/A'"
    ):
        frame = reading("t,NH4,state\n0,Bad,on\n1,2.5,off\n2,<0.1,on\n3,Bad,on\n4,#N/A,on\n5,inf,on\n")
    np.testing.assert_array_equal(frame["NH4"], [np.nan, 2.5, *[np.nan] * 4])
    assert list(frame["state"].iloc[:2]) == ["on", "off"]
    assert "1 x 'inf'" in frame.attrs["notes"][0]


def test_trouble_far_below_the_head_is_still_seen(reading):
    rows = "".join(f"{t};{t}\n" for t in range(300))
    with pytest.warns(UserWarning, match="line 303"):
        frame = reading(f"t;Q\n{rows}300;1.234\nsee;the;log;for;details\n301;2,5\n")
    assert list(frame["Q"].iloc[-2:]) == [1234, 2.5]


@pytest.mark.parametrize(
    ("text", "cause", "settle", "expected"),
    [
        ("t,Q\n01/02/2024,1\n02/02/2024,2", "line 2.*01 February or 02 January", {"dayfirst": True}, [1, 2]),
        ("t,Q\n24/01/30,1\n24/01/31,2", "line 2.*year first", {"date_format": "%y/%m/%d"}, [1, 2]),
        ("t;Q\n0;987\n1;21.477", "line 3.*21.477 or 21477", {"decimal": ","}, [987, 21477]),
        ("t\tQ\n0\t987\n1\t21,477", "line 3.*21.477 or 21477", {"decimal": "."}, [987, 21477]),
        ("t,Q\n0.5,21.477\n1,30.044.50", "line 3.*30.044.50", {"decimal": {"Q": ","}}, [21477, np.nan]),
        ("0,5\n1,6", "line 1.*no header", {"header": ["t", "Q"]}, [5, 6]),
        ("id,Q\n1,5\n2,6", "clearly the time", {"time": "id"}, [5, 6]),
        ("R,Q\n10,5\n25,6", "clearly the time", {"time": False}, [5, 6]),
        ("tank,Q\na,5\nb,6", "clearly the time", {"time": False}, [5, 6]),
        ("t,Q,Q\n0,5,1\n1,6,1", "2 columns are called 'Q'", {"header": ["t", "Q", "R"]}, [5, 6]),
        ("t,Q\n0,5\n1,6,5", "line 3 has more cells", {"header": ["t", "Q", "R"]}, [5, 6]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*left empty")
def test_ambiguity_is_refused_until_a_keyword_settles_it(reading, text, cause, settle, expected):
    with pytest.raises(ValueError, match=cause):
        reading(text)
    np.testing.assert_array_equal(reading(text, **settle)["Q"], expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("t,Q\n", "no rows"),
        ("t,Q\n13/01/2024,1\n01/14/2024,2", "line 2 has the day first.*line 3"),
        ("t,Q\n2024-02-28,1\n2024-02-30,2", "line 3.*cannot be read"),
        ("t,Q\n2024-01-01 00:00Z,1\n2024-01-01 01:00,2", "line 3.*no offset"),
        ("t,Q\n23:00,1\n00:00,2", "line 3.*goes back"),
        ("t,Q,R\n0,1,2\nt,R,Q\n1,2,1", "line 3 starts a second table"),
        ("t,Q [m3/h]\nd,L/s\n0,1", "row of units"),
        ("Date,Hour,Q\n2024-01-01,0,5\n2024-01-01,1,6", "'Date', 'Hour' or both"),
        ("Year,Month,Day,Q\n2024,1,1,5\n2024,1,2,6", "clearly the time"),
        ('t,Q\n0,1\n1,"2\n2,3', "never closed"),
    ],
)
def test_damaged_files_are_refused_with_their_cause(reading, text, cause):
    with pytest.raises(ValueError, match=cause):
        reading(text)


@pytest.mark.parametrize(
    ("text", "name", "times"),
    [
        ("t (min),Y\n0,1\n30,2", "t [min]", [0, 30]),
        ("t,Y\nh,mg/L\n0,1\n30,2", "t [h]", [0, 30]),
        ("Y,time_h\n1,0\n2,30", "time_h [h]", [0, 30]),
        ("Hours,Y\n0,1\n30,2", "Hours [h]", [0, 30]),
        ("t,Y\n0 min,1\n30 min,2", "t [min]", [0, 30]),
        ("Time,Y\n23:30,1\n25:00:00,2", "Time [h]", [23.5, 25]),
        ("t,Y\nSampled by, the lab\n0,1\n30,2", "t", [0, 30]),
        ("T,Y,t\n15,1,0\n16,2,30", "t", [0, 30]),
        ("t   Y\n0   1\n0.5  2", "t", [0, 0.5]),
        ("Date;Time;Y\n13.01.2024;23:00;1\n13.01.2024;24:00;2", "Date", ["2024-01-13 23:00", "2024-01-14"]),
        ("Date,Y\n1/13/2024 23:00,1\n1/14/2024,2", "Date", ["2024-01-13 23:00", "2024-01-14"]),
        ("Date,Y\n45304.5,1\n45305,2", "Date", ["2024-01-13 12:00", "2024-01-14"]),
        ("Date,Y\n20240113,1\n20240114,2", "Date", ["2024-01-13", "2024-01-14"]),
        ("timestamp,Y\n1705104000,1\n1705190400,2", "timestamp", ["2024-01-13 00:00Z", "2024-01-14 00:00Z"]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*rows with no time")
def test_time_columns(reading, text, name, times):
    frame = reading(text)
    assert frame.index.name == name
    assert list(frame.index) == [pd.Timestamp(t) if isinstance(t, str) else t for t in times]
    assert list(frame.filter(like="Y").iloc[:, 0]) == [1, 2]


def test_sorting_keeps_the_two_sides_of_a_jump(reading):
    rows = [(t, side) for t in [*range(20, 40), *range(20)] for side in (0, 1)]
    for order in (rows, sorted(rows)[::-1]):
        frame = reading("t,side\n" + "\n".join(f"{t},{side}" for t, side in order))
        assert list(frame["side"].items()) == sorted(rows)


@pytest.mark.parametrize("day", ["2024-03-31", "2024-10-27"])
@pytest.mark.parametrize("step", ["15min", "h"])
def test_daylight_saving(reading, day, step):
    times = pd.date_range(day, f"{day} 08:00", freq=step, tz="Europe/Amsterdam")

    def text(spelling):
        return "t,n\n" + "\n".join(f"{time:{spelling}},{n}" for n, time in enumerate(times))

    with pytest.raises(ValueError, match=r"line \d+.*daylight saving.*timezone="):
        reading(text("%d/%m/%Y %H:%M"))
    for frame in (reading(text("%F %T%z")), reading(text("%d/%m/%Y %H:%M"), timezone="Europe/Amsterdam")):
        assert list(frame["n"].items()) == [(time, n) for n, time in enumerate(times)]


def test_a_time_that_the_zone_skips_is_refused(reading):
    with pytest.raises(ValueError, match=r"line 3.*skipped"):
        reading("t,n\n2024-03-31 01:30,1\n2024-03-31 02:30,2", timezone="Europe/Amsterdam")


def test_columns_and_units_can_be_stated(reading):
    text = "Stamp,FIT-101 (L/s),Ammonia,Level (lane 1),Air Nm3/h,Load\n0,1,2,3,4,45%\n"
    options = {"columns": {"fit-101": "Q", "Ammonia": "S_NH"}, "units": {"S_NH": "mg/L", "Stamp": "h"}}
    frame = reading(text, **options)
    assert list(frame) == ["Q [L/s]", "S_NH [mg/L]", "Level (lane 1)", "Air [Nm3/h]", "Load [%]"]
    assert frame.index.name == "Stamp [h]"
    with pytest.raises(ValueError, match="Did you mean 'Ammonia'"):
        reading(text, columns={"Amonia": "S_NH"})
    with pytest.raises(ValueError, match="renaming converts nothing"):
        reading(text, columns={"FIT-101": "Q [m3/d]"})


def test_group_headings_tell_repeated_names_apart(reading):
    frame = reading(",Inlet,,Outlet,\nt,COD,N,COD,N\n0,1,2,3,4")
    assert list(frame) == ["Inlet COD", "Inlet N", "Outlet COD", "Outlet N"]


def test_workbooks(tmp_path):
    rows = [[None, time, *(None if np.isnan(x) else x for x in values)] for time, values in CLEAN.iterrows()]
    rows[2][2], rows[4][3] = "1234,5", "#N/A"
    path = workbook(
        tmp_path / "book.xlsx",
        about=[["Exported on", datetime.date(2024, 2, 1)]],
        january=[["Report"], [], [None, "Time", *CLEAN], *rows, [None, "Total", 1, 2]],
        february=[["t", "Y"], [datetime.timedelta(hours=26), 1]],
    )
    with pytest.warns(UserWarning, match=r"(?s)Total.*#N/A' \(line 8\).*february"):
        pd.testing.assert_frame_equal(read(path), CLEAN)
    assert list(read(path, sheet="february").index) == [26]
    with pytest.raises(ValueError, match="Did you mean 'february'"):
        read(path, sheet="febuary")
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ValueError, match="damaged workbook"):
        read(path)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_exports_read_back(tmp_path, suffix):
    frame = CLEAN.tz_localize("UTC").assign(**{"=A1": 1.0})
    export(frame, tmp_path / f"out.{suffix}")
    pd.testing.assert_frame_equal(read(tmp_path / f"out.{suffix}"), frame)


def test_limits(reading, tmp_path, monkeypatch):
    path = workbook(tmp_path / "book.xlsx", data=[["t", "Y"], [0, 1]])
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("xl/large.xml", b"")
        archive.filelist[-1].file_size = 3_000_000_000
    with pytest.raises(ValueError, match="unpacks to 3,000 MB"):
        read(path)
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1"], book.active["A1048576"] = "t", "Y", 1
    book.save(path)
    with pytest.raises(ValueError, match=r"limit of .* cells"):
        read(path)
    for limit, things in (("MAX_CELLS", "cells"), ("MAX_ROWS", "rows"), ("MAX_BYTES", "bytes")):
        monkeypatch.setattr(sources, limit, 2)
        with pytest.raises(ValueError, match=f"limit of 2 {things}"):
            reading("t,Y\n0,1\n1,2\n")


def test_outside_data_match_pandas_with_each_layout_spelled_out(shared):
    layouts = {
        "bsm1/Inf_dry_2006.txt": {"sep": "\t"},
        "bsm1/Inf_rain_2006.xlsx": {},
        "bsm1/simulink_storm_influent.csv": {},
        "plants/calumet.csv": {"parse_dates": True},
        "plants/ontario_daily.csv": {"index_col": "Date", "parse_dates": True},
        "plants/scada_export.xlsx": {"header": 2, "parse_dates": True},
        "tilburg/influent.csv": {"sep": "\t", "skiprows": [1], "usecols": range(1, 16)},
        "tilburg/lab_effluent.csv": {"skiprows": [1], "parse_dates": True},
        "tilburg/sensors.csv": {"parse_dates": True},
        "tracer/antietam_creek.csv": {"index_col": "time_h"},
        "tracer/cornell_tank.xls": {"sep": "\t", "skiprows": [2, 30, 36]},
        "tracer/sheffield_pipe.csv": {},
    }
    for name, layout in layouts.items():
        plain = pd.read_excel if name.endswith("xlsx") else pd.read_csv
        expected = plain(shared / "data" / name, **{"index_col": 0} | layout).sort_index(kind="stable")
        with warnings.catch_warnings(action="ignore"):
            frame = read(shared / "data" / name)
        np.testing.assert_array_equal(frame.index, expected.index)
        np.testing.assert_array_equal(frame.select_dtypes("number"), expected.select_dtypes("number"))
    for name in ("pfas/curves.csv", "pfas/columns.csv", "bsm1/plant_spec.csv", "bsm1/dynamic_averages.csv"):
        frame, expected = read(shared / "data" / name, time=False), pd.read_csv(shared / "data" / name)
        pd.testing.assert_frame_equal(frame, expected, check_dtype=False)
    damaged = shared / "data/bsm1/damaged_rain_influent.csv"
    with pytest.raises(ValueError, match=r"line 1 .*no header"):
        read(damaged)
    with pytest.raises(ValueError, match=r"line 998: '30\.044\.50'"):
        read(damaged, header=["t", *"abcdefghijklmn", "Q", *"uvwxyz"])


@pytest.mark.parametrize("header", ["t,Q [m3/h]", 'Plant "B", 6" main\n\nt,"Q\n[m3/h]"', 't,"Q\n[m3/h]"'])
def test_a_file_large_enough_to_be_read_in_pieces(reading, header):
    rows = [f"{t},{t + 0.123456789}" for t in range(300_000)]
    rows[-2] = "299998,défaut"
    line = 300_000 + header.count("\n")
    with pytest.warns(UserWarning, match=rf"'défaut' \(line {line}\)"):
        frame = reading("\n".join([header, *rows]), "cp1252" if "\n" not in header else "utf-8")
    np.testing.assert_allclose(frame["Q [m3/h]"].fillna(299998.1), np.arange(300_000), atol=0.2)
