"""Calibrate and forecast water-treatment units from a few noisy sensors."""

from .data.reading import read
from .infer.transit import transit
from .report.export import export
from .report.storage import load
from .settings import configure_jax

configure_jax()

__all__ = ["export", "load", "read", "transit"]
