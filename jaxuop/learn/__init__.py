"""Models with no physics. Each loads on first use, and most need the `learn` extra."""

import importlib
from typing import Any

# Each public name, and the module that defines it.
_EXPORTS = {
    "Correction": "correction",
    "Dosing": "dosing",
    "LSTM": "baselines",
    "LaggedMLP": "baselines",
    "MLP": "baselines",
    "Schedule": "training",
    "ANFIS": "chain",
    "BayesianNetwork": "chain",
    "Chain": "chain",
    "Ratio": "chain",
    "Trace": "chain",
    "TunedSVR": "chain",
    "granular_chain": "chain",
    "granular_reactor": "chain",
}
_EXTRA = {"optuna", "shap", "sklearn", "xgboost"}


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(importlib.import_module(f".{_EXPORTS[name]}", __name__), name)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in _EXTRA:
            raise
        message = f"jaxuop.learn.{name} needs {error.name}. Install it with: pip install 'jaxuop[learn]'"
        raise ModuleNotFoundError(message, name=error.name) from error


def __dir__() -> list[str]:
    return sorted({*globals(), *_EXPORTS})
