"""Many runs of one model, over parameters or influents, on every core, device and machine at hand."""

import dataclasses
import functools
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float

from ..data.columns import Table
from ..data.signals import Pieces
from ..physics.bed import Bed
from ..physics.model import Model
from ..physics.plant import Plant
from ..physics.tank import Tank
from .choice import stepper_for
from .march import Marcher
from .run import Run
from .setup import Setup, Start, begin
from .simulate import SimulationError, simulate, traced_readings
from .steady import settle

Summary = Callable[[Model, Run], Mapping[str, Any]]

# A CPU takes a batch's members in turn, so it gains nothing from a large one.
_CPU_BATCH = 4
_NUMBERS_IN_A_BATCH = 2**26


@dataclasses.dataclass(frozen=True)
class Ensemble:
    """The members' runs. `ensemble["effluent.S_NH"]` has a row for each member, all NaN where it failed.

    Attributes:
        runs: What was kept of the runs, as one batch.
        table: A row for each member: its parameters, and what `summary` made of its run.
        failures: Why each member that failed did, by its place.
    """

    runs: Run
    table: pd.DataFrame
    failures: dict[int, str]

    def __getitem__(self, name: str) -> Float[np.ndarray, "members times"]:
        return self.runs[name]

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        shown = [f"  member {place}: {why}" for place, why in list(self.failures.items())[:5]]
        return "\n".join([f"Ensemble of {len(self)} members, of which {len(self.failures)} failed", *shown])

    @property
    def ok(self) -> Bool[np.ndarray, " members"]:
        """Whether each member succeeded."""
        return np.asarray(self.runs.ok)

    def quantiles(self, name: str, levels: Sequence[float] = (0.025, 0.5, 0.975)) -> pd.DataFrame:
        """Quantiles over the members that succeeded, at each time."""
        index = self.runs.clock.index(np.asarray(self.runs.t[0]))
        return pd.DataFrame(np.quantile(self[name][self.ok], levels, axis=0).T, index, list(levels))


def ensemble(
    model: Model,
    inputs: Table | Sequence[Table],
    parameters: pd.DataFrame | Mapping[str, Any] | None = None,
    start: Start = None,
    times: Any = None,
    *,
    keep: str | Sequence[str] | None = None,
    summary: Summary | None = None,
    origin: Any = None,
    tolerance: float | None = None,
    workers: int | None = None,
    max_gigabytes: float = 4.0,
) -> Ensemble:
    """Simulate a model for many parameter sets or influents. A member that fails spoils no other.

    Members go in batches under `vmap`, sharded over this process's devices. After
    `jax.distributed.initialize`, every process makes the same call, does its share and gets the whole result.

    Args:
        model: A unit or a plant.
        inputs: As for `simulate`, or a list with each member's.
        parameters: For each parameter that varies, a value for each member.
        start: As for `simulate`. By default each member starts at its own steady state.
        times: As for `simulate`. They must be given if the members' inputs have different ones.
        keep: What to keep of each run. By default everything; of a plant, its tanks' species and its
            effluent; and beside a `summary`, nothing.
        summary: A function of a member's model and its whole run that gives numbers by name, like `indices`.
        origin: As for `simulate`.
        tolerance: As for `simulate`.
        workers: How many batches run at once on a lone CPU device, by default one for each core.
        max_gigabytes: The most memory that what is kept may take.

    Raises:
        ValueError: For a mistake in the arguments, or if every member fails.
    """
    table = _table(model, inputs, parameters)
    members = _Members(model, inputs, table, start, times, origin, tolerance, summary)
    first = members.first.result(np.zeros(0))
    kept = [first.names.index(first.find(name)) for name in _kept(model, keep, summary)]
    shape = (len(table), len(first.t), len(kept))
    if (size := 8e-9 * math.prod(shape)) > max_gigabytes:
        raise ValueError(
            f"Keeping {shape[2]} quantities at {shape[1]} times for {shape[0]} members takes "
            f"{size:.3g} GB, over the limit of {max_gigabytes:g}. "
            "Name fewer in `keep`, give a `summary`, or raise `max_gigabytes`."
        )
    values, outcomes = np.empty(shape), []
    for place, (found, outcome) in zip(range(len(table)), _spread(members, kept, workers), strict=False):
        values[place] = found
        outcomes.append(outcome)
    failures = {place: outcome for place, outcome in enumerate(outcomes) if isinstance(outcome, str)}
    if len(failures) == len(table):
        raise SimulationError(f"Every member failed. The first: {failures[0]}")
    ok = np.array([place not in failures for place in range(len(table))])
    figures = pd.DataFrame([row if fine else {} for row, fine in zip(outcomes, ok, strict=True)], table.index)
    labels = (tuple(labels[column] for column in kept) for labels in (first.names, first.units))
    runs = Run(np.broadcast_to(first.t, shape[:2]), values, ok, *labels, clock=first.clock)  # pyright: ignore
    return Ensemble(runs, pd.concat([table, figures], axis=1), failures)


def _table(model: Model, inputs: Any, parameters: Any) -> pd.DataFrame:
    counts = {name: np.shape(values) for name, values in ({} if parameters is None else parameters).items()}
    for name in counts:
        model.find(name)
    counts |= {"the inputs": (len(inputs),)} if isinstance(inputs, list | tuple) else {}
    if len(shapes := set(counts.values())) != 1 or len(shape := shapes.pop()) != 1 or not shape[0]:
        raise ValueError(
            "Give `parameters` with one value for each member, a list of inputs, or both alike in length. "
            f"The shapes are {counts}."
        )
    if isinstance(parameters, pd.DataFrame):
        return parameters.astype(float)
    return pd.DataFrame(
        {name: np.asarray(values, float) for name, values in (parameters or {}).items()}, range(shape[0])
    )


def _kept(model: Model, keep: str | Sequence[str] | None, summary: Summary | None) -> Sequence[str]:
    if keep is not None or summary is not None:
        return [keep] if isinstance(keep, str) else list(() if keep is None else keep)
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
    def of(cls, setup: Setup) -> "_Job":
        pieces, _, rows = setup.signals.pieces(setup.times)
        states = setup.model.states
        given = (
            np.array([name in setup.given for name in states]),
            np.array([setup.given.get(name, 0.0) for name in states], float),
        )
        return cls(setup.values, setup.mean, *given, pieces, rows)


@dataclasses.dataclass
class _Members:
    model: Model
    inputs: Any
    table: pd.DataFrame
    start: Start
    times: Any
    origin: Any
    tolerance: float | None
    summary: Summary | None

    def arguments(self, place: int) -> tuple:
        inputs = self.inputs[place] if isinstance(self.inputs, list | tuple) else self.inputs
        return self.model.replace(self.table.iloc[place].to_dict()), inputs, self.start, self.times

    def setup(self, place: int) -> Setup | str:
        """A member's setup, or why it has none."""
        try:
            setup = Setup.of(*self.arguments(place), self.origin)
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

    def run(self, places: range, kept: list[int]) -> tuple[np.ndarray, list[Any]]:
        """What is kept of some members, and for each its summary or why it failed."""
        setups = {place: self.setup(place) for place in places if place < len(self.table)}
        runs = self._together(
            {place: one for place, one in setups.items() if isinstance(one, Setup)}, len(places)
        )
        values, outcomes = np.full((len(places), len(self.first.times), len(kept)), np.nan), []
        for row, (place, setup) in enumerate(setups.items()):
            run = setup if isinstance(setup, str) else runs[place] if place in runs else self._alone(place)
            if isinstance(run, str):
                outcomes.append(run)
                continue
            values[row] = run.values[:, kept]
            figures = self.summary(self.arguments(place)[0], run) if self.summary else {}
            outcomes.append({name: float(value) for name, value in figures.items()})
        return values, outcomes

    def _together(self, setups: dict[int, Setup], size: int) -> dict[int, Run]:
        """The runs of those members that fit in one batch and succeed in it."""
        first, jobs = self.first, {}
        for place, setup in setups.items():
            if not np.array_equal(setup.times, first.times) or setup.clock != first.clock:
                raise ValueError(
                    f"Member {place} has other times than the first. Give `times` that all cover."
                )
            # A bed's mesh is refined for each member.
            alike = (setup.system, setup.is_steady) == (first.system, first.is_steady)
            if (
                alike
                and not isinstance(self.model.core, Bed)
                and _shapes(job := _Job.of(setup)) == _shapes(self.job)
            ):
                jobs[place] = job
        if not jobs:
            return {}
        # A short batch is filled up, so that one program serves all.
        filled = [*jobs.values(), *[next(iter(jobs.values()))] * (size - len(jobs))]
        marcher = Marcher(first.system, stepper_for(self.model, None, self.tolerance))
        program = _program(marcher, tuple(first.model.measurables), bool(first.is_steady))
        readings, ok = jax.device_get(program(jax.tree.map(lambda *leaves: np.stack(leaves), *filled)))
        return {place: first.result(readings[row]) for row, place in enumerate(jobs) if ok[row]}

    def _alone(self, place: int) -> Run | str:
        """A plain run, which has the implicit solver to fall back on, and says why it fails."""
        try:
            return simulate(*self.arguments(place), origin=self.origin, tolerance=self.tolerance)
        except ValueError as error:
            return str(error)


def _shapes(job: _Job) -> list[tuple]:
    return [np.shape(leaf) for leaf in jax.tree.leaves(job)]


@functools.lru_cache(maxsize=16)
def _program(marcher: Marcher, names: tuple[str, ...], steady: bool) -> Callable[[_Job], tuple[Array, Array]]:
    def member(job: _Job) -> tuple:
        default = settle(marcher.system, job.values, job.mean) if steady else 0 * job.chosen
        state, scales = begin(marcher.system, job.values, job.mean, default, job.named, job.chosen)
        return traced_readings(marcher, names, job.values, scales, job.pieces, state, job.rows)

    if jax.local_device_count() == 1:
        return jax.jit(jax.vmap(member))
    mesh, split = jax.sharding.Mesh(jax.local_devices(), ("members",)), jax.sharding.PartitionSpec("members")
    return jax.jit(
        jax.shard_map(jax.vmap(member), mesh=mesh, in_specs=split, out_specs=split, check_vma=False)
    )


def _spread(members: _Members, kept: list[int], workers: int | None) -> Iterator[tuple[np.ndarray, Any]]:
    """What `members.run` gives for every member in order, whichever process ran it."""
    count, processes, on_cpu = len(members.table), jax.process_count(), jax.default_backend() == "cpu"
    numbers = len(members.job.pieces.length) * (
        len(members.job.chosen) + len(members.first.model.measurables)
    )
    most = min(max(_NUMBERS_IN_A_BATCH // numbers, 1), _CPU_BATCH if on_cpu else count)
    size = min(most, math.ceil(count / jax.device_count())) * jax.local_device_count()
    begins = [first + jax.process_index() * size for first in range(0, count, size * processes)]
    if workers is not None and workers < 1:
        raise ValueError(f"`workers` is {workers}, but must be at least 1.")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    pool = ThreadPoolExecutor(workers or (cores if on_cpu and jax.local_device_count() == 1 else 1))
    try:
        batches = (range(first, first + size) for first in begins)
        # The first batch compiles the program, which the others would only do again.
        rounds = [
            [members.run(next(batches), kept)],
            pool.map(functools.partial(members.run, kept=kept), batches),
        ]
        for batch in (batch for part in rounds for batch in part):
            for values, outcomes in _from_all(*batch) if processes > 1 else [batch]:
                yield from zip(values, outcomes, strict=False)
    finally:
        pool.shutdown(cancel_futures=True)


def _from_all(values: np.ndarray, outcomes: list[Any]) -> list[tuple[np.ndarray, list[Any]]]:
    """Each process's batch."""
    from jax.experimental.multihost_utils import process_allgather

    text = json.dumps(outcomes).encode()
    # A length that is a power of two seldom changes, and so is seldom compiled.
    longest = 2 ** int(np.max(process_allgather(np.array(len(text))))).bit_length()
    texts = process_allgather(np.frombuffer(text.ljust(longest), np.uint8))
    everyone = process_allgather(values) if values.size else [values] * len(texts)
    return [(part, json.loads(text.tobytes())) for part, text in zip(everyone, texts, strict=True)]
