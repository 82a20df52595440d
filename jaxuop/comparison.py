"""Train several methods on one problem, and score them on data that none of them saw."""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd

from .data.clock import as_index
from .data.columns import Table, columns_of
from .data.names import join_label, match, suggest
from .infer.fit import fit
from .infer.methods import PINN, Solver
from .infer.neural import NETWORK
from .infer.observations import gather, measured_columns
from .physics.kinetics import Kinetics
from .physics.model import Model
from .physics.neural import Hybrid, HybridIsotherm, NeuralODE
from .physics.neural.learner import learners
from .physics.sorption import Isotherm
from .report.comparison import FORECAST, TRAINING, Comparison, Entry
from .solve.integrate import SimulationError
from .solve.setup import Setup, Start

_BASELINES = {"MLP": "MLP", "lagged MLP": "LaggedMLP", "LSTM": "LSTM"}
_METHODS = (*_BASELINES, "neural ODE", "hybrid", "PINN", "solver")
# The rows at which the baselines see inputs that are given as functions or constants.
_ROWS = 1001


class Load(NamedTuple):
    """One set of inputs, as the user gave it and as a table in the model's units and on its clock."""

    given: Table
    table: pd.DataFrame
    """At the inputs' rows and at every time that is scored."""
    rows: np.ndarray


def compare(
    model: Model,
    inputs: Table,
    observed: Table,
    unknown: str | Sequence[str],
    start: Start = None,
    methods: str | Sequence[str] | Mapping[str, Any] = (*_BASELINES, "PINN"),
    *,
    split: Any = None,
    test: Table | None = None,
    loads: Mapping[str, tuple[Table, Table]] | None = None,
    time_input: bool | None = None,
    **settings: Any,
) -> Comparison:
    """Train each method on the same observations, and score it on the rest.

    With none of `split`, `test` and `loads`, the second half of the observed span is held back.

    Args:
        model: As for `fit`.
        inputs: As for `fit`, over the training and the forecast.
        observed: As for `fit`, for one experiment.
        unknown: As for `fit`.
        start: As for `fit`. It holds for `loads` too.
        methods: From `"MLP"`, `"lagged MLP"`, `"LSTM"`, `"neural ODE"`, `"hybrid"`, `"PINN"` and `"solver"`.
            Or labels mapped to these, to settings such as `PINN.paper()` or `learn.LSTM(width=8)`, or to
            models that hold a network.
        split: The last time to train on. The observations after it score the forecast.
        test: Other observations under the same inputs, to score the forecast on.
        loads: Further tests by name, each a pair of new inputs and the observations under them.
        time_input: Whether the baselines see the time as an input, by default only if no other varies.
        **settings: Further keywords of `fit`.
    """
    chosen = _chosen(methods)
    if isinstance(observed, list | tuple):
        raise ValueError("`compare` trains on one experiment. Give the others as `loads`, to test on.")
    if split is not None and test is not None:
        raise ValueError("Give `split` or `test`, and not both: each says what the forecast is scored on.")
    for name in (loads or {}).keys() & {TRAINING, FORECAST}:
        raise ValueError(f"A load cannot be called {name!r}, which is a span of the table. Rename it.")
    setup = _set_up(model, inputs, start, settings.get("origin"), observed, test)
    if split is not None or (test is None and not loads):
        observed, test = _split(setup, observed, split)
    samples = {TRAINING: _samples(setup, observed)}
    if test is not None:
        samples[FORECAST] = _samples(setup, test)
    runs = {TRAINING: _load(setup, inputs, pd.concat(samples.values()))}
    for name, (new_inputs, measured) in (loads or {}).items():
        other = _set_up(model, new_inputs, start, setup.clock.origin, measured)
        samples[name] = _samples(other, measured)
        runs[name] = _load(other, new_inputs, samples[name])

    contest = _Contest(setup, observed, unknown, samples[TRAINING], runs, time_input, settings)
    entries = {label: contest.enter(method) for label, method in chosen.items()}
    return Comparison(entries, samples, model.measurables, setup.clock)


@dataclasses.dataclass
class _Contest:
    """What every method is given."""

    setup: Setup
    observed: Table
    unknown: str | Sequence[str]
    samples: pd.DataFrame
    loads: dict[str, Load]
    time_input: bool | None
    settings: dict[str, Any]

    def enter(self, method: Any) -> Entry:
        """Train one method, and run it under every load."""
        names = [self.unknown] if isinstance(self.unknown, str) else list(self.unknown)
        if isinstance(method, str) and method in _BASELINES:
            from . import learn

            method = getattr(learn, _BASELINES[method])()
        elif method == "hybrid":
            method = _hybrid(self.setup.model)
        elif method == "neural ODE":
            method = self._black_box()
        began = time.perf_counter()
        if isinstance(method, Model):
            # The network stands in for the constants of the law that it corrects.
            learned = {name for one in learners(method) for name in one.parameters}
            kept = [name for name in names if name != NETWORK and match(name.split(".")[-1], learned) is None]
            kept = [] if isinstance(method, NeuralODE) else kept
            trained, predict = self._physical(method, [*kept, NETWORK], "solver")
        elif isinstance(method, str | PINN | Solver):
            trained, predict = self._physical(self.setup.model, names, method)
        else:
            trained, predict = self._baseline(method)
        seconds = time.perf_counter() - began
        return Entry(trained, {name: predict(name) for name in self.loads}, seconds)

    def _varying(self) -> list[str]:
        table = self.loads[TRAINING].table.loc[: self.samples["t"].max()]
        return [name for name in table if np.ptp(table[name]) > 1e-9 * abs(table[name]).max()]

    def _black_box(self) -> NeuralODE:
        model = self.setup.model
        states = [join_label(name, model.measurables[name]) for name in self.samples["sensor"].unique()]
        units = {spec.name: spec.unit for spec in model.inputs}
        inputs = [join_label(name, units[name]) for name in self._varying()]
        return NeuralODE(states, inputs, time_unit=model.time_unit)

    def _physical(self, model: Model, names: list[str], method: Any) -> tuple[Any, Callable]:
        start, is_black_box = self.setup.stated, isinstance(model, NeuralODE)
        settings: dict[str, Any] = {"origin": self.setup.clock.origin} | self.settings
        if is_black_box:
            start = {name: value for name, value in self.setup.given.items() if name in model.states} or None
        for key in settings.keys() & {"bounds", "priors"} if learners(model) else ():
            settings[key] = {name: ends for name, ends in (settings[key] or {}).items() if match(name, names)}

        def inputs(load: Load) -> Table:
            if not is_black_box:
                return load.given
            table = load.table.loc[load.rows]
            return table.set_axis(self.setup.clock.index(load.rows))

        first = self.loads[TRAINING]
        found = fit(model, inputs(first), self.observed, names, start, first.table.index, method, **settings)

        def predict(name: str) -> pd.DataFrame:
            load = self.loads[name]
            try:
                run = (
                    found.states if name == TRAINING else found.predict(inputs(load), start, load.table.index)
                )
            except SimulationError:
                return pd.DataFrame(index=load.table.index)
            return run.to_frame().set_axis(load.table.index)

        return found, predict

    def _baseline(self, network: Any) -> tuple[Any, Callable]:
        timed = not self._varying() if self.time_input is None else self.time_input

        def features(load: Load) -> pd.DataFrame:
            return load.table.assign(elapsed=load.table.index) if timed else load.table

        first = self.loads[TRAINING]
        targets = self.samples.pivot_table("value", "t", "sensor", sort=False).sort_index()
        trained = dataclasses.replace(network).fit(features(first).loc[first.rows], targets)
        return trained, lambda name: trained.predict(features(self.loads[name]))


def _chosen(methods: Any) -> dict[str, Any]:
    """Each method by its label, with names in their own spelling."""

    def checked(method: Any) -> Any:
        if isinstance(method, str) and (name := match(method, _METHODS)):
            return name
        if isinstance(method, PINN | Solver | Model) or hasattr(type(method), "weight_count"):
            return method
        raise ValueError(f"There is no method {method!r}. {suggest(str(method), _METHODS)}")

    if not methods:
        raise ValueError(f"`methods` is empty. {suggest('', _METHODS)}")
    if isinstance(methods, Mapping):
        return {label: checked(method) for label, method in methods.items()}
    listed = map(checked, methods if isinstance(methods, list | tuple) else [methods])
    return {method if isinstance(method, str) else type(method).__name__: method for method in listed}


def _hybrid(model: Model) -> Model:
    """The model with a network on each of its laws."""

    def wrap(node: Any) -> Any:
        if isinstance(node, Kinetics):
            return Hybrid(node)
        return HybridIsotherm(node) if isinstance(node, Isotherm) else node

    if learners(model):
        return model
    return jax.tree.map(wrap, model, is_leaf=lambda node: isinstance(node, Kinetics | Isotherm))


def _set_up(model: Model, inputs: Table, start: Start, origin: Any, *tables: Table | None) -> Setup:
    if not isinstance(model, Model):
        raise ValueError(f"Expected a model, such as Tank(kinetics, volume), not {type(model).__name__}.")
    columns = [c for table in tables if table is not None for c in measured_columns(model, table)[0].values()]
    seen = [c.index[~np.isnan(c.numeric())] for c in columns if c.index is not None]
    return Setup.of(model, inputs, start, None, origin, [index for index in seen if len(index)])


def _samples(setup: Setup, table: Table) -> pd.DataFrame:
    """A row for each observation, in the model's units and on its clock."""
    found = gather(setup.model, [measured_columns(setup.model, table)], [setup.clock], None, None)
    return pd.DataFrame({"sensor": found.per_sample(found.names), "t": found.times, "value": found.values})


def _split(setup: Setup, observed: Table, split: Any) -> tuple[Table, Table]:
    """The observations up to a time, and those after it."""
    clock, times = setup.clock, np.asarray(_samples(setup, observed)["t"])
    columns = [c for c in columns_of(observed, "the observations").values() if c.index is not None]
    last = (times.min() + times.max()) / 2
    if split is not None:
        # A bare number counts as the observations' own times do.
        index = as_index([split]).rename(columns[0].index.name)  # pyright: ignore[reportOptionalMemberAccess]
        last = clock.numbers(index, "`split`")[0]
    if not times.min() <= last < times.max():
        raise ValueError(
            f"`split` is {clock.show(last)}, but the observations run from {clock.show(times.min())} to "
            f"{clock.show(times.max())}. Leave some on each side of it."
        )
    series = {column.label: pd.Series(column.values, column.index) for column in columns}
    early = {label: clock.numbers(one.index, "the observations") <= last for label, one in series.items()}
    return (
        {label: one[early[label]] for label, one in series.items()},
        {label: one[~early[label]] for label, one in series.items()},
    )


def _load(setup: Setup, given: Table, samples: pd.DataFrame) -> Load:
    signals = setup.signals
    rows = (
        np.unique(signals.rows)
        if len(signals.rows) > 2
        else np.linspace(signals.edges[0], signals.edges[-1], _ROWS)
    )
    times = np.union1d(rows, samples["t"])
    pieces, _, places = signals.pieces(times)
    return Load(
        given, pd.DataFrame(pieces.final[places], pd.Index(times, name="t"), list(signals.names)), rows
    )
