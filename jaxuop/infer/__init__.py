"""Calibration: the fitting problem, its methods and its intervals."""
