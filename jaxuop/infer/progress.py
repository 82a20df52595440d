"""The course of a fit: a bar while it runs, and a table afterwards."""

import operator
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float
from tqdm import tqdm

from ..solve.compiled import room_for, with_row
from .unknowns import Point, Unknowns


class Log(NamedTuple):
    """The steps of a compiled search, kept on its device until it ends."""

    values: Float[np.ndarray, "steps unknowns"]
    losses: dict[str, Float[np.ndarray, " steps"]]
    length: Any

    @classmethod
    def of(cls, steps: int, unknowns: int, losses: Sequence[str]) -> "Log":
        """An empty log with room for these."""
        room = room_for(steps)
        return cls(np.zeros((room, unknowns)), dict.fromkeys(losses, np.zeros(room)), np.zeros((), int))

    def noting(self, values: Point, **losses: Any) -> "Log":
        """With one more step."""
        values, losses = with_row(self[:2], self.length, (values, losses))
        return Log(values, losses, self.length + 1)


class Progress:
    """Records each step. The bar shows in a terminal or a notebook, once a fit has taken a moment."""

    def __init__(self, unknowns: Unknowns | None = None, show: bool | None = False) -> None:
        if show is None:
            show = sys.stderr.isatty() or "ipykernel" in sys.modules
        self.names = [member.name for member in unknowns.members if member.is_reported] if unknowns else []
        self.stage = ""
        self.steps = 0
        self.rows: list[dict[str, Any]] = []
        self.bar = tqdm(desc="fit", unit=" steps", disable=not show, delay=0.3, leave=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.bar.close()

    def noting(self, values: Point, steps: int = 1, **losses: Any) -> Self:
        """Note the unknowns' values and the mean squared, scaled residuals after some steps."""
        self.steps += steps
        named = {f"{name} loss": float(loss) for name, loss in losses.items()}
        self.rows.append(
            {"step": self.steps, "stage": self.stage, **named, **dict(zip(self.names, values, strict=False))}
        )
        self.bar.set_postfix_str(f"{self.stage}, misfit {named['data loss'] ** 0.5:.2g}", refresh=False)
        self.bar.update(steps)
        return self

    def take(self, log: Log) -> None:
        """Note the steps of a compiled search."""
        for step in range(log.length):
            values, losses = jax.tree.map(operator.itemgetter(step), log[:2])
            self.noting(values, **losses)

    def history(self) -> pd.DataFrame:
        """A row for each record."""
        return pd.DataFrame(self.rows).set_index("step")
