"""The fitting problem, which every method shares: experiments, observations and unknowns."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int

from ..data.clock import Clock
from ..data.columns import Table
from ..data.names import listed, suggest
from ..data.signals import Pieces, Signals
from ..physics.bed import Bed
from ..physics.model import Model
from ..physics.neural.learner import with_weights
from ..physics.parameters import Range
from ..solve.integrate import require_start
from ..solve.resolution import finest, on_mesh
from ..solve.setup import Setup, Start, states_named
from ..solve.system import System
from .launch import Launch, Opening
from .neural import NETWORK, scale_networks, weight_unknowns
from .observations import Observations, Samples, gather, measured_columns
from .unknowns import Point, Unknown, Unknowns, bounded, by_unknown, parameter_unknown

_START = re.compile(r"(?:(?P<experiment>\d+)\.)?(?P<state>.+?)\s*\(\s*0\s*\)")
_MARK = -1e12

Readings = tuple[Float[np.ndarray, "pieces sensors"], Float[np.ndarray, "pieces directions sensors"]]


class Predictor(Protocol):
    """What a method of fitting supplies for each experiment."""

    def __call__(self, launch: Launch) -> Readings:
        """What the sensors read at the end of each piece, with derivatives. NaN if there is no solution."""
        ...

    def traceable(self) -> Callable[[Launch], Readings]:
        """The same for use inside a program, as it stands after a call. Its readings may have spare rows."""
        ...


@dataclasses.dataclass(frozen=True)
class Experiment:
    """One set of inputs and its start. Unlike a `Setup`, it holds only what can be stored."""

    model: Model
    signals: Signals
    clock: Clock
    times: Float[np.ndarray, " times"]
    given: dict[str, float]
    members: Int[np.ndarray, " own"]
    """Which of the unknowns it depends on."""
    opening: Opening

    @functools.cached_property
    def setup(self) -> Setup:
        """The experiment at the first guess."""
        system, values = System.of(self.model, self.signals.names, self.signals.dosed)
        return Setup(
            self.model, system, values, self.signals, self.opening.mean, self.clock, self.times, self.given
        )

    def launch(self, unknowns: Unknowns, point: Point) -> Launch:
        """The experiment at a point of the search."""
        values, slopes = unknowns.values(point)[self.members], unknowns.slopes(point)[self.members]
        return self.opening.launch(self.setup.system, self.setup.is_steady, values, slopes)


@dataclasses.dataclass(frozen=True)
class Problem:
    """Find the unknowns with which the experiments reproduce the observations."""

    experiments: tuple[Experiment, ...]
    observations: Observations
    unknowns: Unknowns
    used: Bool[np.ndarray, " samples"]
    """False for the samples of a burn-in."""

    def until(self, horizon: float) -> "Problem":
        """The problem with only the samples in this share of each experiment's observed span."""
        times, used = self.observations.times, self.used.copy()
        for place in range(len(self.experiments)):
            own = (self.observations.experiment == place) & self.used
            if horizon < 1 and own.any():
                used &= ~own | (times <= np.quantile(times[own], horizon))
        return dataclasses.replace(self, used=used)

    @functools.cached_property
    def schedules(self) -> list[tuple[Pieces, Any, Any, Any]]:
        """For each experiment: its pieces, its samples, and the piece and the sensor of each of those."""
        sensor, schedules = self.observations.arrays.sensor, []
        for place, experiment in enumerate(self.experiments):
            own = np.flatnonzero((self.observations.experiment == place) & self.used)
            pieces, _, rows = experiment.signals.pieces(
                np.append(self.observations.times[own], experiment.signals.edges[0])
            )
            schedules.append((pieces, own, rows[:-1], sensor[own]))
        return schedules

    def model_at(self, point: Point) -> Model:
        """The model with the parameters of a point."""
        members = self.unknowns.members
        values = self.unknowns.values(point).clip([m.low for m in members], [m.high for m in members])
        return _assign(self.experiments[0].model, members, values)


def _assign(model: Model, members: Sequence[Unknown], values: Any, check: bool = True) -> Model:
    """The model with these values of the unknowns that are its parameters or its weights."""
    pairs = list(zip(members, values, strict=True))
    model = model.replace({m.name: value for m, value in pairs if not (m.states or m.is_weight)}, check=check)
    weights = np.array([value for member, value in pairs if member.is_weight])
    return with_weights(model, weights) if len(weights) else model


def pose(
    model: Model,
    inputs: Table | Sequence[Table],
    observed: Table | Sequence[Table],
    unknown: str | Sequence[str],
    start: Start | Sequence[Start],
    times: Any,
    origin: Any,
    settings: Mapping[str, Any],
) -> Problem:
    """Check a user's arguments to `fit`. `settings` holds its `bounds`, `priors`, `noise` and `limits`."""
    if not isinstance(model, Model):
        raise ValueError(f"Expected a model, such as Tank(kinetics, volume), not {type(model).__name__}.")
    several: Any = observed if isinstance(observed, list | tuple) else [observed]
    tables = [measured_columns(model, table) for table in several]
    count = len(tables)
    several_times = count > 1 and isinstance(times, list | tuple) and np.ndim(times[0]) == 1
    arguments = zip(
        tables,
        _each(inputs, count, "inputs"),
        _each(start, count, "start"),
        times if several_times else [times] * count,
        strict=True,
    )
    setups = [
        Setup.of(model, given, first, when, origin, _observed_times(found))
        for (found, _), given, first, when in arguments
    ]
    if isinstance(model.core, Bed):
        mesh = finest(setup.model for setup in setups)
        setups = [setup.with_model(on_mesh(setup.model, mesh)) for setup in setups]
    observations = gather(
        model, tables, [setup.clock for setup in setups], settings["noise"], settings["limits"]
    )

    names = listed(unknown)
    if not names:
        raise ValueError(f"`unknown` is empty. Name what to estimate. {suggest('', model.parameters)}")
    weights = []
    if NETWORK in names and NETWORK not in model.parameters:
        weights, names = weight_unknowns(model, observations), [name for name in names if name != NETWORK]
        setups = scale_networks(setups, observations)
    bounds, priors = (by_unknown(settings[key], names, key) for key in ("bounds", "priors"))
    members = [
        _start_unknown(found, setups, bounds.get(name), priors.get(name))
        if (found := _START.fullmatch(name))
        else parameter_unknown(model, name, bounds.get(name), priors.get(name))
        for name in names
    ]
    if len({member.name for member in members}) < len(members):
        raise ValueError(f"`unknown` names something twice: {names}. Keep one of each.")
    members += weights

    experiments, used = [], np.ones(len(observations.values), bool)
    for place, setup in enumerate(setups):
        starts = {
            s: m.guess for m in members if m.experiment in (None, place) and not m.is_shift for s in m.states
        }
        setup = dataclasses.replace(setup, given=setup.given | starts)
        shifts = _shifts(setup, place)
        members += shifts
        if any(len(shift.states) > 1 for shift in shifts):
            own = observations.experiment == place
            used &= ~own | (observations.times >= _end_of_burn_in(setup, observations.times[own]))
        experiments.append(_experiment(setup, members, place))
    return Problem(tuple(experiments), observations, Unknowns(tuple(members)), used)


def _each(argument: Any, count: int, what: str) -> Sequence[Any]:
    if not isinstance(argument, list | tuple):
        return [argument] * count
    if len(argument) != count:
        raise ValueError(
            f"`{what}` lists {len(argument)} experiments and `observed` {count}. Give one for each."
        )
    return argument


def _observed_times(columns: Mapping[str, Any]) -> list[Any]:
    """The times at which something was observed. A row of NaN may lie outside the inputs."""
    seen: dict[int, tuple] = {}
    for column in columns.values():
        earlier = seen.get(id(column.index), (None, False))[1]
        seen[id(column.index)] = column.index, earlier | ~np.isnan(column.numeric())
    return [index[present] for index, present in seen.values() if present.any()] or [
        index for index, _ in seen.values()
    ]


def _start_unknown(found: re.Match, setups: Sequence[Setup], bounds: Any, prior: Any) -> Unknown:
    """The unknown for a name such as `S_S(0)`, or `2.S_S(0)` for the second experiment alone."""
    experiment = int(found["experiment"]) - 1 if found["experiment"] else None
    if experiment is not None and not 0 <= experiment < len(setups):
        raise ValueError(f"{found[0]!r} names no experiment: they count from 1 to {len(setups)}.")
    setup = setups[experiment or 0]
    names = list(setup.model.states)
    states = states_named(setup.model, found["state"])
    if not states:
        raise ValueError(f"{found[0]!r} names no state. {suggest(found['state'], names)}")
    if not setup.given and setup.model.needs_start(setup.mean_inputs):
        setup = dataclasses.replace(setup, given={states[0]: 0.0})
    state, scales = setup.start()
    places = [names.index(name) for name in states]
    name = f"{found['experiment']}." * (experiment is not None) + (
        states[0] if len(states) == 1 else found["state"]
    )
    unknown = Unknown(
        f"{name}(0)", require_start(state)[places].mean(), states=tuple(states), experiment=experiment
    )
    size = float(np.asarray(scales)[places].mean())
    return bounded(
        unknown, Range(setup.model.states[states[0]] or ""), bounds, prior, size if size > 1e-12 else 1.0
    )


def _shifts(setup: Setup, place: int) -> list[Unknown]:
    """A record does not begin at its steady state, so each species may start away from it."""
    groups: dict[str, list[str]] = {}
    for name in setup.model.states if setup.is_steady else ():
        if name not in setup.given:
            groups.setdefault(name.rpartition(".")[2], []).append(name)
    return [
        Unknown(f"{name}(0)", 0.0, "", -1.0, np.inf, 1.0, (0.0, 1.0), tuple(states), place, is_shift=True)
        for name, states in groups.items()
    ]


def _end_of_burn_in(setup: Setup, times: Samples) -> float:
    """In a plant a shift moves all units alike, so the differences between them need time to wash out."""
    first = setup.signals.edges[0]
    return first + min(
        sum(setup.model.retention_times(setup.mean_inputs).values()), (times.max() - first) / 5
    )


def _experiment(setup: Setup, members: Sequence[Unknown], place: int) -> Experiment:
    own = {index: member for index, member in enumerate(members) if member.experiment in (None, place)}
    model = _assign(setup.model, list(own.values()), [member.guess for member in own.values()])
    values = System.of(model, ())[1]
    # With each unknown parameter set to a mark of its own, the model's numbers show where it lies among them.
    marked = System.of(_assign(model, list(own.values()), _MARK - np.array(list(own)), check=False), ())[1]
    sets_values = np.array([marked == _MARK - index for index in own])
    states = list(model.states)
    touches = np.array([[name in member.states for name in states] for member in own.values()])
    is_shift = np.array([[member.is_shift] for member in own.values()])
    sets_states = touches & ~is_shift
    if (sets_states.sum(axis=0) > 1).any():
        raise ValueError(
            f"Two unknowns set the start of {states[sets_states.sum(axis=0).argmax()]}. Keep one."
        )
    opening = Opening(
        values * ~sets_values.any(axis=0),
        setup.mean,
        np.array([name in setup.given for name in states]),
        np.array([setup.given.get(name, 0.0) for name in states], float) * ~sets_states.any(axis=0),
        *(selection.astype(float) for selection in (sets_values, sets_states, touches & is_shift)),
    )
    return Experiment(
        model, setup.signals, setup.clock, setup.times, setup.given, np.array(list(own)), opening
    )
