"""Calibrate and forecast water-treatment units from a few noisy sensors."""

from .settings import configure_jax

configure_jax()
