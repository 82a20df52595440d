"""Simulation and steady states."""
