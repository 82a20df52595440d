"""Dates and times of day, in any common spelling and across changes of the clock."""

import re

import numpy as np
import pandas as pd

from .cells import CLOCK, DATE, tidy

_ISO = re.compile(r"\d{4}-\d\d-\d\d|\d{8}T\d{4}")
_OFFSET = re.compile(r".*[T ]\d[\d:.]*\s*(?:Z|[+-]\d\d(?::?\d\d)?)")
_DATE_AND_CLOCK = re.compile(r"(.*?)(?:[ T,]+(\d\d?:.*))?", re.DOTALL)
_YEAR_LAST = re.compile(r"(\d\d?)([-/.])(\d\d?)\2(\d\d|\d{4})")


def to_datetimes(texts: pd.Series, dayfirst: bool | None, date_format: str | None) -> pd.Series:
    """The moments that `texts` spell, NaT where they spell none. Those with an offset come back in UTC."""
    if date_format:
        return pd.to_datetime(texts, format=date_format, errors="coerce", utc="%z" in date_format)
    sample = [str(text).strip() for text in texts.iloc[:: len(texts) // 50 + 1] if DATE.match(str(text))]
    if sample and all(_ISO.match(text) and not _OFFSET.fullmatch(text) for text in sample):
        try:
            moments = pd.to_datetime(texts, format="ISO8601", errors="coerce", cache=False)
        except ValueError:  # Some have offsets after all.
            return _by_parts(texts, dayfirst)
        if not any(DATE.match(tidy(text)) for text in texts.loc[moments.isna()]):
            return moments
    return _by_parts(texts, dayfirst)


def to_hours(texts: pd.Series) -> pd.Series:
    """Times of day or elapsed times, such as `26:30`, in hours."""
    return texts.map({text: _read_clock(tidy(text))[0] / 3600 for text in texts.unique()}).astype(float)


def _by_parts(texts: pd.Series, dayfirst: bool | None) -> pd.Series:
    """Parse each distinct date and each distinct time of day once. Even a long record has few of either."""
    dates, clocks = _split_stamps(texts)
    date_codes, distinct_dates = pd.factorize(dates)
    clock_codes, distinct_clocks = pd.factorize(clocks)
    first_lines = texts.index[np.unique(date_codes, return_index=True)[1]]
    days = _read_dates(pd.Series(list(map(tidy, distinct_dates)), first_lines, dtype=object), dayfirst)
    days = days.to_numpy("datetime64[us]")[date_codes]
    seconds, offsets = np.array([_read_clock(tidy(clock) or "0:00") for clock in distinct_clocks]).T
    elapsed = pd.to_timedelta(seconds - np.nan_to_num(offsets), unit="s").round("us")
    moments = pd.Series(days + elapsed.to_numpy("timedelta64[us]")[clock_codes], texts.index)
    zoned = pd.Series(np.isfinite(offsets)[clock_codes], texts.index).loc[moments.notna()]
    if not zoned.any():
        return moments
    if not zoned.all():
        line = zoned.idxmin()
        raise ValueError(
            f"line {line}: {texts[line]!r} has no offset from UTC, but line {zoned.idxmax()} has."
        )
    return moments.dt.tz_localize("UTC")


def _split_stamps(texts: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    # Cutting at the first colon is quick, and leaves few enough distinct pieces to cut properly.
    pieces = np.strings.partition(
        texts.to_numpy(np.dtypes.StringDType()), np.array(":", np.dtypes.StringDType())
    )
    codes, fronts = pd.factorize(np.strings.add(pieces[0], pieces[1]).astype(object))
    found = [_DATE_AND_CLOCK.fullmatch(tidy(front)) for front in fronts]
    dates, hours = np.array([match.groups("") for match in found if match], object)[codes].T
    return dates, hours + pieces[2].astype(object)


def _read_clock(text: str) -> tuple[float, float]:
    """Seconds since midnight, and seconds east of UTC. Either is NaN where the text does not give it."""
    if not (found := CLOCK.fullmatch(text)):
        return np.nan, np.nan
    hour = int(found["hour"])
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"].lower() == "p")
    seconds = 3600 * hour + 60 * int(found["minute"]) + float((found["second"] or "0").replace(",", "."))
    east = 3600 * int(found["east"] or 0) + 60 * int(found["east_minutes"] or 0)
    return seconds, (-east if found["sign"] == "-" else east) if found["sign"] or found["utc"] else np.nan


def _read_dates(texts: pd.Series, dayfirst: bool | None) -> pd.Series:
    parts = texts.str.extract(f"^{_YEAR_LAST.pattern}$").dropna()
    others = texts.drop(parts.index)
    others = others.loc[[bool(DATE.fullmatch(text)) for text in others]]
    days = pd.to_datetime(others, format="mixed", errors="coerce")
    if len(parts):
        days = pd.concat([days.dt.as_unit("us"), _read_year_last(parts, texts, dayfirst)])
    return days.reindex(texts.index)


def _read_year_last(parts: pd.DataFrame, texts: pd.Series, dayfirst: bool | None) -> pd.Series:
    first, second, last = (parts.loc[:, column].astype(int) for column in (0, 2, 3))

    def assemble(year: pd.Series, month: pd.Series, day: pd.Series) -> pd.Series:
        year = year + np.select([year < 69, year < 100], [2000, 1900], 0)
        return pd.to_datetime(pd.DataFrame({"year": year, "month": month, "day": day}), errors="coerce")

    by_day, by_month = assemble(last, second, first), assemble(last, first, second)
    only_day, only_month = by_day.notna() & by_month.isna(), by_month.notna() & by_day.isna()
    if dayfirst is not None:
        return (by_day if dayfirst else by_month).dt.as_unit("us")
    if only_day.any() and only_month.any():
        one, other = only_day.idxmax(), only_month.idxmax()
        raise ValueError(
            f"line {one} has the day first ({texts[one]}), but line {other} the month ({texts[other]})."
        )
    differing = by_day.notna() & by_month.notna() & (by_day != by_month)
    # Nobody who writes dates with dots puts the month first.
    if differing.any() and not (only_day.any() or only_month.any() or (parts.loc[:, 1] == ".").all()):
        line = differing.idxmax()
        raise ValueError(
            f"line {line}: {texts[line]!r} could be {by_day[line]:%d %B} or {by_month[line]:%d %B}, "
            "and no other date settles it. Say which with dayfirst=True or dayfirst=False."
        )
    days = by_month if only_month.any() else by_day
    if last.max() < 100:
        by_year = assemble(first, second, last)
        if by_year.notna().all() and by_year.max() - by_year.min() < days.max() - days.min():
            raise ValueError(
                f"line {parts.index[0]}: {texts[parts.index[0]]!r} may have its year first. "
                "Give the spelling, as in date_format='%y/%m/%d %H:%M', or else dayfirst=."
            )
    return days.dt.as_unit("us")


def in_zone(moments: pd.Series, timezone: str | None) -> pd.Series:
    """Tie the times of a local clock to their zone. With no zone, refuse a clock that visibly changes."""
    if timezone is None:
        if moments.dt.tz is None and (line := _clock_change(moments)):
            raise ValueError(
                f"line {line}: the clock seems to change for daylight saving at {moments[line]}. Give its "
                "zone, as in timezone='Europe/Amsterdam', or timezone='UTC' for a clock that never changes."
            )
        return moments
    try:
        if moments.dt.tz:
            return moments.dt.tz_convert(timezone)
        zoned = moments.dt.tz_localize(timezone, ambiguous="NaT", nonexistent="NaT").copy()
    except KeyError:
        raise ValueError(f"timezone={timezone!r} is unknown. Use a name like 'Europe/Amsterdam'.") from None
    for _, night in moments.loc[zoned.isna()].groupby(moments.dt.normalize()):
        # The clock is in summer time until it steps back, or until it repeats itself in an hourly record.
        steps = night.diff().dt.total_seconds()
        turns = steps < 0 if (steps < 0).any() else (steps == 0) & (len(night) == 2)
        placed = night.dt.tz_localize(timezone, ambiguous=~turns.cummax().to_numpy(), nonexistent="NaT")
        if turns.sum() != 1 or placed.isna().any():
            raise ValueError(
                f"line {night.index[0]}: {night.iloc[0]} is skipped or repeated by daylight saving in "
                f"{timezone}, and the rows do not show which moment it is. Check the zone, or export in UTC."
            )
        zoned.loc[night.index] = placed
    return zoned


def _clock_change(moments: pd.Series) -> int | None:
    """The line at which a Sunday night in spring or autumn loses or repeats an hour."""
    hour = np.timedelta64(1, "h")
    values = moments.to_numpy()
    backward = moments.iloc[np.flatnonzero(values[1:] < values[:-1]) + 1]
    ordered = np.sort(values) if len(backward) else values
    if len(backward) < 0.01 * len(moments):
        for line, moment in backward.items():
            step = values[moments.index.get_loc(line) - 1] - moment.asm8  # pyright: ignore[reportOperatorIssue]
            if (
                moment.dayofweek == 6
                and moment.month in (4, 10, 11)
                and moment.hour in (1, 2)
                and step < hour
            ):
                return int(line)  # pyright: ignore[reportArgumentType]
    day = np.timedelta64(1, "D")
    days = np.arange(ordered[0].astype("M8[D]"), ordered[-1].astype("M8[D]") + day, day)
    sundays = days[np.is_busday(days, weekmask="Sun")]
    edges = np.array([ordered.searchsorted(sundays + at * hour) for at in range(6)])
    counts, months = np.diff(edges, axis=0).T, pd.Series(sundays).dt.month
    for changed in (1, 2):
        usual = counts[:, changed - 1]
        regular = (usual > 0) & (counts[:, changed + 1] == usual) & (counts[:, changed + 2] == usual)
        lost = months.isin((3, 9, 10)).to_numpy() & (counts[:, changed] == 0)
        repeated = months.isin((4, 10, 11)).to_numpy() & (counts[:, changed] == 2 * usual)
        for place in edges[changed][regular & (lost | repeated)]:
            return moments.index.to_numpy()[values == ordered[place]][0]
    return None
