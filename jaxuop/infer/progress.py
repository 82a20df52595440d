"""The course of a fit: a bar while it runs, and a table afterwards."""

import sys
from typing import Any, Self

import pandas as pd
from tqdm import tqdm

from .unknowns import Point, Unknowns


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

    def record(self, values: Point, steps: int = 1, **losses: float) -> None:
        """Note the unknowns' values and the mean squared, scaled residuals after some steps."""
        self.steps += steps
        named = {f"{name} loss": float(loss) for name, loss in losses.items()}
        self.rows.append(
            {"step": self.steps, "stage": self.stage, **named, **dict(zip(self.names, values, strict=False))}
        )
        self.bar.set_postfix_str(f"{self.stage}, misfit {losses['data'] ** 0.5:.2g}", refresh=False)
        self.bar.update(steps)

    def history(self) -> pd.DataFrame:
        """A row for each record."""
        return pd.DataFrame(self.rows).set_index("step")
