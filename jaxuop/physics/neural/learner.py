"""What a fit needs of a part of a model that holds a network."""

import abc
import copy
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

Weights = Float[Array | np.ndarray, " weights"]


class Record(NamedTuple):
    """What a fit is given, from which a network takes its scaling."""

    values: Callable[[str], Float[np.ndarray, " values"]]
    """Those that an input or a species takes. A species that is not observed has one typical value."""
    observed: tuple[str, ...]
    time: float
    """How long the observations take to change."""

    def size(self, name: str) -> float:
        """A typical positive value."""
        return float(np.sqrt(np.mean(self.values(name) ** 2))) or 1.0


class Learner(eqx.Module):
    """A module with trainable weights, which are all zero until it is trained."""

    weights: eqx.AbstractVar[Weights]

    @property
    @abc.abstractmethod
    def deviations(self) -> Float[np.ndarray, " weights"]:
        """The standard deviation of each weight's prior, which is centred on zero."""

    @abc.abstractmethod
    def scaled(self, record: Record) -> Self:
        """A copy whose inputs and outputs are of order one on this record."""

    def having(self, **fields: Any) -> Self:
        """A copy with other values of some fields."""
        changed = copy.copy(self)
        for name, value in fields.items():
            object.__setattr__(changed, name, value)
        return changed


def learners(model: Any) -> list[Any]:
    """The different learners in a model. Copies of one, as in the tanks of a plant, share their weights."""
    found: dict[Any, Learner] = {}
    for node in filter(_is_learner, jax.tree.leaves(model, is_leaf=_is_learner)):
        found.setdefault(jax.tree.structure(node), node)
    return list(found.values())


def map_learners(change: Callable[[Learner], Learner], model: Any) -> Any:
    """The model with every learner changed."""
    return jax.tree.map(lambda node: change(node) if _is_learner(node) else node, model, is_leaf=_is_learner)


def with_weights(model: Any, weights: Weights) -> Any:
    """The model with these weights, which are those of its `learners` end to end."""
    parts, first = {}, 0
    for learner in learners(model):
        parts[jax.tree.structure(learner)] = weights[first : first + len(learner.weights)]
        first += len(learner.weights)
    return map_learners(lambda learner: learner.having(weights=parts[jax.tree.structure(learner)]), model)


def _is_learner(node: Any) -> bool:
    return isinstance(node, Learner)
