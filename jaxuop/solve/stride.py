"""Steps that pass over output times and over rows at which the inputs have no kink."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..data.signals import Pieces
from ..physics.model import Inputs, State
from .compiled import row, with_row
from .march import Cursor, Marcher, Tangents, next_step, unfinished
from .rosenbrock import Rosenbrock
from .system import Values

# The first step, as a share of the time that water takes to cross an element.
_OPENING = 0.005
# What an error in a derivative counts for. The state sets the steps, unless its derivatives run away.
_SLOPE_WEIGHT = 1e-3


@dataclasses.dataclass(frozen=True)
class Strider(Marcher):
    """Reads the states at the ends of pieces off its steps' polynomials, so its cost follows the physics."""

    stepper: Rosenbrock

    def run(
        self, values: Values, scales: State, pieces: Pieces, count: Any, cursor: Cursor
    ) -> tuple[Cursor, Float[Array, "pieces states"]]:
        cursor, records = self._stride(values, scales, pieces, count, cursor, None)
        return cursor, records[:, 0]

    def run_with_tangents(
        self, values: Values, scales: State, pieces: Pieces, count: Any, cursor: Cursor, tangents: Tangents
    ) -> tuple[Cursor, Float[Array, "pieces states"], Float[Array, "pieces directions states"]]:
        cursor, records = self._stride(values, scales, pieces, count, cursor, tangents)
        return cursor, records[:, 0], records[:, 1:]

    def _stride(
        self,
        values: Values,
        scales: State,
        pieces: Pieces,
        count: Any,
        cursor: Cursor,
        tangents: Tangents | None,
    ) -> tuple[Cursor, Float[Array, "pieces 1+directions states"]]:
        reaches, model = _reaches(pieces, count), self.system.model(values)
        bed: Any = model.core

        def inputs(piece: Pieces, elapsed: Any) -> Inputs:
            return model.core_inputs(self.system.named(piece.inputs(elapsed)))

        def body(carry: tuple) -> tuple:
            cursor, before, records = carry
            reach, last = row(reaches, cursor.piece)
            piece = row(pieces, cursor.piece)._replace(length=reach)
            length, ends = next_step(piece, cursor)

            def step(values: Values, state: State) -> tuple[Any, State]:
                field = self.field(self.system.model(values), scales, piece)
                return self.stepper.curve(field, cursor.elapsed, state, length)

            if tangents is None:
                curve, error = step(values, cursor.state)
                curves = curve[None]
            else:
                (curve, error), (pushed, errors) = jax.vmap(
                    lambda *direction: jax.jvp(step, (values, cursor.state), direction), out_axes=(None, 0)
                )(tangents.values, before[1:])
                curves = jnp.concatenate([curve[None], pushed])
                error = functools.reduce(jnp.maximum, _SLOPE_WEIGHT * abs(errors), abs(error))
            state = self.system.dose(curve[0], row(pieces.dose, last) * ends)
            after = jnp.concatenate([state[None], curves[1:, 0]])
            # Over half of the steps would go to the feed's first passage, which is long gone when next read.
            wait = jnp.maximum(row(pieces.length, cursor.piece) - cursor.elapsed - length, 0)
            error = error * bed.lasting(wait, inputs(piece, cursor.elapsed), scales)
            moved, good = self.judge(scales, piece, cursor, state, error)

            def passed(carry: tuple) -> Any:
                index, elapsed, _ = carry
                return good & (index < last) & (ends | (row(pieces.length, index) <= elapsed))

            def record(carry: tuple) -> tuple:
                index, elapsed, records = carry
                elapsed = elapsed - row(pieces.length, index)
                left = elapsed / length
                bend = left * (1 - left) * (curves[:, 1] + (1 - left) * curves[:, 2])
                return (
                    index + 1,
                    elapsed,
                    with_row(records, index, left * before + (1 - left) * curves[:, 0] + bend),
                )

            first = (cursor.piece, cursor.elapsed + length * good, records)
            index, elapsed, records = jax.lax.while_loop(passed, record, first)
            done, before = good & ends, jnp.where(good, after, before)
            moved = moved._replace(piece=index + done, elapsed=jnp.where(done, 0, elapsed))
            return moved, before, with_row(records, index, before)

        opening = _OPENING / (bed.mesh.elements * bed.flushing(inputs(row(pieces, 0), 0.0)))
        cursor = cursor._replace(length=jnp.where(jnp.isinf(cursor.length), opening, cursor.length))
        first = (
            cursor.state[None] if tangents is None else jnp.concatenate([cursor.state[None], tangents.state])
        )
        carry = (cursor, first, jnp.zeros((len(pieces.length), *first.shape)))
        cursor, _, records = jax.lax.while_loop(lambda carry: unfinished(carry[0], count), body, carry)
        return cursor, records


def _reaches(pieces: Pieces, count: Any) -> tuple[Float[Array, " pieces"], Any]:
    """For each piece, how long its inputs keep their course, and the last piece in which they do."""
    places = jnp.arange(len(pieces.length), dtype=jnp.int32)

    def join(following: tuple, here: tuple) -> tuple:
        (reach, last, other), (place, piece) = following, here
        same = (piece.coefficients == other.coefficients).all()
        steady = (piece.coefficients[1:] == 0).all()
        onward = (other.pace == piece.pace) & (other.offset > piece.offset)
        joined = same & (steady | onward) & (piece.dose == 0).all() & (place + 1 < count) & (piece.length > 0)
        result = piece.length + joined * reach, jnp.where(joined, last, place)
        return (*result, piece), result

    first = (jnp.zeros(()), places[-1], row(pieces, 0))
    return jax.lax.scan(join, first, (places, pieces), reverse=True)[1]
