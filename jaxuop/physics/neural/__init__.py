"""Neural ODEs: models with a network in their rate, which `fit` trains as the unknown `"network"`."""

from .black_box import NeuralODE
from .hybrid import Hybrid, HybridIsotherm

__all__ = ["Hybrid", "HybridIsotherm", "NeuralODE"]
