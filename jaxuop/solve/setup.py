"""A user's model, inputs, start and times, checked and put into the form that compiled code takes."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float

from ..data.clock import Clock, as_index
from ..data.columns import Table, columns_of
from ..data.names import match, split_label, suggest
from ..data.signals import Signals, signals
from ..data.units import conversion
from ..physics.bed import Bed
from ..physics.model import Inputs, Model, State
from .compiled import is_traced, program
from .cores import serial_algebra
from .profiles import Profiles
from .resolution import first_mesh, regridded
from .run import Run
from .steady import settle
from .system import InputVector, System, Values

Start = Mapping[str, Any] | pd.Series | None


@dataclasses.dataclass(frozen=True)
class Setup:
    """A model under its inputs, from its start."""

    model: Model
    system: System
    values: Values
    signals: Signals
    mean: InputVector
    clock: Clock
    times: Float[np.ndarray, " times"]
    """The times that the user wants results for."""
    given: dict[str, Any]
    """The start states that the user named."""
    stated: Start = None
    """The same, as the user gave them."""

    @classmethod
    def of(
        cls,
        model: Model,
        inputs: Table,
        start: Start = None,
        times: Any = None,
        origin: Any = None,
        observed: Sequence[pd.Index] = (),
    ) -> "Setup":
        """Check the arguments of a simulation. `observed` holds further times that the inputs must cover."""
        if not isinstance(model, Model):
            raise ValueError(f"Expected a model, such as Tank(kinetics, volume), not {type(model).__name__}.")
        columns = columns_of(inputs, "the inputs")
        asked = [] if times is None else [as_index(times)]
        if asked and not len(asked[0]):
            raise ValueError("`times` is empty. Leave it out to get the inputs' times.")
        sampled = [column.index for column in columns.values() if column.index is not None]
        clock = Clock.for_times(model.time_unit, [*sampled, *observed, *asked], origin)
        # Bare numbers in `times` are on the model's clock, as `run.t` is.
        reader = dataclasses.replace(clock, origin_is_stated=clock.origin is not None)
        wanted = [reader.numbers(index, "`times`") for index in asked]
        seen = [clock.numbers(index, "the observations") for index in observed]
        needed = np.concatenate(wanted + seen) if wanted or seen else None
        specs = model.inputs
        gathered = signals(columns, specs, model.states, clock, needed)
        for numbers in seen:
            gathered.require_within(numbers, "the observations", clock)
        if wanted:
            gathered.require_within(wanted[0], "`times`", clock)
        elif len(gathered.rows):
            wanted = [gathered.rows]
        else:
            wanted = [
                np.union1d(np.linspace(gathered.edges[0], gathered.edges[-1], 201), np.concatenate(seen))
            ]
        mean = gathered.mean(specs)
        with jax.ensure_compile_time_eval():
            model.core.check_inputs(model.core_inputs(gathered.at_edges()))
        if isinstance(model.core, Bed):
            model = first_mesh(model, gathered, mean, _given(model, start))
        system, values = System.of(model, gathered.names, gathered.dosed)
        return cls(model, system, values, gathered, mean, clock, wanted[0], _given(model, start), start)

    def with_model(self, model: Model) -> "Setup":
        """The same problem for the model with other values, or its bed on another mesh."""
        system, values = System.of(model, self.signals.names, self.signals.dosed)
        stated = self.given if regridded(self.model, self.given) is not None else self.stated
        return dataclasses.replace(
            self, model=model, system=system, values=values, given=_given(model, stated)
        )

    @property
    def mean_inputs(self) -> Inputs:
        """The mean load, by name."""
        return self.system.named(self.mean)

    @functools.cached_property
    def is_steady(self) -> Any:
        """Whether the start states that the user did not name are those of the steady state."""
        if len(self.given) == len(self.model.states) or isinstance(self.model.core, Bed):
            return False
        with jax.ensure_compile_time_eval():
            steady = self.model.starts_steady(self.mean_inputs)
            if isinstance(steady, jax.core.Tracer):
                return steady
            if not self.given and self.model.needs_start(self.mean_inputs):
                raise ValueError(
                    "With no flow there is no steady state to start from. Give `start`, as in "
                    f"start={{{next(iter(self.model.states))!r}: 10}}; the states left out start at zero."
                )
        return bool(steady)

    @functools.cached_property
    def beginning(self) -> tuple[State, State]:
        """`start` at the model's own values."""
        return self.start()

    def start(self, values: Values | None = None) -> tuple[State, State]:
        """The start state and the scale of each state. The start is NaN where no steady state was found."""
        values = self.values if values is None else values
        names = self.model.states
        default: Any = np.zeros(len(names))
        if self.is_steady is not False:
            with serial_algebra():
                default = jax.block_until_ready(settle(self.system, values, self.mean))
        if isinstance(self.is_steady, jax.core.Tracer):
            default = jnp.where(self.is_steady, default, 0.0 if self.given else jnp.nan)
        chosen = [self.given.get(name, 0.0) for name in names]
        xp: Any = jnp if any(isinstance(value, jax.core.Tracer) for value in chosen) else np
        named = np.array([name in self.given for name in names])
        arguments = values, self.mean, default, named, xp.array(chosen, float)
        return (begin if is_traced(arguments) else _compiled_begin)(self.system, *arguments)

    def result(
        self, readings: Float[Array | np.ndarray, "times names"], ok: Any = np.True_, states: Any = None
    ) -> Run:
        """The run with these readings of everything that the model measures. A bed's fields need `states`."""
        measurables = self.model.measurables
        profiles = None if states is None else Profiles.of(self.model, states)
        return Run(
            self.times, readings, ok, tuple(measurables), tuple(measurables.values()), self.clock, profiles
        )


@functools.partial(jax.jit, static_argnums=0)
def begin(
    system: System, values: Values, mean: InputVector, default: State, named: Any, chosen: State
) -> tuple:
    """The start state, from the default and the states that are named, and the scale of each state."""
    model, inputs = system.model(values), system.named(mean)
    state = model.constrain(jnp.where(named, chosen, default), inputs)
    return state, jax.lax.stop_gradient(model.scales(state, inputs))


_compiled_begin = program(static=1, runs_briefly=True)(begin)


def is_timed(inputs: Table) -> bool:
    """Whether the inputs have a span to take their mean over. If not, they must all be numbers."""
    columns = columns_of(inputs, "the inputs").values()
    timed = any(column.index is not None for column in columns)
    if not timed and any(callable(column.values) for column in columns):
        raise ValueError("A function of time has no mean without a span. Give a number or a Series instead.")
    return timed


def states_named(model: Model, name: str) -> list[str]:
    """The states that a name means. In a plant, a bare name means that state in every unit."""
    states = model.states
    found = name if name in states else match(name, states)
    if found:
        return [found]
    bare = match(name, {state.rpartition(".")[2] for state in states})
    return [state for state in states if state.rpartition(".")[2] == bare]


def _given(model: Model, start: Start) -> dict[str, Any]:
    if start is None:
        return {}
    if not isinstance(start, Mapping | pd.Series):
        raise ValueError(
            f"`start` maps state names to values, as in {{'Y': 0}}; it is a {type(start).__name__}."
        )
    if (whole := regridded(model, start)) is not None:
        return whole
    given, units = {}, model.states
    for label, value in sorted(start.items(), key=lambda item: str(item[0]).count(".")):
        name = str(label) if label in units else split_label(label)[0]
        states = [name] if name in units else states_named(model, name)
        # A row of a run's table serves as a start, though it also holds what is derived from the states.
        if not states and name != "t" and name not in model.measurables:
            raise ValueError(f"`start` names no state {name!r}. {suggest(name, units)}")
        if not isinstance(value, jax.core.Tracer) and (np.ndim(value) or not np.isfinite(value)):
            raise ValueError(f"The start of {name} is {value}, but must be one finite number.")
        for state in states:
            factor, shift = (1.0, 0.0) if name == label else conversion(label, units[state])
            given[state] = value * factor + shift
    if len(start) and not given:
        raise ValueError(f"`start` names only derived quantities. {suggest('', units)}")
    _refuse_negative(given, units)
    return given


def _refuse_negative(given: dict[str, Any], units: Mapping[str, str | None]) -> None:
    """Refuse a concentration below zero by more than the rounding of an earlier run."""
    known = {name: value for name, value in given.items() if not isinstance(value, jax.core.Tracer)}
    slack = 1e-6 * max(map(abs, known.values()), default=0.0)
    for name, value in known.items():
        if units[name] in ("g/m3", "kg/m3", "kg/kg") and value < -max(slack, 1e-9):
            raise ValueError(f"The start of {name} is {value:g}, but a concentration cannot be negative.")
