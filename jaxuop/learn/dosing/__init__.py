"""Coagulant dosing from a plant's records: forecasts, and the least dose that meets the limits."""

from .models import MODELS
from .plant import SimulatedPlant
from .response import Refusal
from .studies import SwarmStudy, compare, depth_study, missing_sensors, swarm_study
from .swarm import Swarm
from .tool import Dosing

__all__ = [
    "MODELS",
    "Dosing",
    "Refusal",
    "SimulatedPlant",
    "Swarm",
    "SwarmStudy",
    "compare",
    "depth_study",
    "missing_sensors",
    "swarm_study",
]
