"""Finding jaxuop's own classes and functions by name, wherever a later release keeps them."""

import contextlib
import importlib
import pkgutil
from typing import Any

_PACKAGE = __name__.partition(".")[0]


def is_ours(code: Any) -> bool:
    """Whether a class or function was defined in jaxuop."""
    return callable(code) and str(getattr(code, "__module__", "")).partition(".")[0] == _PACKAGE


def find(name: str, last_seen: str) -> Any:
    """The class or function called `name`. The module where it was `last_seen` is only a shortcut."""
    if found := _look_in(last_seen, name):
        return found
    modules = pkgutil.walk_packages(importlib.import_module(_PACKAGE).__path__, f"{_PACKAGE}.")
    candidates = {_look_in(module.name, name) for module in modules} - {None}
    if len(candidates) != 1:
        raise ValueError(
            f"it holds a {name}, which this installation lacks. Upgrade jaxuop, or install jaxuop[learn]"
        )
    return candidates.pop()


def _look_in(module: str, name: str) -> Any:
    # A module may have moved, or need an extra that is not installed.
    with contextlib.suppress(ImportError):
        if module.partition(".")[0] == _PACKAGE:
            found = vars(importlib.import_module(module)).get(name)
            return found if is_ours(found) else None
    return None
