"""Column labels and parameter names: splitting off units, loose matching and suggestions."""

import difflib
import re
from collections.abc import Hashable, Iterable

_LABEL_WITH_UNIT = re.compile(r"(?P<name>.*?)\s*\[(?P<unit>[^\[\]]*)\]\s*")


def split_label(label: Hashable) -> tuple[str, str | None]:
    """Split `Q [m3/h]` into its name and its unit, which is None where the label has none."""
    found = _LABEL_WITH_UNIT.fullmatch(str(label))
    return (found["name"], found["unit"].strip() or None) if found else (str(label), None)


def loosely(name: str) -> str:
    """The name without its case, spaces and underscores."""
    return "".join(name.replace("_", "").split()).casefold()


def match(name: str, labels: Iterable[str]) -> str | None:
    """The label that means `name`: an exact match first, then a loose one. Units are set aside."""
    names = [(label, split_label(label)[0]) for label in labels]
    found = [label for label, bare in names if name in (label, bare)]
    found = found or [label for label, bare in names if loosely(bare) == loosely(name)]
    if len(found) > 1:
        raise ValueError(f"{name!r} is ambiguous: it could be any of {found}. Keep one, or rename the others.")
    return found[0] if found else None


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence for an error message that offers the closest choices, or else lists them."""
    choices = list(choices)
    by_loose_name = {loosely(choice): choice for choice in choices}
    close = [by_loose_name[key] for key in difflib.get_close_matches(loosely(name), by_loose_name)]
    if close:
        return f"Did you mean {' or '.join(map(repr, close))}?"
    return f"The choices are {', '.join(choices[:40]) or 'none'}{', ...' * (len(choices) > 40)}."
