"""The result of a simulation."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import equinox as eqx
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float

from ..data.clock import Clock
from ..data.names import match, suggest

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Run(eqx.Module):
    """States and derived quantities over time. It is a pytree, so it passes through JAX's transformations.

    Attributes:
        t: The times, as numbers in the model's unit.
        values: A column for each of `names`.
        ok: Whether the integration succeeded. Only a traced call can give a run that did not.
    """

    t: Float[Array | np.ndarray, "*batch times"]
    values: Float[Array | np.ndarray, "*batch times names"]
    ok: Bool[Array | np.ndarray, "*batch"]
    names: tuple[str, ...] = eqx.field(static=True)
    units: tuple[str | None, ...] = eqx.field(static=True)
    clock: Clock = eqx.field(static=True)

    def __getitem__(self, name: str) -> Any:
        return self.values[..., self.names.index(self.find(name))]

    def __repr__(self) -> str:
        shown = ", ".join(self.names[:20]) + ", ..." * (len(self.names) > 20)
        return f"Run({self.t.shape[-1]} times; {shown})"

    def __contains__(self, name: str) -> bool:
        return match(name, self.names) is not None

    @property
    def origin(self) -> pd.Timestamp | None:
        """The datetime at which `t` is zero, if the inputs had datetimes."""
        return self.clock.origin

    def find(self, name: str) -> str:
        """The run's own spelling of a name."""
        found = name if name in self.names else match(name, self.names)
        if found is None:
            raise ValueError(f"The run has no {name!r}. {suggest(name, self.names)}")
        return found

    def to_frame(self) -> pd.DataFrame:
        """A table indexed by time, with datetimes if the inputs had them."""
        if self.values.ndim > 2:
            raise ValueError(
                "This run is a batch. Pick one member, as in `jax.tree.map(lambda x: x[0], run)`."
            )
        return pd.DataFrame(np.array(self.values), self.clock.index(np.asarray(self.t)), list(self.names))

    def plot(self, names: str | Sequence[str] | None = None) -> "Figure":
        """A panel for each name, by default for those that vary."""
        from ..report.plots import plot_run

        return plot_run(self, names)
