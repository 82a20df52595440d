"""Equations only: kinetics, sorption and the units built from them."""
