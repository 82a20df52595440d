"""The result of a simulation."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float

from ..data.clock import Clock
from ..data.names import match, suggest
from .profiles import Profiles

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Run:
    """States and derived quantities over time. It is a pytree, so it passes through JAX's transformations.

    Attributes:
        t: The times, as numbers in the model's unit.
        values: A column for each of `names`.
        ok: Whether the integration succeeded. Only a traced call can give a run that did not.
        profiles: For a bed, what lies behind `x`, `field`, `bed_volumes` and `mass_balance_error`.
    """

    t: Float[Array | np.ndarray, "*batch times"]
    values: Float[Array | np.ndarray, "*batch times names"]
    ok: Bool[Array | np.ndarray, "*batch"]
    names: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    units: tuple[str | None, ...] = dataclasses.field(metadata={"static": True})
    clock: Clock = dataclasses.field(metadata={"static": True})
    profiles: Profiles | None = None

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

    @property
    def x(self) -> Float[Array | np.ndarray, "*batch places"]:
        """The distances from a bed's inlet at which its fields are given."""
        return self._bed().x

    @property
    def bed_volumes(self) -> Float[Array | np.ndarray, "*batch times"]:
        """The water that a bed has treated by each time, in volumes of the empty bed."""
        return self._bed().contents.bed_volumes

    @property
    def mass_balance_error(self) -> Float[Array | np.ndarray, "*batch"]:
        """The largest gap between what a bed was fed and what it holds or let pass, as a share."""
        return self._bed().mass_balance_error

    def field(self, name: str) -> Float[Array | np.ndarray, "*batch times places"]:
        """A bed's concentration `C` or loading `q`, at each of `t` and `x`."""
        fields = self._fields
        if self.find(name) not in fields:
            raise ValueError(f"{name!r} is no field of the bed. {suggest(name, fields)}")
        return self._bed().field(fields.index(self.find(name)))

    def plot_fields(self) -> "Figure":
        """A surface over time and length for each of a bed's fields."""
        from ..report.surfaces import plot_fields

        return plot_fields(self, self._fields)

    @property
    def _fields(self) -> tuple[str, ...]:
        return self.names[: 2 * self._bed().mesh.solutes]

    def _bed(self) -> Profiles:
        if self.profiles is None:
            raise ValueError("Only the run of a Bed has fields, bed volumes and a mass-balance error.")
        return self.profiles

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
