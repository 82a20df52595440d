"""Time as a model counts it: plain numbers in one unit, from an origin where the user has datetimes."""

import dataclasses
from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import pandas as pd
from jaxtyping import Float

from .names import split_label
from .units import conversion

_SECONDS = {"d": 86400.0, "h": 3600.0, "min": 60.0, "s": 1.0}
_TIME_NAMES = ("t", "time", "date", "datetime", "timestamp")


@dataclasses.dataclass(frozen=True)
class Clock:
    """Turns a user's times into a model's, and back."""

    unit: str
    origin: pd.Timestamp | None = None
    origin_is_stated: bool = False
    """Whether the user said which datetime is zero, so that numbers and datetimes may be mixed."""

    @classmethod
    def for_times(cls, unit: str, indices: Iterable[pd.Index], origin: Any = None) -> "Clock":
        """A clock that starts at `origin`, or else at the first datetime of the first index that has any."""
        if origin is not None:
            return cls(unit, cast(pd.Timestamp, pd.Timestamp(origin)), True)
        first: Any = next((index.min() for index in indices if isinstance(index, pd.DatetimeIndex)), None)
        return cls(unit, first)

    def numbers(self, index: pd.Index, what: str) -> Float[np.ndarray, " times"]:
        """The times of `index` in the model's unit. `what` names them in an error."""
        dated = isinstance(index, pd.DatetimeIndex)
        if isinstance(index, pd.TimedeltaIndex):
            times = np.asarray(index / pd.Timedelta(seconds=_SECONDS[self.unit]), float)
        elif not (dated or pd.api.types.is_numeric_dtype(index)):
            raise ValueError(
                f"The times of {what} must be numbers or datetimes, not {list(index[:2])}. "
                "`read` parses them from a file, and `pandas.to_datetime` from text."
            )
        elif dated != (self.origin is not None) and not self.origin_is_stated:
            raise ValueError(
                f"The times of {what} are {'datetimes' if dated else 'numbers'}, but others are not. Use one "
                "kind, or say which datetime is time zero, as in `origin='2024-05-01'`."
            )
        elif isinstance(index, pd.DatetimeIndex) and self.origin is not None:
            if (index.tz is None) != (self.origin.tz is None):
                raise ValueError(
                    f"The times of {what} have the time zone {index.tz}, and others have {self.origin.tz}. "
                    "Give all of them one, with `tz_localize`."
                )
            return self.numbers(index - self.origin, what)
        else:
            times = index.to_numpy(float) * conversion(index.name, self.unit)[0]
        if not np.isfinite(times).all():
            raise ValueError(f"Row {np.argmin(np.isfinite(times))} of {what} has no time. Drop that row.")
        return times

    def index(self, times: Float[np.ndarray, " times"]) -> pd.Index:
        """Model times as the index of a table: datetimes if the user's were."""
        if self.origin is None:
            return pd.Index(times, name="t")
        microseconds = np.round(times * _SECONDS[self.unit] * 1e6).astype("timedelta64[us]")
        return pd.DatetimeIndex(self.origin + pd.TimedeltaIndex(microseconds), name="t")

    def show(self, time: float) -> str:
        """One time, for a message."""
        return f"t = {time:.6g} {self.unit}" if self.origin is None else str(self.index(np.array([time]))[0])


def as_index(times: Any) -> pd.Index:
    """A user's list, array or index of times."""
    if not isinstance(times, pd.Index | pd.Series) and np.ndim(times) != 1:
        times = np.ravel(times)
    index = pd.Index(times)
    if index.inferred_type in ("datetime", "date", "string"):
        return pd.DatetimeIndex(pd.to_datetime(index, format="ISO8601"))
    return index


def counts_rows(index: pd.Index) -> bool:
    """Whether this may be the index that pandas gives a table that was given none."""
    return index.name is None and pd.api.types.is_integer_dtype(index)


def indexed_by_time(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame, with its time column as the index if that only counts rows."""
    labels = frame.columns if counts_rows(frame.index) else ()
    timed = {name: label for label in labels if (name := split_label(label)[0].casefold()) in _TIME_NAMES}
    if list(timed)[:2] == ["date", "time"] and not frame[timed["date"]].is_unique:
        raise ValueError(
            f"The time is split between the columns {timed['date']!r} and {timed['time']!r}. "
            "Join them in the index, as `read` does for a file."
        )
    return frame.set_index(next(iter(timed.values()))) if timed else frame
