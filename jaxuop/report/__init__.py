"""Metrics, plots and storage."""
