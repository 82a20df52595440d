"""Adaptive steps through the pieces of the inputs. No step crosses a piece, so none misses an event."""

import dataclasses
import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..data.signals import Pieces
from ..physics.model import Model, State
from ..physics.parameters import Scalar
from .compiled import largest, row, with_row
from .directions import Slopes, Varied, jvp_of_many
from .exponential import Exponential
from .steppers import Explicit, Field, Stepper
from .system import System, Values

# Derivatives may err by this many times the tolerance on the state.
_SLOPES_LEEWAY = 20


class Status(enum.IntEnum):
    """How an integration stands."""

    OK = 0
    DIVERGED = 1
    TOO_STIFF = 2


class Cursor(NamedTuple):
    """Where an integration has got to."""

    state: State
    length: Scalar
    """The step to try next."""
    piece: Int[Array, ""]
    elapsed: Scalar
    attempts: Int[Array, ""]
    status: Int[Array, ""]
    probe: State | None = None
    """If given, the steps are kept stable. It turns towards the fastest way in which the state relaxes."""

    @classmethod
    def at(cls, state: Any, length: Any = np.inf) -> "Cursor":
        """A cursor before the first piece."""
        zero, none = np.zeros((), state.dtype), np.int32(0)
        return cls(state, length + zero, none, zero, none, none)  # pyright: ignore[reportArgumentType]


class Tangents(NamedTuple):
    """Changes of a model's numbers and of its state, a row for each direction."""

    values: Float[Array | np.ndarray, "directions values"]
    state: Float[Array | np.ndarray, "directions states"]


@dataclasses.dataclass(frozen=True)
class Marcher:
    """Integrates a system with a stepper."""

    system: System
    stepper: Stepper

    def prepare(self, values: Values) -> tuple[Any, Callable[[Any], Model]]:
        """The arrays that the steps need, worked out once, and the function that makes the model of them."""
        model = self.system.model(values)
        arrays, rest = eqx.partition(model.with_core(model.core.prepared()), eqx.is_inexact_array)
        return arrays, jax.tree_util.Partial(lambda arrays: eqx.combine(arrays, rest))

    def field(self, model: Any, scales: State, piece: Pieces) -> Field:
        """The model under the inputs of a piece."""
        return Field(model, lambda elapsed: self.system.named(piece.inputs(elapsed)), scales)

    def step(self, model: Model, scales: State, piece: Pieces, cursor: Cursor) -> tuple[State, State]:
        """The state after the cursor's next step, and its error."""
        length, ends = next_step(piece, cursor)
        after, error = self.stepper.step(
            self.field(model, scales, piece), cursor.elapsed, cursor.state, length
        )
        return self.system.dose(after, piece.dose * ends), error

    def judge(
        self, scales: State, piece: Pieces, cursor: Cursor, after: State, error: State
    ) -> tuple[Cursor, Any]:
        """The cursor moved on if the step is accurate enough, and whether it is."""
        length, ends = next_step(piece, cursor)
        allowed = self.stepper.allowance(cursor.state, after, scales)
        excess = jnp.where(jnp.isfinite(after + error), abs(error) / allowed, jnp.inf)
        excess = largest(jax.lax.stop_gradient(excess))
        good = excess <= 1
        growth = jnp.clip(0.9 * excess ** (-1 / self.stepper.error_order), 0.2, 5.0)
        # A step that the end of its piece cut short says little about how long the next may be.
        proposal = jnp.where(
            good & (growth > 1) & ends, jnp.maximum(length * growth, cursor.length), length * growth
        )
        done = good & ends
        tiny = 8 * jnp.finfo(after.dtype).eps
        stalled = ~good & (proposal <= tiny * (cursor.elapsed + tiny * piece.length))
        weary = jnp.where(cursor.attempts >= self.stepper.patience, Status.TOO_STIFF.value, Status.OK.value)
        moved = Cursor(
            jnp.where(good, after, cursor.state),
            proposal,
            cursor.piece + done,
            jnp.where(done, 0, cursor.elapsed + length * good),
            jnp.where(done, 0, cursor.attempts + 1),
            jnp.where(stalled, Status.DIVERGED.value, weary).astype(jnp.int32),
            cursor.probe,
        )
        return moved, good

    def probing(self, cursor: Cursor) -> Cursor:
        """The cursor for a run that is differentiated."""
        return (
            cursor if np.isinf(self.stepper.stability) else cursor._replace(probe=jnp.ones(len(cursor.state)))
        )

    def stabilised(self, model: Model, scales: State, pieces: Pieces, cursor: Cursor) -> Cursor:
        """With a step so short that a disturbance fades, if the cursor has a probe.

        A state at rest has no error to limit its steps, and its derivatives would grow without bound.
        """
        if cursor.probe is None:
            return cursor
        rate = functools.partial(self.field(model, scales, row(pieces, cursor.piece)), cursor.elapsed)
        pushed = jax.lax.stop_gradient(jax.jvp(rate, (cursor.state,), (cursor.probe * scales,))[1] / scales)
        pushed = jnp.where(jnp.isfinite(pushed), pushed, 0)
        speed = largest(abs(pushed)) + 1e-30
        # A step of the power method. The offset keeps alive a way that may become the fastest later.
        length = jnp.minimum(cursor.length, self.stepper.stability / speed)
        return cursor._replace(length=length, probe=pushed / speed + 1e-3)

    def advance(self, model: Model, scales: State, pieces: Pieces, cursor: Cursor) -> tuple[Cursor, Any]:
        """Try one step."""
        piece = row(pieces, cursor.piece)
        return self.judge(scales, piece, cursor, *self.step(model, scales, piece, cursor))

    def run(
        self, values: Values, scales: State, pieces: Pieces, count: Any, cursor: Cursor
    ) -> tuple[Cursor, Float[Array, "pieces states"]]:
        """Integrate the first `count` pieces. Returns the last cursor, and the state at the end of each."""
        arrays, build = self.prepare(values)
        model = build(arrays)

        def body(carry: tuple[Cursor, Any]) -> tuple[Cursor, Any]:
            cursor, states = carry
            moved, _ = self.advance(model, scales, pieces, self.stabilised(model, scales, pieces, cursor))
            return moved, with_row(states, cursor.piece, moved.state)

        states = jnp.zeros((len(pieces.length), len(scales)))
        return jax.lax.while_loop(lambda carry: unfinished(carry[0], count), body, (cursor, states))

    def run_in_step(
        self, values: Values, scales: State, pieces: Pieces, cursor: Cursor
    ) -> tuple[Cursor, Float[Array, "pieces states"]]:
        """As `run`, piece by piece. Under `vmap`, `run` would copy all its states at every step."""
        arrays, build = self.prepare(values)
        given = build(arrays), scales, pieces

        def cross(cursor: Cursor, piece: Array) -> tuple[Cursor, State]:
            cursor = jax.lax.while_loop(
                lambda cursor: unfinished(cursor, piece + 1),
                lambda cursor: self.advance(*given, self.stabilised(*given, cursor))[0],
                cursor,
            )
            return cursor, cursor.state

        return jax.lax.scan(cross, cursor, jnp.arange(len(pieces.length)))

    def run_with_tangents(
        self, values: Values, scales: State, pieces: Pieces, count: Any, cursor: Cursor, tangents: Tangents
    ) -> tuple[Cursor, Float[Array, "pieces states"], Float[Array, "pieces directions states"]]:
        """As `run`, with the derivatives of the states in several directions at once."""
        arrays, build = self.prepare(values)
        changes = jvp_of_many(lambda values: self.prepare(values)[0], (values,), (tangents.values.T,))[1]

        def through_step(piece: Pieces, cursor: Cursor, slopes: Slopes) -> tuple:
            def step(arrays: Any, state: State) -> tuple[State, State]:
                return self.step(build(arrays), scales, piece, cursor._replace(state=state))

            def push(*direction: Any) -> tuple:
                return jax.jvp(step, (arrays, cursor.state), direction)

            (after, error), (pushed, drift) = jax.vmap(push, -1, (None, -1))(changes, slopes)
            return after, pushed, error, drift

        def beside_state(piece: Pieces, cursor: Cursor, slopes: Slopes) -> tuple:
            """The same, two or three times faster, for a stepper that takes the slopes as further states."""
            field = self.field(Varied(build, arrays, changes), scales, piece)
            length, ends = next_step(piece, cursor)
            both: Any = (cursor.state, slopes)
            (after, pushed), (error, drift) = self.stepper.step(field, cursor.elapsed, both, length)
            return self.system.dose(after, piece.dose * ends), pushed, error, drift

        def body(carry: tuple) -> tuple:
            cursor, slopes, records = carry
            piece = row(pieces, cursor.piece)
            step = beside_state if isinstance(self.stepper, Explicit | Exponential) else through_step
            after, pushed, error, drift = step(piece, cursor, slopes)
            if np.isfinite(self.stepper.stability):
                # The slopes' own error does the work of a probe here, and takes far less to compile.
                sizes = (abs(after) + 0.01 * scales)[:, None]
                drift = (abs(drift) * sizes / (sizes + abs(slopes))).max(axis=1)
                error = jnp.maximum(abs(error), drift / _SLOPES_LEEWAY)
            moved, good = self.judge(scales, piece, cursor, after, error)
            slopes = jnp.where(good, pushed, slopes)
            return moved, slopes, with_row(records, cursor.piece, (moved.state, slopes))

        rows, slopes = len(pieces.length), tangents.state.T
        first = (cursor, slopes, (jnp.zeros((rows, len(scales))), jnp.zeros((rows, *slopes.shape))))
        cursor, _, records = jax.lax.while_loop(lambda carry: unfinished(carry[0], count), body, first)
        return cursor, records[0], records[1].swapaxes(1, 2)


def unfinished(cursor: Cursor, count: Any) -> Any:
    """Whether there are pieces left, and nothing has gone wrong."""
    return (cursor.piece < count) & (cursor.status == Status.OK.value)


def next_step(piece: Pieces, cursor: Cursor) -> tuple[Any, Any]:
    """The next step's length, with what is left of the piece in equal steps, and whether it is the last."""
    left = jax.lax.stop_gradient(piece.length) - cursor.elapsed
    steps = jnp.maximum(jnp.ceil(left / cursor.length - 0.05), 1)
    return left / steps, steps == 1
