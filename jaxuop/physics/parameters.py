"""Parameters by name: declared on a module's fields, checked, listed and replaced."""

import dataclasses
import math
import numbers
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.core
import numpy as np
from jaxtyping import Array, Float

from ..data.names import match, suggest

Scalar = Float[Array, ""] | float


@dataclasses.dataclass(frozen=True)
class Range:
    """The values that a parameter may take, and those that the literature reports."""

    unit: str = ""
    low: float = 0.0
    high: float = math.inf
    exclusive: bool = False
    typical: tuple[float, float] | None = None

    def check(self, name: str, value: Any) -> None:
        """Refuse a value outside the range. A traced value cannot be known, and passes."""
        if value is None or isinstance(value, jax.core.Tracer):
            return
        if not _is_number(value):
            raise ValueError(
                f"{name} must be one number, not a {type(value).__name__}. "
                "What varies in time goes in the inputs, as a column of that name."
            )
        inside = self.low < value < self.high or (not self.exclusive and value in (self.low, self.high))
        if not (inside and math.isfinite(value)):
            allowed = f"{'over' if self.exclusive else 'at least'} {self.low:g}"
            if self.high < math.inf:
                allowed += f" and {'under' if self.exclusive else 'at most'} {self.high:g}"
            raise ValueError(
                f"{name} is {value:g}, but must be {allowed if self.low > -math.inf else 'finite'}."
            )


UNDECLARED = Range(low=-math.inf)
"""A plain field may be set to any value, but a fit keeps it positive if it starts so."""


def parameter(default: Any = dataclasses.MISSING, unit: str = "", **limits: Any) -> Any:
    """Declare a module's field as a parameter, by default one that cannot be negative.

    Args:
        default: Its value when none is given.
        unit: Shown in summaries.
        **limits: `low`, `high`, `exclusive` and `typical`, as in `Range`.
    """
    return eqx.field(default=default, converter=_as_float, metadata={"range": Range(unit, **limits)})


class Parameter(NamedTuple):
    """A parameter found in a model, under its full dotted name."""

    name: str
    value: Any
    range: Range
    path: tuple[str, ...]


class Parametrised(eqx.Module):
    """A module whose numeric fields, and those of the modules inside it, go by name.

    A module held in a dict adds its key to the names, as in `tank3.kla`. A number held in a dict is named
    by its key.
    """

    # Equinox makes a pytree of each method that is looked up, which would be most of a short simulation.
    __getattribute__ = object.__getattribute__  # pyright: ignore[reportAssignmentType]

    def __check_init__(self) -> None:
        for field in dataclasses.fields(self):
            if "range" in field.metadata:
                value = getattr(self, field.name)
                for name, number in (value if isinstance(value, Mapping) else {field.name: value}).items():
                    field.metadata["range"].check(name, number)

    @property
    def parameters(self) -> dict[str, Any]:
        """Every parameter's value by its full name."""
        return {found.name: found.value for found in _walk(self, "", ())}

    def find(self, name: str) -> list[Parameter]:
        """The parameters that a name means: a bare name means every copy, and a dotted one picks."""
        return self._find(name, self._by_ending())

    def _by_ending(self) -> dict[str, list[Parameter]]:
        by_ending: dict[str, list[Parameter]] = {}
        for found in _walk(self, "", ()):
            parts = found.name.split(".")
            for skipped in range(len(parts)):
                by_ending.setdefault(".".join(parts[skipped:]), []).append(found)
        return by_ending

    def _find(self, name: str, by_ending: Mapping[str, list[Parameter]]) -> list[Parameter]:
        ending = name if name in by_ending else match(name, by_ending)
        if ending is None:
            raise ValueError(f"{type(self).__name__} has no parameter {name!r}. {suggest(name, by_ending)}")
        return by_ending[ending]

    def replace(self, values: Mapping[str, Any], *, check: bool = True) -> Self:
        """A copy with other parameter values. A dotted name overrides a bare one."""
        changed, by_ending = self, self._by_ending()
        for name in sorted(values, key=lambda name: name.count(".")):
            for found in self._find(name, by_ending):
                if check:
                    found.range.check(name, values[name])
                changed = _with(changed, found.path, _as_float(values[name]))
        return changed


def _walk(node: Any, prefix: str, path: tuple[str, ...]) -> Iterator[Parameter]:
    for field in dataclasses.fields(node):
        value, here = getattr(node, field.name), (*path, field.name)
        if field.metadata.get("static"):
            continue
        if isinstance(value, Parametrised):
            yield from _walk(value, prefix, here)
        elif isinstance(value, Mapping):
            for key, item in value.items():
                if isinstance(item, Parametrised):
                    yield from _walk(item, f"{prefix}{key}.", (*here, key))
                elif _is_number(item):
                    yield Parameter(prefix + key, item, _range(field), (*here, key))
        elif _is_number(value):
            yield Parameter(prefix + field.name, value, _range(field), here)


def _range(field: dataclasses.Field) -> Range:
    return field.metadata.get("range", UNDECLARED)


def _with(node: Any, path: tuple[str, ...], value: Any) -> Any:
    if not path:
        return value
    if isinstance(node, Mapping):
        return {**node, path[0]: _with(node[path[0]], path[1:], value)}
    changed = object.__new__(type(node))
    vars(changed).update(vars(node) | {path[0]: _with(getattr(node, path[0]), path[1:], value)})
    return changed


def _is_number(value: Any) -> bool:
    if isinstance(value, np.ndarray | jax.Array):
        return value.ndim == 0
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _as_float(value: Any) -> Any:
    return float(value) if _is_number(value) and not isinstance(value, jax.core.Tracer) else value
