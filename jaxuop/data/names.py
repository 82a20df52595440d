"""Column labels and parameter names: splitting off units, loose matching and suggestions."""

import difflib
import re
from collections.abc import Hashable, Iterable

_SQUARE_UNIT = re.compile(r"(?P<name>.*)\[(?P<unit>[^\[\]]*)\]\s*", re.DOTALL)
# A number in round brackets, as in `S_S(0)`, belongs to the name.
_ROUND_UNIT = re.compile(r"(?P<name>.+?)\((?![\d\s.]+\))(?P<unit>(?:[^()]|\([^()]*\))*)\)\s*", re.DOTALL)


def split_label(label: Hashable) -> tuple[str, str | None]:
    """Split `Q [m3/h]` or `Q (m3/h)` into its name and its unit, which is None where the label has none."""
    found = _SQUARE_UNIT.fullmatch(str(label)) or _ROUND_UNIT.fullmatch(str(label))
    return (found["name"].rstrip(), found["unit"].strip() or None) if found else (str(label), None)


def join_label(name: str, unit: str | None) -> str:
    """The label `Q [m3/h]`, from its name and its unit."""
    return f"{name} [{unit}]" if unit else name


def listed(names: str | Iterable[str] | None) -> list[str]:
    """One name, several or none, as a list."""
    return [names] if isinstance(names, str) else [] if names is None else list(names)


def loosely(name: str) -> str:
    """The name without its case, spaces and underscores."""
    return "".join(name.replace("_", "").split()).casefold()


def match(name: str, labels: Iterable[str]) -> str | None:
    """The label that means `name`: an exact match first, then a loose one. Units are set aside."""
    names = [(label, split_label(label)[0]) for label in labels]
    found = [label for label, bare in names if name in (label, bare)]
    found = found or [label for label, bare in names if loosely(name) in (loosely(label), loosely(bare))]
    if len(found) > 1:
        raise ValueError(
            f"{name!r} is ambiguous: it could be any of {found}. Keep one, or rename the others."
        )
    return found[0] if found else None


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence for an error message that offers the closest choices, or else lists them."""
    choices = list(choices)
    by_loose_name = {loosely(choice): choice for choice in choices}
    keys = difflib.get_close_matches(loosely(name), by_loose_name)
    keys = keys or difflib.get_close_matches(loosely(split_label(name)[0]), by_loose_name)
    close = [by_loose_name[key] for key in keys]
    if close:
        return f"Did you mean {' or '.join(map(repr, close))}?"
    return f"The choices are {', '.join(choices[:40]) or 'none'}{', ...' * (len(choices) > 40)}."
