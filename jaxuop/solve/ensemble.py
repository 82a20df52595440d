"""Many runs of one model, over parameters or influents, on every core, device and machine at hand."""

import dataclasses
import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from ..data.columns import Table
from ..physics.model import Model
from .cores import available_cores, serial_algebra
from .integrate import SimulationError
from .members import Members, Summary
from .run import Run
from .setup import Start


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
        workers: How many batches are under way at once: by default one for each core of a lone CPU device,
            and two on accelerators.
        max_gigabytes: The most memory that what is kept may take. A batch takes at most as much again.

    Raises:
        ValueError: For a mistake in the arguments, or if every member fails.
    """
    if workers is not None and workers < 1:
        raise ValueError(f"`workers` is {workers}, but must be at least 1.")
    table = _table(model, inputs, parameters)
    members = Members(model, inputs, table, start, times, origin, tolerance, keep, summary)
    first, kept = members.blank, members.kept
    shape = (len(table), len(first.t), len(kept))
    if (size := 8e-9 * math.prod(shape)) > max_gigabytes:
        raise ValueError(
            f"Keeping {shape[2]} quantities at {shape[1]} times for {shape[0]} members takes "
            f"{size:.3g} GB, over the limit of {max_gigabytes:g}. "
            "Name fewer in `keep`, give a `summary`, or raise `max_gigabytes`."
        )
    values, outcomes = np.empty(shape), []
    with serial_algebra():
        for place, (found, outcome) in enumerate(_spread(members, max_gigabytes, workers)):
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


def _spread(members: Members, max_gigabytes: float, workers: int | None) -> Iterator[tuple[np.ndarray, Any]]:
    """What `members.run` gives for every member in order, whichever process ran it."""
    size, processes = members.batch_size(max_gigabytes), jax.process_count()
    own = jax.process_index() * size
    rounds = range(0, len(members.table), size * processes)
    first, *later = (range(begin + own, begin + own + size) for begin in rounds)
    pool = ThreadPoolExecutor(workers or _workers())
    try:
        # The first batch compiles the program, which the others would only do again.
        for batch in itertools.chain([members.run(first)], pool.map(members.run, later)):
            for values, outcomes in _from_all(*batch) if processes > 1 else [batch]:
                yield from zip(values, outcomes, strict=False)
    finally:
        pool.shutdown(cancel_futures=True)


def _workers() -> int:
    if jax.default_backend() != "cpu":
        return 2  # One queues the next batch while the other waits for its own, so the devices never idle.
    return available_cores() if jax.local_device_count() == 1 else 1


def _from_all(values: np.ndarray, outcomes: list[Any]) -> list[tuple[np.ndarray, list[Any]]]:
    """Each process's batch."""
    from jax.experimental.multihost_utils import process_allgather

    text = json.dumps(outcomes).encode()
    # A length that is a power of two seldom changes, and so is seldom compiled.
    longest = 2 ** int(np.max(process_allgather(np.array(len(text))))).bit_length()
    texts = process_allgather(np.frombuffer(text.ljust(longest), np.uint8))
    everyone = process_allgather(values) if values.size else [values] * len(texts)
    return [(part, json.loads(text.tobytes())) for part, text in zip(everyone, texts, strict=True)]
