"""The settings of each method of fitting."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ..data.names import suggest
from .pinn.mlp import MLP
from .pinn.windows import Windows

_STEPS = {"gauss-newton": 100, "adam": 4000, "lbfgs": 4000}


@dataclasses.dataclass(frozen=True)
class Stage:
    """One stage of training.

    Attributes:
        optimiser: `"gauss-newton"`, `"adam"`, `"lbfgs"`, or any optax optimiser.
        steps: The most steps.
        physics: The weight of the equations' loss against the data's. Zero fits the data first. Infinity
            holds the residual at zero throughout, which takes Gauss-Newton on windows.
        horizon: The share of the observations, from the start, that it trains on.
        ease: Factors on parameters that make the physics easier for now, as in `{"kla": 0.1}`.
        adapt: Whether the weights of the losses adapt to keep them in balance.
        learning_rate: Adam's first step, which decays a hundredfold over the stage.
    """

    optimiser: Any = "gauss-newton"
    steps: int | None = None
    physics: float = math.inf
    horizon: float = 1.0
    ease: Mapping[str, float] = dataclasses.field(default_factory=dict)
    adapt: bool = False
    learning_rate: float = 3e-3

    def __post_init__(self) -> None:
        if isinstance(self.optimiser, str) and self.optimiser not in _STEPS:
            raise ValueError(f"There is no optimiser {self.optimiser!r}. {suggest(self.optimiser, _STEPS)}")
        if not (self.physics >= 0 and 0 < self.horizon <= 1 and self.max_steps > 0):
            raise ValueError(f"{self} needs physics >= 0, a horizon in (0, 1] and at least one step.")
        if self.is_exact and (self.optimiser != "gauss-newton" or self.ease):
            raise ValueError(
                "Adam, L-BFGS and `ease` need a finite weight on the physics, such as physics=1."
            )

    @property
    def is_exact(self) -> bool:
        """Whether it holds the residual at zero."""
        return self.physics == math.inf

    @property
    def name(self) -> str:
        """Its optimiser, for the history."""
        return self.optimiser if isinstance(self.optimiser, str) else "optax"

    @property
    def max_steps(self) -> int:
        """The most steps, by default its optimiser's."""
        return _STEPS.get(self.name, _STEPS["adam"]) if self.steps is None else self.steps


@dataclasses.dataclass(frozen=True)
class PINN:
    """Settings for `fit(..., method=PINN(...))`. The defaults are those of `method="pinn"`.

    Attributes:
        network: `Windows()` or `MLP()`.
        stages: The curriculum, in order.
    """

    network: Windows | MLP = dataclasses.field(default_factory=Windows)
    stages: Sequence[Stage] = (Stage(),)

    def __post_init__(self) -> None:
        if not self.stages or self.stages[-1].horizon < 1 or self.stages[-1].ease:
            raise ValueError("The last stage must train on all the data and the true physics.")
        if isinstance(self.network, MLP) and any(stage.is_exact for stage in self.stages):
            raise ValueError("An MLP needs stages with a finite weight on the physics, as in `PINN.paper()`.")

    @classmethod
    def paper(cls, adam: int = 4000, lbfgs: int = 4000, **network: int) -> "PINN":
        """The recipe of Li, Spelman and Sansalone (2024): one MLP, adaptive weights, Adam and then L-BFGS."""
        stages = (
            Stage("adam", adam, physics=1.0, adapt=True),
            Stage("lbfgs", lbfgs, physics=1.0, adapt=True),
        )
        return cls(MLP(**network), stages)


@dataclasses.dataclass(frozen=True)
class Solver:
    """Settings for `fit(..., method=Solver(...))`. The defaults are those of `method="solver"`.

    Attributes:
        solver: An adaptive diffrax solver, in place of the one chosen from the model.
        tolerance: The relative error allowed in a step.
        steps: The most steps of least squares.
    """

    solver: Any = None
    tolerance: float | None = None
    steps: int = 100
