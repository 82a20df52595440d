"""Reading a million rows with `read` and with plain pandas, and the time that a refusal takes."""

import argparse
import tempfile
import time
import warnings
import zipfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import report, timed

import jaxuop as uop


def files(folder, rows):
    """Each file, with the keywords that pandas needs to give the same frame."""
    values = np.random.default_rng(0).lognormal(2, 1, (rows, 5)).round(4)
    frame = pd.DataFrame(values, np.arange(rows) / 1440, ["Q", "S_S", "S_O", "S_NH", "S_NO"]).rename_axis("t")
    path = folder / "table.csv"
    frame.to_csv(path)
    yield "numbers", path, {}
    frame.index = pd.date_range("2020-01-01", periods=rows, freq="min", name="t")
    frame.to_csv(path)
    yield "iso_dates", path, {"parse_dates": True}
    frame.to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
    yield "european", path, {"sep": ";", "decimal": ",", "parse_dates": True, "dayfirst": True}
    frame.iloc[500::1000, 2] = np.nan
    frame.to_csv(path, na_rep="Bad")
    yield "with_bad_cells", path, {"parse_dates": True}


def with_pandas(path, options):
    frame = pd.read_csv(path, index_col=0, **options)
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = pd.to_numeric(frame[name], errors="coerce")
    return frame


def refusal(path):
    try:
        uop.read(path)
    except ValueError as error:
        return str(error).partition(": ")[2]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        for name, path, options in files(Path(folder), rows):
            _, cold = timed(partial(uop.read, path))
            ours, warm = timed(partial(uop.read, path), 5)
            _, wall = timed(partial(uop.read, path), 5, time.perf_counter)
            _, plain_wall = timed(partial(with_pandas, path, options), 5, time.perf_counter)
            theirs, plain = timed(partial(with_pandas, path, options), 5)
            same = ours.equals(theirs)
            report(
                f"read/{name}",
                cold_s=cold,
                warm_s=warm,
                pandas_s=plain,
                ratio=warm / plain,
                wall_ratio=wall / plain_wall,
                same=same,
            )
        path = Path(folder, "large.xlsx")
        archive = zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
        with archive, archive.open("xl/worksheets/sheet1.xml", "w") as sheet:
            sheet.writelines([b" " * 10**6] * 2000)
        message, seconds = timed(partial(refusal, path))
        report("read/refusal", file_mb=path.stat().st_size / 1e6, seconds=seconds, message=message)


if __name__ == "__main__":
    main()
