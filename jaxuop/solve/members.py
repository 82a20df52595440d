"""The members of an ensemble, run a batch at a time on this process's devices."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from ..data.names import listed
from ..data.signals import Pieces
from ..physics.bed import Bed
from ..physics.model import Model
from ..physics.plant import Plant
from ..physics.tank import Tank
from .batches import CHUNK, begin_together, run_together
from .choice import stepper_for
from .march import Marcher
from .run import Run
from .setup import Setup, Start
from .simulate import simulate

Summary = Callable[[Model, Run], Mapping[str, Any]]

# A CPU takes a batch's members in turn, so it gains nothing from a large one.
_CPU_BATCH = 4
# Of an accelerator's memory, the share for one copy of a batch's states and readings.
_DEVICE_SHARE = 0.2


def _kept(model: Model, keep: str | Sequence[str] | None, summary: Summary | None) -> Sequence[str]:
    if keep is not None or summary is not None:
        return listed(keep)
    if not isinstance(plant := model.core, Plant):
        return list(model.measurables)
    tanks = {f"{name}.{held}" for name in plant.of_kind(Tank) for held in plant.kinetics.species}
    usual = plant.measurables
    return [
        name
        for name in model.measurables
        if name in tanks or name.startswith("effluent.") or name not in usual
    ]


class _Job(NamedTuple):
    """What compiled code needs to run one member."""

    values: Any
    mean: Any
    named: Any
    chosen: Any
    pieces: Pieces
    rows: Any

    @classmethod
    def of(cls, setup: Setup, same_inputs: "_Job | None" = None) -> "_Job":
        pieces, *_, rows = same_inputs[-2:] if same_inputs else setup.signals.pieces(setup.times)
        states = setup.model.states
        given = (
            np.array([name in setup.given for name in states]),
            np.array([setup.given.get(name, 0.0) for name in states], float),
        )
        return cls(setup.values, setup.mean, *given, pieces, rows)


@dataclasses.dataclass
class Members:
    """The arguments of `ensemble`, with a row of `table` for each member."""

    model: Model
    inputs: Any
    table: pd.DataFrame
    start: Start
    times: Any
    origin: Any
    tolerance: float | None
    keep: str | Sequence[str] | None
    summary: Summary | None

    def arguments(self, place: int) -> tuple:
        inputs = self.inputs[place] if isinstance(self.inputs, list | tuple) else self.inputs
        return self.model.replace(self.table.iloc[place].to_dict()), inputs, self.start, self.times

    def setup(self, place: int, like: Setup | None = None) -> Setup | str:
        """A member's setup, or why it has none. Inputs that it shares with `like` are not read again."""
        try:
            model, inputs, start, times = self.arguments(place)
            if like is None or inputs is not self.inputs or isinstance(model.core, Bed):
                setup = Setup.of(model, inputs, start, times, self.origin)
            else:
                setup = like.with_model(model)
            setup.is_steady  # noqa: B018
        except ValueError as error:
            return str(error)
        return setup

    @functools.cached_property
    def first(self) -> Setup:
        """The first member that can be run, whose form the batches have."""
        setups = map(self.setup, range(len(self.table)))
        if (found := next((setup for setup in setups if isinstance(setup, Setup)), None)) is None:
            raise ValueError(f"No member can be run. The first: {self.setup(0)}")
        return found

    @functools.cached_property
    def job(self) -> _Job:
        return _Job.of(self.first)

    @functools.cached_property
    def blank(self) -> Run:
        """A run with the members' names and times."""
        return self.first.result(np.zeros(0))

    @functools.cached_property
    def kept(self) -> list[int]:
        """The columns of a run that the user keeps."""
        names = _kept(self.model, self.keep, self.summary)
        return [self.blank.names.index(self.blank.find(name)) for name in names]

    @property
    def fetched(self) -> tuple[str, ...]:
        """The columns that leave the device. A summary needs them all."""
        return self.blank.names if self.summary else tuple(self.blank.names[column] for column in self.kept)

    def run(self, places: range) -> tuple[np.ndarray, list[Any]]:
        """What is kept of some members, and for each its summary or why it failed."""
        setups = {place: self.setup(place, self.first) for place in places if place < len(self.table)}
        together = self._together(
            {place: setup for place, setup in setups.items() if isinstance(setup, Setup)}, len(places)
        )
        values, outcomes = np.full((len(places), len(self.first.times), len(self.kept)), np.nan), []
        for row, (place, setup) in enumerate(setups.items()):
            values[row], outcome = self._conclude(place, setup, together.get(place))
            outcomes.append(outcome)
        return values, outcomes

    def _conclude(self, place: int, setup: Setup | str, readings: np.ndarray | None) -> tuple[Any, Any]:
        if isinstance(setup, str):
            return np.nan, setup
        if readings is not None and not self.summary:
            return readings, {}
        run = self._alone(place) if readings is None else setup.result(readings)
        if isinstance(run, str):
            return np.nan, run
        figures = self.summary(setup.model, run) if self.summary else {}
        return run.values[:, self.kept], {name: float(value) for name, value in figures.items()}

    def _together(self, setups: dict[int, Setup], size: int) -> dict[int, np.ndarray]:
        """The fetched readings of those members that fit in one batch and succeed in it."""
        first, jobs = self.first, {}
        for place, setup in setups.items():
            if not np.array_equal(setup.times, first.times) or setup.clock != first.clock:
                raise ValueError(
                    f"Member {place} has other times than the first. Give `times` that all cover."
                )
            alike = (setup.system, setup.is_steady) == (first.system, first.is_steady)
            # A bed's mesh is refined for each member.
            if alike and not isinstance(self.model.core, Bed):
                job = _Job.of(setup, self.job if setup.signals is first.signals else None)
                jobs |= {place: job} if _shapes(job) == _shapes(self.job) else {}
        if not jobs:
            return {}
        # A short batch is filled up, so that one program serves all.
        filled = [*jobs.values(), *[next(iter(jobs.values()))] * (size - len(jobs))]
        marcher = Marcher(first.system, stepper_for(self.model, None, self.tolerance))
        *arguments, pieces, rows = zip(*filled, strict=True)
        values, *others = map(np.stack, arguments)
        starts, scales = begin_together(first.system, bool(first.is_steady), values, *others)
        pieces = jax.tree.map(lambda *leaves: np.stack(leaves, axis=1), *pieces)
        readings, ok = run_together(marcher, self.fetched, values, starts, scales, pieces)
        return {place: readings[rows[row], row] for row, place in enumerate(jobs) if ok[row]}

    def _alone(self, place: int) -> Run | str:
        """A plain run, which has the implicit solver to fall back on, and says why it fails."""
        try:
            return simulate(*self.arguments(place), origin=self.origin, tolerance=self.tolerance)
        except ValueError as error:
            return str(error)

    def batch_size(self, max_gigabytes: float) -> int:
        """How many members this process runs at once."""
        pieces, devices = self.job.pieces, jax.local_device_count()
        inputs, column = sum(leaf.nbytes for leaf in pieces), pieces.length.nbytes
        on_host = inputs + column * len(self.fetched)
        most = min(1e9 * max_gigabytes / on_host / devices, math.ceil(len(self.table) / jax.device_count()))
        if jax.default_backend() == "cpu":
            return devices * max(int(min(most, _CPU_BATCH)), 1)
        memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 4e9)
        on_device = on_host + CHUNK * self.job.chosen.nbytes
        return devices * max(int(min(most, _DEVICE_SHARE * memory / on_device)), 1)


def _shapes(job: _Job) -> list[tuple]:
    return [np.shape(leaf) for leaf in jax.tree.leaves(job)]
