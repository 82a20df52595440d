"""Units as engineers write them in column labels, converted with pint."""

import functools
import re
import unicodedata
from collections.abc import Hashable
from pathlib import Path
from typing import TYPE_CHECKING

from .names import split_label

if TYPE_CHECKING:
    import pint

_GRAMS_OF_CACO3_PER_EQUIVALENT = 50.04

# What a mass is counted as. `mg NO3/L` and `mg NH4/L` stay unknown, since they are not `mg N/L`.
_BASIS = r"(?:(?:n[oh][234x]|po4)-?[np]|[cb]od5?|o2|n|p|(?:ml|t)?v?ss|caco3|(?<=mol )hco3-?)"

# Applied in order. Capitals matter only to the first few.
_RESPELLINGS = (
    (r"\bM(?=(?:m\^?3|gal)\b|[Ll]\s*(?:$|/\s*(?i:d|day|h|hr)\b)|g/m\^?3)", "mega"),
    (r"\bML\b", "megaliter_or_milliliter"),
    (r"^([muμ]?)M$", r"\1molar"),
    (r"\b[NS](?=m\^?3)", ""),  # Normal cubic metres of air.
    (r"(?i)(?:°|\bo|\bdeg(?:rees?)?\.?)\s*(?=[cf]\b|celsius|fahrenheit)", ""),
    (rf"(?i)\b([mkuμn]?g|m?mol)[ _(-]*{_BASIS}\)?(?![a-z0-9])", r"\1"),
    (rf"(?i)(?<=[l3])(?: as |[ -]){_BASIS}$", ""),
    (r"(?i)\bper\b", "/"),
    (r"%", "percent"),
    (r"\*\*|\^|\u2212", lambda found: "-" * (found[0] == "\u2212")),
    (r"^(?:-|1(?=\s*/|$))", ""),
)


def conversion(label: Hashable, target: str | None) -> tuple[float, float]:
    """The factor and offset that take a column labelled like `Q [m3/h]` to the unit `target`.

    A label with no unit is taken to be in the target's, and a target of None accepts any unit.
    """
    unit = split_label(label)[1]
    if unit is None or target is None or unit == target:
        return 1.0, 0.0
    given, wanted = _parse(unit), _parse(target)
    fix = f"Convert it to {target or 'a pure number'}, or correct its unit, as `read(..., units=...)` does."
    if given is None or wanted is None:
        raise ValueError(
            f"Column {label!r}: the unit {unit if given is None else target!r} is unknown. {fix}"
        )
    if "caco3" in unicodedata.normalize("NFKC", unit).lower() and "[substance]" in wanted.dimensionality:
        given, scale = given * _registry().Unit("mol/g"), 1 / _GRAMS_OF_CACO3_PER_EQUIVALENT
    else:
        scale = 1.0
    if given.dimensionality != wanted.dimensionality:
        raise ValueError(
            f"Column {label!r}: {unit} cannot be converted to {target or 'a pure number'}. {fix}"
        )
    zero, thousand = (_registry().convert(value * scale, given, wanted) for value in (0.0, 1000.0))
    # Rounding makes mg/L to g/m3 exactly one.
    return float(f"{(thousand - zero) / 1000:.15g}"), float(f"{zero:.12g}")


def is_unit(text: str) -> bool:
    """Whether `conversion` knows this unit."""
    return _parse(text) is not None


@functools.lru_cache(maxsize=1024)
def _parse(text: str) -> "pint.Unit | None":
    import pint

    text = unicodedata.normalize("NFKC", text).strip()
    for pattern, replacement in _RESPELLINGS:
        text = re.sub(pattern, replacement, text)
    # All that follows a slash is below the line: g/m3.d is g/m3/d.
    above, _, below = text.lower().partition("/")
    unit = _registry().dimensionless
    for sign, part in ((1, above), (-1, below)):
        for word in re.findall(r"(?:[^\s*·⋅./()-]|-(?=\d))+", part):
            found = re.fullmatch(r"([a-zμ]+)(-?\d)?", word)
            if not found:
                return None
            try:
                unit *= _registry().Unit(found[1]) ** (sign * int(found[2] or 1))
            except (pint.PintError, ValueError):
                return None
    return unit


@functools.cache
def _registry() -> "pint.UnitRegistry":
    import pint

    return pint.UnitRegistry(str(Path(__file__).with_suffix(".txt")))
