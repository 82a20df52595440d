"""Objects to JSON and back. What JSON lacks becomes a list: a tag, then the parts that rebuild it.

The tags and the order of their parts are the file format. Add to them, but never change one.
"""

import dataclasses
import datetime
import enum
import functools
import types
import zipfile
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from . import catalogue, estimators

_ACTIVATIONS = ("elu", "gelu", "identity", "relu", "sigmoid", "silu", "softplus", "tanh")


class Encoder:
    """Turns an object into JSON's types, while it writes the bulky parts to the archive."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.own: dict[str, Callable] = {}

    def encode(self, value: Any, place: str) -> Any:
        """`place` is the dotted path to the value. It names a lambda, and locates an error."""
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, bytes):
            member = f"data/{len(self.archive.filelist)}"
            self.archive.writestr(member, value)
            return ["bytes", member]
        if isinstance(value, type):
            return self._name(value, place)
        if type(value) in (list, tuple, set, frozenset):
            return [type(value).__name__, *(self.encode(v, _within(place, i)) for i, v in enumerate(value))]
        if isinstance(value, dict):
            pairs = ((self.encode(k, place), self.encode(v, _within(place, k))) for k, v in value.items())
            return ["dict", *(part for pair in pairs for part in pair)]
        if parts := _take_apart(value):
            return [parts[0], *(self.encode(part, place) for part in parts[1:])]
        if callable(value):
            return self._name(value, place)
        raise ValueError(
            f"Cannot save {place or 'this'}, a {type(value).__name__}. "
            "Use arrays, tables and plain values, or a dataclass or Equinox module of them."
        )

    def _name(self, code: Callable, place: str) -> list[str]:
        name = getattr(code, "__name__", "")
        if catalogue.is_ours(code):
            if not name.isidentifier() or name != code.__qualname__:
                raise ValueError(f"Cannot save {place}: {code!r} has no name by which to find it again.")
            return ["jaxuop", name, code.__module__]
        for activation in _ACTIVATIONS:
            if code is getattr(jax.nn, activation):
                return ["activation", activation]
        if not name.isidentifier() or self.own.get(name, code) != code:
            name = place or "function"
        self.own[name] = code
        return ["own", name]


@dataclasses.dataclass
class Decoder:
    """Rebuilds what `Encoder` wrote, calling only the builders listed in this module."""

    archive: zipfile.ZipFile
    own: dict[str, Callable]

    def decode(self, node: Any) -> Any:
        if not isinstance(node, list):
            return node
        tag, *parts = node
        if tag == "bytes":
            return self.archive.read(*parts)
        if tag == "own":
            return self.own[parts[0]]
        if tag not in _BUILDERS:
            raise ValueError(f"it holds a {tag!r}, which only a newer release can read. Upgrade jaxuop")
        return _BUILDERS[tag](*map(self.decode, parts))


def _within(place: str, key: Any) -> str:
    return f"{place}.{key}" if place else str(key)


def _take_apart(value: Any) -> tuple | None:
    """A value's tag and parts, or None if it has no stored form."""
    if isinstance(value, enum.Enum):
        return "enum", type(value), value.name
    return _array_parts(value) or _time_parts(value) or _table_parts(value) or _object_parts(value)


def _array_parts(value: Any) -> tuple | None:
    match value:
        case jax.Array() if jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
            return "key", jax.random.key_data(value), str(jax.random.key_impl(value))
        case jax.Array():
            return "jax", np.asarray(value)
        case np.generic():
            return "scalar", np.asarray(value)
        case np.ndarray() if value.dtype == object:
            return "objects", list(value.flat), value.shape
        case np.ndarray() if value.dtype.kind != "V":
            return "array", value.tobytes(), value.dtype.str, value.shape
        case slice() | range():
            return type(value).__name__, value.start, value.stop, value.step


def _time_parts(value: Any) -> tuple | None:
    match value:
        case _ if value is pd.NaT or value is pd.NA:
            return ("missing", str(value))
        case datetime.datetime():
            return "timestamp", pd.Timestamp(value).to_datetime64(), value.tzinfo
        case datetime.date():
            return "date", value.isoformat()
        case datetime.timedelta():
            return "timedelta", pd.to_timedelta(value).asm8
        case datetime.tzinfo():
            pd.Timestamp(0, tz=str(value))  # Raises for a zone that its name does not bring back.
            return "zone", str(value)


def _table_parts(value: Any) -> tuple | None:
    match value:
        case pd.DataFrame():
            return (
                "frame",
                [column.array for _, column in value.items()],
                value.index,
                value.columns,
                value.attrs,
            )
        case pd.Series():
            return "series", value.array, value.index, value.name, value.attrs
        case pd.MultiIndex():
            return "levels", [value.get_level_values(level) for level in range(value.nlevels)]
        case pd.RangeIndex():
            return "index", range(value.start, value.stop, value.step), value.name, None
        case pd.Index():
            return "index", value.array, value.name, getattr(value, "freqstr", None)
        case pd.Categorical():
            return "categories", value.codes, value.categories, value.ordered
        case pd.arrays.DatetimeArray() if value.tz:
            return "zoned", pd.DatetimeIndex(value).tz_convert(None).to_numpy(), value.tz
        case pd.arrays.StringArray():
            return "column", value.to_numpy(object, na_value=None), str(value.dtype)
        case pd.arrays.NumpyExtensionArray() | pd.arrays.DatetimeArray() | pd.arrays.TimedeltaArray():
            return "column", value.to_numpy(), None
        case pd.api.extensions.ExtensionArray():
            return "column", value.to_numpy(object, na_value=None), str(value.dtype)


def _object_parts(value: Any) -> tuple | None:
    kind = type(value)
    library = kind.__module__.partition(".")[0]
    if isinstance(value, types.MappingProxyType):
        return "read_only", dict(value)
    if isinstance(value, functools.partial):
        return "partial", value.func, value.args, value.keywords
    if library == "xgboost" and hasattr(value, "get_params"):
        return "xgboost", kind.__name__, value.get_params(), estimators.xgboost_to_bytes(value)
    if library == "sklearn":
        # A pipeline's steps may come from any library.
        if kind.__name__ == "Pipeline":
            return "pipeline", value.steps
        return "sklearn", estimators.sklearn_to_bytes(value)
    if dataclasses.is_dataclass(value):
        names = (field.name for field in dataclasses.fields(value))
        return "object", kind, {name: getattr(value, name) for name in names if hasattr(value, name)}
    if isinstance(value, tuple) and hasattr(kind, "_fields"):
        return "object", kind, dict(zip(vars(kind)["_fields"], value, strict=True))
    if catalogue.is_ours(kind) or hasattr(value, "get_params"):
        return "object", kind, value.__getstate__() or {}
    return None


def _build_object(kind: Any, stored: dict[str, Any]) -> Any:
    """Set an object's fields without its constructor. A field added since it was saved takes its default."""
    if dataclasses.is_dataclass(kind):
        fields = dataclasses.fields(kind)
        names = [field.name for field in fields]
        defaults = {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}
        defaults |= {
            f.name: f.default_factory() for f in fields if f.default_factory is not dataclasses.MISSING
        }
        required = [field.name for field in fields if field.init]
    else:
        names = required = getattr(kind, "_fields", list(stored))
        defaults = getattr(kind, "_field_defaults", {})
    values = defaults | stored
    if differing := (set(stored) - set(names)) | (set(required) - set(values)):
        raise ValueError(
            f"the stored {kind!r} differs from this one in the fields {sorted(differing)}. "
            "Use the class that saved it, or upgrade jaxuop"
        )
    if isinstance(kind, type) and issubclass(kind, tuple):
        return tuple.__new__(kind, [values[name] for name in names])
    built = object.__new__(kind)  # pyright: ignore[reportArgumentType]
    for name, value in values.items():
        object.__setattr__(built, name, value)
    return built


def _build_objects(items: list, shape: tuple[int, ...]) -> np.ndarray:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _build_index(values: Any, name: Any, frequency: str | None) -> pd.Index:
    index: Any = pd.Index(values, name=name, dtype=getattr(values, "dtype", None))
    return type(index)(index, freq=frequency) if frequency else index


def _build_series(values: Any, index: pd.Index | None = None, name: Any = None, attrs: Any = ()) -> pd.Series:
    series = pd.Series(values, index, name=name, dtype=values.dtype)
    series.attrs = attrs
    return series


def _build_frame(columns: list, index: pd.Index, labels: pd.Index, attrs: dict) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(map(_build_series, columns))), index=range(len(index)))
    frame.index, frame.columns, frame.attrs = index, labels, attrs
    return frame


def _build_pipeline(steps: list) -> Any:
    from sklearn.pipeline import Pipeline

    return Pipeline(steps)


_BUILDERS: dict[str, Callable] = {
    "list": lambda *items: list(items),
    "tuple": lambda *items: items,
    "set": lambda *items: set(items),
    "frozenset": lambda *items: frozenset(items),
    "dict": lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
    "read_only": types.MappingProxyType,
    "slice": slice,
    "range": range,
    "array": lambda data, dtype, shape: np.frombuffer(data, dtype).reshape(shape).copy(),
    "objects": _build_objects,
    "scalar": lambda array: array[()],
    "jax": jax.device_put,
    "key": lambda data, generator: jax.random.wrap_key_data(data, impl=generator),
    "missing": lambda text: {"NaT": pd.NaT, "<NA>": pd.NA}[text],
    "timestamp": lambda utc, zone: pd.Timestamp(utc, tz="UTC").tz_convert(zone),
    "date": datetime.date.fromisoformat,
    "timedelta": pd.Timedelta,
    "zone": lambda name: pd.Timestamp(0, tz=name).tz,
    "column": lambda values, dtype: pd.array(values, dtype) if dtype else values,
    "zoned": lambda utc, zone: pd.DatetimeIndex(utc, tz="UTC").tz_convert(zone).array,
    "categories": pd.Categorical.from_codes,
    "index": _build_index,
    "levels": pd.MultiIndex.from_arrays,
    "series": _build_series,
    "frame": _build_frame,
    "jaxuop": catalogue.find,
    "activation": lambda name: {known: getattr(jax.nn, known) for known in _ACTIVATIONS}[name],
    "partial": lambda function, args, keywords: functools.partial(function, *args, **keywords),
    "enum": lambda kind, name: kind[name],
    "object": _build_object,
    "pipeline": _build_pipeline,
    "sklearn": estimators.sklearn_from_bytes,
    "xgboost": estimators.xgboost_from_bytes,
}
