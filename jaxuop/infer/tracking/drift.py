"""How far a real unit strays from its model, learned from a record by maximum likelihood."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

from ...data.names import suggest
from ...solve.compiled import chunks
from .kalman import Belief, Move, Spreads, View, advanced, first_belief, updated

_Course = tuple[Spreads, Belief, Any]
"""What the filter carries along a record. The last is the cost so far."""

# The prior on each spread is its first guess within this factor, as a standard deviation.
_PRIOR = np.log(10)
_STEPS, _CHUNK = 25, 256
# A reading outside its band widens later ones by about this share, within these limits on the factor.
_ADAPTATION, _WIDENINGS = 0.05, (0.2, 20.0)


@dataclasses.dataclass(frozen=True)
class Drift:
    """What a tracked model leaves out, as standard deviations by name. What is not named is zero.

    Attributes:
        noise: Of each sensor's readings.
        states: Of a random walk on a state, after one unit of the model's time.
        wander: Of a fitted parameter, as a share of its size, or of a sensor's bias. Each is a pair, with
            the time in which a departure fades.
        widening: The factor on each sensor's forecast band that made it hold 95% of the fit's own record.
            It adapts as forecasts come due.
        widened_for: The horizon and the `hold` of those forecasts. For others the factors are found anew.
    """

    noise: Mapping[str, float]
    states: Mapping[str, float] = dataclasses.field(default_factory=dict)
    wander: Mapping[str, tuple[float, float]] = dataclasses.field(default_factory=dict)
    widening: Mapping[str, float] = dataclasses.field(default_factory=dict)
    widened_for: tuple[float, bool] | None = None

    @classmethod
    def of(
        cls, spreads: Spreads, states: Sequence[str], parameters: Sequence[str], sensors: Sequence[str]
    ) -> "Drift":
        """The filter's numbers by name."""
        pairs = zip(spreads.wander.tolist(), spreads.memory.tolist(), strict=True)
        return cls(
            dict(zip(sensors, spreads.noise.tolist(), strict=True)),
            dict(zip(states, spreads.states.tolist(), strict=True)),
            dict(zip([*parameters, *sensors], pairs, strict=True)),
        )

    def spreads(self, states: Sequence[str], parameters: Sequence[str], sensors: Sequence[str]) -> Spreads:
        """The reverse of `of`."""
        wandering = [*parameters, *sensors]
        for field, known in (("noise", sensors), ("states", states), ("wander", wandering)):
            for name, value in getattr(self, field).items():
                if name not in known:
                    raise ValueError(f"The drift's `{field}` cannot name {name!r}. {suggest(name, known)}")
                if np.shape(value) != (2,) * (field == "wander") or not 0 < np.min(value) < np.inf:
                    wanted = "a positive size and time" if field == "wander" else "one positive number"
                    raise ValueError(f"The drift's `{field}` gives {name} {value!r}, but needs {wanted}.")
        for name in set(sensors) - self.noise.keys():
            raise ValueError(f"The drift's `noise` lacks the sensor {name!r}. Give its standard deviation.")
        wander, memory = np.array([self.wander.get(name, (0, 1)) for name in wandering], float).T
        walks = np.array([self.states.get(name, 0) for name in states], float)
        return Spreads(walks, wander, memory, np.array([self.noise[name] for name in sensors], float))


def first_spreads(sizes: Any, parameters: int, misfits: Any, interval: float) -> Spreads:
    """A guess from the states' sizes, each sensor's misfit, and the usual time between readings."""
    wander, memory = np.concatenate([np.full(parameters, 0.1), 0.3 * misfits]), 30 * interval
    return Spreads(0.003 * sizes / np.sqrt(interval), wander, np.full(len(wander), memory), 0.2 * misfits)


def likeliest(first: Spreads, start: Any, sizes: Any, record: tuple[Move, View, Any]) -> Spreads:
    """The spreads that best explain the readings, with the model linearised along an earlier pass."""
    arguments = jax.device_put((first, start, sizes, list(chunks(record, _CHUNK))))
    blank, count = np.zeros(sum(map(len, first))), np.isfinite(record[2]).sum()
    # In these units a sharply known spread has a curvature near one, which suits the search's first step.
    unit = np.sqrt(len(first.noise) / count)

    def cost(steps: Any) -> tuple[float, Any]:
        value, gradient = _cost_and_gradient(unit * steps, *arguments)
        return float(np.nan_to_num(value, nan=1e300)), unit * np.nan_to_num(gradient)

    bounds, options = [(-3 * _PRIOR / unit, 3 * _PRIOR / unit)] * len(blank), {"maxfun": _STEPS, "ftol": 1e-5}
    found = scipy.optimize.minimize(cost, blank, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return _scaled(first, np.exp(unit * found.x))


def adapted(first: float, excess: Any, known: Any) -> Any:
    """The widening of each forecast's band, and of the next. It settles where one reading in 20 misses.

    Args:
        first: The widening before any forecast has come due.
        excess: Each forecast's error over its unwidened band. NaN where there is no reading.
        known: How many forecasts had come due when each was made.
    """
    factors, factor, judged = [], first, 0
    for due in [*known, len(excess)]:
        for place in range(judged, due):
            if not np.isnan(excess[place]):
                missed = excess[place] > factors[place]
                factor = np.clip(factor * np.exp(_ADAPTATION * (missed - 0.05)), *_WIDENINGS)
        factors.append(factor)
        judged = due
    return np.array(factors)


def _scaled(first: Spreads, factors: Any) -> Spreads:
    edges = np.cumsum([0, *map(len, first)])
    return Spreads(*(part * factors[a:b] for part, a, b in zip(first, edges, edges[1:], strict=False)))


def _cost_and_gradient(logarithms: Any, first: Spreads, start: Any, sizes: Any, parts: list[tuple]) -> tuple:
    """Of the negative log-posterior. A chunk at a time, so that one program serves a record of any length."""
    course, pulls = logarithms, []
    stretches = (functools.partial(_follow, stops, count) for count, stops in parts)
    for stretch in (functools.partial(_begin, first, start, sizes), *stretches):
        course, pull = jax.vjp(stretch, course)
        pulls.append(pull)
    *others, cost = jax.device_get(course)
    slope = (*jax.tree.map(np.zeros_like, others), np.ones_like(cost))
    for pull in reversed(pulls):
        (slope,) = pull(slope)
    return cost, slope


@jax.jit
def _begin(first: Spreads, start: Any, sizes: Any, logarithms: Any) -> _Course:
    spreads = _scaled(first, jnp.exp(logarithms))
    return spreads, first_belief(start, sizes, spreads), ((logarithms / _PRIOR) ** 2).sum() / 2


@jax.jit
def _follow(stops: tuple, count: Any, course: _Course) -> _Course:
    spreads, belief, cost = course

    @functools.partial(jax.checkpoint, prevent_cse=False)  # pyright: ignore[reportPrivateImportUsage]
    def step(belief: Belief, stop: tuple) -> tuple:
        is_real, move, view, seen = stop
        return jax.lax.cond(
            is_real,
            lambda: updated(advanced(belief, move, spreads), view, seen, spreads),
            lambda: (belief, jnp.zeros_like(cost)),
        )

    belief, costs = jax.lax.scan(step, belief, (jnp.arange(_CHUNK) < count, *stops))
    return spreads, belief, cost + costs.sum()
