"""Calibrate and forecast water-treatment units from a few noisy sensors."""

import importlib
from types import ModuleType

from . import examples
from .comparison import compare
from .data.reading import read
from .data.schedule import schedule
from .infer.fit import fit
from .infer.methods import PINN, Solver, Stage
from .infer.pinn.mlp import MLP
from .infer.pinn.windows import Windows
from .infer.result import Fit
from .infer.transit import transit
from .physics.asm1 import ASM1
from .physics.bed import Bed
from .physics.formula import inhibition, monod
from .physics.kinetics import Decay, Kinetics
from .physics.neural import Hybrid, HybridIsotherm, NeuralODE
from .physics.parameters import parameter
from .physics.plant import PI, IdealSettler, Inlet, Mixer, Outlet, Plant, Pump, Settler, Splitter, Unit, bsm1
from .physics.reactions import Reactions
from .physics.sorption import Freundlich, Grains, Isotherm, Langmuir, Linear, Sorption
from .physics.tank import Tank
from .report.export import export
from .report.indices import indices
from .report.storage import load, save
from .settings import configure_jax
from .solve.breakthrough import breakthrough
from .solve.ensemble import Ensemble, ensemble
from .solve.run import Run
from .solve.simulate import simulate, steady_state

configure_jax()

__all__ = [
    "ASM1",
    "MLP",
    "PI",
    "PINN",
    "Bed",
    "Decay",
    "Ensemble",
    "Fit",
    "Freundlich",
    "Grains",
    "Hybrid",
    "HybridIsotherm",
    "IdealSettler",
    "Inlet",
    "Isotherm",
    "Kinetics",
    "Langmuir",
    "Linear",
    "Mixer",
    "NeuralODE",
    "Outlet",
    "Plant",
    "Pump",
    "Reactions",
    "Run",
    "Settler",
    "Solver",
    "Sorption",
    "Splitter",
    "Stage",
    "Tank",
    "Unit",
    "Windows",
    "breakthrough",
    "bsm1",
    "compare",
    "ensemble",
    "examples",
    "export",
    "fit",
    "indices",
    "inhibition",
    "load",
    "monod",
    "parameter",
    "read",
    "save",
    "schedule",
    "simulate",
    "steady_state",
    "transit",
]


def __getattr__(name: str) -> ModuleType:
    """Load `jaxuop.learn`, and Flax with it, on first use."""
    if name == "learn":
        return importlib.import_module(".learn", __name__)
    raise AttributeError(f"module 'jaxuop' has no attribute {name!r}")
