"""The staged ensemble of Zaghloul et al. (2021), which forecasts a reactor from its records alone."""

from .anfis import ANFIS
from .granular import granular_chain, granular_reactor
from .records import Ratio
from .regressors import BayesianNetwork, TunedSVR
from .stages import Chain
from .tracing import Trace

__all__ = [
    "ANFIS",
    "BayesianNetwork",
    "Chain",
    "Ratio",
    "Trace",
    "TunedSVR",
    "granular_chain",
    "granular_reactor",
]
