"""Calibrate and forecast water-treatment units from a few noisy sensors."""

from .data.reading import read
from .settings import configure_jax

configure_jax()

__all__ = ["read"]
