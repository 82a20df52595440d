"""One perceptron over a bed's time and length, with losses for its start and for both of its ends."""

from typing import Any

import equinox as eqx
import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...physics.bed import LEEWAY
from ...physics.bed_mesh import Mesh
from ...physics.model import State
from ...solve.system import InputVector
from ..methods import Stage
from ..problem import Problem
from ..unknowns import Point
from .losses import Frame, Losses, Term, Trainable, Weights
from .mlp import MLP

# Along each end of the bed.
_END_POINTS = 200


class FieldLosses(Losses):
    """The network gives the concentrations and loadings at any time and place."""

    unravel: Any = eqx.field(static=True)
    mesh: Mesh = eqx.field(static=True)
    clock: Float[np.ndarray, " 3"]
    """The first time, the water's residence time, and the span in the network's own, logarithmic time."""
    points: Float[np.ndarray, "points 2"]
    inputs: Float[np.ndarray, "points inputs"]
    ends: Float[np.ndarray, " ends"]
    end_inputs: Float[np.ndarray, "ends inputs"]
    values: Float[np.ndarray, " values"]

    by_point = ("points", "inputs")

    @classmethod
    def of(cls, problem: Problem, network: MLP, point: Point) -> tuple["FieldLosses", Weights]:
        """The losses, and random weights."""
        (experiment,), frame = problem.experiments, Frame.of(problem, point, Stage())
        signals, model = experiment.signals, experiment.model
        bed: Any = model.core
        residence = bed.porosity * model.retention_times(experiment.setup.mean_inputs)["empty bed"]
        first, last = signals.edges[0], max(experiment.times.max(), problem.observations.times.max())
        # The water is flushed in minutes and the media fill in days. A logarithmic time shows both.
        span = np.log1p((last - first) / residence)
        shares = network.collocation(2)
        inner, ends = (
            np.minimum(first + residence * np.expm1(span * share), last)
            for share in (shares[:, 0] ** 0.5, np.linspace(0, 1, _END_POINTS) ** 0.5)
        )
        pieces, _, rows = signals.pieces(np.append(inner, ends))
        inputs, end_inputs = np.split(pieces.final[rows], [len(inner)])
        layers = network.first_weights(2, bed.mesh.solutes * (1 + bed.mesh.shells))
        weights, unravel = jax.flatten_util.ravel_pytree(jax.tree.map(jnp.asarray, layers))
        clock, points = np.array([first, residence, span]), np.column_stack([inner, shares[:, 1]])
        arrays = clock, points, inputs, ends, end_inputs, experiment.setup.values
        return cls(frame, unravel, bed.mesh, *arrays), weights[None]  # pyright: ignore[reportArgumentType]

    @property
    def _sizes(self) -> Float[Array, " components"]:
        return self.mesh.local(self.frame.scales)[:, 0] / LEEWAY

    def _local(self, weights: Weights, time: Any, x: Any) -> Float[Array, " components"]:
        place = jnp.stack([jnp.log1p((time - self.clock[0]) / self.clock[1]) / self.clock[2], x])
        return self._sizes * (0.5 + 0.5 * MLP.apply(self.unravel(weights[0]), place))

    def _fields(self, weights: Weights, time: Any) -> State:
        """The state at one time, with its running totals left at zero."""
        fields = jax.vmap(lambda x: self._local(weights, time, x), out_axes=1)(self.mesh.places).ravel()
        return jnp.pad(fields, (0, len(self.frame.scales) - len(fields)))

    def terms(self, trainable: Trainable) -> dict[str, Term]:
        frame, weights, solutes = self.frame, trainable.weights, self.mesh.solutes
        values, start = frame.begin(trainable.point)
        model = frame.system.model(values)
        bed: Any = model.core
        feed = self._sizes[:solutes]

        def along(time: Array, x: Array) -> tuple[Array, Array]:
            return jax.jvp(lambda x: self._local(weights, time, x)[:solutes], (x,), (jnp.ones_like(x),))

        def balance(point: Any, inputs: InputVector) -> Array:
            (time, x), one = point, jnp.ones_like(point[0])
            medium = bed.medium(model.core_inputs(frame.system.named(inputs)))
            local, change = jax.jvp(lambda time: self._local(weights, time, x), (time,), (one,))
            C_x, C_xx = jax.jvp(lambda x: along(time, x)[1], (x,), (one,))
            gap = (change - bed.exchange(local, medium)).reshape(-1, solutes)
            # Both as a share of the mass that the feed brings.
            gaps = jnp.concatenate(
                [gap[:1] - bed.transport(C_x, C_xx, medium)[None], medium.solids * gap[1:]]
            )
            return (gaps * self.clock[1] / feed[None]).ravel() * (time <= frame.horizon)

        def boundary(time: Any, inputs: InputVector) -> Array:
            named = model.core_inputs(frame.system.named(inputs))
            (C, C_x), (_, leaving) = along(time, jnp.zeros_like(time)), along(time, jnp.ones_like(time))
            flow = bed.medium(named).velocity * self.clock[1] / (bed.porosity * bed.length)
            entering = C - bed.influent(named)
            if bed.inlet == "danckwerts":
                entering = flow * entering - bed.D_h * self.clock[1] / bed.length**2 * C_x
            return jnp.concatenate([entering / feed, leaving / feed]) * (time <= frame.horizon)

        residuals = {
            "data": frame.misfit(values, jax.vmap(self._fields, (None, 0))(weights, frame.times)),
            "start": self.mesh.local(self._fields(weights, self.clock[0]) - start) / self._sizes[:, None],
            # At the first instant a clean bed and its feed disagree.
            "boundary": jax.vmap(boundary)(self.ends[1:], self.end_inputs[1:]),
            "physics": jax.vmap(balance)(self.points, self.inputs),
        }
        return {name: Term(found, np.zeros(len(found), int)) for name, found in residuals.items()}

    @eqx.filter_jit
    def states(self, weights: Weights, start: State, times: Float[np.ndarray, " times"]) -> Array:
        system, totals = self.frame.system, 2 * self.mesh.solutes + 1
        model, fields = system.model(self.values), jax.vmap(self._fields, (None, 0))
        rates = jax.vmap(lambda state, inputs: model.rate(state, system.named(inputs))[-totals:])(
            fields(weights, self.ends), self.end_inputs
        )
        gained = jnp.cumsum((rates[1:] + rates[:-1]) / 2 * jnp.diff(self.ends)[:, None], axis=0)
        running = jax.vmap(jnp.interp, (None, None, 1), 1)(
            times, self.ends, jnp.pad(gained, ((1, 0), (0, 0)))
        )
        return jnp.concatenate([fields(weights, times)[:, :-totals], start[None, -totals:] + running], axis=1)
