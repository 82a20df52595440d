"""A model whose inputs are worked out from other columns, or that has further sensors."""

import copy
import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any

import equinox as eqx
from jaxtyping import Array

from ..data.names import join_label, split_label, suggest
from ..data.signals import Input
from .formula import Formula, evaluate, is_sum, names_in
from .model import Inputs, Model, State
from .parameters import Range, Scalar


class Derived(Model):
    """A model wrapped in formulas. `Model.derive` makes one.

    A name in a formula is a parameter, or for an output something that the model measures, or else a
    column of the inputs. An output's name may carry its unit, as in `"probe [g/m3]"`; a sum of readings
    has theirs. An input that the model lacks is a term for later formulas to share.
    """

    model: Model
    coefficients: dict[str, Scalar] = eqx.field(metadata={"range": Range(low=-math.inf)})
    input_formulas: tuple[tuple[str, Formula], ...] = eqx.field(static=True)
    output_formulas: tuple[tuple[str, Formula], ...] = eqx.field(static=True)

    def __init__(
        self,
        model: Model,
        inputs: Mapping[str, Formula],
        outputs: Mapping[str, Formula],
        parameters: Mapping[str, Any],
    ) -> None:
        names = {name: spec.name for spec in model.inputs for name in (spec.alias, spec.name) if name}
        formulas = [*inputs.items(), *outputs.items()]
        for place, name in enumerate(inputs):
            if name not in names and name not in _needs(formulas[place + 1 :]):
                raise ValueError(
                    f"{type(model).__name__} has no input {name!r}, and no later formula uses it. "
                    f"{suggest(name, names)}"
                )
        for name in parameters.keys() & model.parameters.keys():
            raise ValueError(f"The model has a parameter {name!r} already. Give the new one another name.")
        for place, name in enumerate(inputs):
            if name not in names and (name in parameters or name in _needs(formulas[: place + 1])):
                raise ValueError(f"The term {name!r} is used before its formula. Move that up, or rename it.")
        self.model = model
        self.coefficients = {name: 1.0 * value for name, value in parameters.items()}
        self.input_formulas = tuple((names.get(name, name), formula) for name, formula in inputs.items())
        self.output_formulas = tuple((_labelled(name, rule, model), rule) for name, rule in outputs.items())

    @property
    def time_unit(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.model.time_unit

    @property
    def stiffness(self) -> str:
        return self.model.stiffness

    @property
    def states(self) -> dict[str, str | None]:
        return self.model.states

    @property
    def inputs(self) -> tuple[Input, ...]:
        derived, inner = dict(self.input_formulas), self.model.inputs
        namesakes = {name: spec for spec in inner for name in (spec.alias, spec.name) if name}
        specs = {spec.name: spec for spec in inner if spec.name not in derived}
        known = self._constants().keys() | self._terms()
        needed = [name for name in _needs(self.input_formulas) if name not in known]
        known = known | self.model.measurables.keys() | derived.keys()
        for name in needed + [name for name in _needs(self.output_formulas) if name not in known]:
            like = namesakes.get(name, Input(name, signed=True))
            specs[name] = dataclasses.replace(like, name=name, optional=False)
        return tuple(specs.values())

    @property
    def measurables(self) -> dict[str, str | None]:
        return self.model.measurables | dict(split_label(label) for label, _ in self.output_formulas)

    def _terms(self) -> set[str]:
        return dict(self.input_formulas).keys() - {spec.name for spec in self.model.inputs}

    def _constants(self) -> dict[str, Scalar]:
        """Parameters by full name, and by bare name too."""
        parameters = self.parameters
        return {name.rpartition(".")[2]: value for name, value in parameters.items()} | parameters

    def inner_inputs(self, inputs: Inputs) -> Inputs:
        """The inputs as the wrapped model sees them."""
        values, derived, terms = {**inputs, **self._constants()}, {}, self._terms()
        for name, formula in self.input_formulas:
            derived[name] = evaluate(formula, values)
            if name in terms:
                values[name] = derived[name]
        return {**inputs, **derived}

    @property
    def core(self) -> Model:
        return self.model.core

    def with_core(self, core: Model) -> Model:
        changed = copy.copy(self)
        object.__setattr__(changed, "model", self.model.with_core(core))
        return changed

    def core_inputs(self, inputs: Inputs) -> Inputs:
        return self.model.core_inputs(self.inner_inputs(inputs))

    def rate(self, state: State, inputs: Inputs) -> State:
        return self.model.rate(state, self.inner_inputs(inputs))

    def measure(self, state: State, inputs: Inputs) -> dict[str, Scalar]:
        inner = self.inner_inputs(inputs)
        measured = self.model.measure(state, inner)
        values = {**self._constants(), **inner, **measured}
        return measured | {
            split_label(label)[0]: evaluate(rule, values) for label, rule in self.output_formulas
        }

    def guess(self, inputs: Inputs) -> State:
        return self.model.guess(self.inner_inputs(inputs))

    def scales(self, start: State, inputs: Inputs) -> State:
        return self.model.scales(start, self.inner_inputs(inputs))

    def starts_steady(self, inputs: Inputs) -> Array | bool:
        return self.model.starts_steady(self.inner_inputs(inputs))

    def needs_start(self, inputs: Inputs) -> bool:
        return self.model.needs_start(self.inner_inputs(inputs))

    def constrain(self, start: State, inputs: Inputs) -> State:
        return self.model.constrain(start, self.inner_inputs(inputs))

    def retention_times(self, inputs: Inputs) -> dict[str, float]:
        return self.model.retention_times(self.inner_inputs(inputs))


def _labelled(label: str, rule: Formula, model: Model) -> str:
    """An output's label. A sum of readings of one unit, and of offsets, has that unit by default."""
    name, unit = split_label(label)
    if unit is None and is_sum(rule):
        measurables = model.measurables
        units = {measurables[read] for read in names_in(rule) if read in measurables}
        unit = units.pop() if len(units) == 1 else None
    return join_label(name, unit)


def _needs(formulas: Iterable[tuple[str, Formula]]) -> list[str]:
    return [name for _, formula in formulas for name in names_in(formula)]
