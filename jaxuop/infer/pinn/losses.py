"""The data, start and physics residuals of each kind of network, all scaled to be of order one."""

import abc
import dataclasses
import math
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ...data.signals import Pieces, Signals
from ...physics.model import State
from ...solve.compiled import program, room_for
from ...solve.integrate import SimulationError, read_sensors, require_start
from ...solve.system import InputVector, System, Values
from ..methods import Stage
from ..problem import Opening, Problem
from ..unknowns import Coordinates, Point
from .mlp import MLP
from .sweep import Sweep
from .windows import Chain, Windows

Weights = Float[Array, "blocks weights"]
ByLoss = dict[str, Any]

_FEWEST = 32


class Trainable(NamedTuple):
    """A network's weights, and the unknowns' coordinates."""

    weights: Weights
    point: Float[Array, " unknowns"]


class Term(NamedTuple):
    """The residuals of one loss, and for each row of them the last block of weights that it involves."""

    residual: Float[Array, "rows *each"]
    blocks: Int[Array | np.ndarray, " rows"]


class Frame(eqx.Module):
    """The part of a loss that no network changes: the model, its start and the samples."""

    system: System = eqx.field(static=True)
    steady: bool = eqx.field(static=True)
    names: tuple[str, ...] = eqx.field(static=True)
    coordinates: Coordinates
    opening: Opening
    scales: Any
    times: Float[np.ndarray, " times"]
    """When something was sampled. These and the samples are padded, so similar records share programs."""
    inputs: Float[Array | np.ndarray, "times inputs"]
    moment: Int[np.ndarray, " samples"]
    sensor: Int[np.ndarray, " samples"]
    observed: Float[np.ndarray, " samples"]
    trust: Float[np.ndarray, " samples"]
    ease: Any
    horizon: Any

    @classmethod
    def of(cls, problem: Problem, point: Point, stage: Stage) -> "Frame":
        """The frame of one stage."""
        (experiment,), observations = problem.experiments, problem.observations
        times, moment = np.unique(observations.times, return_inverse=True)
        times = np.pad(times, (0, room_for(len(times), _FEWEST) - len(times)), "edge")
        pieces, _, rows = experiment.signals.pieces(times)
        launch, used = experiment.launch(problem.unknowns, point), problem.until(stage.horizon).used
        require_start(launch.start)
        ones = experiment.model.replace(dict.fromkeys(experiment.model.parameters, 1.0), check=False)
        plain, eased = (System.of(model, ())[1] for model in (ones, ones.replace(stage.ease, check=False)))
        count, size = len(used), room_for(len(used), _FEWEST)
        # The factor keeps the mean square what it is without the padding.
        trust = used / observations.sizes * np.sqrt(size / count)
        samples = moment, observations.arrays.sensor, observations.values, trust
        moment, sensor, observed, trust = (np.pad(array, (0, size - count)) for array in samples)
        return cls(
            experiment.setup.system,
            experiment.setup.is_steady,
            observations.names,
            problem.unknowns.coordinates,
            experiment.opening,
            launch.scales,
            times,
            pieces.final[rows],
            moment,
            sensor,
            observed,
            trust,
            np.where(plain == eased, 1.0, eased),
            np.asarray(observations.times[used].max() if stage.horizon < 1 else np.inf),
        )

    def begin(self, point: Array) -> tuple[Values, State]:
        """The model's numbers and its start state."""
        unknown = self.coordinates.values(jnp.clip(point, *self.coordinates.bounds))
        values, start, _ = self.opening.at(self.system, self.steady, unknown)
        return values * self.ease, start

    def misfit(self, values: Values, states: Float[Array, "times states"]) -> Float[Array, " samples"]:
        """The data's residuals, from the states at its `times`."""
        readings = read_sensors(self.system, self.names, values, states, self.inputs)
        return (readings[self.moment, self.sensor] - self.observed) * self.trust


class Losses(eqx.Module):
    """The residuals of a network on one experiment."""

    frame: Frame

    by_point: ClassVar[tuple[str, ...]] = ()
    """The fields that have a row for each collocation point."""

    @abc.abstractmethod
    def terms(self, trainable: Trainable) -> dict[str, Term]:
        """The residuals of each loss."""

    @abc.abstractmethod
    def states(self, weights: Weights, start: State, times: Float[np.ndarray, " times"]) -> Array:
        """The network's output."""

    def residual(self, weights: ByLoss, trainable: Trainable) -> tuple[Array, Array]:
        """All residuals, scaled so that their squares add up to the loss, and the block that each ends in."""
        terms = self.terms(trainable)
        scaled = [
            (term.residual * jnp.sqrt(weights[name] / term.residual.size)).ravel()
            for name, term in terms.items()
        ]
        blocks = [jnp.repeat(term.blocks, term.residual.size // len(term.blocks)) for term in terms.values()]
        return jnp.concatenate(scaled), jnp.concatenate(blocks)

    def for_stage(self, problem: Problem, stage: Stage) -> "Losses":
        """With the stage's horizon and easier physics."""
        frame = Frame.of(problem, problem.unknowns.first, stage)
        return dataclasses.replace(self, frame=dataclasses.replace(frame, system=self.frame.system))

    def over_devices(self) -> "Losses":
        """With the collocation points shared among as many devices as can have equal shares."""
        arrays, devices = {name: getattr(self, name) for name in self.by_point}, jax.local_devices()
        rows = math.gcd(*map(len, arrays.values()))
        count = max(count for count in range(1, len(devices) + 1) if rows % count == 0)
        mesh = jax.sharding.Mesh(np.array(devices[:count]), "points")
        sharding = jax.NamedSharding(mesh, jax.P("points")) if count > 1 else None
        return dataclasses.replace(self, **jax.device_put(arrays, sharding))


@eqx.filter_jit
def mean_squares(losses: Losses, trainable: Trainable) -> ByLoss:
    """The size of each loss, unweighted."""
    return {name: jnp.mean(term.residual**2) for name, term in losses.terms(trainable).items()}


class WindowLosses(Losses):
    """A chain of windows, which is continuous and has the exact start by construction."""

    sweep: Sweep = eqx.field(static=True)
    windows: Pieces
    ends: Float[np.ndarray, " windows"]
    rows: Int[np.ndarray, " times"]
    """The window that ends on each of the frame's times."""

    @classmethod
    def of(cls, problem: Problem, network: Windows, point: Point) -> tuple["WindowLosses", Weights]:
        """The losses, and the weights that solve the equations at the first guess."""
        (experiment,), frame = problem.experiments, Frame.of(problem, point, Stage())
        pieces, ends, rows = experiment.signals.pieces(np.append(frame.times, experiment.times))
        chain, launch = (
            Chain(network, frame.system, frame.names, pieces),
            experiment.launch(problem.unknowns, point),
        )
        chain(launch)
        if chain.mesh is None:
            raise SimulationError("The model has no solution at the first guess. Try `simulate` to see why.")
        windows, weights, closes = chain.mesh
        doses = np.asarray(jax.vmap(chain.sweep.system.dose)(jnp.zeros(weights[:, -1].shape), windows.dose))
        starts = launch.start + np.cumsum(weights[:, -1] + doses, axis=0) - weights[:, -1] - doses
        closing = np.flatnonzero(closes)
        times = ends[0] + np.cumsum(windows.length)
        times[closing] = ends
        frame = dataclasses.replace(frame, system=chain.sweep.system)
        nodes = (np.asarray(starts)[:, None] + weights) / launch.scales
        losses = cls(frame, chain.sweep, windows, times, closing[rows[: len(frame.times)]])
        return losses, jnp.asarray(nodes.reshape(len(nodes), -1))

    def _unpack(self, weights: Weights, start: State) -> tuple[Array, Array]:
        """The network's values at the collocation points, and the state after each window."""
        nodes = weights.reshape(len(weights), self.sweep.units, -1) * self.frame.scales[None, None]
        nodes = jnp.asarray(nodes).at[0].set(jnp.broadcast_to(start, nodes.shape[1:]))
        return nodes, jax.vmap(self.frame.system.dose)(nodes[:, -1], self.windows.dose)

    def terms(self, trainable: Trainable) -> dict[str, Term]:
        values, start = self.frame.begin(trainable.point)
        nodes, after = self._unpack(trainable.weights, start)

        def residual(window: Pieces, start: State, nodes: Array) -> Array:
            return self.sweep.residual(values, window, start, nodes - start[None]) / self.frame.scales[None]

        physics = jax.vmap(residual)(
            jax.tree.map(lambda array: array[1:], self.windows), after[:-1], nodes[1:]
        )
        physics = physics * (self.ends[1:] <= self.frame.horizon)[:, None, None]
        data = Term(self.frame.misfit(values, after[self.rows]), self.rows[self.frame.moment])
        return {"data": data, "physics": Term(physics, np.arange(1, len(nodes)))}

    def states(self, weights: Weights, start: State, times: Float[np.ndarray, " times"]) -> Array:
        nearest = np.searchsorted((self.ends[1:] + self.ends[:-1]) / 2, times)
        return self._unpack(weights, start)[1][nearest]


class PerceptronLosses(Losses):
    """One perceptron over the whole span, with a loss for its start as well."""

    unravel: Any = eqx.field(static=True)
    span: Float[np.ndarray, " 2"]
    points: Float[np.ndarray, " points"]
    inputs: Float[Array | np.ndarray, "points inputs"]
    pace: Float[np.ndarray, " states"]
    """How fast each state relaxes. A residual over it is about the error that it causes."""

    by_point = ("points", "inputs")

    @classmethod
    def of(cls, problem: Problem, network: MLP, point: Point) -> tuple["PerceptronLosses", Weights]:
        """The losses, and random weights."""
        (experiment,), frame = problem.experiments, Frame.of(problem, point, Stage())
        signals: Signals = experiment.signals
        if signals.dosed:
            raise ValueError("An MLP is smooth, and cannot follow a dose. Use the default network.")
        span = np.array([signals.edges[0], max(experiment.times.max(), problem.observations.times.max())])
        points = span[0] + np.ptp(span) * network.collocation(1)[:, 0]
        pieces, _, rows = signals.pieces(points)
        start = experiment.launch(problem.unknowns, point).start
        jacobian = _jacobian(frame.system, experiment.setup.values, start, experiment.setup.mean)
        pace = np.maximum(abs(np.diagonal(jacobian)), 10 / np.ptp(span))
        weights, unravel = jax.flatten_util.ravel_pytree(
            jax.tree.map(jnp.asarray, network.first_weights(1, len(pace)))
        )
        return cls(frame, unravel, span, points, pieces.final[rows], pace), weights[None]

    def _state(self, weights: Weights, time: Any) -> State:
        place = (time - self.span[:1]) / (self.span[1] - self.span[0])
        return self.frame.scales * (0.5 + 0.5 * MLP.apply(self.unravel(weights[0]), place))

    def terms(self, trainable: Trainable) -> dict[str, Term]:
        frame, weights = self.frame, trainable.weights
        values, start = frame.begin(trainable.point)

        def residual(time: Any, inputs: InputVector) -> State:
            state, slope = jax.jvp(lambda time: self._state(weights, time), (time,), (jnp.ones_like(time),))
            gap = slope - frame.system.model(values).rate(state, frame.system.named(inputs))
            return gap / (self.pace * frame.scales) * (time <= frame.horizon)

        residuals = {
            "data": frame.misfit(values, self.states(weights, start, frame.times)),
            "start": (self._state(weights, self.span[0]) - start) / frame.scales,
            "physics": jax.vmap(residual)(self.points, self.inputs),
        }
        return {name: Term(found, np.zeros(len(found), int)) for name, found in residuals.items()}

    @eqx.filter_jit
    def states(self, weights: Weights, start: State, times: Float[np.ndarray, " times"]) -> Array:
        return jax.vmap(self._state, (None, 0))(weights, times)


@program(static=1, runs_briefly=True)
def _jacobian(system: System, values: Values, state: State, inputs: InputVector) -> Array:
    return jax.jacfwd(system.model(values).rate)(state, system.named(inputs))
