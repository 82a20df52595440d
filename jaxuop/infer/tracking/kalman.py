"""The extended Kalman filter of any model.

Its vector holds the model's states, then how far each fitted parameter has wandered, in the coordinates of
the search, then each sensor's bias. The last two fade with time.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from ...data.signals import Pieces
from ...solve.choice import over_a_net, stepper_for
from ...solve.compiled import chunks
from ...solve.integrate import SimulationError
from ...solve.march import Cursor, Status, Tangents
from ...solve.setup import Setup
from ..launch import Launch, Opening
from ..sensitivities import march_with_tangents, read_with_tangents
from ..unknowns import Point, Unknowns

Vector = Float[np.ndarray, " size"]
Matrix = Float[np.ndarray, "size size"]

# A reading that is further off than this many deviations pulls no harder, so a fault's code does little.
_SURPRISING = 5.0
# The least share of a concentration that an update leaves.
_LEAST_KEPT = 0.1
_FIRST_DOUBT = 0.2
_read = jax.jit(read_with_tangents, static_argnums=(0, 1))


class Spreads(NamedTuple):
    """The sizes of all that the model leaves out."""

    states: Any
    """Of a random walk on each state, for the root of a unit of time."""
    wander: Any
    """Of each parameter's departure, then of each sensor's bias."""
    memory: Any
    """The time in which each of those fades."""
    noise: Any


class Belief(NamedTuple):
    """The filter's vector and its covariance."""

    mean: Any
    covariance: Any


class Move(NamedTuple):
    """The model's run to the next stop, and its derivatives by the states and the parameters."""

    length: Any
    before: Any
    after: Any
    slopes: Any
    exposure: Any
    """The time for which each state's random walk counts, since the state forgets it as it relaxes."""


class View(NamedTuple):
    """The readings at one value of the filter's vector, and their derivatives by it."""

    about: Any
    readings: Any
    slopes: Any


def first_belief(start: Any, sizes: Any, spreads: Spreads) -> Belief:
    """Before any reading."""
    xp = spreads.wander.__array_namespace__()
    deviations = xp.concatenate([_FIRST_DOUBT * sizes, spreads.wander])
    return Belief(xp.concatenate([start, 0 * spreads.wander]), xp.diag(deviations**2))


def advanced(belief: Belief, move: Move, spreads: Spreads) -> Belief:
    """The belief after a move, which may have been made from another point nearby."""
    xp, (count, driven) = spreads.wander.__array_namespace__(), move.slopes.shape
    fading = xp.exp(-move.length / spreads.memory)

    def carried(matrix: Any) -> Any:
        return xp.concatenate([move.slopes @ matrix[:driven], fading[:, None] * matrix[count:]])

    states = move.after + move.slopes @ (belief.mean[:driven] - move.before)
    added = xp.concatenate([spreads.states**2 * move.exposure, spreads.wander**2 * (1 - fading**2)])
    return Belief(
        xp.concatenate([states, fading * belief.mean[count:]]),
        carried(carried(belief.covariance).T) + xp.diag(added),
    )


def updated(belief: Belief, view: View, seen: Any, spreads: Spreads) -> tuple[Belief, Any]:
    """The belief after readings, of which some may be NaN, and their negative log-likelihood."""
    xp, present = spreads.wander.__array_namespace__(), seen == seen
    slopes = view.slopes * present[:, None]
    surprise = xp.where(present, seen, 0) - view.readings * present - slopes @ (belief.mean - view.about)
    shared = slopes @ belief.covariance
    scatter = shared @ slopes.T + xp.diag(xp.where(present, spreads.noise**2, 1.0))
    own = scatter.diagonal()
    scatter = scatter + xp.diag(own * (xp.sqrt(xp.maximum(surprise**2 / own / _SURPRISING**2, 1)) - 1))
    inverse = xp.linalg.inv(scatter)
    gain = shared.T @ inverse
    covariance = belief.covariance - gain @ shared
    cost = (surprise @ inverse @ surprise + xp.linalg.slogdet(scatter)[1]) / 2
    return Belief(belief.mean + gain @ surprise, (covariance + covariance.T) / 2), cost


@dataclasses.dataclass(frozen=True)
class Dynamics:
    """A calibrated model under some inputs, as functions of the filter's vector."""

    setup: Setup
    opening: Opening
    """With a row for each of `unknowns`."""
    unknowns: Unknowns
    point: Point
    wandering: Int[np.ndarray, " parameters"]
    names: tuple[str, ...]
    """What is read, with the sensors first."""
    sensors: int

    @functools.cached_property
    def count(self) -> int:
        """The number of the model's states."""
        return len(self.setup.model.states)

    @functools.cached_property
    def _directions(self) -> Float[np.ndarray, "driven states"]:
        return np.eye(self.count + len(self.wandering), self.count)

    @functools.cached_property
    def _fixed(self) -> tuple:
        concentrations = [unit is not None and "/" in unit for unit in self.setup.model.states.values()]
        return stepper_for(self.setup.model), np.asarray(self.setup.beginning[1]), np.array(concentrations)

    def _point(self, departures: Float[np.ndarray, "*rows parameters"]) -> Point:
        return (self.point + departures @ np.eye(len(self.point))[self.wandering]).clip(*self.unknowns.bounds)

    def parameters(self, departures: Float[np.ndarray, "*rows parameters"]) -> Any:
        """The values to which the parameters have wandered."""
        return self.unknowns.values(self._point(departures))[..., self.wandering]

    def _launch(self, mean: Any) -> Launch:
        point, sets = self._point(mean[self.count : len(self._directions)]), self.opening.sets_values
        of_values = np.zeros((len(self._directions), sets.shape[1]))
        of_values[self.count :] = self.unknowns.slopes(point)[self.wandering, None] * sets[self.wandering]
        values = self.opening.values + self.unknowns.values(point) @ sets
        return Launch(values, mean[: self.count], self._fixed[1], Tangents(of_values, self._directions))

    def move(self, mean: Vector, pieces: Pieces, ends: Any) -> Move:
        """Run the model through some pieces, as far as the time `ends`."""
        before = mean[: len(self._directions)]
        if not len(pieces.length):
            return Move(0.0, before, mean[: self.count], self._directions.T, np.zeros(self.count))
        values, state, scales, tangents = self._launch(mean)
        cursor = Cursor.at(state)
        # One piece at a time, since the filter stops too often to fill a longer chunk.
        for _, piece in chunks(pieces, 1):
            arguments = (values, scales, piece, 1, cursor, tangents)
            _, last, _, found = over_a_net(march_with_tangents, self.setup.system, self._fixed[0], *arguments)
            pushed = np.asarray(found)[0]
            if last.status != Status.OK or not np.isfinite(pushed).all():
                raise SimulationError(
                    f"The model has no solution from the updated state before {self.setup.clock.show(ends)}. "
                    "Check the inputs and the readings there, and their units."
                )
            cursor, tangents = Cursor.at(last.state, last.length), tangents._replace(state=pushed)
        slopes = np.asarray(tangents.state).T
        length, relaxed = pieces.length.sum(), np.log(np.maximum(slopes.diagonal() ** 2, 1e-12))
        share = np.divide(np.expm1(relaxed), relaxed, out=np.ones(self.count), where=relaxed != 0)
        return Move(length, before, cursor.state, slopes, length * share)

    def view(self, mean: Vector, inputs: Float[np.ndarray, " inputs"]) -> View:
        """What is read under these inputs, with the sensors' biases."""
        values, state, _, tangents = self._launch(mean)
        arguments = values, state[None], inputs[None], tangents.values, tangents.state[None], 1
        readings, slopes = (
            np.asarray(found)[0] for found in _read(self.setup.system, self.names, *arguments)
        )
        biased = np.eye(len(self.names), self.sensors)
        return View(mean, readings + biased @ mean[len(self._directions) :], np.hstack([slopes.T, biased]))

    def possible(self, belief: Belief, before: Belief) -> Belief:
        """An updated belief in which no concentration has changed its sign."""
        mean, earlier = belief.mean.copy(), before.mean[: self.count]
        least = np.where(self._fixed[2] & (earlier >= 0), _LEAST_KEPT * earlier, -np.inf)
        mean[: self.count] = np.maximum(mean[: self.count], least)
        return belief._replace(mean=mean)
