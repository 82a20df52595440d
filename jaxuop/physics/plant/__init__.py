"""Whole plants: units joined by pipes, with their controllers."""

from .bsm1 import bsm1
from .control import PI
from .flowsheet import Plant
from .settlers import IdealSettler, Settler
from .units import Inlet, Mixer, Outlet, Pump, Splitter, Unit

__all__ = [
    "PI",
    "IdealSettler",
    "Inlet",
    "Mixer",
    "Outlet",
    "Plant",
    "Pump",
    "Settler",
    "Splitter",
    "Unit",
    "bsm1",
]
